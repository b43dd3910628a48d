// A line chart with axes. It is laid out in percentages, so it fits any width without being measured.

import { h } from "./dom.js";
import { range } from "./numbers.js";
import { passing, pointAt } from "./view.js";

const TAGGED_RADIUS = 5; // pixels

/**
 * Each of the `lines` has a `kind` of colour and `points` of x and y. A point with `text` is read out under the pointer
 * or the arrow keys, one with `open` can be chosen, and one with `mark` gets a dot of that class.
 * `x` and `y` have the axis's `name`, and may say that it is for `whole` numbers, a `share`, or ends `tight` at the data.
 */
export function chart({ id, title, x, y, lines }) {
  const drawn = lines.map((line) => ({ ...line, points: line.points.filter(isDrawable) }));
  const points = drawn.flatMap((line) => line.points.map((point) => ({ ...point, kind: line.kind })));
  if (points.length === 0) return null;
  const scale = {
    x: axis(
      x,
      points.map((point) => point.x),
    ),
    y: axis(
      y,
      points.map((point) => point.y),
    ),
  };
  const readable = points.filter((point) => point.text);
  const pointed = readable[passing.pointed.get(id)];

  const description = {
    role: "img",
    tabindex: 0,
    "aria-label": `${y.name} against ${x.name}. Arrow keys read it out.`,
  };
  const plot = h(
    "svg",
    { id, class: pointed?.open && "opens", ...description, ...chartEvents(id, readable, scale) },
    h("rect", { class: "area", width: "100%", height: "100%" }),
    h("g", null, axisMarks(scale)),
    h(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
      drawn.map((line) => polyline(line, scale)),
    ),
    h(
      "g",
      null,
      points.map((point) => markOf(point, scale)),
    ),
    pointed && dot(pointed, "pointed", scale),
  );
  const labelled = drawn.filter((line) => line.label && line.points.length > 0);
  const legend = labelled.map((line) => h("span", { class: `key ${line.kind}` }, line.label));
  return h(
    "figure",
    { id: `${id}-figure` },
    h("figcaption", null, h("strong", null, title), legend),
    h("div", { class: "plot" }, plot),
    h("p", { class: "quiet readout", "aria-live": "polite" }, pointed?.text),
  );
}

function isDrawable({ x, y }) {
  return Number.isFinite(x) && Number.isFinite(y);
}

function axis({ name, whole, share, tight }, values) {
  let low = share ? 0 : values.reduce((a, b) => Math.min(a, b));
  let high = share ? 1 : values.reduce((a, b) => Math.max(a, b));
  if (high - low <= 1e-9 * Math.abs(high)) {
    const room = whole ? 1 : Math.abs(high) / 20 || 0.05;
    [low, high] = [low >= 0 ? Math.max(0, low - room) : low - room, high + room];
  }
  const all = ticks(low, high, whole);
  const marks = tight ? all.filter((mark) => mark >= low && mark <= high) : all;
  const [start, end] = tight ? [low, high] : [all[0], all.at(-1)];
  return { name, marks, place: (value) => (100 * (value - start)) / (end - start) };
}

/** About five round numbers that span the range. */
function ticks(low, high, whole) {
  const rough = (high - low) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(whole ? 1 : 0, power * [1, 2, 5, 10].find((each) => each * power >= rough * 0.999));
  const [first, last] = [Math.floor(low / step + 1e-9), Math.ceil(high / step - 1e-9)];
  return range(last - first + 1).map((index) => Number(((first + index) * step).toPrecision(12)));
}

function axisMarks({ x, y }) {
  const label = (mark) =>
    mark.toLocaleString("en-US", { maximumFractionDigits: 8, notation: mark >= 1e5 ? "compact" : "standard" });
  const gridLine = (mark) => {
    const top = `${100 - y.place(mark)}%`;
    return [
      h("line", { x2: "100%", y1: top, y2: top }),
      h("text", { x: -6, y: top, dy: 4, "text-anchor": "end" }, label(mark)),
    ];
  };
  const below = (left, dy, text) => h("text", { x: `${left}%`, y: "100%", dy, "text-anchor": "middle" }, text);
  return [
    y.marks.map(gridLine),
    x.marks.map((mark) => below(x.place(mark), 17, label(mark))),
    below(50, 34, x.name),
    h("text", { x: -40, y: -12 }, y.name),
  ];
}

function polyline(line, scale) {
  const points = line.points.map(({ x, y }) => `${scale.x.place(x)},${100 - scale.y.place(y)}`);
  return !line.loose && h("polyline", { class: line.kind, points: points.join(" ") });
}

function positionOf(point, scale) {
  return [`${scale.x.place(point.x)}%`, `${100 - scale.y.place(point.y)}%`];
}

function dot(point, kind, scale) {
  const [cx, cy] = positionOf(point, scale);
  return h("circle", { cx, cy, r: 3, class: kind });
}

function tagOffset(point) {
  return point.tagBelow ? 20 : -11;
}

function markOf(point, scale) {
  if (point.mark == null) return null;
  const [x, y] = positionOf(point, scale);
  const anchor = scale.x.place(point.x) < 5 ? "start" : "middle"; // clear of the axis's figures
  const tag = point.tag && h("text", { class: "tag", x, y, dy: tagOffset(point), "text-anchor": anchor }, point.tag);
  return [dot(point, `${point.kind} ${point.mark}`, scale), tag];
}

function chartEvents(id, points, scale) {
  const nearest = (event) => {
    const box = event.currentTarget.querySelector(".area").getBoundingClientRect();
    const distances = points.map((point) => {
      const across = box.left + (box.width * scale.x.place(point.x)) / 100 - event.clientX;
      const down = box.bottom - (box.height * scale.y.place(point.y)) / 100 - event.clientY;
      // A point with a tag is a larger target, and the tag is part of it.
      const isOnTag = point.tag && Math.abs(across) < 18 && Math.abs(down + tagOffset(point) - 4) < 8;
      return isOnTag ? 0 : Math.hypot(across, down) - (point.tag ? TAGGED_RADIUS : 0);
    });
    return distances.lastIndexOf(distances.reduce((a, b) => Math.min(a, b), Number.POSITIVE_INFINITY));
  };
  const onkeydown = (event) => {
    const at = passing.pointed.get(id);
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (event.key === "Enter") points[at]?.open?.();
    if (!step) return;
    event.preventDefault();
    pointAt(event.currentTarget, id, at == null ? 0 : (at + step + points.length) % points.length);
  };
  return {
    onkeydown,
    onpointermove: (event) => pointAt(event.currentTarget, id, nearest(event)),
    // A finger leaves with every tap, so its readout stays.
    onpointerleave: (event) => event.pointerType !== "touch" && pointAt(event.currentTarget, id, undefined),
    onclick: (event) => {
      const at = nearest(event);
      if (points[at]?.open) points[at].open();
      else pointAt(event.currentTarget, id, at);
    },
  };
}
