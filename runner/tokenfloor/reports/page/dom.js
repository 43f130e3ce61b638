// Elements are built from text nodes and never from markup, so nothing that a user or a model wrote can become any.

// Control characters, and the two that reverse the text after them, so that 610 would read 016.
const CONTROLS = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202d\u202e]/g;

function asEscape(character) {
  const code = character.charCodeAt(0).toString(16);
  return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
}

function build(element, classes, parts) {
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const part of parts.flat(Infinity)) {
    if (part instanceof Node || typeof part === "number") element.append(part);
    else if (part && typeof part === "string") element.append(part.replace(CONTROLS, asEscape));
    else for (const [name, value] of Object.entries(part || {})) if (value) element.setAttribute(name, value);
  }
  return element;
}

// h("a.quiet", {href}, "text", child, [more]). What is false, null or empty is left out.
export function h(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag), classes, parts);
}

export function svg(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, parts);
}

// Changes only what differs, so that focus, a selection and a click under way all survive a refresh.
export function update(parent, wanted) {
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old.nodeType === Node.TEXT_NODE) {
      if (old.data !== node.data) old.data = node.data;
    } else {
      for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
        if (name === "style") old.style.cssText = node.style.cssText; // the page's policy forbids the attribute
        else if (!node.hasAttribute(name)) old.removeAttribute(name);
        else if (old.getAttribute(name) !== node.getAttribute(name)) old.setAttribute(name, node.getAttribute(name));
      }
      update(old, [...node.childNodes]);
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

export const count = (number) => number.toLocaleString("en");
export const percent = (ratio) => `${Math.floor(ratio * 100 + 1e-9)}%`;
export const pill = (tone, text = tone) => h(`span.pill.${tone}`, text);

// A link that looks like a button. With no `href` it is disabled, and can still keep the focus.
export const linkButton = (key, href, words) =>
  h("a.button", { "data-key": key }, href ? { href } : { role: "link", "aria-disabled": "true", tabindex: "-1" }, words);

// Opens every <details> while the page is printed.
export function unfoldForPrint() {
  let unfolded = [];
  addEventListener("beforeprint", () => {
    unfolded = [...document.querySelectorAll("details:not([open])")];
    for (const each of unfolded) each.open = true;
  });
  addEventListener("afterprint", () => unfolded.forEach((each) => (each.open = false)));
}

const drawnAs = new WeakMap();

// Sets the children of `parent`. An element that would be drawn as before is kept whole, with whatever the reader has
// unfolded in it. If the focus is lost all the same, it goes to the element with the same `data-key`.
export function redraw(parent, children) {
  const focused = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  const kept = new Map([...parent.children].map((child) => [drawnAs.get(child), child]));
  const wanted = children.filter(Boolean).map((child) => {
    const markup = child.outerHTML;
    const old = kept.get(markup);
    kept.delete(markup);
    drawnAs.set(child, markup);
    return old ?? child;
  });
  const staying = new Set(wanted);
  for (const child of [...parent.childNodes]) if (!staying.has(child)) child.remove();
  let next = parent.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
  if (focused && !parent.contains(document.activeElement)) {
    [...parent.querySelectorAll("[data-key]")].find((each) => each.dataset.key === focused)?.focus({ preventScroll: true });
  }
}
