// Builds elements, and brings a page up to date without disturbing its focus, its selection or what is unfolded.
// A string only ever becomes a text node.

const HANDLERS = ["onclick", "oninput", "onsubmit", "onkeydown"];

/** `h("a.row.active", { href }, ...children)`. The attribute `key` gives an element its identity among its siblings. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".").filter(Boolean);
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name === "key" ? "data-key" : name, value === true ? "" : value);
  }
  // What is absent keeps its place, so that its siblings keep theirs.
  for (const child of children.flat(2)) element.append(child === false || child == null ? document.createComment("") : child);
  return element;
}

export function render(container, ...children) {
  patchChildren(container, h("div", ...children));
}

const keyOf = (node) => node.dataset?.key;

function patchChildren(parent, wanted) {
  const fresh = [...wanted.childNodes];
  const keys = new Set(fresh.map(keyOf));
  const [keyed, plain] = [new Map(), []];
  for (const node of [...parent.childNodes]) {
    if (keyOf(node) === undefined) plain.push(node);
    else if (keys.has(keyOf(node)) && !keyed.has(keyOf(node))) keyed.set(keyOf(node), node);
    else node.remove();
  }
  const nodes = fresh.map((node) => {
    const old = keyOf(node) === undefined ? plain.shift() : keyed.get(keyOf(node));
    keyed.delete(keyOf(node));
    if (old?.nodeName === node.nodeName) return patch(old, node);
    old?.remove();
    return node;
  });
  for (const node of plain) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patch(old, wanted) {
  if (!(old instanceof Element)) {
    if (old.data !== wanted.data) old.data = wanted.data;
    return old;
  }
  for (const name of HANDLERS) old[name] = wanted[name];
  // A custom element draws itself.
  if (old.localName.includes("-")) return old;
  for (const name of new Set([...old.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  patchChildren(old, wanted);
  return old;
}
