// The History page: a suite's findings, its scenario by run grid, and its runs. web/history.py sends the data.
import { linkTo } from "./address.js";
import { count, h } from "./dom.js";

const TONES = { ".": "passed", o: "idle", F: "failed", "~": "mixed", E: "errored", "=": "repeated", "-": "absent" };
const FINDING_TONES = { newly_broken: "failed", always_failing: "failed", flaky: "errored", not_exercised: "playing" };
const [RATE, COST, TIME] = [4, 6, 7]; // places among a run's cells

function address(query, changes) {
  const changed = new URLSearchParams(query);
  for (const [name, value] of Object.entries({ page: "", ...changes })) value ? changed.set(name, value) : changed.delete(name);
  return `#/history${changed.size ? "?" : ""}${changed}`;
}

function heading(history, query) {
  const everywhere = query.get("projects") === "all";
  const runs = `${history.earlier_runs ? "the last " : ""}${count(history.runs.length)} run${history.runs.length === 1 ? "" : "s"}`;
  const links = history.other_suites.map((suite) => h("a", { href: address(query, { suite }) }, suite));
  return h("header.stack",
    h("div.spread",
      h("h1", history.suite, " ", h("span", runs)),
      history.can_choose && h("a.small", { href: address(query, { suite: "", projects: everywhere ? "" : "all" }) },
        everywhere ? "Only this project's runs" : "Include other projects' runs")),
    h("p.month", history.month),
    links.length > 0 && h("p.inline.small", h("span.quiet", "Other suites:"), links));
}

function findings(history) {
  if (!history.findings.length) return h("p.card.quiet", history.nothing_found);
  return h("div.findings", history.findings.map((group) =>
    h(`section.card.${FINDING_TONES[group.kind]}`, { "data-kind": group.kind },
      h("h2.dot", `${group.title} (${count(group.count)})`),
      h("ul", group.items.map(({ name, evidence, run, conversation }) =>
        h("li", h("a", { href: linkTo({ run, conversation }) }, name), h("small.quiet", evidence)))),
      group.count > group.items.length && h("p.quiet.small", "The grid has the rest."))));
}

// A row of bars above the grid, one for each run. `measure` gives a run's [value, text], and `top` fills a bar.
function bars(label, runs, measure, top) {
  const measured = runs.map(measure);
  const highest = top ?? Math.max(...measured.map(([value]) => value ?? 0));
  return h("tr.trend", h("th", { scope: "row" }, label), runs.map((run, place) => {
    const [value, text] = measured[place];
    if (value == null) return h("td");
    const bar = h("i");
    bar.style.height = `${highest ? (100 * value) / highest : 0}%`;
    const whole = run.kind === "whole" && !run.model && !run.reused;
    const says = `${run.run_id}, ${label}: ${text}`;
    return h("td", h(whole ? "span" : "span.partial", { role: "img", title: says, "aria-label": says }, bar));
  }));
}

function trends(runs) {
  const arms = [...new Set(runs.flatMap((run) => run.arms.map(({ arm }) => arm)))];
  const rateOf = (arm) => (run) => {
    const place = run.arms.findIndex((each) => each.arm === arm);
    return place < 0 ? [] : [run.arms[place].pass_rate, run.rows[place][RATE]];
  };
  return [
    arms.map((arm) => bars(arm ? `pass rate of ${arm}` : "pass rate", runs, rateOf(arm), 1)),
    bars("cost", runs, (run) => [run.cost_usd, run.rows[0][COST]]),
    bars("time", runs, (run) => [run.wall_seconds, run.rows[0][TIME]]),
  ];
}

const symbol = (mark) => (mark === "." ? "✓" : mark);

function cell(history, row, found, place) {
  if (!found) return h("td", h("span.mark.absent", { "aria-label": history.marks["-"] }, "-"));
  const run = history.runs[place].run_id;
  const says = `${row.name} in ${run}: ${history.marks[found.mark]}${found.edited ? ", after an edit" : ""}`;
  const link = { href: linkTo({ run, conversation: found.conversation }), title: says, "aria-label": says };
  return h(found.edited ? "td.edited" : "td", h(`a.mark.${TONES[found.mark]}`, link, symbol(found.mark)));
}

function grid(history, query) {
  const { runs, rows, page, pages } = history;
  const numbers = runs.map((run, place) => h("th", { scope: "col" }, h("a", { href: linkTo({ run: run.run_id }), title: run.run_id }, place + 1)));
  return h("section.card.stack",
    h("div.scrolls.newest-in-view", h("table.history-grid",
      h("thead", h("tr", h("th", { scope: "col" }, "run, oldest first"), numbers)),
      h("tbody", trends(runs)),
      h("tbody", rows.map((row) => h("tr", h("th", { scope: "row", title: row.name }, row.name), row.cells.map((found, place) => cell(history, row, found, place))))))),
    h("p.inline.small.quiet",
      Object.entries(history.marks).map(([mark, meaning]) => h("span", h(`span.mark.${TONES[mark]}`, symbol(mark)), ` ${meaning}`)),
      h("span.edited", " scenario edited"),
      h("span", "Pale bars are runs that were partial, reused, judged again or on another model.")),
    pages > 1 && h("nav.spread", { "aria-label": "Pages of scenarios" },
      page > 1 ? h("a", { href: address(query, { page: page - 1 }) }, "Previous") : h("span"),
      h("span.quiet", `Page ${page} of ${count(pages)}`),
      page < pages ? h("a", { href: address(query, { page: page + 1 }) }, "Next") : h("span")));
}

function runList({ runs, headings }) {
  const rowsOf = (run, place) => run.rows.map(([id, ...cells]) =>
    h("tr", h("td", id && place + 1), h("td", id && h("a", { href: linkTo({ run: id }) }, id)), cells.map((text) => h("td", text))));
  return h("section.card.scrolls", h("table.history-runs",
    h("thead", h("tr", ["#", ...headings].map((text) => h("th", { scope: "col" }, text)))),
    h("tbody", runs.map(rowsOf).reverse())));
}

export function historyPage({ history }, query) {
  if (!history) return [h("h1", "History"), h("p.quiet", "No run has ended yet. Once one has, this page shows each scenario over its suite's runs.")];
  const notices = history.notices.map((text) => h("p.notice", text));
  return [heading(history, query), ...notices, findings(history), grid(history, query), runList(history)];
}
