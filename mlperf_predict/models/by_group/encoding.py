"""A table's inputs as the arrays that laws take, and its runs as a sample."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from mlperf_predict.models.by_group.priors import Priors
from mlperf_predict.models.by_group.sample import Sample
from mlperf_predict.table.clock import coarse_tick
from mlperf_predict.table.configurations import number_configurations
from mlperf_predict.table.logarithm import find_knee, soft_log

_AXIS_ROLES = ("processors", "nodes", "threads")
_MEDIAN_OVER_MEAN = 1.2  # of their standard errors, for a handful of normal runs


@dataclass(frozen=True)
class Encoding:
    """Each group has one-hot slots for just the labels that it saw, and a last one for any other."""

    numbers: list[str]  # the axis of scale first
    knees: np.ndarray
    categories: list[str]
    seen: np.ndarray  # a key for each label of each group, sorted
    slots: int

    @classmethod
    def fit(cls, runs: pd.DataFrame, group: np.ndarray, roles: Mapping[str, str]) -> Self:
        categories = list(runs.select_dtypes("category"))
        knees = {name: find_knee(runs[name]) for name in runs if name not in categories}
        widest = sorted(knees, key=lambda name: -np.ptp(soft_log(runs[name].to_numpy(), knees[name])))
        numbers = list(dict.fromkeys([*(roles[r] for r in _AXIS_ROLES if roles.get(r) in knees), *widest]))
        keys, stride = _label_keys(runs[categories], group)
        seen = np.unique(keys)
        slots = int(np.bincount(seen // stride).max()) + 1 if categories else 0
        return cls(numbers, np.array([knees[name] for name in numbers]), categories, seen, slots)

    def inputs(self, points: pd.DataFrame) -> np.ndarray:
        """ln x. Where there is no number, a constant stands in as the axis."""
        if not self.numbers:
            return np.zeros((len(points), 1))
        return soft_log(points[self.numbers].to_numpy(dtype=float), self.knees)

    def labels(self, points: pd.DataFrame, group: np.ndarray) -> np.ndarray:
        keys, stride = _label_keys(points[self.categories], group)
        slot = np.searchsorted(self.seen, keys) - np.searchsorted(self.seen, group * stride)[:, None]
        slot[~np.isin(keys, self.seen)] = self.slots - 1
        return (slot[..., None] == np.arange(self.slots)).sum(axis=1, dtype=float)

    def unseen(self, points: pd.DataFrame, group: np.ndarray) -> np.ndarray:
        return ~np.isin(_label_keys(points[self.categories], group)[0], self.seen)

    def sample(self, runs: pd.DataFrame, group: np.ndarray, times: np.ndarray, priors: Priors) -> Sample:
        configuration, first = configurations_by_group(runs, group)
        configurations = pd.Series(np.log(times)).groupby(configuration)
        count, owner, points = np.bincount(configuration), group[first], runs.iloc[first]
        sizes = np.bincount(owner)
        usual_count = np.bincount(group) / sizes

        freedom = np.bincount(owner, count - 1)
        squares = np.bincount(owner, configurations.var(ddof=0).to_numpy() * count)
        repeated = freedom > 0
        pooled = np.median(squares[repeated] / freedom[repeated]) if repeated.any() else 0.0
        noise = np.sqrt((squares + priors.pooled_freedom * pooled) / (freedom + priors.pooled_freedom))
        if tick := coarse_tick(times):  # equal readings of a coarse clock are no sign of a steady time
            noise = np.hypot(noise, np.bincount(group, tick / times) / np.bincount(group) / 2)
        return Sample(
            starts=np.append(0, np.cumsum(sizes)),
            inputs=self.inputs(points),
            labels=self.labels(points, owner),
            log_time=configurations.median().to_numpy(),
            weight=count / usual_count[owner],
            run_noise=noise,
            median_noise=noise * np.minimum(_MEDIAN_OVER_MEAN / np.sqrt(usual_count), 1),
        )


def configurations_by_group(runs: pd.DataFrame, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each run's configuration, and each configuration's first run, in the order of the groups."""
    columns = [group, *(column.array for _, column in runs.items())]
    return number_configurations(pd.DataFrame(dict(enumerate(columns))), sort=True)


def _label_keys(categories: pd.DataFrame, group: np.ndarray) -> tuple[np.ndarray, int]:
    """A number for each row's group and label in each column, and how many such numbers a group has."""
    keys, stride = np.empty(categories.shape, dtype=np.int64), 1
    for column, (_, labels) in enumerate(categories.items()):
        keys[:, column] = labels.cat.codes.to_numpy(dtype=np.int64) + stride
        stride += len(labels.cat.categories)
    return keys + group[:, None] * stride, stride
