// Figures as text. A rounded one never looks exact.

const GROUPED = new Intl.NumberFormat("en-US", { maximumFractionDigits: 12 });

function amount(value) {
  const short = Number.isInteger(value) ? value : Number(value.toPrecision(Math.max(5, Math.ceil(Math.log10(value)))));
  const extreme = short !== 0 && (short < 1e-5 || short >= 1e16);
  const text = extreme ? short.toExponential() : GROUPED.format(short);
  return Math.abs(short - value) <= 1e-11 * value ? text : `≈${text}`;
}

function fixed(value, digits, whole, unit = "") {
  if (value == null || Number.isNaN(value)) return "–";
  const step = 10 ** -digits;
  if (value > 0 && value < step / 2) return `<${step.toFixed(digits)}${unit}`;
  if (value < whole && value >= whole - step / 2) return `>${(whole - step).toFixed(digits)}${unit}`;
  return value.toFixed(digits) + unit;
}

const score = (value) => fixed(value, 4, 1);
const percent = (share) => fixed(100 * share, 1, 100, "%");
const between = (low, high) => (low == null ? "–" : `${score(low)} to ${score(high)}`);
const rough = (value) => (Number(value.toPrecision(6)) === value ? `${value}` : value > 0.999999 ? `${value}` : `≈${Number(value.toPrecision(6))}`);

// Names that are short and still distinct.
function shortened(names, room = 20) {
  const letters = names.map((name) => [...name]);
  const short = letters.map((own) => {
    if (own.length <= room) return own.join("");
    const shared = Math.max(0, ...letters.filter((other) => other !== own).map((other) => own.findIndex((c, i) => c !== other[i])));
    if (shared < room - 3) return `${own.slice(0, room - 1).join("")}…`;
    const start = Math.min(shared - 3, own.length - room + 6);
    return `${own.slice(0, 5).join("")}…${own.slice(start, start + room - 6).join("")}${start + room - 6 < own.length ? "…" : ""}`;
  });
  return short.map((name, index) => (short.indexOf(name) === short.lastIndexOf(name) ? name : `${name} #${index + 1}`));
}
