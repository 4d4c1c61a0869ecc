"""Runs that were stopped, and so took at least their time: right-censored measurements.

Each is replaced by what it would probably have taken (Schmee and Hahn 1979), so any method can learn from it.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import log_ndtr, ndtri_exp

from mlperf_predict.errors import UserError
from mlperf_predict.models.features import Features
from mlperf_predict.models.method import Method, Training
from mlperf_predict.models.noise import Noise
from mlperf_predict.table.configurations import SIGMA_PER_MAD

_ITERATIONS = 40
_OVERRUN = 0.5  # the deviation of ln(time) where no run finished, as nothing measures it there
_REACH = np.log(2)  # such a configuration bears on the points within about a doubling
_FEWEST_ERRORS = 8  # that show the scatter
_CLIFF_SIGMAS = 4.0  # deviations: a bound this far above the fit marks a cliff, and no slow run
_LEAST_FINISHED = 0.25  # of the configurations around one, for their scatter to say how long it took
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly over any stretch of rows


def complete_runs(
    inputs: pd.DataFrame, configuration: np.ndarray, times: np.ndarray, is_stopped: np.ndarray
) -> np.ndarray:
    """The times, with stopped runs completed wherever some repetition finished.

    Expectation maximisation for log-normal runs. A configuration's stopped runs take evenly spaced quantiles
    above their bounds, so that its median and its scatter come out right.
    `inputs` has one row per configuration.
    """
    is_usable = (np.bincount(configuration, ~is_stopped) > 0)[configuration]
    if not (is_stopped & is_usable).any():
        return times
    group, bounds, is_open = configuration[is_usable], np.log(times[is_usable]), is_stopped[is_usable]
    ranks = pd.Series(bounds[is_open]).groupby(group[is_open]).rank(method="first").to_numpy()
    quantile = (ranks - 0.5) / np.bincount(group[is_open])[group[is_open]]
    logs = bounds.copy()
    for _ in range(_ITERATIONS):
        centre = pd.Series(logs).groupby(group).transform("mean").to_numpy()
        deviation = Noise.fit(inputs, group, logs, "mean").deviation(inputs)[group[is_open]]
        logs[is_open] = _above(bounds[is_open], centre[is_open], deviation, quantile)
    completed = times.copy()
    completed[is_usable & is_stopped] = np.exp(logs[is_open])
    return completed


def complete_configurations(
    learner: type[Method], training: Training, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The times, with `rows`, in which no run finished, taken above their bounds by a fit to the others.

    Also marks those of `rows` whose time is a guess. The rest lie among finished runs, and their bounds
    within the scatter of those, so they are just the slow side of it.
    """
    bounds, rest = np.log(training.times[rows]), training.without(rows)
    centre, errors = bounds, np.zeros(0)
    with suppress(UserError):  # the others may be too few for the method
        if len(rest.inputs.columns):
            method = learner.fit(rest)
            centre = method.estimate(training.inputs.iloc[rows][rest.inputs.columns]).log_time
            fitted = method.held_out() or method.estimate(rest.inputs)
            errors = (np.log(rest.times) - fitted.log_time)[rest.testable]
    logs = np.where(centre > bounds, centre, _above(bounds, bounds, _OVERRUN, 0.5))
    is_guess = np.ones(len(rows), dtype=bool)
    if len(errors) >= _FEWEST_ERRORS:
        limit = _CLIFF_SIGMAS * SIGMA_PER_MAD * np.median(np.abs(errors))
        is_guess = (bounds - centre >= limit) | _is_alone(training.inputs, rows)
        usual = ~is_guess
        logs[usual] = centre[usual] + _complete_errors(errors.clip(-limit, limit), (bounds - centre)[usual])
    times = training.times.copy()
    times[rows] = np.exp(logs)
    return times, is_guess


def _is_alone(inputs: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    """For each of these unfinished rows, whether few around it finished."""
    places = _places(Features.fit(inputs, log=True), inputs)
    has_finished = ~np.isin(np.arange(len(inputs)), rows)
    stopped, finished = np.array(
        [np.bincount(has_finished, _nearness(places, places[row])) for row in rows]
    ).T
    return finished < np.maximum(1, _LEAST_FINISHED * (stopped + finished))


def _complete_errors(errors: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Errors above the bounds. A fit to finished runs alone is too low and too sure; this fixes both."""
    completed, order = bounds, (_GOLDEN * np.arange(len(bounds)) % 1).argsort().argsort()
    for _ in range(_ITERATIONS):
        sample = np.append(errors, completed)
        completed = _above(bounds, sample.mean(), sample.std() + 1e-12, (order + 0.5) / max(len(bounds), 1))
    return completed


@dataclass(frozen=True)
class Unfinished:
    """Configurations whose time is a guess. Near one, answers respect its bound and are unsure."""

    features: Features
    places: np.ndarray
    shifts: np.ndarray  # of ln(time), where the fit passed below the bound, perhaps taking it for an outlier
    slacks: np.ndarray  # how far the lower end of a 90% interval lies below the prediction,
    overrun: float = 2 * _OVERRUN  # and the upper end above it
    reach: float = _REACH

    @classmethod
    def fit(cls, method: Method, training: Training, rows: np.ndarray, bounds: np.ndarray) -> Self:
        features, points = Features.fit(training.inputs, log=True), training.inputs.iloc[rows]
        fitted = method.estimate(points).log_time
        shifts = np.where(fitted < np.log(bounds), np.log(training.times[rows]) - fitted, 0)
        slacks = np.minimum(fitted + shifts - np.log(bounds), _OVERRUN)
        return cls(features, _places(features, points), shifts, slacks)

    def at(self, points: pd.DataFrame) -> np.ndarray:
        """(3, points): what to add to ln(time), and to the lower and the upper side of a 90% interval."""
        places, largest = _places(self.features, points), np.zeros((3, len(points)))
        for place, shift, slack in zip(self.places, self.shifts, self.slacks, strict=True):
            own = np.outer([shift, slack, self.overrun], _nearness(places, place, self.reach))
            np.maximum(largest, own, out=largest)
        return largest


def _places(features: Features, points: pd.DataFrame) -> np.ndarray:
    """In ln units. Beyond the range a point counts as at its edge, and another label as far away."""
    numbers, labels = features.encode(points)
    return np.hstack([numbers.clip(0, 1) * features.span, 100.0 * labels])


def _nearness(places: np.ndarray, place: np.ndarray, reach: float = _REACH) -> np.ndarray:
    return np.exp(-np.minimum(((places - place) ** 2).sum(axis=1) / reach**2, 50))


def _above(
    bound: np.ndarray, centre: np.ndarray | float, deviation: np.ndarray | float, quantile: np.ndarray | float
) -> np.ndarray:
    """That quantile of a normal distribution that is cut off below the bound."""
    return centre - deviation * ndtri_exp(log_ndtr((centre - bound) / deviation) + np.log1p(-quantile))
