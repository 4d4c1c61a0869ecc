"""The logarithmic scale on which inputs are compared and modelled. It is finite at zero and below."""

import numpy as np
from numpy.typing import ArrayLike

_HEADROOM = 1e4  # a positive input stays exactly logarithmic this far below its smallest value


def log_scale(values: ArrayLike, measured: ArrayLike | None = None) -> np.ndarray:
    """One input's values, on the scale that suits its `measured` values (by default, the same ones)."""
    values = np.asarray(values, dtype=float)
    return soft_log(values, find_knee(values if measured is None else measured))


def soft_log(values: np.ndarray, knee: float | np.ndarray) -> np.ndarray:
    """ln(x) from the knee upward; below it the tangent, down through zero to a mirrored logarithm.

    So a power law is exactly a line wherever it can be, and zero lies 1 below the knee.
    """
    beyond = np.log(np.maximum(np.abs(values), knee)) - np.log(knee)
    return np.log(knee) - 1 + np.clip(values, -knee, knee) / knee + np.sign(values) * beyond


def find_knee(measured: ArrayLike) -> float:
    """Where the logarithm of an input with these values should turn into a line."""
    values = np.asarray(measured, dtype=float)
    if values.min() > 0:
        return values.min() / _HEADROOM
    if values.min() < 0:  # its zero is arbitrary, as after standardising, so the measured range stays linear
        return np.abs(values).max()
    return values[values > 0].min() if values.any() else 1.0
