"""Score names: `<score>[_at_<score>_<floor>][_macro|_micro|_weighted|_per_class][_<mean|median|...>_<grouping>]`."""

import difflib
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from torch_confmat._common.layout import Layout
from torch_confmat._scores.averaging import Policy
from torch_confmat._scores.custom import OwnRow, Score, row_of
from torch_confmat._scores.operating_points import at_floor
from torch_confmat._scores.score_rows import OneClass, Proportion, ScoreRow
from torch_confmat._scores.score_table import ALIASES, SCORES, top_k, top_k_recall

AVERAGES = ("macro", "micro", "weighted", None)
ACROSS = ("mean", "median", "std", "gap", "worst")
_GRAMMAR = re.compile(rf"(.+?)(?:_(macro|micro|weighted|per_class))?(?:_({'|'.join(ACROSS)})_(.+))?", re.DOTALL)
_AT_FLOOR = re.compile(r"(.+?)_at_(.+)_(-?[0-9]*\.?[0-9]+(?:e-?[0-9]+)?)")
_TOP_K = re.compile(r"top([1-9][0-9]*)_(accuracy|recall)")
_CALLED_ELSEWHERE = {
    **{"acc": "accuracy", "auc": "auroc", "roc_auc": "auroc", "ap": "average_precision", "map": "average_precision"},
    **{"loss": "log_loss", "cross_entropy": "log_loss", "nll": "log_loss", "f1_score": "f1", "jaccard": "iou"},
    **{"miou": "iou", "tpr": "recall", "tnr": "specificity", "cohen_kappa": "kappa", "matthews_corrcoef": "mcc"},
    **dict.fromkeys(("auprc", "aupr", "pr_auc", "prauc", "auc_pr", "aucpr", "prc_auc", "auc_prc"), "average_precision"),
}


class Name(NamedTuple):
    text: str
    base: str  # without an average or a grouping, and as it stands in the table
    row: ScoreRow
    average: str | None  # the name's own, or else the one given beside it
    across: str | None = None
    grouping: str | None = None
    k: int = 0
    ignore_empty: bool = False  # in a group, leave out a class that has no target

    def per_class(self, kind: str) -> bool:
        return self.average is None and self.row.by_class(kind)

    @property
    def only_per_class(self) -> bool:
        """Whether the name itself asks for each class's value."""
        own_text = self.text.removesuffix(f"_{self.across}_{self.grouping}")
        return own_text.endswith("_per_class") and not isinstance(self.row, OwnRow)

    @property
    def is_mean_over_rows(self) -> bool:
        """Whether the mean of its values for some batches, by their rows, is its value for all of them."""
        is_share_of_rows = isinstance(self.row, Proportion) or self.average in self.row.accuracy_when
        return not self.grouping and (is_share_of_rows or self.base in ("log_loss", "brier"))

    @property
    def is_spread(self) -> bool:
        return self.across in ("std", "gap")

    @property
    def higher_is_better(self) -> bool:
        return self.row.higher_is_better and not self.is_spread

    @property
    def range(self) -> tuple[float, float]:
        return (0.0, self.row.high - self.row.low) if self.is_spread else (self.row.low, self.row.high)

    def pooled(self) -> "Name":
        return self._replace(across=None, grouping=None)

    def overall(self, policy: Policy) -> "Name":
        return self if self.average else self._replace(average=default_average(policy))

    def of_class(self, index: int) -> "Name":
        return self._replace(row=OneClass.of(self.row, index))


def default_average(policy: Policy) -> str:
    return settled("auto", policy.entities)


def settled(average: Any, entities: bool) -> Any:
    """Replaces the averages "auto" and "none" by what they mean."""
    return ("micro" if entities else "macro") if average == "auto" else None if average == "none" else average


def check_average(average: Any) -> None:
    if average not in AVERAGES:
        raise ValueError(f"Unknown average {average!r}. Choose from: 'macro', 'micro', 'weighted', None.")


def by_key(scores: Iterable[Any]) -> dict[str, Any]:
    """Names are their own keys, and a `Score` goes by its function's name."""
    found: dict[str, Any] = {}
    for each in scores:
        if found.setdefault(str(each), each) != each:
            raise ValueError(f"Two scores would have the key {str(each)!r}. Give them as a mapping from key to score.")
    return found


def parse(
    text: Any, average: str | None, layout: Layout, policy: Policy, own: Mapping[str, ScoreRow] | None = None
) -> Name:
    """Refuses a name that has no meaning for this kind of counts. `own` holds the user's scores, by key."""
    average, own = settled(average, policy.entities), own or {}
    check_average(average)
    if isinstance(text, Score):
        keys = (key for key, row in own.items() if isinstance(row, OwnRow) and row.function is text.function)
        key = next(keys, str(text))
        return Name(key, key, row_of(text, key), average)
    if isinstance(text, str) and text in own:
        return Name(text, text, own[text], average)
    found = _GRAMMAR.fullmatch(text) if isinstance(text, str) else None
    base, own_average, across, grouping = found.groups() if found else ("", None, None, None)
    if base == "top1_accuracy" and base not in own and layout.kind == "multilabel":
        raise ValueError(
            f"{text!r} is for multiclass counts, but these are multilabel. For right decisions, use 'accuracy'."
        )
    base = base if base in own else ALIASES.get(base, base)
    k = int(top[1]) if (top := _TOP_K.fullmatch(base)) else 0
    row = _row(base, own) if top is None else top_k(k) if top[2] == "accuracy" else top_k_recall(k)
    if row is None:
        raise ValueError(_unknown(text, own))
    if policy.entities and (row.true_negatives or row.needs):
        raise ValueError(
            f"Entities have no {text!r}: they have no true negatives to count, and no scores to rank. Choose from: "
            "precision, recall, f1, fbeta, fnr, iou. For scores by token, use ConfusionMetrics."
        )
    if layout.kind not in row.kinds:
        raise ValueError(f"{text!r} is for {' and '.join(row.kinds)} counts, but these are {layout.kind}.")
    if k > layout.size:
        raise ValueError(f"{text!r} needs at least {k} classes, but there are {layout.size}.")
    if own_average not in (None, "micro") and not row.by_class(layout.kind):
        advice = " Each class's accuracy is its recall, and their mean is balanced_accuracy." * (base == "accuracy")
        advice += f" For each class's, and their mean, ask for top{k}_recall." * bool(k)
        raise ValueError(f"{base} is a score of all classes together, so it has no _{own_average}.{advice}")
    if own_average is not None:
        average = None if own_average == "per_class" else own_average
    return Name(text, base, row, average, across, grouping, k)


def _row(base: str, own: Mapping[str, ScoreRow]) -> ScoreRow | None:
    if base in own or not (found := _AT_FLOOR.fullmatch(base)):
        return own.get(base) or SCORES.get(ALIASES.get(base, base))
    score, limited, floor = _row(found[1], {}), _row(found[2], {}), float(found[3])
    if score is None or limited is None:
        return None
    if score.needs or limited.needs:
        raise ValueError(f"In {base!r}, both scores must be of the counts, such as recall and precision.")
    if not limited.low <= floor <= limited.high:
        raise ValueError(f"In {base!r}, the floor must be from {limited.low:g} to {limited.high:g}, such as 0.95.")
    return at_floor(score, limited, floor)


def _unknown(text: Any, own: Iterable[str]) -> str:
    if callable(text):
        return f"A function of the counts goes in a Score, as in Score({getattr(text, '__name__', 'function')})."
    nearest = _nearest(str(text), own)
    by_need: dict[bool, list[str]] = {False: [], True: ["top<k>_accuracy", "top<k>_recall"]}
    for name, row in SCORES.items():
        by_need[row.needs is not None].append(name)
    return (
        f"Unknown score {text!r}.{f' Did you mean {nearest!r}?' if nearest else ''} Choose from:\n"
        f"  of the counts: {', '.join(by_need[False])}; also dice, sensitivity, ppv\n"
        f"  of the rows: {', '.join(by_need[True])}\n"
        "  at a floor: <score>_at_<score>_<floor>, such as recall_at_precision_0.9\n"
        f"A name may end in _macro, _micro, _weighted or _per_class, and then in _<{'|'.join(ACROSS)}>_<grouping>."
    )


def _nearest(text: str, own: Iterable[str]) -> str | None:
    words = re.split(r"[_\s/-]+", re.sub(r"top[_-]", "top", text.lower()))
    averages = [word for word in words if word in AVERAGES]
    rest = "_".join(word for word in words if word not in AVERAGES)
    known = {name: name for name in (*SCORES, *ALIASES, *own)} | _CALLED_ELSEWHERE
    known |= {name: name for k in re.findall(r"top([0-9]+)", rest) for name in (f"top{k}_accuracy", f"top{k}_recall")}
    close = difflib.get_close_matches(rest, known, 1)
    return "_".join([known[close[0]], *averages[:1]]) if close else None
