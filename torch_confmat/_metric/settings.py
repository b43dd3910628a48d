"""A metric's settings: one immutable value, checked when it is made, and all that follows from it."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from torch_confmat._common.layout import Layout
from torch_confmat._count import choose_backend
from torch_confmat._inputs.batch import Rules
from torch_confmat._inputs.class_names import NONE, Classes
from torch_confmat._inputs.ids import SAMPLE
from torch_confmat._inputs.labels import integer, listed, several
from torch_confmat._inputs.tags import Tagging
from torch_confmat._scores import arguments, parse_name
from torch_confmat._scores.averaging import Policy
from torch_confmat._scores.cells import Counts
from torch_confmat._scores.custom import OwnRow, Score, row_of
from torch_confmat._scores.of_sums import ScoresOfSums
from torch_confmat._scores.parse_name import Name
from torch_confmat._scores.record import NO_PROBABILITIES, OF_HARD_LABELS, OF_PROBABILITIES, Asked, Record
from torch_confmat._scores.score_table import AREAS, HEADLINE
from torch_confmat._tallies import TALLIES
from torch_confmat._tallies.base import Additive, Kind
from torch_confmat._tallies.buckets import MAX_COLUMNS
from torch_confmat._tallies.calibration import Calibration
from torch_confmat._tallies.losses import Brier, LogLoss
from torch_confmat._tallies.mistakes import MAX_MISTAKES, Mistakes
from torch_confmat._tallies.per_group import MAX_GROUPED_CLASSES, Groupings
from torch_confmat._tallies.roc_scores import Curves
from torch_confmat._tallies.row_facts import Request
from torch_confmat._tallies.samples import Samples
from torch_confmat._tallies.span_errors import SpanErrors

OnInvalid = Literal["raise", "warn"]
BackendName = Literal["auto", "bincount", "numba", "triton"]
MAX_CLASS_KEYS = 100_000
_MOST_TALLY_BYTES = 10**9
_SWITCHES = ("raw_scores", "weighted", "curves", "keep_samples", "strict", "ignore_empty", "drop_padding")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The fields are the constructors' arguments, each in one plain form. Making it again from them changes nothing."""

    task: Literal["multiclass", "binary", "multilabel", "entities"]
    num_classes: Any = None
    class_names: Any = None
    scores: Any = HEADLINE  # one name or `Score`, or a dict from key to either
    average: Any = "macro"
    ignore_index: int | None = None
    class_dim: int | None = None
    zero_division: float = 0.0
    on_invalid: str = "raise"
    backend: str = "auto"
    beta: float = 1.0
    weighted: bool = False
    exclude_from_average: Any = ()
    keep_mistakes: int = 0
    from_logits: bool | None = None
    raw_scores: bool = False
    threshold: Any = None
    soft_targets: str | None = None
    curves: bool = False
    group_by: Any = ()
    keep_samples: bool = False
    tag_names: Any = None
    scheme: str = "IOB2"
    strict: bool = False
    positive: Any = None
    ignore_empty: bool = False
    drop_padding: bool = True
    prefix: str = ""
    postfix: str = ""
    names_were_mapped: bool = False  # no argument: whether the user gave class_names with their indices
    from_user: bool = False  # no argument: whether an integer that names a class has yet to be settled as an index

    @classmethod
    def of_constructor(cls, task: Any, given: Mapping[str, Any]) -> "Settings":
        """Makes the settings from a constructor's arguments, by name."""
        given = {"num_classes": 2 if task == "binary" else given.get("num_labels"), **given}
        chosen = {field.name: given[field.name] for field in fields(cls) if field.name in given}
        if chosen.get("raw_scores") and chosen["threshold"] is None and chosen["scores"] is HEADLINE:
            chosen["scores"] = ("auroc", "average_precision")
        settings = cls(task=task, from_user=True, **chosen)
        names = settings.names.values()
        arguments.refuse_unclear_average(settings.empty, names, given["average"])
        if settings.soft_targets and (losses := [name.base for name in names if name.row.needs in (LogLoss, Brier)]):
            raise ValueError(f"{losses[0]} {OF_HARD_LABELS}")
        return settings

    def __post_init__(self) -> None:
        self._settle_classes()
        self._settle_counting()
        self._settle_scores()
        self._refuse_what_has_no_meaning()

    def _set(self, **values: Any) -> None:
        self.__dict__.update(values)

    def _settle_classes(self) -> None:
        if self.task == "entities":
            self._set(tag_names=Classes.named(self.tag_names).names)
            assert self.tagging is not None
            self._set(num_classes=None, class_names=(*self.tagging.types, NONE))
        called = {"binary": "the number of classes", "multilabel": "num_labels"}.get(self.task, "num_classes")
        classes = Classes.given(self.num_classes, self.class_names, called)
        size, mapped = classes.size, self.names_were_mapped or isinstance(self.class_names, Mapping)
        if size < (least := 1 if self.task == "multilabel" else 2):
            advice = " For one output, use BinaryConfusionMetrics." * (least == 2)
            raise ValueError(f"{called} must be at least {least}, but is {size}.{advice}")
        self._set(num_classes=size, class_names=classes.names, names_were_mapped=mapped)
        are_indices = mapped or not self.from_user
        self._set(exclude_from_average=classes.excluded(self.exclude_from_average, are_indices))
        self._set(positive=None if self.positive is None else classes.find(self.positive, are_indices), from_user=False)

    def _settle_counting(self) -> None:
        for name in (*_SWITCHES, *["from_logits"] * (self.from_logits is not None)):
            if getattr(self, name) not in (True, False, None):
                raise TypeError(f"{name} must be True or False, but is {getattr(self, name)!r}.")
            self._set(**{name: bool(getattr(self, name))})
        for name, choices in (("on_invalid", ("raise", "warn")), ("soft_targets", (None, "argmax"))):
            if getattr(self, name) not in choices:
                raise ValueError(
                    f"Unknown {name} {getattr(self, name)!r}. Choose from: {', '.join(map(repr, choices))}."
                )
        if isinstance(several(self.ignore_index, "ignore_index"), list):
            raise TypeError(
                f"ignore_index is one integer, but is {self.ignore_index!r}. Leave other targets out with update's "
                "mask, or keep a class such as the background out of the averages with exclude_from_average."
            )
        for name in ("ignore_index", "class_dim", "keep_mistakes"):
            if getattr(self, name) is not None or name == "keep_mistakes":
                self._set(**{name: integer(name, getattr(self, name))})
        choose_backend.check_installed(self.backend)
        if not 0 <= self.keep_mistakes <= MAX_MISTAKES:
            raise ValueError(f"keep_mistakes must be from 0 to {MAX_MISTAKES:,}, but is {self.keep_mistakes:,}.")
        if abs(self.ignore_index or 0) >= 2**53:
            raise ValueError(f"ignore_index must be smaller than 2**53 in size, but is {self.ignore_index}.")
        if self.has_threshold and not self.lacks_threshold:
            threshold = 0.5 if self.threshold is None else self.threshold
            self._set(threshold=arguments.thresholds(threshold, self.layout.matrices, self.raw_scores))
        self._set(group_by=() if self.group_by is None else tuple(dict.fromkeys(listed(self.group_by, "group_by"))))
        if not all(isinstance(name, str) and name for name in self.group_by):
            raise TypeError("group_by names the groupings, such as 'patient'. The keys go to update(..., groups=).")

    def _settle_scores(self) -> None:
        if isinstance(self.scores, Mapping):
            self._set(scores={str(key): name for key, name in self.scores.items()})
        elif (names := several(self.scores, "scores")) is not None:
            self._set(scores=parse_name.by_key(names))
        self._set(average=parse_name.settled(self.average, self.task == "entities"))
        parse_name.check_average(self.average)
        self._set(prefix=self.prefix or "", postfix=self.postfix or "")  # a MetricCollection takes None too
        if not (isinstance(self.prefix, str) and isinstance(self.postfix, str)):
            raise TypeError(f"prefix and postfix must be strings, but are {self.prefix!r} and {self.postfix!r}.")
        if not self.names:
            parse_name.parse("", self.average, self.layout, self.policy)
        if not self.one_tensor and any(name.per_class(self.layout.kind) for name in self.names.values()):
            check_class_keys(self.num_classes)

    def _refuse_what_has_no_meaning(self) -> None:
        if self.task == "multilabel" and self.keep_mistakes:
            raise ValueError("keep_mistakes needs one prediction per row. For multilabel, use keep_samples=True.")
        if self.ignore_empty and not self.group_by:
            raise ValueError("ignore_empty is for scores over groups. Pass group_by, such as 'sample' for each image.")
        if self.raw_scores:
            self._refuse_what_raw_scores_lack()
        elif any(kind.needs_from_logits for kind in self.needs) and self.from_logits is None:
            raise ValueError(
                "Curves, calibration and losses need to know whether the scores are logits or probabilities. Construct "
                "the metric with from_logits=True or from_logits=False."
                + " For the curves of distances, margins and the like, pass raw_scores=True."
                * self.has_threshold
            )
        if Curves in self.needs and self.num_classes > MAX_COLUMNS:
            instead = f"Or count the labels in blocks of up to {MAX_COLUMNS:,}, with a metric for each block."
            if self.task == "multiclass":
                instead = "'top5_accuracy' and 'top5_recall' also tell how well the scores rank."
            raise ValueError(
                f"Curves of {self.num_classes:,} classes are past the limit of {MAX_COLUMNS:,}. Leave out curves=True "
                f"and the scores that need curves, such as auroc. {instead}"
            )
        for kind in (kind for kind in self.needs if issubclass(kind, Additive)):
            if (size := 8 * kind.size(self.request)) > _MOST_TALLY_BYTES:
                raise ValueError(
                    f"The {kind.called} of {self.num_classes:,} labels would take {size / 1e9:,.1f} GB, past the limit "
                    "of 1 GB. Leave that score out."
                )
        if self.group_by and self.num_classes > MAX_GROUPED_CLASSES:
            raise ValueError(
                f"group_by with {self.num_classes:,} classes is past the limit of {MAX_GROUPED_CLASSES:,}."
            )
        for name in self.names.values():
            if name.grouping and name.grouping not in self.group_by:
                raise ValueError(
                    f"{name.text!r} needs the grouping {name.grouping!r}. Pass group_by={name.grouping!r}."
                )
            if name.grouping and name.row.needs and not (self.keep_samples or name.row.needs in self._by_group):
                raise ValueError(
                    f"{name.base} by group comes from kept samples. Pass keep_samples=True, and give `ids`."
                )

    def _refuse_what_raw_scores_lack(self) -> None:
        if self.from_logits is not None:
            raise ValueError("Raw scores are neither logits nor probabilities. Pass raw_scores=True or from_logits.")
        if any(name.row.needs in OF_PROBABILITIES for name in self.names.values()):
            raise ValueError(NO_PROBABILITIES)
        if not self.lacks_threshold:
            return
        for name in self.names.values():
            if name.row.needs is not Curves:
                raise ValueError(
                    f"{name.text} needs a threshold, and raw scores have none by default. Pass threshold= in the "
                    "scores' own units, or ask only for ranking scores such as 'auroc'."
                )
        if (self.keep_mistakes or self.group_by) and not self.keep_samples:
            raise ValueError(
                "Without a threshold, it is not known yet which rows are mistakes, or what a group's counts are. Pass "
                "threshold=, or keep_samples=True with `ids`."
            )

    def as_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    # What follows from them

    def full_key(self, key: str) -> str:
        return f"{self.prefix}{key}{self.postfix}"

    def bare_key(self, key: str) -> str:
        return key.removeprefix(self.prefix).removesuffix(self.postfix)

    def counts_like(self, other: "Settings") -> bool:
        """Whether rows that were counted under both can stand in one matrix."""
        return all(getattr(self, name) == getattr(other, name) for name in ("identity", "keep_mistakes", "tag_names"))

    def reads_like(self, other: "Settings") -> bool:
        """Whether both check and count a batch in the same way."""
        return (self.rules, self.backend) == (other.rules, other.backend)

    @property
    def has_threshold(self) -> bool:
        """Whether its task decides by one."""
        return self.task in ("binary", "multilabel")

    @property
    def lacks_threshold(self) -> bool:
        return self.raw_scores and self.threshold is None

    @property
    def takes_ids(self) -> bool:
        return bool(self.keep_mistakes or self.keep_samples or SAMPLE in self.group_by)

    @cached_property
    def needs_ids(self) -> bool:
        return bool(self.keep_mistakes or self.keep_samples)

    @property
    def takes_groups(self) -> bool:
        return any(name != SAMPLE for name in self.group_by)

    def directions(self, per_class: bool = False) -> dict[str, bool]:
        """Whether higher is better, by key. Without `per_class`, only for the scores that are logged as one number."""
        return {key: name.higher_is_better for key, name in self.names.items() if per_class or not name.only_per_class}

    @property
    def able_by_class(self) -> list[str]:
        """The keys of the scores that can be given for each class."""
        return [key for key, name in self.names.items() if name.row.by_class(self.layout.kind)]

    @cached_property
    def layout(self) -> Layout:
        return Layout("multiclass" if self.task == "entities" else self.task, self.num_classes)

    @cached_property
    def tagging(self) -> Tagging | None:
        if self.task != "entities":
            return None

        return Tagging(self.tag_names, self.scheme, bool(self.strict))

    @cached_property
    def rules(self) -> Rules:
        """For reading a batch. For entities that is a matrix of tags."""
        layout = self.layout if self.tagging is None else Layout("multiclass", max(2, len(self.tag_names)))
        swapped, ignore = self.positive == 0, self.ignore_index
        return Rules(
            layout,
            1 - ignore if swapped and ignore is not None and ignore in (0, 1) else ignore,
            self.class_dim,
            self.weighted,
            self.raw_scores or self.from_logits,
            (0.0,) if self.lacks_threshold else self.threshold or (),  # `result` counts again at a better one
            soft_targets=bool(self.soft_targets),
            names=self.tag_names or self.class_names,
            zero_is_positive=swapped,
            raw_scores=self.raw_scores,
        )

    @cached_property
    def integers_are_ambiguous(self) -> bool:
        by_name = self.task in ("multiclass", "binary") and not self.names_were_mapped
        return by_name and self.rules.classes.are_indices_in_another_order

    @cached_property
    def counted_rules(self) -> Rules:
        """For the stores and the tallies."""
        return self.rules if self.tagging is None else replace(self.rules, layout=self.layout, names=None)

    @cached_property
    def policy(self) -> Policy:
        ignored = (
            self.ignore_index if self.task == "multiclass" and self.ignore_index in range(self.num_classes) else None
        )
        if self.task == "entities":
            return Policy(self.zero_division, self.beta, self.num_classes - 1, self.exclude_from_average, entities=True)
        # An average without the negative class is the positive class's score.
        return Policy(
            self.zero_division, self.beta, ignored, (0,) if self.task == "binary" else self.exclude_from_average
        )

    @cached_property
    def names(self) -> dict[str, Name]:
        """The scores, by the key that each is given under."""
        scores = self.scores if isinstance(self.scores, dict) else parse_name.by_key([self.scores])
        own = {key: row_of(each, key) for key, each in scores.items() if isinstance(each, Score)}
        texts = {key: key if key in own else each for key, each in scores.items()}
        names = {
            key: parse_name.parse(text, self.average, self.layout, self.policy, own) for key, text in texts.items()
        }
        return {key: name._replace(ignore_empty=self.ignore_empty) for key, name in names.items()}

    @cached_property
    def per_class_keys(self) -> frozenset[str]:
        """The keys of the scores that have a value for each class."""
        return frozenset(key for key, name in self.names.items() if name.per_class(self.layout.kind))

    @cached_property
    def one_tensor(self) -> bool:
        """Whether `compute` gives a tensor. Only the name's own _per_class makes one of the classes' values."""
        if isinstance(self.scores, dict):
            return False
        [name] = self.names.values()
        return not name.per_class(self.layout.kind) or name.only_per_class

    @cached_property
    def one_number(self) -> bool:
        return self.one_tensor and not self.per_class_keys

    @cached_property
    def needs(self) -> tuple[Kind, ...]:
        """The tallies to keep."""
        switches = {
            Mistakes: self.keep_mistakes,
            Curves: self.curves,
            Calibration: self.curves and not self.raw_scores,
            Groupings: self.group_by,
            Samples: self.keep_samples,
            SpanErrors: self.task == "entities",
        }
        named = {name.row.needs for name in self.names.values()}
        return tuple(kind for kind in TALLIES if kind in named or switches.get(kind))

    @cached_property
    def _by_group(self) -> tuple[Kind, ...]:
        """Kept samples can give any group its tallies. Without them, the groups keep those that the scores read."""
        named = {name.row.needs for name in self.names.values() if self.group_by and not self.keep_samples}
        return tuple(kind for kind in self.needs if kind in named and issubclass(kind, Additive))

    @cached_property
    def read_by_scores(self) -> tuple[Kind, ...]:
        """The tallies that the scores themselves read."""
        read: set[Kind | None] = {name.row.needs for name in self.names.values()}
        for name in self.names.values():
            read |= {Groupings, name.row.needs and Samples} if name.grouping else set()
        return tuple(kind for kind in self.needs if kind in read)

    @cached_property
    def scores_read(self) -> set[str]:
        """What the scores read, in the terms of `ScoreRow.reads`. "areas" stands for AUROC and average precision."""
        rows = [None if name.grouping else name.row for name in self.names.values()]
        return {"more" if row is None else "areas" if row in AREAS else row.reads for row in rows}

    @cached_property
    def scores_need_cells(self) -> bool:
        """Whether the ranks must add up more than the class sums."""
        return not self.scores_read.isdisjoint({"more", "areas"})

    @cached_property
    def scores_stay_on_device(self) -> bool:
        """Whether one batch's scores can be worked out without waiting for the device."""
        return self.scores_read == {"class sums on any device"}

    @cached_property
    def scores_of_sums(self) -> ScoresOfSums:
        return ScoresOfSums(self.names, self.counted_rules, self.policy)

    @cached_property
    def request(self) -> Request:
        top_k = max(name.k for name in self.names.values())
        return Request(self.counted_rules, self.needs, top_k, self.keep_mistakes, self.group_by, self._by_group)

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What two states must agree on to be added. It is stored, and older ones lack later keys."""
        found = {
            "kind": self.layout.kind,
            "classes": self.num_classes,
            "weighted": self.weighted,
            "ignore_index": self.ignore_index,
            "threshold": list(self.threshold or ()),
            "class_names": None if self.class_names is None else zlib.crc32(json.dumps(self.class_names).encode()),
            "scheme and strict": [self.scheme, self.strict] if self.tagging else None,
            "positive": 0 if self.positive == 0 else None,
        }
        return found | {kind.name: kind.identity(self.request) if kind in self.needs else None for kind in TALLIES}

    @cached_property
    def empty(self) -> Record:
        """The record of a metric that has counted nothing."""
        counts = Counts(self.layout, np.empty(0, np.int64), np.empty(0, self.rules.dtype))
        own = tuple(
            (key, name.row) for key, name in self.names.items() if isinstance(name.row, OwnRow) and key == name.text
        )
        soft = bool(self.soft_targets) and {LogLoss, Brier}.isdisjoint(self.needs)  # an older pickle may have both
        asked = Asked(
            tuple((key, name.text) for key, name in self.names.items()), self.average, own, self.ignore_empty, soft
        )
        asked = asked._replace(raw_scores=self.raw_scores)
        threshold = None if self.rules.from_logits is None else self.threshold  # labels were not counted at any
        names = self.rules.classes.all_names[::-1] if self.positive == 0 else self.class_names
        return Record(counts, names, self.policy, threshold=threshold, asked=asked)


def check_class_keys(classes: int) -> None:
    if classes > MAX_CLASS_KEYS:
        raise ValueError(
            f"Per-class scores would make {classes:,} keys for each score, past the limit of {MAX_CLASS_KEYS:,}. "
            "Read them as one tensor with result().score(name, average=None)."
        )
