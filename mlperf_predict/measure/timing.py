"""The times of a run: what the program printed, or else the wall clock."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.measure.launchers.launcher import Outcome
from mlperf_predict.measure.world import SEPARATE_WORLDS
from mlperf_predict.table.measurements import TIME

TimeSource = str | list[str] | dict[str, str]  # a mode, keys of JSON lines, or a pattern for each name
Record = dict[str, Any]

SECONDS_IN = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}

_MODES = ("auto", "wall", "json")
_WORLD_KEYS = ("ranks", "world_size", "nranks", "nprocs", "processors")
_TIMESTAMP = 1e9  # logs in JSON have a `time` too, counted from 1970
_LONGEST_TEXT = 1000
_ALONE = re.compile(r"\b(?:rank|process) #?0 ?(?:of|out of|/) ?1\b", re.IGNORECASE)
_OBJECT_START = re.compile(r"(?:^|(?<=\}))[ \t]*(?=\{\s*\")", re.MULTILINE)


class BadRun(Exception):
    """A run that does not count. The message says why."""


@dataclass(frozen=True)
class Timing:
    times: dict[str, float]  # seconds; `time` is always there, and last
    printed: bool  # False if the wall clock is all there is
    others: Record


def check_time_source(written: Any) -> TimeSource:
    if isinstance(written, list) and written:
        return [str(name) for name in written]
    if written in _MODES:
        return str(written)
    patterns = written if isinstance(written, Mapping) and written else {TIME: written}
    for name, pattern in patterns.items():
        try:
            groups = re.compile(str(pattern)).groups
        except re.error as error:
            raise UserError(
                f"The pattern {pattern!r} for {name} is no regular expression: {error}."
            ) from error
        if groups != 1:
            raise UserError(
                f"time: {written!r} is neither a mode nor a pattern with one group round the number, "
                rf"such as 'took (\S+) s'. {did_you_mean(written, _MODES)}"
            )
    return {TIME if name == "pattern" else str(name): str(pattern) for name, pattern in patterns.items()}


def timings(outcome: Outcome, source: TimeSource, unit: str) -> list[Timing]:
    """One for each repetition that the run reports."""
    if outcome.failure:
        raise BadRun(outcome.failure)
    ranks = outcome.job.ranks
    printed = _matches(outcome, source) if isinstance(source, dict) else list(json_records(outcome.stdout))
    check_world(outcome, printed)
    timed = [record for record in printed if _time_keys(record, source)]
    if not timed and source not in ("auto", "wall"):
        wanted = "time or NAME_time" if source == "json" else " or ".join(source)
        raise BadRun(f"printed no JSON line with {wanted}")
    if not timed:
        return [_timing({}, outcome, source, unit)]
    return [_timing(record, outcome, source, unit) for record in _repetitions(timed, source, ranks or 1)]


def json_records(text: str) -> Iterator[Record]:
    """The JSON objects that start a line, or follow one another where two ranks' lines ran together."""
    decoder, position = json.JSONDecoder(), 0
    while start := _OBJECT_START.search(text, position):
        position = start.end() + 1
        with suppress(ValueError, RecursionError):
            record, position = decoder.raw_decode(text, start.end())
            yield record


def check_world(outcome: Outcome, records: list[Record]) -> None:
    """Hold whatever the program says of its world against the request."""
    if (ranks := outcome.job.ranks) is None:
        return
    sizes = {record[key] for record in records for key in _WORLD_KEYS if is_number(record.get(key))}
    each_is_first = not sizes and [record["rank"] for record in records if "rank" in record] == [0] * ranks
    if ranks > 1 and (1 in sizes or each_is_first or len(_ALONE.findall(outcome.stdout)) == ranks):
        raise UserError(
            f"Asked for {ranks} ranks, the program reports being alone: the launcher {SEPARATE_WORLDS}, so "
            "the run is not recorded. Use the launcher of the program's own MPI library (launcher.mpiexec, "
            "or launcher.mpi under Slurm)."
        )
    if other := sizes - {ranks}:
        raise BadRun(f"ran on {other.pop():g} ranks, not {ranks}")


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _matches(outcome: Outcome, patterns: dict[str, str]) -> list[Record]:
    """The last match of each pattern; or the largest, if there is one from every rank."""
    record = {}
    for name, pattern in patterns.items():
        search = re.compile(pattern, re.MULTILINE).findall
        found = search(outcome.stdout) or search(outcome.stderr)
        try:
            record[name] = max(map(float, found)) if len(found) == outcome.job.ranks else float(found[-1])
        except IndexError:
            raise BadRun(f"printed nothing that matches {pattern!r}") from None
        except ValueError:
            raise BadRun(f"{pattern!r} matched {found[-1]!r}, which is not a number") from None
    return [record]


def _time_keys(record: Mapping[str, Any], source: TimeSource) -> list[str]:
    if not isinstance(source, str):
        return [key for key in source if key in record and key not in _WORLD_KEYS]
    named = [key for key in record if source != "wall" and (key == TIME or key.endswith("_time"))]
    if source == "json":
        return named
    return [key for key in named if is_number(record[key]) and not _TIMESTAMP < record[key] < math.inf]


def _repetitions(records: list[Record], source: TimeSource, ranks: int) -> list[Record]:
    """Join lines that each give another time, then the lines of the ranks: a run lasts as its slowest."""
    by_rank: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        lines = by_rank[str(record.get("rank"))]
        if lines and not lines[-1].keys() & set(_time_keys(record, source)):
            lines[-1] |= record
        else:
            lines.append(dict(record))
    series = list(by_rank.values())
    if len(series) == 1 and len(series[0]) == ranks and not {"ranks", "repetition"} & series[0][0].keys():
        series = [[line] for line in series[0]]
    return [_slowest(lines, source) for lines in zip(*series, strict=False)]


def _slowest(lines: tuple[Record, ...], source: TimeSource) -> Record:
    keys = _time_keys(lines[0], source)
    return lines[0] | {key: max(_duration(key, line.get(key)) for line in lines) for key in keys}


def _duration(name: str, value: Any) -> float:
    if not is_number(value) or not 0 <= value < math.inf:
        raise BadRun(f"gave {value!r} for {name}, which is not a duration")
    return float(value)


def _timing(record: Record, outcome: Outcome, source: TimeSource, unit: str) -> Timing:
    times = {key: record[key] * SECONDS_IN[unit] for key in _time_keys(record, source)}
    times |= {key: _duration(key, outcome.columns[key]) for key in _time_keys(outcome.columns, "json")}
    printed = bool(times)
    if isinstance(source, list) and (missing := [key for key in source if key not in times]):
        raise BadRun(f"printed no {missing[0]}")
    if TIME in times:
        total = times.pop(TIME)
    elif "total_time" in times:
        total = times["total_time"]
    elif len(times) == 1 or not isinstance(source, str):
        total = sum(times.values())
    elif {"comp_time", "comm_time"} <= times.keys():
        total = times["comp_time"] + times["comm_time"]
    else:
        total = outcome.wall_time  # nothing says whether the named times overlap or leave gaps
    if total <= 0:
        raise BadRun("took no time by its own clock")

    others = {
        _one_line(key): _one_line(value) if isinstance(value, str) else value
        for key, value in {**record, **outcome.columns}.items()
        if isinstance(value, str | int | float) and key not in (*times, TIME, *_WORLD_KEYS, "rank")
    }
    if record.get("oversubscribed") is True:
        others["oversubscribed"] = True
    return Timing(times | {TIME: total}, printed, others)


def _one_line(text: str) -> str:
    """A row of the table must be one line of valid UTF-8, whatever the program printed."""
    return "".join(character if character.isprintable() else " " for character in text)[:_LONGEST_TEXT]
