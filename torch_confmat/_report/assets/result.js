// A frame of data from Python, with the lookups that do not depend on the view. Each is parsed when first needed.
// A cell is row * width + column, by the classes' places in `names`. A multilabel row is a label's four outcomes.

import { Counts, remainder } from "./counts.js";
import { asFinite, asShare } from "./numbers.js";
import { Ladders, Rows } from "./thresholds.js";

export const OUTCOMES = ["true negatives", "false positives", "false negatives", "true positives"];
const parsedScripts = new Map();

function parsedScript(id, read = (data) => data) {
  const script = document.getElementById(id);
  if (script && !parsedScripts.has(id)) parsedScripts.set(id, read(JSON.parse(script.textContent)));
  return parsedScripts.get(id);
}

/** A class's TP, FP, FN and TN in an evaluation that has no frame on the page. */
export function outcomesIn(id, name) {
  const sums = parsedScript(`sums-${id}`);
  const places = sums && parsedScript(`names-${sums.names}`, (names) => new Map(names.map((each, at) => [each, at])));
  const place = places?.get(name);
  if (place == null) return undefined;
  const [tp, fp, fn] = [sums.tp[place], sums.fp[place], sums.fn[place]];
  return { tp, fp, fn, tn: sums.tn?.[place] ?? remainder(sums.total, [tp, fp, fn]) };
}

export function resultOf(id) {
  return parsedScript(`frame-${id}`, (frame) => new Result(frame));
}

class Result {
  constructor(frame) {
    Object.assign(this, frame);
    this.multilabel = this.kind === "multilabel";
    this.yesOrNo = this.multilabel || this.kind === "binary";
    this.independent = !this.weighted && !this.wideRows;
    this.noun = { multilabel: "label", entities: "type" }[this.kind] ?? "class";
    this.nouns = this.noun === "class" ? "classes" : `${this.noun}s`;
    this.width = this.multilabel ? 4 : this.names.length;
    this.labelCount = this.multilabel ? this.names.length : 1;
    this.places = new Map(this.names.map((name, place) => [name, place]));
    this.counts = Counts.read(this, frame.counts, frame.empty);
    this.ladders = frame.ladders && new Ladders(frame.ladders);
    this.rows = frame.rows && new Rows(frame.rows, this.ladders);
    this.groupings = frame.groupings.map((grouping, place) => ({
      ...grouping,
      place,
      groups: grouping.groups.map((group, at) => new Group(this, group, place, at)),
    }));
  }

  split(cell) {
    return [Math.floor(cell / this.width), cell % this.width];
  }

  isWrong(cell) {
    const [row, column] = this.split(cell);
    return this.multilabel ? column === 1 || column === 2 : row !== column;
  }

  classesOf(cell) {
    return this.split(cell).slice(0, this.multilabel ? 1 : 2);
  }

  /** A view names its cell, so that it carries over to another epoch or stage. */
  keysOf(cell) {
    const [row, column] = this.split(cell);
    return { actual: this.names[row], predicted: (this.multilabel ? OUTCOMES : this.names)[column] };
  }

  cellOf({ actual, predicted }) {
    const row = this.places.get(actual);
    const column = this.multilabel ? OUTCOMES.indexOf(predicted) : this.places.get(predicted);
    return row >= 0 && column >= 0 ? row * this.width + column : undefined;
  }

  /** The actual and the predicted answer, as Python names them. */
  answersOf(cell) {
    const [row, column] = this.split(cell);
    if (!this.multilabel) return [this.names[row], this.names[column]];
    return [column & 2, column & 1].map((yes) => (yes ? this.names[row] : `not ${this.names[row]}`));
  }

  groupOf({ grouping, group }) {
    return this.groupings.find(({ name }) => name === grouping)?.groups.find(({ key }) => key === group);
  }

  /** A threshold as typed or as in the URL, or NaN. */
  asThreshold(text) {
    return this.ladders?.span ? asFinite(text) : asShare(text);
  }

  countedThreshold(label) {
    return this.threshold?.[this.threshold.length === 1 ? 0 : label];
  }
}

class Group {
  constructor(result, data, groupingPlace, place) {
    Object.assign(this, data, { result, groupingPlace, place });
  }

  /** Undefined if the page had no room for its cells. */
  get counts() {
    this.knownCounts ??= this.cells && Counts.read(this.result, this.cells, this.result.emptyInGroups);
    return this.knownCounts;
  }

  /** Whether it holds entry `index` of a list that gives `groups`, the places of each entry's groups. */
  holds(list, index) {
    return list.groups[this.groupingPlace][index] === this.place;
  }
}
