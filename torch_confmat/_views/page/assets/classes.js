// Every class's scores, to sort and search.

const searchable = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replace(/[\s_-]+/g, " ").trim();

function classTable(result) {
  const errors = result.yesOrNo ? ["false negatives", "false positives"] : ["missed", "false alarms"];
  const counts = { support: (place) => result.support(place), ...(result.kind !== "binary" && { [errors[0]]: (place) => result.misses[place], [errors[1]]: (place) => result.alarms[place], errors: (place) => result.misses[place] + result.alarms[place] }) };
  const scores = Object.fromEntries(Object.entries(result.classScores).map(([name, values]) => [name, (place) => values[place]]));
  const columns = { [result.noun]: (place) => place, ...scores, ...counts };
  const key = Object.hasOwn(columns, view.sort) ? view.sort : "f1", down = view.down === "1";
  const words = searchable(view.search ?? "").split(" ");
  const places = [...new Set([...result.worst, ...range(result.names.length)])].filter((place) =>
    !(result.kind === "entities" && place === result.ignored) && words.every((word) => !word || searchable(result.names[place]).includes(word)));
  // The first order is that of the printed table, where a 0/0 does not count as bad.
  if (view.sort != null) places.sort((a, b) => (columns[key](a) == null) - (columns[key](b) == null) || (down ? -1 : 1) * (columns[key](a) - columns[key](b)));

  const head = (name, column) => h("th", { scope: "col", class: column ? "figure" : "words", "aria-sort": name === key && (down ? "descending" : "ascending") },
    link(`sort-${column}`, { sort: name, down: (name === key ? !down : name in counts) ? "1" : null }, name));
  const starred = Object.fromEntries(Object.entries(result.undefined).map(([name, each]) => [name, new Set(each)]));
  const open = (place) => {
    const button = link(`class-${place}`, { class: result.names[place], ...NO_CELL }, named(result.names[place]));
    button.addEventListener("click", () => (document.getElementById("focus").scrollIntoView({ block: "nearest" }), document.getElementById("focus-title").focus()));
    return button;
  };
  const row = (place) => [open(place),
    ...Object.keys(scores).map((name) => score(scores[name](place)) + (starred[name].has(place) ? "*" : "")),
    ...Object.values(counts).map((get) => amount(get(place)))];
  if (!places.length) return quiet("No name matches.");
  return [
    growing("classes", places, 25, (some) => scrolling("Scores", table(Object.keys(columns).map(head), some.map(row)), "wide")),
    quiet(places.some((place) => Object.values(starred).some((each) => each.has(place))) && "* 0/0, scored as zero_division says. ",
      places.some((place) => Object.values(scores).some((get) => get(place) == null)) && "– Not seen, ignored or undefined, and left out of the averages."),
  ];
}

sections.classes = (result) => {
  const list = h("div", null, classTable(result));
  const oninput = (event) => (go({ search: event.target.value || null }, []), list.replaceChildren(h("div", null, classTable(result))));
  return [
    h("h2", null, { label: "Labels", type: "Types", class: "Classes" }[result.noun]),
    result.names.length > 10 && h("div", { class: "controls" }, h("label", { class: "grow" }, "Search", h("input", { id: "search", type: "search", value: view.search, oninput }))),
    list,
  ];
};
