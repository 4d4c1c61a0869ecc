"""The kernel by marginal likelihood, and the dual coefficients (Rasmussen and Williams 2006, chapter 5)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import cholesky, lapack

from mlperf_predict.models.ensemble.estimator import Settings
from mlperf_predict.models.ensemble.kriging import Kernel

# The centres of the priors. Rates are inverse lengths, and a number's range is 1 long.
_NUMBER_RATE, _LABEL_RATE = 3.0, 0.7
_POWER_OF_TWO_RATES = (0.15, 0.03)  # for being one, and for each factor of two
_PART_RATES = (0.6, 1.2)  # of the smooth and the rough part, times the above
_PART_VARIANCE = 0.35  # shares of the residuals' variance
_NOISE_VARIANCE = 0.2
_KERNEL_DEVIATION = 1.5  # of each parameter's logarithm: the data decide
_LEAST_NOISE_VARIANCE = 1e-4  # keeps the covariance well conditioned

_ONE_CELL_ROWS = 1024  # a longer table is cut into cells, so that a point costs the same in any
_CELL_ROWS = 400


@dataclass(frozen=True)
class Process:
    """A Gaussian process with Student-t noise."""

    kernel: Kernel
    noise: float  # its variance
    freedom: float  # its degrees

    @classmethod
    def fit(
        cls,
        places: np.ndarray,
        residuals: np.ndarray,
        robust_weights: np.ndarray,
        counts: int,
        labels: list[int],
        settings: Settings,
    ) -> "Process":
        """The weights guess at outliers. `counts` numbers have two more coordinates for their roundness."""
        numbers, freedom = places.shape[1] - 2 * counts - len(labels), settings.degrees_of_freedom
        centres = [_NUMBER_RATE, *_POWER_OF_TWO_RATES, _LABEL_RATE]
        rates = np.repeat(centres, [numbers, counts, counts, len(labels)])
        scale = np.mean(np.sqrt(robust_weights) * residuals**2) + 1e-12
        parts = [[_PART_VARIANCE, *rates * factor] for factor in _PART_RATES]
        centre = np.log(np.append(parts, _NOISE_VARIANCE))
        squares = _squared_distances(places, len(labels))

        def unpack(logs: np.ndarray) -> Process:
            table, noise = np.exp(logs[:-1].reshape(2, -1)), np.exp(logs[-1]) + _LEAST_NOISE_VARIANCE
            return cls(Kernel(table[:, 0] * scale, table[:, 1:], labels), noise * scale, freedom)

        def objective(logs: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
            cost, gradient = unpack(logs).negative_log_likelihood(squares, residuals, weights)
            gradient[-1] /= 1 + _LEAST_NOISE_VARIANCE / np.exp(logs[-1])
            score = (logs - centre) / _KERNEL_DEVIATION
            return cost + score @ score / 2, gradient + score / _KERNEL_DEVIATION

        logs = centre
        for number, iterations in enumerate(settings.kernel_iterations):
            from scipy.optimize import minimize  # slow to import, and a short table does without it

            if number:
                robust_weights = unpack(logs)._robust_weights(squares, residuals)
            limits = {"bounds": [(-12, 6)] * len(logs), "options": {"maxiter": iterations}}
            logs = minimize(objective, logs, (robust_weights,), "L-BFGS-B", jac=True, **limits).x
        return unpack(logs)

    def condition(
        self, places: np.ndarray, residuals: np.ndarray, others: np.ndarray
    ) -> tuple[dict[str, Any], np.ndarray]:
        """The tree of cells for `residuals`, and what is left of each column of `others` by leave-one-out."""
        is_long = len(places) > _ONE_CELL_ROWS
        left = np.empty_like(others)

        def grow(rows: np.ndarray) -> dict[str, Any]:
            if is_long and len(rows) > _CELL_ROWS and (split := self._split(places[rows])):
                is_below = places[rows, split["axis"]] < split["cut"]
                return split | {"below": grow(rows[is_below]), "above": grow(rows[~is_below])}
            squares = _squared_distances(places[rows], len(self.kernel.labels))
            weights = self._robust_weights(squares, residuals[rows])
            inverse = _invert(self._parts(squares)[2], self.noise / weights)[0]
            left[rows] = inverse @ others[rows] / inverse.diagonal()[:, None]  # their equation 5.12
            return {"rows": places[rows], "dual": inverse @ residuals[rows]}

        return grow(np.arange(len(places))), left

    def negative_log_likelihood(
        self, squares: np.ndarray, residuals: np.ndarray, robust_weights: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """And its gradient in ln of each part's variance and rates, then of the noise (5.8 and 5.9)."""
        distances, decays, signal = self._parts(squares)
        inverse, half_log_determinant = _invert(signal, self.noise / robust_weights)
        dual = inverse @ residuals
        by_covariance = (inverse - np.outer(dual, dual)) / 2
        by_rough = np.vdot(by_covariance, decays[1])
        by_variance = [np.vdot(by_covariance, signal) - by_rough, by_rough]
        decays[1] /= np.maximum(distances[1], 1e-6)
        decays *= by_covariance
        by_rate = -np.tensordot(decays, squares, ((1, 2), (1, 2))) * self.kernel.rates**2
        by_noise = (by_covariance.diagonal() / robust_weights).sum() * self.noise
        cost = dual @ residuals / 2 + half_log_determinant
        return cost, np.append(np.column_stack([by_variance, by_rate]), by_noise)

    def _parts(self, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each part's distances r and variance x exp(-r), and the covariance of both."""
        distances = np.sqrt(np.tensordot(self.kernel.rates**2, squares, 1))
        decays = np.exp(-np.minimum(distances, 50)) * self.kernel.variances[:, None, None]
        return distances, decays, decays[0] * (1 + distances[0]) + decays[1]

    def _robust_weights(self, squares: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """By expectation maximisation."""
        signal, weights = self._parts(squares)[2], np.ones_like(residuals)
        for _ in range(4):
            noise = self.noise / weights
            inverse = _invert(signal, noise)[0]
            expected_square = (noise * (inverse @ residuals)) ** 2 + noise - noise**2 * inverse.diagonal()
            weights = (self.freedom + 1) / (self.freedom + expected_square / self.noise)
        return weights

    def _split(self, places: np.ndarray) -> dict[str, Any] | None:
        """Near the median of the axis along which the rows are least alike."""
        spread = places.var(axis=0)
        for axis in range(-len(self.kernel.labels), 0):
            spread[axis] = (1 - np.sum((np.unique_counts(places[:, axis]).counts / len(places)) ** 2)) / 2
        axis = int(np.argmax(self.kernel.variances @ self.kernel.rates**2 * spread))
        values, counts = np.unique_counts(places[:, axis])
        if len(values) < 2:
            return None
        gap = np.abs(counts.cumsum()[:-1] - len(places) / 2).argmin()
        return {"axis": axis, "cut": values[gap : gap + 2].mean()}


def _squared_distances(places: np.ndarray, categories: int) -> np.ndarray:
    """(coordinates, rows, rows)"""
    along = np.ascontiguousarray(places.T)
    squares = (along[:, :, None] - along[:, None]) ** 2
    labels = squares[len(squares) - categories :]
    np.minimum(labels, 1, out=labels)
    return squares


def _invert(signal: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, float]:
    """The inverse of signal + diag(noise), and half the ln of that matrix's determinant."""
    factor = cholesky((signal + np.diag(noise)).T, lower=True, overwrite_a=True, check_finite=False)
    half_log_determinant = np.log(factor.diagonal()).sum()
    lower = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    inverse = lower.T + lower
    np.fill_diagonal(inverse, lower.diagonal())
    return inverse, half_log_determinant
