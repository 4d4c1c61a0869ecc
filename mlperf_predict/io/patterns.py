"""Columns from a program's output, by regular expressions with named groups."""

import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from mlperf_predict.errors import UserError
from mlperf_predict.io.cells import duration, parse
from mlperf_predict.io.columns.target import rank_of
from mlperf_predict.io.file_table import FileTable, Record, frame_of
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.source import MAX_RECORDS, NoMeasurementsError, Source, check_size
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.names import match
from mlperf_predict.table.units import SECONDS

_UNIT = re.compile(r" ?([^\W\d_]{2,})\b(?! ?[=:\d])")  # but not the `min` of `2.5 min=2.1`


class Match(NamedTuple):
    start: int
    line: int
    cells: dict[str, str]  # without the groups that took no part


class LogPattern:
    """Each named group is a column. A group that stands alone without a name is the time."""

    def __init__(self, expression: str) -> None:
        try:
            self._regex = re.compile(expression, re.MULTILINE)
        except (re.error, OverflowError, RecursionError) as error:
            raise UserError(f"The pattern '{expression}' is no regular expression: {error}.") from error
        if not self._regex.groupindex and self._regex.groups != 1:
            raise UserError(
                f"The pattern '{expression}' names no column. Put a named group round each value, as in "
                r"'on (?P<ranks>\d+) ranks took (?P<time>\S+)'."
            )
        self._groups = dict(self._regex.groupindex) or {TIME: 1}
        self.columns = list(self._groups)

    def matches(self, text: str, most: int | None = None, with_unit: bool = False) -> list[Match]:
        """`with_unit` adds to the time a unit that follows its group."""
        matches, line, counted = [], 1, 0
        for found in islice(self._regex.finditer(text), most):
            line, counted = line + text.count("\n", counted, found.start()), found.start()
            cells = {name: found[at].strip() for name, at in self._groups.items() if found[at] is not None}
            after = with_unit and TIME in cells and _UNIT.match(text, found.end(self._groups[TIME]))
            if after and after[1] in SECONDS and cells[TIME][-1:].isdigit():
                cells[TIME] += after[0]
            if cells:
                matches.append(Match(found.start(), line, cells))
        return matches


def find_runs(text: str, patterns: Sequence[str]) -> Iterator[tuple[int, Record]]:
    """A line and a record for each run, from the matches of several patterns.

    Their first matches show the order in which a run prints. A step back in it starts the next run, which
    keeps what came earlier in that order: a process count printed once holds for every size below it.
    """
    series = [LogPattern(each).matches(text, MAX_RECORDS + 1, with_unit=True) for each in patterns]
    check_size(max(map(len, series)), 1, MAX_RECORDS)
    found = sorted((each.start, at, each) for at, matches in enumerate(series) for each in matches)
    order: list[int] = []
    place = 0
    for _, at, _ in found:
        if at not in order:  # a line that the first runs lack belongs after the one that it follows
            order.insert(place, at)
        place = order.index(at) + 1
    ranks = [order.index(at) for _, at, _ in found]
    run: dict[int, Match] = {}
    for (_, _, last), rank, following in zip(found, ranks, [*ranks[1:], 0], strict=False):
        run = {earlier: kept for earlier, kept in run.items() if earlier < rank} | {rank: last}
        if following <= rank:
            yield last.line, {name: cell for each in run.values() for name, cell in each.cells.items()}


def read_by_pattern(source: Source, settings: ReadSettings) -> FileTable:
    patterns = _expressions(settings.pattern)
    for pattern in patterns:
        if not LogPattern(pattern).matches(source.text, 100):
            raise NoMeasurementsError(f"nothing in it matches '{pattern}'. Check data.pattern.")
    rows = list(find_runs(source.text, patterns))
    runs = rows if settings.matches == "all" else _last_readings(rows, settings, len(patterns) > 1)
    note = "Only the last value of a running clock is read. For every match, set data.matches=all."
    return FileTable(frame_of(runs), notes=[note] * (len(runs) < len(rows)))


def _expressions(setting: Any) -> list[str]:
    """The command line passes the setting on as it was typed, so a list comes as `['one', 'two']`."""
    if isinstance(setting, str) and (listed := re.fullmatch(r"\[(['\"])(.*)\1\]", setting, re.DOTALL)):
        return re.split(f"{listed[1]}, *{listed[1]}", listed[2])
    written = setting if isinstance(setting, list | tuple) and setting else [setting]
    return [each.pattern if isinstance(each, re.Pattern) else str(each) for each in written]


def _last_readings(
    rows: list[tuple[int, Record]], settings: ReadSettings, has_headings: bool
) -> list[tuple[int, Record]]:
    """A clock that is printed at every step rises while the other groups stay the same."""
    columns = list(dict.fromkeys(name for _, row in rows for name in row))
    if not (clocks := [*filter(None, [match(settings.target, columns)]), *filter(rank_of, columns)]):
        return rows
    cells = (row.get(clocks[0], "") for _, row in rows)
    times = np.array([duration(cell, "", Fraction(1)) or parse(cell)[0] for cell in cells])
    others = [[cell for name, cell in row.items() if name not in clocks] for _, row in rows]
    starts = [at for at in range(1, len(rows)) if others[at] != others[at - 1] or times[at] < times[at - 1]]
    launches = np.split(times, starts)
    # Repetitions seldom rise so far, or so many times in a row.
    rising = [run for run in launches if len(set(run)) > 4 or run[-1] > 1.3 * run[0]]
    if settings.matches is None and 2 * sum(map(len, rising)) <= len(rows):
        return rows
    # Only this is firm: under each of several headings, it counts up from zero in even steps.
    steps = (np.diff(each, prepend=0) for each in launches)
    is_even = all(len(each) > 3 and np.ptp(each) < 0.5 * each.mean() for each in steps)
    if settings.matches is None and not (has_headings and len(launches) > 1 and is_even):
        raise UserError(
            f"{clocks[0]!r} rises from match to match. If it is a running clock, set data.matches=last. If "
            "each match is a run, add a group for what differs between them, or set data.matches=all."
        )
    return [rows[end - 1] for end in [*starts, len(rows)]]
