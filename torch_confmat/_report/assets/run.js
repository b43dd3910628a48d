// Is it getting better: a score through the run, and beside it the selected group, class or cell.

import { chart } from "./chart.js";
import { Counts } from "./counts.js";
import { closestTo, selectedIn } from "./derive.js";
import { h } from "./dom.js";
import { amount, plural, scoreText } from "./format.js";
import { asNumber } from "./numbers.js";
import { outcomesIn, resultOf } from "./result.js";
import { classScore } from "./scores.js";
import { go } from "./view.js";
import { cellTitle, choice, controls, named, quiet } from "./widgets.js";

export function pointName(point) {
  const series = point.repeat ? `${point.series} ${point.repeat + 1}` : point.series;
  if (point.untrained) return `${series}: the weights as given, before any training here`;
  if (point.epoch == null) return `${series}: weights of no known epoch`;
  const remarks = (point.foreign ? " of another run" : "") + (tagOf(point) ? ` (${tagOf(point)})` : "");
  return `${series}: epoch ${point.epoch}, step ${amount(point.step)}${remarks}`;
}

/** The checkpoint's best is marked apart only where the callback was asked for another. */
function tagOf({ best, saved }) {
  return (best && "best") || (saved && "saved");
}

export function runPanel(shown) {
  const { run, view, result } = shown;
  if (run.isRun && run.points.length === 0) return h("p", null, "A run has begun. Reload after its first epoch.");
  if (run.points.length === 0 || (run.points.length === 1 && result)) return null;
  const keys = [...new Set(run.points.flatMap((point) => Object.keys(point.scores)))];
  const key = [view.score, run.best?.column, keys[0]].find((each) => keys.includes(each));
  const overall = { id: "run-chart", title: key, name: key, valueAt: (point) => point.scores[key] };
  const selection = result && selectionLine(shown, key);
  const thinned = run.points.filter((point) => !point.held).length;
  return [
    h("h2", null, "Through the run"),
    controls(
      "run-controls",
      shown.point && epochChoices(shown),
      choice(
        "score",
        "Score",
        keys.map((each) => [each, each]),
        key,
        (score) => go({ score }),
      ),
    ),
    shown.point && standInCaveat(shown),
    h(
      "div",
      { class: "charts" },
      runChart(shown, overall),
      (selection && runChart(shown, selection)) || quiet("Select a class, a cell or a group to follow it here."),
    ),
    selection && selectionCaveats(shown, selection, key),
    quiet(
      run.points.some((point) => point.best) && whatIsBest(run.best),
      "Click a point to open it. ",
      shown.asked?.threshold && "Each epoch is at the threshold that it was counted at. ",
      thinned > 0 &&
        `To keep the page small, it holds only the overall and the class scores of ${plural(thinned, "evaluation")}.`,
    ),
  ];
}

function whatIsBest({ key, higher_is_better: higher, series, class_name: name }) {
  const whose = name != null && [" of ", named(name)];
  return [`The best epoch has the ${higher ? "highest" : "lowest"} ${key}`, whose, ` on ${series}. `];
}

/** Says so if the evaluation that is open only stands in for the one that was asked for. */
function standInCaveat({ run, view, point }) {
  const pinned = run.points.find((each) => each.id === view.at);
  const best = run.points.find((each) => each.best);
  const say = (text) => h("p", { class: "caveat" }, `${text} This is the nearest: ${pointName(point)}.`);
  if (pinned && pinned !== point) return say(`This page has no room for ${pointName(pinned)}.`);
  const isBesideBest = !best || view.at != null || (point.epoch === best.epoch && !point.foreign);
  return !isBesideBest && say(`The best is epoch ${best.epoch}, of which this page has no ${point.series}.`);
}

function selectionCaveats({ run, selected }, { name, valueAt, isOwnScore }, key) {
  const own = run.points.filter((point) => !point.foreign);
  const lacking = own.filter((point) => valueAt(point) === undefined).length;
  const isOtherScore = selected.cell == null && name !== key && !isOwnScore;
  const text = [
    isOtherScore && `The selection's chart shows ${name}, since the page has no ${key} for it. `,
    lacking > 0 && `The page lacks the selection in ${amount(lacking)} of the ${plural(own.length, "evaluation")}.`,
  ];
  return text.some(Boolean) && h("p", { class: "caveat" }, text);
}

/** "The best" and "the latest" go on to whichever that is after a reload. */
function epochChoices({ run, view, point }) {
  const held = run.points.filter((each) => each.held);
  const inSeries = (series) => held.filter((each) => each.series === series);
  const stages = [...new Set(held.map((each) => each.series))].map((series) => [series, series]);

  const hasBest = held.some((each) => each.best);
  const bestName = inSeries(point.series).some((each) => each.best) ? "the best" : "beside the best";
  const moving = [...(hasBest ? [["best", bestName]] : []), ["latest", "the latest"]];
  const epochs = [...moving, ...inSeries(point.series).map((each) => [each.id, pointName(each)])];
  const isFixed = run.points.some((each) => each.id === view.at);
  const followed = view.at === "latest" ? view.at : moving[0][0];
  const chosen = isFixed ? point.id : followed;
  const toStage = (stage) => go({ stage, at: isFixed ? closestTo(point, inSeries(stage)).id : view.at });
  // From an evaluation of another stage than the watched one, "the best" and "the latest" stay in that stage.
  const staysInStage = view.stage != null || !point.training || (isFixed && point.series !== run.best?.series);
  const stage = staysInStage ? point.series : null;
  return [
    choice("stage", "Stage", stages, point.series, toStage),
    choice("at", "Open", epochs, chosen, (at) => go({ at: at === "best" ? null : at, stage })),
  ];
}

/**
 * The narrowest selection, by the chosen score where it has one. Each epoch's is worked out from its own frame.
 * `valueAt` gives undefined where the page lacks it, and NaN where there was nothing to score.
 */
function selectionLine({ result, view, selected }, key) {
  const inEach = (read) => (point) => {
    const own = point.held && resultOf(point.id);
    if (!own) return undefined;
    const ownSelected = selectedIn(own, view);
    const counts = selected.group ? ownSelected.group?.counts : own.counts;
    if (counts) return read(counts, ownSelected);
    const grouping = own.groupings.find(({ name }) => name === view.grouping);
    return !ownSelected.group && grouping && grouping.groups.length === grouping.count ? Number.NaN : undefined;
  };
  const line = (title, name, read, more) => {
    const where = selected.group && [" in ", named(view.grouping), " ", named(view.group)];
    return { id: "selection-chart", title: [title, where], name, valueAt: inEach(read), ...more };
  };
  if (selected.cell != null) {
    const read = (counts, { cell }) => (cell != null && counts.knows(cell) ? counts.count(cell) : undefined);
    return line(cellTitle(result, selected.cell), "count", read, { asText: amount, whole: !result.weighted });
  }
  if (selected.class != null) {
    const chosenScore = result.headline.find((score) => score.key === key);
    const base = chosenScore?.column ?? key.split("/")[0];
    const column = result.columns.find((each) => each.key === base && (each.formula || !selected.group));
    const name = column?.key ?? (chosenScore?.formula?.endsWith("accuracy") ? "recall" : "f1");
    const ofFrames = {
      ...line([`${name} of `, named(view.class)], name, (counts, own) =>
        own.class == null ? undefined : scoreOfClass(name, counts, own.class),
      ),
      isOwnScore: Boolean(column),
    };
    if (selected.group || (column && !column.formula)) return ofFrames;
    const ofSums = (point) => {
      const outcomes = outcomesIn(point.id, view.class);
      return outcomes && classScore(name, Counts.ofOneClass(result, selected.class, outcomes), selected.class);
    };
    return { ...ofFrames, valueAt: (point) => (point.held ? ofFrames.valueAt(point) : ofSums(point)) };
  }
  if (!selected.group) return null;
  if (Object.hasOwn(selected.group.headline ?? {}, key)) return line(key, key, (_, { group }) => group.headline[key]);
  const name = result.groupings[selected.group.groupingPlace].score.key;
  return line(name, name, (_, { group }) => group.value);
}

function scoreOfClass(name, counts, place) {
  const column = counts.result.columns.find((each) => each.key === name);
  return column?.formula ? classScore(name, counts, place) : column?.values[place];
}

function runChart({ run, view, point: current }, { id, title, name, valueAt, asText = scoreText, whole }) {
  const own = run.points.filter((point) => !point.foreign);
  const trained = own.filter((point) => point.training);
  const onceAnEpoch = new Set(trained.map((point) => `${point.series} ${point.epoch}`)).size === trained.length;
  const across = onceAnEpoch ? "epoch" : "step";
  const asDrawn = (point) => {
    const y = asNumber(valueAt(point));
    const text = `${pointName(point)}: ${Number.isNaN(y) ? "–" : asText(y)}${point.held ? "" : " (scores only)"}`;
    const open = () => go({ at: point.id, stage: view.stage && point.series }); // or the nearest that the page holds
    const tag = point.series === run.best?.series && tagOf(point); // the other loaders' would overlap it
    return { x: point[across], y, text, open, mark: pointMark(point, current), tag, tagBelow: point.saved };
  };
  const lines = [...new Set(own.map((point) => point.series))].map((series, index) => ({
    label: series,
    kind: `line-${index % 6}`,
    points: own.filter((point) => point.series === series).map(asDrawn),
    loose: !trained.some((point) => point.series === series),
  }));
  return chart({ id, title, lines, x: { name: across, whole: true, tight: true }, y: { name, whole } });
}

function pointMark(point, current) {
  if (point === current) return "current";
  if (tagOf(point) || !point.training) return "large";
  return point.held ? "" : "faint";
}
