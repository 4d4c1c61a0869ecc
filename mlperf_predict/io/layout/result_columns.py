"""Tell columns that were chosen before a run from those that came out of it.

A name raises the suspicion and the values settle it, since `bandwidth` is a result in one table and
a property of the network in the next.
"""

from itertools import combinations

import numpy as np
import pandas as pd

from mlperf_predict.io.layout.evidence import (
    SAMPLE_ROWS,
    has_fractions,
    has_levels,
    is_timestamp,
    jitters,
    round_share,
    sample,
    unexplained,
)
from mlperf_predict.io.layout.time_column import LIMIT_WORDS, may_be_time
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.names import (
    AVERAGE_WORDS,
    LATENCY_WORDS,
    SPREAD_WORDS,
    TIME_WORDS,
    is_rate,
    is_speedup,
    is_timing,
    says,
    vocabulary,
    words,
)
from mlperf_predict.table.roles import guess_roles

_MAYBE_RESULT_WORDS = vocabulary(
    "bandwidth bw algbw busbw flops gflops mflops tflops gflop mflop gops mops mlups mips gbs gbps mbps mbs "
    "throughput rate perf performance score result fps iops qps energy joules power watts cost memory mem "
    "rss maxrss cycles instructions misses ipc utilization utilisation usage residual accuracy loss "
    "checksum imbalance ratio speed % percent pct"
)
_STATISTIC_WORDS = (
    AVERAGE_WORDS | SPREAD_WORDS | vocabulary("min max minimum maximum best worst user sys system real")
)
_COUNTER_WORDS = vocabulary(
    "run rep repetition repeat replicate attempt row index idx id uuid seed pid jobid unnamed"
)
_MAYBE_COUNTER_WORDS = vocabulary(
    "trial trials iteration iter sample round test experiment exp measurement runs reps repetitions try i"
)
_COUNTER_FILLER = vocabulary("no nr num number n job random level")
_REMARK_WORDS = vocabulary("note notes comment comments remark remarks description")
# What `collect` adds with `profile: mpi`, for a table that has lost its record.
_PROFILE_COLUMNS = {"comp_time", "comm_time", "mpi_calls", "mpi_bytes", "peak_memory"}
_SERIAL_WORDS = vocabulary("serial sequential seq secuencial seriell baseline")
_ITERATION_WORDS = vocabulary("iterations iteration iters iter niter niters its nits restarts retries")


def reasons_to_leave_out(
    frame: pd.DataFrame, candidates: list[str], after_target: set[str], target: str
) -> dict[str, str]:
    """Why each of the candidates that is no input is none. `after_target` stood to the right of `target`."""
    frame = sample(frame)
    reasons = {
        name: reason
        for name in candidates
        if (reason := _plain_reason(name, frame[name], name in after_target))
    }
    recorded = {"oversubscribed"} | (
        _PROFILE_COLUMNS | {"imbalance"} if set(frame) >= _PROFILE_COLUMNS else set()
    )
    reasons = dict.fromkeys(recorded.intersection(candidates), "a result of the run") | reasons
    varying = [name for name in candidates if name not in reasons and frame[name].nunique() > 1]
    numeric = [name for name in varying if frame[name].dtype.kind == "f"]
    suspects = [name for name in numeric if _is_suspect(name)]
    has_leading_input = any(name not in after_target and name not in suspects for name in varying)
    # People write what they chose first and what came out after it.
    trailing = [
        name
        for name in numeric
        if has_leading_input and name in after_target and name not in suspects and not guess_roles([name])
    ]
    sure = [name for name in varying if name not in suspects and name not in trailing]
    for name in varying:
        if name in sure and (
            reason := _label_reason(name, frame, [other for other in varying if other != name])
        ):
            reasons[name] = reason
    sure = [name for name in sure if name not in reasons]
    reasons |= {name: "it follows from the time" for name in trailing if _follows_the_time(name, frame, sure)}
    sure += [name for name in trailing if name not in reasons]
    # The first column that varies was chosen. Later ones that look measured must earn their place.
    later = [name for name in sure[1:] if name in numeric and not guess_roles([name])]
    doubtful = [name for name in later if _looks_measured(name, frame[name], not may_be_time(target))]
    chosen = [name for name in sure if name not in doubtful]
    reasons |= {name: "a result of the run" for name in doubtful if _is_outcome(name, frame, chosen)}
    for name in reversed(later):
        others = [other for other in sure if other in numeric and other != name and other not in reasons]
        if name not in reasons and (sources := _computed_from(name, frame, others)):
            reasons[name] = f"computed from {' and '.join(sources)}"
    sure = [name for name in sure if name not in reasons]
    for name in suspects:
        if not _is_setting(name, frame, sure, name in after_target):
            reasons[name] = "another timing" if is_timing(name) else "a result of the run"
    return {name: reasons[name] for name in candidates if name in reasons}


def _plain_reason(name: str, column: pd.Series, after_target: bool) -> str | None:
    """What a column's own name and values show."""
    parts = {word for word in words(name) if not word.isdigit()} - _COUNTER_FILLER
    numeric = column.dtype.kind == "f"
    if is_timestamp(name, column):
        return "a timestamp"
    if says(name, _REMARK_WORDS) and not numeric:
        return "a remark"
    if _is_counter(name, parts, column):
        return "a row or repetition number"
    if not numeric:
        return None
    if is_speedup(name):
        return "a result of the run"
    if is_timing(name) and says(name, LIMIT_WORDS):
        return "a time limit"
    if is_timing(name) and (says(name, TIME_WORDS) or any(part.endswith(TIME) for part in parts)):
        return "a spread of the time" if says(name, SPREAD_WORDS) else "another timing"
    if parts - {"t"} and parts - {"t"} <= _SERIAL_WORDS and has_fractions(column):
        return "another timing"
    statistic = parts - {"standard", "s", "ms", "us", "ns"}
    if statistic and statistic <= _STATISTIC_WORDS:
        is_measured = after_target or says(name, AVERAGE_WORDS) or has_fractions(column)
        return "a statistic of the runs" if is_measured else None
    return None


def _is_counter(name: str, parts: set[str], column: pd.Series) -> bool:
    numeric = column.dtype.kind == "f"
    if not parts:
        return name.casefold().rstrip(".") in ("#", "no", "nr") or (numeric and words(name) == ["job"])
    if not parts <= _COUNTER_WORDS | _MAYBE_COUNTER_WORDS:
        return False
    if not numeric:  # `run` may hold "run3", but also "baseline"
        numbered = all(any(map(str.isdigit, str(cell))) for cell in column.iloc[:100])
        return numbered and parts != {"unnamed"} and not parts.isdisjoint(_COUNTER_WORDS)
    values = np.sort(column.dropna().unique())
    if len(values) > 1 and values[0] in (0, 1) and (np.diff(values) == 1).all():
        return True
    if parts == {"unnamed"}:
        return len(values) == len(column) > 3 and column.diff().median() == 1
    # A `repeat` of 100, 200 and 500 says how much work a run does.
    is_amount = parts <= {"rep", "repeat", "repetition"} and (values >= 10).all()
    return not is_amount and not parts.isdisjoint(_COUNTER_WORDS)


def _label_reason(name: str, frame: pd.DataFrame, others: list[str]) -> str | None:
    """A column with a new value in every row is only a label, if other inputs can explain the time."""
    column = frame[name]
    if not others or len(frame) < 8 or not column.is_unique or guess_roles([name]) or len(name) == 1:
        return None
    if column.dtype.kind != "f":
        return "different text in every row"
    if words(name)[-1:] == ["id"]:
        return "an identifier"
    is_row_number = column.iloc[0] in (0, 1) and (column.iloc[: SAMPLE_ROWS // 2].diff().dropna() == 1).all()
    repeats = frame.duplicated(others).any() or len(others) > 1
    return "a row or repetition number" if is_row_number and repeats and "size" not in words(name) else None


def _is_suspect(name: str) -> bool:
    return is_timing(name) or is_rate(name) or says(name, _MAYBE_RESULT_WORDS | AVERAGE_WORDS | SPREAD_WORDS)


def _is_setting(name: str, frame: pd.DataFrame, inputs: list[str], after_target: bool) -> bool:
    """Whether a column that is named like a result behaves like something that was chosen."""
    column = frame[name].dropna()
    configurations = frame.drop_duplicates([*inputs, name]) if inputs else frame
    if jitters(name, frame, inputs):
        return False
    if after_target and inputs and unexplained(frame[name] * frame[TIME], frame, inputs) < 0.005:
        return False
    # A few values that recur across configurations: a design's levels, or the properties of a few machines.
    levels = column.nunique()
    if 2 * levels <= len(configurations) and not _is_rounded_result(name, frame, inputs):
        return True
    if after_target and inputs:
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
        return round_share(column, digits=1) < 1 and not (column.dropna() % 5 == 0).all()
    if has_levels(column):
        return False
    if among_unnamed_times:
        return has_fractions(column) or (round_share(column) <= 0.5 and (column % 4 == 0).mean() < 0.7)
    return has_fractions(column) and round_share(column) <= 0.5


def _is_outcome(name: str, frame: pd.DataFrame, inputs: list[str]) -> bool:
    """Whether the inputs leave it no freedom. What was chosen varies while they stay the same."""
    column = frame[name]
    if jitters(name, frame, inputs):
        return True
    if says(name, _ITERATION_WORDS) and len(frame.drop_duplicates([*inputs, name])) == len(
        frame.drop_duplicates(inputs)
    ):
        return True
    scatter = unexplained(column, frame, [])
    with_time = [unexplained(column * frame[TIME] ** power, frame, inputs) for power in (1, -1)]
    is_explained = unexplained(column, frame, inputs) < 0.4 * scatter or min(with_time) < 0.01 * scatter
    return len(frame) > len(inputs) + 1 and (scatter < 0.05 or is_explained)


def _computed_from(name: str, frame: pd.DataFrame, others: list[str]) -> tuple[str, ...]:
    """The two inputs whose product or quotient it is, or the one whose square or cube it is."""
    head = frame[[name, *others[:20]]].drop_duplicates().iloc[:200]
    if len(head) < 4 or not (np.isfinite(head) & (head > 0)).all(axis=None):
        return ()
    logs = {column: np.log(values.to_numpy()) for column, values in head.items()}
    own = logs.pop(name)
    for (first, a), (second, b) in combinations(logs.items(), 2):
        if min(np.abs(own - each).max() for each in (a + b, a - b, b - a)) < 1e-3:
            return first, second
    powers = [
        other for other in logs if min(np.abs(own - power * logs[other]).max() for power in (2, 3)) < 1e-9
    ]
    return tuple(other for other in powers[:1] if not guess_roles([other]))


def _is_rounded_result(name: str, frame: pd.DataFrame, inputs: list[str]) -> bool:
    """Rounding makes results recur too, but unevenly: many values stand alone."""
    counts = frame.drop_duplicates([*inputs, name])[name].value_counts()
    is_uneven = len(counts) > 8 and (counts == 1).mean() > 0.4 and counts.max() > 1
    return bool(inputs) and (
        is_uneven or (says(name, SPREAD_WORDS) and not _is_independent(name, frame, inputs))
    )


def _follows_the_time(name: str, frame: pd.DataFrame, inputs: list[str]) -> bool:
    """Whatever its name: the time rounded or in another unit, a ratio to it, or noise that goes with it."""
    column, time = frame[name], frame[TIME]
    if 3 * column.nunique() < len(frame) or len(frame) < 3:
        return False
    if any(
        ((column - time * unit).abs() < np.minimum(1, 0.1 * column.max())).mean() > 0.9
        for unit in (1, 1e3, 1e6)
    ):
        return True
    if jitters(name, frame, inputs):
        return True
    if not has_fractions(column) or has_levels(column):
        return False
    exact = min(unexplained(column * time**power, frame, inputs) for power in (1, -1))
    return exact < 0.02 or abs(column.rank().corr(time.rank())) > 0.95


def _is_independent(name: str, frame: pd.DataFrame, inputs: list[str]) -> bool:
    """Whether the other inputs leave most of it open, even with the help of the time."""
    column = frame[name]
    alone = unexplained(column, frame, inputs)
    with_time = min(unexplained(column * frame[TIME] ** power, frame, inputs) for power in (1, -1))
    return with_time > 0.2 * alone > 0.1 * unexplained(column, frame, [])
