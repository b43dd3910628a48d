// Where does it fail: the matrix, or a part of it with everything else summed, so that no error is out of sight.

const WHOLE = 24, PART = 16;

// From the worst class down, each followed by the one that it is most confused with.
function worstFirst(result) {
  const partner = new Map();
  for (const [row, column] of result.multilabel ? [] : result.confusions.map((cell) => result.split(cell))) {
    if (!partner.has(row)) partner.set(row, column);
    if (!partner.has(column)) partner.set(column, row);
  }
  const paired = result.worst.flatMap((place) => [place, partner.get(place) ?? place]);
  return [...new Set([...paired, ...range(result.names.length)])];
}

function shownClasses(result, order) {
  const ordered = order === "worst" ? (result.worstFirst ??= worstFirst(result)) : range(result.names.length);
  if (ordered.length <= WHOLE) return { shown: ordered };
  const pages = Math.ceil(ordered.length / PART), page = Math.max(0, Math.min(pages - 1, Number(view.page) || 0));
  const shown = ordered.slice(page * PART, (page + 1) * PART), cell = result.selectedCell;
  const wanted = cell == null ? [] : result.split(cell).slice(0, result.multilabel ? 1 : 2);
  const centre = result.selectedClass ?? (wanted.every((place) => shown.includes(place)) ? null : wanted[0]);
  if (centre == null) return { shown, page, pages };
  const near = result.multilabel ? shown : result.confusions.map((each) => result.split(each)).filter((pair) => pair.includes(centre)).flat();
  const around = [...new Set([centre, ...near])].slice(0, PART);
  return { shown: [...new Set([...around, ...wanted])], centre };
}

function matrixTable(result, shown, readout) {
  const moved = result.moved, count = (cell) => (moved ? moved[cell] : result.count(cell));
  const scale = view.scale ?? "counts", names = shortened(shown.map((place) => result.names[place]));
  const columns = result.multilabel ? [3, 2, 1, 0] : shown, partial = !result.multilabel && (shown.length < result.names.length || sum(result.counts) < result.total * (1 - 1e-9));
  const ofPredicted = (cell) => count(cell) / (result.yesOrNo ? count(cell) + count(cell ^ 2) : result.predicted(cell % result.width));
  const describe = (cell) => [result.title(cell), `: ${amount(count(cell))}, ${percent(result.share(cell, count))} of actual, ${percent(ofPredicted(cell))} of predicted`];
  const say = (cell) => readout.replaceChildren(h("span", null, cell == null ? null : describe(cell)));
  const paint = (value, share, wrong) => ({ class: value ? (wrong ? "wrong" : "right") : "none", style: `--share:${wrong ? 0.1 + 0.9 * Math.sqrt(share || 0) : 0.8 * (share || 0)}` });
  const selected = result.selectedCell, visible = shown.flatMap((row) => columns.map((column) => row * result.width + column));
  const entry = visible.includes(selected) ? selected : visible[0];

  const box = (cell) => {
    const share = scale === "column" ? ofPredicted(cell) : result.share(cell, count);
    const text = scale === "counts" ? amount(count(cell)) : percent(share);
    const events = { onclick: () => go(cell === selected ? NO_CELL : result.selecting(cell)), onfocus: () => say(cell), onpointermove: (event) => (event.movementX || event.movementY) && say(cell) };
    const label = h("span", null, describe(cell)).textContent;
    return h("td", paint(count(cell), share, result.wrong(cell)),
      h("button", { id: `cell-${cell}`, type: "button", tabindex: cell === entry ? 0 : -1, "aria-pressed": `${cell === selected}`, "aria-label": label, ...events },
        count(cell) || result.yesOrNo ? text : "", result.kind === "binary" && h("small", null, OUTCOMES[cell])));
  };
  const rest = (total, cells, as) => {
    const left = total - sum(cells.map(count)), value = left > 1e-9 * total ? left : 0;
    return h("td", paint(value, value / total, true), value ? (scale === as ? percent(value / total) : amount(value)) : "");
  };
  const onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns.length, ArrowDown: columns.length }[event.key];
    const at = visible.indexOf(Number(event.target.id.slice(5)));
    if (!step || !event.target.id.startsWith("cell-")) return;
    event.preventDefault();
    document.getElementById(`cell-${visible[at + step]}`)?.focus();
  };
  const upright = result.yesOrNo || names.every((name) => name.length * shown.length <= 60);
  const head = (text, title) => h("th", { scope: "col", title, class: upright ? null : "turned" }, h("span", null, text));
  const others = "all others";
  say(selected);
  return h("table", { class: `map ${result.kind}${shown.length <= 10 ? " few" : ""}`, onkeydown, onpointerleave: () => say(selected) },
    h("thead", null, h("tr", null, h("td", { class: "corner" }, result.multilabel ? "" : "actual\u00a0↓ predicted\u00a0→"),
      columns.map((column, index) => (result.multilabel ? head(OUTCOMES[column]) : head(named(names[index]), result.names[column]))), partial && head(others))),
    h("tbody", null,
      shown.map((row, index) => {
        const cells = columns.map((column) => row * result.width + column);
        const name = link(`row-${row}`, { class: result.names[row], ...NO_CELL }, named(names[index]));
        name.tabIndex = -1;
        return h("tr", null, h("th", { scope: "row", title: result.names[row] }, name), cells.map(box), partial && rest(result.support(row), cells, "row"));
      }),
      partial && h("tr", null, h("th", { scope: "row" }, others), columns.map((column) => rest(result.predicted(column), shown.map((row) => row * result.width + column), "column")))));
}

sections.matrix = (result) => {
  const order = view.order ?? (result.names.length > WHOLE ? "worst" : "given"), readout = h("p", { class: "readout", "aria-live": "polite" });
  const { shown, page, pages, centre } = shownClasses(result, order);
  const turn = (id, text, by) => h("button", { id, type: "button", "aria-disabled": `${!(page + by >= 0 && page + by < pages)}`, onclick: () => page + by >= 0 && page + by < pages && go({ page: page + by, ...NO_CELL }) }, text);
  return [
    h("h2", null, "Matrix", result.moved && h("span", { class: "moved" }, ` at threshold ${rough(Number(view.threshold))}`)),
    h("div", { class: "controls" },
      choice("Show", "scale", [["counts", "Counts"], ["row", "Share of actual"], ["column", "Share of predicted"]], view.scale ?? "counts"),
      result.kind !== "binary" && choice("Order", "order", [["given", "As given"], ["worst", "Worst first"]], order, { page: null }),
      pages && [turn("previous", "Previous", -1), turn("next", "Next", 1), quiet(`${amount(page * PART + 1)} to ${amount(page * PART + shown.length)} of ${amount(result.names.length)}`)],
      centre != null && quiet("Around ", named(result.names[centre]))),
    h("div", { class: "wide" }, matrixTable(result, shown, readout)),
    readout,
    result.mistakes && result.selectedCell != null && result.wrong(result.selectedCell) &&
      h("button", { id: "to-mistakes", type: "button", class: "link", onclick: () => document.getElementById("mistakes").scrollIntoView() }, "See its mistakes ↓"),
    quiet(result.multilabel ? "Each row is one label's yes-or-no decisions. " : "Rows are actual and columns predicted. ",
      "Blue is right and orange is wrong; a stronger colour is a larger share. Arrow keys move, Enter selects, Escape clears."),
  ];
};
