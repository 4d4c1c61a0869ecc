"""The forms in which a caller may hand over a table."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import pandas as pd

from mlperf_predict.errors import UserError


def as_table(table: Any) -> Any:
    """Paths and DataFrames stay as they are; a dict of columns and a list of rows become a DataFrame."""
    if isinstance(table, Mapping):
        return pd.DataFrame(table if any(map(pd.api.types.is_list_like, table.values())) else [table])
    items = table if isinstance(table, list | tuple) else [table]
    if all(isinstance(item, Mapping) for item in items):
        return pd.DataFrame(items)
    if isinstance(table, pd.DataFrame) or all(isinstance(item, str | PathLike) for item in items):
        return table
    raise UserError(f"This {type(table).__name__} is no table. Give a DataFrame, a dict or a path.")
