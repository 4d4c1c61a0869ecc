"""Predictions on hardware that was not measured, from what is known of all hardware: more of it is no slower.

A model may answer anything beyond a few links or machines. So it is asked only about the measured ones,
and these rules carry its answers over.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from mlperf_predict.design.design import Design
from mlperf_predict.models.forecast import Forecast
from mlperf_predict.table.logarithm import log_scale
from mlperf_predict.table.roles import HARDWARE

Forecaster = Callable[[pd.DataFrame], Forecast]  # the model, at points that the design conforms

_MOST_LEVELS = 8  # of a link. More are a sample, from which the model can learn the trend by itself
# The usual power of each property in the time. The others have none until the table shows one.
_USUAL_POWERS = {"clock": -0.5, "flops": -0.25, "memory_bandwidth": -0.25, "link": -0.25, "latency": 0.1}
_POWER_DEVIATION = 0.3
_UNDESCRIBED = 0.15  # in ln(time): how far two machines differ that have the same description
_ALIKE = 0.2  # in ln units: a known machine this near counts twice


@dataclass(frozen=True)
class Link:
    """The time is linear in the link's cost, which is its latency or the inverse of its rate."""

    name: str
    power: int  # that turns its value into that cost
    levels: list[float]  # the measured values, from the fastest link to the slowest

    @classmethod
    def all_of(cls, design: Design) -> list[Self]:
        found = []
        for name, power in design.links.items():
            levels = sorted(map(float, design.measured[name].unique()), reverse=power < 0)
            if name in design.free and name not in design.machine and len(levels) <= _MOST_LEVELS:
                found.append(cls(name, power, levels))
        return found

    def forecast(self, model: Forecaster, design: Design, points: pd.DataFrame) -> Forecast:
        def at(values: np.ndarray | float) -> Forecast:
            return model(
                design.conform(design.without_stale(points, [self.name]).assign(**{self.name: values}))
            )

        values, rows = points[self.name].to_numpy(), np.arange(len(points))
        costs, cost = np.array(self.levels) ** self.power, values**self.power
        times = np.maximum.accumulate([at(level).predicted for level in self.levels])
        below = (np.searchsorted(costs, cost) - 1).clip(0, len(costs) - 2)
        slope = (times[below + 1, rows] - times[below, rows]) / np.diff(costs)[below]
        inside = times[below, rows] + slope * (cost.clip(costs[0], costs[-1]) - costs[below])
        # Beyond the measured links the time changes at most in proportion to the cost.
        ratio = cost / cost.clip(costs[0], costs[-1])
        share = np.minimum(slope * cost / ratio / inside, 1)
        predicted = inside * (1 + share * (ratio - 1))
        # A faster link may gain nothing, and a slower one may become all that matters.
        slowest = inside * np.maximum(ratio, 1)
        nearest = at(values.clip(min(self.levels), max(self.levels)))
        return (nearest * (predicted / nearest.predicted)).widened(np.log(slowest / predicted))


@dataclass(frozen=True)
class Machines:
    """A power law in the properties of a few machines. Each machine is one observation of it."""

    known: pd.DataFrame  # a row of properties for each
    powers: np.ndarray
    covariance: np.ndarray  # of the powers

    @classmethod
    def fit(cls, model: Forecaster, design: Design, kind: str) -> Self:
        """`kind` is that of the target: more hardware lowers a time and raises a rate."""
        from scipy.optimize import lsq_linear  # only training needs it

        known = design.measured[design.machine].drop_duplicates(ignore_index=True).astype(float)
        points = design.conform(design.measured.iloc[:: 1 + len(design.measured) // 200])
        levels, logs = _on_each(model, known, points).mean(axis=1), _logs(known, known)
        role_of = {name: role for role, name in design.roles.items()}
        sign = {"time": 1, "rate": -1}.get(kind, 0)
        usual, limit = (
            sign * np.array([table.get(role_of.get(name, ""), 0) for name in known])
            for table in (_USUAL_POWERS, HARDWARE)
        )
        bounds = np.where(limit == 0, [[-np.inf], [np.inf]], np.sort([limit, 0 * limit], axis=0))
        terms = np.vstack([(logs - logs.mean(axis=0)) / _UNDESCRIBED, np.eye(len(usual)) / _POWER_DEVIATION])
        observed = np.append((levels - levels.mean()) / _UNDESCRIBED, usual / _POWER_DEVIATION)
        return cls(known, lsq_linear(terms, observed, tuple(bounds)).x, np.linalg.inv(terms.T @ terms))

    def forecast(self, model: Forecaster, design: Design, points: pd.DataFrame) -> Forecast:
        gaps = _logs(points, self.known)[None] - _logs(self.known, self.known)[:, None]  # machines, points
        distance = np.linalg.norm(gaps, axis=2)
        if not (is_new := distance.min(axis=0) > 1e-9).any():
            return model(points)
        carried = _on_each(model, self.known, points[is_new]) + gaps[:, is_new] @ self.powers
        weights = 1 + (_ALIKE / distance[:, is_new]) ** 2
        centre, count = np.average(carried, axis=0, weights=weights), len(self.known)
        away = gaps[:, is_new].mean(axis=0)
        variance = carried.var(axis=0, ddof=1) * (1 + 1 / count) + (away @ self.covariance * away).sum(axis=1)
        nearest = model(points.assign(**self.known.iloc[distance.argmin(axis=0)].set_index(points.index)))
        factor, side = np.ones(len(points)), np.zeros(len(points))
        factor[is_new] = np.exp(centre) / nearest.predicted[is_new]
        side[is_new] = stdtrit(count, 0.95) * np.sqrt(variance + _UNDESCRIBED**2)
        return (nearest * factor).widened(side)


def _logs(frame: pd.DataFrame, known: pd.DataFrame) -> np.ndarray:
    return np.column_stack([log_scale(frame[name], known[name]) for name in known])


def _on_each(model: Forecaster, known: pd.DataFrame, points: pd.DataFrame) -> np.ndarray:
    """(machines, points): ln(time) if each point ran on each known machine."""
    return np.log([model(points.assign(**machine)).predicted for machine in known.to_dict("records")])
