"""A DataFrame from a caller in Python, which is left as it is."""

import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers.raw_table import RawTable, with_text_cells
from mlperf_predict.io.readers.source import check_size
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.names import match


def read(frame: pd.DataFrame, settings: ReadSettings) -> RawTable:
    """Rows are numbered from 1. An index with a name is a column."""
    check_size(*frame.shape)
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    flat = frame.reset_index(levels) if levels else frame
    names = [" ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in flat]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UserError(f"several columns are named {repeated[0]!r}. Rename or drop all but one.")
    table = RawTable(with_text_cells(flat.set_axis(names, axis=1).set_axis(range(1, len(flat) + 1))))
    # `read_measurements` returns every target as `time`, and notes what it really is.
    target = frame.attrs.get("target", TIME)
    if TIME in names and target != TIME and "unit" in frame.attrs:
        name = TIME if match(settings.target, [TIME]) else str(target)
        table.frame = table.frame.drop(columns={name} - {TIME}, errors="ignore").rename(columns={TIME: name})
        table.target, table.units = name, {name: str(frame.attrs["unit"])}
    return table
