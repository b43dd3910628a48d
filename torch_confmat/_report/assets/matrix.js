// Where does it fail: the matrix, or a part of it with everything else summed, so that no error is out of sight.

import { remainder } from "./counts.js";
import { h } from "./dom.js";
import { amount, percent, shortened } from "./format.js";
import { matrixWindow, ordersOf, reordering, WHOLE_MATRIX } from "./matrix_window.js";
import { sum } from "./numbers.js";
import { OUTCOMES } from "./result.js";
import { go, NO_CELL, passing, pointAt, selectCell, selectClass } from "./view.js";
import {
  button,
  caveat,
  cellTitle,
  choice,
  controls,
  link,
  moveTo,
  NOT_HELD,
  named,
  quiet,
  sideways,
  wholesOf,
} from "./widgets.js";

const SCALES = [
  ["counts", "Counts"],
  ["row", "Share of actual"],
  ["column", "Share of predicted"],
];
const OTHERS = "all others";

export function matrixPanel(shown) {
  const { result, view, selected } = shown;
  const part = matrixWindow(shown);
  const scale = SCALES.some(([name]) => name === view.scale) ? view.scale : "counts";
  const read = passing.pointed.get("matrix") ?? selected.cell;
  const reorder = (order) => go(reordering(shown, order));
  const canSeeMistakes = result.mistakes && selected.cell != null && result.isWrong(selected.cell);
  return [
    h("h2", null, "Matrix"),
    controls(
      "matrix-controls",
      choice("scale", "Show", SCALES, scale, (chosen) => go({ scale: chosen })),
      result.kind !== "binary" && choice("order", "Order", ordersOf(result), part.order, reorder),
      pageControls(result, part),
    ),
    sideways("map", matrixTable(shown, part, scale)),
    h(
      "p",
      { class: "readout" },
      h("span", { "aria-live": "polite" }, read != null && cellSummary(shown, read)),
      canSeeMistakes && button("to-mistakes", () => moveTo("mistakes"), "See its mistakes", { class: "link skip" }),
    ),
    caveat(shown, shown.follows),
    shown.follows.threshold && part.order !== "given" && caveat(shown, { group: true }, "The order is"),
    quiet(
      result.multilabel ? "Each row is one label's yes-or-no decisions. " : "Rows are actual and columns predicted. ",
      part.order === "together" && "Each of the worst classes comes with those that it is confused with. ",
      "Blue is right and orange is wrong; a stronger colour is a larger share. ",
      "Arrow keys move, Enter selects, Escape clears.",
    ),
  ];
}

function pageControls(result, { page, pages, around }) {
  if (around != null)
    return [quiet("Around ", named(result.names[around])), link("all-pages", { around: "" }, "Back to all")];
  const turn = (id, text, to) => {
    const exists = to >= 0 && to < pages;
    return button(id, () => exists && go({ page: to, around: "" }), text, { "aria-disabled": String(!exists) });
  };
  return (
    pages && [
      turn("previous", "Previous", page - 1),
      turn("next", "Next", page + 1),
      quiet(`Page ${page + 1} of ${pages}`),
    ]
  );
}

function cellSummary({ result, counts }, cell) {
  if (!counts.knows(cell)) return [cellTitle(result, cell), `: ${NOT_HELD}`];
  const [ofActual, ofPredicted] = wholesOf(result, cell);
  const shares = `${percent(counts.shareOfActual(cell))} ${ofActual}, ${percent(counts.shareOfPredicted(cell))} ${ofPredicted}`;
  return [cellTitle(result, cell), `: ${amount(counts.count(cell))}, ${shares}`];
}

/** A line of boxes for each class. A box has its `count` and `share`, and its `cell` unless it sums the others. */
function boxesOf({ result, counts }, places, scale) {
  const columns = result.multilabel ? [3, 2, 1, 0] : places;
  const lines = places.map((row) =>
    columns.map((column) => {
      const cell = row * result.width + column;
      const share = scale === "column" ? counts.shareOfPredicted(cell) : counts.shareOfActual(cell);
      return { cell, count: counts.count(cell), share, wrong: result.isWrong(cell) };
    }),
  );
  const whole = places.length === result.names.length && counts.complete;
  return result.multilabel || whole ? lines : withOthers(counts, places, lines, scale);
}

function withOthers(counts, places, lines, scale) {
  const [actual, predicted] = ["support", "predicted"].map((side) => places.map((place) => counts[side](place)));
  const [otherActual, otherPredicted] = [actual, predicted].map((totals) => remainder(counts.total, totals));
  const box = (total, boxes, ofActual, ofPredicted) => {
    const count = remainder(
      total,
      boxes.map((each) => each.count),
    );
    return { count, share: count / (scale === "column" ? ofPredicted : ofActual), wrong: true };
  };
  const last = places.map((_, at) =>
    box(
      predicted[at],
      lines.map((line) => line[at]),
      otherActual,
      predicted[at],
    ),
  );
  return [...lines.map((line, at) => [...line, box(actual[at], line, actual[at], otherPredicted)]), last];
}

function matrixTable(shown, part, scale) {
  const { result, selected } = shown;
  const { places } = part;
  const lines = boxesOf(shown, places, scale);
  const cells = lines.flat().flatMap(({ cell }) => cell ?? []);
  const staying = result.names.length > WHOLE_MATRIX ? { around: result.names[part.around] ?? "" } : {};
  const look = {
    scale,
    staying,
    entry: cells.includes(selected.cell) ? selected.cell : cells[0],
    worstShare: Math.max(0.15, ...lines.flat().map(({ wrong, share }) => (wrong && share) || 0)),
  };
  const names = shortened(places.map((place) => result.names[place]));
  const rowHead = (at) => {
    if (at === places.length) return h("th", { scope: "row" }, OTHERS);
    const name = result.names[places[at]];
    const opening = link(`row-${places[at]}`, { ...selectClass(name), ...staying }, named(names[at]), { tabindex: -1 });
    return h("th", { scope: "row", title: name, class: places[at] === selected.class && "chosen" }, opening);
  };
  const body = lines.map((line, at) =>
    h(
      "tr",
      null,
      rowHead(at),
      line.map((box) => matrixBox(shown, box, look)),
    ),
  );
  const events = {
    onkeydown: (event) => moveInMatrix(event, cells, result.multilabel ? 4 : places.length),
    onpointerleave: (event) => pointAt(event.currentTarget, "matrix", undefined),
  };
  const kind = `map ${result.kind} ${places.length <= 10 ? "few" : "many"}`;
  const head = h("thead", null, columnHeads(result, places, names, lines.length > places.length));
  return h("table", { class: kind, ...events }, head, h("tbody", null, body));
}

function columnHeads(result, places, names, hasOthers) {
  const upright = result.yesOrNo || sum(names.map((name) => Math.max(6, name.length))) <= 72;
  const head = (text, title) => h("th", { scope: "col", title, class: !upright && "turned" }, h("span", null, text));
  if (result.multilabel)
    return h(
      "tr",
      null,
      h("td", { class: "corner" }),
      OUTCOMES.toReversed().map((text) => head(text)),
    );
  const heads = places.map((place, at) => head(named(names[at]), result.names[place]));
  const corner = h("td", { class: "corner" }, "actual\u00a0↓ predicted\u00a0→");
  return h("tr", null, corner, heads, hasOthers && head(OTHERS));
}

function matrixBox(shown, { cell, count, share, wrong }, { scale, staying, entry, worstShare }) {
  const { result, selected } = shown;
  const strength = wrong ? 0.04 + 0.96 * (share / worstShare) ** 0.7 : 0.8 * share;
  const paint = count > 0 && { class: wrong ? "wrong" : "right", style: `--strength:${strength.toFixed(3)}` };
  const figure = scale === "counts" ? amount(count) : percent(share);
  const text = count > 0 || result.yesOrNo ? figure : "";
  if (cell == null) return h("td", paint || null, h("span", null, text));

  const { actual, predicted } = result.keysOf(cell);
  const choose = () => go({ ...(cell === selected.cell ? NO_CELL : selectCell(shown, cell)), ...staying });
  const attributes = {
    tabindex: cell === entry ? 0 : -1,
    "aria-pressed": String(cell === selected.cell),
    "aria-label": `${actual}, ${result.multilabel ? "" : "predicted "}${predicted}: ${figure}`,
    onfocus: (event) => pointAt(event.target, "matrix", cell),
    onblur: (event) => event.relatedTarget?.closest(".map") || forgetPointer(event.target),
    // A pointer that only rests on the matrix must not take the readout from the keyboard.
    onpointermove: (event) => (event.movementX || event.movementY) && pointAt(event.target, "matrix", cell),
  };
  const outcome =
    result.kind === "binary" && h("small", null, count === 1 ? OUTCOMES[cell].slice(0, -1) : OUTCOMES[cell]);
  return h("td", paint || null, button(`cell-${cell}`, choose, [text, outcome], attributes));
}

/** Later, since a redraw that removes the focused cell is itself a cause of this. */
function forgetPointer(element) {
  const panel = element.closest("section");
  queueMicrotask(() => panel && pointAt(panel, "matrix", undefined));
}

function moveInMatrix(event, cells, width) {
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -width, ArrowDown: width }[event.key];
  const at = cells.findIndex((cell) => `cell-${cell}` === event.target.id);
  if (!step || at < 0) return;
  event.preventDefault();
  document.getElementById(`cell-${cells[at + step]}`)?.focus();
}
