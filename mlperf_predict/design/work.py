"""Studies in which each larger size ran on a larger range of counts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlperf_predict.table.logarithm import log_scale

_FEWEST_SIZES = 3
_LEAST_RISE = 0.5  # of the steps between sizes: in so many, each end of the range of counts must rise
_LEAST_CORRELATION = 0.5
_MOST_SCATTER = 0.25  # of the times' deviation: the work per processor must explain the rest


@dataclass(frozen=True)
class Work:
    """The work per processor, `size ** power / count`.

    Beyond such a staircase both inputs leave their ranges, while the work per processor stays within its own.
    So a model learns from it in place of the size. On a full grid that is often worse.
    """

    size: str
    count: str
    power: int

    def of(self, points: pd.DataFrame) -> pd.Series:
        return points[self.size] ** self.power / points[self.count]


def find_work(points: pd.DataFrame, times: np.ndarray, sizes: Sequence[str], count: str) -> Work | None:
    """From one row per configuration, with the size and the power that explain the times best."""
    candidates = [
        Work(size, count, power)
        for size in sizes
        if _is_staircase(points, size, count)
        for power in (1, 2, 3)
    ]
    scatter = {work: _scatter(points, np.log(times), work, sizes) for work in candidates}
    best = min(scatter, key=scatter.__getitem__, default=None)
    return best if best and scatter[best] < _MOST_SCATTER * np.log(times).std() else None


def _is_staircase(points: pd.DataFrame, size: str, count: str) -> bool:
    counts = points[count].groupby(points[size])
    is_positive = (points[[size, count]] > 0).all(axis=None)
    if not is_positive or counts.ngroups < _FEWEST_SIZES or counts.nunique().median() < 2:
        return False
    steps = np.diff([counts.min(), counts.max()])
    rises = (steps >= 0).all() and (steps > 0).mean(axis=1).min() >= _LEAST_RISE
    return bool(rises and np.log(points[size]).corr(np.log(points[count])) >= _LEAST_CORRELATION)


def _scatter(points: pd.DataFrame, log_times: np.ndarray, work: Work, sizes: Sequence[str]) -> float:
    """About a parabola in the work, with a power of each other size and a factor for each label."""
    logs = np.log(work.of(points).to_numpy())
    others = [log_scale(points[name]) for name in sizes if name != work.size]
    labels = (pd.get_dummies(column) for _, column in points.select_dtypes("category").items())
    terms = np.column_stack([np.vander(logs - logs.mean(), 3), *others, *labels])
    return float(np.std(log_times - terms @ np.linalg.lstsq(terms, log_times)[0]))
