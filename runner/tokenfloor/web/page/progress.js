// A run's progress: the card on the front page, which also heads the run's own page.
import { count, h, percent, pill } from "./dom.js";

// For each cause of a run's pace, its label and the class that colours it.
const CAUSES = {
  allowance: ["Rate limit", "allowance"],
  shared_allowance: ["Other runs", "allowance"],
  latency: ["Response time", "latency"],
  stalled: ["Stalled", "workers"],
  workers: ["Workers", "workers"],
  shared_workers: ["Other runs", "workers"],
  cpu: ["CPU", "workers"],
  no_worker: ["No worker", "provider_errors"],
  provider_errors: ["Provider errors", "provider_errors"],
};

export const runLink = (id) => `#/runs/${encodeURIComponent(id)}`;
export const causePill = (cause) => cause && pill(CAUSES[cause][1], CAUSES[cause][0]);
export const gatePill = (gate) => gate && pill(gate, gate === "ungraded" ? gate : `gate ${gate}`);
export const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));

// A long name breaks after its punctuation, and inside a word only where it must.
export const breakable = (name) => name.split(/(?<=[._])/).flatMap((part) => [part, h("wbr")]);

// The conversations that a stopped run never finished.
export function unfinished({ state, proxy, conversations: { total, passed, failed, errored, ungraded } }) {
  return state === "running" || proxy ? 0 : total - passed - failed - errored - ungraded;
}

function bar(parts) {
  return h("div.bar", parts.map(([tone, share]) => {
    const part = h(`i.${tone}`);
    part.style.width = `${Math.max(0, Math.min(1, share)) * 100}%`;
    return part;
  }));
}

function measure(name, { value, text, plan, plan_text }, guessed) {
  return h("div", h("dt", name), h("dd",
    h("div.inline", h("b", text), h("span.quiet.small", plan_text && `of ${plan_text} ${guessed ? "guessed" : "planned"}`)),
    plan > 0 && value !== null && bar([[value > plan ? "over" : "within", value / plan]])));
}

// One arm's counts and figures. A run without arms has one such line. Only the whole run knows how many are playing.
function armLine(run, { name, conversations, figures }) {
  const { total, passed, failed, errored, ungraded, playing } = conversations;
  const rest = total - passed - failed - errored - ungraded;
  const open = run.state !== "running" ? { unfinished: unfinished(run) && rest } : name ? { unfinished: rest } : { playing, waiting: rest - playing };
  const tally = Object.entries({ passed, failed, errored, ungraded, ...open })
    .filter(([status, number]) => number > 0 || (status === "passed" && failed > 0));
  return h("div.inline.arm", name && h("b", `Arm ${name}`),
    tally.map(([status, number]) => h(`span.dot.${status}`, `${count(number)} ${status}`)), figures.map((words) => h("b", words)));
}

export function runCard(run, withSentence) {
  const { total, passed, failed, errored, ungraded } = run.conversations;
  // The passes of several arms together describe none of them.
  const done = Object.entries(run.arms.length > 1 ? { running: passed + failed, errored, ungraded } : { passed, failed, errored, ungraded });
  const underWay = run.progress - (passed + failed + errored + ungraded) / total;
  const [time, cost] = run.graded_again ? ["Grading time", "Grading cost"] : ["Time", "Cost"];
  const facts = [
    run.calls,
    run.refused > 0 && `${count(run.refused)} refused`,
    run.unconfirmed > 0 && `${count(run.unconfirmed)} unconfirmed`,
    !run.proxy && `${count(total)} ${total === 1 ? "conversation" : "conversations"}`,
  ];
  return h("article.card.stack.run",
    h("div.spread",
      h("div.inline",
        h("h3", h("a", { href: runLink(run.id) }, breakable(run.id))), pill(run.state), gatePill(run.gate),
        h("span.quiet.small", [run.suite, run.origin].filter(Boolean).join(" · "))),
      !run.proxy && h("span", h("b", percent(run.progress)), h("span.quiet", " played", run.left && ` · ${run.left}`))),
    !run.proxy && bar([
      ...done.map(([status, number]) => [status, number / total]),
      [run.state === "running" ? "playing" : "unfinished", underWay],
    ]),
    h("div.spread.small",
      !run.proxy && h("div", run.arms.map((arm) => armLine(run, arm))),
      h("span.quiet", facts.filter(Boolean).join(" · "))),
    h("dl.measures", Object.entries({ [time]: run.time, Floor: run.floor, [cost]: run.spend })
      .map(([name, figures]) => measure(name, figures, run.guessed))),
    run.original && h("p.quiet.small", run.original),
    withSentence && run.sentence && h("p.sentence", causePill(run.cause), withCode(run.sentence)),
    run.notices.map((text) => h("p.notice", withCode(text))));
}

export function progressHeader(run) {
  return [
    h("a.small.back", { href: "#/" }, "← All runs"),
    runCard(run, true),
    run.proxy && h("p.quiet", h("code", `tokenfloor ledger ${run.id}`), " lists its calls."),
  ];
}
