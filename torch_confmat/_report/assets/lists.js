// A long list. It grows on request up to a page, and from there on shows a page at a time.

import { h } from "./dom.js";
import { amount } from "./format.js";
import { range } from "./numbers.js";
import { getView, NO_SELECTION, passing, refresh } from "./view.js";
import { button, choice, controls, quiet } from "./widgets.js";

const PAGE = 200;
const ORDER = ["sort", "down", "search"];

/** `draw` is given the entries that are open. After a button, the focus moves to the first new one. */
export function growing(id, items, step, draw) {
  const { count: wanted = step, page: wantedPage = 0 } = openedPart(id, items.length);
  const count = items.length <= wanted + 1 ? items.length : wanted; // a button takes the room of one entry
  const pages = Math.ceil(items.length / PAGE);
  const page = Math.max(0, Math.min(wantedPage, pages - 1));
  const open = (part, focused) => {
    passing.opened.set(id, { ...part, ...identityOf(items.length) });
    refresh(document.getElementById(id));
    const entry = document.getElementById(id).querySelectorAll("tbody tr, li")[focused];
    entry?.focus({ preventScroll: focused > 0 });
  };
  const isPaged = count >= PAGE && count < items.length;
  const buttons = isPaged
    ? pageButtons(id, items.length, page, open)
    : moreButtons(id, items.length, count, step, open);
  const start = isPaged ? page * PAGE : 0;
  const shownRange = `${amount(start + 1)} to ${amount(Math.min(items.length, start + count))} of ${amount(items.length)}`;
  return h(
    "div",
    { id },
    isPaged && quiet(shownRange),
    draw(items.slice(start, start + count)),
    count < items.length && controls(null, buttons),
  );
}

function identityOf(length) {
  const selection = Object.keys(NO_SELECTION).map((key) => getView()[key]);
  return { length, selection: selection.join(), order: ORDER.map((key) => getView()[key]).join() };
}

/** A list folds again once another selection has made it another list. In another order, it is at its first page. */
function openedPart(id, length) {
  const [opened, now] = [passing.opened.get(id), identityOf(length)];
  if (opened && opened.order !== now.order) opened.page = 0;
  if (opened?.length === now.length || opened?.selection === now.selection) return Object.assign(opened, now);
  passing.opened.delete(id);
  return {};
}

function moreButtons(id, length, count, step, open) {
  const most = Math.min(length, PAGE);
  const more = Math.min(most - count, 4 * step);
  const all = length <= PAGE ? "Show all" : `Show ${PAGE} at a time`;
  return [
    button(`${id}-more`, () => open({ count: count + more }, count), `Show ${amount(more)} more`),
    count + more < most && button(`${id}-all`, () => open({ count: PAGE }, count), all),
  ];
}

function pageButtons(id, length, page, open) {
  const pages = range(Math.ceil(length / PAGE));
  const turnTo = (to) => to in pages && open({ count: PAGE, page: Number(to) }, 0);
  const turn = (name, text, to) =>
    button(`${id}-${name}`, () => turnTo(to), text, { "aria-disabled": String(!(to in pages)) });
  const span = (each) => `${amount(each * PAGE + 1)} to ${amount(Math.min(length, (each + 1) * PAGE))}`;
  const spans = pages.map((each) => [String(each), `${span(each)} of ${amount(length)}`]);
  return [
    turn("previous", "Previous", page - 1),
    turn("next", "Next", page + 1),
    choice(`${id}-page`, "Entries", spans, String(page), turnTo),
  ];
}
