"""The table over many runs, and what a gate found."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from torch_confmat._common.extras import require
from torch_confmat._compare_runs.gate import Verdict
from torch_confmat._compare_runs.run_statistics import SEEDS_ONLY, UNPAIRED, Difference, Summary, holm
from torch_confmat._display.table_formats import Block, Table, as_text
from torch_confmat._display.text import number
from torch_confmat._display.to_pandas import escaped
from torch_confmat._scores.group_scores import over_folds
from torch_confmat._scores.parse_name import Name
from torch_confmat._scores.record import Record

if TYPE_CHECKING:
    from pandas import DataFrame

_PRINTED = 20
_ADVICE = {
    UNPAIRED: "Unpaired tests miss small changes. To pair the runs, count with keep_samples=True.",
    SEEDS_ONLY: (
        "Seeds only leaves out the luck of the test set. To cover it, keep the samples, or for pixels and tokens "
        "the groups."
    ),
}


def _p(value: float) -> str:
    return "-" if math.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"


class Sheet(NamedTuple):
    """`summaries` and `differences` go by score, and then by model."""

    summaries: dict[str, dict[str, Summary]]
    differences: dict[str, dict[str, Difference]]
    baseline: str
    splits: float | None  # for folds: into how many parts the data was split
    doubts: list[str]

    @property
    def counts(self) -> dict[str, int]:
        return {model: summary.n for model, summary in next(iter(self.summaries.values())).items()}

    def corrected(self, score: str) -> dict[str, float]:
        differences = self.differences[score]
        return dict(zip(differences, holm([each.p_value for each in differences.values()]), strict=True))

    def blocks(self) -> list[Block]:
        counts = self.counts
        columns = [["model", *counts], ["folds" if self.splits else "runs", *map(str, counts.values())]]
        for score, summaries in self.summaries.items():
            spreads = (number(each.mean) + f" ± {number(each.std)}" * (each.n > 1) for each in summaries.values())
            columns.append([score, *spreads])
            if len(counts) > 1:
                changes = {model: number(each.difference, True) for model, each in self.differences[score].items()}
                p_values = {model: _p(each) for model, each in self.corrected(score).items()}
                columns.append(["change", *(changes.get(model, "") for model in counts)])
                columns.append(["p (Holm)" if len(counts) > 2 else "p", *(p_values.get(model, "") for model in counts)])
        return [Table(list(zip(*columns, strict=True))), self._notes()]

    def _notes(self) -> list[str]:
        counts, scores_of = self.counts, dict[str, dict[str, None]]()
        notes = [f"Mean ± standard deviation over {'folds' if self.splits else 'seeds'}."]
        for score, differences in self.differences.items():
            for each in differences.values():
                scores_of.setdefault(each.method, {})[score] = None
        if scores_of:
            methods = [f"{method} ({', '.join(scores)})" for method, scores in scores_of.items()]
            notes[0] += f" Changes are from {self.baseline}."
            notes.append(f"Method: {'; '.join(methods if len(methods) > 1 else scores_of)}.")
        if self.splits:
            notes.append(f"Each fold is taken to test {1 / self.splits:.1%} of the rows, and to train on the rest.")
        if len(counts) > 2:
            notes.append(f"Each score's p-values have Holm's correction for {len(counts) - 1} comparisons.")
        notes += [advice for method, advice in _ADVICE.items() if method in scores_of]
        if any(math.isnan(each.p_value) for own in self.differences.values() for each in own.values()):
            notes.append("A p-value of - means that nothing varied, so the noise is not known.")
        lone = [model for model, count in counts.items() if count == 1]
        if self.baseline in lone and (uncovered := [model for model in lone if model != self.baseline]):
            notes.append(f"With one run a side, seeds are not covered: {', '.join(uncovered)}.")
        if 0 < len(lone) < len(counts):
            notes.append("Against several runs, a lone run is taken to vary as they do.")
        return notes + self.doubts

    def frame(self, escape_formulas: bool) -> "DataFrame":
        pandas, lines = require("pandas", "pandas"), dict[str, dict[tuple[str, str], Any]]()
        for model in self.counts:
            line = lines[escaped(model) if escape_formulas else model] = {}
            for score, summaries in self.summaries.items():
                figures = summaries[model]._asdict()
                if found := self.differences[score].get(model):
                    figures |= {"difference": found.difference, "difference_low": found.low}
                    figures |= {"difference_high": found.high, "p_value": found.p_value}
                    figures |= {"p_holm": self.corrected(score)[model], "method": found.method}
                line |= {(escaped(score) if escape_formulas else score, key): each for key, each in figures.items()}
        columns = pandas.MultiIndex.from_tuples(max(lines.values(), key=len), names=["score", None])
        table = [[line.get(column, math.nan) for column in columns] for line in lines.values()]
        return pandas.DataFrame(table, pandas.Index(lines, name="model"), columns)


def doubts(records: Mapping[str, Sequence[Record]], names: Mapping[str, Name]) -> list[str]:
    found, first = [], next(iter(records.values()))[0]
    for model, (one, *others) in records.items():
        if others and all(one.counts.same_as(other.counts) for other in others):
            found.append(f"All the runs of {model} have the same counts. Check that they really differ.")
    for key, name in names.items():
        if mean := over_folds(first, name):
            found.append(f"{key} pools the scores of all folds, which is not their mean, {mean.text}.")
    return found


def verdict(outcome: Verdict, model: str, baseline: str, lone: bool) -> str:
    found = outcome.found
    blocks: list[Block] = [
        [f"Checks that find {model} worse than {baseline}: {len(found) or 'none'} of {outcome.checks:,}."]
    ]
    if found:
        rows = [
            (each.where, "" if each.key is None else str(each.key), each.score, *map(number, each[3:5]), _p(each[5]))
            for each in found[:_PRINTED]
        ]
        blocks.append(Table([("where", "key", "score", "before", "after", "p"), *rows], left=3))
    notes = [f"The first {_PRINTED} are shown."] * (len(found) > _PRINTED)
    notes.append(f"The smallest drop in overall {outcome.score} that would show is {outcome.smallest_drop:.4f}.")
    notes += ["With one baseline run, the noise of seeds is not measured."] * lone
    return as_text([*blocks, notes])
