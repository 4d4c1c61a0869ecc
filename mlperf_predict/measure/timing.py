"""The times of a run: what the program printed, or else the wall clock."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.io.cells import duration
from mlperf_predict.io.patterns import LogPattern
from mlperf_predict.measure.job import STOPPED_AFTER, Outcome
from mlperf_predict.measure.program import SEPARATE_WORLDS
from mlperf_predict.measure.schema import check_keys
from mlperf_predict.table.formulas import Formula
from mlperf_predict.table.measurements import TIME

TimeSource = str | list[str] | dict[str, str]  # a mode, keys of JSON lines, or a pattern for each name
Record = dict[str, Any]

SECONDS_IN = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
WALL_TIME = "wall_time"  # the column for the whole launch
PARTS = ("comp_time", "comm_time")  # which a profile or a simulation gives

_MODES = ("auto", "wall", "json")
_WORLD_KEYS = ("ranks", "world_size", "nranks", "nprocs", "processors")
_NO_COLUMNS = (*_WORLD_KEYS, "rank", STOPPED_AFTER)
_TIMESTAMP = 1e9  # logs in JSON have a `time` too, counted from 1970
_ALONE = re.compile(r"\b(?:rank|process) #?0 ?(?:of|out of|/) ?1\b", re.IGNORECASE)
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[Dd](?=[-+]\d)")
_OBJECT_START = re.compile(r"(?:^|(?<=\}))[ \t]*(?=\{\s*\")", re.MULTILINE)


class BadRun(Exception):
    """A run that does not count. The message says why."""


class Timing(NamedTuple):
    times: dict[str, float]  # seconds; `time` is always there, and last
    clock: str  # "program's" or "wall"
    others: Record


def time_source(written: Any) -> TimeSource:
    if isinstance(written, list) and written:
        return [str(name) for name in written]
    if written in _MODES:
        return str(written)
    patterns = written if isinstance(written, Mapping) and written else {TIME: written}
    for pattern in map(str, patterns.values()):
        if "(" not in pattern:
            raise UserError(
                f"time: {pattern!r} is neither a mode nor a pattern with a group round the number, "
                rf"such as 'took (\S+) s'. Arithmetic goes under `results`. {did_you_mean(pattern, _MODES)}"
            )
        LogPattern(pattern)  # refuses a bad one
    return {TIME if name == "pattern" else str(name): str(pattern) for name, pattern in patterns.items()}


@dataclass(frozen=True)
class Clock:
    """Reads a run by the study's keys `time`, `unit` and `results`."""

    source: TimeSource
    unit: str
    results: Mapping[str, str]

    def check(self, inputs: list[str]) -> None:
        """Before anything is run, as far as the study tells what will be printed."""
        known = [column for column, _, _ in self._groups()]
        if known and not any(map(self._is_time, [*known, *self.results])):
            raise UserError("No group of the `time` pattern is a time. Name one `time`: (?P<time>...).")
        given = [*known, *inputs, TIME, WALL_TIME]
        for name, text in self.results.items():
            used = Formula(text).names
            check_keys(f"For results.{name}, a run", used if known else [], given, "value")
            given.append(name)

    def timings(self, outcome: Outcome) -> list[Timing]:
        """One for each repetition that the run reports."""
        text = outcome.stdout if outcome.output is None else outcome.output
        is_matched = isinstance(self.source, dict)
        printed = [self._matched(outcome)] if is_matched and not outcome.failure else list(json_records(text))
        _check_run(outcome, printed)
        if is_matched:
            records = printed
        elif outcome.job.profile and self.source == "auto":
            records = []  # a profile spans all the repetitions that the program may print
        else:
            records = self._repetitions(list(filter(self._time_keys, printed)), outcome.job.ranks or 1)
        if not records and self.source not in ("auto", "wall"):
            wanted = "time or NAME_time" if self.source == "json" else " or ".join(self.source)
            raise BadRun(f"printed no JSON line with {wanted}")
        return [self._timing(record, outcome) for record in records or [{}]]

    def _groups(self) -> Iterator[tuple[str, str, str]]:
        """A column, its pattern and its group. A lone group is named by the study, several by themselves."""
        for name, expression in self.source.items() if isinstance(self.source, dict) else ():
            groups = LogPattern(expression).columns
            yield from ((name if len(groups) == 1 else group, expression, group) for group in groups)

    def _matched(self, outcome: Outcome) -> Record:
        """The last match of each group; or the largest time, if there is one from every rank."""
        texts = [outcome.stdout, outcome.stderr] if outcome.output is None else [outcome.output]
        record = {}
        for column, expression, group in self._groups():
            matches = next(filter(None, map(LogPattern(expression).matches, texts)), [])
            if not (cells := [match.cells[group] for match in matches if group in match.cells]):
                verb = "printed" if outcome.output is None else "wrote"
                raise BadRun(f"{verb} nothing that matches {expression!r}")
            counted = cells if len(cells) == outcome.job.ranks else cells[-1:]
            is_time = self._is_time(column)
            record[column] = max(map(self._in_unit, counted)) if is_time else _number_or_text(cells[-1])
        return record

    def _in_unit(self, cell: str) -> float:
        """A time may state its own unit, as `12 ms` and `1:23.4` do."""
        if is_number(number := _number_or_text(cell)):
            return float(number)
        if (seconds := duration(cell, ".", Fraction(1))) is None:
            raise BadRun(f"gave {cell!r} for a time, which is not a number")
        return seconds / SECONDS_IN[self.unit]

    def _is_time(self, key: str) -> bool:
        is_named = not isinstance(self.source, str) and key in self.source
        return is_named or (_is_named_as_time(key) and not isinstance(self.source, list))

    def _time_keys(self, record: Record) -> list[str]:
        keys = [] if self.source == "wall" else [key for key in record if self._is_time(key)]
        if self.source == "auto":
            return [key for key in keys if is_number(record[key]) and not _TIMESTAMP < record[key] < math.inf]
        return sorted(keys, key=self.source.index) if isinstance(self.source, list) else keys

    def _repetitions(self, records: list[Record], ranks: int) -> list[Record]:
        """Join lines that each give another time, then the lines of the ranks: a run lasts as its slowest."""
        by_rank: dict[str, list[Record]] = defaultdict(list)
        for record in records:
            lines = by_rank[str(record.get("rank"))]
            if lines and not lines[-1].keys() & set(self._time_keys(record)):
                lines[-1] |= record
            else:
                lines.append(record)
        series = list(by_rank.values())
        if len(series) == 1 and len(series[0]) == ranks and not {"ranks", "repetition"} & series[0][0].keys():
            series = [[line] for line in series[0]]
        return [
            lines[0] | {key: max(_duration(key, line) for line in lines) for key in self._time_keys(lines[0])}
            for lines in zip(*series, strict=False)
        ]

    def _timing(self, record: Record, outcome: Outcome) -> Timing:
        unit, others = SECONDS_IN[self.unit], {**record, **outcome.columns}
        own = {key: _duration(key, record) * unit for key in self._time_keys(record)}
        if isinstance(self.source, list) and (missing := [key for key in self.source if key not in own]):
            raise BadRun(f"printed no {missing[0]}")
        parts = {key: _duration(key, others) for key in PARTS if key in outcome.columns}
        clocked = own or ({} if self.source == "wall" and outcome.job.profile else parts)
        times = own | parts | {TIME: self._total(clocked, outcome.wall_time)}

        # Results are worked out in order, from the numbers as they were printed. One may replace `time`.
        values = {key: seconds / unit for key, seconds in {WALL_TIME: outcome.wall_time, **times}.items()}
        values = {**others, **values, **outcome.job.point}
        if self.results and TIME in {*record, *self.results}:  # no sum, so only its name makes a time
            times = {key: seconds for key, seconds in times.items() if _is_named_as_time(key)}
        for name, text in self.results.items():
            try:
                values[name] = others[name] = Formula(text).evaluate(values)
            except UserError as error:
                raise BadRun(f"gave no {name}: {str(error).rstrip('.')}") from None
            if _is_named_as_time(name):
                times[name] = _duration(name, values) * unit

        if (total := times.pop(TIME)) <= 0:
            raise BadRun("took no time by its own clock")
        if record.get("oversubscribed") is True:
            others["oversubscribed"] = True
        others = {key: value for key, value in others.items() if key not in (*times, TIME, *_NO_COLUMNS)}
        return Timing(times | {TIME: total}, "program's" if clocked or record else "wall", others)

    def _total(self, times: Mapping[str, float], wall_time: float) -> float:
        for key in (TIME, "total_time"):
            if key in times:
                return times[key]
        if len(times) == 1 or (times and not isinstance(self.source, str)):
            return sum(times.values())
        if set(PARTS) <= times.keys():
            return sum(times[key] for key in PARTS)
        return wall_time  # nothing says whether the named times overlap or leave gaps


def json_records(text: str) -> Iterator[Record]:
    """The JSON objects that start a line, or follow one another where two ranks' lines ran together."""
    decoder, position = json.JSONDecoder(), 0
    while start := _OBJECT_START.search(text, position):
        position = start.end() + 1
        with suppress(ValueError, RecursionError):
            record, position = decoder.raw_decode(text, start.end())
            yield record


def probed_value(name: str, outcome: Outcome) -> float:
    _check_run(outcome, records := list(json_records(outcome.stdout)))
    values = [record[name] for record in [*records, outcome.columns] if is_number(record.get(name))]
    if not values:
        raise BadRun(f'printed no line like {{"{name}": 1.5}}')
    return values[-1]


def _check_run(outcome: Outcome, records: list[Record]) -> None:
    """It must have succeeded, and whatever the program says of its world must be as requested."""
    if outcome.failure:
        raise BadRun(outcome.failure)
    if (ranks := outcome.job.ranks) is None:
        return
    sizes = {record[key] for record in records for key in _WORLD_KEYS if is_number(record.get(key))}
    each_is_first = not sizes and [record["rank"] for record in records if "rank" in record] == [0] * ranks
    if ranks > 1 and (1 in sizes or each_is_first or len(_ALONE.findall(outcome.stdout)) == ranks):
        raise UserError(
            f"Asked for {ranks} ranks, the program reports being alone: the launcher {SEPARATE_WORLDS}. Use "
            "the launcher of the program's own MPI library (launcher.mpiexec, or launcher.mpi under Slurm)."
        )
    if other := sizes - {ranks}:
        raise BadRun(f"ran on {other.pop():g} ranks, not {ranks}")


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_named_as_time(key: str) -> bool:
    return key == TIME or key.endswith("_time")


def _number_or_text(cell: str) -> Any:
    for number in (int, float):
        with suppress(ValueError):
            return number(_FORTRAN_EXPONENT.sub("e", cell))
    return cell


def _duration(name: str, record: Record) -> float:
    if not is_number(value := record.get(name, "nothing")) or not 0 <= value < math.inf:
        raise BadRun(f"gave {value!r} for {name}, which is not a duration")
    return float(value)
