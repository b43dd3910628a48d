// A matrix as the page shows it: of all the data or of one group, at any threshold.

import { divide, range, sum } from "./numbers.js";

export class Counts {
  /**
   * `cells` maps each cell to its count. Where the page lacks some cells, `given` has the true sums.
   * `empty` is Python's `Policy.empty`, the rule for a class that a group lacks.
   */
  constructor(result, cells, empty, given = {}) {
    this.result = result;
    this.cells = cells;
    this.empty = empty;
    this.complete = !given.sums;
    this.total = given.total ?? sum([...cells.values()]);
    this.classes = given.sums ? sumsByClass(given.sums) : this.addUp();
    this.errors = given.errors ?? sum(this.classes.map(({ fp, fn }) => (result.multilabel ? fp + fn : fn)));
  }

  /** Enough to score the class at `place`. */
  static ofOneClass(result, place, outcomes) {
    const counts = new Counts(result, new Map(), result.empty, { sums: { tp: [] } });
    counts.classes[place] = outcomes;
    return counts;
  }

  static read(result, data, empty) {
    const cells = new Map();
    let cell = 0;
    data.gaps.forEach((gap, index) => {
      cell += gap;
      cells.set(cell, data.values[index]);
    });
    return new Counts(result, cells, empty, data);
  }

  /** With some labels' TN, FP, FN and TP replaced. `outcomesOf` gives null for the others. */
  withOutcomes(outcomesOf) {
    const cells = new Map(this.cells);
    for (const label of range(this.result.labelCount)) {
      outcomesOf(label)?.forEach((count, outcome) => {
        cells.set(4 * label + outcome, count);
      });
    }
    return new Counts(this.result, cells, this.empty);
  }

  /** Each class against the rest. */
  addUp() {
    if (this.result.multilabel) {
      return this.result.names.map((_, label) => {
        const [tn, fp, fn, tp] = range(4).map((outcome) => this.count(4 * label + outcome));
        return { tp, fp, fn, tn };
      });
    }
    const classes = this.result.names.map(() => ({ tp: 0, fp: 0, fn: 0, tn: 0 }));
    for (const [cell, count] of this.cells) {
      const [actual, predicted] = this.result.split(cell);
      if (actual === predicted) {
        classes[actual].tp += count;
      } else {
        classes[actual].fn += count;
        classes[predicted].fp += count;
      }
    }
    for (const own of classes) own.tn = remainder(this.total, [own.tp, own.fp, own.fn]);
    return classes;
  }

  count(cell) {
    return this.cells.get(cell) ?? 0;
  }

  /** Whether the page knows this cell's count. One that it lacks is 0 if its row or column has nothing left over. */
  knows(cell) {
    if (this.complete || this.cells.has(cell)) return true;
    const [row, column] = this.result.split(cell);
    if (this.result.multilabel) return this.classes[row][["tn", "fp", "fn", "tp"][column]] === 0;
    if (row === column) return this.classes[row].tp === 0;
    const heldIn = (side, place) =>
      this.confusions.filter((each) => this.result.split(each)[side] === place).map((each) => this.count(each));
    return !remainder(this.classes[row].fn, heldIn(0, row)) || !remainder(this.classes[column].fp, heldIn(1, column));
  }

  support(place) {
    return this.classes[place].tp + this.classes[place].fn;
  }

  predicted(place) {
    return this.classes[place].tp + this.classes[place].fp;
  }

  /** The other cell of a yes-or-no row differs in the last bit, and that of its column in the bit before. */
  shareOfActual(cell) {
    const [row] = this.result.split(cell);
    return this.count(cell) / (this.result.yesOrNo ? this.count(cell) + this.count(cell ^ 1) : this.support(row));
  }

  shareOfPredicted(cell) {
    const [, column] = this.result.split(cell);
    return this.count(cell) / (this.result.yesOrNo ? this.count(cell) + this.count(cell ^ 2) : this.predicted(column));
  }

  isSeen(place) {
    const { tp, fp, fn, tn } = this.classes[place];
    const others = this.empty === "no target" ? 0 : fp + (this.result.yesOrNo ? tn : 0);
    return place !== this.result.ignored && tp + fn + others > 0;
  }

  /** Every wrong cell, from the largest down. */
  get confusions() {
    if (!this.knownConfusions) {
      const wrong = [...this.cells.keys()].filter((cell) => this.result.isWrong(cell) && this.count(cell) > 0);
      this.knownConfusions = wrong.sort((a, b) => this.count(b) - this.count(a) || a - b);
    }
    return this.knownConfusions;
  }

  /** The seen classes as the printed table has them: lowest F1, most errors, most misses. A 0/0 has nothing to fix. */
  get worst() {
    if (!this.knownWorst) {
      const errors = this.classes.map(({ fp, fn }) => fp + fn);
      const f1 = this.classes.map(({ tp }, place) => divide(2 * tp, 2 * tp + errors[place], 2));
      const seen = range(f1.length).filter((place) => this.isSeen(place));
      const misses = (place) => this.classes[place].fn;
      this.knownWorst = seen.sort((a, b) => f1[a] - f1[b] || errors[b] - errors[a] || misses(b) - misses(a));
    }
    return this.knownWorst;
  }
}

/** What is left of `total`. Weighted sums differ in their last digits, which is not taken for anything. */
export function remainder(total, parts) {
  const left = total - sum(parts);
  return left > 1e-11 * total ? left : 0;
}

function sumsByClass({ tp, fp, fn, tn }) {
  return tp.map((_, place) => ({ tp: tp[place], fp: fp[place], fn: fn[place], tn: tn[place] }));
}
