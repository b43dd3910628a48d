"""Opens the collections that 578b905 fused. Their members were views of one metric, which counted for them all."""

import warnings
from collections.abc import Mapping
from typing import Any

from typing_extensions import Self

from torch_confmat._fuse.classes import FUSED
from torch_confmat._fuse.shared_rows import SharedRows
from torch_confmat._fuse.siblings import Siblings
from torch_confmat._fuse.translation import Counting, translated
from torch_confmat._metric import checkpoint
from torch_confmat._metric.book import StageCount
from torch_confmat._metric.registered_states import MARKER
from torch_confmat._metric.settings import Settings
from torch_confmat._migrations import pickles


class _PickledAsAMetric:
    def __new__(cls, *class_name: str) -> Self:
        """torchmetrics pickles a metric with its class's name as an argument."""
        return super().__new__(cls)


class SharedCount(_PickledAsAMetric):
    """Holds the fields of the metric that counted."""

    def __setstate__(self, fields: dict[str, Any]) -> None:
        self.fields, self.siblings = pickles.upgraded_metric(fields), Siblings()
        self._rows: dict[int, SharedRows] = {}

    def completed(self, counting: Counting) -> Counting:
        """With what `fuse` had added to a member's own arguments."""
        fields, settings = self.fields, self.fields["_settings"]
        if counting.by_whole_rows:
            return counting._replace(from_logits=fields["counting"][-1])
        from_logits = None if fields["asks_for_from_logits"] else settings["from_logits"]
        return counting._replace(from_logits=from_logits, threshold=settings["threshold"] and settings["threshold"][0])

    def counts_of(self, name: str, own: Settings, counting: Counting) -> list[StageCount]:
        counts = [each if _had_all_batches(name, each) else each | {"loaders": {}} for each in self.fields["_counts"]]
        settings = own if counting.by_whole_rows else Settings(**self.fields["_settings"])
        return checkpoint.unpickled(counts, lambda rows: self._shared(rows, settings))

    def _shared(self, pickled: Mapping[str, Any], settings: Settings) -> SharedRows:
        if id(pickled) not in self._rows:
            rows = self._rows[id(pickled)] = SharedRows(settings, self.fields["_device"].device, holders=0)
            rows.take_pickled(pickled)
        self._rows[id(pickled)].holders += 1
        return self._rows[id(pickled)]


WholeRows = SharedCount


def _had_all_batches(name: str, count: Mapping[str, Any]) -> bool:
    missed = count["missed"].get(name, 0)
    if 0 < missed < count["updates"] and name not in count["reset_by"]:  # reading it was refused then
        warnings.warn(
            f"{name!r} was pickled with only some of its collection's batches, and opens empty.", stacklevel=2
        )
    return not missed and name not in count["reset_by"]


class Fused(_PickledAsAMetric):
    """Becomes a member of today, from the unfed original that the view held."""

    def __setstate__(self, fields: dict[str, Any]) -> None:
        owner, original, metric = fields["owner"], fields["original"], self
        of_view = {
            name: fields[name] for name in ("training", "prefix", "postfix", "_from_collection") if name in fields
        }
        vars(metric).update(vars(original) | of_view, _device=owner.fields["_device"].device)
        counting, score = translated(original, type(original))
        counting = owner.completed(counting)
        metric.__class__ = type(original)
        member: Any = metric
        FUSED[type(original)].take_over(member, counting, score, owner.siblings)
        member.persistent(owner.fields["_persistent"][MARKER])
        book = member._counter.book
        book.hold(owner.counts_of(fields["name_in_count"], book.settings, counting))
