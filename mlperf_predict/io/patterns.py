"""Columns from a program's output, by regular expressions with named groups."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mlperf_predict.errors import UserError
from mlperf_predict.table.measurements import TIME


class Match(NamedTuple):
    start: int
    line: int
    cells: dict[str, str]  # without the groups that took no part


class LogPattern:
    """Each named group is a column. A group that stands alone without a name is the column `unnamed`."""

    def __init__(self, expression: str, unnamed: str = TIME) -> None:
        try:
            self._regex = re.compile(expression, re.MULTILINE)
        except (re.error, OverflowError, RecursionError) as error:
            raise UserError(f"The pattern '{expression}' is no regular expression: {error}.") from error
        if not self._regex.groupindex and self._regex.groups != 1:
            raise UserError(
                f"The pattern '{expression}' names no column. Put a named group round each value, as in "
                r"'on (?P<ranks>\d+) ranks took (?P<time>\S+)'."
            )
        self._groups = dict(self._regex.groupindex) or {unnamed: 1}
        self.columns = list(self._groups)

    def matches(self, text: str) -> list[Match]:
        matches, line, counted = [], 1, 0
        for found in self._regex.finditer(text):
            line, counted = line + text.count("\n", counted, found.start()), found.start()
            cells = {name: found[at].strip() for name, at in self._groups.items() if found[at] is not None}
            if cells:
                matches.append(Match(found.start(), line, cells))
        return matches


def join_matches(series: Sequence[list[Match]]) -> Iterator[tuple[int, dict[str, str]]]:
    """A line and a record for each run, from the matches of several patterns.

    Their first matches show the order in which a run prints. A step back in it starts the next run, which
    keeps what came earlier in that order: a process count printed once holds for every size below it.
    """
    found = sorted((match.start, at, match) for at, matches in enumerate(series) for match in matches)
    order: list[int] = []
    place = 0
    for _, at, _ in found:
        if at not in order:  # a line that the first runs lack belongs after the one that it follows
            order.insert(place, at)
        place = order.index(at) + 1
    run: dict[int, Match] = {}
    for rank, match in ((order.index(at), match) for _, at, match in found):
        if run and rank <= max(run):
            yield _record(run)
            run = {earlier: kept for earlier, kept in run.items() if earlier < rank}
        run[rank] = match
    if run:
        yield _record(run)


def _record(run: dict[int, Match]) -> tuple[int, dict[str, str]]:
    return run[max(run)].line, {name: cell for match in run.values() for name, cell in match.cells.items()}
