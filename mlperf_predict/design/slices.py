"""Lines through a table: one input moves, and the others stay at values that were measured together."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlperf_predict.table.measurements import TIME

Setting = dict[str, Any]  # input: value


def fullest_first(table: pd.DataFrame, names: list[str], fewest: int = 1) -> list[Any]:
    """Settings of `names` with `fewest` rows or more. Of equals, the slowest leads: it has least noise."""
    if not names:
        return [{}]
    lines = table.groupby(names, observed=True)[TIME].agg(["size", "median"]).query(f"size >= {fewest}")
    return lines.index[np.lexsort([-lines["median"], -lines["size"]])].to_frame().to_dict("records")


def evenly(values: Any, most: int) -> list[Any]:
    """Up to `most` of an array's values, from the first to the last."""
    return values[np.linspace(0, len(values) - 1, min(len(values), most)).round().astype(int)].tolist()


def rows_among(frame: pd.DataFrame, values: Mapping[str, Sequence[Any]]) -> pd.DataFrame:
    for name, listed in values.items():
        frame = frame[frame[name].isin(listed)]
    return frame


def rows_at(frame: pd.DataFrame, setting: Setting) -> pd.DataFrame:
    return rows_among(frame, {name: [value] for name, value in setting.items()})


def rows_most_like(frame: pd.DataFrame, values: Mapping[str, Sequence[Any]]) -> pd.DataFrame:
    """As `rows_among`, but an input is passed over if that would leave no row."""
    for name, listed in values.items():
        if (agrees := frame[name].isin(listed)).any():
            frame = frame[agrees]
    return frame
