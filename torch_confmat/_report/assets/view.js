// What is being looked at. The view lives in the URL, so Back, reload and a shared link all keep it.

export const NO_CELL = { actual: null, predicted: null };
export const OWN_THRESHOLD = "threshold:"; // then the label's name

/** What is not worth a link: how far each list is opened, what the pointer is on, and what was wrong with an entry. */
export const passing = { opened: new Map(), pointed: new Map(), complaint: "" };

export const IN_NOTEBOOK = location.protocol === "about:";
let currentView = {};
let pendingUrl;
let nudged; // the keys that the drag or the typing under way changes

export function getView() {
  return currentView;
}

export function readUrl() {
  clearTimeout(pendingUrl);
  [pendingUrl, nudged] = [null, null];
  currentView = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

function writeUrl(method) {
  clearTimeout(pendingUrl);
  pendingUrl = null;
  if (!IN_NOTEBOOK) history[method](null, "", `#${new URLSearchParams(currentView)}`);
}

function changeView(change) {
  currentView = changed(currentView, change);
  dispatchEvent(new Event("viewchange"));
}

/** Changes the view, as a step that Back undoes. A null removes its key. */
export function go(change) {
  if (pendingUrl) writeUrl("replaceState");
  endNudging();
  changeView(change);
  writeUrl("pushState");
}

/**
 * For sliding and typing: all of one drag is one step for Back.
 * Browsers limit how often the URL may change, so it follows after a pause.
 */
export function nudge(change) {
  const keys = Object.keys(change).join();
  if (nudged !== keys) {
    go(change);
    nudged = keys;
    return;
  }
  changeView(change);
  clearTimeout(pendingUrl);
  pendingUrl = setTimeout(() => writeUrl("replaceState"), 100);
}

export function endNudging() {
  nudged = null;
}

/** After a change to `passing`, draws the panel that holds `element` again. */
export function refresh(element) {
  element.dispatchEvent(new Event("passingchange", { bubbles: true }));
}

export function pointAt(element, id, value) {
  if (passing.pointed.get(id) === value) return;
  passing.pointed.set(id, value);
  refresh(element);
}

export function selectClass(name) {
  return { class: name, ...NO_CELL, around: null };
}

/** The selected class stays if the cell is one of its own. */
export function selectCell({ result, selected, view }, cell) {
  const staying = result.classesOf(cell).includes(selected.class);
  return { ...result.keysOf(cell), class: staying ? view.class : null, around: null };
}

export const NO_SELECTION = { grouping: null, group: null, class: null, ...NO_CELL, around: null };

/** Every filter but the epoch. */
export function noFilters(view) {
  const thresholds = Object.keys(view).filter((key) => key.startsWith("threshold"));
  return { ...NO_SELECTION, ...Object.fromEntries(thresholds.map((key) => [key, null])) };
}

export function changed(view, change) {
  const entries = Object.entries({ ...view, ...change }).filter(([, value]) => value != null);
  return Object.fromEntries(entries.map(([key, value]) => [key, String(value)]));
}
