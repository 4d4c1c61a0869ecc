"""Which column is the time of a run. Its name must say so, and its numbers must not say otherwise."""

import re
import shlex
from collections import Counter
from fractions import Fraction

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.layout.evidence import (
    MOMENT_WORDS,
    has_fractions,
    has_levels,
    has_results_as_text,
    is_timestamp,
    round_share,
    sample,
)
from mlperf_predict.io.parsing.cells import clock_seconds
from mlperf_predict.io.parsing.typed_table import TypedTable
from mlperf_predict.io.readers.source import NoMeasurementsError
from mlperf_predict.table.names import (
    AVERAGE_WORDS,
    LATENCY_WORDS,
    SPREAD_WORDS,
    TEXTBOOK_TIME,
    TIME_WORDS,
    is_speedup,
    is_timing,
    quantity_named,
    says,
    time_unit,
    vocabulary,
    words,
)
from mlperf_predict.table.roles import guess_roles
from mlperf_predict.table.units import SECONDS, seconds_per

# How plainly a name is that of the time of a run, best first.
_BARE, _WHOLE_RUN, _WALL, _LATENCY, _MEAN, _MEDIAN, _MEAN_OF_PART, _PART, _EXTREME = range(9)
_LETTER, _BARE_MEDIAN, _BY_CELLS = range(9, 12)
_WHOLE_RUN_WORDS = vocabulary(
    "total overall wall clock real run exec execution taken measured in of to solution t"
)
_DEVICE_WORDS = vocabulary("gpu cuda hip opencl ocl sycl openacc metal vulkan fpga tpu npu device")
LIMIT_WORDS = vocabulary("req requested reserved allocated allotted")
# No run took that long: `ideal time`, `time (%)`, `node-hours`, `steps per time`, `queue_time`.
_NO_RUN_TIME = re.compile(
    r"\b(?:ideal|theoretical|expected|predicted|estimated|relative|normali[sz]ed|saved|ratio|faster|percent)\b"
    r"|\b(?:queued?|gain|savings?)\b|%|\b(?:node|core|gpu) (?:hours?|hrs?|h)\b|\bper (?:unit )?time$"
)
_WITH_SPREAD = re.compile(r"(?:\u00b1|\+/-) ?\w+\.?(?: ?dev)?")  # Time (mean ± sd) is the time


def is_plain_time(name: str) -> bool:
    """`time`, `Elapsed (s)` or `total_runtime`, but not `mean_time` or `setup_time`."""
    return _rank(name) in (_BARE, _WHOLE_RUN)


def may_be_time(name: str) -> bool:
    return _rank(name) is not None


def is_spread(name: str) -> bool:
    return says(_WITH_SPREAD.sub("", name), SPREAD_WORDS)


def choose_time(table: TypedTable) -> str:
    frame = sample(table.frame)
    ranks = _candidates(table)
    numeric = {name: rank for name, rank in ranks.items() if frame[name].dtype.kind == "f"}
    if not numeric:
        # A time that is all text has its rows reported one by one.
        if ranks and not table.raw.may_be_log and not any("=" in name for name in ranks):
            return min(ranks, key=ranks.__getitem__)
        raise NoMeasurementsError(
            f"none of its columns ({', '.join(list(frame)[:20])}) is named like a time. {_remedy(table, [])}"
        )
    best = min(numeric, key=numeric.__getitem__)
    plain = [name for name in numeric if name != best and numeric[name] <= _WALL]
    if doubt := _time_of_day(best, table) or _doubt(best, frame, plain):
        plain = [name for name in plain if not _doubt(name, frame, [])]
        if len(plain) != 1:
            raise UserError(f"{best!r} is named like the time, but {doubt}. {_remedy(table, [best])}")
        table.raw.notes.append(f"{best!r} is not taken for the time: {doubt}.")
        return plain[0]
    tied = [name for name in numeric if numeric[name] == numeric[best]]
    if numeric[best] == _BARE:
        tied += [name for name in plain if _may_differ_in_kind(best, name, table)]
    elif says(best, _DEVICE_WORDS):  # beside which `cpu` is another version, and no clock
        tied = [name for name in numeric if name in tied or (numeric[best] > _WALL and "cpu" in words(name))]
    if len({tuple(word for word in words(name) if word not in SECONDS) for name in tied}) > 1:
        raise UserError(
            f"several columns hold times ({', '.join(tied)}). Choose one with data.target; if each is that "
            "of one version or one value of an input, name that input with data.across."
        )
    return best


def header_unit(name: str, others: list[str], has_setting: bool) -> Fraction | None:
    """The unit in the time column's name. An error where the name hints at one that cannot be trusted."""
    unit = time_unit(name)
    scaled = re.search(
        r"[(\[][^=)\]]*(?:\de-?\d|10\^|x ?10|10+ ?[mun]?s\b|cycles|ticks|\ufffd)", name, re.IGNORECASE
    )
    is_minimum = any(says(other, AVERAGE_WORDS | {"max"}) for other in others if other != name)
    if scaled or (unit is None and words(name)[-1:] in (["min"], ["m"]) and not is_minimum):
        if not has_setting:
            raise UserError(f"the unit of {name!r} is unclear. Set data.unit to s, ms, us, ns, min or h.")
        return None
    return unit


def _candidates(table: TypedTable) -> dict[str, int]:
    """The columns whose names, cells or units are those of times."""
    frame = table.frame
    by_cells = [name for name in frame if name in table.in_seconds and is_timing(f"{name} time")]
    units = [name for name in frame if words(name) in (["unit"], ["units"])]
    if units and any(map(seconds_per, frame[units[0]].iloc[:1000].unique())):
        beside = list(frame)[: list(frame).index(units[0])][-2:]  # an error may stand between them
        by_cells += [name for name in beside if words(name) in (["value"], ["score"], ["result"])]
    ranks: dict[str, int] = {name: _BY_CELLS for name in by_cells if not is_spread(name)}
    ranks |= {name: rank for name in frame if (rank := _rank(name)) is not None}
    return {name: ranks[name] for name in frame if name in ranks and not is_timestamp(name, frame[name])}


def _rank(name: str) -> int | None:
    if TEXTBOOK_TIME.match(name):
        return _WHOLE_RUN
    name = _WITH_SPREAD.sub("", name)
    rest = {word for word in words(name) if word not in TIME_WORDS and (word not in SECONDS or word == "min")}
    if time_unit(name) == SECONDS["min"]:
        rest.discard("min")
    if is_spread(name) or says(name, LIMIT_WORDS) or _is_no_run_time(name):
        return None
    if not is_timing(name):
        if (rest & {"wall", "real"} and rest <= {"t", "wall", "real", "clock"}) or rest == {"t", "total"}:
            return _WALL
        is_bare = rest and rest <= AVERAGE_WORDS | {"t", "wall", "real"} and not quantity_named(name)
        return (_BARE_MEDIAN if "median" in rest else _LETTER) if is_bare else None
    if not rest and says(name, vocabulary("time")) and not says(name, TIME_WORDS - {"time"}):
        return _BARE
    rest -= _WHOLE_RUN_WORDS
    if not rest and "cputime" not in words(name):
        return _WHOLE_RUN
    rest -= LATENCY_WORDS
    if rest <= AVERAGE_WORDS and "cputime" not in words(name):
        return _LATENCY if not rest else _MEDIAN if "median" in rest else _MEAN
    if says(name, vocabulary("min max cpu cputime user sys system")):
        return _EXTREME
    return _MEAN_OF_PART if says(name, AVERAGE_WORDS) else _PART


def _is_no_run_time(name: str) -> bool:
    return bool(_NO_RUN_TIME.search(" ".join(words(name))))


def _doubt(name: str, frame: pd.DataFrame, plain_times: list[str]) -> str | None:
    """What the numbers have against this column, if another could be the target instead."""
    values, rivals = frame[name].dropna(), [other for other in _measured(frame) if other != name]
    clocks = _clocks(frame)
    if len(values) < 3:
        return None
    # A load test runs for a set time, and counts the work that was done.
    is_set = values.min() >= 5 and (values / (5 * round(values.median() / 5)) - 1).abs().max() < 0.005
    later = [other for other in frame.loc[:, name:].columns[1:] if frame[other].dtype.kind == "f"]
    if is_set and any(
        _is_uneven(frame[other]) and frame[other].max() > 2 * frame[other].min() for other in later
    ):
        return "it is all but the same in every row"
    if not (rivals or plain_times or clocks):
        return None
    if values.nunique() == 1:
        return "it is the same in every row"
    for other in rivals:
        is_reciprocal = np.ptp(product := (frame[name] * frame[other]).dropna()) < 0.02 * product.mean()
        starts_low = values.iloc[0] == 1 or not says(name, TIME_WORDS | LATENCY_WORDS)
        is_relative = starts_low and values.max() > 1.5 * values.iloc[0] and frame[other].iloc[0] != 1
        if is_relative and is_reciprocal and not quantity_named(other):
            return f"it rises as the reciprocal of {other!r}, like a speed-up"
        is_nameless = has_fractions(frame[other]) and not may_be_time(other) and not quantity_named(other)
        is_larger = (frame[other] > frame[name]).all() and _go_together(frame, name, other)
        if is_nameless and is_larger and _rank(name) in (_PART, _EXTREME):
            return f"it may be only a part of {other!r}"
    seconds = values * float(time_unit(name) or 1)
    if (seconds % 300 == 0).all() and any(not quantity_named(other) for other in rivals + clocks):
        return "its values are round, as those of a limit are"
    if _counts_steps(frame) and np.allclose(np.diff(values), np.ptp(values) / (len(values) - 1), atol=0):
        return "it rises in equal steps, as a simulation's own clock does"
    is_contradicted = (values % 5 == 0).all() and any(
        may_be_time(other) and not _go_together(frame, name, other) for other in rivals
    )
    if _looks_chosen(name, values, is_contradicted or not set(plain_times).isdisjoint(rivals)):
        return "its values look chosen, not measured"
    return None


def _time_of_day(name: str, table: TypedTable) -> str | None:
    """By the hours of a working day, beside a date or one after another."""
    values, is_clock = table.frame[name], re.fullmatch(r"\d\d?:\d\d:\d\d", str(table.raw.frame[name].iloc[0]))
    if not is_clock or _rank(name) != _BARE or values.median() < 6 * 3600 or values.max() >= 86400:
        return None
    others = table.frame.drop(columns=name)
    is_dated = any(is_timestamp(other, column) for other, column in others.items())
    is_in_order = is_dated or (len(values) > 2 and values.is_monotonic_increasing)
    return "it may be the time of day" if is_in_order and _measured(others) + _clocks(others) else None


def _is_uneven(column: pd.Series) -> bool:
    return round_share(column) <= 0.5 and not has_levels(column)


def _looks_chosen(name: str, values: pd.Series, has_plain_rival: bool) -> bool:
    """A coarse clock also gives few and round values, so the plainer the name, the more it takes."""
    if has_plain_rival:
        return has_levels(values) or round_share(values, digits=1) == 1 or bool((values % 5 == 0).all())
    if says(name, TIME_WORDS | LATENCY_WORDS):
        is_few = has_levels(values) and values.nunique() <= 8
        return is_few and round_share(values) == 1 and not is_plain_time(name)
    return round_share(values, digits=1 + has_levels(values)) == 1 and not has_fractions(values)


def _may_differ_in_kind(bare: str, other: str, table: TypedTable) -> bool:
    """Beside a wall-clock time, a bare `time` may be the time of day or a simulation's own."""
    frame = sample(table.frame)
    if re.fullmatch(r"[0-2]?\d:\d\d:\d\d", str(table.raw.frame[bare].iloc[0])) or _counts_steps(frame):
        return True
    varies = len(frame) > 2 and min(frame[bare].nunique(), frame[other].nunique()) > 1
    return varies and not _go_together(frame, bare, other)


def _counts_steps(frame: pd.DataFrame) -> bool:
    return any("".join(words(name)) in ("dt", "step", "timestep", "cycle") for name in frame)


def _go_together(frame: pd.DataFrame, first: str, second: str) -> bool:
    return bool(frame[[first, second]].rank().corr().iloc[0, 1] >= 0.5)


def _measured(frame: pd.DataFrame) -> list[str]:
    """The columns that look as if they came out of the runs."""
    numeric = [name for name in frame if frame[name].dtype.kind == "f" and not guess_roles([name])]
    return [
        name
        for name in numeric
        if not has_levels(column := frame[name])
        and not is_timestamp(name, column)
        and (has_fractions(column) or may_be_time(name) or quantity_named(name))
    ]


def _clocks(frame: pd.DataFrame) -> list[str]:
    """The columns of text such as 01:10:03, which may be durations or times of day."""
    texts = [name for name in frame if frame[name].dtype.kind not in "fb" and not says(name, MOMENT_WORDS)]
    return [name for name in texts if not has_levels(frame[name]) and clock_seconds(str(frame[name].iloc[0]))]


def _remedy(table: TypedTable, doubted: list[str]) -> str:
    frame = sample(table.frame)
    numeric = [name for name in frame if frame[name].dtype.kind == "f"]
    with_units = [name for name in frame if name not in numeric and has_results_as_text(name, frame[name])]
    measured = [name for name in _measured(frame) + _clocks(frame) + with_units if name not in doubted]
    measured = [
        name
        for name in measured or numeric[1:]
        if name not in doubted and not is_speedup(name) and not is_spread(name)
    ]
    measured = [name for name in measured if not _is_no_run_time(name)] or measured
    choices = [shlex.quote(f"data.target={name}") for name in dict.fromkeys([*measured[:6], *doubted])]
    remedy = f"Name the column to predict: {' or '.join(choices) or 'data.target'}."
    series = Counter(
        quantity_named(name) for name in numeric[numeric[:1] == [frame.columns[0]] :] if not is_speedup(name)
    )
    if not doubted and table.raw.inputs is None and max(series.values(), default=0) > 1:
        remedy += " If each value of an input has a column of its own, name that input with data.across."
    may_be_log = table.raw.may_be_log or not numeric
    return remedy + " If the file is a program's log, set data.pattern." * may_be_log
