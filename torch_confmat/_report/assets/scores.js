// The scores of the counts, for views that Python could not know of. They follow _scores/score_table.py and
// averaging.py, and tests/report/test_page_formulas.py holds the two against each other.

import { asNumber, divide, range, sum } from "./numbers.js";

const Z = 1.959963984540054; // for 95%

/** Of one class against the rest, as numerator and denominator. */
const RATIOS = {
  precision: ({ tp, fp }) => [tp, tp + fp],
  recall: ({ tp, fn }) => [tp, tp + fn],
  f1: ({ tp, fp, fn }) => [2 * tp, 2 * tp + fp + fn],
  fbeta: ({ tp, fp, fn }, beta) => [(1 + beta ** 2) * tp, (1 + beta ** 2) * tp + fp + beta ** 2 * fn],
  specificity: ({ fp, tn }) => [tn, tn + fp],
  npv: ({ fn, tn }) => [tn, tn + fn],
  fpr: ({ fp, tn }) => [fp, tn + fp],
  fnr: ({ tp, fn }) => [fn, tp + fn],
  iou: ({ tp, fp, fn }) => [tp, tp + fp + fn],
  selection_rate: ({ tp, fp, fn, tn }) => [tp + fp, tp + fp + fn + tn],
  positive_likelihood_ratio: ({ tp, fp, fn, tn }) => [divide(tp, tp + fn), divide(fp, fp + tn, 0)],
  negative_likelihood_ratio: ({ tp, fp, fn, tn }) => [divide(fn, tp + fn), divide(tn, fp + tn, 0)],
};
const PROPORTIONS = new Set(["precision", "recall", "specificity", "npv", "fpr", "fnr", "iou", "selection_rate"]);

/** Of a whole yes-or-no matrix. With two classes the three kappas are one. */
const OF_MATRIX = { balanced_accuracy: balancedAccuracy, mcc, kappa, kappa_linear: kappa, kappa_quadratic: kappa };

function balancedAccuracy({ tp, fp, fn, tn }) {
  const recalls = [divide(tp, tp + fn), divide(tn, tn + fp)].filter((recall) => !Number.isNaN(recall));
  return divide(sum(recalls), recalls.length);
}

function mcc({ tp, fp, fn, tn }) {
  return divide(tp * tn - fp * fn, Math.sqrt((tp + fp) * (tn + fn)) * Math.sqrt((tp + fn) * (tn + fp)), 0);
}

function kappa({ tp, fp, fn, tn }) {
  return divide(2 * (tp * tn - fp * fn), (tp + fp) * (fp + tn) + (tp + fn) * (fn + tn));
}

/** In a group, a yes-or-no ratio that is 0/0 for want of positives or negatives is left out. */
function ratioOf(formula, sums, counts) {
  const { result } = counts;
  const [top, bottom] = RATIOS[formula](sums, result.beta);
  if (bottom !== 0) return top / bottom;
  const oneSided = sums.tp + sums.fn === 0 || sums.tn + sums.fp === 0;
  const leftOut = formula.endsWith("_ratio") || (counts.empty === "absent" && result.yesOrNo && oneSided);
  return leftOut ? Number.NaN : asNumber(result.zeroDivision);
}

export function classScore(formula, counts, place) {
  const sums = counts.classes[place];
  if (formula in OF_MATRIX) {
    const isEmpty = counts.empty === "absent" && sums.tp + sums.fp + sums.fn === 0;
    return counts.isSeen(place) && !isEmpty ? OF_MATRIX[formula](sums) : Number.NaN;
  }
  const definedInGroup =
    counts.empty === "absent" && place !== counts.result.ignored && !isZeroOverZero(formula, counts, place);
  return counts.isSeen(place) || definedInGroup ? ratioOf(formula, sums, counts) : Number.NaN;
}

export function isZeroOverZero(formula, counts, place) {
  return formula in RATIOS && RATIOS[formula](counts.classes[place], counts.result.beta)[1] === 0;
}

export function pooledSums(counts, places = averagedClasses(counts)) {
  const total = (outcome) => sum(places.map((place) => counts.classes[place][outcome]));
  return { tp: total("tp"), fp: total("fp"), fn: total("fn"), tn: total("tn") };
}

function averagedClasses(counts) {
  const excluded = new Set(counts.result.excluded);
  return range(counts.classes.length).filter((place) => counts.isSeen(place) && !excluded.has(place));
}

function rightAnswers(counts) {
  return sum(counts.classes.map(({ tp, tn }) => (counts.result.multilabel ? tp + tn : tp)));
}

/** For yes-or-no counts, which are the only ones that a threshold moves. */
export function overallScore({ formula, average }, counts) {
  if (formula === "accuracy") return divide(rightAnswers(counts), counts.total);
  const places = averagedClasses(counts);
  if (places.length === 0) return Number.NaN;
  if (formula in OF_MATRIX && (average === "micro" || !counts.result.multilabel)) {
    return OF_MATRIX[formula](pooledSums(counts));
  }
  if (average === "micro") return ratioOf(formula, pooledSums(counts), counts);

  const scored = places
    .map((place) => ({ value: classScore(formula, counts, place), support: counts.support(place) }))
    .filter(({ value }) => !Number.isNaN(value));
  const bySupport = average === "weighted" && scored.some(({ support }) => support > 0);
  const weightOf = ({ support }) => (bySupport ? support : 1);
  return divide(sum(scored.map((each) => each.value * weightOf(each))), sum(scored.map(weightOf)));
}

function wilson([hits, trials]) {
  if (trials === 0) return null;
  const centre = hits + Z ** 2 / 2;
  const half = Z * Math.sqrt((hits * (trials - hits)) / trials + Z ** 2 / 4);
  const [low, high] = [centre - half, centre + half].map((end) => end / (trials + Z ** 2));
  return [hits === 0 ? 0 : low, hits === trials ? 1 : high];
}

/** The 95% interval where it has a closed form and the rows are independent, and otherwise null. */
export function classInterval(formula, counts, place) {
  if (!counts.result.independent) return null;
  const sums = counts.classes[place];
  if (formula === "f1") return wilson(RATIOS.iou(sums))?.map((iou) => (2 * iou) / (1 + iou)) ?? null;
  return PROPORTIONS.has(formula) ? wilson(RATIOS[formula](sums)) : null;
}

export function overallInterval({ formula }, counts) {
  const { result } = counts;
  if (result.multilabel || !result.independent) return null;
  if (formula === "accuracy") return wilson([rightAnswers(counts), counts.total]);
  return result.yesOrNo ? classInterval(formula, counts, 1) : null;
}
