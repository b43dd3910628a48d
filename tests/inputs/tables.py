"""The libraries whose tables and columns are taken as input."""

import pytest

pandas, polars, pyarrow = map(pytest.importorskip, ("pandas", "polars", "pyarrow"))
TABLES = {
    "pandas": pandas.DataFrame,
    "polars": lambda columns: polars.DataFrame({str(head): values for head, values in columns.items()}),
    "pyarrow": lambda columns: pyarrow.table({str(head): values for head, values in columns.items()}),
}
