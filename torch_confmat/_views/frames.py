"""A result as pandas tables."""

from typing import TYPE_CHECKING

import numpy as np

from torch_confmat._counting.layout import dense_size
from torch_confmat._extras import require
from torch_confmat._statistics.record import Confusion, Record
from torch_confmat._statistics.scores import CLASS_SCORES

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_MATRIX_CLASSES = 10_000


def build(record: Record, table: str, escape_formulas: bool) -> "DataFrame":
    if table not in ("matrix", "classes", "confusions"):
        raise ValueError(f"Unknown table {table!r}. Choose from: 'matrix', 'classes', 'confusions'.")
    if table == "matrix" and record.layout.side > MAX_MATRIX_CLASSES:
        raise ValueError(
            f"A dense table of {record.layout.size:,} classes would take {dense_size(record.layout.size)}; the limit "
            f"is {MAX_MATRIX_CLASSES:,} classes. Use to_pandas('classes') or to_pandas('confusions'), or merge_classes."
        )
    pandas = require("pandas", "pandas")

    def shown(name: str) -> str:
        return f"'{name}" if escape_formulas and name.lstrip().startswith(("=", "+", "-", "@")) else name

    if table == "confusions":
        rows = [(shown(c.actual), shown(c.predicted), *c[2:]) for c in record.confusions(len(record.counts.index))]
        return pandas.DataFrame(rows, columns=Confusion._fields)
    names = pandas.Index(map(shown, record.all_names()), name="label" if record.multilabel else "class")
    if table == "classes":
        columns = {name: record.scorer.score(name, None) for name in CLASS_SCORES}
        support = record.scorer.classes.support.astype(record.counts.values.dtype)
        return pandas.DataFrame(columns | {"support": support}, index=names)
    block = record.block(np.arange(record.layout.size))
    if record.multilabel:
        return pandas.DataFrame(block, index=names, columns=["tn", "fp", "fn", "tp"])
    return pandas.DataFrame(block, index=names.rename("actual"), columns=names.rename("predicted"), copy=False)
