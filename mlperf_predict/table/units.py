"""Units of time, size and other quantities, as people spell them."""

import re
from collections.abc import Sequence
from fractions import Fraction
from typing import TypeVar

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError

Number = TypeVar("Number", float, pd.Series)

# Spellings are case-folded, which turns the micro sign into a Greek mu.
_TIME_SPELLINGS = {
    "1e-12": "ps picosecond",
    "1e-9": "ns nsec nano nanosec nanosecond нс 纳秒 ナノ秒",
    "1e-6": "us \u03bcs usec \u03bcsec micro microsec microsecond mikrosekunden мкс 微秒 マイクロ秒",
    "1e-3": "ms msec milli millisec millisecond milisegundo milissegundo millisekunden мс 毫秒 ミリ秒 밀리초",
    "1": "s sec second seg segundo sek sekunden seconde secondi \u0441 сек 秒 초",
    "60": "min m minute minuten minuto мин 分钟",
    "3600": "h hr hour stunden hora",
    "86400": "d day",
}
SECONDS = {
    spelling: Fraction(seconds)
    for seconds, names in _TIME_SPELLINGS.items()
    for name in names.split()
    for spelling in ([name, name + "s"] if len(name) > 2 or name == "hr" else [name])
}
SIZE = re.compile(r"(?P<prefix>[kmgt])?(?P<binary>(?<=.)i)?(?P<bytes>b|bytes?)?", re.IGNORECASE)
_RATE = re.compile(
    r"[kmgtpe]?(?:flops|lups|bps|hz)|[kmgt]?(?:ops|teps)|[kmgt]ips|[mg]ups|[fqrt]ps|iops|sypd", re.IGNORECASE
)
_ENERGY = re.compile(r"[kmu]?(?:j|joules?|wh?|watts?)", re.IGNORECASE)


def seconds_per(unit: str) -> Fraction | None:
    """The seconds in `ms`, or in a time for some work, such as `ns/op` or `hours/ns`; else None."""
    if str(unit).startswith("M") and not str(unit)[1:2].isalpha():  # millions, or megabytes
        return None
    above, _, below = (part.strip() for part in str(unit).casefold().partition("/"))
    # What is simulated is the shorter of two times, so ns/day is a rate.
    return SECONDS[above] if above in SECONDS and SECONDS.get(below, 0) < SECONDS[above] else None


def seconds_in(unit: str) -> Fraction:
    """The length of the unit that a user or a file names."""
    if (seconds := seconds_per(unit)) is None:
        raise UserError(f"{unit!r} is no unit of time. Choose from: s, ms, us, ns, min, h.")
    return seconds


def spelling_of(seconds: Fraction) -> str:
    return next(spelling for spelling, length in SECONDS.items() if length == seconds)


def bytes_in(unit: str) -> int | None:
    """The bytes in a unit of memory, which counts in 1024s as Slurm does. None if it is no such unit."""
    return multiple(unit, binary=True)


def is_rate_unit(unit: str) -> bool:
    """Work in a given time: `MB/s`, `ns/day`, `GFLOPS`."""
    _, slash, below = unit.casefold().rpartition("/")
    return bool(_RATE.fullmatch(unit) or (slash and below.strip() in SECONDS and not seconds_per(unit)))


def factors_to(wanted: str, units: Sequence[str], name: str) -> np.ndarray:
    """What turns each cell of the column `name` from its own unit, if it has one, into `wanted`."""
    size, base = _in_base_unit(wanted)
    sizes = {unit: _in_base_unit(unit or wanted) for unit in set(units)}
    if odd := sorted(unit for unit in sizes if sizes[unit][1] != base):
        raise UserError(f"{name!r} mixes {wanted} and {odd[0]}. Give it one unit, or set data.where.")
    return np.array([sizes[unit][0] / size for unit in units], dtype=float)


def _in_base_unit(unit: str) -> tuple[float, str]:
    """`ms` is 0.001 s, and `GB/s` is 1e9 b/s."""
    if size := seconds_per(unit) or bytes_in(unit):
        return float(size), "s" if seconds_per(unit) else "B"
    rest = re.sub(r"^[kKMGT]i?", "", unit) if is_rate_unit(unit) else unit
    return multiple(unit.removesuffix(rest), binary=False) or 1, rest.casefold()


def is_unit(unit: str) -> bool:
    """Whether it is evidently one. A bare `K` or `G` may multiply anything."""
    is_size = bytes_in(unit) is not None and "b" in unit.casefold()
    return bool(is_size or seconds_per(unit) or is_rate_unit(unit) or _ENERGY.fullmatch(unit))


def scale(value: Number, factor: Fraction) -> Number:
    """To 15 digits, so that 347.658599 ms is 0.347658599 s and not 0.34765859899999996."""
    if factor == 1:
        return value
    scaled = value * float(factor)
    if isinstance(scaled, float):
        return float(f"{scaled:.15g}")
    with np.errstate(all="ignore"):
        shift = 10.0 ** (14 - np.floor(np.log10(scaled.abs())))
    # Powers of ten are exact up to 1e22.
    return ((scaled * shift).round() / shift).where(shift.between(1, 1e22), scaled)


def multiple(unit: str, binary: bool) -> int | None:
    """What `K`, `MB` or `GiB` multiplies by, or None if it is no such unit."""
    if not unit or not (size := SIZE.fullmatch(unit)):
        return None
    power = " kmgt".find((size["prefix"] or " ").lower())
    return int((1024 if binary or size["binary"] else 1000) ** power)
