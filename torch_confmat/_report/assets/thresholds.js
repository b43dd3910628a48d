// Counts at any threshold. A score is positive if it is strictly greater, as in the metric.

import { range, unpacked } from "./numbers.js";

/** Each gives its score from TN, FP, FN and TP. Recall falls with the threshold, and the others rise. */
export const FLOORS = {
  recall: ([, , fn, tp]) => tp / (tp + fn),
  precision: ([, fp, , tp]) => tp / (tp + fp),
  specificity: ([tn, fp]) => tn / (tn + fp),
};

function runningTotals(values) {
  const totals = [0];
  for (const value of values) totals.push(totals.at(-1) + value);
  return totals;
}

/** Each label's scores, from the lowest level up. Split n leaves the n lowest levels negative. */
export class Ladders {
  /** Only raw scores have a `span`. Other thresholds run from 0 to 1. */
  constructor({ logits, span, slider, stops, labels }) {
    this.logits = logits;
    this.span = span;
    this.slider = slider;
    this.stops = stops;
    this.labels = labels.map(({ tops, negatives, positives }) => ({
      tops: unpacked(tops),
      negativesBelow: runningTotals(negatives),
      positivesBelow: runningTotals(positives),
    }));
  }

  /** The threshold itself, unless the page holds only some. */
  nearest(threshold) {
    const distance = (stop) => Math.abs(stop - threshold);
    return this.stops?.reduce((best, stop) => (distance(stop) < distance(best) ? stop : best)) ?? threshold;
  }

  /** In the units of the scores. */
  cutOf(threshold) {
    if (this.span) return threshold;
    if (threshold === 1) return Number.POSITIVE_INFINITY;
    return this.logits ? Math.log(threshold / (1 - threshold)) : threshold;
  }

  splitAt(label, threshold) {
    const { tops } = this.labels[label];
    const cut = this.cutOf(threshold);
    let [low, high] = [0, tops.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (tops[middle] <= cut) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  outcomesOfSplit(label, split) {
    const { negativesBelow, positivesBelow } = this.labels[label];
    const [tn, fn] = [negativesBelow[split], positivesBelow[split]];
    return [tn, negativesBelow.at(-1) - tn, fn, positivesBelow.at(-1) - fn];
  }

  outcomesAt(label, threshold) {
    return this.outcomesOfSplit(label, this.splitAt(label, threshold));
  }

  /** The threshold that just reaches the floor, or undefined. */
  reaching(label, score, floor) {
    const meets = (outcomes) => FLOORS[score](outcomes) >= floor - 1e-12;
    const find = score === "recall" ? "findLast" : "find";
    if (this.stops) return this.stops[find]((stop) => meets(this.outcomesAt(label, stop)));
    // No threshold makes a split above a probability of 1, or between logits whose probabilities are the same float.
    const isUsable = (split) =>
      meets(this.outcomesOfSplit(label, split)) && this.shortestThreshold(label, split) != null;
    const split = range(this.labels[label].tops.length + 1)[find](isUsable);
    return split == null ? undefined : this.shortestThreshold(label, split);
  }

  /** With four digits, or as many more as it takes to make this split. */
  shortestThreshold(label, split) {
    const { tops } = this.labels[label];
    const [least, most] = this.span ?? [0, 1];
    const inRange = (score) => Math.min(most, Math.max(least, this.logits ? 1 / (1 + Math.exp(-score)) : score));
    const below = split === 0 ? least : inRange(tops[split - 1]);
    const above = split === tops.length ? most : inRange(tops[split]);
    const candidates = range(14).map((more) => Number(((below + above) / 2).toPrecision(4 + more)));
    return [...candidates, below].find((threshold) => this.splitAt(label, threshold) === split);
  }
}

/** The kept samples with their scores. With these, groups and mistakes follow a threshold too. */
export class Rows {
  constructor({ ids, scores, truths, weights, groups }, ladders) {
    Object.assign(this, { ids, truths, weights, groups, ladders });
    this.scores = unpacked(scores);
  }

  /** Calls `visit(row, cell, weight, margin)` for each decision of a label that has a threshold. */
  decide(thresholds, visit) {
    thresholds.forEach((threshold, label) => {
      if (threshold == null) return;
      const cut = this.ladders.cutOf(threshold);
      for (let row = 0; row < this.ids.length; row += 1) {
        const at = row * thresholds.length + label;
        const weight = this.weights?.[at] ?? 1;
        if (this.truths[at] === "-" || weight === 0) continue;
        const outcome = (this.truths[at] === "1" ? 2 : 0) + (this.scores[at] > cut ? 1 : 0);
        visit(row, 4 * label + outcome, weight, Math.abs(this.scores[at] - cut));
      }
    });
  }

  /** The counts of each of a grouping's groups, or undefined for one that cannot be opened. */
  countsByGroup(grouping, thresholds) {
    const tables = grouping.groups.map(() => new Float64Array(4 * thresholds.length));
    const placeOfRow = this.groups[grouping.place];
    this.decide(thresholds, (row, cell, weight) => {
      if (placeOfRow[row] >= 0) tables[placeOfRow[row]][cell] += weight;
    });
    return grouping.groups.map((group) => {
      const outcomesOf = (label) => tables[group.place].subarray(4 * label, 4 * label + 4);
      return group.counts?.withOutcomes((label) => (thresholds[label] == null ? null : outcomesOf(label)));
    });
  }
}
