// Who it fails for: the groups, worst first, each with its size and interval.

sections.groups = (result) => result.groups.length > 0 && result.groups.map(({ grouping, score: name, count, mean, lines, notes }, index) => {
  const least = Math.min(0, ...lines.flatMap((line) => line.slice(2))), most = Math.max(1, ...lines.flatMap((line) => line.slice(2)));
  const at = (value) => `${(100 * (value - least)) / (most - least)}%`;
  const strip = (value, low, high) => h("svg", { class: "strip", "aria-hidden": "true" },
    h("line", { x2: "100%", y1: 8, y2: 8 }),
    mean[0] != null && h("line", { class: "mean", x1: at(mean[0]), x2: at(mean[0]), y2: 16 }),
    low != null && h("line", { class: "line-0", x1: at(low), x2: at(high), y1: 8, y2: 8 }),
    value != null && h("circle", { class: "line-0", cx: at(value), cy: 8, r: 3 }));
  const row = ([key, size, value, low, high]) => [named(key), strip(value, low, high), amount(size), score(value), between(low, high)];
  return [
    h("h2", null, "By ", named(grouping)),
    h("p", null, `Over ${amount(count)} groups, the mean ${name} is ${score(mean[0])}`, mean[1] != null && ` (95%: ${between(mean[1], mean[2])})`, ". The worst come first, and the orange mark is the mean."),
    growing(`groups-${index}`, lines, 15, (some) => scrolling(grouping, table([grouping, "", result.weighted ? "weight" : result.unit, name, "95% interval"], some.map(row), 2), "wide")),
    quiet(lines.length < count && `This page holds the worst ${amount(lines.length)}. `, notes.join(" ")),
  ];
});
