// Moves the threshold: by a slider, by typing, or by a floor for one score.

import { h } from "./dom.js";
import { plural, scoreText, thresholdText } from "./format.js";
import { pooledSums } from "./scores.js";
import { FLOORS } from "./thresholds.js";
import { go, nudge, OWN_THRESHOLD, passing, refresh, selectClass } from "./view.js";
import { button, caveat, choice, controls, named, quiet } from "./widgets.js";

export function thresholdPanel(shown) {
  const { result, selected, view } = shown;
  if (!result.ladders) return null;
  const label = result.multilabel ? selected.subject : 0;
  const key = result.multilabel && label != null ? OWN_THRESHOLD + result.names[label] : "threshold";
  const shared = label != null || view.threshold != null || new Set(result.threshold).size <= 1;
  const { value, used } = thresholdOf(shown, label);
  return [
    h("h2", null, "Threshold"),
    controls("threshold-controls", result.multilabel && labelChoice(result, label), shared && slider(key, value, view)),
    !shared && quiet("Each label has a threshold of its own. Choose a label to move it."),
    label != null && floorControls(shown, label, key),
    h("p", null, h("output", { for: "slider" }, outcomeSummary(shown, label))),
    used !== value && quiet(`This page holds only some thresholds, and counts at the nearest: ${thresholdText(used)}.`),
    caveat(shown, shown.follows),
  ];
}

/** Of one label, or of all: the one in the controls, and the one that the page counts at. */
function thresholdOf({ result, view, wanted, thresholds }, label) {
  const asked = label == null ? Number.parseFloat(view.threshold) : wanted?.[label];
  if (Number.isFinite(asked)) return { value: asked, used: thresholds ? result.ladders.nearest(asked) : asked };
  const value = result.countedThreshold(label ?? 0) ?? 0.5;
  return { value, used: value };
}

function labelChoice(result, label) {
  const options = [["", "all labels"], ...result.names.map((name, place) => [String(place), name])];
  return choice("label", "Of", options, String(label ?? ""), (place) => go(selectClass(result.names[place] ?? null)));
}

function slider(key, value, view) {
  const limits = { min: 0, max: 1, value, "aria-label": "Threshold" };
  const oninput = (event) => nudge({ [key]: event.target.value });
  const onchange = (event) => go({ [key]: event.target.value || null });
  const reset = () => view[key] != null && go({ [key]: null });
  return [
    h("input", { id: "slider", type: "range", step: 0.001, class: "grow", ...limits, oninput }),
    h("input", { id: "typed", type: "number", step: "any", ...limits, onchange }),
    button("reset", reset, "Reset", { "aria-disabled": String(view[key] == null) }),
  ];
}

function floorControls({ result, asked }, label, key) {
  const { floor } = passing;
  const apply = (change, element) => {
    Object.assign(floor, change);
    const threshold = floor.value === "" ? null : result.ladders.reaching(label, floor.score, Number(floor.value));
    floor.failed = threshold === undefined;
    if (threshold == null) refresh(element);
    else go({ [key]: threshold });
  };
  const scores = Object.keys(FLOORS).map((score) => [score, score]);
  const field = { id: "floor", type: "number", min: 0, max: 1, step: "any", placeholder: "0.95", value: floor.value };
  const onchange = (event) => apply({ value: event.target.value }, event.target);
  return controls(
    "floor-controls",
    choice("floor", "Or find where", scores, floor.score, (score) =>
      apply({ score }, document.getElementById("floor")),
    ),
    h("label", null, asked.group ? "over all groups reaches" : "reaches", h("input", { ...field, onchange })),
    h("span", { class: "caveat", role: "status" }, floor.failed && "No threshold reaches that."),
  );
}

function outcomeSummary({ result, counts }, label) {
  const place = result.multilabel ? label : 1;
  const { tp, fp, fn } = place == null ? pooledSums(counts) : counts.classes[place];
  const scores = { precision: tp / (tp + fp), recall: tp / (tp + fn), F1: (2 * tp) / (2 * tp + fp + fn) };
  const figures = Object.entries(scores).map(([name, value]) => `${name} ${scoreText(value)}`);
  const whose = place == null ? "All labels pooled (micro)" : named(result.names[place]);
  return [whose, `: ${figures.join(", ")}; ${plural(fp, "false positive")}, ${plural(fn, "false negative")}`];
}
