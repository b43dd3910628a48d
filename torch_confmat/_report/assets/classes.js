// Every class's scores, worst first, to sort and search.

import { h } from "./dom.js";
import { inOrder, noneOf, whatIsMissing } from "./extent.js";
import { amount, scoreText } from "./format.js";
import { growing } from "./lists.js";
import { WHOLE_MATRIX } from "./matrix_window.js";
import { compare, range } from "./numbers.js";
import { nudge, selectClass } from "./view.js";
import { caveat, columnCaveats, controls, link, named, quiet, sideways, table } from "./widgets.js";

const BY_NAME = new Intl.Collator("en", { numeric: true });

export function classesPanel(shown) {
  const { result, view } = shown;
  const columns = [...scoreColumns(shown), ...countColumns(shown)];
  const places = sortedPlaces(shown, columns);
  const heads = [{ key: result.noun }, ...columns].map((column, at) => sortingHead(view, column, at));
  const row = (place) => {
    const pressed = { "aria-pressed": String(place === shown.selected.class) };
    const opening = link(`class-${place}`, selectClass(result.names[place]), named(result.names[place]), pressed);
    return [opening, ...columns.map((column) => column.text(place))];
  };
  const step = result.names.length > WHOLE_MATRIX ? 8 : WHOLE_MATRIX;
  const oninput = (event) => nudge({ search: event.target.value || null });
  const search = h("input", { id: "search", type: "search", class: "grow", value: view.search, oninput });
  return [
    h("h2", null, `The ${result.nouns}`, view.sort == null && inOrder(shown.classExtent)),
    result.names.length > 10 && controls("search-controls", h("label", { class: "grow" }, "Search", search)),
    whatIsMissing(shown.classExtent, result.nouns, view.sort == null && !view.search ? "worst" : "ones you want"),
    places.length === 0 && quiet(`Names that match: ${noneOf(shown.classExtent)}.`),
    growing(
      "class-list",
      places,
      step,
      (some) => some.length > 0 && sideways("class-table", table(heads, some.map(row))),
    ),
    caveat(shown, shown.follows),
    columnCaveats(shown),
    marksExplained(shown.columns, places),
  ];
}

function scoreColumns({ columns }) {
  return columns.map(({ key, values, starred }) => ({
    key,
    value: (place) => values[place],
    text: (place) => scoreText(values[place]) + (starred.has(place) ? "*" : ""),
  }));
}

/** What a class's false negatives and false positives are called. For entities, "missed" is only one kind. */
export function errorNames({ kind }) {
  return kind === "multilabel" || kind === "entities"
    ? ["false negatives", "false positives"]
    : ["missed", "false alarms"];
}

function countColumns({ result, counts }) {
  const [missed, alarms] = errorNames(result);
  const column = (key, value) => ({ key, value, text: (place) => amount(value(place)), largestFirst: true });
  return [
    column("support", (place) => counts.support(place)),
    column(missed, (place) => counts.classes[place].fn),
    column(alarms, (place) => counts.classes[place].fp),
    column("errors", (place) => counts.classes[place].fn + counts.classes[place].fp),
  ];
}

function searchable(text) {
  const withoutAccents = text.normalize("NFKD").replace(/\p{M}/gu, "");
  return withoutAccents.toLowerCase().replace(/[\s_-]+/g, " ");
}

function sortedPlaces({ result, counts, view }, columns) {
  const words = searchable(view.search ?? "")
    .split(" ")
    .filter(Boolean);
  const matches = (place) => words.every((word) => searchable(result.names[place]).includes(word));
  const all = [...new Set([...counts.worst, ...range(result.names.length)])];
  const places = all.filter((place) => !(result.hasNoneClass && place === result.ignored) && matches(place));
  if (view.sort === result.noun) {
    const sign = view.down === "1" ? -1 : 1;
    return places.sort((a, b) => sign * BY_NAME.compare(result.names[a], result.names[b]));
  }
  const value = columns.find(({ key }) => key === view.sort)?.value;
  return value ? places.sort((a, b) => compare(value(a), value(b), view.down === "1")) : places;
}

function sortingHead(view, { key, largestFirst }, at) {
  const [isSorted, down] = [key === (view.sort ?? "f1"), view.down === "1"];
  const change = { sort: key, down: (isSorted ? !down : largestFirst) ? "1" : null };
  const direction = isSorted && (down ? "descending" : "ascending");
  return h(
    "th",
    { scope: "col", class: at ? "figure" : "words", "aria-sort": direction },
    link(`sort-${at}`, change, key),
  );
}

function marksExplained(columns, places) {
  const somewhere = (test) => columns.some((column) => places.some((place) => test(column, place)));
  return quiet(
    somewhere(({ starred }, place) => starred.has(place)) && "* 0/0, scored as zero_division says. ",
    somewhere(({ values }, place) => Number.isNaN(values[place])) &&
      "– Not seen, ignored or undefined, and in no average.",
  );
}
