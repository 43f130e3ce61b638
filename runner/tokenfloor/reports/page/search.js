// Search: a conversation matches when it has every word, in any order and any case.
import { h } from "./dom.js";

// As `texts_in` in reports/conversations.py, so that a report and the server find the same conversations.
const NOT_SEARCHED = new Set(["kind", "id", "at", "status", "state", "tone", "label", "finish", "missing"]);
const MAX_MARKS = 2000;

export const wordsOf = (query) => [...new Set(query.toLowerCase().split(/\s+/).filter(Boolean))];

export function searchedText(conversation) {
  const found = [];
  const pending = [conversation];
  for (const value of pending) {
    if (typeof value === "string") found.push(value);
    else if (value && typeof value === "object") for (const key in value) if (!NOT_SEARCHED.has(key)) pending.push(value[key]);
  }
  return found.join("\n").toLowerCase();
}

// Puts each of the words in a <mark>, inside the elements of class `text`. Returns `root`.
export function markWords(root, words) {
  if (!words.length) return root;
  const escaped = [...words].sort((a, b) => b.length - a.length).map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const pattern = new RegExp(`(${escaped.join("|")})`, "iu");
  let room = MAX_MARKS;
  for (const block of root.querySelectorAll(".text")) {
    const walker = document.createTreeWalker(block, NodeFilter.SHOW_TEXT);
    const nodes = [];
    while (walker.nextNode()) nodes.push(walker.currentNode);
    for (const node of nodes) {
      const parts = room > 0 ? node.data.split(pattern) : [];
      if (parts.length < 2) continue;
      const rest = parts.splice(2 * Math.min(room, MAX_MARKS / 4)).join("");
      room -= parts.length >> 1;
      node.replaceWith(...parts.map((part, index) => (index % 2 ? h("mark", part) : part)), rest);
    }
  }
  return root;
}

// Returns the first mark of the passage that has the most of the words. The transcript wins a tie.
export function bestHit(root) {
  const passages = new Map();
  for (const mark of [...root.querySelectorAll(".transcript mark"), ...root.querySelectorAll("mark")]) {
    const passage = mark.closest(".step") ?? mark.closest(".text");
    if (!passages.has(passage)) passages.set(passage, { mark, words: new Set() });
    passages.get(passage).words.add(mark.textContent.toLowerCase());
  }
  return [...passages.values()].sort((a, b) => b.words.size - a.words.size)[0]?.mark;
}
