// Starts the viewer in the HTML report, whose data is in <script> elements. A conversation is parsed when it is needed.
import { searchedText } from "./search.js";
import { showSideBySide } from "./side-by-side.js";
import { createViewer } from "./viewer.js";

const PARSED_AT_ONCE = 500;

const root = document.getElementById("viewer");
const results = JSON.parse(document.getElementById("results").textContent);
const scripts = new Map([...document.querySelectorAll("script[data-number]")].map((each) => [Number(each.dataset.number), each]));
const viewOf = (row) => JSON.parse(scripts.get(row.number).textContent);
let texts = null;

async function readTexts() {
  const found = [];
  for (const row of results.rows) {
    found.push(searchedText(viewOf(row)));
    if (found.length % PARSED_AT_ONCE === 0) await new Promise((resume) => setTimeout(resume)); // typing goes on meanwhile
  }
  return found;
}

function checkRun(run) {
  if (run !== root.dataset.run) throw new Error(`This report is of run ${root.dataset.run}, and does not have run ${run}.`);
}

document.querySelector(".to-conversations").addEventListener("click", ({ target }) => {
  if (!target.matches("a")) return;
  root.scrollIntoView();
  root.tabIndex = -1;
  root.focus({ preventScroll: true });
});

createViewer(root, {
  defaultRun: root.dataset.run,
  async results(run) {
    checkRun(run);
    return results;
  },
  async conversation(_, name) {
    return viewOf(results.rows.find((row) => row.name === name));
  },
  async search(_, words) {
    const all = await (texts ??= readTexts());
    return new Set(results.rows.filter((_, index) => words.every((word) => all[index].includes(word))).map((row) => row.number));
  },
}).show();

if (document.getElementById("pairs")) showSideBySide();
