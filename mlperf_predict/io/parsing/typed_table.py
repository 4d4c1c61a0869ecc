"""One table's cells as numbers, truth values and categories."""

from dataclasses import dataclass, field

import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.parsing.columns import ColumnReader
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers.raw_table import RawTable
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.quantity import Quantity
from mlperf_predict.table.units import seconds_per

_DECIMAL_MARKS = {None: None, "point": ".", ".": ".", "comma": ",", ",": ","}


@dataclass
class TypedTable:
    """Rows indexed by line. Once the target is taken, it is the column `time`."""

    raw: RawTable
    frame: pd.DataFrame
    in_seconds: set[str] = field(default_factory=set)  # the columns whose cells gave a unit of time
    target: str = TIME
    quantity: Quantity = field(default_factory=Quantity)


def type_columns(table: RawTable, settings: ReadSettings, times: str | None = None) -> TypedTable:
    """`times` is a column that holds times, whatever its name."""
    if settings.decimal not in _DECIMAL_MARKS:
        raise UserError(f"data.decimal is {settings.decimal!r}. Choose from: point, comma.")
    unit = seconds_per(settings.unit or table.unit or "")
    reader = ColumnReader(table.frame, table.delimiter, _DECIMAL_MARKS[settings.decimal], unit)
    columns = {}
    for name in table.frame:
        # What was assumed of a column that is only passed on would be noise.
        reader.notes = table.notes if table.inputs is None or name in (*table.inputs, times) else []
        columns[name] = reader.read(name, holds_times=name == times).array
    return TypedTable(table, pd.DataFrame(columns, index=table.frame.index), reader.in_seconds)
