// The viewer of a run's results: its gate, the list of its conversations, and one conversation. It follows the address.
//
// It reads from a source, which is the HTML report's own data (report.js) or the server (web/page/results.js):
//   results(run)             {rows, gate, notices}; the same object for as long as nothing has changed
//   conversation(run, name)  its `conversation_view`
//   search(run, words)       a Set of the numbers of the rows that have all the words
//   defaultRun               optional: the run to show when the address names none
import { linkTo, readAddress } from "./address.js";
import { count, h, linkButton, pill, redraw, unfoldForPrint } from "./dom.js";
import { PAGE_ROWS, choose, createList } from "./list.js";
import { bestHit, markWords, wordsOf } from "./search.js";
import { factsParts, findPlace, firstFault, reveal, transcriptParts } from "./transcript.js";

const SAY_BUSY_AFTER_MS = 250;

function gateView({ word, reason }) {
  const tone = { Passed: "passed", Failed: "failed", Incomplete: "errored" }[word] ?? "waiting";
  return h(`p.gate.${tone}`, h("b", `Gate: ${word.toLowerCase()}`), reason && h("span", reason));
}

// The links from a conversation to its list and to its neighbours there.
function neighboursView(name, chosen, address) {
  const index = chosen.findIndex((row) => row.name === name);
  const pageOf = (place) => Math.floor(place / PAGE_ROWS) + 1;
  const inList = { ...address, at: "", page: index < 0 ? address.page : pageOf(index) };
  const link = (key, place, words) =>
    linkButton(key, chosen[place] && linkTo({ ...inList, conversation: chosen[place].name, page: pageOf(place) }), words);
  return h("nav.neighbours", { "aria-label": "Conversations" },
    h("a", { href: linkTo({ ...inList, conversation: "" }), "data-key": "list" }, "← ", address.run),
    index >= 0 && h("div", h("span.aside", `${count(index + 1)} of ${count(chosen.length)}`),
      link("previous", index - 1, "Previous"), link("next", index + 1, "Next")));
}

// Draws into `root`. Call `show()` once, and again whenever the source may have news. It is cheap if there is none.
export function createViewer(root, source) {
  const currentAddress = () => readAddress(location.hash) ?? (source.defaultRun ? readAddress(linkTo({ run: source.defaultRun })) : null);
  const list = createList({ change, prepare: () => source.search(currentAddress().run, []).catch(() => {}) });
  const [summary, heading, facts, transcript] = [h("div.summary"), h("header"), h("div.facts"), h("div.transcript")];
  const page = h("article.conversation", h("div.side", heading, facts), transcript);
  const stale = h("p.notice.outdated");
  let drawn = null; // what is on the page: {address, results, hits, choice, row, conversation}
  let loading = null;
  root.classList.add("viewer");

  // A search is one step in the history, however many keys it took.
  function change(choices) {
    const address = currentAddress();
    history[choices.q && address.q ? "replaceState" : "pushState"](null, "", linkTo({ ...address, ...choices }));
    show();
  }

  async function load(address) {
    const results = await source.results(address.run);
    const [unchanged, words] = [drawn?.results === results, wordsOf(address.q)];
    if (unchanged && linkTo(drawn.address) === linkTo(address)) return drawn;
    const hits = !words.length ? null : unchanged && drawn.address.q === address.q ? drawn.hits : await source.search(address.run, words);
    const found = { address, results, hits, choice: choose(results.rows, address, hits) };
    if (!address.conversation) return found;
    // Links from 0.1.0 have a conversation's number in place of its name.
    const row = results.rows.find(({ name }) => name === address.conversation)
      ?? results.rows.find(({ number }) => String(number) === address.conversation);
    if (!row) throw new Error(`Run ${address.run} has no conversation named ${address.conversation}.`);
    return { ...found, row, conversation: row === drawn?.row ? drawn.conversation : await source.conversation(address.run, row.name) };
  }

  function drawList({ address, results, choice }, before) {
    redraw(summary, [results.gate && gateView(results.gate), ...(results.notices ?? []).map((text) => h("p.notice", text))]);
    list.draw(results.rows, choice, address);
    if (list.element.parentNode !== root) root.replaceChildren(summary, list.element);
    const cameFrom = before?.row && [...root.querySelectorAll("tr[data-name]")].find((row) => row.dataset.name === before.row.name);
    if (cameFrom) {
      cameFrom.scrollIntoView({ block: "center" });
      cameFrom.querySelector("a").focus({ preventScroll: true });
    } else if (before && before.address.page !== address.page && document.activeElement.closest(".pager")) {
      list.element.scrollIntoView();
      root.querySelector("tbody a")?.focus({ preventScroll: true });
    } else if (before?.row || (!before && source.defaultRun && location.hash.includes("?"))) {
      list.element.scrollIntoView(); // in a report, it is below the figures
    }
  }

  function drawConversation({ address, conversation, choice }, before) {
    const marked = (part) => markWords(part, wordsOf(address.q));
    const linkToPlace = (at) => ({ href: linkTo({ ...address, at }), "data-go": at });
    const isOther = before?.address.run !== address.run || before.conversation?.name !== conversation.name;
    if (isOther) [facts, transcript].forEach((part) => part.replaceChildren());
    redraw(facts, factsParts(conversation, linkToPlace).map(marked));
    redraw(transcript, transcriptParts(conversation, linkToPlace).map(marked));
    const title = marked(h("h2", { tabindex: "-1", "data-key": "title" }, h("span.text", conversation.name), pill(conversation.status)));
    const hits = facts.querySelectorAll("mark").length + transcript.querySelectorAll("mark").length;
    redraw(heading, [
      neighboursView(conversation.name, choice.chosen, address),
      title,
      hits > 0 && h("p.hits", h("span.aside", `${count(hits)} ${hits > 1 ? "matches" : "match"} for “${address.q.trim()}”`),
        h("button", { "data-key": "next-hit" }, "Next match")),
    ]);
    if (page.parentNode !== root) root.replaceChildren(page);
    if (!isOther && before.address.at === address.at) return;
    const target = findPlace(page, address.at) ?? (hits ? bestHit(page) : findPlace(page, firstFault(conversation)));
    page.querySelector(".side").scrollTop = 0;
    if (target) return reveal(page, target);
    scrollTo(0, 0);
    heading.querySelector("h2").focus({ preventScroll: true });
  }

  async function loadAndDraw(address, isWanted) {
    const isNews = !drawn || linkTo(drawn.address) !== linkTo(address);
    const busy = setTimeout(() => {
      if (!isNews || !isWanted()) return;
      if (root.childElementCount) list.setBusy("Searching…");
      else root.append(h("p.aside", { role: "status" }, "Reading the run…"));
    }, SAY_BUSY_AFTER_MS);
    try {
      const [found, before] = [await load(address), drawn];
      stale.remove();
      if (!isWanted() || found === drawn) return;
      drawn = found;
      root.dataset.view = found.conversation ? "conversation" : "list";
      if (found.conversation) document.title = `${found.conversation.name} · ${address.run} · tokenfloor`;
      else if (before?.conversation) document.title = `${address.run} · tokenfloor`;
      (found.conversation ? drawConversation : drawList)(found, before);
    } catch (error) {
      if (!isWanted()) return;
      if (!isNews) {
        stale.textContent = `The conversations shown may be out of date. ${error.message}`;
        return root.prepend(stale);
      }
      drawn = null;
      const back = (address.conversation || address.q) && h("a", { href: linkTo({ run: address.run }) }, `← ${address.run}`);
      redraw(root, [h("p.notice", { role: "alert" }, error.message), back]);
    } finally {
      clearTimeout(busy);
    }
  }

  function show() {
    const address = currentAddress();
    const link = address && linkTo(address);
    if (!address || (drawn && drawn.address.run !== address.run)) {
      root.replaceChildren();
      delete root.dataset.view;
      drawn = loading = null;
    }
    if (!address) return Promise.resolve();
    if (loading?.link !== link) {
      const mine = (loading = { link });
      mine.done = loadAndDraw(address, () => loading === mine).finally(() => loading === mine && (loading = null));
    }
    return loading.done;
  }

  root.addEventListener("click", (event) => {
    const { go, key } = event.target.closest("a, button")?.dataset ?? {};
    if (key === "next-hit") {
      const marks = [...facts.querySelectorAll("mark"), ...transcript.querySelectorAll("mark")];
      reveal(page, marks[(marks.indexOf(page.querySelector("mark.current")) + 1) % marks.length]);
    } else if (go && !event.ctrlKey && !event.metaKey && !event.shiftKey) {
      event.preventDefault(); // so that Back leaves the conversation, and does not retrace each jump
      history.replaceState(null, "", linkTo({ ...drawn.address, at: go }));
      drawn = { ...drawn, address: currentAddress() };
      if (findPlace(page, go)) reveal(page, findPlace(page, go));
    }
  });

  addEventListener("keydown", (event) => {
    if (!drawn || event.ctrlKey || event.metaKey || event.altKey || event.target.closest?.("input, select, textarea")) return;
    if (drawn.conversation) {
      const key = { j: "next", k: "previous", n: "next-hit", Escape: "list" }[event.key];
      if (key) root.querySelector(`[data-key="${key}"]`)?.click();
    } else if (event.key === "/") {
      event.preventDefault();
      list.search.focus();
    } else if (event.key === "j" || event.key === "k") {
      const links = [...root.querySelectorAll("tbody a")];
      links[links.indexOf(document.activeElement) + (event.key === "j" ? 1 : -1)]?.focus();
    }
  });

  // Paper has no way to unfold or to turn a page, so it gets everything.
  unfoldForPrint();
  addEventListener("beforeprint", () => {
    if (drawn && !drawn.conversation) list.draw(drawn.results.rows, drawn.choice, drawn.address, { forPrint: true });
  });
  addEventListener("afterprint", () => {
    if (drawn && !drawn.conversation) list.draw(drawn.results.rows, drawn.choice, drawn.address);
  });

  history.scrollRestoration = "manual"; // the viewer scrolls to the row or the call, and the browser would undo that
  addEventListener("hashchange", show);
  return { show };
}
