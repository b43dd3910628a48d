// From the data and the view to what is shown. This is the only place where filters are applied.
//
// Each part says in `follows` whether it heeds the threshold and the group, since the page may lack the data for that.

import { asNumber, asShare, compare, range, sum } from "./numbers.js";
import { resultOf } from "./result.js";
import { classInterval, classScore, isZeroOverZero, overallInterval, overallScore } from "./scores.js";
import { OWN_THRESHOLD } from "./view.js";

export function derive(run, view) {
  const point = openPoint(run, view);
  const result = resultOf(run.isRun ? point?.id : "");
  if (!result) return { run, view, point };

  const selected = selectedIn(result, view);
  const wanted = wantedThresholds(result, view);
  const asked = { threshold: wanted != null, group: view.group != null };
  const group = selected.group?.counts && selected.group;
  const follows = { group: Boolean(group), threshold: Boolean(wanted && result.ladders && (result.rows || !group)) };
  const thresholds =
    wanted && result.ladders && wanted.map((each) => (each == null ? null : result.ladders.nearest(each)));
  const filters = { result, selected, group, thresholds };

  const shown = { run, view, point, ...filters, wanted, asked, follows, counts: countsUnder(filters, follows) };
  return {
    ...shown,
    countsAsCounted: group?.counts ?? result.counts,
    headline: result.headline.map((score) => headlineScore(shown, score)),
    columns: result.columns.map((column) => classColumn(shown, column)),
    groupings: result.groupings.map((grouping) => groupLines(shown, grouping)),
    mistakes: result.mistakes && listedMistakes(shown),
    curves: result.curves && shownCurves(shown),
    changes: result.changes && shownChanges(shown),
  };
}

/** `at` is an evaluation, "latest", or else the best. The last two are of the `stage`, if one is chosen. */
function openPoint(run, view) {
  const held = run.points.filter((point) => point.held);
  const named = held.find((point) => point.id === view.at);
  if (named) return named;
  const staged = held.filter((point) => point.series === view.stage);
  const best = held.find((point) => point.best && point.series === run.watched) ?? held.find((point) => point.best);
  if (view.at === "latest" || !best) return staged.at(-1) ?? latestOf(held, run.watched);
  if (staged.length === 0) return best;
  return staged.find((point) => point.best) ?? closestTo(best, staged);
}

/** Of the evaluations that a fit made at one step, the one that the checkpoint watches, or else not training's. */
function latestOf(held, watched) {
  const last = held.at(-1);
  if (!last?.training) return last;
  const together = held.filter((point) => point.training && point.step === last.step);
  return together.find(({ series }) => series === watched) ?? together.find(({ series }) => series !== "train") ?? last;
}

export function closestTo({ step }, points) {
  return points.reduce((a, b) => (Math.abs(b.step - step) <= Math.abs(a.step - step) ? b : a));
}

/** `subject` is the selected class, or else the actual class of the selected cell. */
export function selectedIn(result, view) {
  const cell = result.cellOf(view);
  const place = result.places.get(view.class);
  const subject = place ?? (cell == null ? undefined : result.split(cell)[0]);
  return { class: place, cell, subject, group: result.groupOf(view) };
}

/** For each label its threshold, or null where it stays as counted. Null if all do. */
function wantedThresholds(result, view) {
  if (!result.yesOrNo) return null;
  const wanted = range(result.labelCount).map((label) => {
    const own = result.multilabel ? view[OWN_THRESHOLD + result.names[label]] : null;
    const threshold = Number.isNaN(asShare(own)) ? asShare(view.threshold) : asShare(own);
    return Number.isNaN(threshold) || threshold === result.countedThreshold(label) ? null : threshold;
  });
  return wanted.some((each) => each != null) ? wanted : null;
}

function countsUnder({ result, group, thresholds }, follows) {
  if (!follows.threshold) return follows.group ? group.counts : result.counts;
  if (follows.group) return result.rows.countsByGroup(result.groupings[group.groupingPlace], thresholds)[group.place];
  return result.counts.withOutcomes((label) =>
    thresholds[label] == null ? null : result.ladders.outcomesAt(label, thresholds[label]),
  );
}

function headlineScore({ group, counts, follows }, score) {
  if (follows.threshold && score.formula) {
    return { ...score, value: overallScore(score, counts), interval: overallInterval(score, counts), follows };
  }
  if (group && Object.hasOwn(group.headline, score.key)) {
    const interval = score.formula && overallInterval(score, group.counts);
    return {
      ...score,
      value: group.headline[score.key],
      interval,
      follows: { group: true, threshold: score.anyThreshold },
    };
  }
  return { ...score, follows: { group: false, threshold: score.anyThreshold } };
}

/** `starred` are the classes whose 0/0 was given a value. */
function classColumn({ result, counts, follows }, column) {
  const places = range(result.names.length);
  if (!column.formula) {
    const values = column.values.map(asNumber);
    return { ...column, values, starred: new Set(), follows: { group: false, threshold: column.anyThreshold } };
  }
  const values = places.map((place) => classScore(column.formula, counts, place));
  const starred = places.filter(
    (place) => isZeroOverZero(column.formula, counts, place) && !Number.isNaN(values[place]),
  );
  return { ...column, values, starred: new Set(starred), follows };
}

/** With a class selected, each group's score is that class's. */
function groupLines({ result, selected, thresholds }, grouping) {
  const allOpen = grouping.groups.every((group) => group.cells);
  const place = allOpen && selected.subject !== result.ignored ? selected.subject : undefined;
  const ownFormula = grouping.score.formula && grouping.score.column;
  const ofClass = ownFormula ? grouping.score : { key: "recall", formula: "recall", higherIsBetter: true };
  const score = place == null ? grouping.score : ofClass;
  const moved = Boolean(thresholds && result.rows && allOpen && score.formula);
  const follows = { group: true, threshold: moved || score.anyThreshold };
  if (!moved && place == null) return { ...grouping, lines: grouping.groups, follows };

  const everyCounts = moved
    ? result.rows.countsByGroup(grouping, thresholds)
    : grouping.groups.map((each) => each.counts);
  const lines = grouping.groups.map(({ key, size, cells }, at) => {
    const counts = everyCounts[at];
    if (place == null) {
      return { key, size, cells, counts, value: overallScore(score, counts), interval: overallInterval(score, counts) };
    }
    const [value, interval] = [classScore, classInterval].map((of) => of(score.formula, counts, place));
    return { key, size: counts.support(place), cells, counts, value, interval };
  });
  const errorsOf = ({ counts }) => (place == null ? 0 : counts.classes[place].fp + counts.classes[place].fn);
  lines.sort((a, b) => compare(a.value, b.value, !score.higherIsBetter) || errorsOf(b) - errorsOf(a));
  const values = lines.map(({ value }) => value).filter((value) => !Number.isNaN(value));
  const mean = lines.length === grouping.count ? { value: sum(values) / values.length, count: values.length } : null;
  return { ...grouping, score, lines, mean, ofClass: place, follows };
}

function isOfSelection({ result, selected }, cell) {
  if (selected.cell != null) return cell === selected.cell;
  return selected.class == null || result.classesOf(cell).includes(selected.class);
}

/** `total` is how many there are in all, of which the page may hold only some. */
function listedMistakes(shown) {
  const { result, group } = shown;
  const kept = result.mistakes;
  const follows = { group: Boolean(group && kept.groups), threshold: Boolean(shown.thresholds && result.rows) };
  const isMoved = (cell) => follows.threshold && shown.thresholds[Math.floor(cell / 4)] != null;
  const entries = [];
  kept.cells.forEach((cell, index) => {
    if (isMoved(cell) || !isOfSelection(shown, cell) || (follows.group && !group.holds(kept, index))) return;
    entries.push({ id: kept.ids[index], cell, margin: asNumber(kept.margins[index]) });
  });
  if (follows.threshold) {
    result.rows.decide(shown.thresholds, (row, cell, _, margin) => {
      if (!result.isWrong(cell) || !isOfSelection(shown, cell) || (group && !group.holds(result.rows, row))) return;
      entries.push({ id: result.rows.ids[row], cell, margin });
    });
    entries.sort((a, b) => compare(a.margin, b.margin, true));
  }
  const asShown = follows.group === shown.follows.group && follows.threshold === shown.follows.threshold;
  const counts = asShown ? shown.counts : countsUnder(shown, follows);
  return { entries, total: errorsOfSelection(shown, counts), follows };
}

/** From the sums, since the page may lack some cells. Null if it lacks the very cell. */
function errorsOfSelection({ result, selected }, counts) {
  if (selected.cell != null) {
    if (!result.isWrong(selected.cell)) return 0;
    return counts.knows(selected.cell) ? counts.count(selected.cell) : null;
  }
  if (selected.class == null) return counts.errors;
  return counts.classes[selected.class].fp + counts.classes[selected.class].fn;
}

/** `counts` give the point on the curves. A binary result has only the curves of its positive class. */
function shownCurves(shown) {
  const { result, group, selected } = shown;
  const all = group?.curves ?? result.curves;
  const follows = {
    group: Boolean(group?.curves),
    threshold: Boolean(shown.thresholds && (result.rows || !group?.curves)),
  };
  const place = selected.subject in all ? selected.subject : undefined;
  const own = all[place] ?? all.all;
  const calibrated = own.calibration ? place : undefined;
  const calibration = own.calibration ?? all.all.calibration;
  return { roc: own.roc, pr: own.pr, calibration, place, calibrated, counts: countsUnder(shown, follows), follows };
}

/** Whether the wrong cell at this row and column is of the selection. To a right cell belong those that left it. */
function touchesSelection({ result, selected }, [row, column]) {
  if (selected.cell == null) {
    return selected.class == null || row === selected.class || (!result.multilabel && column === selected.class);
  }
  const [ownRow, ownColumn] = result.split(selected.cell);
  if (result.isWrong(selected.cell)) return row === ownRow && column === ownColumn;
  return row === ownRow && (!result.multilabel || column === (ownColumn ^ 1));
}

function shownChanges(shown) {
  const { result, group, selected } = shown;
  const { classes, cells, samples } = result.changes;
  const followsGroup = Boolean(group && samples?.broken.totals.groups && samples.fixed.totals.groups);
  const chosenIn = (list) =>
    range(list.cells.length).filter(
      (index) => touchesSelection(shown, list.cells[index]) && (!followsGroup || group.holds(list, index)),
    );
  const listed = (list) => ({
    entries: chosenIn(list).map((index) => ({ id: list.ids[index], answers: list.mistakes[index] })),
    total: sum(chosenIn(list.totals).map((index) => list.totals.counts[index])),
  });
  return {
    ...result.changes,
    classes: classes.filter(([name]) => selected.subject == null || name === result.names[selected.subject]),
    cells: cells.filter((cell) => touchesSelection(shown, cell)),
    samples: samples && { broken: listed(samples.broken), fixed: listed(samples.fixed), followsGroup },
  };
}
