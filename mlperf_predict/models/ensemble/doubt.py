"""How large an error to expect at a point, up to the one factor that calibration finds."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.linear_model import GammaRegressor

from mlperf_predict.models.ensemble.reach import beyond

_SHRINKAGE = 4.0  # in rows, toward the same error everywhere
_DRIFT = 0.4


@dataclass(frozen=True)
class Doubt:
    """Three parts, added in squares.

    They are the held-out error in that region, the networks' dissent, and the drift of an exponent
    beyond the data, which no network can foresee and which is larger where the table was hard to fit.
    """

    spans: np.ndarray  # of the numbers, in ln units
    slopes: np.ndarray  # of ln(error) in the normalised inputs and their squares
    intercept: float
    drift: float

    @classmethod
    def fit(cls, normalised: np.ndarray, spans: np.ndarray, held_out_errors: np.ndarray) -> Self:
        typical = np.abs(held_out_errors).mean() + 1e-9
        sizes = np.abs(held_out_errors) / typical + 0.05
        regression = GammaRegressor(alpha=_SHRINKAGE / len(sizes)).fit(
            _regions(normalised, len(spans)), sizes
        )
        intercept = regression.intercept_ + np.log(typical)
        return cls(spans, regression.coef_, float(intercept), float(_DRIFT * np.sqrt(typical)))

    def spread(self, normalised: np.ndarray, dissent: np.ndarray) -> np.ndarray:
        local = np.exp(_regions(normalised, len(self.spans)) @ self.slopes + self.intercept)
        distance = np.abs(beyond(normalised[:, : len(self.spans)])) @ self.spans
        return np.sqrt(local**2 + dissent**2 + (self.drift * distance) ** 2)


def _regions(normalised: np.ndarray, numbers: int) -> np.ndarray:
    inside = normalised.clip(0, 1)
    return np.hstack([inside, (2 * inside[:, :numbers] - 1) ** 2])
