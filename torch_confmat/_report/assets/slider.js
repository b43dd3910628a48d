// Moves the threshold: by a slider, by typing, or by a floor for one score.

import { h } from "./dom.js";
import { plural, scoreText, thresholdText } from "./format.js";
import { asFinite, asShare } from "./numbers.js";
import { afterAnyPress } from "./press.js";
import { pooledSums } from "./scores.js";
import { FLOORS } from "./thresholds.js";
import { endNudging, go, nudge, OWN_THRESHOLD, passing, refresh, selectClass } from "./view.js";
import { button, caveat, choice, controls, named, quiet } from "./widgets.js";

const SHARES = { min: 0, max: 1, step: 0.001, read: asShare, wanted: "no number from 0 to 1. For 95%, type 0.95." };
const STEP = 10 * SHARES.step; // of the arrow keys in a box

export function thresholdPanel(shown) {
  const { result, selected, view } = shown;
  if (!result.ladders) return null;
  const label = result.multilabel ? selected.subject : 0;
  const key = result.multilabel && label != null ? OWN_THRESHOLD + result.names[label] : "threshold";
  const shared = label != null || view.threshold != null || new Set(result.threshold).size <= 1;
  const { value, used } = thresholdOf(shown, label);
  return [
    h(
      "h2",
      null,
      "Threshold",
      result.multilabel && [" of ", label == null ? "all labels" : named(result.names[label])],
    ),
    controls(
      "threshold-controls",
      result.multilabel && labelChoice(result, label),
      shared && slider(shown, key, value),
    ),
    !shared && quiet("Each label has a threshold of its own. Choose a label to move it."),
    label != null && floorControls(shown, label, key, used),
    h("p", { class: "caveat", role: "status" }, passing.complaint),
    h("p", null, h("output", { for: "slider" }, outcomeSummary(shown, label))),
    used !== value && quiet(`This page holds only some thresholds, and counts at the nearest: ${thresholdText(used)}.`),
    caveat(shown, shown.follows),
  ];
}

/** Of one label, or of all: the one in the controls, and the one that the page counts at. */
function thresholdOf({ result, view, wanted, thresholds }, label) {
  const asked = label == null ? result.asThreshold(view.threshold) : wanted?.[label];
  if (Number.isFinite(asked)) return { value: asked, used: thresholds ? result.ladders.nearest(asked) : asked };
  const value = result.countedThreshold(label ?? 0) ?? 0.5;
  return { value, used: value };
}

function labelChoice(result, label) {
  const options = [["", "all labels"], ...result.names.map((name, place) => [String(place), name])];
  return choice("label", "Of", options, String(label ?? ""), (place) => go(selectClass(result.names[place] ?? null)));
}

/** Raw scores get round steps, about a thousand of them. */
function scaleOf({ slider: span }) {
  if (!span) return SHARES;
  const step = 10 ** Math.floor(Math.log10((span[1] - span[0] || 1) / 300));
  const round = (steps) => Number((steps * step).toPrecision(15));
  const [min, max] = [round(Math.floor(span[0] / step)), round(Math.ceil(span[1] / step))];
  return { min, max, step: round(1), read: asFinite, wanted: "no number." };
}

function slider({ result, view }, key, value) {
  const scale = scaleOf(result.ladders);
  const { min, max, step } = scale;
  const oninput = (event) => nudge({ [key]: event.target.value });
  const range = { id: "slider", type: "range", min, max, step, class: "grow", "aria-label": "Threshold" };
  const reset = () => view[key] != null && go({ [key]: null });
  return [
    h("input", { ...range, value, oninput, onpointerdown: endNudging }),
    numberBox(scale, "typed", "Threshold", String(value), (threshold) => go({ [key]: threshold })),
    button("reset", reset, "Reset", { "aria-disabled": String(view[key] == null) }),
  ];
}

/** The box shows what the score is at the present threshold. Entering another value moves the threshold. */
function floorControls({ result, asked, view }, label, key, threshold) {
  const score = Object.hasOwn(FLOORS, view.floor) ? view.floor : "recall";
  const reached = FLOORS[score](result.ladders.outcomesAt(label, threshold));
  const apply = (floor, box) => {
    const found = result.ladders.reaching(label, score, floor);
    if (found == null) complain(box, `No threshold reaches a ${score} of ${floor}.`);
    else go({ [key]: found });
  };
  // With few rows a score moves in large steps, so a slightly lower floor would find the same threshold again.
  const lower = (floor, box) => {
    const isLower = (found) => found != null && FLOORS[score](result.ladders.outcomesAt(label, found)) < reached;
    let tried = floor;
    while (tried > 0 && !isLower(result.ladders.reaching(label, score, tried))) tried = Math.max(0, tried - STEP);
    apply(tried, box);
  };
  const scores = Object.keys(FLOORS).map((each) => [each, each]);
  const text = Number.isNaN(reached) ? "" : String(Math.floor(reached * 1e4 + 1e-8) / 1e4);
  return controls(
    "floor-controls",
    choice("floor", "Or find where", scores, score, (floor) => go({ floor })),
    h(
      "label",
      null,
      asked.group ? "over all groups reaches" : "reaches",
      numberBox(SHARES, "floor", score, text, apply, lower),
    ),
  );
}

/** Enter applies the number, Escape cancels, and the arrow keys take ten steps of the scale. */
function numberBox({ min, max, step, read, wanted }, id, name, text, apply, applyLower = apply) {
  const enter = (box, entry = box.value) => {
    const [typed, number] = [entry.trim(), read(entry)];
    if (!Number.isNaN(number)) apply(number, box);
    else if (typed.includes(",")) complain(box, `Write “${typed}” with a point, as in 0.3.`);
    else complain(box, typed && `“${typed}” is ${wanted}`);
  };
  const onkeydown = ({ key, target: box }) => {
    const stepped = (by) => Math.min(max, Math.max(min, Number(((read(box.value) || 0) + by).toFixed(12))));
    if (key === "ArrowUp") apply(stepped(10 * step), box);
    if (key === "ArrowDown") applyLower(stepped(-10 * step), box);
    if (key === "Enter") enter(box);
    if (key === "Escape") complain(box, "");
  };
  const onblur = ({ target: box }) => {
    const entry = box.value;
    if (box.isConnected && entry !== text) afterAnyPress(() => enter(box, entry));
  };
  const inputmode = min < 0 ? "text" : "decimal"; // a phone's decimal keys have no minus
  return h("input", { id, type: "text", inputmode, value: text, "aria-label": name, onkeydown, onblur });
}

/** The redraw also puts the view's value back into the box. */
function complain(box, text) {
  passing.complaint = text;
  refresh(box);
}

function outcomeSummary({ result, counts }, label) {
  const place = result.multilabel ? label : 1;
  const { tp, fp, fn } = place == null ? pooledSums(counts) : counts.classes[place];
  const scores = { precision: tp / (tp + fp), recall: tp / (tp + fn), F1: (2 * tp) / (2 * tp + fp + fn) };
  const figures = Object.entries(scores).map(([name, value]) => `${name} ${scoreText(value)}`);
  const whose = place == null ? "All labels pooled (micro)" : named(result.names[place]);
  return [whose, `: ${figures.join(", ")}; ${plural(fp, "false positive")}, ${plural(fn, "false negative")}`];
}
