"""Give a table that has a column for each repetition, process count or size a row for each time."""

import re

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.layout.time_names import is_plain_time
from mlperf_predict.io.layout.wide_cells import settle_cells
from mlperf_predict.io.layout.wide_header import named_columns, numbered_columns
from mlperf_predict.io.parsing.cells import looks_numeric
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers.raw_table import TEXT, RawTable, as_text
from mlperf_predict.table.names import is_timing, match, quantity_named

SERIES = "series"


def unpivot(table: RawTable, settings: ReadSettings) -> None:
    if _is_transposed(table.frame):
        table.frame = _transposed(table.frame, settings.across)
        return
    names = list(table.frame)
    if settings.across is None and (match(settings.target, names) or any(map(is_plain_time, names))):
        return
    axis, values = numbered_columns(table.frame, settings.across) or named_columns(table.frame, settings)
    if not (columns := list(values)):
        return
    table.target = target = settle_cells(table, axis, values, settings)
    kept = table.frame.drop(columns=columns)
    results = [name for name in list(kept)[1:] if _is_result(name, kept[name].map(as_text))]
    table.left_out |= dict.fromkeys(results, "another result")
    if all(map(looks_numeric, columns)):
        # The corner names both axes, as in size/threads, or only the one that runs across.
        first = re.split(r"\s*[/\\]\s*", names[0])[0]
        down = first if axis in names[0] else names[0]
        kept = kept.rename(columns={names[0]: SERIES if match(axis, [first]) else down})
    if axis in kept or target in kept:
        raise UserError(
            f"the table is wide, yet has a column {axis!r} or {target!r}. Set data.target or data.across."
        )
    times = [as_text(cell) for cell in table.frame[columns].to_numpy(dtype=object).ravel()]
    table.frame = kept.iloc[np.repeat(np.arange(len(kept)), len(columns))].copy()
    table.frame[axis] = pd.array(list(values.values()) * len(kept), dtype=TEXT)
    table.frame[target] = pd.array(times, dtype=TEXT)
    table.notes.append(
        f"The columns {columns[0]!r} to {columns[-1]!r} hold the {target}, one for each {axis}."
    )


def _is_transposed(frame: pd.DataFrame) -> bool:
    """A column a run: `threads,1,2,4` above `time (ms),80,41,22`."""
    if not 0 < len(frame) < 50 or len(frame.columns) < 3 or not all(map(looks_numeric, frame.columns[1:])):
        return False
    labels = [frame.columns[0], *map(as_text, frame.iloc[:, 0])]
    is_named = any(is_timing(label) or quantity_named(label) for label in labels[1:])
    return is_named and len(set(labels)) == len(labels) and all(labels)


def _transposed(frame: pd.DataFrame, across: str | None) -> pd.DataFrame:
    corner, *values = frame.columns
    columns = {label: list(map(as_text, cells)) for label, *cells in frame.itertuples(index=False)}
    lines = [frame.index[0]] * len(values)
    return pd.DataFrame({across or corner: values, **columns}, index=lines, dtype=TEXT)


def _is_result(name: str, cells: pd.Series) -> bool:
    """Numbers that never repeat, such as a serial time or a mean beside the other times; or ratios."""
    is_uneven = len(cells) > 2 and cells.str.fullmatch(r"\d+[.,]\d*[1-9]\d*").mean() > 0.7
    is_ratio = cells.str.fullmatch(r"\d+[.,]\d+ ?[x\u00d7]").all()
    return bool(is_ratio or (cells.is_unique and (is_uneven or is_timing(name))))
