document.getElementById("sign-in").addEventListener("submit", async (event) => {
  event.preventDefault();
  const error = document.getElementById("error");
  try {
    const response = await fetch("/sign-in", {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ token: document.getElementById("token").value }),
    });
    // An address with an old token in it would be refused again.
    if (response.ok) return location.search ? location.replace(location.pathname + location.hash) : location.reload();
    error.textContent = (await response.json()).error;
  } catch {
    error.textContent = "The server does not answer.";
  }
  error.hidden = false;
});
