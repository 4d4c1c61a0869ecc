"""How the size of an error differs between categories and scales."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from mlperf_predict.models.features import Features

_PRIOR_ERRORS = 4.0  # a label starts from so many imagined errors of the common size
_SLOPE_PRECISION = 4.0  # of the prior on the numbers' coefficients: a deviation of 0.5
_FLOOR = 0.05  # of the mean size, added to each: a gamma likelihood has no room for zeros
_SWEEPS = 8


@dataclass(frozen=True)
class ErrorScale:
    """The expected |error|, by gamma regression with a log link, fitted by backfitting.

    It has a factor for each label, and a parabola along each number that is level beyond the measured range.
    """

    features: Features
    typical: float
    factors: list[np.ndarray]
    slopes: np.ndarray

    @classmethod
    def fit(cls, features: Features, inputs: pd.DataFrame, errors: np.ndarray) -> Self:
        typical = np.abs(errors).sum() / max(len(errors), 1) + 1e-12
        ratios = np.abs(errors) / typical + _FLOOR  # over what is expected so far
        codes = [inputs[name].cat.codes.to_numpy() for name in features.categories]
        factors = [np.ones(len(labels)) for labels in features.categories.values()]
        basis = _basis(features, inputs)
        slopes = np.zeros(basis.shape[1])
        information = basis.T @ basis + _SLOPE_PRECISION * np.eye(len(slopes))
        for _ in range(_SWEEPS if len(errors) else 0):
            for factor, code in zip(factors, codes, strict=True):
                ratios *= factor[code]
                total, count = (np.bincount(code, weights, len(factor)) for weights in (ratios, None))
                factor[:] = (total + _PRIOR_ERRORS) / (count + _PRIOR_ERRORS)
                ratios /= factor[code]
            step = np.linalg.solve(information, basis.T @ (ratios - 1) - _SLOPE_PRECISION * slopes).clip(
                -1, 1
            )
            slopes += step
            ratios /= np.exp(basis @ step)
            typical *= ratios.mean()
            ratios /= ratios.mean()
        return cls(features, float(typical), factors, slopes)

    def at(self, points: pd.DataFrame) -> np.ndarray:
        scale = self.typical * np.exp(_basis(self.features, points) @ self.slopes)
        for name, factor in zip(self.features.categories, self.factors, strict=True):
            scale *= factor[points[name].cat.codes.to_numpy()]
        return scale

    def left_out(self, inputs: pd.DataFrame, errors: np.ndarray) -> np.ndarray:
        """At the rows that it was fitted to, with no error taking part in its own label's factor."""
        scale = self.at(inputs)
        ratios = (np.abs(errors) + _FLOOR * np.abs(errors).sum() / max(len(errors), 1)) / scale
        for name, factor in zip(self.features.categories, self.factors, strict=True):
            code = inputs[name].cat.codes.to_numpy()
            imagined = _PRIOR_ERRORS / factor[code]
            others = np.bincount(code, ratios)[code] - ratios + imagined
            scale *= others / (np.bincount(code)[code] - 1 + _PRIOR_ERRORS)
        return scale

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        return cls(**{**state, "features": Features.from_state(state["features"])})


def repetition_errors(
    log_times: np.ndarray, configuration: np.ndarray, centre: Literal["mean", "median"]
) -> tuple[np.ndarray, np.ndarray]:
    """For each run that has repetitions: its configuration, and its error about their true centre."""
    groups = pd.Series(log_times).groupby(configuration)
    count, errors = groups.transform("size").to_numpy(), log_times - groups.transform(centre).to_numpy()
    is_repeated = count > 1
    count = count[is_repeated]
    return configuration[is_repeated], errors[is_repeated] * np.sqrt(
        count / (count - 1)
    )  # Bessel's correction


def _basis(features: Features, points: pd.DataFrame) -> np.ndarray:
    centred = features.scale_numbers(points).clip(0, 1) - 0.5
    return np.hstack([centred, 4 * centred**2 - 1 / 3])
