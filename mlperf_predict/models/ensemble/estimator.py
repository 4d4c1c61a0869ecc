"""A fitted ensemble, which predicts with NumPy alone, and the settings by which training/ makes one."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from mlperf_predict.models.ensemble.committee import Committee
from mlperf_predict.models.ensemble.extrapolation import Extrapolation
from mlperf_predict.models.ensemble.kriging import Kriging
from mlperf_predict.models.features import Features, Points
from mlperf_predict.models.method import Estimate, Method, Training
from mlperf_predict.models.noise import ErrorScale

LONG_TABLE = 2048  # rows that pin a network down, so that fewer and larger ones do
_SHORT_TABLE = 7  # rows that show a bend at once, and say little about a kernel
_WIDE_TABLE = 24  # numbers that make each network so costly that half as many must do


@dataclass(frozen=True)
class Settings:
    """How much work goes into a table, and the parts that bench/ablation.py switches off."""

    # There are two networks for each entry of `terms`: one with extra columns, one with tanh units.
    # Work, a serial part and an overhead are the most terms that data settle.
    terms: tuple[int, ...] = (3, 2, 1) * 4
    tanh_units: int = 8  # enough for a few bends; the evidence switches off those left over
    # The extra columns that the laws get in turn, so that no one kind can mislead them all.
    extras: tuple[tuple[str, ...], ...] = (
        ("interaction",),
        ("interaction", "logarithm"),
        ("step",),
        ("interaction", "step"),
    )
    # Centre, deviation and probability of each part of an exponent's prior: most are round, some are not.
    exponents: tuple[tuple[float, float, float], ...] = (
        (0.0, 0.7, 0.3),
        (0.0, 0.05, 0.28),
        (1.0, 0.05, 0.175),
        (-1.0, 0.05, 0.14),
        (0.5, 0.05, 0.035),
        (-0.5, 0.05, 0.028),
        (2.0, 0.05, 0.028),
        (3.0, 0.05, 0.014),
    )
    degrees_of_freedom: float = 4.0  # of Student-t residuals, the usual choice for robust regression

    # A round is some steps of the optimiser, then new noise levels and priors.
    steps_per_round: int = 4
    search_rounds: tuple[int, int] = (4, 4)  # least and most; between them, as long as the noise falls
    law_rounds: tuple[int, int] = (4, 12)
    tanh_rounds: tuple[int, int] = (5, 20)
    last_rounds: tuple[int, int] = (2, 6)
    kernel_iterations: tuple[int, ...] = (12, 8)  # before and after outliers lose their weight

    # Neighbouring rows are not independent, so a whole table's evidence would leave one network all the
    # weight. It counts as that of this many rows, and of fewer still between the two families.
    evidence_rows: float = 2.0
    family_evidence_rows: float = 0.7

    def for_table(self, rows: int, numbers: int) -> Self:
        """Less work where it would change little."""
        if rows <= _SHORT_TABLE:
            return replace(
                self,
                steps_per_round=3,
                search_rounds=(3, 3),
                law_rounds=(3, 12),
                tanh_rounds=(2, 2),
                last_rounds=(1, 2),
                kernel_iterations=(),
            )
        if rows > LONG_TABLE:
            return replace(self, terms=(3, 3, 2, 3), tanh_units=2 * self.tanh_units)
        return replace(self, terms=(3, 2, 1) * 2) if numbers > _WIDE_TABLE else self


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
