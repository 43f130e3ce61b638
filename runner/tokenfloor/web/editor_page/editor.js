// The server edits the profile's text, and does the arithmetic and the wording. This sends it the work and shows the answer.
import { h } from "../dom.js";
import { Form, button } from "./form.js";
import { change, save, step, work } from "./work.js";

const PAUSE_MS = 200;
const TIMEOUT_MS = 60_000;
const RETRY_MS = [1_000, 3_000, 10_000];
const byId = (id) => document.getElementById(id);

let figures = null; // the latest, and those from before the latest change
let before = null;
let fileName = "profile";
let isAsking = false;
let failures = 0;
let timer;
let focusAfterwards = null;

// Resolves to the server's answer, which may hold an `error` in the user's input. Throws if there is no answer.
async function request(path, body) {
  const json = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, { ...json, signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => null);
  if (response?.status === 401) throw Object.assign(new Error("You are signed out."), { isSignedOut: true });
  if (response?.ok && !body) return response.text();
  const answer = await response?.json().catch(() => null);
  if (answer && response.status < 500) return answer;
  throw new Error(answer?.error ? `The server says: ${answer.error}.` : "The server did not answer.");
}

// With a `status`, the figures are not those of what the page now holds.
function setStatus(status, error = "", ...buttons) {
  document.body.classList.toggle("stale", !!status);
  byId("status").textContent = status;
  byId("error").replaceChildren(h("span", error), ...buttons);
  byId("error").hidden = !error;
  byId("download").disabled = !work.now || work.now.edits.length > 0;
}

function showFailure(error, retry) {
  // A reload asks for the token, and then comes back here.
  const way = error.isSignedOut ? button("Sign in", () => location.reload()) : button("Try again", retry);
  setStatus("These figures are out of date.", `${error.message} Your work is kept in this browser.`, way);
}

function reprice(pause = PAUSE_MS) {
  setStatus("Updating…");
  if (byId("text").value !== work.now.text && !work.now.edits.length) byId("text").value = work.now.text;
  byId("undo").disabled = !work.undo.length;
  byId("redo").disabled = !work.redo.length;
  // Until a part has been added or removed, the form's paths are those of the old profile.
  lockForm(work.now.edits.some((edit) => edit.restructures));
  clearTimeout(timer);
  timer = setTimeout(ask, pause);
}

function lockForm(isLocked) {
  byId("assumptions").inert = byId("reading").inert = isLocked;
}

async function ask() {
  if (isAsking) return; // the request under way finds that the work has changed, and asks again
  const sent = work.now;
  isAsking = true;
  const view = await request("price", { profile: sent.text, edits: sent.edits }).catch((error) => error);
  isAsking = false;
  if (sent !== work.now) return ask();
  if (view instanceof Error) {
    showFailure(view, () => reprice(0));
    if (!view.isSignedOut && failures < RETRY_MS.length) timer = setTimeout(ask, RETRY_MS[failures++]);
    return;
  }
  failures = 0;
  show(view);
}

function show(view) {
  const box = byId("text");
  if (view.form) {
    work.now = { text: view.profile, edits: [] };
    save();
    form.show(view.form, !!view.error);
  }
  if (box.value !== work.now.text) {
    const { selectionStart, selectionEnd } = box;
    box.value = work.now.text;
    box.setSelectionRange(selectionStart, selectionEnd);
  }
  lockForm(!view.form);
  byId("reading").inert = !!view.error;
  const faulty = view.form && document.querySelector("#assumptions .fault:not(:empty)");
  box.ariaInvalid = !!view.error && !faulty;
  if (view.error) {
    if (!faulty) byId("yaml").open = true;
    const goTo = () => (faulty?.parentElement.querySelector("input, select, button") ?? box).focus();
    setStatus("These figures are out of date until this is corrected.", view.error, button("Show me", goTo));
  } else {
    setStatus("");
    fileName = view.name.replace(/[^\p{L}\p{N}]+/gu, "-");
    showDraft(view.draft);
    showPlan(view.name, view.plan);
  }
  if (view.form) focusAfterwards?.();
  focusAfterwards = null;
}

function showDraft(draft) {
  byId("reading").hidden = !draft;
  if (!draft) return;
  const numbers = Object.values(draft.numbers).map((number) => [`"${number.words}"`, number.taken_as]);
  showTable(byId("numbers"), { headings: ["you wrote", "taken as"], rows: numbers });
  const questions = Object.entries(draft.questions).map(([key, { words, why, choices }]) => {
    const answer = (letter) => () => restructure([{ path: ["draft", "questions", key], answer: letter }]);
    const buttons = Object.entries(choices).map(([letter, { means }]) => button(means, answer(letter)));
    return h("li", h("strong", `"${words}"`), ` ${why}`, h("div.buttons", ...buttons));
  });
  byId("questions").replaceChildren(...questions);
  byId("sentence").textContent = draft.task;
  Object.assign(byId("reviewed"), { checked: draft.reviewed, disabled: questions.length > 0 });
}

function showPlan(name, plan) {
  figures = plan?.figures;
  for (const figure of ["bill", "floor", "wall"]) {
    byId(figure).textContent = figures?.[figure] ?? "none yet";
    const old = figures && before?.[figure];
    byId(`${figure}-was`).textContent = old && old !== figures[figure] ? `was ${old}` : "";
  }
  byId("results").hidden = !plan;
  if (!plan) {
    byId("status").textContent = "There is no cost estimate until you answer the draft's questions.";
    return;
  }
  byId("size").textContent = `${name}: ${plan.size}`;
  byId("time").textContent = plan.time.join(" ");
  byId("notices").replaceChildren(...plan.notices.map((notice) => h("li", notice)));
  for (const [id, table] of Object.entries(plan.tables)) showTable(byId(id), table);
  const costs = Object.entries(plan.costs);
  byId("beyond").hidden = !costs.length;
  byId("costs").replaceChildren(
    ...costs.flatMap(([label, lines]) => [h("dt", label), ...lines.map((line) => h("dd", line))]),
  );
  byId("ledger-cut").hidden = !plan.ledger_is_cut;
}

function showTable(table, { headings, rows, notes }) {
  const row = (tag, cells) => h("tr", ...cells.map((cell) => h(tag, cell)));
  const body = rows.map((cells) => row("td", cells));
  notes?.forEach((note, index) => body[index].firstChild.append(h("small.quiet", note)));
  table.replaceChildren(h("thead", row("th", headings)), h("tbody", ...body));
  table.hidden = !rows.length;
}

function edit(source, next, pause) {
  if (change(source, next)) before = figures;
  byId("replaced").hidden = true;
  reprice(pause);
}

// Each key press starts again from the text before the first, so emptying a field on the way does not move its line.
function type(path, value) {
  edit(JSON.stringify(path), (_, start) => ({ text: start.text, edits: [...start.edits, { path, value }] }));
}

function restructure(edits) {
  const marked = edits.map((one) => ({ ...one, restructures: true }));
  const last = edits.at(-1);
  const path = last.rename ? last.path.with(-1, last.rename) : last.path;
  focusAfterwards = () => {
    // Focus goes to the new part, or to the nearest group that remains.
    const names = path.map((_, index) => path.slice(0, path.length - index).join(".").replace(/^roles\./, ""));
    const part = names.map((name) => document.getElementsByName(name)[0]).find(Boolean) ?? byId("reading");
    const target = part.matches("input") ? part : part.querySelector("input:enabled, select, .buttons button");
    if (document.activeElement === document.body) target?.focus();
  };
  edit(null, (now) => ({ text: now.text, edits: [...now.edits, ...marked] }), 0);
}

function replace(text) {
  const hadWork = work.undo.length > 0;
  edit(null, () => ({ text, edits: [] }), 0);
  before = null;
  byId("replaced").hidden = !hadWork;
}

async function draft() {
  setStatus("Drafting…");
  const answer = await request("draft", { task: byId("task").value }).catch((error) => error);
  if (answer instanceof Error) showFailure(answer, draft);
  else if (!answer.error) replace(answer.profile);
  else {
    const status = "These figures are for the profile below, not for your sentence.";
    setStatus(status, `Nothing was drafted: ${answer.error}.`, button("Keep the profile", () => reprice(0)));
  }
}

async function showExample() {
  const text = await request("example.yaml").catch((error) => error);
  if (typeof text !== "string") return showFailure(text, showExample);
  if (work.now) return replace(text);
  work.now = { text, edits: [] };
  reprice(0);
}

const form = new Form(byId("assumptions"), { type, restructure });

byId("text").oninput = ({ target }) => edit("text", (now) => ({ text: target.value, edits: now?.edits ?? [] }));
byId("reviewed").onchange = ({ target }) => type(["draft", "reviewed"], target.checked);
byId("example").onclick = showExample;
for (const [from, to] of [["undo", "redo"], ["redo", "undo"]]) {
  byId(from).onclick = () => {
    step(from, to);
    before = figures;
    byId("replaced").hidden = true;
    reprice(0);
  };
}
byId("bring-back").onclick = () => byId("undo").click();

byId("task").value = work.task;
byId("task").oninput = ({ target }) => {
  work.task = target.value;
  save();
};
byId("draft").onsubmit = (event) => {
  event.preventDefault();
  draft();
};

byId("download").onclick = () => {
  const href = URL.createObjectURL(new Blob([work.now.text], { type: "application/yaml" }));
  h("a", { href, download: `${fileName}-profile.yaml` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
};

if (work.now) {
  byId("text").value = work.now.text;
  reprice(0);
} else showExample();
