// How much of a list the page holds. Every "worst first", "none" and note about what is missing is worded here.
//
// An extent has `held` and `all` entries (null if unknown), and `sure`: how many of the first are truly the first.
// Python chooses the entries for one view. Under another, `sure` is 0 and `chosenFor` says which view that was.

import { h } from "./dom.js";
import { amount } from "./format.js";
import { quiet } from "./widgets.js";

export const WHOLE = { whole: true };

export function extentOf(held, all, sure, chosenFor) {
  return held === all ? WHOLE : { held, all, sure, chosenFor };
}

/** The end of a heading, which claims an order only where that is the order of all. */
export function inOrder(extent, order = "worst first") {
  return extent.whole || extent.sure > 0 ? `, ${order}` : "";
}

/** For a list that is empty. */
export function noneOf(extent) {
  return extent.whole ? "none" : "none among those that this page holds";
}

/** What is missing: in grey if the list starts right, and in orange if it was chosen for another view. */
export function whatIsMissing(extent, nouns, first = "worst") {
  if (extent.whole) return null;
  const { held, all, sure, chosenFor } = extent;
  const ofAll = all == null ? nouns : `of ${amount(all)} ${nouns}`;
  if (sure === 0) {
    const text = `This page holds only ${amount(held)} ${ofAll}, chosen ${chosenFor}. The ${first} may be missing.`;
    return h("p", { class: "caveat" }, text);
  }
  if (sure >= held) return quiet(`This page holds the ${first} ${amount(held)} ${ofAll}.`);
  return quiet(`This page holds ${amount(held)} ${ofAll}. Only the first ${amount(sure)} are surely the ${first}.`);
}
