// Pages describe themselves with h(), and patch() changes only what differs, which keeps focus,
// selection and scrolling. A string only ever becomes a text node or an attribute's value.

// h("a.big.quiet", {href}, ...children). The properties are optional, and empty children are left out.
// Special properties: key (another key makes a new element), style (custom properties), and
// draw (called with the element after each patch).
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const first = children[0];
  const given = first?.constructor === Object && !first.tag ? children.shift() : {};
  const props = { ...given, class: [...classes, given.class].filter(Boolean).join(" ") || null };
  children = children.flat(Infinity).filter((child) => child || child === 0);
  return { tag: tag || "div", props, children: children.map((child) => (child.tag ? child : String(child))) };
}

const described = new WeakMap();
const drawings = new Set(["svg", "path"]);
const undrawn = [];

export function patch(parent, children) {
  patchChildren(parent, children);
  // Only now does each element have its final size.
  for (const draw of undrawn.splice(0)) draw();
}

function patchChildren(parent, children) {
  children.forEach((child, i) => {
    let node = parent.childNodes[i];
    if (!fits(node, child)) {
      const fresh = create(child);
      node ? node.replaceWith(fresh) : parent.append(fresh);
      node = fresh;
    }
    if (child.tag) update(node, child);
    else if (node.data !== child) node.data = child;
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

function fits(node, child) {
  if (!child.tag) return node instanceof Text;
  const old = described.get(node);
  return old?.tag === child.tag && old.props.key === child.props.key;
}

function create({ tag }) {
  if (!tag) return new Text();
  return drawings.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
}

function update(element, next) {
  const old = described.get(element) ?? { props: {}, children: [] };
  described.set(element, next);
  if (old.children.length || next.children.length) patchChildren(element, next.children);
  for (const name in { ...old.props, ...next.props }) {
    const value = next.props[name];
    if (value === old.props[name] || name === "key" || name === "draw") continue;
    if (name === "style") for (const variable in value) element.style.setProperty(variable, value[variable]);
    else if (name.startsWith("on") || name === "value") element[name] = value ?? null;
    else if (value == null || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
  if (next.props.draw) undrawn.push(() => next.props.draw(element));
}
