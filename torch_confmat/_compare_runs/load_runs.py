"""The runs that `compare_runs` is given: read, and refused unless they can be compared."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torch_confmat._common.files import local_path
from torch_confmat._count.fault_messages import summarize
from torch_confmat._inputs.class_names import listing
from torch_confmat._inputs.ids import factorize
from torch_confmat._result import combine, json_format
from torch_confmat._result.groups import Groups
from torch_confmat._result.matrix import ConfusionMatrix, record_of
from torch_confmat._scores.record import Record
from torch_confmat._uncertainty import paired_tests


class Run(NamedTuple):
    model: str
    label: str  # such as "run 2" or "fold 'a'"
    record: Record
    source: Any  # the result, or the resolved path
    key: Any = None  # in a mapping, with which mapping it is of
    among: int = 0  # how many that mapping holds

    def __str__(self) -> str:
        return f"{self.label} of {self.model!r}"


@contextlib.contextmanager
def blamed_on(who: object) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{str(who)[:1].upper()}{str(who)[1:]}: {error}") from None


def read(model: str, given: Any, noun: str) -> list[Run]:
    runs: list[Run] = []
    for index, item in enumerate(_listed(given)):
        entries = item.items() if isinstance(item, Mapping) else [(None, item)]
        for key, entry in entries:
            label = f"{noun} {len(runs) + 1 if key is None else repr(key)}"
            run = _run(model, f"{label} ({entry})" if isinstance(entry, str | os.PathLike) else label, entry)
            runs.append(run if key is None else run._replace(key=(index, key), among=len(item)))
    if not runs:
        raise ValueError(f"{model!r} has no runs. If they come from a pattern of files, check that it matches any.")
    return runs


def _listed(given: Any) -> list[Any]:
    if isinstance(given, str | bytes | os.PathLike | Mapping | Groups) or not isinstance(given, Iterable):
        return [given]
    items = list(given)
    # `Path.glob` has no order of its own, and folds are paired by position.
    unordered = not isinstance(given, Sequence) and all(isinstance(item, str | os.PathLike) for item in items)
    return sorted(items, key=os.fspath) if unordered else items


def _run(model: str, label: str, entry: Any) -> Run:
    if isinstance(entry, ConfusionMatrix):
        return Run(model, label, record_of(entry), entry)
    if not isinstance(entry, str | os.PathLike):
        raise TypeError(
            f"{label.capitalize()} of {model!r} is a {type(entry).__name__}. Give a ConfusionMatrix, such as "
            "metric.result(), or the path of a saved one."
        )
    try:
        with blamed_on(f"{label} of {model!r}"):
            return Run(model, label, json_format.load(entry), local_path(entry).resolve())
    except OSError as error:
        raise type(error)(f"{label[0].upper()}{label[1:]} of {model!r} cannot be read: {error.strerror}.") from None


def refuse_repeats(runs: Iterable[Run]) -> None:
    seen: dict[Any, Run] = {}
    for run in runs:
        is_file = isinstance(run.source, Path)
        first = seen.setdefault(run.source if is_file else (run.model, id(run.source)), run)
        if first is not run:
            with blamed_on(run):
                raise ValueError(f"it is the same {'file' if is_file else 'result'} as {first}. Give each run once.")


def like(first: Run, run: Run) -> Run:
    """Gives a run the first run's class order and settings, so that neither passes for a changed model."""
    with blamed_on(f"{run}, against {first}"):
        if run.record.total == 0:
            raise ValueError("nothing was counted in it.")
        reference, record = combine.aligned(first.record, run.record)
        if reference is not first.record or run.record.layout != reference.layout:
            ours, theirs = set(run.record.all_names()), set(first.record.all_names())
            raise ValueError(
                f"their classes differ in {listing(sorted(ours ^ theirs))}. Give every run the same class_names."
            )
        if record.weighted != reference.weighted:
            raise ValueError("only one of them is weighted. Count both alike.")
    return run._replace(record=replace(record, policy=reference.policy))


def refuse_other_test_sets(runs: Sequence[Run], advice: str) -> None:
    """Raises if the runs differ in their kept samples, their groups or their class sizes."""
    for run in runs:
        if run.record.invalid:
            advice = f"Invalid rows were left out of {run} ({summarize(run.record.invalid)}): mend those first."
    kept: list[tuple[str | None, list[Run]]] = [(None, [run for run in runs if run.record.samples is not None])]
    kept += [(name, [run for run in runs if name in run.record.groupings]) for name in runs[0].record.groupings]
    for grouping, holders in kept:
        for run in holders[1:]:
            try:
                paired_tests.shared_keys(run.record, holders[0].record, grouping)
            except ValueError as error:
                with blamed_on(f"{run}, against {holders[0]}"):
                    raise ValueError(f"{error} {advice}") from None
    first = runs[0].record
    for run in runs[1:]:
        ours, theirs = (np.delete(each.counts.sums.support, _spurious(first), 0) for each in (run.record, first))
        if not np.allclose(ours, theirs, rtol=1e-6 if first.weighted else 0, atol=0):
            with blamed_on(f"{run}, against {runs[0]}"):
                raise ValueError(f"their classes differ in size, so their test sets are not the same. {advice}")


def _spurious(record: Record) -> list[int]:
    """The row whose size is the model's doing."""
    return [record.layout.size - 1] if record.policy.entities else []


def paired_by_fold(baseline: Sequence[Run], runs: Sequence[Run]) -> list[Run]:
    """Puts the folds in the baseline's order: by key where both have keys, and otherwise by position."""
    model, other = runs[0].model, baseline[0].model
    if len(baseline) < 2:
        raise ValueError(f"{other!r} has one fold. Give a result for each, or result.by('fold').")
    if all(run.key for run in (*baseline, *runs)):
        by_key, wanted = {run.key: run for run in runs}, {run.key for run in baseline}
        for run in (*baseline, *runs):
            if run.key not in by_key or run.key not in wanted:
                with blamed_on(run):
                    raise ValueError(f"{model if run.key in wanted else other!r} has no such fold. Use the same folds.")
        runs = [by_key[run.key] for run in baseline]
    if len(runs) != len(baseline):
        raise ValueError(f"{model!r} has {len(runs)} folds, but {other!r} has {len(baseline)}. Use the same folds.")
    for pair in zip(baseline, runs, strict=True):
        refuse_other_test_sets(pair, "Give every model the same folds, in the same order.")
    return list(runs)


def splits_of(folds: Sequence[Run]) -> float:
    """Into how many parts the data was split, which is fewer than the folds if the cross-validation was repeated."""
    samples = [fold.record.samples for fold in folds]
    if (kept := [each for each in samples if each is not None]) and len(kept) == len(folds):
        targets = [each.cells // each.layout.side for each in kept]
        ids, _ = factorize(np.concatenate([each.ids for each in kept]))
        if all(len(each) == len(ids) for each in kept) and all(np.array_equal(targets[0], each) for each in targets):
            raise ValueError(
                f"Every fold of {folds[0].model!r} holds the same samples. For runs on one test set, pass "
                "over='seeds'. For folds, give each sample its id in the whole data set."
            )
        # Ids that start again in each fold tell nothing.
        if (splits := len(ids) / float(np.mean([len(each) for each in kept]))) >= 1.5:
            return splits
    if folds[0].among > 1:
        return folds[0].among
    if each := _splits_if_repeated(folds):
        raise ValueError(
            f"The {len(folds)} folds of {folds[0].model!r} could be one cross-validation, or {len(folds) // each} "
            f"repeats of {each} folds. Give each cross-validation as a mapping: dict(enumerate(folds)) for one, and "
            "a list of such mappings for repeats."
        )
    return len(folds)


def _splits_if_repeated(folds: Sequence[Run]) -> int | None:
    """Each repeat holds every row once, so all have the same class sizes. Folds may be in a row, or take turns."""
    sizes = np.array([np.delete(fold.record.counts.sums.support, _spurious(fold.record), 0).ravel() for fold in folds])
    for splits in range(2, len(folds) // 2 + 1):
        if len(folds) % splits == 0:
            in_a_row, in_turns = sizes.reshape(-1, splits, sizes.shape[1]), sizes.reshape(splits, -1, sizes.shape[1])
            if any(np.allclose(each, each[0], rtol=1e-9, atol=0) for each in (in_a_row.sum(1), in_turns.sum(0))):
                return splits
    return None
