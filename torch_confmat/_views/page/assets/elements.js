// Makes elements. Text only ever goes in as text nodes.

const SVG_TAGS = new Set(["svg", "g", "line", "polyline", "circle", "text", "rect"]);

function h(tag, attributes, ...children) {
  const element = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) if (child != null && child !== false) element.append(child);
  return element;
}

const range = (length) => Array.from({ length }, (_, index) => index);
const sum = (values) => values.reduce((a, b) => a + b, 0);
const quiet = (...text) => h("p", { class: "quiet" }, text);
const named = (name) => h("bdi", null, name);
const link = (id, change, ...text) => h("button", { id, type: "button", class: "link", onclick: () => go(change) }, text);
const bar = (share) => h("span", { class: "bar", style: `width:${100 * Math.min(1, share)}%` });

function choice(label, key, options, current, more = {}) {
  const onchange = (event) => go({ [key]: event.target.value, ...more });
  const items = options.map(([value, text]) => h("option", { value, selected: value === current }, text));
  return h("label", null, label, h("select", { id: `choose-${key}`, onchange }, items));
}

// The first `left` columns are text, and the rest figures.
function table(heads, rows, left = 1) {
  const kind = (column) => ({ class: column < left ? "words" : "figure" });
  const head = (text, column) => (text?.tagName === "TH" ? text : h("th", { scope: "col", ...kind(column) }, text));
  const body = rows.map((row) => h("tr", null, row.map((cell, column) => h("td", kind(column), cell))));
  return h("table", { class: "list" }, h("thead", null, h("tr", null, heads.map(head))), h("tbody", null, body));
}

const scrolling = (label, content, kind = "tall") => h("div", { class: kind, tabindex: 0, role: "region", "aria-label": label }, content);

// A long list that grows on request.
function growing(id, items, step, show) {
  const box = h("div");
  const fill = (count) => {
    const more = (name, text, next) => {
      const onclick = () => (fill(next), document.getElementById(`${id}-${name}`)?.focus({ preventScroll: true }));
      return h("button", { id: `${id}-${name}`, type: "button", onclick }, text);
    };
    const buttons = [quiet(`${amount(count)} of ${amount(items.length)} shown.`), more("more", "Show more", count + 4 * step), more("all", "Show all", Infinity)];
    box.replaceChildren(show(items.slice(0, count)), count < items.length ? h("div", { class: "controls" }, buttons) : "");
  };
  fill(step);
  return box;
}
