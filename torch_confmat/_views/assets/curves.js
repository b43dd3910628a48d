// One small chart for each headline score, with a line for each stage.
function drawCurves(frames, current) {
  const colours = ["#17609c", "#b84a00", "#00795a", "#a3457b", "#555555"];
  const dashes = ["", "6 3", "2 3"];
  const stages = [...new Set(frames.map((frame) => frame.series))];
  const svg = (tag, attributes, ...children) => {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.append(...children);
    return node;
  };
  const extent = (values) => values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);
  const [first, last] = extent(frames.map((frame) => frame.step));
  const x = (frame) => (last > first ? 46 + (204 * (frame.step - first)) / (last - first) : 148);

  const charts = Object.entries(SCORE_TITLES).map(([name, title]) => {
    const known = frames.filter((frame) => frame.scores[name] !== null);
    const [low, high] = known.length ? extent(known.map((frame) => frame.scores[name])) : [0, 1];
    const y = (value) => (high > low ? 112 - (86 * (value - low)) / (high - low) : 69);
    const chart = svg("svg", { viewBox: "0 0 260 136", role: "img", "aria-label": `${title} by epoch` }, svg("text", { x: 46, y: 13 }, title));
    for (const value of new Set([low, high])) {
      chart.append(
        svg("line", { x1: 46, x2: 250, y1: y(value), y2: y(value), stroke: "#dde2e8" }),
        svg("text", { x: 40, y: y(value) + 4, "text-anchor": "end" }, value.toFixed(3)),
      );
    }
    chart.append(
      svg("text", { x: 46, y: 131 }, `step ${first}`),
      svg("text", { x: 250, y: 131, "text-anchor": "end" }, `step ${last}`),
      svg("line", { x1: x(current), x2: x(current), y1: 20, y2: 118, stroke: "#8994a3" }),
    );
    stages.forEach((stage, index) => {
      const own = known.filter((frame) => frame.series === stage);
      const colour = colours[index % colours.length];
      const points = own.map((frame) => `${x(frame)},${y(frame.scores[name])}`).join(" ");
      chart.append(svg("polyline", { points, fill: "none", stroke: colour, "stroke-width": 2, "stroke-dasharray": dashes[index % 3] }));
      for (const frame of own.filter((each) => each === current || own.length === 1)) {
        chart.append(svg("circle", { cx: x(frame), cy: y(frame.scores[name]), r: 4, fill: colour }));
      }
    });
    return chart;
  });
  byId("curves").replaceChildren(...charts);
  byId("curve-key").replaceChildren(
    ...stages.map((stage, index) => make("span", { style: `color: ${colours[index % colours.length]}` }, `${["━━", "╍╍", "┅┅"][index % 3]} ${stage}`)),
  );
}
