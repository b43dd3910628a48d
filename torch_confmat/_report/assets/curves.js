// The ROC, precision-recall and calibration curves, each with its score.

import { chart } from "./chart.js";
import { h } from "./dom.js";
import { amount, percent, scoreText } from "./format.js";
import { asNumber } from "./numbers.js";
import { pooledSums } from "./scores.js";
import { caveat, named, quiet } from "./widgets.js";

const DIAGONAL = {
  kind: "guide",
  points: [
    { x: 0, y: 0 },
    { x: 1, y: 1 },
  ],
};

export function curvesPanel(shown) {
  const { curves, result, selected } = shown;
  if (!curves) return null;
  const lacksOwn = curves.roc && result.kind !== "binary" && selected.subject != null && curves.place == null;
  const scope = shown.asked.group && !curves.follows.group && h("span", { class: "caveat" }, " for all groups");
  return [
    h("h2", null, "Curves"),
    caveat(shown, curves.follows),
    lacksOwn && h("p", { class: "caveat" }, `This page holds the own curves of only the worst ${result.nouns}.`),
    h(
      "div",
      { class: "charts" },
      curves.roc && rankingCharts(curves, scope),
      curves.calibration && calibrationChart(curves.calibration, scope),
    ),
    curves.roc &&
      quiet(
        "AUROC and average precision (AP) are of ",
        whoseCurves(result, curves.place),
        ". The orange dot is where its predictions stand.",
      ),
    curves.calibration && calibrationVerdict(result, curves),
  ];
}

function whoseCurves(result, place) {
  if (result.kind === "binary") return ["the positive class, ", named(result.names[1])];
  return place == null ? `all ${result.nouns} pooled (micro)` : named(result.names[place]);
}

function rankingCharts({ roc, pr, counts, place }, scope) {
  const { tp, fp, fn, tn } = pooledSums(counts, place == null ? undefined : [place]);
  const recall = tp / (tp + fn);
  const pooled = place == null && counts.result.kind !== "binary" ? " (micro)" : "";
  const title = (name, curve) => [`${name}${pooled} ${scoreText(curve.area)}`, scope];
  return [
    rankingChart("roc", title("AUROC", roc), roc, ["false positive rate", "recall"], [fp / (fp + tn), recall]),
    rankingChart("pr", title("AP", pr), pr, ["recall", "precision"], [recall, tp / (tp + fp)]),
  ];
}

function rankingChart(id, title, curve, [across, up], now) {
  const point = (x, y) => ({ x, y, text: `${across} ${scoreText(x)}, ${up} ${scoreText(y)}` });
  const lines = [
    ...(id === "roc" ? [DIAGONAL] : []),
    { kind: "line-0", points: curve.x.map((x, at) => point(asNumber(x), asNumber(curve.y[at]))) },
    { kind: "line-1", points: [{ ...point(...now), mark: "large" }] },
  ];
  return chart({ id, title, lines, x: { name: across, share: true }, y: { name: up, share: true } });
}

function calibrationChart({ x, y, count, ece }, scope) {
  const points = x.map((confidence, bin) => {
    const text = `${percent(confidence)} sure: true in ${percent(y[bin])} of ${amount(count[bin])}`;
    return { x: confidence, y: y[bin], mark: "", text };
  });
  return chart({
    id: "calibration",
    title: [`ECE ${scoreText(ece)}`, scope],
    lines: [DIAGONAL, { kind: "line-0", points }],
    x: { name: "confidence", share: true },
    y: { name: "came true", share: true },
  });
}

function calibrationVerdict(result, { calibration, calibrated }) {
  const whose = result.kind === "multiclass" ? "the top score, over all classes" : whoseCurves(result, calibrated);
  return quiet("Calibration is of ", whose, `. ${calibration.verdict}`);
}
