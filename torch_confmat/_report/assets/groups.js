// Who it fails for: the groups, worst first, each with its size and interval.

import { h } from "./dom.js";
import { amount, between, plural, scoreText } from "./format.js";
import { asNumber } from "./numbers.js";
import { cellTitle, growing, link, named, picture, quiet, rowsCaveat, sideways, table } from "./widgets.js";

export function groupsPanel(shown) {
  return shown.groupings.length > 0 && shown.groupings.map((grouping) => groupingTable(shown, grouping));
}

function groupingTable(shown, grouping) {
  const { result, view } = shown;
  const { name, score, lines, mean, ofClass, count } = grouping;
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
    between(line.interval),
    strip(line),
  ];
  const tile = (line, at) =>
    h(
      "li",
      { tabindex: -1 },
      picture(result, line.key),
      h("span", null, opening(line, at), `: ${score.key} ${scoreText(line.value)}`),
      h("span", { class: "quiet" }, line.counts && whatFails(line.counts, ofClass)),
    );
  const isPictured = grouping.pictured && Object.keys(result.pictures).length > 0;
  const size = result.weighted ? "weight" : result.unit;
  const heads = [named(name), score.key, ofClass == null ? size : "support", "95% interval", ""];
  const whose = ofClass != null && [" of ", named(result.names[ofClass])];
  const ends = mean?.interval ? ` (95%: ${between(mean.interval)})` : "";
  return h(
    "div",
    { id: `grouping-${grouping.place}`, class: "grouping" },
    h("h2", null, "By ", named(name), ", worst first"),
    h(
      "p",
      null,
      mean ? "The mean " : "The ",
      score.key,
      whose,
      ` over ${plural(mean?.count ?? count, "group")}`,
      mean && ` is ${scoreText(mean.value)}${ends}`,
      ".",
    ),
    isPictured
      ? growing(`groups-${grouping.place}`, lines, 6, (some) => h("ul", { class: "tiles rows" }, some.map(tile)))
      : growing(`groups-${grouping.place}`, lines, 10, (some) => sideways(null, table(heads, some.map(row)))),
    rowsCaveat(shown, grouping.follows),
    quiet(
      lines.length < count && whichAreHeld(grouping),
      ofClass == null && shown.selected.subject != null && "This is for all classes. ",
      grouping.notes.join(" "),
    ),
  );
}

function whichAreHeld({ lines, ofClass, worstOfEachClass }) {
  const held = `This page holds ${amount(lines.length)} of them, which are among the worst. `;
  if (ofClass == null) return held;
  const sure = worstOfEachClass[ofClass];
  return held + (sure ? `Past the first ${sure}, worse ones may be missing. ` : "Worse ones may be missing. ");
}

/** The worst class of one image or sentence, unless one is selected, and that class's largest error there. */
function whatFails(counts, selectedClass) {
  const { result } = counts;
  const cellsOf = (place) => counts.confusions.filter((cell) => result.classesOf(cell).includes(place));
  const failing = counts.worst.filter((place) => cellsOf(place).length > 0);
  const place = selectedClass ?? failing.find((each) => !result.excluded.includes(each)) ?? failing[0];
  const [cell] = cellsOf(place);
  if (cell == null) return "No errors.";
  const worst = selectedClass == null && [`Worst ${result.noun}: `, named(result.names[place]), ". ", h("br")];
  return [worst, cellTitle(result, cell), `: ${amount(counts.count(cell))}`];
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
