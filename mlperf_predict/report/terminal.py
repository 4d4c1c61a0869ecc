"""Results go to standard output, as a table on a terminal and as CSV in a pipe.

Everything here is shown as plain text: neither Rich markup nor escape codes in a user's data take effect.
"""

import sys

import pandas as pd
from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.table import Column, Table
from rich.text import Text

from mlperf_predict.messages import format_cell, plain_text
from mlperf_predict.table.safe_csv import to_csv

MOST_ROWS = 200  # on a terminal; a pipe gets every row
_LONGEST_WORD = 30  # longer ones may be folded

_Filled = tuple[Column, list[Text]]


def show(frame: pd.DataFrame, title: str = "") -> None:
    """Print a command's result. Call it once a command, so that a pipe gets one CSV table.

    The title is by default the table's own, `frame.attrs["title"]`.
    """
    if sys.stdout.isatty():
        _print_table(Console(), frame, title or frame.attrs.get("title", ""))
    else:
        sys.stdout.write(to_csv(frame))


def _print_table(console: Console, frame: pd.DataFrame, title: str) -> None:
    """A table too wide for the terminal comes in blocks of columns, so that no number is ever broken."""
    columns = [_column(str(name), values) for name, values in frame.head(MOST_ROWS).items()]
    blocks = _blocks(columns, console.width)
    if len(blocks) > 1:
        numbers = pd.Series(range(1, min(len(frame), MOST_ROWS) + 1))
        blocks = [[_column("#", numbers), *block] for block in _blocks(columns, console.width - 6)]
    if title:
        console.print(plain_text(title, "bold"))
    for block in blocks:
        table = Table(*(column for column, _ in block), box=box.SIMPLE_HEAD)
        for row in zip(*(cells for _, cells in block), strict=True):
            table.add_row(*row)
        console.print(table)
    if len(frame) > MOST_ROWS:
        console.print(f"The first {MOST_ROWS} of {len(frame)} rows. Add `> file.csv` for all of them.")


def _column(name: str, values: pd.Series) -> _Filled:
    header, cells = plain_text(name), [plain_text(format_cell(value)) for value in values]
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
