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
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from mlperf_predict.data.writing import to_csv

MOST_ROWS = 200  # on a terminal; a pipe gets every row
LOG_INTERVAL = 10.0  # seconds between progress lines where no bar can be drawn
_LONGEST_WORD = 30  # longer ones may be folded
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

Advance = Callable[[float, float], None]  # takes the work done and the total
_Filled = tuple[Column, list[Text]]


def show(frame: pd.DataFrame, title: str = "") -> None:
    """Print a command's result. Call it once a command, so that a pipe gets one CSV table."""
    if sys.stdout.isatty():
        _print_table(Console(), frame, title)
    else:
        sys.stdout.write(to_csv(frame))


def show_aside(frame: pd.DataFrame, title: str = "") -> None:
    """Print a table that accompanies the result."""
    _print_table(Console(stderr=True, width=None if sys.stderr.isatty() else 200), frame, title)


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


def _print_table(console: Console, frame: pd.DataFrame, title: str) -> None:
    """A table too wide for the terminal comes in blocks of columns, so that no number is ever broken."""
    columns = [_column(str(name), values) for name, values in frame.head(MOST_ROWS).items()]
    blocks = _blocks(columns, console.width)
    if len(blocks) > 1:
        numbers = pd.Series(range(1, min(len(frame), MOST_ROWS) + 1))
        blocks = [[_column("#", numbers), *block] for block in _blocks(columns, console.width - 6)]
    if title:
        console.print(_text(title, "bold"))
    for block in blocks:
        table = Table(*(column for column, _ in block), box=box.SIMPLE_HEAD)
        for row in zip(*(cells for _, cells in block), strict=True):
            table.add_row(*row)
        console.print(table)
    if len(frame) > MOST_ROWS:
        console.print(f"The first {MOST_ROWS} of {len(frame)} rows. Add `> file.csv` for all of them.")


def _column(name: str, values: pd.Series) -> _Filled:
    header, cells = _text(name), [_text(format_cell(value)) for value in values]
    words = [word for text in (header, *cells) for word in text.plain.split()]
    narrowest = min(max(map(cell_len, words), default=1), _LONGEST_WORD)
    numeric = 2 * sum(map(pd.api.types.is_number, values)) > len(values)
    one_word_each = all(" " not in text.plain and text.cell_len <= narrowest for text in (header, *cells))
    justify: JustifyMethod = "right" if numeric else "left"
    return Column(header, justify=justify, overflow="fold", min_width=narrowest, no_wrap=one_word_each), cells


def _blocks(columns: list[_Filled], width: int) -> list[list[_Filled]]:
    blocks: list[list[_Filled]] = []
    room = 0
    for column, cells in columns:
        needed = (column.min_width or 0) + 3  # with its padding
        if needed > room:
            blocks.append([])
            room = width - 1
        blocks[-1].append((column, cells))
        room -= needed
    return blocks
