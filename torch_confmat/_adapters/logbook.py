"""What is logged and remembered of each evaluation: its scores under their keys, the best so far, the threshold."""

import math
import re
import string
from collections.abc import Mapping, Sequence
from typing import Any

from torch_confmat._adapters import loggers
from torch_confmat._metrics.base import BaseConfusionMetrics
from torch_confmat._result import for_trainers
from torch_confmat._result.matrix import ConfusionMatrix

Judge = tuple[str, bool]  # a score's key, and whether higher is better


def asked_scores(metric: BaseConfusionMetrics) -> dict[str, str]:
    scores = metric.scores
    return {scores: scores} if isinstance(scores, str) else scores


def judge_by(metric: BaseConfusionMetrics, score: str | None = None) -> Judge:
    """`score` is one of the metric's, by its key or its name. The default is F1, or else the first."""
    asked = asked_scores(metric)
    score = "f1" if score is None and "f1" in asked else score
    fitting = [score] if score in asked else [key for key, name in asked.items() if score in (None, name)]
    if not fitting:
        raise ValueError(f"best={score!r} is not among the metric's scores: {', '.join(asked)}. Add it to scores=.")
    alone: Any = metric.clone()
    alone.reset()
    alone.scores = asked[str(fitting[0])]
    return str(fitting[0]), alone.higher_is_better


class Keys:
    def __init__(self, pattern: str, name: str, stages: Sequence[str]) -> None:
        if not re.fullmatch(r"[\w-]*", name, re.ASCII):
            raise ValueError(f"name goes into log keys, so it may hold only letters, digits, _ and -, but is {name!r}.")
        fields = {field for _, field, *_ in string.Formatter().parse(pattern) if field is not None}
        if fields != {"stage", "score"} and not (fields == {"score"} and len(stages) == 1):
            raise ValueError(
                f"key must hold {{stage}} and {{score}}, as '{{stage}}/{{score}}' does, but is {pattern!r}."
            )
        self._pattern, self.prefix = pattern, f"{name}_" if name else ""

    def __call__(self, stage: str, score: str, suffix: str = "") -> str:
        return self._pattern.format(stage=stage, score=self.prefix + score) + suffix


class Logbook:
    def __init__(self, per_class: bool, best: Judge | None, tune_threshold: str | None) -> None:
        self._per_class, self.best, self.tune_threshold = per_class, best, tune_threshold
        self.history: list[dict[str, Any]] = []
        self.results: dict[str, ConfusionMatrix] = {}
        self._resumed = False
        self.threshold: Any = None  # tuned for the weights that the model has now
        self._bests: dict[str, dict[str, Any]] = {}  # by loader: the value, the result as text, whether it is a fit's

    def enter(
        self, series: str, epoch: int | None, step: int, fitting: bool, result: ConfusionMatrix
    ) -> dict[str, float]:
        """Gives the overall scores."""
        scores, self.results[series] = for_trainers.overall_scores(result), result
        row = {"stage": series, "epoch": epoch, "step": step}
        if fitting and self._resumed:  # such a run can end the same epoch twice
            self.history[:] = [old for old in self.history if not row.items() <= old.items()]
        self.history.append(row | scores | row)
        return scores

    def best_so_far(self, suffix: str, scores: Mapping[str, float], fitting: bool) -> dict[str, float]:
        """A separate `validate`, perhaps on other data, does not displace the best of a fit."""
        if self.best is None:
            return {}
        (key, higher), known = self.best, self._bests.get(suffix)
        value, sign = scores[key], 1 if higher else -1
        if not math.isnan(value) and (known is None or (fitting, sign * value) > (known["fit"], sign * known["value"])):
            result = self.results[f"val_best{suffix}"] = self.results[f"val{suffix}"]
            known = self._bests[suffix] = {"value": value, "result": for_trainers.to_text(result), "fit": fitting}
        return {f"{key}_best": math.nan if known is None else known["value"]}

    def tune(self, result: ConfusionMatrix, all_loggers: Sequence[Any]) -> dict[str, float]:
        if self.tune_threshold is None or result.total == 0:
            return {}
        found = result.best_threshold(self.tune_threshold)
        self.threshold = self.history[-1]["threshold"] = found if isinstance(found, float) else found.tolist()
        if isinstance(found, float):
            return {"threshold": found}
        labels = loggers.class_keys(result.class_names, all_loggers)
        return {f"threshold/{label}": each for label, each in zip(labels, self.threshold, strict=True)}

    def of_each_class(self, result: ConfusionMatrix, suffix: str, all_loggers: Sequence[Any]) -> dict[str, float]:
        folder = "_per_class" if not suffix and loggers.keeps_keys_as_files(all_loggers) else ""
        return for_trainers.class_scores(
            result, self._per_class, lambda names: loggers.class_keys(names, all_loggers), folder
        )

    def forget_results(self, stage: str) -> None:
        for key in [key for key in self.results if key.partition("/")[0] == stage]:
            del self.results[key]

    def state(self) -> dict[str, Any]:
        best = {"by": self.best[0], "loaders": dict(self._bests)} if self.best else None
        return {"history": [dict(row) for row in self.history], "best": best, "threshold": self.threshold}

    def restore(self, state: Mapping[str, Any]) -> None:
        """With nothing, it starts afresh."""
        best, self._resumed = state.get("best"), bool(state)
        self.history[:], self.threshold = state.get("history", []), state.get("threshold")
        self._bests = dict(best["loaders"]) if best and self.best and best["by"] == self.best[0] else {}
        self.forget_results("val_best")
        self.results |= {
            f"val_best{suffix}": for_trainers.from_text(each["result"]) for suffix, each in self._bests.items()
        }
