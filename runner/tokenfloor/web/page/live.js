// Follows the address after the #, and keeps its view fresh.
import { update } from "./dom.js";
import { historyPage } from "./history.js";
import { overviewPage, runListPage } from "./overview.js";
import { progressHeader } from "./progress.js";
import { serverSource } from "./results.js";
import { createViewer } from "./viewer.js";

const REFRESH_MS = 1000;
const PATIENCE_MS = 10000; // longer than the server waits for Redis, so that it can say when Redis is at fault
const [view, results, trouble, pulse] = ["view", "results", "trouble", "pulse"].map((id) => document.getElementById(id));
const viewer = createViewer(results, serverSource);
let timer;
let latest = 0;

// No view is ever final: a run that has stopped can still get late replies, or be resumed.
function route() {
  const [path, search] = location.hash.slice(1).split("?");
  const query = new URLSearchParams(search);
  const [, id, below] = path.match(/^\/runs\/(\w[\w.-]*)(\/.+)?$/) ?? [];
  if (id) return { id, url: `live/runs/${id}/progress`, title: () => !below && id, draw: ({ run }) => (below ? [] : progressHeader(run)) };
  if (path === "/history") return { url: `live/history?${query}`, title: () => "History", draw: (found) => historyPage(found, query) };
  if (path === "/runs") return { url: `live/runs?${query}`, title: () => "Earlier runs", draw: runListPage };
  return { url: `live/overview?${query}`, title: (found) => found.headline.title, draw: overviewPage };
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

// Elements are reused by position, so when a list changes, the focused link may come to lead to another run.
function keepingFocus(redraw) {
  const target = (link) => link.dataset.focus ?? link.getAttribute("href");
  const focused = view.contains(document.activeElement) ? document.activeElement : null;
  const [wanted, inTable] = focused ? [target(focused), Boolean(focused.closest("table"))] : [];
  redraw();
  if (!wanted || (focused.isConnected && target(focused) === wanted)) return;
  const links = [...view.querySelectorAll("a")].filter((link) => target(link) === wanted);
  const same = links.at(inTable ? -1 : 0);
  if (same) same.focus({ preventScroll: true });
  else focused.blur();
}

// With an `error`, what is on the page is old. With `trouble`, it is new but incomplete.
function showConnection(found) {
  const problem = found.error || found.trouble || "";
  document.body.classList.toggle("stale", Boolean(found.error));
  document.body.classList.toggle("troubled", Boolean(problem));
  trouble.hidden = !problem;
  const state = found.error ? "Out of date" : found.trouble ? "No Redis" : "Live";
  if (trouble.textContent !== problem) trouble.textContent = problem; // or a screen reader would repeat it
  if (pulse.textContent !== state) pulse.textContent = state;
}

function markCurrentPage() {
  const current = location.hash.startsWith("#/history") ? "#/history" : "#/";
  for (const link of document.querySelectorAll(".masthead nav a")) {
    if (link.getAttribute("href") === current) link.setAttribute("aria-current", "page");
    else link.removeAttribute("aria-current");
  }
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  const { id, url, title, draw } = route();
  markCurrentPage();
  const found = await read(url);
  if (turn !== latest) return;
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);
  showConnection(found);
  results.hidden = found.error ? !results.dataset.view : Boolean(found.run?.proxy);
  if (found.error) return;
  if (title(found)) document.title = `${title(found)} · tokenfloor`; // a conversation's title is the viewer's
  keepingFocus(() => update(view, draw(found).filter(Boolean)));
  if (id && !found.run.proxy) viewer.show();
}

addEventListener("hashchange", ({ oldURL, newURL }) => {
  if (oldURL.split("?")[0] !== newURL.split("?")[0]) view.replaceChildren();
  refresh();
});
document.addEventListener("visibilitychange", refresh);
refresh();
