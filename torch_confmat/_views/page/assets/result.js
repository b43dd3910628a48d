// A frame of data, with the lookups that the sections share. Each is parsed when it is first needed.

const OUTCOMES = ["true negatives", "false positives", "false negatives", "true positives"];
const results = new Map();

function resultOf(id) {
  const script = document.getElementById(`frame-${id}`);
  if (script && !results.has(id)) results.set(id, new Result(JSON.parse(script.textContent)));
  return results.get(id);
}

class Result {
  constructor(frame) {
    Object.assign(this, frame);
    this.multilabel = this.kind === "multilabel";
    this.yesOrNo = this.multilabel || this.kind === "binary";
    this.noun = { multilabel: "label", entities: "type" }[this.kind] ?? "class";
    this.width = this.multilabel ? 4 : this.names.length;
    this.places = new Map(this.names.map((name, place) => [name, place]));
    let cell = 0;
    this.cells = new Map(this.gaps.map((gap, index) => [(cell += gap), this.counts[index]]));
  }

  count(cell) { return this.cells.get(cell) ?? 0; }
  split(cell) { return [Math.floor(cell / this.width), cell % this.width]; }
  support(place) { return this.hits[place] + this.misses[place]; }
  predicted(place) { return this.hits[place] + this.alarms[place]; }
  wrong(cell) { return this.yesOrNo ? (cell % 4) % 3 !== 0 : cell % (this.width + 1) !== 0; }

  // Of all that were actually what this cell's were.
  share(cell, count = (each) => this.count(each)) {
    return count(cell) / (this.yesOrNo ? count(cell) + count(cell ^ 1) : this.support(this.split(cell)[0]));
  }

  // Every confusion, from the largest down.
  get confusions() {
    return (this.ranked ??= [...this.cells.keys()].filter((cell) => this.wrong(cell)).sort((a, b) => this.count(b) - this.count(a)));
  }

  title(cell) {
    const [row, column] = this.split(cell);
    if (this.multilabel) return [named(this.names[row]), `: ${OUTCOMES[column]}`];
    return this.yesOrNo ? [OUTCOMES[cell]] : [named(this.names[row]), " → ", named(this.names[column])];
  }

  // Selections go by name, so that they carry over to another epoch or stage.
  selecting(cell) {
    const [row, column] = this.split(cell);
    return { actual: this.names[row], predicted: this.multilabel ? OUTCOMES[column] : this.names[column] };
  }

  get selectedClass() { return this.places.get(view.class); }

  get selectedCell() {
    const row = this.places.get(view.actual);
    const column = this.multilabel ? OUTCOMES.indexOf(view.predicted) : this.places.get(view.predicted);
    return row >= 0 && column >= 0 ? row * this.width + column : undefined;
  }

  // TN, FP, FN and TP for each label, if the slider has moved the threshold.
  get moved() { return this.ladder?.cells[this.ladder.thresholds.indexOf(Number(view.threshold ?? NaN))]; }
}
