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

// unchanging is an element whose children are described again only when its version changes.
export const unchanging = (tag, props, version, describe) => ({ tag, props, version, describe });

const described = new WeakMap();
const drawings = new Set(["svg", "path"]);
const undrawn = [];

export function patch(parent, children) {
  const focused = document.activeElement;
  patchChildren(parent, children);
  if (focused !== document.activeElement) focused?.focus({ preventScroll: true }); // its row has moved
  // Only now does each element have its final size.
  for (const draw of undrawn.splice(0)) draw();
}

// A keyed element that is still wanted is kept, so a row that comes or goes leaves the others alone.
function patchChildren(parent, children) {
  const kept = keepKeyed(parent, children);
  let next = parent.firstChild;
  for (const child of children) {
    const key = child.props?.key;
    let node = key == null ? next : kept?.get(key);
    if (!fits(node, child)) node = create(child);
    // Where one row has moved down, it is cheaper to move than all that it passes.
    if (key != null && node === next?.nextSibling && keyOf(next) != null) parent.append(next), (next = node);
    if (node === next) next = next.nextSibling;
    else {
      parent.insertBefore(node, next);
      if (next && key == null && keyOf(next) == null) next = remove(next);
    }
    kept?.delete(key);
    if (child.tag) update(node, child);
    else if (node.data !== child) node.data = child;
  }
  while (next) next = remove(next);
}

// remove gives the node that followed.
function remove(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

const keyOf = (node) => described.get(node)?.props.key;

// keepKeyed removes the keyed elements that are no longer wanted, and gives the others by key.
function keepKeyed(parent, children) {
  if (!children.some((child) => child.props?.key != null)) return null;
  const [wanted, kept] = [new Set(children.map((child) => child.props?.key)), new Map()];
  for (const element of [...parent.children]) {
    const key = keyOf(element);
    if (wanted.has(key) || key == null) kept.set(key, element);
    else element.remove();
  }
  return kept;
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
  if (next.describe) next.children = next.version === old.version ? old.children : next.describe();
  described.set(element, next);
  if (next.children !== old.children && (old.children.length || next.children.length)) patchChildren(element, next.children);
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
