// A run: its card, its conversations, and one transcript.
import { count, h, percent, pill } from "./dom.js";

import { runLink } from "./progress.js";

export function runPage({ run, rows, more }, query) {
  const shown = query.get("show") ?? "all";
  const page = Number(query.get("page") ?? 1);
  const link = (show, number) => ({ href: `${runLink(run.id)}?show=${show}&page=${number}` });
  const filter = (show) => h("a", link(show, 1), { "aria-current": show === shown && "true" },
    `${show[0].toUpperCase()}${show.slice(1)} ${count(run.conversations[show === "all" ? "total" : show])}`);
  const row = (each) => h("tr",
    h("td", h("a", { href: `${runLink(run.id)}/conversations/${each.number}` }, each.name)),
    h("td", pill(each.status)), h("td.why", each.why), h("td.wide", each.score));
  if (run.proxy) return [];
  return [
    h("div.spread.heading", h("h2", "Conversations"), h("nav", ["all", "failed", "errored", "passed"].map(filter))),
    h("div.card.list", { id: "conversations" }, rows.length
      ? h("table",
        h("thead", h("tr", h("th", "Conversation"), h("th", "Result"), h("th.why", "Why"), h("th.wide", "Mean score"))),
        h("tbody", rows.map(row)))
      : h("p.quiet", "None.")),
    (page > 1 || more) && h("div.spread.small",
      h("span", page > 1 && h("a", link(shown, page - 1), "← Previous")),
      h("span.quiet", `Page ${page}`),
      h("span", more && h("a", link(shown, page + 1), "Next →"))),
  ];
}

const said = (kind, who, tag, text) => h(`div.said.${kind}`, h("small", who), h(tag, text));

function message({ role, text, tool_calls, is_error }) {
  if (role === "tool") return said("tool", is_error ? "The tool's error" : "The tool's result", "pre", text);
  return [
    text && said(role, role === "user" ? "User" : "Agent", "p", text),
    tool_calls.map((call) =>
      said("tool", `Calls ${call.name}`, "pre", call.raw_arguments ?? JSON.stringify(call.arguments))),
  ];
}

function userStep({ role, text, tool_calls }) {
  if (role === "tool") return said("tool", "The user's result", "pre", text);
  return tool_calls.map((call) =>
    said("tool", `The user calls ${call.name}`, "pre", call.raw_arguments ?? JSON.stringify(call.arguments)));
}

const LOW_SCORE = 2;
const scoreOf = (turn, outcome) => outcome?.scores.find((each) => each.turn === turn.number);
const breachesOf = (turn, outcome) =>
  (outcome?.checks ?? []).flatMap((check) => check.breaches).filter((breach) => breach.turn === turn.number);
const wentWrong = (turn, outcome) =>
  turn.broken || breachesOf(turn, outcome).length > 0 || (scoreOf(turn, outcome)?.score ?? Infinity) <= LOW_SCORE;

function turnCard(turn, outcome) {
  const [score, breaches] = [scoreOf(turn, outcome), breachesOf(turn, outcome)];
  return h(`section.card.stack.turn${wentWrong(turn, outcome) ? ".wrong" : ""}`, { id: `turn-${turn.number}` },
    turn.before.length > 0 && [h("h3.quiet", "Before turn 1"), turn.before.map(message)],
    h("h3.quiet", `Turn ${turn.number}`),
    turn.user_steps.map(userStep),
    said("user", turn.scripted ? "User, scripted" : "User", "p", turn.user),
    turn.messages.map(message),
    turn.broken && h("p.notice.failed", "The agent failed before it had answered."),
    breaches.map((breach) => h("p.notice.failed", breach.message)),
    score && h("p.small.quiet", h("b", score.score === null ? "Unscored. " : `Judge: ${score.score} of 5. `), score.reason));
}

function evaluationsCard({ results }) {
  const line = ([name, { status, score, reason }]) =>
    h("p.small", h("b", `${name}: ${status === "scored" ? score.toFixed(2) : status.replace("_", " ")}. `), h("span.quiet", reason));
  return h("section.card.stack.turn", h("h3.quiet", "Evaluators, from 0 to 1"), Object.entries(results).map(line));
}

export function transcriptPage({ name, status, goal, outcome, turns }, runId) {
  const wrong = turns.filter((turn) => wentWrong(turn, outcome));
  return [h("div.stack.transcript",
    h("a.small", { href: runLink(runId) }, `← ${runId}`),
    h("div.inline", h("h1", name), pill(status)),
    goal && h("p.quiet", goal),
    outcome?.problems.map((problem) => h(`p.notice.${status}`, problem)),
    turns.length > 1 && wrong.length > 0 &&
      h("div.inline.small", wrong.map(({ number }) => h("button", { "data-go": `turn-${number}` }, `Go to turn ${number}`))),
    turns.length ? turns.map((turn) => turnCard(turn, outcome)) : h("p.quiet", "No turn has been played."),
    outcome?.evaluations && evaluationsCard(outcome.evaluations),
    outcome?.checks.filter(({ score }) => score !== null).map(({ check, score }) =>
      h("p.small", h("b", `Scored ${score.toFixed(2)}. `), check)),
    outcome?.verdict?.criteria.map(({ criterion, met, reason }) =>
      h("p.small", h("b", met ? "Met. " : "Not met. "), criterion, " ", h("span.quiet", reason))),
    outcome?.verdict?.reason && h("p", h("b", "Verdict. "), outcome.verdict.reason),
    outcome && h("p.quiet", h("b", "Why it ended: "), outcome.ending.reason))];
}
