// Shows one scenario's transcripts from two sides, turn beside turn, and marks where they part. Its address is
//   #/compare/CANDIDATE/SCENARIO?a=REPEAT&b=REPEAT&at=turn-3
// It reads `script_data` of reports/comparison_page.py, and the conversations in the page's <script> elements.
import { count, h, linkButton, pill, unfoldForPrint } from "./dom.js";
import { factsParts, findPlace, reveal, transcriptParts } from "./transcript.js";

const LETTERS = ["a", "b"];

// Arguments that differ only in spacing or in the order of their keys are the same.
function canonical(text) {
  const revive = (_, value, context) => {
    if (typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER) return context?.source ?? text; // it was rounded
    const isObject = value && typeof value === "object" && !Array.isArray(value);
    return isObject ? Object.fromEntries(Object.keys(value).sort().map((key) => [key, value[key]])) : value;
  };
  try {
    return JSON.stringify(JSON.parse(text, revive));
  } catch {
    return text;
  }
}

const stepsOf = (turn, kind) => turn.steps.filter((step) => step.kind === kind);

// What can differ in a turn, in the order it happens. Wording differs between almost any two plays, and the rest does not.
const ASPECTS = [
  { says: "the user's words differ", isWording: true, of: (turn) => stepsOf(turn, "user").map(({ text }) => text) },
  { says: "the tool calls differ", of: (turn) => stepsOf(turn, "call").map(({ name, text }) => [name, canonical(text)]) },
  { says: "the tools' results differ", isWording: true, of: (turn) => stepsOf(turn, "call").map(({ result }) => canonical(result?.text)) },
  { says: "the agent's words differ", isWording: true, of: (turn) => stepsOf(turn, "agent").map(({ text }) => text) },
  { says: "only one side fails", of: (turn) => Boolean(turn.failing) },
];

function firstDifference([a, b], aspects) {
  for (let index = 0; index < Math.max(a.turns.length, b.turns.length); index++) {
    const [one, other] = [a.turns[index], b.turns[index]];
    if (!one || !other) return { index, says: "one side has ended" };
    const differing = aspects.filter(({ of }) => JSON.stringify(of(one)) !== JSON.stringify(of(other)));
    if (differing.length) return { index, says: differing.map(({ says }) => says).join(", and ") };
  }
  return null;
}

// The first turn that differs at all. Then, if they come later, the first that differs in more than wording, and the
// first in which only one side fails.
function marksOf(views) {
  const [first, ...later] = [ASPECTS, ASPECTS.filter(({ isWording }) => !isWording), ASPECTS.slice(-1)]
    .map((aspects) => firstDifference(views, aspects));
  const marks = first ? [{ index: first.index, text: `They part at turn ${first.index + 1}: ${first.says}.` }] : [];
  for (const { index, says } of later.filter(Boolean)) {
    if (index > marks.at(-1).index) marks.push({ index, text: `At turn ${index + 1}, ${says}.` });
  }
  return marks;
}

// Unless the address says otherwise, a pass on the better side stands beside a failure on the worse.
function chosenPlays({ sides, change }, query) {
  const statuses = ["now passes", "rose"].includes(change) ? ["failed", "passed"] : ["passed", "failed"];
  return sides.map((plays, side) =>
    plays.find(({ repeat }) => String(repeat) === query.get(LETTERS[side])) ?? plays.find(({ status }) => status === statuses[side]) ?? plays[0]);
}

// A transcript's parts, sorted into those before its turns, the turns, and those after.
function splitParts(view) {
  const parts = transcriptParts(view);
  const turns = parts.filter((part) => part.dataset.at);
  const start = turns.length ? parts.indexOf(turns[0]) : parts.length;
  return { before: parts.slice(0, start), turns, after: parts.slice(start + turns.length) };
}

function pairView({ names, changed }, index, query) {
  const entry = changed[index];
  const plays = chosenPlays(entry, query);
  const views = plays.map(({ number }) => JSON.parse(document.querySelector(`script[data-number="${number}"]`).textContent));
  const linkWith = (choices) => `${entry.link}?${new URLSearchParams({ a: plays[0].repeat, b: plays[1].repeat, ...choices })}`;
  const isWhole = !views.some(({ missing }) => missing);
  const [parts, marks] = [views.map(splitParts), isWhole ? marksOf(views) : []];

  const row = (cells) => cells.some((cell) => cell.length) && h("div.pair", cells.map((cell, side) =>
    h("div", h("p.whose", names[side]), cell.length ? h("div.transcript", cell) : h("p.aside.absent", "Nothing on this side."))));
  const turnRow = (_, turn) => {
    const mark = marks.find((each) => each.index === turn);
    const cells = row(parts.map(({ turns }) => turns.slice(turn, turn + 1)));
    return mark ? h("div.parting", h("p.mark", { "data-at": `turn-${turn + 1}` }, mark.text), cells) : cells;
  };
  const rows = Array.from({ length: Math.max(...parts.map(({ turns }) => turns.length)) }, turnRow);
  const same = marks[0]?.index ?? 0;
  const repeats = (side) => entry.sides[side].length > 1 && h("nav.repeats", { "aria-label": `Repeats of ${names[side]}` },
    entry.sides[side].map((play) => h(`a.${play.status}`,
      { href: linkWith({ [LETTERS[side]]: play.repeat }), "data-key": `${side}-${play.repeat}`, "aria-current": play === plays[side] && "true" },
      `#${play.repeat} ${play.status}`)));

  return [
    h("nav.neighbours", { "aria-label": "Changed scenarios" }, h("a", { href: "#/", "data-key": "back" }, "← The comparison"),
      h("div", h("span.aside", `${count(index + 1)} of ${count(changed.length)}`),
        linkButton("previous", changed[index - 1]?.link, "Previous"), linkButton("next", changed[index + 1]?.link, "Next"))),
    h("header", h("h2", { tabindex: "-1" }, entry.scenario, " ", pill(entry.tone, entry.change)),
      marks.map(({ index: turn, text }) => h("p", text, " ", h("a.go", { href: linkWith({ at: `turn-${turn + 1}` }) }, `Go to turn ${turn + 1}`))),
      isWhole && !marks.length && h("p", "The two transcripts are the same, and only their grades differ.")),
    h("div.pair", views.map((view, side) =>
      h("section.card", h("h3", names[side], " ", pill(view.status)), repeats(side), h("div.facts", factsParts(view))))),
    row(parts.map(({ before }) => before)),
    same > 0 && h("details.same",
      h("summary", `${same > 1 ? `The first ${same} turns are` : "Turn 1 is"} the same on both sides`), rows.slice(0, same)),
    ...rows.slice(same),
    row(parts.map(({ after }) => after)),
  ].filter(Boolean);
}

export function showSideBySide() {
  const [root, title] = [document.getElementById("side-by-side"), document.title];
  const candidates = JSON.parse(document.getElementById("pairs").textContent);
  let shown = null; // the link of the scenario that is on the page

  function leave() {
    const link = [...document.querySelectorAll(".changed a")].find((each) => each.getAttribute("href") === shown);
    document.title = title;
    link?.closest("details")?.setAttribute("open", "");
    link?.scrollIntoView({ block: "center" });
    link?.focus({ preventScroll: true });
  }

  function show() {
    const [path, search] = location.hash.split("?");
    const [, place, name] = path.match(/^#\/compare\/(\d+)\/(.+)$/) ?? [];
    root.hidden = !place;
    if (!place) {
      if (shown) leave();
      shown = null;
      return root.replaceChildren();
    }
    const [candidate, query] = [candidates[place], new URLSearchParams(search)];
    const wanted = new URLSearchParams(`name=${name.replace(/[+&]/g, encodeURIComponent)}`).get("name"); // it never throws
    const index = candidate?.changed.findIndex(({ scenario }) => scenario === wanted) ?? -1;
    if (index < 0) {
      return root.replaceChildren(
        h("p.notice", { role: "alert" }, `This page has no changed scenario named ${wanted}.`), h("a", { href: "#/" }, "← The comparison"));
    }
    const [isOther, focused] = [shown !== candidate.changed[index].link, document.activeElement.dataset.key];
    shown = candidate.changed[index].link;
    root.replaceChildren(...pairView(candidate, index, query));
    document.title = `${wanted} · ${title}`;
    const target = query.get("at") && findPlace(root, query.get("at"));
    if (target) {
      reveal(root, target);
      return target.scrollIntoView();
    }
    if (isOther) scrollTo(0, 0);
    const again = focused && root.querySelector(`[data-key="${focused}"][href]`);
    (again || root.querySelector("h2")).focus({ preventScroll: true });
  }

  // A jump to a turn replaces the address, so that Back leaves the scenario, and the same link works twice.
  root.addEventListener("click", (event) => {
    if (!event.target.matches("a.go") || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    history.replaceState(null, "", event.target.getAttribute("href"));
    show();
  });

  addEventListener("keydown", (event) => {
    const key = { j: "next", k: "previous", Escape: "back" }[event.key];
    if (key && !event.ctrlKey && !event.metaKey && !event.altKey) root.querySelector(`[data-key="${key}"]`)?.click();
  });

  unfoldForPrint();
  history.scrollRestoration = "manual";
  addEventListener("hashchange", show);
  show();
}
