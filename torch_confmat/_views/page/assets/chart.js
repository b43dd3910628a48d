// A line chart with axes. It is laid out in percentages, so it fits any width without being measured.

function ticks(low, high, whole) {
  const raw = (high - low) / 5, power = 10 ** Math.floor(Math.log10(raw));
  const step = Math.max(whole ? 1 : 0, power * [1, 2, 5, 10].find((each) => each * power >= raw * 0.999));
  const first = Math.floor(low / step + 1e-9), last = Math.ceil(high / step - 1e-9);
  return range(last - first + 1).map((index) => Number(((first + index) * step).toPrecision(12)));
}

function axis(values, whole) {
  const low = values.reduce((a, b) => Math.min(a, b)), high = values.reduce((a, b) => Math.max(a, b));
  const pad = high - low > 1e-9 * Math.abs(high) ? 0 : whole ? 1 : Math.abs(high) / 20 || 0.05;
  const marks = ticks(low >= 0 ? Math.max(0, low - pad) : low - pad, high + pad, whole);
  return { marks, place: (value) => (100 * (value - marks[0])) / (marks.at(-1) - marks[0]) };
}

// A line has `points` of {x, y}. With `text` a point is read out on hover, with `open` it can be clicked, and `mark` is its class.
function chart({ title, across, up, lines, unit = false, wholeX = false, wholeY = false }) {
  lines = lines.map((line) => ({ ...line, points: line.points.filter((point) => point.x != null && point.y != null) }));
  const all = lines.flatMap((line) => line.points.map((point) => ({ ...point, kind: line.kind })));
  if (!all.length) return null;
  const [x, y] = [["x", wholeX], ["y", wholeY]].map(([key, whole]) => axis(unit ? [0, 1] : all.map((point) => point[key]), whole));
  const left = (value) => `${x.place(value)}%`, top = (value) => `${100 - y.place(value)}%`;
  const dot = (point, kind) => h("circle", { cx: left(point.x), cy: top(point.y), r: 3, class: kind });
  const readout = h("p", { class: "quiet readout" }), hovered = h("g"), readable = all.filter((point) => point.text);

  const nearest = (event) => {
    const box = plot.querySelector(".area").getBoundingClientRect();
    const distance = (point) => Math.hypot(box.left + (box.width * x.place(point.x)) / 100 - event.clientX, box.bottom - (box.height * y.place(point.y)) / 100 - event.clientY);
    return readable.reduce((a, b) => (distance(b) <= distance(a) ? b : a), readable[0]);
  };
  const hover = (point) => {
    readout.textContent = point?.text ?? "";
    hovered.replaceChildren(point ? dot(point, "hovered") : "");
    plot.style.cursor = point?.open ? "pointer" : "";
  };
  const pointer = { onpointermove: (event) => hover(nearest(event)), onpointerleave: () => hover(), onclick: (event) => nearest(event)?.open?.() };
  const path = (line) => line.points.map((point) => `${x.place(point.x)},${100 - y.place(point.y)}`).join(" ");
  const plot = h("svg", { role: "img", "aria-label": `${up} against ${across}`, ...pointer },
    h("rect", { class: "area", width: "100%", height: "100%" }),
    y.marks.map((mark) => [h("line", { x2: "100%", y1: top(mark), y2: top(mark) }), h("text", { x: -6, y: top(mark), dy: 4, "text-anchor": "end" }, mark.toLocaleString("en-US", { maximumFractionDigits: 8, notation: mark >= 1e5 ? "compact" : "standard" }))]),
    x.marks.map((mark) => h("text", { x: left(mark), y: "100%", dy: 17, "text-anchor": "middle" }, mark.toLocaleString("en-US"))),
    h("text", { x: "50%", y: "100%", dy: 34, "text-anchor": "middle" }, across),
    h("text", { x: -40, y: -12 }, up),
    h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, lines.filter((line) => !line.loose).map((line) => h("polyline", { class: line.kind, points: path(line) }))),
    all.filter((point) => point.mark != null).map((point) => [dot(point, `${point.kind} ${point.mark}`), point.tag && h("text", { class: "tag", x: left(point.x), y: top(point.y), dy: -11, "text-anchor": "middle" }, point.tag)]),
    hovered);
  const legend = lines.filter((line) => line.label && line.points.length).map((line) => h("span", { class: `key ${line.kind}` }, line.label));
  return h("figure", null, h("figcaption", null, h("strong", null, title), legend), h("div", { class: "plot" }, plot), readout);
}
