"""Which column is the time, and in which unit."""

import re
from fractions import Fraction
from math import isfinite

import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.readers.source import NoMeasurementsError
from mlperf_predict.table.names import (
    LATENCY_WORDS,
    SPREAD_WORDS,
    TIME_WORDS,
    is_timing,
    says,
    time_unit,
    vocabulary,
    words,
)
from mlperf_predict.table.units import SECONDS

AVERAGE_WORDS = vocabulary("mean avg average median")
_WHOLE_RUN_WORDS = vocabulary(
    "total overall wall clock real run exec execution taken measured in of to solution t"
)
_MOMENT_WORDS = vocabulary(
    "date datetime timestamp stamp start started starttime end ended endtime begin finish finished submit "
    "submitted created when"
)
_DATE = re.compile(
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}"
    r"|(?:[A-Z][a-z]{2},? )?[A-Z][a-z]{2,8} +\d\d?,? (?:\d{4}|\d\d:\d\d))(?:[T _,:].*)?"
)
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d:\d\d( ?[AP]M)?|\d\d:\d\d( ?[AP]M)?")


def is_plain_time(name: str) -> bool:
    """`time`, `Elapsed (s)` or `total_runtime`, but not `mean_time` or `setup_time`."""
    return _rank(name) in (0, 1)


def is_timestamp(name: str, column: pd.Series) -> bool:
    """By its values, or by its name if nearly every row has a value of its own."""
    if column.dtype.kind != "f":
        cells = [str(cell)[:60] for cell in column.iloc[:200].tolist() if cell != ""]
        return sum(bool(_DATE.fullmatch(cell) or _TIME_OF_DAY.fullmatch(cell)) for cell in cells) > 0.8 * len(
            cells
        )
    if says(name, vocabulary("date datetime timestamp")):
        return True
    values = [value for value in column.iloc[:200].tolist() if isfinite(value)]
    if says(name, _MOMENT_WORDS):
        return len(set(values)) > 0.8 * len(values) and not {"to", "up"} & set(words(name))
    if len(set(values)) < 3 or time_unit(name) == SECONDS["ns"]:
        return False
    # Unix time from 2010 to 2040, in seconds or a smaller unit, spread over no more than two years.
    first, last = min(values), max(values)
    return any(1.26e9 < first / unit < 2.2e9 and (last - first) / unit < 6e7 for unit in (1, 1e3, 1e6, 1e9))


def choose_target(frame: pd.DataFrame, cells: pd.DataFrame) -> str:
    """The column that is most plainly the time of a run. `cells` is the table as written."""
    ranks = {name: rank for name in frame if (rank := _rank(name)) is not None}
    usable = {
        name: rank
        for name, rank in ranks.items()
        if frame[name].dtype.kind == "f" and not is_timestamp(name, frame[name])
    }
    # Beside another time, a `time` of 14:03:22 is as likely the time of day.
    clocks = [name for name in usable if re.fullmatch(r"[0-2]?\d:\d\d:\d\d", str(cells[name].iloc[0]))]
    if len(clocks) == 1 and usable[clocks[0]] == 0 and 1 in usable.values():
        usable[clocks[0]] = 1
    if not usable:
        wordy = [
            name for name in ranks if frame[name].dtype.kind != "f" and not is_timestamp(name, frame[name])
        ]
        if wordy:
            return min(wordy, key=ranks.__getitem__)  # its rows are reported one by one
        raise NoMeasurementsError(
            f"none of its columns ({', '.join(list(frame)[:20])}) is named like a time. Name the time "
            "column with data.target; if each value of an input has one, name that input with data.across."
        )
    best = [name for name, rank in usable.items() if rank == min(usable.values())]
    if len({tuple(word for word in words(name) if word not in SECONDS) for name in best}) > 1:
        raise UserError(f"several columns hold times ({', '.join(best)}). Choose one with data.target.")
    return best[0]


def header_unit(name: str, others: list[str], has_setting: bool) -> Fraction | None:
    """The unit in the time column's name. An error where the name hints at one that cannot be trusted."""
    unit = time_unit(name)
    scaled = re.search(
        r"[(\[][^=)\]]*(?:\de-?\d|10\^|x ?10|10+ ?[mun]?s\b|cycles|ticks)", name, re.IGNORECASE
    )
    is_minimum = any(says(other, AVERAGE_WORDS | {"max"}) for other in others)
    if scaled or (unit is None and words(name)[-1:] in (["min"], ["m"]) and not is_minimum):
        if not has_setting:
            raise UserError(f"the unit of {name!r} is unclear. Set data.unit to s, ms, us, ns, min or h.")
        return None
    return unit


def _rank(name: str) -> int | None:
    """Lower is more plainly the time of a run; None is no time at all."""
    rest = {word for word in words(name) if word not in TIME_WORDS and (word not in SECONDS or word == "min")}
    if time_unit(name) == SECONDS["min"]:
        rest.discard("min")
    if says(name, SPREAD_WORDS):
        return None
    if not is_timing(name):
        is_bare = rest and rest <= AVERAGE_WORDS | {"t", "wall", "real"}
        return 8 + ("median" in rest) if is_bare else None
    if not rest and says(name, vocabulary("time")) and not says(name, TIME_WORDS - {"time"}):
        return 0
    rest -= _WHOLE_RUN_WORDS
    if not rest and "cputime" not in words(name):
        return 1
    rest -= LATENCY_WORDS
    if rest <= AVERAGE_WORDS and "cputime" not in words(name):
        return 2 if not rest else 4 if "median" in rest else 3
    if says(name, vocabulary("min max cpu cputime user sys system")):
        return 7
    return 5 if says(name, AVERAGE_WORDS) else 6
