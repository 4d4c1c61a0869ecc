"""CSV that is safe to open in a spreadsheet and reads back the same."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# A spreadsheet runs a cell that starts like this as a formula, unless an apostrophe comes first.
# Apostrophes that are already there count as part of the start, so that the guard can be undone.
_FORMULA_START = r"'*[=+\-@\t\r]"


def to_csv(frame: pd.DataFrame) -> str:
    """The table without its index, floats to their last digit, and text that stays text."""
    columns = [_cells(column) for _, column in frame.items()]
    lines = pc.binary_join_element_wise(*columns, ",", null_handling="replace").to_pylist() if columns else []
    return "\n".join([",".join(map(csv_cell, frame.columns)), *(line or '""' for line in lines), ""])


def unguard(text: str) -> str:
    """The text of a cell as it was before `to_csv` wrote it."""
    return text[1:] if re.match(f"'{_FORMULA_START}", text) else text


def _cells(column: pd.Series) -> pa.Array:
    if column.dtype == np.float64:
        return _floats(column.to_numpy())
    if column.dtype.kind in "iu":
        return pc.cast(pa.array(column), pa.string())
    if column.dtype == object:  # in which factorize would take 1, 1.0 and True for one value
        cells = zip(column, column.isna(), strict=True)
        return pa.array([None if is_gap else csv_cell(cell) for cell, is_gap in cells], pa.string())
    codes, values = column.factorize()
    return pa.array([csv_cell(value) for value in values], pa.string()).take(pa.array(codes, mask=codes < 0))


def _floats(values: np.ndarray) -> pa.Array:
    """As Python writes them. Arrow is several times faster, but differs on exponents and drops `.0`."""
    text = pc.cast(pa.array(values, from_pandas=True), pa.string())
    text = pc.if_else(values == np.floor(values), pc.binary_join_element_wise(text, ".0", ""), text)
    extreme = (np.abs(values) >= 1e10) | ((np.abs(values) < 1e-4) & (values != 0))
    return pc.replace_with_mask(text, extreme, pa.array(map(repr, values[extreme].tolist()), pa.string()))


def csv_cell(value: object) -> str:
    text = f"'{value}" if isinstance(value, str) and re.match(_FORMULA_START, value) else str(value)
    text = text.encode(errors="replace").decode()  # Arrow refuses the stray bytes of a command line
    return '"' + text.replace('"', '""') + '"' if re.search('[",\r\n]', text) else text
