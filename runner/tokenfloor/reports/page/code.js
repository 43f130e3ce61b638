// Draws a tool's arguments or result, or printed output. JSON is laid out from its own tokens, never from parsed
// values, so every number stays as it was sent.
import { count, h } from "./dom.js";

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]|[^\s{}[\],:"]+/g;
const LINE_WIDTH = 76; // an object or a list that fits stays on one line
const MAX_INDENT = 16;
const MAX_COLOURED = 20000; // tokens
const FOLD_ABOVE_LINES = 12;

function jsonTokens(text) {
  if (!/^\s*[{[]/.test(text)) return null;
  try {
    JSON.parse(text);
    return text.match(TOKEN);
  } catch {
    return null;
  }
}

// For each opening bracket, the width of all that it holds if that were on one line.
function widths(tokens) {
  const [found, open] = [new Map(), []];
  let column = 0;
  tokens.forEach((token, index) => {
    if (token === "{" || token === "[") open.push([index, column]);
    column += token.length + (token === "," || token === ":");
    if (token === "}" || token === "]") {
      const [start, from] = open.pop();
      found.set(start, column - from);
    }
  });
  return found;
}

// Returns [class, text] for each piece of the formatted JSON.
function layOut(tokens) {
  const [width, pieces, broken] = [widths(tokens), [], []];
  const newLine = () => `\n${"  ".repeat(Math.min(broken.length, MAX_INDENT))}`;
  tokens.forEach((token, index) => {
    if (token === "{" || token === "[") {
      const inOneLine = broken.at(-1) === false || width.get(index) <= Math.max(2, LINE_WIDTH - 2 * broken.length);
      broken.push(!inOneLine);
      pieces.push(["", inOneLine ? token : token + newLine()]);
    } else if (token === "}" || token === "]") pieces.push(["", broken.pop() ? newLine() + token : token]);
    else if (token === ",") pieces.push(["", broken.at(-1) ? `,${newLine()}` : ", "]);
    else if (token === ":") pieces.push(["", " "]);
    else if (tokens[index + 1] === ":") pieces.push(["key", `${token}:`]);
    else if (token[0] !== '"') pieces.push(["literal", token]);
    else pieces.push(["string", token.replace(/\\./g, (escape) => (escape === "\\n" ? escape + newLine() : escape))]);
  });
  return pieces;
}

export function setFolded(block, folded) {
  const button = block.querySelector(":scope > button");
  block.classList.toggle("folded", folded);
  button.setAttribute("aria-expanded", String(!folded));
  button.textContent = folded ? button.dataset.more : "Show less";
}

// A long text shows its first lines, and a button for the rest.
export function codeBlock(text, { folded = true } = {}) {
  const tokens = jsonTokens(text);
  const pieces = tokens ? layOut(tokens) : [["", text]];
  const shown = pieces.map(([, piece]) => piece).join("");
  const parts = pieces.length > MAX_COLOURED ? shown : pieces.map(([kind, piece]) => (kind ? h(`span.${kind}`, piece) : piece));
  const block = h("div.code", h("pre.text", parts));
  const lines = shown.split("\n");
  if (lines.reduce((sum, line) => sum + Math.ceil((line.length || 1) / 110), 0) <= FOLD_ABOVE_LINES) return block;
  const button = h("button", { "data-more": lines.length > FOLD_ABOVE_LINES ? `Show all ${count(lines.length)} lines` : "Show all" });
  button.addEventListener("click", () => {
    setFolded(block, !block.classList.contains("folded"));
    if (block.classList.contains("folded")) button.scrollIntoView({ block: "nearest" });
  });
  block.append(button);
  setFolded(block, folded);
  return block;
}
