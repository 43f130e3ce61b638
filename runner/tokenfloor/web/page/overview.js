// The front page, which says when the runs will end and what holds them back, and the list of older runs.
import { chart, roundUp } from "./chart.js";
import { count, h, percent, pill } from "./dom.js";
import { breakable, causePill, gatePill, runCard, runLink, unfinished, withCode } from "./progress.js";

const ARMS_LISTED = 3;
const SPANS = { 30: "30 s", 60: "1 min", 600: "10 min", 3600: "1 h" };

const clock = (seconds, more) =>
  new Date(seconds * 1000).toLocaleString([], { hour: "numeric", minute: "2-digit", ...more });

function top({ headline, workers, capacity, depth, playing }) {
  const figure = (id, name, value, note) => h("div", h("dt", name), h("dd", h("span", { id }, count(value)), h("small", note)));
  return h("section.top",
    h("div",
      h("h1", headline.title, " ", headline.seconds_left > 90 && h("span", `at ${clock(Date.now() / 1000 + headline.seconds_left)}`)),
      h("p.sentence", { id: "sentence" }, causePill(headline.cause),
        headline.about && h("span.quiet", `${headline.about}: `), withCode(headline.sentence))),
    h("dl.figures",
      figure("depth", "Queue depth", depth, "waiting"),
      figure("playing", "Playing", playing, capacity ? `room for ${count(capacity)}` : "now"),
      figure("workers", "Workers", workers, "alive")));
}

function charts({ allowances, history, depth, playing, workers }) {
  const noun = workers === 1 ? "worker" : "workers";
  const lines = [["depth", "waiting", depth], ["playing", "playing", playing], ["workers", noun, workers]]
    .map(([id, label, value]) => ({ id, label, value: count(value) }));
  const most = Math.max(1, ...lines.flatMap(({ id }) => (history.series[id] ?? []).map(([, value]) => value)));
  return h("div.charts",
    allowances.map(({ keys, models, meters }) => chart({
      title: `Saturation of key ${keys}`, about: models, history, top: 1, tick: percent,
      lines: meters.map(({ id, limit, saturation }) => ({ id, label: `of ${limit}`, value: percent(saturation) })),
    })),
    chart({ title: "Queue", about: "conversations and workers", lines, history, top: roundUp(most), tick: count }));
}

// The pass count is of the graded conversations, as in the terminal.
function passedCell(run) {
  if (run.proxy) return h("span.quiet", "a proxy");
  const line = ({ name, conversations: { passed, failed } }) => h("div", name && h("span.quiet", `${name}: `),
    passed + failed ? [h("span.narrow", "Passed "), `${count(passed)} of ${count(passed + failed)}`] : h("span.quiet", "none graded"));
  return [
    run.arms.slice(0, ARMS_LISTED).map(line),
    run.arms.length > ARMS_LISTED && h("small.quiet", `and ${count(run.arms.length - ARMS_LISTED)} more`),
    unfinished(run) > 0 && h("small.quiet", `${count(unfinished(run))} unfinished`),
  ];
}

function stoppedTable(runs) {
  const counted = ({ id, conversations }, status) =>
    conversations[status] ? h("a", { href: `${runLink(id)}?status=${status}` }, count(conversations[status])) : "0";
  const ofGrading = (run) => run.graded_again && h("small.quiet", "grading only");
  const row = (run) => h("tr",
    h("td.name", h("a", { href: runLink(run.id) }, breakable(run.id))),
    h("td", run.gate ? gatePill(run.gate) : pill(run.state)),
    h("td", passedCell(run)),
    h("td.wide", counted(run, "failed")), h("td.wide", counted(run, "errored")),
    h("td.wide", run.time.text, ofGrading(run)), h("td.wide", run.floor.text), h("td", run.spend.text, ofGrading(run)),
    h("td.quiet", clock(run.created_at, { month: "short", day: "numeric" })));
  const wide = (...names) => names.map((name) => h("th.wide", name));
  return h("div.card.list", { id: "stopped" }, h("table",
    h("thead", h("tr", h("th", "Run"), h("th", "State"), h("th", "Passed"),
      wide("Failed", "Errored", "Time", "Floor"), h("th", "Cost"), h("th", "Started"))),
    h("tbody", runs.map(row))));
}

function pager({ page, pages, total }) {
  const link = (number, name, text) => h("a", { href: `#/runs?page=${number}`, "data-focus": name }, text);
  return pages > 1 && h("nav.spread.small", { "aria-label": "Pages of runs" },
    h("span", page > 1 && link(page - 1, "newer", "← Newer")),
    h("span.quiet", `Page ${count(page)} of ${count(pages)} · ${count(total)} runs`),
    h("span", page < pages && link(page + 1, "older", "Older →")));
}

export function runListPage(list) {
  return [
    h("a.small.back", { href: "#/" }, "← Running now"),
    h("h1", "Earlier runs"),
    list.stopped.length ? stoppedTable(list.stopped) : h("p.quiet", "No run has ended yet."),
    pager(list),
  ];
}

function waysToStart() {
  const way = (command, does) => h("div", h("dt", h("code", `tokenfloor ${command}`)), h("dd", does));
  return h("dl.card.ways",
    way("run suite.yaml", "plays a suite, and starts its own workers"),
    way("submit suite.yaml", "submits it to standing workers"),
    way("init", "writes a config and a suite to start from"));
}

export function overviewPage(overview) {
  const { running, stopped, history } = overview;
  const recent = stopped.length ? [h("h2.heading", "Recent runs"), stoppedTable(stopped), pager(overview)] : [];
  if (!running) return [h("h1", overview.headline.title), ...recent];
  const latest = !running.length && stopped[0];
  const span = ([seconds, name]) =>
    h("a", { href: `#/?seconds=${seconds}`, "aria-current": Number(seconds) === history.seconds && "true" }, name);
  return [
    top(overview),
    latest ? runCard(latest, true) : !running.length && waysToStart(),
    h("div.spread.heading", h("h2", "Rate limits and queue"), h("nav", { "aria-label": "Span" }, Object.entries(SPANS).map(span))),
    charts(overview),
    running.length > 0 && h("h2.heading", "Running"),
    ...running.map((run) => runCard(run, running.length > 1)),
    ...recent,
  ];
}
