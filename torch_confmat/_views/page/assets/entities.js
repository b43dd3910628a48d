// What became of each actual entity and each predicted one, by type. Every line adds up to its last column.

import { remainder } from "./counts.js";
import { h } from "./dom.js";
import { amount } from "./format.js";
import { range, sum } from "./numbers.js";
import { selectClass } from "./view.js";
import { caveat, growing, link, named, quiet, sideways, table } from "./widgets.js";

const KINDS_EXPLAINED =
  "Wrong type: the same boundaries, but another type. Wrong boundary: it overlaps an entity of the other side, but " +
  "starts or ends elsewhere. Missed and spurious: it overlaps none.";

export function entitiesPanel(shown) {
  const { result, counts, group } = shown;
  if (result.kind !== "entities") return null;
  // Those of "(none)" are errors whose type was not recorded.
  const isSplit = !group && result.spanErrors?.slice(-3).every((count) => count === 0);
  const types = range(result.names.length).filter((place) => place !== result.ignored);
  const side = (id, title, apart, at, totalOf, cellOf) => {
    const kinds = isSplit ? ["wrong boundary", apart] : [`wrong boundary or ${apart}`];
    const figuresOf = (place) => {
      const [right, unmatched] = [counts.classes[place].tp, counts.count(cellOf(place))];
      const alone = isSplit ? result.spanErrors[3 * place + at] : 0;
      const split = isSplit ? [remainder(unmatched, [alone]), alone] : [unmatched];
      return [right, remainder(totalOf(place), [right, unmatched]), ...split, totalOf(place)];
    };
    return entityTable(result, id, [title, "right", "wrong type", ...kinds, "all"], types, figuresOf);
  };
  return [
    h("h2", null, "Kinds of error"),
    side(
      "actual",
      "Actual",
      "missed",
      1,
      (place) => counts.support(place),
      (place) => place * result.width + result.ignored,
    ),
    side(
      "predicted",
      "Predicted",
      "spurious",
      2,
      (place) => counts.predicted(place),
      (place) => result.ignored * result.width + place,
    ),
    caveat(shown, shown.follows),
    quiet(KINDS_EXPLAINED),
  ];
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
