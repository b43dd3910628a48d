"""The metric that counts for several members of a collection, and keeps track of which have had each batch."""

import copy
import functools
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from torch_confmat._common.layout import FIRST_CELL, NO_CLASS, SKIPPED, Layout
from torch_confmat._count import fault_messages, reference
from torch_confmat._fuse.evidence import Evidence, OfBatch, OfRecord
from torch_confmat._fuse.member_values import MemberValues
from torch_confmat._fuse.translation import OF_SCORES, Counting, Wanted
from torch_confmat._inputs import check
from torch_confmat._inputs.batch import Rules
from torch_confmat._inputs.tensors import FLOATS, to_tensor
from torch_confmat._metric import scoring, which_ranks
from torch_confmat._metric.book import StageCount
from torch_confmat._metric.metric import BaseConfusionMetrics
from torch_confmat._metric.state import State
from torch_confmat._scores.record import Record
from torch_confmat._scores.score_table import HEADLINE
from torch_confmat._steps.step import Step
from torch_confmat._tallies.row_facts import Rows

NOTHING_COUNTED = (
    "Nothing has been counted, so these scores mean nothing. Read the collection after update and before reset. "
    "Lightning resets what it has logged when the epoch ends."
)
_ASK = (
    "Float preds could be logits or probabilities, and their values cannot tell which. Pass "
    "fuse(..., from_logits=True) or fuse(..., from_logits=False)."
)


class SharedCount(BaseConfusionMetrics[Any]):
    """Its `compute` and `forward` give each member's value, under the member's name."""

    def __init__(self, counting: Counting, members: Mapping[str, Wanted], from_logits: bool | None) -> None:
        of_scores = any(wanted.score in OF_SCORES for wanted in members.values())
        must_know = of_scores or counting.task != "multiclass"
        arguments: dict[str, Any] = {
            "scores": _scores_for_the_result(members),
            "average": "auto",
            "num_classes": counting.size,
            "ignore_index": counting.ignore_index,
            "class_dim": None if counting.task == "binary" else 1,
            "kwargs": dict(counting.sync),
        }
        if must_know:  # without the user's word, `_checked` lets no score through
            arguments["from_logits"] = from_logits if from_logits is not None or not of_scores else True
        if counting.task != "multiclass":
            arguments["threshold"] = 0.5 if counting.threshold is None else counting.threshold
        super().__init__(counting.task, arguments)
        self.members = dict(members)
        self.asks_for_from_logits = must_know and from_logits is None
        self._begin()

    def _begin(self) -> None:
        self._values = MemberValues(self.members, self._settings.rules)
        self.latest_batch: Any = None  # while some members have yet to be given it
        self.held_scores: Any = None  # while the collection reads its members one by one
        self.latest_dtype = torch.float32

    def __getstate__(self) -> dict[str, Any]:
        fields = super().__getstate__()
        return {name: value for name, value in fields.items() if name not in ("_values", "latest_batch", "held_scores")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._begin()

    def extra_repr(self) -> str:
        return ", ".join(self.members)

    # Counting and scoring

    def _checked(self, state: State, alone: bool, preds: Any, target: Any, *more: Any) -> Any:
        preds, target = self._as_torchmetrics_reads(preds, target)
        return super()._checked(state, alone, preds, target, *more)

    def _as_torchmetrics_reads(self, preds: Any, target: Any) -> tuple[Any, Any]:
        if type(preds) is not Tensor or type(target) is not Tensor:
            preds, target = to_tensor("preds", preds), to_tensor("target", target)
        if preds.dtype in FLOATS:
            if self._settings.task == "multiclass" and preds.shape == target.shape:  # labels, though they are floats
                return preds.long().where(preds == preds.floor(), NO_CLASS), target
            if self.asks_for_from_logits and preds.numel():
                raise ValueError(_ASK)
            self.__dict__["latest_dtype"] = preds.dtype
        return preds, target

    def _scores_of_batch(self, state: State, rows: Rows | None) -> dict[str, Tensor]:
        ranks = which_ranks.for_a_step(self)
        evidence: Evidence
        if rows is None or ranks is not None:
            evidence = OfRecord(scoring.record_of_batch(state, rows, ranks))
        else:
            evidence = OfBatch(state, rows)
        return self._in_their_dtypes(self._values.of(evidence, state.device))

    def _scores(self, step: Step, loader: int | None) -> dict[str, Tensor]:
        reading, device = self._read(step, loader, self._needs_cells), self._book.device
        object_to = functools.partial(self._object_to_tallied, reading.count)
        if self._needs_cells:
            record = scoring.record_of(reading, object_to)
            values, total = self._values.of(OfRecord(record), device), record.total
        else:
            sums = scoring.class_sums_of(reading, object_to)
            values, total = self._values.of_sums(sums, device), sums.sum()
        if total == 0:
            warnings.warn(NOTHING_COUNTED, stacklevel=4)
        return self._in_their_dtypes(values)

    @property
    def _needs_cells(self) -> bool:
        return not self._values.need_only_sums

    def _in_their_dtypes(self, values: dict[str, Tensor]) -> dict[str, Tensor]:
        """Of all the scores, only the binary calibration error follows the dtype of preds."""
        if self.latest_dtype is torch.float64 and self._settings.task == "binary":
            values |= {name: values[name].double() for name, each in self.members.items() if each.score == "ece"}
        return values

    def scores_without_counting(self, preds: Any, target: Any) -> dict[str, Tensor]:
        scratch = State(self._settings, self._book.device)
        return self._scores_of_batch(scratch, self._count_apart(scratch, preds, target))

    def try_out(self, preds: Any, target: Any) -> None:
        """Raises what `update` would raise for the batch's form, and on the CPU for its values too."""
        step, _, loader = self._to_feed()
        plan, batch, _ = self._checked(loader.state, False, preds, target, None, None, None, None)
        if plan.rows and loader.state.on_host:
            faults = reference.faults_among(loader.state.backend.locate(batch, loader.state.rules))
            if any(faults):
                self._refuse(batch, faults, step.is_training)

    def record_of_nothing(self) -> Record:
        return self._settings.empty.holding(State(self._settings, torch.device("cpu")).snapshot())

    def scores_of_nothing(self) -> dict[str, Tensor]:
        return self._values.of(OfRecord(self.record_of_nothing()), self.device)

    # Members that do not keep in step

    def count_to_feed(self) -> StageCount:
        return self._to_feed()[1]

    def count_to_read(self) -> StageCount:
        return self._book.own_choice(self._link.step())

    def split_off(self, name: str) -> "SharedCount":
        """A count of its own for a member that has none of this one's rows. It keeps those of other stages."""
        own = copy.deepcopy(self)
        for other in self.members.keys() - {name}:
            own.drop(other)
        self.drop(name)
        own.reset()
        return own

    def drop(self, name: str) -> None:
        del self.members[name]
        self._values, self._for_views = MemberValues(self.members, self._settings.rules), None
        for count in self._book:
            count.missed.pop(name, None)
            count.reset_by.discard(name)


class WholeRows(SharedCount):
    """For an exact match: counts whether each row is right at all its positions, or for all its labels."""

    def __init__(self, counting: Counting, members: Mapping[str, Wanted], from_logits: bool | None) -> None:
        as_decisions = counting._replace(task="binary", size=2, ignore_index=None)
        super().__init__(as_decisions, dict.fromkeys(members, Wanted("accuracy", "micro")), None)
        self.counting = counting.task, counting.size, counting.ignore_index, counting.threshold, from_logits
        self.asks_for_from_logits = False

    @functools.cached_property
    def _rules_of_rows(self) -> Rules:
        task, size, ignore_index, threshold, from_logits = self.counting
        if task == "multiclass":
            return Rules(Layout(task, size), ignore_index, 1)
        return Rules(Layout(task, size), ignore_index, 1, False, from_logits, (threshold or 0.0,))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_rules_of_rows"}

    def _as_torchmetrics_reads(self, preds: Any, target: Any) -> tuple[Any, Any]:
        rules, preds, target = self._rules_of_rows, to_tensor("preds", preds), to_tensor("target", target)
        if preds.dtype in FLOATS and not rules.multiclass and rules.from_logits is None:
            raise ValueError(_ASK)
        batch = check.check(rules, self.device, preds, target, None, None)
        if not batch.target.numel():
            return batch.target.long().flatten(), batch.target.long().flatten()
        slots = reference.locate(batch, rules).view(batch.target.shape)
        invalid = (slots > SKIPPED) & (slots < FIRST_CELL)
        if slots.is_cpu and invalid.any():
            raise ValueError(fault_messages.explain(batch, rules, reference.faults_among(slots)))
        cells, side = slots - FIRST_CELL, rules.layout.side
        wrong = (cells >= 0) & (cells // side % side != cells % side)
        if rules.multiclass:
            wrong, invalid = wrong.reshape(len(wrong), -1), invalid.reshape(len(wrong), -1)
        # On a device, an invalid row gets a target that `compute` will refuse.
        return ~wrong.any(1), 1 + invalid.any(1).long()


def _scores_for_the_result(members: Mapping[str, Wanted]) -> list[str]:
    """The usual scores, and those that make the count keep what its members need."""
    names = [f"top{each.top_k}_recall" if each.top_k > 1 else each.score for each in members.values()]
    kept = [name for name in names if name in (*OF_SCORES, "exact_match") or name.startswith("top")]
    return list(dict.fromkeys([*HEADLINE, *kept]))
