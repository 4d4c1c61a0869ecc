"""Ordinary least squares on every input: a plane in time, and a plane in logarithms."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from mlperf_predict.models.features import Distance, Features
from mlperf_predict.models.method import Coefficient, Estimate, Method, Training

FLOOR = 0.01  # a plane crosses zero, a time cannot: predictions stop at this share of the shortest run


@dataclass(frozen=True)
class _Plane(Method):
    in_logs: ClassVar[bool]

    features: Features
    weights: np.ndarray
    intercept: float
    shortest: float
    distance: Distance
    floor: float = FLOOR

    @classmethod
    def fit(cls, training: Training) -> Self:
        features = Features.fit(training.inputs, log=cls.in_logs)
        matrix = features.transform(training.inputs)
        target = np.log(training.times) if cls.in_logs else training.times
        # With centred columns, the shortest solution shares an effect evenly among inputs that move
        # together, and gives a category without rows the average effect.
        centre = matrix.mean(axis=0)
        weights = np.linalg.lstsq(matrix - centre, target - target.mean(), rcond=1e-10)[0]
        intercept = float(target.mean() - centre @ weights)
        return cls(features, weights, intercept, float(training.times.min()), Distance.fit(training.inputs))

    def estimate(self, points: pd.DataFrame) -> Estimate:
        fitted = self.features.transform(points) @ self.weights + self.intercept
        log_time = fitted if self.in_logs else np.log(np.maximum(fitted, self.floor * self.shortest))
        return Estimate(log_time, self.distance.spread(points))

    def _readable(self) -> tuple[float, dict[str, float], dict[str, float]]:
        """The height at 0 with the first labels, the numbers' own slopes, and each other label's step."""
        features = self.features
        steps: dict[str, float] = {}
        slopes = self.weights[: len(features.numbers)] / features.span
        origin = self.intercept - features.low @ slopes
        for name, labels in features.categories.items():
            first, *others = self.weights[np.array(features.sources) == name].tolist()
            origin += first
            steps |= {f"{name} = {label}": own - first for label, own in zip(labels[1:], others, strict=True)}
        return float(origin), dict(zip(features.numbers, slopes.tolist(), strict=True)), steps


class Linear(_Plane):
    """time = intercept + the sum of slope x input."""

    in_logs = False

    def coefficients(self) -> list[Coefficient]:
        origin, slopes, steps = self._readable()
        return [
            Coefficient("intercept", origin, "s"),
            *(Coefficient(name, slope, "s per unit") for name, slope in slopes.items()),
            *(Coefficient(label, step, "s") for label, step in steps.items()),
        ]


class PowerLaw(_Plane):
    """time = scale x the product of input ^ exponent."""

    in_logs = True

    def coefficients(self) -> list[Coefficient]:
        origin, slopes, steps = self._readable()
        return [
            Coefficient("scale", float(np.exp(origin)), "s"),
            *(Coefficient(name, slope, "exponent") for name, slope in slopes.items()),
            *(Coefficient(label, float(np.exp(step)), "factor") for label, step in steps.items()),
        ]
