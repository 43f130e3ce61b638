// Elements are built from text nodes and never from markup, so nothing that a user or a model wrote can become any.

function build(element, classes, parts) {
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const part of parts.flat(Infinity)) {
    if (part instanceof Node || typeof part === "number" || (part && typeof part === "string")) element.append(part);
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
