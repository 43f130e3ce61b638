// The Sign out button in a page's header.
const TIMEOUT_MS = 10000;

document.getElementById("sign-out").addEventListener("click", async () => {
  const request = { method: "POST", headers: { "Content-Type": "application/json" } };
  try {
    await fetch(new URL("sign-out", import.meta.url), { ...request, signal: AbortSignal.timeout(TIMEOUT_MS) });
    location.reload();
  } catch {
    alert("You are still signed in, because the server does not answer.");
  }
});
