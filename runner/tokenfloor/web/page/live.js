// Follows the address after the #, and keeps its view fresh.
import { update } from "./dom.js";
import { overviewPage } from "./overview.js";
import { runPage, transcriptPage } from "./run.js";

const REFRESH_MS = 1000;
const PATIENCE_MS = 20000;
const [view, trouble, pulse] = ["view", "trouble", "pulse"].map((id) => document.getElementById(id));
let timer;
let latest = 0;

// `settled` says that there is no need to ask again.
function route() {
  const [path, search] = location.hash.slice(1).split("?");
  const query = new URLSearchParams(search);
  const [, id, number] = path.match(/^\/runs\/(\w[\w.-]*)(?:\/conversations\/(\d+))?$/) ?? [];
  if (number) {
    const settled = ({ status }) => !["playing", "waiting"].includes(status);
    return { url: `live${path}`, title: (found) => found.name, draw: (found) => transcriptPage(found, id), settled };
  }
  if (id) {
    const settled = ({ run }) => run.state !== "running";
    return { url: `live${path}?${query}`, title: () => id, draw: (found) => runPage(found, query), settled };
  }
  return { url: `live/overview?${query}`, title: (found) => found.headline.title, draw: overviewPage, settled: () => false };
}

async function read(url) {
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (response.status === 401) location.reload();
    return await response.json();
  } catch {
    return { error: "The server does not answer." };
  }
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  const { url, title, draw, settled } = route();
  const found = await read(url);
  if (turn !== latest) return;
  if (!document.hidden && (found.error || !settled(found))) timer = setTimeout(refresh, REFRESH_MS);
  document.body.classList.toggle("stale", Boolean(found.error));
  trouble.hidden = !found.error;
  trouble.textContent = found.error ?? "";
  pulse.textContent = found.error ? "Out of date" : "Live";
  if (found.error) return;
  document.title = `${title(found)} · tokenfloor`;
  update(view, draw(found).filter(Boolean));
}

addEventListener("hashchange", ({ oldURL, newURL }) => {
  if (oldURL.split("?")[0] !== newURL.split("?")[0]) view.replaceChildren();
  refresh();
});
view.addEventListener("click", ({ target }) => document.getElementById(target.dataset.go)?.scrollIntoView());
document.addEventListener("visibilitychange", refresh);
refresh();
