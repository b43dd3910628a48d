// The filters in force, each of which can be cleared.

import { h } from "./dom.js";
import { pointName } from "./run.js";
import { go, NO_CELL, noFilters, OWN_THRESHOLD } from "./view.js";
import { arrow, button, cellTitle, link, moveTo, named } from "./widgets.js";

export function filtersPanel(shown) {
  const chips = activeFilters(shown).map(({ text, known, clear }) => {
    const content = [text, !known && " (not on this page)", h("span", { "aria-label": "clear" }, " ×")];
    return button(`clear-${Object.keys(clear)[0]}`, () => go(clear), content, { class: "chip" });
  });
  if (chips.length === 0)
    return h("span", { class: "quiet" }, "No filter. Select anything blue to narrow the page to it.");
  const hasSelection = shown.result?.counts.total > 0;
  return [
    chips,
    chips.length > 1 && link("clear-all", { ...noFilters(shown.view), at: null, stage: null }, "Clear all"),
    hasSelection && button("to-selection", () => moveTo("selection"), "Go to its scores", { class: "link skip" }),
  ];
}

function activeFilters({ run, view, point, result, selected }) {
  const pinned = run.points.find((each) => each.id === view.at);
  const epoch = pinned ? pointName(pinned) : view.at;
  const thresholds = Object.keys(view).filter((key) => key === "threshold" || key.startsWith(OWN_THRESHOLD));
  const cell = selected?.cell == null ? arrow(view.actual, view.predicted) : cellTitle(result, selected.cell);
  const thresholdFilter = (key) => ({
    text: [
      key === "threshold" ? "threshold" : ["threshold of ", named(key.slice(OWN_THRESHOLD.length))],
      `: ${view[key]}`,
    ],
    known: result?.ladders && !Number.isNaN(result.asThreshold(view[key])),
    clear: { [key]: null },
  });
  return [
    view.at != null && { text: epoch, known: view.at === "latest" || pinned?.held, clear: { at: null } },
    view.stage != null && { text: `stage: ${view.stage}`, known: point?.series === view.stage, clear: { stage: null } },
    ...thresholds.map(thresholdFilter),
    view.group != null && {
      text: [named(view.grouping), ": ", named(view.group)],
      known: selected?.group?.counts,
      clear: { group: null, grouping: null },
    },
    view.class != null && {
      text: [`${result?.noun ?? "class"}: `, named(view.class)],
      known: selected?.class != null,
      clear: { class: null, around: null },
    },
    view.actual != null && { text: cell, known: selected?.cell != null, clear: NO_CELL },
  ].filter(Boolean);
}

/** Escape clears the narrowest selection. */
export function narrowestFilter(view) {
  if (view.actual != null) return NO_CELL;
  if (view.class != null) return { class: null };
  return view.group != null && { group: null, grouping: null };
}
