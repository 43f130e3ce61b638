// A run's conversations as a table, with its search, filters, sorting and pages. Rows are from `conversation_row`.
import { linkTo } from "./address.js";
import { count, h, linkButton, pill, redraw } from "./dom.js";
import { markWords, wordsOf } from "./search.js";

export const PAGE_ROWS = 50;
const PRINTED_ROWS = 1000;
const MAX_SQUARES = 60;
const STATUSES = ["failed", "errored", "playing", "ungraded", "passed", "unfinished", "waiting"];
const COLUMNS = { result: "Result", name: "Conversation", why: "Reason and goal", turns: "Turns", score: "Mean score" };

const collator = new Intl.Collator("en", { numeric: true });
const rank = (row) => STATUSES.indexOf(row.status) + (row.set_apart ? STATUSES.length : 0);
const SORT_KEYS = {
  result: rank,
  name: (row) => row.name,
  why: (row) => row.why,
  turns: (row) => row.squares?.length ?? 0,
  score: (row) => row.score,
};
const sortedRows = new WeakMap(); // by rows, and then by order

function orderOf(sort) {
  const column = sort.replace(/^-/, "");
  return Object.hasOwn(SORT_KEYS, column) ? [column, sort.startsWith("-") ? -1 : 1] : ["result", 1];
}

// Rows with no value come last, whichever the direction.
function sorted(rows, sort) {
  if (!sortedRows.has(rows)) sortedRows.set(rows, new Map());
  const known = sortedRows.get(rows);
  if (!known.has(sort)) {
    const [column, direction] = orderOf(sort);
    const compare = ([a], [b]) => a === undefined || b === undefined
      ? (a === undefined) - (b === undefined)
      : direction * (typeof a === "string" ? collator.compare(a, b) : a - b);
    known.set(sort, rows.map((row) => [SORT_KEYS[column](row), row]).sort(compare).map(([, row]) => row));
  }
  return known.get(sort);
}

const hasStatus = (row, status) => !status || (status === "apart" ? row.set_apart : row.status === status);

// Returns the rows that the address chooses, in its order, and those that it would choose with any status.
// `hits` has the numbers that its search found.
export function choose(rows, { status, arm, tag, sort }, hits) {
  const anyStatus = sorted(rows, sort).filter((row) =>
    (!hits || hits.has(row.number)) && (!arm || row.arm === arm) && (!tag || row.tags?.includes(tag)));
  return { anyStatus, chosen: anyStatus.filter((row) => hasStatus(row, status)) };
}

function square(mark, title) {
  const tone = mark === "x" ? "failing" : mark === "-" ? "unscored" : mark > "3" ? "high" : mark === "3" ? "middle" : "low";
  return h(`i.square.${tone}`, { title });
}

function squares(marks = "") {
  const title = (mark, index) => `Turn ${index + 1}${mark === "x" ? ": failing" : mark === "-" ? "" : `: ${mark} of 5`}`;
  return h("span.squares", { "aria-hidden": "true" }, marks.length <= MAX_SQUARES && [...marks].map((mark, index) => square(mark, title(mark, index))));
}

function legend(rows) {
  const scored = rows.some((row) => row.score);
  const entries = [["x", "failing turn"], ...(scored ? [["1", "scored 1 or 2"], ["3", "3"], ["5", "4 or 5"]] : []), ["-", scored ? "no score" : "other turn"]];
  return h("p.legend", "A square is a turn:", entries.map(([mark, words]) => h("span", square(mark), words)));
}

function rowView(row, address) {
  return markWords(h("tr", { "data-name": row.name },
    h("td.result", pill(row.status), row.set_apart && pill("errored", "set apart")),
    h("th.name", { scope: "row" }, h("a.text", { href: linkTo({ ...address, conversation: row.name }), "data-key": `row ${row.name}` }, row.name)),
    h("td.why", row.why && h("p.reason.text", row.why), row.about && h("p.about.text", row.about)),
    h("td.turns", h("div", squares(row.squares), h("span", row.squares?.length ?? ""))),
    h("td.score", row.score?.toFixed(1))), wordsOf(address.q));
}

function headingsView(address) {
  const [current, direction] = orderOf(address.sort);
  return h("tr", Object.entries(COLUMNS).map(([column, title]) => {
    const sort = column === current && direction > 0 ? `-${column}` : column;
    return h(`th.${column}`, { scope: "col", "aria-sort": column === current && (direction > 0 ? "ascending" : "descending") },
      h("a", { href: linkTo({ ...address, sort, page: "" }), "data-key": `sort ${column}` }, title));
  }));
}

function statusLinks(rows, anyStatus, address) {
  const offered = ["", ...STATUSES, "apart"].filter((status) => status === address.status || rows.some((row) => hasStatus(row, status)));
  return offered.map((status) => h("a",
    { href: linkTo({ ...address, status, page: "" }), "aria-current": status === address.status && "true", "data-key": `status ${status}` },
    status === "apart" ? "Set apart" : status ? status[0].toUpperCase() + status.slice(1) : "All", " ",
    h("span", count(anyStatus.filter((row) => hasStatus(row, status)).length))));
}

function pagerView(page, pages, address) {
  const link = (number, words) =>
    linkButton(`page ${words}`, number !== page && number >= 1 && number <= pages && linkTo({ ...address, page: number }), words);
  return [link(1, "First"), link(page - 1, "Previous"), h("span", `Page ${count(page)} of ${count(pages)}`), link(page + 1, "Next"), link(pages, "Last")];
}

function offer(select, any, values, chosen) {
  const choices = [...new Set([...values, chosen].filter(Boolean))].sort(collator.compare);
  redraw(select, [h("option", any), ...choices.map((choice) => h("option", { value: choice }, choice))]);
  select.options[0].value = "";
  select.value = chosen;
  select.hidden = !choices.length;
}

// Returns the list's element, and `draw`. `change({q})` is called when a field changes, and `prepare()` before a search.
export function createList({ change, prepare }) {
  const search = h("input", { type: "search", name: "q", "aria-label": "Search", autocomplete: "off", spellcheck: "false",
    placeholder: "Search messages, tool calls and reasons" });
  const [arm, tag] = ["arm", "tag"].map((name) => h("select", { name, "aria-label": `Filter by ${name}` }));
  const [total, statuses] = [h("span.total", { role: "status" }), h("nav.statuses", { "aria-label": "Result" })];
  const [head, body, empty, key, pager] = [h("thead"), h("tbody"), h("p.empty"), h("div"), h("nav.pager", { "aria-label": "Pages of conversations" })];
  const table = h("table", head, body);
  const element = h("section.conversations",
    h("h2", "Conversations", total), h("div.filters", statuses, search, arm, tag), h("div.rows", table, empty), h("div.foot", key, pager));
  for (const field of [search, arm, tag]) field.addEventListener("input", () => change({ [field.name]: field.value, page: "" }));
  search.addEventListener("focus", prepare);

  function draw(rows, { anyStatus, chosen }, address, { forPrint = false } = {}) {
    const pages = Math.max(1, Math.ceil(chosen.length / PAGE_ROWS));
    const page = Math.min(pages, Math.max(1, parseInt(address.page, 10) || 1));
    const first = forPrint && chosen.length <= PRINTED_ROWS ? 0 : (page - 1) * PAGE_ROWS;
    const shown = chosen.slice(first, first + (forPrint ? PRINTED_ROWS : PAGE_ROWS));
    const choices = [address.status, address.arm && `arm ${address.arm}`, address.tag && `tag ${address.tag}`, address.q.trim() && `with “${address.q.trim()}”`];
    const printed = [...choices, shown.length < chosen.length && `rows ${count(first + 1)} to ${count(first + shown.length)}`];
    const tally = chosen.length === rows.length ? count(rows.length) : `${count(chosen.length)} of ${count(rows.length)}`;
    const words = [tally, ...(forPrint ? printed : [])].filter(Boolean).join(", ");
    if (total.textContent !== words) total.textContent = words;
    if (search.value !== address.q) search.value = address.q;
    offer(arm, "Any arm", rows.map((row) => row.arm), address.arm);
    offer(tag, "Any tag", rows.flatMap((row) => row.tags ?? []), address.tag);
    redraw(statuses, statusLinks(rows, anyStatus, address));
    redraw(head, [headingsView(address)]);
    redraw(body, shown.map((row) => rowView(row, { ...address, page })));
    table.classList.toggle("unscored", !rows.some((row) => row.score));
    empty.textContent = chosen.length ? "" : rows.length ? "No conversation matches." : "This run has no conversations.";
    redraw(key, [legend(rows)]);
    redraw(pager, pages > 1 ? pagerView(page, pages, address) : []);
  }

  return { element, draw, search, setBusy: (words) => (total.textContent = words) };
}
