// Keeps what is in use in sight: after a redraw, under the selection's sheet, and in a table that scrolls sideways.

export const aside = document.querySelector("aside");

/** Gives a function that scrolls so that `element` is where it was, whatever has grown or shrunk above it. */
export function rememberPlace(element) {
  const top = element?.getBoundingClientRect().top;
  const scroller = aside.contains(element) && aside.scrollHeight > aside.clientHeight ? aside : window;
  return () => {
    const now = element?.id && document.getElementById(element.id);
    if (now && !now.closest("nav")) scroller.scrollBy(0, now.getBoundingClientRect().top - top);
  };
}

function selectedCell() {
  return document.querySelector(".map [aria-pressed=true]");
}

/** On a narrow screen the selection lies over the foot of the page. */
export function keepClearOfSheet(focused) {
  if (getComputedStyle(aside).position !== "fixed" || !focused.closest(".panels")) return;
  const { top, bottom } = (focused.closest("#threshold") ?? focused).getBoundingClientRect();
  const cell = focused.closest("#matrix-controls") && selectedCell();
  const covered = (cell ? cell.getBoundingClientRect().bottom : bottom) + 8 - aside.getBoundingClientRect().top;
  const roomAbove = top - document.getElementById("filters").getBoundingClientRect().bottom;
  if (covered > 0 && top < innerHeight) scrollBy(0, cell ? covered : Math.min(covered, Math.max(0, roomAbove)));
}

/** Scrolls the side panel no further than it takes to show the start of the chosen cell's samples. */
export function revealSamples() {
  const cell = document.getElementById("of-cell");
  if (!cell) return;
  const visible = Math.min(aside.clientHeight, innerHeight - aside.getBoundingClientRect().top);
  const wanted = Math.min(visible - 8, cell.offsetHeight + 260);
  aside.scrollTop = Math.max(aside.scrollTop, cell.offsetTop + wanted - visible);
}

export function revealSelection(before, after) {
  const differs = (...keys) => keys.some((key) => before[key] !== after[key]);
  if (!differs("group", "class", "actual", "predicted")) return;
  const cell = differs("actual", "predicted") && document.getElementById("of-cell");
  const target = cell || (after.class != null && !differs("group") && document.getElementById("of-class"));
  const fits = target && target.offsetTop < aside.clientHeight / 2.5;
  aside.scrollTop = !target || fits ? 0 : target.offsetTop - 8;
}

export function revealCell() {
  revealSideways(selectedCell()?.closest("td"));
}

export function revealSortedColumn() {
  revealSideways(document.querySelector("#class-table th.figure[aria-sort]"));
}

/** Scrolls a table to one of its cells, between the names and the mark at the right edge. */
function revealSideways(cell) {
  if (!cell) return;
  const scroller = cell.closest(".sideways").firstChild;
  const { left, right } = cell.getBoundingClientRect();
  const underNames = cell.parentElement.firstChild.getBoundingClientRect().right - left;
  const pastEdge = right + 52 - scroller.getBoundingClientRect().right;
  if (underNames > 0) scroller.scrollLeft -= Math.ceil(underNames);
  else if (pastEdge > 0) scroller.scrollLeft += Math.min(pastEdge, -underNames);
}

/** Part of a figure must not pass for all of it. So the right edge is marked, and the names hide whole columns. */
export function markCutOff() {
  for (const box of document.querySelectorAll(".sideways")) {
    const { scrollLeft, scrollWidth, clientWidth } = box.firstChild;
    box.toggleAttribute("data-cut-off", scrollLeft + clientWidth < scrollWidth - 1);
    box.toggleAttribute("data-scrolled", scrollLeft > 4);
    const [names, ...columns] = [...box.querySelector("tr").children].map((cell) => cell.getBoundingClientRect());
    const halfHidden = columns.find(({ left, right }) => left + 4 < names.right && names.right < right);
    box.style.setProperty("--cover", `${halfHidden ? halfHidden.right - names.right : 0}px`);
  }
}
