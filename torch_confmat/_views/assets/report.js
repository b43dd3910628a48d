// Every frame has scores for the curves. Those with `names` also hold a matrix, and the slider stops at them.
const allFrames = JSON.parse(byId("frames").textContent);
const fullFrames = allFrames.filter((each) => each.names);
const PAGE = 50;
const table = { key: "f1", rising: true, shown: PAGE };
const heatMap = new HeatMap(drawMistakes);
let frame = fullFrames.at(-1);

const text = (...children) => make("td", {}, ...children);
const number = (value) => make("td", { className: "number" }, value);
const fill = (id, rows) => byId(id).tBodies[0].replaceChildren(...rows.map((cells) => make("tr", {}, ...cells)));

function link(place, ...children) {
  if (place.includes(null)) return text(...children); // a class that the page left out
  const onclick = () => {
    heatMap.select(place);
    heatMap.node.focus();
  };
  return text(make("button", { type: "button", onclick }, ...children));
}

function drawHeadline() {
  byId("description").textContent = [frame.series, frame.label, frame.description].filter(Boolean).join(" · ");
  byId("notes").replaceChildren(...frame.notes.map((note) => make("li", {}, note)));
  const cards = Object.entries(SCORE_TITLES).map(([name, title]) => {
    const ends = frame.intervals[name];
    return make(
      "div",
      { className: "card" },
      name === "accuracy" || frame.kind === "binary" ? title : `${title} (macro)`,
      make("strong", {}, score(frame.scores[name])),
      make("span", { className: "quiet" }, ends ? `95%: ${ends.map(score).join(" to ")}` : "No interval"),
    );
  });
  byId("headline").replaceChildren(...cards);
}

function drawConfusions() {
  const rows = frame.confusions.map(([actual, predicted, count, rate, ...place]) => [
    link(place, nameNode(actual), " → ", nameNode(predicted)),
    number(amount(count)),
    number(percent(rate)),
  ]);
  fill("confusions", rows.length ? rows : [[make("td", { colSpan: 3 }, "None.")]]);
}

function drawMistakes() {
  const { selected } = heatMap;
  const found = (frame.mistakes ?? []).filter((mistake) => !selected || String(mistake.slice(4)) === String(selected));
  let about = [`${amount(found.length)} kept, most confident first. Select a cell to see its own.`];
  if (!frame.mistakes) about = ["None were kept. Construct the metric with keep_mistakes=k and pass ids."];
  else if (selected) {
    const cell = heatMap.facts(...selected);
    about = [nameNode(cell.actual), " → ", nameNode(cell.predicted)];
    about.push(cell.right ? " is a right answer." : `: ${amount(found.length)} kept; the cell's count is ${amount(cell.count)}.`);
  }
  if (found.length > 500) about.push(" The first 500 are listed.");
  byId("mistakes-about").replaceChildren(...about);
  byId("mistakes").parentElement.hidden = !found.length;
  fill("mistakes", found.slice(0, 500).map((mistake) => [...mistake.slice(0, 3).map((name) => text(nameNode(name))), number(mistake[3])]));
}

function drawClasses() {
  const wanted = byId("search").value.toLowerCase();
  const values = { name: frame.names, support: frame.support, ...frame.classScores }[table.key];
  const collator = new Intl.Collator(undefined, { numeric: true });
  const compare = table.key === "name" ? collator.compare : (a, b) => a - b;
  const found = frame.names
    .map((_, index) => index)
    .filter((index) => frame.names[index].toLowerCase().includes(wanted))
    .sort((a, b) => (values[a] === null) - (values[b] === null) || (table.rising ? 1 : -1) * compare(values[a], values[b]));
  const rows = found.slice(0, table.shown).map((index) => [
    link([index, frame.kind === "multilabel" ? 3 : index], nameNode(frame.names[index])),
    ...Object.entries(frame.classScores).map(([name, scores]) => number(score(scores[index]) + (frame.undefined[name].includes(index) ? "*" : ""))),
    number(amount(frame.support[index])),
  ]);
  fill("classes", rows);
  const starred = Object.values(frame.undefined).some((indices) => indices.length) ? " * 0/0, scored as zero_division." : "";
  byId("classes-about").textContent = `${amount(rows.length)} of ${amount(found.length)} shown.${starred}`;
  byId("more").hidden = rows.length === found.length;
  for (const head of byId("classes").tHead.rows[0].cells) {
    head.ariaSort = head.dataset.key !== table.key ? null : table.rising ? "ascending" : "descending";
  }
}

function show(next) {
  frame = next;
  drawHeadline();
  heatMap.show(frame);
  drawMistakes();
  drawConfusions();
  drawClasses();
  if (!frame.series) return;
  const stops = fullFrames.filter((each) => each.series === frame.series);
  byId("series").value = frame.series;
  Object.assign(byId("epoch"), { max: stops.length - 1, value: stops.indexOf(frame), ariaValueText: frame.label });
  byId("epoch").oninput = ({ target }) => show(stops[target.value]);
  byId("epoch-label").value = frame.label;
  drawCurves(allFrames, frame);
}

for (const head of byId("classes").tHead.rows[0].cells) {
  head.firstElementChild.onclick = () => {
    table.rising = table.key !== head.dataset.key || !table.rising;
    table.key = head.dataset.key;
    drawClasses();
  };
}
byId("search").oninput = drawClasses;
byId("more").onclick = () => {
  table.shown += 4 * PAGE;
  drawClasses();
};
byId("run").hidden = !frame.series;
byId("series").append(...[...new Set(fullFrames.map((each) => each.series))].map((name) => new Option(name)));
byId("series").onchange = ({ target }) => show(fullFrames.findLast((each) => each.series === target.value));
if (frame.names.length > 20) byId("order").value = "together";
show(fullFrames.findLast((each) => !each.series.startsWith("train")) ?? frame);
