// What changed since the earlier result: scores, classes, cells and samples.

import { h } from "./dom.js";
import { isClearChange } from "./findings.js";
import { amount, between, plural, scoreText, signed } from "./format.js";
import { sampleList } from "./mistakes.js";
import { asNumber } from "./numbers.js";
import { selectCell, selectClass } from "./view.js";
import { arrow, caveat, growing, link, named, quiet, sideways, table } from "./widgets.js";

const SIDES = ["before", "after", "change"];

export function changesPanel(shown) {
  const { changes } = shown;
  if (!changes) return null;
  const [fell, rose] = [-1, 1].map((sign) => (row) => Math.sign(asNumber(row.at(-1))) === sign);
  return [
    h("h2", null, "What changed"),
    caveat(shown, {}, "These tables are"),
    sideways("changed-scores", table(["score", ...SIDES, "95% interval", "p"], changes.scores.map(changedScore))),
    quiet(changes.notes.join(" ")),
    h(
      "div",
      { class: "halves" },
      changedClasses(shown, "lost", "F1 fell", changes.classes.filter(fell)),
      changedClasses(shown, "gained", "F1 rose", changes.classes.filter(rose)),
      changedCells(shown, "grew", "Confusions that grew", changes.cells.filter(rose)),
      changedCells(shown, "shrank", "Confusions that shrank", changes.cells.filter(fell)),
    ),
    quiet("These lists go by size alone. Some of their entries may be chance."),
    changes.samples && changedSamples(shown, changes.samples),
  ];
}

function changedScore(score) {
  const better = asNumber(score.change) > 0 === score.higherIsBetter;
  const verdict = isClearChange(score) && h("strong", null, better ? " better" : " worse");
  const p = score.p == null ? "–" : score.p.toFixed(3).replace("0.000", "<0.001");
  const name = [score.key, score.about && h("span", { class: "quiet" }, ` ${score.about}`), verdict];
  return [
    name,
    scoreText(score.before),
    scoreText(score.after),
    signed(score.change),
    between(score.interval, signed),
    p,
  ];
}

function changeList(id, title, rows, complete, draw) {
  const none = complete ? "none" : "none among the largest changes, which are all that this page holds";
  if (rows.length === 0) return h("div", null, quiet(`${title}: ${none}.`));
  return growing(id, rows, 5, (some) => sideways(null, table([title, ...SIDES], some.map(draw))));
}

function changedClasses({ result, changes }, id, title, rows) {
  return changeList(id, title, rows, changes.allClasses, ([name, before, after, change], index) => {
    const text = result.places.has(name) ? link(`${id}-${index}`, selectClass(name), named(name)) : named(name);
    return [text, scoreText(before), scoreText(after), signed(change)];
  });
}

function changedCells(shown, id, title, rows) {
  return changeList(id, title, rows, shown.changes.allCells, ([row, column, before, after, change], index) => {
    const cell = row * shown.result.width + column;
    const opening = link(`${id}-${index}`, selectCell(shown, cell), arrow(...shown.result.answersOf(cell)));
    return [opening, amount(before), amount(after), signed(change, amount)];
  });
}

function changedSamples(shown, { broken, fixed, followsGroup }) {
  const noun = shown.result.multilabel ? "decision" : "sample";
  const list = (id, { entries, total }, what, head) => [
    h("h3", null, `${plural(total, noun)} ${what}`),
    quiet(entries.length < total && `This page lists ${amount(entries.length)} of ${amount(total)}.`),
    sampleList(shown.result, id, entries, head, ({ answers }) => arrow(...answers)),
  ];
  return [
    caveat(shown, { group: followsGroup }, "These samples are"),
    h(
      "div",
      { class: "halves" },
      h("div", null, list("broken", broken, "broken: right before, wrong now", "Mistake now")),
      h("div", null, list("fixed", fixed, "fixed: wrong before, right now", "Mistake before")),
    ),
  ];
}
