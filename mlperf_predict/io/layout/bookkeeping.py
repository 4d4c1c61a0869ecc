"""Columns that only keep track of the runs: dates, remarks, identifiers and repetition numbers."""

import re

import numpy as np
import pandas as pd

from mlperf_predict.io.layout.evidence import SAMPLE_ROWS, is_timestamp
from mlperf_predict.table.names import says, words
from mlperf_predict.table.roles import guess_roles
from mlperf_predict.table.vocabulary import REMARK_WORDS, vocabulary

_COUNTER_WORDS = vocabulary(
    "run rep repetition repeat replicate attempt row index idx id uuid seed pid jobid"
)
_MAYBE_COUNTER_WORDS = vocabulary(
    "trial trials iteration iter sample round test experiment exp measurement runs reps repetitions try i "
    "unnamed"
)
_NUMBERED_RUN = re.compile(r"(?i)(run|rep|repetition|trial|attempt|lauf|messung|essai|ejecución)[ _#]*\d+")
_COUNTER_FILLER = vocabulary("no nr num number n job random level")


def bookkeeping_reason(name: str, column: pd.Series) -> str | None:
    """What a column's own name and values show."""
    if is_timestamp(name, column):
        return "a timestamp"
    if says(name, REMARK_WORDS) and column.dtype.kind != "f":
        return "a remark"
    return "a row or repetition number" if _is_counter(name, column) else None


def label_reason(name: str, frame: pd.DataFrame, others: list[str]) -> str | None:
    """A column with a new value in every row is only a label, if other inputs can explain the time."""
    column = frame[name]
    if not others or not column.is_unique or guess_roles([name]) or len(name) == 1:
        return None
    if "unnamed" in words(name) and column.dtype.kind == "f" and set(column[column > 1] % 2) == {0, 1}:
        return "a row or repetition number"  # the index of a DataFrame that was filtered or sorted
    if len(frame) < 8:
        return None
    if column.dtype.kind != "f":
        return "different text in every row"
    if words(name)[-1:] == ["id"]:
        return "an identifier"
    is_row_number = column.iloc[0] in (0, 1) and (column.iloc[: SAMPLE_ROWS // 2].diff().dropna() == 1).all()
    repeats = frame.duplicated(others).any() or len(others) > 1
    return "a row or repetition number" if is_row_number and repeats and "size" not in words(name) else None


def _is_counter(name: str, column: pd.Series) -> bool:
    parts = {word for word in words(name) if not word.isdigit()} - _COUNTER_FILLER
    numeric = column.dtype.kind == "f"
    if not numeric and all(_NUMBERED_RUN.fullmatch(str(cell)) for cell in column.iloc[:100]):
        return True
    if not parts:
        return name.casefold().rstrip(".") in ("#", "no", "nr") or (numeric and words(name) == ["job"])
    if not parts <= _COUNTER_WORDS | _MAYBE_COUNTER_WORDS:
        return False
    if not numeric:  # `run` may hold "run3", but also "baseline"
        numbered = all(any(map(str.isdigit, str(cell))) for cell in column.iloc[:100])
        return numbered and not parts.isdisjoint(_COUNTER_WORDS)
    values = np.sort(column.dropna().unique())
    if len(values) > 1 and values[0] in (0, 1) and (np.diff(values) == 1).all():
        return True
    # A `repeat` of 100, 200 and 500 says how much work a run does.
    is_amount = parts <= {"rep", "repeat", "repetition"} and (values >= 10).all()
    return not is_amount and not parts.isdisjoint(_COUNTER_WORDS)
