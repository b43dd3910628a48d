"""A result as pandas tables."""

from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from torch_confmat._common.extras import require
from torch_confmat._common.layout import dense_size
from torch_confmat._display import summary
from torch_confmat._scores.record import Confusion, Record
from torch_confmat._scores.score_rows import ClassRatio
from torch_confmat._scores.score_table import SCORES, of_counts
from torch_confmat._tallies.calibration import confidence
from torch_confmat._tallies.losses import loss
from torch_confmat._tallies.mistakes import Mistakes
from torch_confmat._tallies.row_facts import NotKept, as_array
from torch_confmat._tallies.samples import Samples

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_MATRIX_CLASSES = 10_000


Table = Literal["matrix", "classes", "confusions", "samples", "mistakes"]


def escaped(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula, with a leading apostrophe."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def build(record: Record, table: str, escape_formulas: bool) -> "DataFrame":
    if table not in get_args(Table):
        raise ValueError(f"Unknown table {table!r}. Choose from: {', '.join(map(repr, get_args(Table)))}.")
    if table == "matrix" and record.layout.side > MAX_MATRIX_CLASSES:
        raise ValueError(
            f"A dense table of {record.layout.size:,} classes would take {dense_size(record.layout.size)}; the limit "
            f"is {MAX_MATRIX_CLASSES:,} classes. Use to_pandas('classes') or to_pandas('confusions'), or merge_classes."
        )
    pandas = require("pandas", "pandas")

    def shown(value: Any) -> Any:
        return escaped(value) if escape_formulas else value

    if table == "samples":
        columns = _samples(record).items()
        return pandas.DataFrame({name: [*map(shown, each)] if each.dtype == object else each for name, each in columns})
    if table == "mistakes":
        kept = record.mistakes() or record.part(Mistakes)
        entries = [(*map(shown, (key, *record.cell_names(cell))), margin) for key, cell, margin in kept.entries]
        return pandas.DataFrame(entries, columns=["id", "actual", "predicted", "margin"])
    if table == "confusions":
        rows = [(shown(c.actual), shown(c.predicted), *c[2:]) for c in record.confusions(len(record.counts.index))]
        return pandas.DataFrame(rows, columns=Confusion._fields)
    names = pandas.Index(map(shown, record.all_names()), name="label" if record.multilabel else "class")
    if table == "classes":
        ratios = [name for name in of_counts(record.policy) if isinstance(SCORES[name], ClassRatio)]
        scores = {name: record.score(name, None) for name in (*ratios, *summary.columns(record))}
        support = record.scorer.classes.support.astype(record.counts.values.dtype)
        return pandas.DataFrame(scores | {"support": support}, index=names)
    block = record.block(np.arange(record.layout.size))
    if record.multilabel:
        return pandas.DataFrame(block, index=names, columns=["tn", "fp", "fn", "tp"])
    return pandas.DataFrame(block, index=names.rename("actual"), columns=names.rename("predicted"), copy=False)


def _samples(record: Record) -> dict[str, np.ndarray]:
    """A line for each row; for multilabel, a line for each label of each row."""
    samples, side = record.part(Samples), record.layout.side
    rows, cells, weights = samples.entries()
    seen, place = np.unique(cells // 4 if record.multilabel else np.divmod(cells, side), return_inverse=True)
    names = np.array([*map(record.name, seen.tolist())], object)[place.ravel()]
    found = {"id": samples.ids[rows]}
    if record.multilabel:
        margins = np.full(len(rows), np.nan, np.float32)
        margins[cells % 4 % 3 != 0] = samples.wrong_margins
        found |= {"label": names, "actual": cells // 2 % 2, "predicted": cells % 2, "margin": margins}
    else:
        found |= {"actual": names[: len(rows)], "predicted": names[len(rows) :], "margin": samples.columns["margins"]}
    found |= _confidence_and_loss(samples)
    if record.weighted:
        found["weight"] = weights
    groups = {name[3:]: keys[rows] for name, keys in samples.columns.items() if name.startswith("by ")}
    return found | {f"group_{name}" if name in found else name: keys for name, keys in groups.items()}


def _confidence_and_loss(samples: Samples) -> dict[str, np.ndarray]:
    """Gives each sample's loss and the probability of its prediction, where they can be had."""
    rows = samples.rows()
    try:
        sure, cost = as_array(confidence(rows)), as_array(loss(rows))
    except NotKept:
        return {}
    if samples.layout.kind == "multiclass":
        return {"confidence": sure, "loss": cost}
    cells = samples.cells.reshape(sure.shape)
    return {"confidence": np.where(cells & 1, sure, 1 - sure)[cells >= 0], "loss": cost[cells >= 0]}
