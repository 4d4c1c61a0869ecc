"""Where a configuration lies, for judging which others are like it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from mlperf_predict.models.features import Features

_LARGEST_WHOLE = 2.0**52


@dataclass(frozen=True)
class Coordinates:
    """The normalised inputs, and how round the whole numbers are: hardware favours powers of two."""

    features: Features
    counts: list[str]  # whole-number inputs of which some values are powers of two, and some are not

    @classmethod
    def fit(cls, inputs: pd.DataFrame, features: Features) -> Self:
        def mixed(values: np.ndarray) -> bool:
            whole = values.min() > 0 and (values % 1 == 0).all()
            return bool(whole and 1 < (np.log2(values) % 1 == 0).sum() < len(values))

        return cls(features, [name for name in features.numbers if mixed(inputs[name].unique())])

    @property
    def axes(self) -> tuple[np.ndarray, np.ndarray]:
        """The axis that each coordinate belongs to, and how fast likeness is expected to fade along each."""
        names = list(dict.fromkeys(self.features.sources))
        roundness = len(names) + np.arange(2 * len(self.counts))
        axis = np.append([names.index(source) for source in self.features.sources], roundness)
        rates = [3.0 if name in self.features.numbers else 0.5 for name in names]
        return axis, np.array(rates + [0.15] * len(self.counts) + [0.03] * len(self.counts))

    def locate(self, points: pd.DataFrame) -> np.ndarray:
        whole = points[self.counts].to_numpy(dtype=float).clip(1, _LARGEST_WHOLE).round().astype(np.int64)
        twos = whole & -whole
        return np.hstack([self.features.transform(points), twos == whole, np.log2(twos)])

    def state(self) -> dict[str, Any]:
        return {"features": self.features.state(), "counts": self.counts}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        return cls(Features.from_state(state["features"]), list(state["counts"]))
