"""Configurations that ran often enough for their own runs to set their intervals."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from mlperf_predict.models.method import Training

_FEWEST_RUNS = 3  # of which the median withstands an outlier


@dataclass(frozen=True)
class Repeated:
    columns: dict[str, np.ndarray]  # numbers, and the codes of labels
    log_medians: np.ndarray
    runs: np.ndarray

    @classmethod
    def fit(cls, training: Training, configuration: np.ndarray) -> Self:
        runs = np.bincount(configuration, minlength=len(training.times))
        rows = runs >= _FEWEST_RUNS
        return cls(_columns(training.inputs[rows]), np.log(training.times[rows]), runs[rows])

    def find(self, points: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """The points that are such configurations, and which each is."""
        asked, found = _columns(points), np.arange(len(points))
        for name, known in self.columns.items():  # most points drop out here, which is cheap
            found = found[np.isin(asked[name][found], known)]
        if not len(found):
            return found, found
        wanted = pd.MultiIndex.from_arrays([asked[name][found] for name in self.columns])
        rows = pd.MultiIndex.from_arrays(list(self.columns.values())).get_indexer(wanted)
        return found[rows >= 0], rows[rows >= 0]


def _columns(points: pd.DataFrame) -> dict[str, np.ndarray]:
    return {
        str(name): (column.cat.codes if column.dtype == "category" else column).to_numpy(dtype=float)
        for name, column in points.items()
    }
