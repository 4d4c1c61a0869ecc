"""CSV that is safe to open in a spreadsheet and reads back the same."""

import re

import pandas as pd

# A spreadsheet runs a cell that starts like this as a formula, unless an apostrophe comes first.
# Apostrophes that are already there count as part of the start, so that the guard can be undone.
_FORMULA_START = r"'*[=+\-@\t\r]"


def to_csv(frame: pd.DataFrame) -> str:
    """The table without its index, floats to their last digit, and text that stays text."""
    safe = frame.rename(columns=_guard)
    for position, dtype in enumerate(safe.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(position, safe.iloc[:, position].astype(object).map(_guard))
    return str(safe.to_csv(index=False, lineterminator="\n"))


def unguard(text: str) -> str:
    """The text of a cell as it was before `to_csv` wrote it."""
    return text[1:] if re.match(f"'{_FORMULA_START}", text) else text


def _guard(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and re.match(_FORMULA_START, cell) else cell
