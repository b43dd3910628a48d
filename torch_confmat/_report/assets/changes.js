// What changed since the earlier result: scores, classes, cells and samples.

import { h } from "./dom.js";
import { noneOf, whatIsMissing } from "./extent.js";
import { isClearChange } from "./findings.js";
import { amount, between, plural, scoreText, signed } from "./format.js";
import { growing } from "./lists.js";
import { sampleList } from "./mistakes.js";
import { asNumber } from "./numbers.js";
import { selectCell, selectClass } from "./view.js";
import { arrow, caveat, cellTitle, link, named, quiet, sideways, table } from "./widgets.js";

const SIDES = ["before", "after", "change"];

export function changesPanel(shown) {
  const { changes } = shown;
  if (!changes) return null;
  return [
    h("h2", null, "What changed"),
    caveat(shown, {}, "These tables are"),
    sideways("changed-scores", table(["score", ...SIDES, "95% interval", "p"], changes.scores.map(changedScore))),
    shown.selected.subject != null && h("p", { class: "caveat" }, `These scores are for all ${shown.result.nouns}.`),
    quiet(changes.notes.join(" ")),
    shown.selected.subject != null && h("p", { id: "changes-of" }, "From here on, only ", selectionName(shown), ":"),
    h(
      "div",
      { class: "halves" },
      shown.selected.subject == null ? changedClasses(shown) : changeOfSubject(shown),
      changedCells(shown, "grew", "Confusions that grew"),
      changedCells(shown, "shrank", "Confusions that shrank"),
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

/** To a right cell belong the samples that left it. */
function selectionName({ result, selected }) {
  if (selected.cell == null) return ["what involves ", named(result.names[selected.class])];
  if (result.isWrong(selected.cell)) return cellTitle(result, selected.cell);
  return ["the errors that leave ", cellTitle(result, selected.cell)];
}

function changeList(shown, id, heads, draw) {
  const { rows, extent } = shown.changes[id];
  const scope = shown.selected.subject == null ? "" : " in the selection";
  if (rows.length === 0) return h("div", null, quiet(`${heads[0]}${scope}: ${noneOf(extent)}.`));
  const list = growing(id, rows, 5, (some) => sideways(null, table(heads, some.map(draw))));
  return h("div", null, list, whatIsMissing(extent, "changes", "largest"));
}

function changedClasses(shown) {
  const { result } = shown;
  const list = (id, title) =>
    changeList(shown, id, [title, ...SIDES], ([name, before, after, change], index) => {
      const text = result.places.has(name) ? link(`${id}-${index}`, selectClass(name), named(name)) : named(name);
      return [text, scoreText(before), scoreText(after), signed(change)];
    });
  return [list("lost", "F1 fell"), list("gained", "F1 rose")];
}

function changeOfSubject({ result, selected, changes }) {
  const name = result.names[selected.subject];
  const [row] = [...changes.lost.rows, ...changes.gained.rows];
  const sentence = (...text) => h("p", { id: "own-change", class: "wide" }, "The F1 of ", named(name), text);
  if (row) return sentence(` went from ${scoreText(row[1])} to ${scoreText(row[2])} (${signed(row[3])}).`);
  if (changes.newClasses.includes(name)) return sentence(` has no earlier value, since that ${result.noun} is new.`);
  if (changes.lost.extent.whole && changes.gained.extent.whole)
    return sentence(" is as it was, or has no value on one side.");
  return sentence(" is not among the largest changes, which are all that this page holds.");
}

/** Where a class's size has changed, the change is from the scaled count, so that has a column. */
function changedCells(shown, id, title) {
  const isScaled = shown.changes[id].rows.some(([, , before, scaled]) => before !== scaled);
  const heads = [title, "before", ...(isScaled ? ["scaled"] : []), "after", "change"];
  return changeList(shown, id, heads, ([row, column, before, scaled, after, change, ...names], index) => {
    const cell = row * shown.result.width + column;
    const text = names.length
      ? arrow(...names)
      : link(`${id}-${index}`, selectCell(shown, cell), arrow(...shown.result.answersOf(cell)));
    return [text, amount(before), ...(isScaled ? [amount(scaled)] : []), amount(after), signed(change, amount)];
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
