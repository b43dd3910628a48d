// How good is it: the scores that were asked for, and what to bear in mind.

sections.headline = (result) => {
  const card = ({ key, value, about, interval }) => h("div", { class: "card" },
    h("div", null, key, about ? h("span", { class: "quiet" }, ` ${about}`) : null),
    h("div", { class: "big" }, score(value)),
    h("div", { class: "quiet" }, value == null ? "nothing to score" : interval ? `95%: ${between(...interval)}` : "no interval"));
  const point = openPoint();
  return [
    h("p", { id: "description" }, point ? h("strong", null, `${pointName(point)}. `) : null, result.description),
    result.total ? h("div", { class: "cards" }, result.headline.map(card)) : h("p", null, "Nothing has been counted, so there are no scores. Check that batches reach the metric, and its mask and ignore_index."),
    result.notes.length ? h("ul", { id: "notes", class: "quiet" }, result.notes.map((note) => h("li", null, note))) : null,
  ];
};
