// The server does the arithmetic and the wording. Whatever it sends is shown as text, never as markup.
const PAUSE_MS = 200;
const byId = (id) => document.getElementById(id);

let profile = "";
let overrides = new Map();
let unchanged = null; // the figures with no override
let shown = null;
let edits = 0; // an answer to an older edit is dropped
let timer;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

async function post(path, body) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => null);
  const answer = await response?.json().catch(() => null);
  if (response?.ok && answer) return answer;
  throw new Error(answer?.error ?? "The server did not answer. Is `tokenfloor serve` still running?");
}

function showError(message) {
  byId("error").textContent = message;
  byId("error").hidden = !message;
}

function setStale(stale) {
  document.body.classList.toggle("stale", stale);
  byId("download").disabled = stale;
}

function reprice() {
  const edit = ++edits;
  byId("download").disabled = true;
  byId("undo").hidden = !overrides.size;
  clearTimeout(timer);
  timer = setTimeout(async () => {
    const view = await post("price", { profile, overrides: Object.fromEntries(overrides) }).catch((error) => error);
    if (edit !== edits) return;
    const failed = view instanceof Error;
    showError(failed ? view.message : "");
    setStale(failed);
    if (!failed) show(view);
  }, PAUSE_MS);
}

function start(text) {
  profile = text;
  overrides = new Map();
  unchanged = null;
  if (byId("text").value !== text) byId("text").value = text;
  reprice();
}

function show(view) {
  shown = view;
  if (overrides.size) byId("text").value = view.profile;
  else unchanged = view.figures;
  for (const [name, figure] of Object.entries(view.figures)) {
    byId(name).textContent = figure;
    byId(`${name}-was`).textContent = unchanged && unchanged[name] !== figure ? `was ${unchanged[name]}` : "";
  }
  byId("size").textContent = `${view.name}: ${view.size}`;
  byId("time").textContent = view.time.join(" ");
  byId("notices").replaceChildren(...view.notices.map((notice) => element("li", "", notice)));
  for (const [name, table] of Object.entries(view.tables)) showTable(byId(name), table);
  const costs = Object.entries(view.costs);
  byId("beyond").hidden = !costs.length;
  byId("costs").replaceChildren(
    ...costs.flatMap(([label, lines]) => [element("dt", "", label), ...lines.map((line) => element("dd", "", line))]),
  );
  byId("ledger-cut").hidden = !view.ledger_is_cut;
  showAssumptions(view.assumptions);
}

function showTable(table, { headings, rows, notes }) {
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const body = rows.map((cells) => row("td", cells));
  notes?.forEach((note, index) => body[index].firstChild.append(element("small", "quiet", note)));
  table.replaceChildren(element("thead", "", row("th", headings)), element("tbody", "", ...body));
  table.hidden = !rows.length;
}

// Rows stay in place, so that typing is never interrupted and an emptied field can be filled again.
const fields = new Map();

function newField(name) {
  const group = /^(agent|user|judge|costs)\./.exec(name)?.[1];
  const input = element("input", "");
  Object.assign(input, { name, placeholder: "none", autocomplete: "off" });
  input.addEventListener("input", () => {
    overrides.set(name, input.value);
    reprice();
  });
  const origin = element("small", "");
  const words = name.slice(group ? group.length + 1 : 0).replaceAll("_", " ").replaceAll(".", " · ");
  return { group: group ?? "suite", input, origin, row: element("label", "", element("span", "", words, origin), input) };
}

function showAssumptions(assumptions) {
  const names = new Set([...assumptions.map(({ name }) => name), ...overrides.keys()]);
  if (!overrides.size || [...names].some((name) => !fields.has(name))) layOut(names);
  for (const [name, { origin, row }] of fields) {
    origin.textContent = "not used";
    row.className = overrides.has(name) ? "override" : "default";
  }
  for (const { name, value, source, origin } of assumptions) {
    const field = fields.get(name);
    if (!overrides.has(name)) field.input.value = value ?? "";
    field.origin.textContent = origin;
    field.row.className = source;
  }
}

function layOut(names) {
  const focused = document.activeElement;
  for (const name of fields.keys()) if (!names.has(name)) fields.delete(name);
  const groups = new Map();
  for (const name of names) {
    if (!fields.has(name)) fields.set(name, newField(name));
    const { group, row } = fields.get(name);
    if (!groups.has(group)) groups.set(group, element("fieldset", "", element("legend", "", group)));
    groups.get(group).append(row);
  }
  byId("assumptions").replaceChildren(...groups.values());
  focused.focus({ preventScroll: true });
}

byId("text").addEventListener("input", (event) => start(event.target.value));
byId("undo").addEventListener("click", () => start(profile));

byId("draft").addEventListener("submit", (event) => {
  event.preventDefault();
  post("draft", { task: byId("task").value }).then(
    (answer) => start(answer.profile),
    (error) => showError(error.message),
  );
});

byId("download").addEventListener("click", () => {
  const link = element("a", "");
  link.href = URL.createObjectURL(new Blob([byId("text").value], { type: "application/yaml" }));
  link.download = `${shown.name.replace(/[^\p{L}\p{N}]+/gu, "-")}-profile.yaml`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
});

start(await (await fetch("example.yaml")).text());
