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
import { matrixPanel } from "./matrix.js";
import { WHOLE_MATRIX } from "./matrix_window.js";
import { mistakesPanel } from "./mistakes.js";
import { runPanel } from "./run.js";
import { selectionPanel } from "./selection.js";
import { thresholdPanel } from "./slider.js";
import { getView, go, passing, readUrl } from "./view.js";
import { markCutOff } from "./widgets.js";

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
const aside = document.querySelector("aside");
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

/** On a narrow screen the selection lies over the foot of the page. */
function keepClearOfSheet(focused) {
  if (getComputedStyle(aside).position !== "fixed" || !focused.closest(".panels")) return;
  const { top, bottom } = (focused.closest("#threshold") ?? focused).getBoundingClientRect();
  const covered = bottom + 8 - aside.getBoundingClientRect().top;
  const roomAbove = top - document.getElementById("filters").getBoundingClientRect().bottom;
  if (covered > 0 && top < innerHeight) scrollBy(0, Math.min(covered, Math.max(0, roomAbove)));
}

/** Scrolls the side panel no further than it takes to show the start of the chosen cell's samples. */
function revealSamples() {
  const cell = document.getElementById("of-cell");
  if (!cell) return;
  const visible = Math.min(aside.clientHeight, innerHeight - aside.getBoundingClientRect().top);
  const wanted = Math.min(visible - 8, cell.offsetHeight + 260);
  aside.scrollTop = Math.max(aside.scrollTop, cell.offsetTop + wanted - visible);
}

/** Gives a function that scrolls so that `element` is where it was, whatever has grown or shrunk above it. */
function rememberPlace(element) {
  const top = element?.getBoundingClientRect().top;
  const scroller = aside.contains(element) ? aside : window;
  return () => {
    const now = element?.id && document.getElementById(element.id);
    if (now && !now.closest("nav")) scroller.scrollBy(0, now.getBoundingClientRect().top - top);
  };
}

function revealSelection(before, after) {
  const differs = (...keys) => keys.some((key) => before[key] !== after[key]);
  if (!differs("group", "class", "actual", "predicted")) return;
  const cell = differs("actual", "predicted") && document.getElementById("of-cell");
  const target = cell || (after.class != null && !differs("group") && document.getElementById("of-class"));
  const fits = target && target.offsetTop < aside.clientHeight / 2.5;
  aside.scrollTop = !target || fits ? 0 : target.offsetTop - 8;
}

function start() {
  readUrl();
  drawPage();
  // Of many classes, the worst and the search matter more than a corner of the matrix.
  if (nowShown.result?.names.length > WHOLE_MATRIX)
    document.getElementById("matrix").before(document.getElementById("classes"));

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
    const clear =
      event.key === "Escape" && !["search", "text"].includes(event.target.type) && narrowestFilter(getView());
    if (clear) go(clear);
  });
  // Safari does not focus a button that is clicked, and the page keeps its place by the focus.
  addEventListener("click", (event) => event.target.closest("button, a")?.focus({ preventScroll: true }), true);
  addEventListener("scroll", markCutOff, true);
  addEventListener("resize", markCutOff);
}

start();
