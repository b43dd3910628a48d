// Is it getting better: a score through the run, and the selected class or cell beside it.

function pointName(point) {
  const when = point.epoch == null ? "weights from no known checkpoint" : `epoch ${point.epoch}, step ${amount(point.step)}`;
  return `${point.series}${point.repeat ? ` ${point.repeat + 1}` : ""}: ${when}${point.foreign && point.epoch != null ? " of another run" : ""}${point.best ? " (best)" : ""}`;
}

function runChart(title, up, value, text, wholeY) {
  const own = run.points.filter((point) => !point.foreign), current = openPoint();
  const trained = own.filter((point) => point.training);
  const byEpoch = new Set(trained.map((point) => `${point.series} ${point.epoch}`)).size === trained.length;
  const lines = [...new Set(own.map((point) => point.series))].map((series, index) => {
    const points = own.filter((point) => point.series === series).map((point) => {
      const y = value(point), mark = point === current ? "current" : point.best || !point.training ? "large" : point.held ? "" : "faint";
      const read = `${pointName(point)}: ${y == null ? "–" : text(y)}${point.held ? "" : " (scores only)"}`;
      return { x: byEpoch ? point.epoch : point.step, y, mark, tag: point.best ? "best" : null, text: read, open: point.held ? () => go({ at: point.id }) : null };
    });
    return { label: series, kind: `line-${index % 6}`, points, loose: !trained.some((point) => point.series === series) };
  });
  return chart({ title, across: byEpoch ? "epoch" : "step", up, lines, wholeX: true, wholeY });
}

function followed(result) {
  const read = (get) => (point) => (point.held ? get(resultOf(point.id)) : null);
  if (result?.selectedCell != null) {
    const count = (each) => (each.selectedCell == null ? null : each.count(each.selectedCell));
    return runChart(result.title(result.selectedCell), "count", read(count), amount, result.counts.every(Number.isInteger));
  }
  if (result?.selectedClass == null) return null;
  return runChart(named(view.class), "f1", read((each) => each.classScores.f1[each.selectedClass]), score);
}

sections.run = (result) => {
  if (run.points.length < 2 && result) return null;
  const keys = [...new Set(run.points.flatMap((point) => Object.keys(point.scores)))];
  const key = [view.score, run.best, keys[0]].find((each) => keys.includes(each));
  const held = run.points.filter((point) => point.held), current = openPoint();
  const inSeries = (series) => held.filter((point) => point.series === series);
  const closest = (series) => inSeries(series).reduce((a, b) => (Math.abs(b.step - current.step) <= Math.abs(a.step - current.step) ? b : a));
  const stages = [...new Set(held.map((point) => point.series))].map((series) => [series === current.series ? current.id : closest(series).id, series]);
  const stage = choice("Stage", "at", stages, current?.id);
  stage.lastChild.id = "choose-stage";
  const thinned = run.points.length - held.length, following = followed(result);
  return [
    h("h2", null, "Through the run"),
    h("div", { class: "controls" }, stage,
      choice("Open", "at", inSeries(current?.series).map((point) => [point.id, pointName(point)]), current?.id),
      choice("Score", "score", keys.map((each) => [each, each]), key)),
    h("div", { class: "charts" }, runChart(key, key, (point) => point.scores[key], score), following),
    quiet(run.points.some((point) => point.best) ? `The best epoch is by ${run.best}. ` : "", "Click a point to open it. ",
      following ? "" : "Select a class or a cell to follow it here. ",
      thinned ? `To keep the page small, ${amount(thinned)} evaluations show only their scores; the results folder has what was saved of them.` : ""),
  ];
};
