// Draws the page: `shown = derive(data, view)`, and every panel is a function of `shown`.

import { changesPanel } from "./changes.js";
import { classesPanel } from "./classes.js";
import { curvesPanel } from "./curves.js";
import { derive } from "./derive.js";
import { h, patch } from "./dom.js";
import { entitiesPanel } from "./entities.js";
import { filtersPanel, narrowestFilter } from "./filters.js";
import { findingsPanel } from "./findings.js";
import { groupsPanel } from "./groups.js";
import { headlinePanel, notesPanel } from "./headline.js";
import {
  aside,
  keepClearOfSheet,
  markCutOff,
  rememberPlace,
  revealCell,
  revealSamples,
  revealSelection,
  revealSortedColumn,
} from "./in_sight.js";
import { matrixPanel } from "./matrix.js";
import { WHOLE_MATRIX } from "./matrix_window.js";
import { mistakesPanel } from "./mistakes.js";
import { watchPresses } from "./press.js";
import { runPanel } from "./run.js";
import { selectionPanel } from "./selection.js";
import { thresholdPanel } from "./slider.js";
import { getView, go, IN_NOTEBOOK, passing, readUrl } from "./view.js";

const withResult = (panel) => (shown) => shown.result && panel(shown);
const withCounts = (panel) => (shown) => shown.result?.counts.total > 0 && panel(shown);

/** By the id of the element that each fills. */
const PANELS = {
  filters: filtersPanel,
  run: runPanel,
  headline: withResult(headlinePanel),
  findings: withCounts(findingsPanel),
  changes: withCounts(changesPanel),
  threshold: withCounts(thresholdPanel),
  matrix: withCounts(matrixPanel),
  curves: withCounts(curvesPanel),
  entities: withCounts(entitiesPanel),
  groups: withCounts(groupsPanel),
  classes: withCounts(classesPanel),
  notes: withResult(notesPanel),
  selection: withCounts(selectionPanel),
  mistakes: withCounts(mistakesPanel),
};

const runData = JSON.parse(document.getElementById("run-data").textContent);
let nowShown;

function drawPanel(id) {
  const element = document.getElementById(id);
  patch(element, h("div", null, PANELS[id](nowShown)).children);
  element.hidden = !element.hasChildNodes();
}

function drawPage() {
  const before = nowShown;
  const focused = document.activeElement;
  const itsPanel = focused?.closest("section, nav");
  const restorePlace = rememberPlace(focused);

  nowShown = derive(runData, getView());
  passing.complaint = "";
  keepOnly(passing.pointed, (id) => id === focused?.id);
  for (const id of Object.keys(PANELS)) drawPanel(id);
  keepOnly(passing.opened, (id) => document.getElementById(id));
  aside.toggleAttribute("data-selected", Boolean(narrowestFilter(nowShown.view)));
  revealCell();
  if (before && before.view.sort !== nowShown.view.sort) revealSortedColumn();
  markCutOff();

  if (itsPanel && !focused.isConnected)
    (document.getElementById(focused.id) ?? itsPanel).focus({ preventScroll: true });
  restorePlace();
  if (!aside.contains(itsPanel)) {
    revealSelection(before?.view ?? {}, nowShown.view);
    keepClearOfSheet(document.activeElement);
  } else if (itsPanel.id === "selection" && nowShown.selected?.cell !== before.selected?.cell) {
    revealSamples();
  }
}

function keepOnly(map, isKept) {
  for (const key of [...map.keys()]) if (!isKept(key)) map.delete(key);
}

function start() {
  document.documentElement.toggleAttribute("data-notebook", IN_NOTEBOOK);
  readUrl();
  drawPage();
  // Of many classes, the worst and the search matter more than a corner of the matrix.
  if (nowShown.result?.names.length > WHOLE_MATRIX)
    document.getElementById("matrix").before(document.getElementById("classes"));
  revealSortedColumn(); // moving a panel forgets how far it was scrolled
  markCutOff();

  addEventListener("viewchange", drawPage);
  addEventListener("hashchange", () => {
    readUrl();
    drawPage();
  });
  addEventListener("passingchange", (event) => {
    drawPanel(event.target.closest("section").id);
    markCutOff();
  });
  addEventListener("keydown", (event) => {
    // In a box Escape cancels the entry. On the slider it would change what the next key moves.
    const clear = event.key === "Escape" && !event.target.matches("input") && narrowestFilter(getView());
    if (clear) go(clear);
  });
  watchPresses();
  // Safari does not focus a button that is clicked, and the page keeps its place by the focus.
  addEventListener("click", (event) => event.target.closest("button, a")?.focus({ preventScroll: true }), true);
  addEventListener("scroll", markCutOff, true);
  addEventListener("resize", markCutOff);
}

start();
