// Draws the form that the server describes. Whatever the server sends is shown as text, never as markup.
import { h } from "../dom.js";

export const button = (label, onclick, attributes) => Object.assign(h("button", { type: "button", ...attributes }, label), { onclick });

const idOf = (node) => JSON.stringify(node.path);
const shapeOf = (node) => [node.path, node.choices, node.buttons, node.remove, node.children?.map(shapeOf)];

export class Form {
  #root;
  #on;
  #shape = "";
  #updaters = new Map();
  #expanded = new Set();

  // on.type(path, value) follows each key press. on.restructure(edits) adds, removes or renames a part.
  constructor(root, on) {
    this.#root = root;
    this.#on = on;
  }

  // Inputs stay in place unless a part was added or removed, so typing is never interrupted.
  // A faulty profile has no defaults worked out, so its fields keep those that they show.
  show(top, isFaulty) {
    const shape = JSON.stringify(shapeOf(top));
    if (shape !== this.#shape) {
      this.#shape = shape;
      this.#updaters.clear();
      this.#root.replaceChildren(this.#group(top));
    }
    const update = (node) => {
      this.#updaters.get(idOf(node))(node, isFaulty);
      node.children?.forEach(update);
    };
    update(top);
  }

  #action({ label, edits }, text = label) {
    return button(text, () => this.#on.restructure(edits), { "aria-label": label, class: "small" });
  }

  #group(node) {
    const fault = h("p.fault");
    const [fields, groups] = [false, true].map((isGroup) => node.children.filter((child) => !!child.children === isGroup));
    const more = button("", () => {
      if (!this.#expanded.delete(idOf(node))) this.#expanded.add(idOf(node));
      fold();
    });
    const fold = () => {
      const isOpen = this.#expanded.has(idOf(node));
      group.classList.toggle("expanded", isOpen);
      Object.assign(more, { textContent: isOpen ? "Fewer fields" : "More fields", ariaExpanded: isOpen });
    };
    more.className = "small link";
    const title = h("span", node.label);
    const group = h(
      "fieldset",
      { name: node.name, title: node.help },
      h("legend", title, node.key !== undefined && this.#name(node), node.remove && this.#action(node.remove, "Remove")),
      fault,
      ...fields.map((field) => this.#field(field)),
      more,
      ...groups.map((inner) => this.#group(inner)),
      node.buttons.length > 0 && h("div.buttons", ...node.buttons.map((one) => this.#action(one))),
    );
    fold();
    this.#updaters.set(idOf(node), (now) => {
      fault.textContent = now.fault && `${now.label} ${now.fault}`;
      more.hidden = !now.children.some((child) => child.spare);
    });
    return group;
  }

  #name(node) {
    const input = h("input", { value: node.key, "aria-label": `Name of ${node.label} ${node.key}`, maxlength: 200 });
    input.oninput = () => input.setCustomValidity("");
    input.onchange = () => {
      const [name, parent] = [input.value.trim(), node.path.slice(0, -1)];
      if (name && !this.#updaters.has(idOf({ path: [...parent, name] }))) {
        this.#on.restructure([{ path: node.path, rename: name }]);
      } else if (name !== node.key) {
        input.setCustomValidity("Give it a name that is not used yet.");
        input.reportValidity();
      }
    };
    return input;
  }

  #field(node) {
    const input = node.choices
      ? h("select", ...node.choices.map((choice) => new Option(choice, choice)))
      : h("input", { autocomplete: "off" });
    input.name = node.name;
    input.oninput = () => this.#on.type(node.path, input.value.trim() || null);
    const [origin, fault] = [h("small.origin"), h("p.fault")];
    fault.id = `fault-${this.#updaters.size}`;
    input.setAttribute("aria-describedby", fault.id);
    const words = h("span", node.label, node.unit && h("small", node.unit), origin);
    const label = h("label", { title: node.help }, words, input);
    const row = h("div", label, node.remove && this.#action(node.remove, "Remove"), fault);
    this.#updaters.set(idOf(node), (now, isFaulty) => {
      if (input !== document.activeElement) input.value = now.value;
      if (!isFaulty || !row.className) {
        if (node.choices) input.options[0].textContent = `(${now.placeholder})`;
        else input.placeholder = now.placeholder;
        origin.textContent = now.origin;
        row.className = `field ${now.source}`;
      }
      row.classList.toggle("spare", now.spare);
      input.ariaInvalid = !!now.fault;
      fault.textContent = now.fault && `This ${now.fault}`;
    });
    return row;
  }
}
