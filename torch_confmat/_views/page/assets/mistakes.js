// Show me: the kept mistakes of the selected cell or class, as pictures, text or ids.

function downloadCsv(rows) {
  const field = (text) => `"${(/^\s*[=+\-@]|^[\t\r]/.test(text) ? `'${text}` : text).replaceAll('"', '""')}"`;
  const file = new Blob([`\ufeff${rows.map((row) => row.map(field).join(",")).join("\r\n")}\r\n`], { type: "text/csv" });
  h("a", { href: URL.createObjectURL(file), download: "mistakes.csv" }).click();
}

sections.mistakes = (result) => {
  const cell = result.selectedCell, place = result.selectedClass, kept = result.mistakes;
  if (!kept) {
    const how = result.unit === "positions" || result.kind === "entities" ? null : result.multilabel ? "keep_samples=True" : "keep_mistakes=k or keep_samples=True";
    return cell != null && how && quiet(`To see the samples behind a cell, count with ${how}, and give ids.`);
  }
  const concerns = (each) => (cell != null ? each === cell : place == null || result.split(each).slice(0, result.multilabel ? 1 : 2).includes(place));
  const picture = (index) => (Object.hasOwn(result.pictures, kept.ids[index]) ? result.pictures[kept.ids[index]] : null);
  const listed = range(kept.ids.length).filter((index) => concerns(kept.cells[index]));
  const pictured = listed.filter(picture), plain = listed.filter((index) => !picture(index));
  const what = (index) => (result.yesOrNo ? [result.multilabel && [named(result.names[result.split(kept.cells[index])[0]]), ": "], OUTCOMES[kept.cells[index] % 4].slice(0, -1)] : result.title(kept.cells[index]));
  const hasMargins = kept.margins.some(Boolean);

  const tile = (index) => h("li", { class: picture(index).image ? null : "text" },
    picture(index).image ? h("img", { src: picture(index).image, alt: `Sample ${kept.ids[index]}` }) : h("blockquote", { dir: "auto" }, picture(index).text),
    link(`tile-${index}`, result.selecting(kept.cells[index]), what(index)),
    h("span", { class: "quiet" }, "id ", named(kept.ids[index]), kept.margins[index] && h("span", null, `margin ${kept.margins[index]}`)));
  const rows = (some) => scrolling("Kept mistakes", table(["Id", "Mistake", ...(hasMargins ? ["Margin"] : [])], some.map((index) => [named(kept.ids[index]), what(index), ...(hasMargins ? [kept.margins[index] || "–"] : [])]), 2));
  const record = (index) => {
    const [row, column] = result.split(kept.cells[index]), answer = (yes) => `${yes ? "" : "not "}${result.names[row]}`;
    return [kept.ids[index], ...(result.multilabel ? [answer(column & 2), answer(column & 1)] : [result.names[row], result.names[column]]), kept.margins[index]];
  };
  const errors = sum(result.confusions.filter(concerns).map((each) => result.count(each)));
  const margin = result.yesOrNo ? "how far the score was from the threshold" : "how far the predicted class's score was above the actual one's";
  return [
    h("h2", null, "Mistakes", cell != null ? [": ", result.title(cell), link("clear-cell", NO_CELL, "Clear")] : place != null && [": ", named(view.class)]),
    h("div", { class: "controls" },
      quiet(cell != null && !result.wrong(cell) ? "These predictions are right, and only mistakes are listed." : `${amount(listed.length)} listed, of ${amount(errors)} ${result.weighted ? "by weight" : "in all"}.`,
        hasMargins && listed.length > 0 && ` The most confident come first: the margin is ${margin}.`,
        result.moved && " They are those of the threshold that was counted at."),
      listed.length > 0 && h("button", { id: "download", type: "button", onclick: () => downloadCsv([["id", "actual", "predicted", "margin"], ...listed.map(record)]) }, "Download CSV")),
    pictured.length > 0 && growing("tiles", pictured, 24, (some) => h("ul", { class: "tiles" }, some.map(tile))),
    pictured.length > 0 && plain.length > 0 && quiet(`${amount(plain.length)} more have no picture on this page.`),
    plain.length > 0 && growing("listed", plain, 100, rows),
  ];
};
