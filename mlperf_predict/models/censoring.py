"""Runs that were stopped, and so took at least their time: right-censored measurements.

Each is replaced by what it would probably have taken (Schmee and Hahn 1979), so any method can learn from it.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import log_ndtr, ndtri_exp

from mlperf_predict.errors import UserError
from mlperf_predict.models.error_scale import ErrorScale, repetition_errors
from mlperf_predict.models.features import Features
from mlperf_predict.models.method import Method, Training

_ITERATIONS = 40
_OVERRUN = 0.5  # the deviation of ln(time) where no run finished, as nothing measures it there
_REACH = np.log(2)  # such a configuration bears on the points within about a doubling


def complete_runs(
    inputs: pd.DataFrame, configuration: np.ndarray, times: np.ndarray, is_stopped: np.ndarray
) -> np.ndarray:
    """The times, with stopped runs completed wherever some repetition finished.

    Expectation maximisation for log-normal runs. A configuration's stopped runs take evenly spaced quantiles
    above their bounds, so that its median and its scatter come out right. `inputs` has a row a configuration.
    """
    is_usable = (np.bincount(configuration, ~is_stopped) > 0)[configuration]
    if not (is_stopped & is_usable).any():
        return times
    group, bounds, is_open = configuration[is_usable], np.log(times[is_usable]), is_stopped[is_usable]
    ranks = pd.Series(bounds[is_open]).groupby(group[is_open]).rank(method="first").to_numpy()
    quantile = (ranks - 0.5) / np.bincount(group[is_open])[group[is_open]]
    features, logs = Features.fit(inputs, log=True), bounds.copy()
    for _ in range(_ITERATIONS):
        centre = pd.Series(logs).groupby(group).transform("mean").to_numpy()
        rows, errors = repetition_errors(logs, group, "mean")
        size = ErrorScale.fit(features, inputs.iloc[rows], errors).at(inputs)[group[is_open]]
        logs[is_open] = _above(bounds[is_open], centre[is_open], size * np.sqrt(np.pi / 2), quantile)
    completed = times.copy()
    completed[is_usable & is_stopped] = np.exp(logs[is_open])
    return completed


def complete_configurations(learner: type[Method], training: Training, rows: np.ndarray) -> np.ndarray:
    """The times, with `rows`, in which no run finished, taken above their bounds by a fit to the others."""
    bounds = np.log(training.times[rows])
    centre = bounds
    with suppress(UserError):  # the others may be too few for the method
        if len((rest := training.without(rows)).inputs.columns):
            centre = learner.fit(rest).estimate(training.inputs.iloc[rows][rest.inputs.columns]).log_time
    times = training.times.copy()
    times[rows] = np.exp(np.where(centre > bounds, centre, _above(bounds, bounds, _OVERRUN, 0.5)))
    return times


@dataclass(frozen=True)
class Unfinished:
    """Configurations in which no run finished. Near one, answers respect its bound and are unsure above."""

    features: Features
    places: np.ndarray
    lifts: np.ndarray  # of ln(time), where the fit passed below the bound, perhaps taking it for an outlier
    overrun: float = 2 * _OVERRUN  # how far the upper end of a 90% interval then lies above the prediction
    reach: float = _REACH

    @classmethod
    def fit(cls, method: Method, training: Training, rows: np.ndarray, bounds: np.ndarray) -> Self:
        features, points = Features.fit(training.inputs, log=True), training.inputs.iloc[rows]
        fitted = method.estimate(points).log_time
        lifts = np.where(fitted < np.log(bounds), np.log(training.times[rows]) - fitted, 0)
        return cls(features, _places(features, points), lifts)

    def at(self, points: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """What to add to ln(time), and to the upper side of a 90% interval."""
        places = _places(self.features, points)
        lift, nearest = np.zeros((2, len(points)))
        for place, own_lift in zip(self.places, self.lifts, strict=True):
            nearness = np.exp(-np.minimum(((places - place) ** 2).sum(axis=1) / self.reach**2, 50))
            lift, nearest = np.maximum(lift, nearness * own_lift), np.maximum(nearest, nearness)
        return lift, nearest * self.overrun

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        return cls(**{**state, "features": Features.from_state(state["features"])})


def _places(features: Features, points: pd.DataFrame) -> np.ndarray:
    """In ln units. Beyond the range a point counts as at its edge, and another label as far away."""
    labels = [100.0 * points[name].cat.codes.to_numpy(dtype=float) for name in features.categories]
    return np.column_stack([features.scale_numbers(points).clip(0, 1) * features.span, *labels])


def _above(
    bound: np.ndarray, centre: np.ndarray, deviation: np.ndarray | float, quantile: np.ndarray | float
) -> np.ndarray:
    """That quantile of a normal distribution that is cut off below the bound."""
    return centre - deviation * ndtri_exp(log_ndtr((centre - bound) / deviation) + np.log1p(-quantile))
