// The front page: when it will end, what holds it back, and what would help.
import { chart, roundUp } from "./chart.js";
import { count, h, percent, pill } from "./dom.js";
import { bindingPill, runCard, runLink } from "./run.js";

const SPANS = { 30: "30 s", 60: "1 min", 600: "10 min", 3600: "1 h" };

const clock = (seconds, more) =>
  new Date(seconds * 1000).toLocaleString([], { hour: "numeric", minute: "2-digit", ...more });

function top({ headline, workers, capacity, depth, playing }) {
  const figure = (id, name, value, note) => h("div", h("dt", name), h("dd", h("span", { id }, count(value)), h("small", note)));
  return h("section.top",
    h("div",
      h("h1", headline.title, " ", headline.seconds_left > 90 && h("span", `at ${clock(Date.now() / 1000 + headline.seconds_left)}`)),
      h("p.sentence", { id: "sentence" }, bindingPill(headline.binding),
        headline.about && h("span.quiet", `${headline.about} ends last. `), headline.sentence)),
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

function stoppedTable(runs) {
  const row = ({ id, state, proxy, conversations: { passed, failed, errored, total }, time, floor, spend, created_at }) => h("tr",
    h("td", h("a", { href: runLink(id) }, id)),
    h("td", pill(state)),
    h("td", proxy ? "proxy" : `${count(passed)} of ${count(total)}`),
    h("td.wide", failed ? h("a", { href: `${runLink(id)}?show=failed` }, count(failed)) : "0"),
    h("td.wide", errored ? h("a", { href: `${runLink(id)}?show=errored` }, count(errored)) : "0"),
    h("td.wide", time.text), h("td.wide", floor.text), h("td", spend.text),
    h("td.wide.quiet", clock(created_at, { month: "short", day: "numeric" })));
  const wide = (...names) => names.map((name) => h("th.wide", name));
  return h("div.card.list", { id: "stopped" }, h("table",
    h("thead", h("tr", h("th", "Run"), h("th", "State"), h("th", "Passed"),
      wide("Failed", "Errored", "Time", "Floor"), h("th", "Spend"), wide("Started"))),
    h("tbody", runs.map(row))));
}

function waysToStart() {
  const way = (command, does) => h("div", h("dt", h("code", `tokenfloor ${command}`)), h("dd", does));
  return h("dl.card.ways",
    way("run suite.yaml", "plays a suite on workers of its own"),
    way("submit suite.yaml", "hands it to standing workers"),
    way("init", "writes a config and a suite to start from"));
}

export function overviewPage(overview) {
  const { running, stopped, history } = overview;
  const latest = !running.length && stopped[0];
  const span = ([seconds, name]) =>
    h("a", { href: `#/?seconds=${seconds}`, "aria-current": Number(seconds) === history.seconds && "true" }, name);
  return [
    top(overview),
    latest ? runCard(latest, true) : !running.length && waysToStart(),
    h("div.spread.heading", h("h2", "Allowances and queue"), h("nav", { "aria-label": "Span" }, Object.entries(SPANS).map(span))),
    charts(overview),
    running.length > 0 && h("h2.heading", "Running"),
    ...running.map((run) => runCard(run, running.length > 1)),
    stopped.length > 0 && h("h2.heading", "Recent runs"),
    stopped.length > 0 && stoppedTable(stopped),
  ];
}
