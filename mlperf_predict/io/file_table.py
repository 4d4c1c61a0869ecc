"""A table as it passes through the steps of reading: first that of one file, then that of all."""

import datetime
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd

from mlperf_predict.io.source import MAX_RECORDS, check_size
from mlperf_predict.table.provenance import Provenance
from mlperf_predict.table.quantity import Quantity

TEXT = "string[pyarrow]"
NAME = "category"  # the dtype of text that is a name whatever it looks like, and is never read as a number
NO_CATEGORY = "none"
FILE = "source_file"
SECTION = "section"  # the block of a sheet in which a row stands
LAUNCH = "launch"  # where a launch began, if it does not say what it ran or on how many processes
WIDE_CELLS = "the measured value"  # the target of a wide table, until its quantity is known

# This column is empty for a run that finished. Otherwise it holds one of the next two, or why the run failed.
OUTCOME = " outcome"
TIMED_OUT = "the run was stopped at its time limit (TIMEOUT)"
OUT_OF_MEMORY = "the run ran out of memory (OUT_OF_MEMORY)"

Record = dict[str, Any]
Records = Iterable[tuple[int, Record]]  # each with its line


@dataclass
class FileTable:
    """Rows are indexed by line, or by file and line. A format gives numbers or text; later steps type it."""

    frame: pd.DataFrame = field(default_factory=pd.DataFrame)
    inputs: list[str] | None = None  # None where the format does not say
    target: str | None = None
    unit: str | None = None  # of times that state none
    units: dict[str, str] = field(default_factory=dict)  # column: its unit; "" for a count
    titles: list[str] = field(default_factory=list)  # what stands above a sheet's table
    details: set[str] = field(default_factory=set)  # inputs that count only if they vary
    given: list[str] = field(default_factory=list)  # inputs from paths and settings
    memory: str | None = None  # the column of a job history that holds the peak memory
    by: str | None = None  # the input that names a profile's regions
    metadata: set[str] = field(default_factory=set)  # a profile's inputs, of which few may matter
    absent: dict[str, float] = field(default_factory=dict)  # input: its value in rows that have no such thing
    left_out: dict[str, str] = field(default_factory=dict)  # column: why it is no input
    skipped: list[tuple[Any, str]] = field(default_factory=list)  # a row's index, and the reason
    notes: list[str] = field(default_factory=list)
    delimiter: str = ""  # a hint at the decimal mark
    code_page: str = ""  # if it was guessed, so that names may be garbled
    provenance: Provenance = field(default_factory=Provenance)
    quantity: Quantity = field(default_factory=Quantity)

    def skip(self, rows: Any, reason: str | Iterable[str]) -> None:
        """Takes out the rows that a mask picks, for one reason or for one each."""
        if (rows := np.asarray(rows, dtype=bool)).any():
            reasons = repeat(reason) if isinstance(reason, str) else reason
            self.skipped += zip(self.frame.index[rows], reasons, strict=False)
            self.frame = self.frame[~rows]


def frame_of(records: Records, names: Iterable[str] = ()) -> pd.DataFrame:
    """The columns in `names` stay text. Too many records are refused before all of them are made."""
    lines, rows, columns = [], [], set[str]()
    for line, record in records:
        lines.append(line)
        rows.append(record)
        columns.update(record)
        check_size(len(rows), len(columns), MAX_RECORDS)
    frame = with_text_cells(pd.DataFrame(rows, index=lines))
    return frame.astype({name: NAME for name in names if name in frame and frame[name].dtype == TEXT})


def with_text_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """Every column as floats or as text."""

    def convert(column: pd.Series) -> pd.Series:
        if column.dtype.kind in "iuf":
            return column.astype(float)
        if column.dtype == object:  # which may hold lists, and in which 1 would equal True
            return pd.Series([as_text(cell) for cell in column], index=column.index, dtype=TEXT)
        codes, distinct = column.factorize(use_na_sentinel=False)
        return pd.Series(pd.array([*map(as_text, distinct)], dtype=TEXT)[codes], index=column.index)

    return pd.DataFrame({str(name): convert(column) for name, column in frame.items()}, index=frame.index)


def as_text(cell: object) -> str:
    """A typed cell as text that can only be read one way."""
    if cell is None or cell is pd.NA or cell is pd.NaT or (isinstance(cell, float) and cell != cell):
        return ""
    if isinstance(cell, datetime.timedelta):
        return f"{as_text(cell / datetime.timedelta(seconds=1))} s"
    text = unicodedata.normalize("NFC", str(cell).strip().encode(errors="replace").decode())
    if isinstance(cell, float):
        # The extra zero keeps 1.234 from being taken for a thousand and more.
        return text + "0" if re.fullmatch(r"-?\d+\.\d{3}", text) else text.removesuffix(".0")
    return text
