"""Notes, warnings and progress, which go to standard error through the logger `mlperf_predict`.

They are plain text: neither Rich markup nor escape codes in a user's data take effect.
"""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

LOG_INTERVAL = 10.0  # seconds between progress lines where no bar can be drawn
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

Advance = Callable[[float, float], None]  # takes the work done and the total


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = plain_text(record.getMessage(), getattr(record, "style", ""))
        Console(stderr=True, soft_wrap=True, force_jupyter=False).print(text)


_log = logging.getLogger("mlperf_predict")
_log.addHandler(_StandardError())
_log.propagate = False
_log.setLevel(_log.level or logging.INFO)  # what was assumed is part of an answer


def say(message: str, style: str = "") -> None:
    _log.info(message, extra={"style": style})


def warn(message: str) -> None:
    _log.warning(f"Warning: {message}", extra={"style": "yellow"})


@contextmanager
def progress(description: str) -> Iterator[Advance]:
    """A bar on a terminal, and an occasional line in a log. Yields `advance(done, total)`."""
    if not sys.stderr.isatty():
        yield _log_lines(description)
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    with Progress(*columns, TimeElapsedColumn(), console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(plain_text(description).plain, total=None)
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


def duration(seconds: float) -> str:
    """As in `0.25 s`, `4 min 10 s` or `29 h 05 min`. Batch systems count in hours, so there are no days."""
    if not 100 <= seconds < 1e9:
        return f"{format_cell(float(seconds))} s"
    if round(seconds) < 3600:
        return "{} min {:02} s".format(*divmod(round(seconds), 60))
    return "{:,} h {:02} min".format(*divmod(round(seconds / 60), 60))


def printable(text: str) -> str:
    """One line of valid UTF-8 without escape codes, whatever a program printed or a user typed."""
    return "".join(character if character.isprintable() else " " for character in text)


def plain_text(text: str, style: str = "") -> Text:
    return Text(_CONTROL.sub(lambda match: repr(match[0])[1:-1], text), style=style)


def _log_lines(description: str) -> Advance:
    last = time.monotonic()

    def advance(done: float, total: float) -> None:
        nonlocal last
        if time.monotonic() - last >= LOG_INTERVAL:
            last = time.monotonic()
            say(f"{description}: {done:.0f}/{total:.0f}")

    return advance
