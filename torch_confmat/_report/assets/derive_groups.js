// The lines of one grouping under the view: ranked by a score, by one class's score, or by one error.

import { remainder } from "./counts.js";
import { extentOf, WHOLE } from "./extent.js";
import { compare, sum } from "./numbers.js";
import { classInterval, classScore, overallInterval, overallScore } from "./scores.js";
import { countedAt } from "./widgets.js";

export function groupLines(shown, grouping) {
  const { result, thresholds } = shown;
  const allOpen = grouping.groups.every((group) => group.cells);
  const { cell, place } = allOpen ? selectionToFollow(shown, grouping) : {};
  const score = place == null ? grouping.score : scoreOfOneClass(grouping.score);
  const moved = Boolean(thresholds && result.rows && allOpen && score.formula);
  const follows = {
    group: true,
    threshold: moved || (score.anyThreshold && cell == null),
    class: place != null || cell != null,
    cell: cell != null,
  };

  const counts = moved ? result.rows.countsByGroup(grouping, thresholds) : undefined;
  const scored = moved || place != null ? rescored(grouping, counts, score, place) : grouping.groups;
  const ranked = cell == null ? scored : withError(scored, cell);
  const extent = extentOfGroups(shown, grouping, { ranked, moved, place, cell });
  const lines = extent.sure > 0 ? ranked.slice(0, extent.sure) : ranked;
  const mean = scored === grouping.groups ? grouping.mean : meanOf(scored, grouping.count);
  return { ...grouping, score, lines, mean, extent, ofClass: place, ofCell: cell, follows };
}

/** Images and sentences follow an error. Larger groups have every error, so they go by its actual class. */
function selectionToFollow({ result, selected }, grouping) {
  const isError = selected.cell != null && result.isWrong(selected.cell);
  return {
    cell: isError && grouping.ofRows ? selected.cell : undefined,
    place: selected.subject === result.ignored ? undefined : selected.subject,
  };
}

function scoreOfOneClass(score) {
  return score.formula && score.column ? score : { key: "recall", formula: "recall", higherIsBetter: true };
}

/** Worst first. Among equals, those with more errors of the class come first. */
function rescored(grouping, movedCounts, score, place) {
  const lines = grouping.groups.map((group, at) => {
    const { key, size, cells } = group;
    const counts = movedCounts?.[at] ?? group.counts;
    if (place == null) {
      return { key, size, cells, counts, value: overallScore(score, counts), interval: overallInterval(score, counts) };
    }
    const [value, interval] = [classScore, classInterval].map((of) => of(score.formula, counts, place));
    return { key, size: counts.support(place), cells, counts, value, interval };
  });
  const errorsOf = ({ counts }) => (place == null ? 0 : counts.classes[place].fp + counts.classes[place].fn);
  return lines.sort((a, b) => compare(a.value, b.value, !score.higherIsBetter) || errorsOf(b) - errorsOf(a));
}

/** Those that have this error, with the most of it first. */
function withError(lines, cell) {
  const countIn = (line) => line.counts.count(cell);
  return lines.filter((line) => countIn(line) > 0).sort((a, b) => countIn(b) - countIn(a));
}

function meanOf(lines, count) {
  const values = lines.map(({ value }) => value).filter((value) => !Number.isNaN(value));
  return lines.length === count ? { value: sum(values) / values.length, count: values.length } : null;
}

function extentOfGroups({ result }, { groups, count, chosen }, { ranked, moved, place, cell }) {
  if (groups.length === count) return WHOLE;
  if (moved) return extentOf(groups.length, count, 0, `at ${countedAt(result)}`);
  if (cell != null) {
    const elsewhere = remainder(
      result.counts.count(cell),
      ranked.map((line) => line.counts.count(cell)),
    );
    if (elsewhere === 0) return WHOLE;
  }
  let sure = chosen.overall;
  if (place != null) sure = chosen.byClass[place] ?? 0;
  if (cell != null) sure = chosen.byCell[cell] ?? 0;
  const chosenFor = cell == null ? `for other ${result.nouns}` : "for other errors";
  return extentOf(sure || groups.length, count, sure, chosenFor);
}
