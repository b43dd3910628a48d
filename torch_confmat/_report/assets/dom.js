// Panels describe their elements with `h`, and `patch` changes only what differs. So a redraw keeps focus and scroll.
// Text only ever goes in as text nodes.

const SVG_TAGS = new Set(["svg", "g", "line", "polyline", "circle", "text", "rect"]);
const lastDrawn = new WeakMap();

/** Children may be nested in arrays. Null, false and "" are left out. */
export function h(tag, attributes, ...children) {
  const present = children
    .flat(Number.POSITIVE_INFINITY)
    .filter((child) => child != null && child !== false && child !== "");
  return { tag, attributes: attributes ?? {}, children: present };
}

/** Makes the children of `parent` those of `nodes`. An element is reused for a node of the same id, or else tag. */
export function patch(parent, nodes) {
  const spare = new Map();
  for (const element of [...parent.childNodes].reverse()) {
    const key = keyOf(lastDrawn.get(element));
    if (!spare.has(key)) spare.set(key, []);
    spare.get(key).push(element);
  }
  const elements = nodes.map((node) => spare.get(keyOf(node))?.pop() ?? create(node));
  for (const unused of [...spare.values()].flat()) unused.remove();

  let next = parent.firstChild;
  elements.forEach((element, index) => {
    update(element, nodes[index]);
    if (element === next) next = next.nextSibling;
    else parent.insertBefore(element, next);
  });
}

function keyOf(node) {
  return node?.tag ? `${node.tag}#${node.attributes.id ?? ""}` : "text";
}

function create(node) {
  if (!node.tag) return document.createTextNode("");
  if (SVG_TAGS.has(node.tag)) return document.createElementNS("http://www.w3.org/2000/svg", node.tag);
  return document.createElement(node.tag);
}

function update(element, node) {
  const previous = lastDrawn.get(element);
  lastDrawn.set(element, node);
  if (!node.tag) {
    if (node !== previous) element.data = node;
    return;
  }
  patch(element, node.children);
  for (const name of Object.keys({ ...previous?.attributes, ...node.attributes })) {
    const value = node.attributes[name];
    // The user changes a control's value too, so that is compared with the element's own.
    const isStale = name === "value" && node.tag !== "option" && element.value !== String(value ?? "");
    if (isStale || value !== previous?.attributes[name]) setAttribute(element, name, value);
  }
}

function setAttribute(element, name, value) {
  if (name.startsWith("on")) element[name] = value ?? null;
  else if (name === "value") element.value = value ?? "";
  else if (value == null || value === false) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : value);
}
