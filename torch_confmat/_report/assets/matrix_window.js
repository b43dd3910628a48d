// Which classes the matrix shows, when there are too many to show at once.

import { range } from "./numbers.js";

export const WHOLE_MATRIX = 24;
const PART = 16;

export function ordersOf(result) {
  const together = result.multilabel ? [] : [["together", "Confused together"]];
  return [["given", "As given"], ["worst", "Worst first"], ...together];
}

/**
 * The `places` to show, with their `page` of `pages`, or with the class that they are `around`.
 * It goes by the threshold that was counted at, so that the slider moves no row.
 */
export function matrixWindow({ result, countsAsCounted: counts, selected, view }) {
  const orders = ordersOf(result).map(([name]) => name);
  const many = result.names.length > WHOLE_MATRIX;
  const order = orders.includes(view.order) ? view.order : orders.at(many ? -1 : 0);
  const chains = orderedChains(counts, order);
  if (!many) return { order, places: chains.flat() };

  const pages = packedPages(chains);
  const page = Math.max(0, Math.min(pages.length - 1, Math.floor(Number(view.page)) || 0));
  const ofCell = selected.cell == null ? [] : result.classesOf(selected.cell);
  const offPage = ofCell.some((place) => !pages[page].includes(place));
  // A click in the matrix sets `around`, to a class or to "" for a page, so that the matrix stays as it is.
  const centre =
    view.around == null ? (selected.class ?? (offPage ? ofCell[0] : undefined)) : result.places.get(view.around);
  if (centre == null) return { order, places: pages[page], page, pages: pages.length };

  const ownCells = counts.confusions.filter((cell) => result.classesOf(cell).includes(centre));
  const near = result.multilabel ? pages[page] : ownCells.flatMap((cell) => result.classesOf(cell));
  const around = [...new Set([centre, ...near])].slice(0, PART);
  return { order, places: [...new Set([...around, ...ofCell])], around: centre };
}

/** The change of view to another order. It turns to the page of the selection, or if none holds it, shows it apart. */
export function reordering({ result, countsAsCounted: counts, selected }, order) {
  const ofCell = selected.cell == null ? [] : result.classesOf(selected.cell);
  const wanted = selected.class == null ? ofCell : [selected.class, ...ofCell];
  if (wanted.length === 0 || result.names.length <= WHOLE_MATRIX) return { order, page: null, around: null };
  const page = packedPages(orderedChains(counts, order)).findIndex((each) => wanted.every((one) => each.includes(one)));
  return page < 0 ? { order, page: null, around: result.names[wanted[0]] } : { order, page, around: "" };
}

/** Lists of classes that stay side by side. */
function orderedChains(counts, order) {
  const all = range(counts.classes.length);
  const places = order === "given" ? all : [...new Set([...counts.worst, ...all])];
  const chains = order === "together" ? counts.result.chains : [];
  const chainOf = new Map(chains.flatMap((chain) => chain.map((place) => [place, chain])));
  return [...new Set(places.map((place) => chainOf.get(place) ?? [place]))];
}

function packedPages(chains) {
  const pages = [[]];
  for (const chain of chains) {
    if (pages.at(-1).length + chain.length > PART) pages.push([]);
    pages.at(-1).push(...chain);
  }
  return pages;
}
