// The scores of what is selected. With the mistakes below it, this stays in sight beside the other panels.

import { errorNames } from "./classes.js";
import { remainder } from "./counts.js";
import { h } from "./dom.js";
import { errorsOfType } from "./entities.js";
import { amount, percent, scoreText } from "./format.js";
import { growing } from "./lists.js";
import { NO_CELL, selectCell, selectClass } from "./view.js";
import {
  bar,
  caveat,
  cellTitle,
  columnCaveats,
  figureList,
  link,
  NOT_HELD,
  named,
  picture,
  quiet,
  table,
  wholesOf,
} from "./widgets.js";

export function selectionPanel(shown) {
  const { group, selected } = shown;
  return [
    group && h("div", { id: "of-group" }, groupSummary(shown)),
    h(
      "div",
      { id: "of-class" },
      selected.class == null ? largestConfusions(shown) : classSummary(shown, selected.class),
    ),
    selected.cell != null && h("div", { id: "of-cell" }, cellFigures(shown, selected.cell)),
    caveat(shown, shown.follows),
  ];
}

function selectionTitle(id, text, clear) {
  return h("h2", null, text, link(`close-${id}`, clear, "Clear"));
}

function groupSummary({ result, view, group, counts, headline, columns }) {
  const scores = headline.filter(({ follows }) => follows.group).map(({ key, value }) => [key, scoreText(value)]);
  const f1 = columns.find(({ key }) => key === "f1").values;
  const row = (place) => {
    const name = result.names[place];
    return [
      link(`group-class-${place}`, selectClass(name), named(name)),
      scoreText(f1[place]),
      amount(counts.support(place)),
    ];
  };
  return [
    selectionTitle("group", [named(view.grouping), " ", named(view.group)], { grouping: null, group: null }),
    result.groupings[group.groupingPlace].pictured && h("div", { class: "row-picture" }, picture(result, group.key)),
    figureList(scores),
    growing("group-classes", counts.worst, 3, (some) =>
      table([`Worst ${result.nouns}`, "f1", "support"], some.map(row)),
    ),
  ];
}

function largestConfusions(shown) {
  const { result, counts } = shown;
  const rank = new Map(result.multilabel ? counts.worst.map((place, at) => [place, at]) : []);
  const rankOf = (cell) => rank.get(result.split(cell)[0]);
  const cells = result.multilabel ? counts.confusions.toSorted((a, b) => rankOf(a) - rankOf(b)) : counts.confusions;
  const head = result.multilabel ? "Worst label first" : "Actual → predicted";
  return [
    h("h2", null, result.multilabel ? "Errors" : "Largest confusions"),
    counts.errors === 0 && quiet("There are no errors."),
    confusionList(shown, { id: "top", head, cells, step: result.mistakes ? 6 : 15 }),
  ];
}

function classSummary(shown, place) {
  const { result, counts } = shown;
  const { fn, fp } = counts.classes[place];
  const [missed, alarms] = errorNames(result);
  const scores = shown.columns.map(({ key, values }) => [key, scoreText(values[place])]);
  const sizes = [
    ["support", counts.support(place)],
    [missed, fn],
    [alarms, fp],
  ].map(([key, count]) => [key, amount(count)]);
  const unseen = counts.empty === "no target" ? "It is no target here" : "It was neither a target nor predicted";
  const why = place === result.ignored ? "It has no scores of its own" : unseen;
  return [
    selectionTitle("class", named(result.names[place]), { class: null, ...NO_CELL }),
    figureList([...scores, ...sizes]),
    !counts.isSeen(place) && quiet(`${why}, and is in no average.`),
    result.kind === "entities" && place !== result.ignored && errorsOfType(shown, place),
    columnCaveats(shown),
    confusionsOfClass(shown, place),
  ];
}

function confusionsOfClass(shown, place) {
  const { result, counts } = shown;
  const cellsWhere = (side) => counts.confusions.filter((cell) => result.split(cell)[side] === place);
  if (result.multilabel) return confusionList(shown, { id: "from", head: "Errors", cells: cellsWhere(0), step: 2 });
  const list = (id, head, side, total) => {
    const cells = cellsWhere(side);
    const beyond = remainder(
      total,
      cells.map((cell) => counts.count(cell)),
    );
    const title = (cell) => named(result.names[result.split(cell)[1 - side]]);
    return [
      confusionList(shown, { id, head, cells, title, ofPredicted: side === 1, step: result.mistakes ? 3 : 8 }),
      quiet(beyond > 0 && `This page has no room for the cells of ${amount(beyond)} more.`),
    ];
  };
  const { fn, fp } = counts.classes[place];
  return [list("from", "It is mistaken for", 0, fn), list("into", "Mistaken for it", 1, fp)];
}

function confusionList(shown, { id, head, cells, step, ofPredicted, title }) {
  const { result, counts, selected } = shown;
  if (cells.length === 0) return null;
  const largest = counts.count(result.multilabel ? counts.confusions[0] : cells[0]);
  const shareText = (share, cell) => percent(share) + (result.multilabel ? ` ${wholesOf(result, cell)[0]}` : "");
  const row = (cell) => {
    const pressed = { "aria-pressed": String(cell === selected.cell) };
    const opening = link(`${id}-${cell}`, selectCell(shown, cell), title?.(cell) ?? cellTitle(result, cell), pressed);
    const share = ofPredicted ? counts.shareOfPredicted(cell) : counts.shareOfActual(cell);
    return [[opening, bar(counts.count(cell) / largest)], amount(counts.count(cell)), shareText(share, cell)];
  };
  const ofWhat = ofPredicted ? "Of predicted" : "Of actual";
  const heads = [head, "Count", result.multilabel ? "Share" : ofWhat];
  return growing(id, cells, step, (some) => table(heads, some.map(row)));
}

function cellFigures({ result, counts }, cell) {
  const [ofActual, ofPredicted] = wholesOf(result, cell);
  const figures = [
    ["count", amount(counts.count(cell))],
    [ofActual, percent(counts.shareOfActual(cell))],
    [ofPredicted, percent(counts.shareOfPredicted(cell))],
  ];
  return [
    selectionTitle("cell", cellTitle(result, cell), NO_CELL),
    counts.knows(cell) ? figureList(figures) : quiet(NOT_HELD),
  ];
}
