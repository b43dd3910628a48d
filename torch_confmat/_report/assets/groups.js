// Who it fails for: the groups, worst first, each with its size and interval.

import { h } from "./dom.js";
import { inOrder, noneOf, whatIsMissing } from "./extent.js";
import { amount, between, plural, scoreText } from "./format.js";
import { growing } from "./lists.js";
import { asNumber } from "./numbers.js";
import { cellTitle, link, named, picture, quiet, rowsCaveat, sideways, table } from "./widgets.js";

export function groupsPanel(shown) {
  return shown.groupings.length > 0 && shown.groupings.map((grouping) => groupingTable(shown, grouping));
}

function groupingTable(shown, grouping) {
  const { result, view } = shown;
  const { name, score, lines, mean, ofClass, ofCell, extent } = grouping;
  const strip = stripOf(lines, asNumber(mean?.value));
  const opening = (line, at) => {
    const pressed = view.grouping === name && view.group === line.key;
    const change = pressed ? { grouping: null, group: null } : { grouping: name, group: line.key };
    if (!line.cells) return named(line.key);
    return link(`group-${grouping.place}-${at}`, change, named(line.key), { "aria-pressed": String(pressed) });
  };
  const row = (line, at) => [
    opening(line, at),
    scoreText(line.value),
    amount(line.size),
    ofCell == null ? between(line.interval) : amount(line.counts.count(ofCell)),
    strip(line),
  ];
  const tile = (line, at) =>
    h(
      "li",
      { tabindex: -1 },
      picture(result, line.key),
      h("span", null, opening(line, at), `: ${score.key} ${scoreText(line.value)}`),
      h("span", { class: "quiet" }, line.counts && whatFails(line.counts, ofClass, ofCell)),
    );
  const isPictured = grouping.pictured && Object.keys(result.pictures).length > 0;
  const size = result.weighted ? "weight" : result.unit;
  const fourth = ofCell == null ? "95% interval" : cellTitle(result, ofCell);
  const heads = [named(name), score.key, ofClass == null ? size : "support", fourth, ""];
  const order = ofCell == null ? inOrder(extent) : [" with ", cellTitle(result, ofCell), inOrder(extent, "most first")];
  const list = isPictured
    ? growing(`groups-${grouping.place}`, lines, 6, (some) => h("ul", { class: "tiles rows" }, some.map(tile)))
    : growing(`groups-${grouping.place}`, lines, 10, (some) => sideways(null, table(heads, some.map(row))));
  return h(
    "div",
    { id: `grouping-${grouping.place}`, class: "grouping" },
    h("h2", null, "By ", named(name), order),
    h("p", null, summaryOf(result, grouping)),
    rowsCaveat(shown, grouping.follows),
    whatIsMissing(extent, "groups", ofCell == null ? "worst" : "top"),
    lines.length > 0 ? list : quiet(`With this error: ${noneOf(extent)}.`),
    quiet(grouping.notes.join(" ")),
  );
}

function summaryOf(result, { score, mean, ofClass, count }) {
  const whose = ofClass != null && [" of ", named(result.names[ofClass])];
  if (!mean) return ["The ", score.key, whose, " in each group."];
  const ends = mean.interval ? ` (95%: ${between(mean.interval)})` : "";
  const over = plural(mean.count ?? count, "group");
  return ["The mean ", score.key, whose, ` over ${over} is ${scoreText(mean.value)}${ends}.`];
}

/** The selected error of one image or sentence, or else the largest of the selected class, or of its worst class. */
function whatFails(counts, selectedClass, selectedCell) {
  const { result } = counts;
  const counted = (cell) => [cellTitle(result, cell), `: ${amount(counts.count(cell))}`];
  if (selectedCell != null) return counted(selectedCell);
  const cellsOf = (place) => counts.confusions.filter((cell) => result.classesOf(cell).includes(place));
  const isScored = (place) => place !== result.ignored && !result.excluded.includes(place);
  const failing = counts.worst.filter((place) => cellsOf(place).length > 0);
  const place = selectedClass ?? failing.find(isScored) ?? failing[0];
  const [cell] = cellsOf(place);
  if (cell == null) return counts.errors > 0 ? `No errors of this ${result.noun}.` : "No errors.";
  if (selectedClass != null) return counted(cell);
  // A class that is never the target here only takes another's place, and that other is what fails.
  const [actual] = result.split(cell);
  const worst = counts.support(place) === 0 && isScored(actual) ? actual : place;
  return [`Worst ${result.noun}: `, named(result.names[worst]), ". ", h("br"), counted(cell)];
}

/** Draws a line's value and interval on a scale that all share, with the mean in orange. */
function stripOf(lines, mean) {
  const figures = lines
    .flatMap(({ value, interval }) => [value, ...(interval ?? [])].map(asNumber))
    .filter(Number.isFinite);
  const [least, most] = [Math.min(0, ...figures), Math.max(1, ...figures)];
  const at = (value) => `${(100 * (value - least)) / (most - least)}%`;
  return ({ value, interval }) =>
    h(
      "svg",
      { class: "strip", "aria-hidden": "true" },
      h("line", { x2: "100%", y1: 8, y2: 8 }),
      Number.isFinite(mean) && h("line", { class: "mean", x1: at(mean), x2: at(mean), y2: 16 }),
      interval?.every(Number.isFinite) &&
        h("line", { class: "line-0", x1: at(interval[0]), x2: at(interval[1]), y1: 8, y2: 8 }),
      Number.isFinite(value) && h("circle", { class: "line-0", cx: at(value), cy: 8, r: 3 }),
    );
}
