// Lists the conversations. What users and models wrote only ever becomes text nodes.
"use strict";

const PAGE = 25;
const ORDER = { failed: 0, errored: 1, ungraded: 2, passed: 3 };
const LABELS = { user: "User", agent: "Agent", call: "Tool call", result: "Result", error: "Tool error" };
const USER_LABELS = { call: "User's call", result: "User's result", error: "User's error" };
const LOW_SCORE = 2;
const MAX_MARKS = 1000;

const byId = (id) => document.getElementById(id);
const conversations = [...document.querySelectorAll('script[type="application/json"]')]
  .map((script) => JSON.parse(script.textContent))
  .sort((a, b) => a.apart - b.apart || ORDER[a.status] - ORDER[b.status]);
let matches = [];
let sought = null;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.flat().filter(Boolean));
  return made;
}

function marked(text) {
  if (!sought || !text) return text;
  const parts = text.split(sought);
  return parts.length > MAX_MARKS ? text : parts.map((part, index) => (index % 2 ? element("mark", "", part) : part));
}

function wordsOf(conversation) {
  const ofGrades = (grades) => grades.flatMap((grade) => [grade.reason, grade.raw]);
  const { name, goal, problems, traceback, tags, grades, turns } = conversation;
  const ofSteps = (turn) => [...turn.earlier, ...turn.userSteps, ...turn.steps].map(([, text]) => text);
  const said = turns.flatMap((turn) => [turn.user, ...ofSteps(turn), ...ofGrades(turn.grades)]);
  return [name, goal, traceback, ...problems, ...tags, ...ofGrades(grades), ...said].join("\n");
}

const scoreOf = (turn) => turn.grades[0]?.value;

// A check or a crash names its turn. A verdict does not, so there the judge's low scores stand for it.
function failingTurns({ turns, status }) {
  const named = turns.filter((turn) => turn.crashed || turn.breaches.length);
  if (named.length || status !== "failed") return named;
  return turns.filter((turn) => scoreOf(turn) && scoreOf(turn) <= LOW_SCORE);
}

function gradeView({ name, value, reason, raw, tone = value }) {
  const shown = value === null ? "unscored" : typeof value === "number" ? `${value} of 5` : value;
  const words = element("div", "", element("b", `chip value-${tone}`, shown), " ", marked(reason));
  if (raw) words.append(element("pre", "", marked(raw)));
  return element("div", "line grade", element("span", "who", name), words);
}

function lineView(kind, text, label = LABELS[kind]) {
  const body = element(kind === "user" || kind === "agent" ? "p" : "pre", "", marked(text));
  return element("div", `line ${kind}`, element("span", "who", label), body);
}

function turnView(turn, fails) {
  return element(
    "article",
    fails ? "turn failing" : "turn",
    element("h4", "", `Turn ${turn.number}`, fails && element("b", "pill failed", "failing turn")),
    turn.earlier.map(([kind, text]) => lineView(kind, text, `${LABELS[kind]}, before`)),
    turn.userSteps.map(([kind, text]) => lineView(kind, text, USER_LABELS[kind])),
    lineView("user", turn.user),
    turn.steps.map(([kind, text]) => lineView(kind, text)),
    turn.grades.map(gradeView),
    turn.breaches.map((breach) => element("p", "breach", marked(breach))),
    turn.crashed && element("p", "breach", "The agent failed before it had answered."),
  );
}

function transcriptView(conversation) {
  const failing = failingTurns(conversation);
  const fact = (label, ...parts) => element("div", "line", element("span", "who", label), element("div", "", ...parts));
  const check = ({ text, broken, undecided, exercised }) => {
    const unbroken = undecided ? ["null", "undecided"] : exercised ? ["pass", "held"] : ["null", "not exercised"];
    const [kind, word] = broken ? ["fail", "broken"] : unbroken;
    return element("p", "", element("b", `chip value-${kind}`, word), " ", text);
  };
  const saidByGrade = (problem) =>
    conversation.grades.some(({ name, reason }) => name === "Verdict" && reason && problem.endsWith(reason));
  const problems = conversation.problems.filter((problem) => !saidByGrade(problem));
  const jump = failing.length > 0 && element("button", "", `Go to turn ${failing[0].number}`);
  const view = element(
    "div",
    "transcript",
    element(
      "div",
      "facts",
      conversation.goal && fact("Goal", marked(conversation.goal)),
      problems.length > 0 && fact("Problems", problems.map((problem) => element("p", "", marked(problem)))),
      conversation.checks.length > 0 && fact("Checks", conversation.checks.map(check)),
      conversation.grades.map(gradeView),
      conversation.apart && fact("Set apart", "The simulated user left its goal, so this may not be the agent's doing."),
      conversation.ending && !problems.includes(conversation.ending) && fact("Ended", conversation.ending),
      conversation.traceback && fact("Traceback", element("pre", "", marked(conversation.traceback))),
      conversation.leftOut && fact("Left out", "The page is full. This transcript is in the archive's transcripts.jsonl."),
      jump && fact("Failing turn", jump),
    ),
    conversation.turns.map((turn) => turnView(turn, failing.includes(turn))),
  );
  if (jump) jump.addEventListener("click", () => view.querySelector(".failing").scrollIntoView({ block: "center" }));
  return view;
}

function stripView(conversation) {
  const failing = failingTurns(conversation);
  const cells = conversation.turns.map((turn) => {
    const cell = element("i", failing.includes(turn) ? "fails" : `value-${scoreOf(turn)}`);
    cell.title = `Turn ${turn.number}${scoreOf(turn) ? `: ${scoreOf(turn)} of 5` : ""}`;
    return cell;
  });
  return element("span", "strip", cells);
}

function rowView(conversation) {
  const summary = element(
    "summary",
    "",
    element("b", `pill ${conversation.status}`, conversation.status),
    element("span", "name", marked(conversation.name), conversation.apart && element("b", "pill errored", "set apart")),
    element("span", "why", conversation.problems[0] || conversation.goal || conversation.turns[0]?.user),
    stripView(conversation),
  );
  const row = element("details", "conversation", summary);
  row.addEventListener("toggle", () => row.append(transcriptView(conversation)), { once: true });
  return row;
}

function showMore() {
  const list = byId("list");
  const from = list.childElementCount;
  list.append(...matches.slice(from, from + Math.max(PAGE, Math.min(from, 200))).map(rowView));
  byId("more").hidden = list.childElementCount >= matches.length;
}

function filter() {
  const [query, status, arm, tag] = ["search", "status", "arm", "tag"].map((id) => byId(id).value);
  sought = query.trim() ? new RegExp(`(${query.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "iu") : null;
  matches = conversations.filter(
    (each) =>
      (!status || (status === "apart" ? each.apart : each.status === status)) &&
      (!arm || each.arm === arm) &&
      (!tag || each.tags.includes(tag)) &&
      (!sought || sought.test((each.words ??= wordsOf(each)))),
  );
  const [found, all] = [matches, conversations].map((each) => each.length.toLocaleString("en"));
  byId("shown").textContent = found === all ? all : `${found} of ${all}`;
  byId("list").replaceChildren();
  showMore();
}

document.querySelector(".filters").addEventListener("input", filter);
byId("more").addEventListener("click", showMore);
filter();
