// Small helpers for lists of numbers, and for the forms in which a frame holds them.

export function range(length) {
  return Array.from({ length }, (_, index) => index);
}

export function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

export function divide(top, bottom, otherwise = Number.NaN) {
  return bottom === 0 ? otherwise : top / bottom;
}

/** JSON has null for NaN, and text for an infinite number. */
export function asNumber(value) {
  return value == null ? Number.NaN : Number(value);
}

/** For sorting: lowest first, or with `down` highest first. NaN always comes last. */
export function compare(a, b, down = false) {
  if (Number.isNaN(a) || Number.isNaN(b)) return Number.isNaN(a) - Number.isNaN(b);
  return (down ? b - a : a - b) || 0;
}

export function unpacked({ size, bytes }) {
  const { buffer } = Uint8Array.from(atob(bytes), (letter) => letter.charCodeAt(0));
  return size === 4 ? new Float32Array(buffer) : new Float64Array(buffer);
}

/** A finite number, as typed or as in the URL. Anything else is NaN. */
export function asFinite(text) {
  const plain = String(text ?? "").replace("−", "-");
  const number = /^\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*$/i.test(plain) ? Number(plain) : Number.NaN;
  return Number.isFinite(number) ? number : Number.NaN;
}

/** The same, from 0 to 1. */
export function asShare(text) {
  const number = asFinite(text);
  return number >= 0 && number <= 1 ? number : Number.NaN;
}
