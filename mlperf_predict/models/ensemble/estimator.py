"""A fitted ensemble. It predicts with NumPy alone; training/ makes one."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from mlperf_predict.models.ensemble.committee import Committee
from mlperf_predict.models.ensemble.extrapolation import Extrapolation
from mlperf_predict.models.ensemble.kriging import Kriging
from mlperf_predict.models.ensemble.settings import Settings
from mlperf_predict.models.features import Features, Points
from mlperf_predict.models.method import Estimate, Method, Training
from mlperf_predict.models.noise import ErrorScale


@dataclass(frozen=True)
class Ensemble(Method):
    settings: ClassVar[Settings] = Settings()

    features: Features
    mean: float  # of ln(time)
    offsets: list[np.ndarray]  # from it, for each label of each category
    committee: Committee
    kriging: Kriging | None
    extrapolation: Extrapolation | None
    error_scale: ErrorScale  # of the held-out errors
    label_variances: list[np.ndarray]  # what each label's few rows add, as a share of the spread's square
    out_of_fold: np.ndarray | None = None  # (2, training rows): ln(time) and the spread

    @classmethod
    def fit(cls, training: Training) -> "Ensemble":
        from mlperf_predict.models.ensemble.training.procedure import train  # brings in torch

        return train(training, cls.settings)

    def estimate(self, points: pd.DataFrame) -> Estimate:
        encoded = self.features.encode(points)
        error = self.error_scale.at(points)
        fitted, answers = self._surface(encoded), np.zeros((4, len(points)))
        answers[:2] = fitted[0], np.sqrt(error**2 + fitted[1] ** 2)
        outside = (np.abs(encoded.numbers - 0.5) > 0.5 + 1e-9).any(axis=1)
        if self.extrapolation is not None and outside.any():
            answers[:, outside] = self.extrapolation.beyond(
                encoded.take(outside), self._surface, fitted[:, outside], error[outside]
            )
        answers[1] *= rare_label_factor(self.label_variances, encoded)
        return Estimate(*answers)

    def held_out(self) -> Estimate | None:
        return None if self.out_of_fold is None else Estimate(*self.out_of_fold)

    def _surface(self, points: Points) -> np.ndarray:
        """(2, points): the fitted ln(time), and the networks' disagreement."""
        result = self.committee.average(points)
        result[0] += self.mean + sum(map(np.take, self.offsets, points.labels.T))
        if self.kriging is not None:
            result[0] += self.kriging.at(points)
        return result


def rare_label_factor(label_variances: list[np.ndarray], points: Points) -> np.ndarray:
    """The factor by which labels with few rows widen the spread."""
    return np.sqrt(1 + sum(map(np.take, label_variances, points.labels.T)))
