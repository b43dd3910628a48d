const byId = (id) => document.getElementById(id);

// Strings become text nodes, so a class name or an id is never parsed as markup.
function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Isolated, so that a right-to-left name does not reorder the text around it.
const nameNode = (name) => make("bdi", {}, name);
const amount = (value) => value.toLocaleString("en-US", value < 1 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 2 });
const percent = (value) => `${(100 * value).toFixed(1)}%`;
const score = (value) => (value === null ? "–" : value.toFixed(4));
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const SCORE_TITLES = { accuracy: "Accuracy", precision: "Precision", recall: "Recall", f1: "F1" };
