"""The grammar of score names: `<score>[_macro|_micro|_weighted|_per_class][_mean_<grouping>|_worst_<grouping>]`."""

import re
from typing import Any, NamedTuple

from torch_confmat._counting.layout import Layout
from torch_confmat._statistics.scorer import Policy, Row
from torch_confmat._statistics.scores import ALIASES, SCORES, top_k

AVERAGES = ("macro", "micro", "weighted", None)
_GRAMMAR = re.compile(r"(.+?)(?:_(macro|micro|weighted|per_class))?(?:_(mean|worst)_(.+))?", re.DOTALL)


class Name(NamedTuple):
    text: str
    base: str  # as it stands in the table
    row: Row
    average: str | None  # the name's own, or else the one given beside it
    across: str | None = None  # "mean" or "worst"
    grouping: str | None = None
    k: int = 0
    ignore_empty: bool = False  # in a group, leave out a class that has no target

    def per_class(self, kind: str) -> bool:
        return self.average is None and self.row.by_class(kind)

    @property
    def only_per_class(self) -> bool:
        """Whether the name itself asks for each class's value."""
        return "_per_class" in self.text.removesuffix(f"_{self.across}_{self.grouping}")

    @property
    def higher_is_better(self) -> bool:
        return self.row.higher_is_better

    def pooled(self) -> "Name":
        return self._replace(across=None, grouping=None)

    def overall(self, policy: Policy) -> "Name":
        return self if self.average else self._replace(average=default_average(policy))


def default_average(policy: Policy) -> str:
    return "micro" if policy.entities else "macro"


def check_average(average: Any) -> None:
    if average not in AVERAGES:
        raise ValueError(f"Unknown average {average!r}. Choose from: 'macro', 'micro', 'weighted', None.")


def parse(text: Any, average: str | None, layout: Layout, policy: Policy) -> Name:
    """Refuses a name that has no meaning for this kind of counts. The average "auto" is their default."""
    average = default_average(policy) if average == "auto" else average
    check_average(average)
    found = _GRAMMAR.fullmatch(text) if isinstance(text, str) else None
    base, own, across, grouping = found.groups() if found else ("", None, None, None)
    base = ALIASES.get(base, base)
    k = int(top[1]) if (top := re.fullmatch(r"top([1-9][0-9]*)_accuracy", base)) else 0
    if not k and base not in SCORES:
        raise ValueError(
            f"Unknown score {text!r}. Choose from: {', '.join(SCORES)}, dice, sensitivity, top<k>_accuracy. A name may "
            "end in _macro, _micro, _weighted or _per_class, and then in _mean_<grouping> or _worst_<grouping>."
        )
    row = top_k(k) if k else SCORES[base]
    if policy.entities and (row.true_negatives or row.needs):
        raise ValueError(
            f"Entities have no {text!r}: they have no true negatives to count, and no scores to rank. Choose from: "
            "precision, recall, f1, fbeta, fnr, iou. For scores by token, use ConfusionMetrics."
        )
    if layout.kind not in row.kinds:
        raise ValueError(f"{text!r} is for {' and '.join(row.kinds)} counts, but these are {layout.kind}.")
    if k > layout.size:
        raise ValueError(f"{text!r} needs at least {k} classes, but there are {layout.size}.")
    if own not in (None, "micro") and not row.by_class(layout.kind):
        advice = " Each class's accuracy is its recall, and their mean is balanced_accuracy." * (base == "accuracy")
        raise ValueError(f"{base} is a score of all classes together, so it has no _{own}.{advice}")
    return Name(text, base, row, average if own is None else None if own == "per_class" else own, across, grouping, k)
