"""A clock that is too coarse for the times that it measured."""

import numpy as np
from numpy.typing import ArrayLike

_FEWEST_TICKS = 10  # in the shortest time, from which rounding is under 5% and passes for noise
_FEWEST_IF_LEVEL = 100  # where all lie within a tick, rounding hides the noise and any trend
# Hours, minutes and decimals; the 64 Hz of Windows and the 250 Hz of Linux.
_TICKS = sorted([3600, 60, 1 / 64, 1 / 250, *10.0 ** -np.arange(10)], reverse=True)


def coarse_tick(times: ArrayLike) -> float | None:
    """The tick that all times are multiples of, if the shortest is only a few of it.

    Round times alone may be made up or converted, so some must also be equal, as rounding makes them.
    """
    values = np.asarray(times, dtype=float)
    if len(np.unique(values)) == len(values):
        return None
    for tick in _TICKS:
        counts = values / tick
        if np.allclose(counts, counts.round(), rtol=1e-6, atol=0):
            fewest = _FEWEST_TICKS if np.ptp(counts) > 1.5 else _FEWEST_IF_LEVEL
            return float(tick) if counts.min() < fewest - 0.5 else None
    return None
