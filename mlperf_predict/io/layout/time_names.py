"""How plainly a column's name is that of the time of a run."""

import re
from enum import IntEnum

from mlperf_predict.table.names import TEXTBOOK_TIME, is_timing, quantity_named, says, time_unit, words
from mlperf_predict.table.units import SECONDS
from mlperf_predict.table.vocabulary import AVERAGE_WORDS, LATENCY_WORDS, SPREAD_WORDS, TIME_WORDS, vocabulary

# Best first.
Rank = IntEnum(
    "Rank", "BARE WHOLE_RUN WALL LATENCY MEAN MEDIAN MEAN_OF_PART PART EXTREME LETTER BARE_MEDIAN CELLS"
)
_WHOLE_RUN_WORDS = vocabulary(
    "total overall wall clock real run exec execution taken measured in of to solution t"
)
LIMIT_WORDS = vocabulary("req requested reserved allocated allotted")
# No run took that long: `ideal time`, `time (%)`, `node-hours`, `steps per time`, `queue_time`.
_NO_RUN_TIME = re.compile(
    r"\b(?:ideal|theoretical|expected|predicted|estimated|relative|normali[sz]ed|saved|ratio|faster|percent)\b"
    r"|\b(?:queued?|gain|savings?)\b|%|\b(?:node|core|gpu) (?:hours?|hrs?|h)\b|\bper (?:unit )?time$"
)
_WITH_SPREAD = re.compile(r"(?:\u00b1|\+/-) ?\w+\.?(?: ?dev)?")  # Time (mean ± sd) is the time


def is_plain_time(name: str) -> bool:
    """`time`, `Elapsed (s)` or `total_runtime`, but not `mean_time` or `setup_time`."""
    return rank_of(name) in (Rank.BARE, Rank.WHOLE_RUN)


def is_spread(name: str) -> bool:
    return says(_WITH_SPREAD.sub("", name), SPREAD_WORDS)


def is_no_run_time(name: str) -> bool:
    return bool(_NO_RUN_TIME.search(" ".join(words(name))))


def rank_of(name: str) -> Rank | None:
    """None if it is not named like a time at all."""
    if TEXTBOOK_TIME.match(name):
        return Rank.WHOLE_RUN
    if is_spread(name) or says(name, LIMIT_WORDS) or is_no_run_time(name):
        return None
    name = _WITH_SPREAD.sub("", name)
    rest = {word for word in words(name) if word not in TIME_WORDS and word not in SECONDS}
    if "min" in words(name) and time_unit(name) != SECONDS["min"]:
        rest.add("min")  # a minimum
    if not is_timing(name):
        if (rest & {"wall", "real"} and rest <= {"t", "wall", "real", "clock"}) or rest == {"t", "total"}:
            return Rank.WALL
        is_bare = rest and rest <= AVERAGE_WORDS | {"t", "wall", "real"} and not quantity_named(name)
        return (Rank.BARE_MEDIAN if "median" in rest else Rank.LETTER) if is_bare else None
    if "cputime" in words(name) or rest & {"cpu", "user", "sys", "system", "min", "max"}:
        return Rank.EXTREME
    if not rest and TIME_WORDS.intersection(words(name)) == {"time"}:
        return Rank.BARE
    if rest <= _WHOLE_RUN_WORDS:
        return Rank.WHOLE_RUN
    rest -= _WHOLE_RUN_WORDS | LATENCY_WORDS
    if rest <= AVERAGE_WORDS:
        return Rank.LATENCY if not rest else Rank.MEDIAN if "median" in rest else Rank.MEAN
    return Rank.MEAN_OF_PART if says(name, AVERAGE_WORDS) else Rank.PART
