// How good is it: the scores that were asked for.

import { h } from "./dom.js";
import { amount, between, scoreText, thresholdText } from "./format.js";
import { testsOf } from "./gaps.js";
import { asNumber } from "./numbers.js";
import { pointName } from "./run.js";
import { countedAt, named, unfiltered } from "./widgets.js";

const NOTHING_COUNTED =
  "Nothing has been counted, so there are no scores. Check that batches reach the metric, and its mask and ignore_index.";

export function headlinePanel(shown) {
  const { result, point } = shown;
  const description = h(
    "p",
    { id: "description" },
    point && h("strong", null, `${pointName(point)}. `),
    whatIsShown(shown),
  );
  if (result.counts.total === 0) return [description, h("p", null, NOTHING_COUNTED)];
  return [
    description,
    h(
      "div",
      { class: "cards" },
      shown.headline.map((score) => scoreCard(shown, score)),
    ),
  ];
}

function whatIsShown({ result, view, group, thresholds, follows }) {
  const size = group && `${amount(group.size)} ${result.weighted ? "by weight" : result.unit}`;
  const data = group ? [named(view.grouping), " ", named(view.group), `: ${size}`] : result.description;
  if (!follows.threshold) return [data, result.threshold && `, at ${countedAt(result)}`];
  const distinct = [...new Set(thresholds)];
  return [data, distinct.length === 1 ? `, at threshold ${thresholdText(distinct[0])}` : ", at the thresholds chosen"];
}

function scoreCard(shown, { key, about, value, interval, follows }) {
  const below = Number.isNaN(asNumber(value)) ? "nothing to score" : "no interval";
  const instead = unfiltered(shown, follows);
  const isFiltered = shown.asked.group || shown.asked.threshold;
  const tests = isFiltered ? [] : testsOf(shown.run, shown.point).filter((test) => key in test.scores);
  return h(
    "div",
    { class: "card" },
    h("div", null, key, about && h("span", { class: "quiet" }, ` ${about}`)),
    h("div", { class: "big" }, scoreText(value)),
    h("div", { class: "quiet" }, interval ? `95%: ${between(interval)}` : below),
    instead && h("div", { class: "caveat" }, instead),
    tests.map((test) =>
      h("div", { class: "beside" }, `${test.series}: `, h("strong", null, scoreText(test.scores[key]))),
    ),
  );
}

export function notesPanel({ result }) {
  const items = result.notes.map((note) => h("li", null, note));
  return items.length > 0 && h("ul", { class: "quiet" }, items);
}
