// What is being looked at. It lives in the URL, so Back, reload and a shared link all keep it.

const run = JSON.parse(document.getElementById("run-data").textContent);
const sections = {};
const inNotebook = location.protocol === "about:";
const NO_CELL = { actual: null, predicted: null };
let view = {};

function readUrl() {
  view = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

// With `only`, the change is a small one: it adds no step to the history, and only those sections are drawn again.
function go(change, only) {
  view = Object.fromEntries(Object.entries({ ...view, ...change }).filter(([, value]) => value != null));
  if (!inNotebook) history[only ? "replaceState" : "pushState"](null, "", `#${new URLSearchParams(view)}`);
  draw(only);
}

function openPoint() {
  const open = run.points.filter((point) => point.held);
  const usual = open.findLast((point) => point.best) ?? open.findLast((point) => point.series !== "train") ?? open.at(-1);
  return open.find((point) => point.id === view.at) ?? usual;
}

function draw(only = Object.keys(sections)) {
  const result = resultOf(run.points.length ? openPoint()?.id : ""), focused = document.activeElement?.id;
  for (const id of only) {
    const section = document.getElementById(id);
    const content = (result || id === "run") && (result?.total || id === "run" || id === "headline") && sections[id](result);
    const sideways = section.querySelector(".wide")?.scrollLeft;
    section.replaceChildren(...h("div", null, content || null).childNodes);
    section.hidden = !content;
    if (sideways) section.querySelector(".wide")?.scrollTo(sideways, 0);
  }
  if (focused && document.activeElement?.id !== focused) {
    (document.getElementById(focused) ?? document.getElementById("focus-title"))?.focus({ preventScroll: true });
  }
}

readUrl();
addEventListener("hashchange", () => (readUrl(), draw()));
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && event.target.type !== "search" && (view.actual ?? view.class) != null) go(view.actual == null ? { class: null } : NO_CELL);
});
