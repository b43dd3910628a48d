// The pieces that several panels are made of.

import { h } from "./dom.js";
import { thresholdText } from "./format.js";
import { OUTCOMES } from "./result.js";
import { go } from "./view.js";

export const NOT_HELD = "This page holds only the largest cells, and this is none of them.";

export function quiet(...text) {
  const paragraph = h("p", { class: "quiet" }, text);
  return paragraph.children.length > 0 && paragraph;
}

/** A user's text, which may run from right to left. */
export function named(name) {
  return h("bdi", null, name);
}

export function button(id, onclick, text, attributes) {
  return h("button", { id, type: "button", onclick, ...attributes }, text);
}

export function link(id, change, text, attributes) {
  return button(id, () => go(change), text, { class: "link", ...attributes });
}

export function moveTo(id) {
  const element = document.getElementById(id);
  element.scrollIntoView({ block: "start" });
  element.focus({ preventScroll: true });
}

export function bar(share) {
  return h("span", { class: "bar", style: `width:${100 * Math.min(1, share)}%` });
}

/** `options` are pairs of a value and its text. */
export function choice(id, label, options, value, choose) {
  const items = options.map(([each, text]) => h("option", { value: each }, text));
  const onchange = (event) => choose(event.target.value);
  return h("label", null, label, h("select", { id: `choose-${id}`, value, onchange }, items));
}

export function controls(id, ...items) {
  return h("div", { id, class: "controls" }, items);
}

export function figureList(pairs) {
  const entry = ([name, value]) => h("div", null, h("dt", null, name), h("dd", null, value));
  return h("dl", null, pairs.map(entry));
}

/** The first `left` columns are words, and the rest figures. */
export function table(heads, rows, left = 1) {
  const kind = (column) => (column < left ? "words" : "figure");
  const head = (text, column) => (text.tag === "th" ? text : h("th", { scope: "col", class: kind(column) }, text));
  const cell = (text, column) => h("td", { class: kind(column) }, text);
  const body = rows.map((row) => h("tr", { tabindex: -1 }, row.map(cell)));
  return h("table", { class: "list" }, h("thead", null, h("tr", null, heads.map(head))), h("tbody", null, body));
}

/** For a table that may be wider than its panel. `markCutOff` says when it is. */
export function sideways(id, content) {
  return h("div", { id, class: "sideways" }, h("div", null, content));
}

export function arrow(actual, predicted) {
  return [named(actual), " → ", named(predicted)];
}

/** With `one`, as for a single sample. */
export function cellTitle(result, cell, one = false) {
  const { actual, predicted } = result.keysOf(cell);
  if (!result.multilabel) return arrow(actual, predicted);
  return [named(actual), ": ", one ? OUTCOMES[cell % 4].slice(0, -1) : predicted];
}

export function countedAt({ threshold }) {
  if (!threshold) return "the threshold that was counted at";
  return new Set(threshold).size === 1
    ? `threshold ${thresholdText(threshold[0])}`
    : "the thresholds that were counted at";
}

/**
 * What a part shows in place of the filters that it does not follow, or "" if it follows all.
 * A part that lists every class, or only marks the selection, says nothing of `class` and `cell`.
 */
export function unfiltered({ asked, result, selected }, follows) {
  const group = asked.group && !follows.group && "for all groups";
  const classes = selected.subject != null && follows.class === false && `for all ${result.nouns}`;
  const cells = !classes && selected.cell != null && follows.cell === false && "not only for the selected cell";
  const threshold = asked.threshold && !follows.threshold && `at ${countedAt(result)}`;
  return [group, classes, cells, threshold].filter(Boolean).join(", ");
}

export function caveat(shown, follows, subject = "This is") {
  const text = unfiltered(shown, follows);
  return text && h("p", { class: "caveat" }, `${subject} ${text}.`);
}

/** For a list of groups or mistakes, which follows a threshold only if the page holds each sample's score. */
export function rowsCaveat(shown, follows) {
  return [caveat(shown, follows), quiet(shown.asked.threshold && !follows.threshold && shown.result.whyNoRows)];
}

export function picture({ pictures }, id) {
  if (!Object.hasOwn(pictures, id)) return null;
  const { image, text } = pictures[id];
  return image ? h("img", { src: image, alt: `Sample ${id}` }) : h("blockquote", { dir: "auto" }, text);
}

/** What a cell's two shares are of. */
export function wholesOf(result, cell) {
  if (!result.multilabel) return ["of actual", "of predicted"];
  return [`of the ${cell & 2 ? "positives" : "negatives"}`, `of those predicted ${cell & 1 ? "yes" : "no"}`];
}

/** A line for each column of class scores that stays behind while the counts follow. */
export function columnCaveats(shown) {
  const staying = shown.columns.filter(
    ({ follows }) => unfiltered(shown, follows) !== unfiltered(shown, shown.follows),
  );
  return staying.map(({ key, follows }) => caveat(shown, follows, `${key} is`));
}
