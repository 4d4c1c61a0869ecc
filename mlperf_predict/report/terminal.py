"""Results go to standard output, as a table on a terminal and as CSV in a pipe.

Everything here is shown as plain text: neither Rich markup nor escape codes in a user's data take effect.
"""

import sys
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from mlperf_predict.messages import plain_text
from mlperf_predict.report.tables import Column, columns_of
from mlperf_predict.table.safe_csv import to_csv

MOST_ROWS = 200  # on a terminal; a pipe gets every row
_WIDEST = 30  # longer text may be wrapped
_PADDING = 3


def show(frame: pd.DataFrame, title: str = "") -> None:
    """Print a command's result, by default under `attrs["title"]`. A pipe should get only one table."""
    if not sys.stdout.isatty():
        sys.stdout.write(to_csv(frame))
        return
    console, columns = Console(), columns_of(frame.head(MOST_ROWS))
    if title := title or frame.attrs.get("title", ""):
        console.print(plain_text(title, "bold"))
    # A table too wide for the window comes in blocks with numbered rows, so that no number is ever broken.
    is_split = not _fit(columns, console)
    numbers = [Column("#", list(map(str, range(1, len(frame) + 1)))[:MOST_ROWS], True)] if is_split else []
    while columns:
        block = [*numbers, columns.pop(0)]
        while columns and _fit([*block, columns[0]], console):
            block.append(columns.pop(0))
        table = Table(box=box.SIMPLE_HEAD, show_edge=False)
        for column in block:
            width, is_short = _width(column), max(map(len, column.cells)) <= _WIDEST
            look: dict[str, Any] = {"min_width": width, "max_width": width if is_short else None}
            look["justify"] = "right" if column.is_number else "left"
            table.add_column(plain_text(column.heading), overflow="fold", **look)
        for row in zip(*(column.cells for column in block), strict=True):
            if any(row[len(numbers) :]):
                table.add_row(*map(plain_text, row))
        console.print(table)
        console.line(bool(columns))
    if len(frame) > MOST_ROWS:
        console.print(f"The first {MOST_ROWS} of {len(frame)} rows. Add `> file.csv` for all of them.")


def _fit(columns: list[Column], console: Console) -> bool:
    return sum(_width(column) + _PADDING for column in columns) <= console.width + 1


def _width(column: Column) -> int:
    return min(max(plain_text(text).cell_len for text in (*column.heading.split(), *column.cells)), _WIDEST)
