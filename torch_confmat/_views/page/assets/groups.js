// Who it fails for: the groups, worst first, each with its size and interval.

import { h } from "./dom.js";
import { amount, between, plural, scoreText } from "./format.js";
import { asNumber } from "./numbers.js";
import { caveat, growing, link, named, quiet, sideways, table } from "./widgets.js";

export function groupsPanel(shown) {
  return shown.groupings.length > 0 && shown.groupings.map((grouping) => groupingTable(shown, grouping));
}

function groupingTable(shown, grouping) {
  const { result, view } = shown;
  const { name, score, lines, mean, ofClass, count } = grouping;
  const strip = stripOf(lines, asNumber(mean?.value));
  const row = (line, at) => {
    const pressed = view.grouping === name && view.group === line.key;
    const change = pressed ? { grouping: null, group: null } : { grouping: name, group: line.key };
    const opening = link(`group-${grouping.place}-${at}`, change, named(line.key), { "aria-pressed": String(pressed) });
    return [
      line.cells ? opening : named(line.key),
      scoreText(line.value),
      amount(line.size),
      between(line.interval),
      strip(line),
    ];
  };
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
      ` over ${plural(count, "group")}`,
      mean && ` is ${scoreText(mean.value)}${ends}`,
      ".",
    ),
    growing(`groups-${grouping.place}`, lines, 10, (some) => sideways(null, table(heads, some.map(row)))),
    caveat(shown, grouping.follows),
    quiet(
      lines.length < count && `This page holds the ${amount(lines.length)} that are worst overall. `,
      ofClass == null && shown.selected.subject != null && "This is for all classes. ",
      grouping.notes.join(" "),
    ),
  );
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
