// From the data and the view to what is shown. Filters are applied only here and in derive_groups.js.
//
// Each part says in `follows` whether it heeds the threshold and the group, since the page may lack the data for that.
// Each list says in its `extent` how much of it the page holds.

import { groupLines } from "./derive_groups.js";
import { extentOf, WHOLE } from "./extent.js";
import { asNumber, compare, range, sum } from "./numbers.js";
import { resultOf } from "./result.js";
import { classScore, isZeroOverZero, overallInterval, overallScore } from "./scores.js";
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
    classExtent: extentOfClasses(shown),
    groupings: result.groupings.map((grouping) => groupLines(shown, grouping)),
    mistakes: result.mistakes && listedMistakes(shown),
    curves: result.curves && shownCurves(shown),
    changes: result.changes && shownChanges(shown),
  };
}

/**
 * `at` is an evaluation, "latest", or else the best. The last two are of the `stage`, if one is chosen.
 * For an evaluation that the page has no room for, it gives the nearest.
 */
function openPoint(run, view) {
  const held = run.points.filter((point) => point.held);
  const inSeries = (series) => held.filter((point) => point.series === series);
  const named = run.points.find((point) => point.id === view.at);
  if (named?.held) return named;
  if (named && inSeries(named.series).length > 0) return closestTo(named, inSeries(named.series));
  const staged = inSeries(view.stage);
  const best = inSeries(run.best?.series).find((point) => point.best);
  const ofFit = held.filter((point) => point.training);
  if (view.at === "latest") return staged.at(-1) ?? latestOf(ofFit.length > 0 ? ofFit : held, run.best?.series);
  if (!best) return staged.at(-1) ?? latestOf(held, run.best?.series);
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

/** By epoch, and then by step. Weights of another run are the last resort. */
export function closestTo({ epoch, step }, points) {
  const closer = (a, b) =>
    a.foreign - b.foreign ||
    Math.abs(a.epoch - epoch) - Math.abs(b.epoch - epoch) ||
    Math.abs(a.step - step) - Math.abs(b.step - step);
  return points.reduce((a, b) => (closer(a, b) < 0 ? a : b));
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
    const threshold = result.asThreshold(Number.isNaN(result.asThreshold(own)) ? view.threshold : own);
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

function extentOfClasses({ result, view, follows }) {
  const isAsChosen = view.sort == null && !view.search && !follows.threshold;
  const sure = isAsChosen ? result.worstClassesHeld : 0;
  return extentOf(result.names.length, result.classCount, sure, "as the worst and most confused");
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
  const movedBy = (sign, rows, change, isSelected) => {
    const held = rows.filter((row) => Math.sign(asNumber(row[change])) === sign);
    const extent = held.length < result.changes.mostListed ? WHOLE : extentOf(held.length, null, held.length);
    return { rows: held.filter(isSelected), extent };
  };
  const isSubject = ([name]) => selected.subject == null || name === result.names[selected.subject];
  const isTouched = (cell) => touchesSelection(shown, cell);
  return {
    ...result.changes,
    lost: movedBy(-1, classes, 3, isSubject),
    gained: movedBy(1, classes, 3, isSubject),
    grew: movedBy(1, cells, 5, isTouched),
    shrank: movedBy(-1, cells, 5, isTouched),
    samples: samples && { broken: listed(samples.broken), fixed: listed(samples.fixed), followsGroup },
  };
}
