"""Which column is the time of a run. Its name must say so, and its numbers must not say otherwise."""

import re
import shlex
from collections import Counter

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.layout.evidence import (
    has_fractions,
    has_levels,
    has_results_as_text,
    is_timestamp,
    numeric,
    round_share,
    sample,
)
from mlperf_predict.io.layout.time_names import Rank, is_no_run_time, is_plain_time, is_spread, rank_of
from mlperf_predict.io.parsing.cells import clock_seconds
from mlperf_predict.io.parsing.typed_table import TypedTable
from mlperf_predict.io.readers.source import NoMeasurementsError
from mlperf_predict.table.names import is_speedup, is_timing, quantity_named, says, time_unit, words
from mlperf_predict.table.roles import guess_roles
from mlperf_predict.table.units import SECONDS, seconds_per
from mlperf_predict.table.vocabulary import MOMENT_WORDS, TIMING_WORDS, vocabulary

_DEVICE_WORDS = vocabulary("gpu cuda hip opencl ocl sycl openacc metal vulkan fpga tpu npu device")


def choose_time(table: TypedTable) -> str:
    frame, named = sample(table.frame), _candidates(table)
    if not (ranks := {name: named[name] for name in numeric(frame) if name in named}):
        # A time that is all text has its rows reported one by one.
        if named and not table.raw.may_be_log and not any("=" in name for name in named):
            return min(named, key=named.__getitem__)
        raise NoMeasurementsError(
            f"none of its columns ({', '.join(list(frame)[:20])}) is named like a time. {_remedy(table, [])}"
        )
    best = min(ranks, key=ranks.__getitem__)
    plain = [name for name in ranks if name != best and ranks[name] <= Rank.WALL]
    if doubt := _time_of_day(best, table) or _doubt(best, frame, plain):
        plain = [name for name in plain if not _doubt(name, frame, [])]
        if len(plain) != 1:
            raise UserError(f"{best!r} is named like the time, but {doubt}. {_remedy(table, [best])}")
        table.raw.notes.append(f"{best!r} is not taken for the time: {doubt}.")
        return plain[0]
    # Beside a device's time, `cpu` is another version and no clock.
    twin = {"cpu", "time", *words(best), *SECONDS} if says(best, _DEVICE_WORDS) else set()
    tied = [name for name in ranks if ranks[name] == ranks[best] or twin >= {"cpu", *words(name)}]
    if ranks[best] == Rank.BARE:
        tied += [name for name in plain if _may_differ_in_kind(best, name, table)]
    if len({tuple(word for word in words(name) if word not in SECONDS) for name in tied}) > 1:
        raise UserError(
            f"several columns hold times ({', '.join(tied)}). Choose one with data.target; if each is that "
            "of one version or one value of an input, name that input with data.across."
        )
    return best


def _candidates(table: TypedTable) -> dict[str, Rank]:
    """The columns whose names, cells or units are those of times."""
    frame = table.frame
    by_cells = [name for name in frame if name in table.in_seconds and is_timing(f"{name} time")]
    units = [name for name in frame if words(name) in (["unit"], ["units"])]
    if units and any(map(seconds_per, frame[units[0]].iloc[:1000].unique())):
        beside = list(frame)[: list(frame).index(units[0])][-2:]  # an error may stand between them
        by_cells += [name for name in beside if words(name) in (["value"], ["score"], ["result"])]
    ranks = {name: Rank.CELLS for name in by_cells if not is_spread(name)}
    ranks |= {name: rank for name in frame if (rank := rank_of(name))}
    return {name: ranks[name] for name in frame if name in ranks and not is_timestamp(name, frame[name])}


def _doubt(name: str, frame: pd.DataFrame, plain_times: list[str]) -> str | None:
    """What the numbers have against this column, if another could be the target instead."""
    if len(values := frame[name].dropna()) < 3:
        return None
    # A load test runs for a set time, and counts the work that was done.
    is_set = values.min() >= 5 and (values / (5 * round(values.median() / 5)) - 1).abs().max() < 0.005
    later = [frame[other] for other in numeric(frame.loc[:, name:])[1:]]
    uneven = [work for work in later if is_set and round_share(work) <= 0.5 and not has_levels(work)]
    if any(work.max() > 2 * work.min() for work in uneven):
        return "it is all but the same in every row"
    rivals, clocks = [other for other in _measured(frame) if other != name], _clocks(frame)
    if not (rivals or plain_times or clocks):
        return None
    if values.nunique() == 1:
        return "it is the same in every row"
    may_be_speedup = (
        values.iloc[0] == 1 or not says(name, TIMING_WORDS)
    ) and values.max() > 1.5 * values.iloc[0]
    for other in (other for other in rivals if not quantity_named(other)):
        product = (frame[name] * frame[other]).dropna()
        if may_be_speedup and frame[other].iloc[0] != 1 and np.ptp(product) < 0.02 * product.mean():
            return f"it rises as the reciprocal of {other!r}, like a speed-up"
        is_larger = (frame[other] > frame[name]).all() and _go_together(frame, name, other)
        if is_larger and not rank_of(other) and rank_of(name) in (Rank.PART, Rank.EXTREME):
            return f"it may be only a part of {other!r}"
    seconds = values * float(time_unit(name) or 1)
    if (seconds % 300 == 0).all() and not all(map(quantity_named, rivals + clocks)):
        return "its values are round, as those of a limit are"
    if _counts_steps(frame) and np.allclose(np.diff(values), np.ptp(values) / (len(values) - 1), atol=0):
        return "it rises in equal steps, as a simulation's own clock does"
    is_contradicted = any(rank_of(other) and not _go_together(frame, name, other) for other in rivals)
    has_rival = not set(plain_times).isdisjoint(rivals) or (is_contradicted and (values % 5 == 0).all())
    return "its values look chosen, not measured" if _looks_chosen(name, values, has_rival) else None


def _time_of_day(name: str, table: TypedTable) -> str | None:
    """By the hours of a working day, beside a date or one after another."""
    values, is_clock = table.frame[name], re.fullmatch(r"\d\d?:\d\d:\d\d", str(table.raw.frame[name].iloc[0]))
    if not is_clock or rank_of(name) != Rank.BARE or values.median() < 6 * 3600 or values.max() >= 86400:
        return None
    others = table.frame.drop(columns=name)
    is_dated = any(is_timestamp(other, column) for other, column in others.items())
    is_in_order = is_dated or (len(values) > 2 and values.is_monotonic_increasing)
    return "it may be the time of day" if is_in_order and _measured(others) + _clocks(others) else None


def _looks_chosen(name: str, values: pd.Series, has_plain_rival: bool) -> bool:
    """A coarse clock also gives few and round values, so the plainer the name, the more it takes."""
    if has_plain_rival:
        return has_levels(values) or round_share(values, digits=1) == 1 or bool((values % 5 == 0).all())
    if says(name, TIMING_WORDS):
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
    varied = [name for name in numeric(frame) if not (guess_roles([name]) or has_levels(frame[name]))]
    figures = [name for name in varied if has_fractions(frame[name]) or rank_of(name) or quantity_named(name)]
    return [name for name in figures if not is_timestamp(name, frame[name])]


def _clocks(frame: pd.DataFrame) -> list[str]:
    """The columns of text such as 01:10:03, which may be durations or times of day."""
    texts = [name for name in frame if frame[name].dtype.kind not in "fb" and not says(name, MOMENT_WORDS)]
    return [name for name in texts if not has_levels(frame[name]) and clock_seconds(str(frame[name].iloc[0]))]


def _remedy(table: TypedTable, doubted: list[str]) -> str:
    frame = sample(table.frame)
    numbers = numeric(frame)
    with_units = [name for name in frame if name not in numbers and has_results_as_text(name, frame[name])]
    measured = [name for name in _measured(frame) + _clocks(frame) + with_units if name not in doubted]
    measured = [name for name in measured or numbers[1:] if not (is_speedup(name) or is_spread(name))]
    measured = [name for name in measured if not is_no_run_time(name)] or measured
    offered = [*[name for name in dict.fromkeys(measured) if name not in doubted][:6], *doubted]
    choices = " or ".join(shlex.quote(f"data.target={name}") for name in offered)
    remedy = f"Name the column to predict: {choices or 'data.target'}."
    kinds = Counter(quantity_named(name) for name in numeric(frame.iloc[:, 1:]) if not is_speedup(name))
    if not doubted and table.raw.inputs is None and max(kinds.values(), default=0) > 1:
        remedy += " If each value of an input has a column of its own, name that input with data.across."
    may_be_log = table.raw.may_be_log or not numbers
    return remedy + " If the file is a program's log, set data.pattern." * may_be_log
