"""What a column's name says about it."""

import re
from collections.abc import Iterable
from fractions import Fraction
from itertools import pairwise

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.table.units import SECONDS


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


TIME_WORDS = vocabulary(
    "time times timing timings runtime runtimes walltime wallclock wtime exectime cputime realtime elapsed "
    "duration makespan tiempo tempo temps durée zeit laufzeit dauer tijd tid czas время 时间"
)
LATENCY_WORDS = vocabulary("latency lat rtt")
SPREAD_WORDS = vocabulary(
    "sd std stdev stddev stderr sem dev deviation variance var cv iqr mad ci err error spread"
)
REPETITION_WORDS = vocabulary(
    "run rep repetition repeat replicate trial try attempt sample iter iteration measurement test exp "
    "experiment execution exec round r lauf messung essai"
)
# `time_steps` and `time_limit` are chosen before a run, not measured by it.
_SETTING_WORDS = vocabulary(
    "step steps limit timeout budget interval slice window horizon simulated sleep delay points zone"
)
_SIZE_WORDS = vocabulary("b kb mb gb tb kib mib gib byte bytes bit bits gbit mbit flop gflop mflop op ops")
# Letters that more often mean something else: a dimension, a height, a minimum.
_DOUBTFUL_UNITS = vocabulary("m h d min ps day days hour micro nano second")


def words(name: object) -> list[str]:
    """`AvgLatency_2 (us)` is avg, latency, 2, us."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", str(name))
    return re.findall(r"[^\W\d_]+|\d+|%", spaced.casefold())


def says(name: str, known: frozenset[str]) -> bool:
    return not known.isdisjoint(words(name))


def is_rate(name: str) -> bool:
    """Something a second: `MB/s`, `items_per_second`, `gb_s`; but `time/s` is a time in seconds."""
    parts = words(re.sub(r"/", " per ", name))
    return any(
        unit in SECONDS
        and unit not in ("m", "h", "d")
        and (before in _SIZE_WORDS or (before == "per" and not says(name, TIME_WORDS | LATENCY_WORDS)))
        for before, unit in pairwise(parts)
    )


def time_unit(name: str) -> Fraction | None:
    """The seconds in the unit of time that a name states, as in `Time (ms)`, `t[usec]` or `solve_s`."""
    if is_rate(name) or re.search(r"(?i)(thread|node|core|cpu|gpu|rank|task|proc\w*|byte)\(s\)|\w:\w", name):
        return None
    for bracketed in re.findall(r"[(\[](?:in )?([^\W\d_]+)(?:\.?[)\]]|/| per )", name):
        if (unit := bracketed.casefold()) in SECONDS and (unit != "m" or says(name, TIME_WORDS)):
            return SECONDS[unit]
    parts = words(re.sub(r"\w+ ?=", "", name))
    if units := [part for part in parts if part in SECONDS and part not in _DOUBTFUL_UNITS]:
        return SECONDS[units[-1]] if parts != ["s"] else None
    return SECONDS["h"] if parts[-1:] == ["h"] and says(name, TIME_WORDS) else None


def is_timing(name: str) -> bool:
    """Whether the name is that of a measured time."""
    parts = words(name)
    if is_rate(name) or any(
        part in _SETTING_WORDS and before != "per" and f"/{part}" not in name.casefold()
        for before, part in zip(["", *parts], parts, strict=False)
    ):
        return False
    compound = any(part.endswith(("time", "zeit")) for part in parts)
    return compound or says(name, TIME_WORDS | LATENCY_WORDS) or time_unit(name) is not None


def match(name: object, columns: Iterable[str]) -> str | None:
    """The column that `name` means: itself, or the only one that differs in case, spacing or unit."""
    known = list(columns)
    if name in known:
        return str(name)
    for key in (words, lambda text: words(re.sub(r"[(\[].*", "", str(text)))):
        if len(found := [column for column in known if key(column) == words(name)]) == 1:
            return found[0]
    return None


def require(name: object, columns: Iterable[str], setting: str) -> str:
    """The column that a setting names."""
    known = list(columns)
    if (column := match(name, known)) is None:
        raise UserError(
            f"data.{setting} names {name!r}, but there is no such column. {did_you_mean(name, known)}"
        )
    return column
