"""Results go to standard output, as a table on a terminal and as CSV in a pipe; the rest to standard error.

Everything here is shown as plain text: neither Rich markup nor escape codes in a user's data take effect.
"""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from mlperf_predict.data.writing import to_csv

MOST_ROWS = 200  # on a terminal; a pipe gets every row
LOG_INTERVAL = 10.0  # seconds between progress lines where no bar can be drawn
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

Advance = Callable[[float, float], None]  # takes the work done and the total


def show(frame: pd.DataFrame, title: str = "") -> None:
    """Print a command's result. Call it once a command, so that a pipe gets one CSV table."""
    if sys.stdout.isatty():
        Console().print(_table(frame, title))
    else:
        sys.stdout.write(to_csv(frame))


def show_aside(frame: pd.DataFrame, title: str = "") -> None:
    """Print a table that accompanies the result."""
    Console(stderr=True, width=None if sys.stderr.isatty() else 200).print(_table(frame, title))


def say(message: str, style: str = "") -> None:
    Console(stderr=True, soft_wrap=True).print(_text(message, style))


def warn(message: str) -> None:
    say(f"Warning: {message}", style="yellow")


@contextmanager
def progress(description: str) -> Iterator[Advance]:
    """A bar on a terminal, and an occasional line in a log. Yields `advance(done, total)`."""
    if not sys.stderr.isatty():
        yield _log_lines(description)
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    with Progress(*columns, TimeElapsedColumn(), console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(_text(description).plain, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def format_cell(value: Any) -> str:
    """Whole numbers in full, others to four significant digits, and a gap for what is missing."""
    if isinstance(value, list | tuple):
        return ", ".join(map(format_cell, value))
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        whole = (value.is_integer() or abs(value) >= 1e4) and abs(value) < 1e12
        return f"{value:.0f}" if whole else f"{value:.4g}"
    return str(value)


def _log_lines(description: str) -> Advance:
    last = time.monotonic()

    def advance(done: float, total: float) -> None:
        nonlocal last
        if time.monotonic() - last >= LOG_INTERVAL:
            last = time.monotonic()
            say(f"{description}: {done:.0f}/{total:.0f}")

    return advance


def _text(text: str, style: str = "") -> Text:
    return Text(_CONTROL.sub(lambda match: repr(match[0])[1:-1], text), style=style)


def _table(frame: pd.DataFrame, title: str) -> Table:
    table = Table(title=_text(title) if title else None, title_justify="left", box=box.SIMPLE_HEAD)
    shown = frame.head(MOST_ROWS)
    for name, column in shown.items():
        numbers = column.map(pd.api.types.is_number).astype(bool).mean() > 0.5
        table.add_column(_text(str(name)), justify="right" if numbers else "left", overflow="fold")
    for row in shown.itertuples(index=False, name=None):
        table.add_row(*(_text(format_cell(value)) for value in row))
    if len(frame) > MOST_ROWS:
        table.caption = f"The first {MOST_ROWS} of {len(frame)} rows. Add `> file.csv` for all of them."
    return table
