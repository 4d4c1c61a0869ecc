"""Units of time and size, as people spell them."""

import re
from fractions import Fraction
from typing import TypeVar

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError

Number = TypeVar("Number", float, pd.Series)

# Spellings are case-folded, which turns the micro sign into a Greek mu.
_TIME_SPELLINGS = {
    Fraction(1, 10**12): "ps picosecond",
    Fraction(1, 10**9): "ns nsec nano nanosec nanosecond",
    Fraction(1, 10**6): "us \u03bcs usec \u03bcsec micro microsec microsecond mikrosekunden",
    Fraction(1, 10**3): "ms msec milli millisec millisecond milisecond millisekunden",
    Fraction(1): "s sec second seg segundo sek sekunden seconde secondi",
    Fraction(60): "m min minute minuten minuto",
    Fraction(3600): "h hr hour stunden hora",
    Fraction(86400): "d day",
}
SECONDS = {
    spelling: seconds
    for seconds, names in _TIME_SPELLINGS.items()
    for name in names.split()
    for spelling in ([name, name + "s"] if len(name) > 2 or name == "hr" else [name])
}
SIZE = re.compile(r"(?P<prefix>[kmgt])?(?P<binary>(?<=.)i)?(?P<bytes>b|bytes?)?", re.IGNORECASE)


def seconds_in(unit: str) -> Fraction:
    """The length of the unit that a user or a file names."""
    try:
        return SECONDS[str(unit).casefold()]
    except KeyError:
        raise UserError(f"{unit!r} is no unit of time. Choose from: s, ms, us, ns, min, h.") from None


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
