// How a run's stages stand to each other: the same weights on test, validation and training.

import { scoreText } from "./format.js";
import { asNumber } from "./numbers.js";
import { resultOf } from "./result.js";

const LEAST_GAP = 0.02;

function isValidation(point) {
  return point.training && point.series !== "train";
}

/** The latest test of each loader that was made with the weights of this validation. */
export function testsOf(run, validation) {
  if (!validation || !isValidation(validation)) return [];
  const isOfItsWeights = ({ epoch, step, foreign }) =>
    !foreign && epoch === validation.epoch && step === validation.step;
  const tests = run.points.filter((point) => !point.training && /^test/.test(point.series) && isOfItsWeights(point));
  return [...new Map(tests.map((test) => [test.series, test])).values()];
}

/** As findings. A test comes first, whichever epoch is open, and then the open epoch's training. */
export function gapFindings({ run, point }) {
  if (!point || point.foreign) return [];
  const all = run.points.filter((each) => isValidation(each) && !each.foreign);
  const watched = all.some(({ series }) => series === run.best?.series) ? run.best.series : all[0]?.series;
  const validations = all.filter(({ series }) => series === (isValidation(point) ? point.series : watched));
  const here = validations.includes(point) ? point : validations.findLast(({ epoch }) => epoch === point.epoch);
  const tested = [here, ...validations.toReversed()].find((each) => testsOf(run, each).length > 0);
  const training = here && run.points.findLast((each) => each.series === "train" && each.epoch === here.epoch);
  const ofTests = testsOf(run, tested).map((test) =>
    gapFinding(run, test, tested, "The test data may be unlike the validation's, or the choices fit that by luck."),
  );
  const ofTraining =
    training && gapFinding(run, here, training, "The model may overfit, or the two may differ in kind.");
  return [...ofTests, ofTraining].filter(Boolean);
}

/** By one score alone, since one of many would differ by luck. The gap's interval is Newcombe's. */
function gapFinding(run, later, earlier, explanation) {
  const [own, other] = [later, earlier].map((point) => resultOf(point.id)?.headline ?? []);
  const withInterval = (cards, key) => cards.find((card) => card.key === key && card.interval);
  const keys = [run.best?.column, ...own.map((card) => card.key)];
  const key = keys.find((each) => withInterval(own, each) && withInterval(other, each));
  if (key == null) return null;
  const [worse, better] = [withInterval(own, key), withInterval(other, key)];
  const [low, high] = worse.higherIsBetter ? [worse, better] : [better, worse];
  const gap = asNumber(high.value) - asNumber(low.value);
  const byChance = Math.hypot(asNumber(low.interval[1]) - low.value, high.value - asNumber(high.interval[0]));
  if (!(gap >= LEAST_GAP && gap > byChance)) return null;
  return {
    lead: `Its ${key} is clearly worse on ${later.series} than on ${earlier.series}.`,
    detail: `At epoch ${later.epoch} it is ${scoreText(worse.value)}, against ${scoreText(better.value)}. ${explanation}`,
    view: { at: later.id, stage: null },
  };
}
