// Show me: the kept mistakes of what is selected, as pictures, texts or ids.

import { h } from "./dom.js";
import { amount, plural } from "./format.js";
import { growing } from "./lists.js";
import { selectCell } from "./view.js";
import { button, cellTitle, link, named, picture, quiet, rowsCaveat, table } from "./widgets.js";

export function mistakesPanel(shown) {
  const { result, mistakes, selected } = shown;
  if (selected.cell != null && !result.isWrong(selected.cell)) return quiet("These predictions are right.");
  if (!mistakes) return selected.cell != null && howToKeepMistakes(result);

  const { entries, total } = mistakes;
  const hasMargins = entries.some(({ margin }) => !Number.isNaN(margin));
  const margin = result.yesOrNo ? "from the threshold" : "of the predicted class's score above the actual one's";
  const what = (entry, index) =>
    link(`mistake-${index}`, selectCell(shown, entry.cell), cellTitle(result, entry.cell, true));
  const download = button("download", () => downloadCsv(shown), "Download CSV", { class: "link" });
  const inUnit = `in ${result.mistakes.marginsIn}`;
  return [
    h("h2", null, howMany(result, entries.length, total), entries.length > 0 && download),
    rowsCaveat(shown, mistakes.follows),
    sampleList(result, "listed", entries, "Mistake", what, hasMargins),
    quiet(
      result.mistakes.byCell && selected.cell == null && "This page holds some from each cell. ",
      hasMargins && `Of those listed, the most confident come first. The margin is the distance ${margin}, ${inUnit}.`,
    ),
  ];
}

/** A weighted `total` is no number of mistakes, and that of a cell which the page lacks is null. */
function howMany(result, listed, total) {
  if (result.mistakes.complete || (listed === total && !result.weighted)) return plural(listed, "mistake");
  if (result.weighted || total == null) return `${amount(listed)} listed of the mistakes`;
  return `${amount(listed)} of ${plural(total, "mistake")}`;
}

function howToKeepMistakes(result) {
  if (result.wideRows || result.kind === "entities") return null;
  return quiet(result.whyNoMistakes);
}

function marginText(margin) {
  return Number.isNaN(margin) ? "" : margin.toPrecision(4);
}

/** Those with a picture or a text as tiles, and then the others as a table. `describe` says what went wrong. */
export function sampleList(result, id, entries, head, describe, hasMargins = false) {
  const { pictures } = result;
  const pictured = entries.filter((entry) => Object.hasOwn(pictures, entry.id));
  const plain = entries.filter((entry) => !Object.hasOwn(pictures, entry.id));
  const tile = (entry, index) => {
    const sample = picture(result, entry.id);
    const margin = hasMargins && h("span", null, `margin ${marginText(entry.margin)}`);
    const caption = h("span", { class: "quiet" }, "id ", named(entry.id), margin);
    return h(
      "li",
      { tabindex: -1, class: sample.tag !== "img" && "text" },
      sample,
      h("span", null, describe(entry, index)),
      caption,
    );
  };
  const columns = hasMargins ? 3 : 2;
  const row = (entry, index) => [
    named(entry.id),
    describe(entry, pictured.length + index),
    hasMargins && marginText(entry.margin),
  ];
  const rows = (some) =>
    table(
      ["Id", head, "Margin"].slice(0, columns),
      some.map((entry, index) => row(entry, index).slice(0, columns)),
      2,
    );
  return [
    pictured.length > 0 && growing(`${id}-tiles`, pictured, 12, (some) => h("ul", { class: "tiles" }, some.map(tile))),
    Object.keys(pictures).length > 0 && plain.length > 0 && quiet("These have no picture on this page:"),
    plain.length > 0 && growing(id, plain, pictured.length > 0 ? 5 : 10, rows),
  ];
}

/** Text that a spreadsheet would run as a formula gets a leading apostrophe. A plain number, such as -1, does not. */
function csvField(text) {
  const isFormula = /^\s*[=+\-@]|^[\t\r]/.test(text) && !/^[-+]?\d+(\.\d+)?(e[-+]?\d+)?$/i.test(text);
  return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

function csvName({ result, view, point, selected, mistakes }) {
  const where =
    selected.cell == null ? [selected.class != null && view.class] : result.answersOf(selected.cell).join(" as ");
  const parts = [
    "mistakes",
    point && `${point.series} epoch ${point.epoch ?? "unknown"}`,
    mistakes.follows.group && view.group,
    where,
    mistakes.follows.threshold && `threshold ${view.threshold ?? "moved"}`,
  ];
  const name = parts.flat().filter(Boolean).join("_");
  return `${name.replace(/[^\p{L}\p{N}_.+-]+/gu, "-").slice(0, 120)}.csv`;
}

function downloadCsv(shown) {
  const lines = shown.mistakes.entries.map(({ id, cell, margin }) => [
    id,
    ...shown.result.answersOf(cell),
    marginText(margin),
  ]);
  const text = [["id", "actual", "predicted", "margin"], ...lines].map((line) => `${line.map(csvField).join(",")}\r\n`);
  const anchor = document.createElement("a");
  anchor.href = URL.createObjectURL(new Blob(["\ufeff", ...text], { type: "text/csv" }));
  anchor.download = csvName(shown);
  anchor.click();
}
