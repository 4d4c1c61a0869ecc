"""Repetitions: runs with the same inputs, exact copies of a run, and times that a coarse clock made equal."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

SIGMA_PER_MAD = 1.4826  # for normal noise
_FEW_DIGITS = 5
_FEWEST_TICKS = 10  # in the shortest time, from which rounding is under 5% and passes for noise
_FEWEST_IF_LEVEL = 100  # where all lie within a tick, rounding hides the noise and any trend
# Hours, minutes and decimals; the 64 Hz of Windows and the 250 Hz of Linux.
_TICKS = sorted([3600, 60, 1 / 64, 1 / 250, *10.0 ** -np.arange(10)], reverse=True)


def number_configurations(inputs: pd.DataFrame, *, sort: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Each run's configuration, and each configuration's first run.

    They are numbered as they first appear or, with `sort`, by their values, so that row order plays no part.
    """
    configuration = np.zeros(len(inputs), dtype=int)
    if len(inputs.columns):
        groups = inputs.groupby(list(inputs.columns), sort=sort, observed=True, dropna=False)
        configuration = groups.ngroup().to_numpy()
    return configuration, np.unique(configuration, return_index=True)[1]


def medians(values: np.ndarray | pd.Series, configuration: np.ndarray) -> np.ndarray:
    """Of each configuration's runs."""
    return pd.Series(np.asarray(values)).groupby(configuration).median().to_numpy(copy=True)


def exact_copies(inputs: pd.DataFrame, times: np.ndarray) -> np.ndarray:
    """Marks the rows that repeat an earlier one to the last digit, and so are no new measurement.

    A clock that shows few digits gives equal times by chance, so those count unless all the runs are equal.
    """
    runs = pd.DataFrame({"configuration": number_configurations(inputs)[0], "time": times})
    all_equal = runs.groupby("configuration")["time"].transform("nunique").to_numpy() == 1
    digits = times / 10 ** np.floor(np.log10(times)) * 10 ** (_FEW_DIGITS - 1)
    return runs.duplicated().to_numpy() & (all_equal | (np.abs(digits - digits.round()) > 1e-6))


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
