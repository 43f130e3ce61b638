// Draws a conversation, from `conversation_view` in reports/conversations.py. Nothing here has an id or reads the
// address, and the layout follows the width of its container, so several conversations can stand side by side.
import { codeBlock, setFolded } from "./code.js";
import { h, pill } from "./dom.js";

const FINISHES = { length: "The reply was cut off.", refusal: "The provider refused or filtered the reply." };
const CHECK_TONES = { broken: "failed", undecided: "errored", held: "passed" };

const step = (kind, who, ...body) => h(`div.step.${kind}`, h("span.who", who), h("div.body", body));
const speech = (text) => text && h("p.text", text);
const breach = (text) => h("p.breach.text", text);
const attached = (kinds) => kinds && h("p.aside", `Attached: ${kinds.join(", ")}`);
const place = (id) => id && { "data-at": id, tabindex: "-1" };
const linked = (id, linkToPlace, ...parts) => (id && linkToPlace ? h("a.permalink", linkToPlace(id), parts) : parts);
const duration = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`);

function resultView({ text, failed, attachments }) {
  return h(`div.result${failed ? ".error" : ""}`,
    h("p.aside", failed ? "Error" : "Result", !text && !attachments && ": empty"), text && codeBlock(text), attached(attachments));
}

function callView({ id, name, text, result, breaches, hosted, malformed, by_user }, linkToPlace) {
  const notes = [hosted && "run by the provider", malformed && "the arguments are not a JSON object", !result && "no result was seen"];
  return step("tool", by_user ? "User's call" : "Tool call",
    h(`div.call${breaches ? ".broke" : ""}`, place(id), { role: "group", "aria-label": `Call of ${name ?? "a tool"}` },
      h("p.title", linked(id, linkToPlace, h("b.text", name)), breaches && pill("failed", "broke a check"), h("span.aside", notes.filter(Boolean).join(" · "))),
      breaches?.map(breach),
      text && text !== "{}" && codeBlock(text, { folded: !breaches }),
      result && resultView(result)));
}

function stepView(each, linkToPlace) {
  if (each.kind === "call") return callView(each, linkToPlace);
  if (each.kind === "result") return step("tool", "Tool", h("div.call", resultView(each)));
  if (each.kind === "reasoning") return step("reasoning", "", h("details", h("summary", "Reasoning"), speech(each.text)));
  return step(each.kind, each.kind === "user" ? "User" : "Agent",
    speech(each.text), attached(each.attachments), each.finish && h("p.aside.warns", FINISHES[each.finish]));
}

function gradeView({ state, tone, name, reason, raw }) {
  return h("div.grade", pill(tone ?? "ungraded", state),
    h("div", name && h("b.text", name), speech(reason), raw && codeBlock(raw)));
}

const printedView = (text) => text && step("printed", "Printed", codeBlock(text));

// `linkToPlace(id)`, where it is given, returns the attributes of a link to a call or a turn.
function turnView(turn, linkToPlace) {
  const notes = [turn.steps.some((each) => each.scripted) && "scripted", turn.seconds >= 0.001 && duration(turn.seconds)];
  return h(`section.turn${turn.failing ? ".failing" : ""}`, place(turn.id), { "aria-label": `Turn ${turn.number}` },
    h("h3", linked(turn.id, linkToPlace, `Turn ${turn.number}`), turn.failing && pill("failed", "failing turn"), turn.unanswered && pill("errored", "not finished"),
      h("span.aside", notes.filter(Boolean).join(" · "))),
    turn.steps.map((each) => stepView(each, linkToPlace)),
    printedView(turn.output),
    turn.breaches && step("broke", "Check", turn.breaches.map(breach)),
    turn.crashed && step("broke", "", h("p.breach", "The agent failed before it had answered.")),
    turn.unanswered && step("note", "", h("p.aside.warns", "An error ended the conversation in this turn.")),
    turn.grades?.map((grade) => step("judged", grade.label, gradeView(grade))));
}

// Returns the parts of a transcript, in order. They belong in an element of class `transcript`.
export function transcriptParts({ turns, status, missing, traceback, output, ending }, linkToPlace) {
  const none = status === "waiting" ? "It has not started yet." : status === "playing" ? "Its first turn is being played." : "No turn was played.";
  return [
    missing ? h("p.notice", missing) : !turns.length && h("p.aside.turn", none),
    turns[0]?.before && h("section.turn", h("h3", "Before turn 1"), turns[0].before.map((each) => stepView(each, linkToPlace))),
    ...turns.map((turn) => turnView(turn, linkToPlace)),
    (traceback || output || ending) && h("section.turn.end",
      traceback && step("printed", "Traceback", codeBlock(traceback, { folded: false })),
      printedView(output),
      ending && step("note", "Ended", speech(ending))),
  ].filter(Boolean);
}

// Returns what is known of the conversation as a whole.
export function factsParts(conversation, linkToPlace) {
  const { status, problems, goal, checks, grades = [], tags, set_apart, reused_from, played_from } = conversation;
  const fact = (title, ...body) => h("section.fact", h("h3", title), body);
  const problem = ({ text, at }) => h(`div.problem.${status}`, speech(text),
    at && linkToPlace && h("a", linkToPlace(at), at.includes("call") ? "Go to the call" : `Go to ${at.replace("-", " ")}`));
  const check = ({ text, state, reason }) => gradeView({ state, tone: CHECK_TONES[state], reason: [text, reason].filter(Boolean).join("\n") });
  // A failed verdict's reason is among the problems already.
  const isRepeated = ({ label, reason }) => label === "Verdict" && problems?.some(({ text }) => text.endsWith(reason));
  const once = (grade) => (isRepeated(grade) ? { ...grade, reason: "" } : grade);
  return [
    problems && fact(status === "errored" ? "Why it errored" : "Why it failed", problems.map(problem)),
    set_apart && fact("Set apart", h("p", "The simulated user left its goal, so this may not be the agent's fault.")),
    played_from && fact("Played again", h("p", `The turns before turn ${played_from.turn} are from run ${played_from.run_id}.`)),
    reused_from && fact("Reused", h("p", `It was played in run ${reused_from}.`)),
    goal && fact("Goal", speech(goal)),
    checks && fact("Checks", checks.map(check)),
    ...[...new Set(grades.map(({ label }) => label))].map((label) =>
      fact(label, grades.filter((grade) => grade.label === label).map(once).map(gradeView))),
    tags && fact("Tags", speech(tags.join(", "))),
  ].filter(Boolean);
}

// The id of the first call or turn that went wrong.
export function firstFault({ problems = [], turns }) {
  const calls = turns.flatMap((turn) => turn.steps.filter((each) => each.breaches));
  return calls[0]?.id ?? problems.find(({ at }) => at)?.at ?? turns.find((turn) => turn.failing)?.id;
}

export const findPlace = (root, id) => [...root.querySelectorAll("[data-at]")].find((each) => each.dataset.at === id);

// Unfolds what hides the target, scrolls to it, marks it as the current one in `root`, and gives it the focus.
export function reveal(root, target) {
  root.querySelector(".current")?.classList.remove("current");
  target.classList.add("current");
  target.closest("details")?.setAttribute("open", "");
  if (target.closest(".folded")) setFolded(target.closest(".folded"), false);
  // A turn that is taller than the screen is shown where it went wrong.
  const isTall = (element) => element.offsetHeight > 0.7 * innerHeight;
  const shown = (isTall(target) && target.querySelector(".step.broke")) || target;
  shown.scrollIntoView({ block: isTall(shown) ? "start" : "center" });
  target.tabIndex = -1;
  target.focus({ preventScroll: true });
}
