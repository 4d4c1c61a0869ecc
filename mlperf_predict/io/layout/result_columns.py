"""Tell columns that were chosen before a run from those that came out of it.

A name raises the suspicion and the values settle it, since `bandwidth` is a result in one table and
a property of the network in the next.
"""

import re
from itertools import combinations, permutations, takewhile

import numpy as np
import pandas as pd

from mlperf_predict.io.layout.bookkeeping import bookkeeping_reason, label_reason
from mlperf_predict.io.layout.evidence import (
    has_fractions,
    has_levels,
    has_results_as_text,
    jitters,
    numeric,
    round_share,
    sample,
    unexplained,
    unexplained_given_time,
)
from mlperf_predict.io.layout.time_names import LIMIT_WORDS, rank_of
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.names import is_rate, is_speedup, is_timing, says, words
from mlperf_predict.table.roles import guess_roles
from mlperf_predict.table.vocabulary import (
    AVERAGE_WORDS,
    LATENCY_WORDS,
    SPREAD_WORDS,
    STATISTIC_WORDS,
    TIME_WORDS,
    vocabulary,
)

_RESULT = "a result of the run"
_MAYBE_RESULT_WORDS = STATISTIC_WORDS | vocabulary(
    "bandwidth bw algbw busbw flops gflops mflops tflops gflop mflop gops mops mlups mips gbs gbps mbps mbs "
    "throughput rate perf performance score result fps iops qps energy joules power watts cost memory mem "
    "rss maxrss cycles instructions misses ipc utilization utilisation usage residual accuracy loss "
    "checksum imbalance ratio speed % percent pct"
)
_SUMMARY_WORDS = STATISTIC_WORDS | vocabulary("min max minimum maximum best worst user sys system real")
# What `collect` adds with `profile: mpi`, for a table that has lost its record.
_PROFILE_COLUMNS = {"comp_time", "comm_time", "mpi_calls", "mpi_bytes", "peak_memory"}
_SERIAL_WORDS = vocabulary("serial sequential seq secuencial sequentiel séquentiel seriell baseline")
_SIZE_WORDS = vocabulary("size batch block chunk nx ny nz grid mesh cells dofs elements atoms particles")
_TEXTBOOK_SERIAL = re.compile(r"T_?[1s]|T\((?:[nN], ?)?1\)")
_ITERATION_WORDS = vocabulary(
    "iterations iteration iters iter niter niters its nits restarts retries newton cg taken needed converge "
    "iterationen iteraciones itérations iterações итерации"
)


def reasons_to_leave_out(
    frame: pd.DataFrame, candidates: list[str], after_target: set[str], target: str
) -> dict[str, str]:
    """Why each of the candidates that is no input is none. `after_target` stood to the right of `target`."""
    frame = sample(frame)
    named = {
        name: bookkeeping_reason(name, frame[name]) or _by_name(name, frame, name in after_target)
        for name in candidates
    }
    reasons = {name: reason for name, reason in named.items() if reason}
    varying = [name for name in candidates if name not in reasons and frame[name].nunique() > 1]
    numbers = numeric(frame[varying])
    suspects = [
        name for name in numbers if is_timing(name) or is_rate(name) or says(name, _MAYBE_RESULT_WORDS)
    ]
    for name in varying:
        others = [other for other in varying if other != name]
        if name not in suspects and (reason := label_reason(name, frame, others)):
            reasons[name] = reason
    inputs = [name for name in varying if name not in suspects and name not in reasons]
    reasons |= _by_numbers(frame, inputs, after_target, not rank_of(target))
    inputs = [name for name in inputs if name not in reasons]
    for name in suspects:
        if not _is_setting(name, frame, inputs, name in after_target):
            reasons[name] = "another timing" if is_timing(name) else _RESULT
    left_out = [name for name in candidates if name in reasons]
    return {name: reasons[name] for name in left_out if not _is_simulated_span(name, frame, inputs)}


def _by_numbers(
    frame: pd.DataFrame, columns: list[str], after_target: set[str], is_nameless: bool
) -> dict[str, str]:
    """The results among columns whose names say nothing. `is_nameless`: nor does the target's."""
    # People write what they chose first, and what came out after it.
    later = [name for name in numeric(frame[columns[1:]]) if not guess_roles([name])]
    trailing = [name for name in later if name in after_target and columns[0] not in after_target]
    measured = [name for name in later if _looks_measured(name, frame[name], is_nameless)]
    leading = [name for name in columns if name not in trailing and name not in measured]
    reasons: dict[str, str] = {}
    for name in later:
        before = [each for each in takewhile(name.__ne__, leading) if each not in reasons]
        if name in trailing and _follows_the_time(name, frame, leading):
            reasons[name] = "it follows from the time"
        elif name in trailing and _counts_findings(name, frame, leading):
            reasons[name] = "a count that the run gave"
        elif name in leading and _came_out_of_a_grid(name, frame, before):
            reasons[name] = _RESULT
    for pair in combinations(later[:20], 2):
        if np.allclose(frame[pair[0]] + frame[pair[1]], frame[TIME], rtol=1e-3, atol=0):
            reasons |= dict.fromkeys(pair, "a part of the time")
    chosen = [name for name in columns if name not in reasons and name not in measured]
    reasons = {name: _RESULT for name in measured if _is_outcome(name, frame, chosen, is_nameless)} | reasons
    for name in reversed(later):
        others = [other for other in numeric(frame[columns]) if other != name and other not in reasons]
        if name not in reasons and (sources := _computed_from(name, frame, others)):
            reasons[name] = f"computed from {' and '.join(sources)}"
    return reasons


def _counts_findings(name: str, frame: pd.DataFrame, inputs: list[str]) -> bool:
    """A count of what the runs found or did, unless it describes a named case or a weak-scaled size."""
    column, numbers = frame[name], numeric(frame[inputs])
    labels = [each for each in inputs if each not in numbers]
    is_designed = all(round_share(frame[each]) > 0.5 for each in numbers)
    is_count = round_share(column, digits=3) <= 0.5 and not has_fractions(column)
    follows = _varies_alone(name, frame, labels) and not _varies_alone(name, frame, inputs)
    is_scaled = all(guess_roles([each]) for each in inputs) and np.ptp(column) > column.min() / 2
    return is_designed and is_count and follows and not (is_scaled or len(name) == 1)


def _by_name(name: str, frame: pd.DataFrame, after_target: bool) -> str | None:
    column, parts = frame[name], {word for word in words(name) if not word.isdigit()}
    is_profiled = name in (*_PROFILE_COLUMNS, "imbalance") and set(frame) >= _PROFILE_COLUMNS
    if is_profiled or name == "oversubscribed" or (column.dtype.kind == "f" and is_speedup(name)):
        return _RESULT
    if column.dtype.kind != "f":
        is_factor = re.fullmatch(r"\d+(?:[.,]\d+)? ?[x\u00d7]|[x\u00d7] ?[\d.,]+", str(column.iloc[-1]))
        is_ratio = is_speedup(name) or (after_target and re.search("[.,]", str(column.iloc[-1])))
        is_result = (is_factor and is_ratio) or (after_target and has_results_as_text(name, column))
        return _RESULT if is_result else None
    if is_timing(name) and says(name, LIMIT_WORDS):
        return "a time limit"
    if is_timing(name) and (says(name, TIME_WORDS) or any(part.endswith(TIME) for part in parts)):
        return "a spread of the time" if says(name, SPREAD_WORDS) else "another timing"
    if name.startswith("t_") and "t_total" in frame and has_fractions(column) and not has_levels(column):
        return "another timing"  # such as t_io
    is_serial = (parts - {"t"} and parts - {"t"} <= _SERIAL_WORDS) or _TEXTBOOK_SERIAL.fullmatch(name)
    if is_serial and (has_fractions(column) or round_share(column, digits=1) < 0.5):
        return "another timing"
    statistic = parts - {"standard", "s", "ms", "us", "ns"}
    if statistic and statistic <= _SUMMARY_WORDS:
        is_measured = after_target or says(name, AVERAGE_WORDS) or has_fractions(column)
        return "a statistic of the runs" if is_measured else None
    return None


def _is_setting(name: str, frame: pd.DataFrame, inputs: list[str], after_target: bool) -> bool:
    """Whether a column that is named like a result behaves like something that was chosen."""
    column = frame[name].dropna()
    configurations = frame.drop_duplicates([*inputs, name]) if inputs else frame
    is_trailing = after_target and inputs
    if jitters(name, frame, inputs) or (
        is_trailing and unexplained(frame[name] * frame[TIME], frame, inputs) < 0.005
    ):
        return False
    # A few values that recur across configurations: a design's levels, or the properties of a few machines.
    if 2 * column.nunique() <= len(configurations) and not _is_rounded_result(name, frame, inputs):
        return True
    if is_trailing:
        return False
    # Round numbers are chosen, and the time cannot have given them.
    if round_share(column) == 1:
        return (not _is_rounded_result(name, frame, inputs) and (column % 1 == 0).all()) or not inputs
    # A sampled design gives each row its own bandwidth or operation count, unrelated to the rest.
    can_be_sampled = says(name, vocabulary("bandwidth bw flops speed memory ratio rate") | LATENCY_WORDS)
    return can_be_sampled and len(frame) >= 20 and _is_independent(name, frame, inputs)


def _looks_measured(name: str, column: pd.Series, among_unnamed_times: bool) -> bool:
    """Uneven numbers. Where the target's name shows no time, its neighbours' names need not either."""
    if says(name, _ITERATION_WORDS):
        counts = column[column > 1]
        return not ((counts % 5 == 0).all() or (np.log2(counts) % 1 == 0).all())
    if has_levels(column):  # a version that ignores an input repeats its time
        return among_unnamed_times and has_fractions(column) and round_share(column, digits=1) < 0.4
    if among_unnamed_times:
        is_stepped = any((column.dropna() % step == 0).all() for step in (3, 4, 5))
        return has_fractions(column) or (round_share(column, digits=1) <= 0.5 and not is_stepped)
    return has_fractions(column) and max(round_share(column * factor, digits=1) for factor in (1, 2)) < 0.4


def _is_outcome(name: str, frame: pd.DataFrame, inputs: list[str], among_unnamed_times: bool) -> bool:
    """Whether the inputs leave it no freedom. What was chosen varies while they stay the same."""
    if jitters(name, frame, inputs):
        return True
    # In a sampled design no input ever stays the same, and a name may stand for a case's own properties.
    numbers = numeric(frame[inputs])
    is_designed = all(
        round_share(frame[each]) > 0.5 if each in numbers else among_unnamed_times for each in inputs
    )
    is_likely = says(name, _ITERATION_WORDS) or (is_designed and len(frame) < 20)
    if is_likely and not _varies_alone(name, frame, inputs):
        return True
    scatter = unexplained(frame[name], frame, [])
    left, given_time = unexplained(frame[name], frame, inputs), unexplained_given_time(name, frame, inputs)
    is_explained = left < 0.4 * scatter or given_time < 0.01 * scatter
    return len(frame) > len(inputs) + 1 and (scatter < 0.05 or is_explained)


def _came_out_of_a_grid(name: str, frame: pd.DataFrame, grid: list[str]) -> bool:
    """An uneven count for each point of a grid. A size would follow one input, or a power law of them."""
    column = frame[name]
    is_count = not (has_fractions(column) or len(name) == 1 or says(name, _SIZE_WORDS))
    is_grid = len(grid) > 1 and len(frame) > 5 and all(has_levels(frame[each]) for each in grid)
    if not (is_count and is_grid) or not _looks_measured(name, column, among_unnamed_times=True):
        return False
    follows_all = not _varies_alone(name, frame, grid) and all(_varies_alone(name, frame, [x]) for x in grid)
    return follows_all and 0.005 < unexplained(column, frame, grid) < 0.5 * unexplained(column, frame, [])


def _varies_alone(name: str, frame: pd.DataFrame, inputs: list[str]) -> bool:
    return len(frame.drop_duplicates([*inputs, name])) > (len(frame.drop_duplicates(inputs)) if inputs else 1)


def _is_simulated_span(name: str, frame: pd.DataFrame, inputs: list[str]) -> bool:
    """A time that says how much a run simulates: it was chosen, and no other input stands for it."""
    stem = " ".join(words(re.sub(r"[(\[].*", "", name)))
    is_named = is_timing(name) and stem in ("time", "other time", "sim time")
    if not is_named or frame[name].dtype.kind != "f" or not has_levels(frame[name]):
        return False
    with_it, without = (unexplained(frame[TIME], frame, each) for each in ([*inputs, name], inputs))
    is_copy = (frame[name] - frame[TIME]).abs().max() <= 1
    return with_it < 0.5 * without and not is_copy and _varies_alone(name, frame, inputs)


def _computed_from(name: str, frame: pd.DataFrame, others: list[str]) -> tuple[str, ...]:
    """The inputs that give it exactly: a product, a share such as n^3 / ranks, a power or a logarithm."""
    head = frame[[name, *others[:20]]].drop_duplicates().iloc[:200]
    if len(head) < 4 or not np.isfinite(head).all(axis=None):
        return ()
    own = head[name].to_numpy()
    columns = {
        other: a for other in others[:20] if ((a := head[other].to_numpy()) > 0).all() and (a != own).any()
    }
    # Uneven fractions may be the same size in another unit, such as MB.
    may_be_scaled = has_fractions(head[name]) and len(set(own)) > 2 and round_share(head[name]) < 0.5
    formulas: list[tuple[tuple[str, ...], np.ndarray]] = []
    for other, a in columns.items():
        powers = [] if guess_roles([other]) else [a, a**2, a**3]
        scaled = [each * own.max() / each.max() for each in powers if may_be_scaled]
        formulas += [((other,), each) for each in (*powers[1:], *scaled, 1 / a, np.log2(a), np.log10(a))]
    for (first, a), (second, b) in permutations(columns.items(), 2):
        formulas += [((first, second), each) for each in (a * b, a / b, a**2 / b, a**3 / b)]
    tolerance = 1e-3 * own + 0.999 * (own >= 20)  # a share may have been rounded
    return next((sources for sources, values in formulas if (np.abs(values - own) <= tolerance).all()), ())


def _is_rounded_result(name: str, frame: pd.DataFrame, inputs: list[str]) -> bool:
    """Rounding makes results recur too, but unevenly: many values stand alone."""
    counts = frame.drop_duplicates([*inputs, name])[name].value_counts()
    is_uneven = len(counts) > 8 and (counts == 1).mean() > 0.4 and counts.max() > 1
    is_spread = says(name, SPREAD_WORDS) and not _is_independent(name, frame, inputs)
    return bool(inputs) and (is_uneven or is_spread)


def _follows_the_time(name: str, frame: pd.DataFrame, inputs: list[str]) -> bool:
    """Whatever its name: the time rounded or in another unit, a ratio to it, or noise that goes with it."""
    column, time = frame[name], frame[TIME]
    if 3 * column.nunique() < len(frame) or len(frame) < 3:
        return False
    gaps = ((column - time * unit).abs() for unit in (1, 1e3, 1e6))
    is_the_time = any((gap < min(1, 0.1 * column.max())).mean() > 0.9 for gap in gaps)
    if is_the_time or jitters(name, frame, inputs):
        return True
    if not has_fractions(column) or has_levels(column):
        return False
    return unexplained_given_time(name, frame, inputs) < 0.02 or abs(column.rank().corr(time.rank())) > 0.95


def _is_independent(name: str, frame: pd.DataFrame, inputs: list[str]) -> bool:
    """Whether the other inputs leave most of it open, even with the help of the time."""
    left, scatter = unexplained(frame[name], frame, inputs), unexplained(frame[name], frame, [])
    return unexplained_given_time(name, frame, inputs) > 0.2 * left > 0.1 * scatter
