// What became of each actual entity and each predicted one, by type. Every line adds up to its last column.

import { remainder } from "./counts.js";
import { h } from "./dom.js";
import { amount } from "./format.js";
import { growing } from "./lists.js";
import { range, sum } from "./numbers.js";
import { selectClass } from "./view.js";
import { caveat, link, named, quiet, sideways, table } from "./widgets.js";

const KINDS_EXPLAINED =
  "Wrong type: the same boundaries, but another type. Wrong boundary: it overlaps an entity of the other side, but " +
  "starts or ends elsewhere. Missed and spurious: it overlaps none.";

const ENTITY_SIDES = [
  { id: "actual", title: "Actual", apart: "missed" },
  { id: "predicted", title: "Predicted", apart: "spurious" },
];

export function entitiesPanel(shown) {
  const { result } = shown;
  if (result.kind !== "entities") return null;
  const types = range(result.names.length).filter((place) => place !== result.ignored);
  const sideTable = ({ id, title }, side) => {
    const heads = [title, ...fatesOf(shown, types[0], side).map(([name]) => name)];
    return entityTable(result, id, heads, types, (place) => fatesOf(shown, place, side).map(([, count]) => count));
  };
  return [
    h("h2", null, "Kinds of error"),
    ENTITY_SIDES.map(sideTable),
    caveat(shown, shown.follows),
    quiet(KINDS_EXPLAINED),
  ];
}

/** What became of one type's actual entities (side 0) or predicted ones (side 1), as names and counts. */
function fatesOf({ result, counts, group }, place, side) {
  const total = side ? counts.predicted(place) : counts.support(place);
  const right = counts.classes[place].tp;
  const unmatched = counts.count(side ? result.ignored * result.width + place : place * result.width + result.ignored);
  // Those of "(none)" are errors whose type was not recorded.
  const isSplit = !group && result.spanErrors?.slice(-3).every((count) => count === 0);
  const alone = isSplit && result.spanErrors[3 * place + 1 + side];
  const kinds = isSplit
    ? [
        ["wrong boundary", remainder(unmatched, [alone])],
        [ENTITY_SIDES[side].apart, alone],
      ]
    : [[`wrong boundary or ${ENTITY_SIDES[side].apart}`, unmatched]];
  return [["right", right], ["wrong type", remainder(total, [right, unmatched])], ...kinds, ["all", total]];
}

/** For the panel of one type, in the words of the table. */
export function errorsOfType(shown, place) {
  return ENTITY_SIDES.map(({ title }, side) => {
    const errors = fatesOf(shown, place, side).slice(1, -1);
    return quiet(`${title}: ${errors.map(([name, count]) => `${amount(count)} ${name}`).join(", ")}.`);
  });
}

function entityTable(result, id, heads, types, figuresOf) {
  const lines = types.map(figuresOf);
  const totals = lines[0].map((_, column) => sum(lines.map((line) => line[column])));
  const rows = types.map((place, at) => {
    const name = result.names[place];
    return [link(`${id}-type-${place}`, selectClass(name), named(name)), ...lines[at].map(amount)];
  });
  const all = [h("strong", null, "all types"), ...totals.map(amount)];
  return growing(`${id}-entities`, [all, ...rows], 20, (some) => sideways(null, table(heads, some)));
}
