"""A clock that is too coarse for the times that it measured."""

import numpy as np
from numpy.typing import ArrayLike

_FEWEST_TICKS = 10  # in the shortest time, from which rounding is under 5% and passes for noise
_TICKS = 10.0 ** -np.arange(10)


def coarse_tick(times: ArrayLike) -> float | None:
    """The power of ten that all times are multiples of, if the shortest is only a few of it.

    Round times alone may be made up or converted, so some must also be equal, as rounding makes them.
    """
    values = np.asarray(times, dtype=float)
    if len(np.unique(values)) == len(values):
        return None
    for tick in _TICKS:
        counts = values / tick
        if np.allclose(counts, counts.round(), rtol=1e-6, atol=0):
            return float(tick) if counts.min() < _FEWEST_TICKS - 0.5 else None
    return None
