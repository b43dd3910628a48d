// Figures and names as text. A rounded figure never looks exact.

import { asNumber } from "./numbers.js";

const GROUPED = new Intl.NumberFormat("en-US", { maximumFractionDigits: 12 });
const NAME_LENGTH = 20;

export function amount(value) {
  const digits = Math.max(5, Math.ceil(Math.log10(value)));
  const short = Number.isInteger(value) ? value : Number(value.toPrecision(digits));
  const extreme = short !== 0 && (short < 1e-5 || short >= 1e16);
  const text = extreme ? short.toExponential() : GROUPED.format(short);
  return Math.abs(short - value) <= 1e-11 * value ? text : `≈${text}`;
}

export function plural(count, one, many = `${one}s`) {
  return `${amount(count)} ${count === 1 ? one : many}`;
}

function rounded(value, digits, whole, unit) {
  if (Number.isNaN(value)) return "–";
  if (!Number.isFinite(value)) return value > 0 ? "∞" : "-∞";
  const step = 10 ** -digits;
  if (value > 1e-12 && value < step / 2) return `<${step.toFixed(digits)}${unit}`;
  if (value < whole - 1e-12 && value >= whole - step / 2) return `>${(whole - step).toFixed(digits)}${unit}`;
  return value.toFixed(digits) + unit;
}

export function scoreText(value) {
  return rounded(asNumber(value), 4, 1, "");
}

export function percent(share) {
  return rounded(100 * share, 1, 100, "%");
}

export function signed(value, asText = scoreText) {
  const number = asNumber(value);
  const sign = { 1: "+", "-1": "−" }[Math.sign(number)] ?? "";
  return sign + asText(Math.abs(number));
}

export function between(interval, asText = scoreText) {
  return interval ? `${asText(interval[0])} to ${asText(interval[1])}` : "–";
}

export function thresholdText(value) {
  const short = Number(value.toPrecision(6));
  return short === value || short === 1 ? `${value}` : `≈${short}`;
}

/** Names that are short and still distinct. */
export function shortened(names) {
  const spelled = names.map((name) => [...name]);
  const short = spelled.map((letters) => shortName(letters, spelled));
  return short.map((name, index) => (short.indexOf(name) === short.lastIndexOf(name) ? name : `${name} #${index + 1}`));
}

/** Keeps the part in which it first differs from all the others. */
function shortName(letters, all) {
  if (letters.length <= NAME_LENGTH) return letters.join("");
  const sharedWith = (other) => letters.findIndex((letter, index) => letter !== other[index]);
  const shared = Math.max(0, ...all.map(sharedWith));
  if (shared < NAME_LENGTH - 3) return `${letters.slice(0, NAME_LENGTH - 1).join("")}…`;
  const room = NAME_LENGTH - 6;
  const start = Math.min(shared - 3, letters.length - room);
  const end = start + room < letters.length ? "…" : "";
  return `${letters.slice(0, 5).join("")}…${letters.slice(start, start + room).join("")}${end}`;
}
