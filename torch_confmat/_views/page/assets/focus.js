// The largest confusions; or of the selected class, its scores and all its confusions, both ways.

function confusionList(result, id, head, cells, title, total) {
  const row = (cell) => {
    const button = link(`${id}-${cell}`, result.selecting(cell), title(cell));
    button.setAttribute("aria-pressed", cell === result.selectedCell);
    const share = total == null ? result.share(cell) : result.count(cell) / total;
    return [[button, bar(result.count(cell) / result.count(cells[0]))], amount(result.count(cell)), percent(share)];
  };
  const heads = [head, "Count", id === "into" ? "Of predicted" : "Of actual"];
  const left = total == null ? 0 : (id === "into" ? result.alarms : result.misses)[result.selectedClass] - sum(cells.map((cell) => result.count(cell)));
  const beyond = !result.yesOrNo && left > 1e-9 * total && quiet(`${amount(left)} more are in cells that this page does not hold.`);
  if (!cells.length) return beyond || quiet(`${head}: none.`);
  return [growing(id, cells, total == null ? 12 : 200, (some) => scrolling(head, table(heads, some.map(row)), total == null ? "tall" : "short")), beyond];
}

function classView(result, place) {
  const scores = Object.entries(result.classScores).map(([name, values]) => [name, score(values[place])]);
  const pairs = result.confusions.map((cell) => [cell, ...result.split(cell)]);
  const cells = (side) => pairs.filter((pair) => pair[side] === place).map(([cell]) => cell);
  const other = (side) => (cell) => named(result.names[result.split(cell)[side]]);
  return [
    h("h2", { id: "focus-title", tabindex: -1 }, named(result.names[place]), link("clear-class", { class: null, ...NO_CELL }, "Back to all")),
    h("dl", null, [...scores, ["support", amount(result.support(place))]].map(([name, value]) => h("div", null, h("dt", null, name), h("dd", null, value)))),
    result.classScores.f1[place] == null && quiet(place === result.ignored ? "It has no scores of its own, and is in no average." : "It was neither a target nor predicted, so it has no scores, and is in no average."),
    result.yesOrNo
      ? confusionList(result, "from", "Errors", result.multilabel ? cells(1) : result.confusions, (cell) => OUTCOMES[cell % 4])
      : [confusionList(result, "from", "It is mistaken for", cells(1), other(1), result.support(place)),
         confusionList(result, "into", "Mistaken for it", cells(2), other(0), result.predicted(place))],
  ];
}

sections.focus = (result) => {
  if (result.selectedClass != null) return classView(result, result.selectedClass);
  const head = result.yesOrNo ? "Errors" : "Actual → predicted";
  return [
    h("h2", { id: "focus-title", tabindex: -1 }, result.yesOrNo ? "Errors" : "Largest confusions"),
    result.confusions.length ? confusionList(result, "top", head, result.confusions, (cell) => result.title(cell)) : quiet("There are no errors."),
  ];
};
