// The viewer's addresses. All that a reader has chosen is in the address, so reload, Back and a copied link keep it.
//   #/runs/RUN?status=failed&arm=a&tag=b&q=some+words&sort=-score&page=2
//   #/runs/RUN/conversations/NAME?at=turn-9-call-2     (with the list's choices, to go back to)

const CHOICES = ["status", "arm", "tag", "q", "sort", "page", "at"];

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

// Returns {run, conversation, status, ...}, or null for an address that is not the viewer's.
export function readAddress(hash) {
  const [, run, name, search] = hash.match(/^#\/runs\/([^/?]+)(?:\/conversations\/([^?]+))?(?:\?(.*))?$/) ?? [];
  if (!run) return null;
  const query = new URLSearchParams(search);
  const address = Object.fromEntries(CHOICES.map((choice) => [choice, query.get(choice) ?? ""]));
  address.status ||= query.get("show")?.replace(/^all$/, "") ?? ""; // its name in links from 0.1.0
  return { ...address, run: decoded(run), conversation: name ? decoded(name) : "" };
}

export function linkTo(address) {
  const chosen = CHOICES.filter((choice) => address[choice] && !(choice === "page" && Number(address.page) === 1));
  const query = String(new URLSearchParams(chosen.map((choice) => [choice, address[choice]])));
  const conversation = address.conversation ? `/conversations/${encodeURIComponent(address.conversation)}` : "";
  return `#/runs/${encodeURIComponent(address.run)}${conversation}${query && "?"}${query}`;
}
