// The ROC, precision-recall and calibration curves, and the slider that moves the matrix along them.

function pooledAt(result, cells) {
  const labels = result.multilabel && result.selectedClass != null ? [result.selectedClass] : result.ladder.pooled;
  const [tn, fp, fn, tp] = range(4).map((outcome) => sum(labels.map((label) => cells(4 * label + outcome))));
  return { fp, fn, fpr: fp / (fp + tn), recall: tp / (tp + fn), precision: tp / (tp + fp), f1: (2 * tp) / (2 * tp + fp + fn) };
}

function rankingCharts(result) {
  const own = result.curves[result.selectedClass], shown = own ?? result.curves.all;
  const moved = result.moved && (own || !result.multilabel || result.selectedClass == null) && pooledAt(result, (cell) => result.moved[cell]);
  const label = own ? view.class : result.kind === "binary" ? null : "all pooled";
  const one = (kind, title, across, up, at) => {
    const point = (x, y, more) => ({ x, y, text: `${across} ${score(x)}, ${up} ${score(y)}`, ...more });
    const lines = [
      { kind: "guide", points: kind === "roc" ? [{ x: 0, y: 0 }, { x: 1, y: 1 }] : [] },
      { kind: "line-0", label, points: shown[kind][0].map((x, index) => point(x, shown[kind][1][index])) },
      { kind: "line-3", label: "as counted", points: [point(...shown[`${kind}At`], { mark: "large" })] },
      { kind: "line-1", label: "slider", points: at && !at.some(Number.isNaN) ? [point(...at, { mark: "large" })] : [] },
    ];
    return chart({ title, across, up, lines, unit: true });
  };
  return [one("roc", "ROC", "false positive rate", "recall", moved && [moved.fpr, moved.recall]), one("pr", "Precision and recall", "recall", "precision", moved && [moved.recall, moved.precision])];
}

function calibrationChart([confidence, frequency, count]) {
  const points = confidence.map((x, bin) => ({ x, y: frequency[bin], mark: "", text: `confidence ${score(x)}: true in ${percent(frequency[bin])} of ${amount(count[bin])}` }));
  const lines = [{ kind: "guide", points: [{ x: 0, y: 0 }, { x: 1, y: 1 }] }, { kind: "line-0", points }];
  return chart({ title: "Calibration", across: "confidence", up: "came true", lines, unit: true });
}

function thresholdSlider(result, redraw) {
  const { thresholds } = result.ladder, counted = result.threshold?.[0] ?? 0.5, output = h("output", { for: "threshold" });
  const start = () => (result.moved ? thresholds.indexOf(Number(view.threshold)) : Math.max(0, thresholds.findLastIndex((each) => each <= counted)));
  const read = () => {
    const at = pooledAt(result, (cell) => (result.moved ? result.moved[cell] : result.count(cell)));
    const where = result.moved ? rough(Number(view.threshold)) : "as counted";
    slider.setAttribute("aria-valuetext", where);
    output.textContent = `${where}: precision ${score(at.precision)}, recall ${score(at.recall)}, F1 ${score(at.f1)}; ${amount(at.fp)} false positives, ${amount(at.fn)} false negatives`;
  };
  const move = (threshold) => (go({ threshold }, ["matrix", "mistakes"]), read(), redraw());
  const slider = h("input", { id: "threshold", type: "range", min: 0, max: thresholds.length - 1, value: start(), oninput: () => move(thresholds[slider.value]) });
  const reset = h("button", { id: "reset", type: "button", onclick: () => (move(null), (slider.value = start())) }, "Reset");
  read();
  return [h("div", { class: "controls" }, h("label", { class: "grow" }, "Threshold", slider), reset), h("p", null, output)];
}

sections.curves = (result) => {
  if (!result.curves && !result.calibration) return null;
  const charts = h("div", { class: "charts" });
  const redraw = () => charts.replaceChildren(...[...(result.curves ? rankingCharts(result) : []), result.calibration && calibrationChart(result.calibration)].filter(Boolean));
  redraw();
  const lacking = result.curves && result.kind !== "binary" && result.selectedClass != null && !result.curves[result.selectedClass];
  // The slider moves the matrix, so the two stay in sight of each other.
  document.getElementById("curves").classList.toggle("sliding", Boolean(result.ladder));
  return [h("h2", null, "Curves"), result.ladder && thresholdSlider(result, redraw), charts, lacking && quiet(`This page holds the curves of the worst ${Object.keys(result.curves).length - 1} only.`)];
};
