"""The covariance of what the networks leave: a smooth part, a rough part that can follow steps, and noise."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from mlperf_predict.models.ensemble.evidence import FREEDOM

_PRIOR_WIDTH = 1.5  # of each logarithmic parameter
_PRIOR_NOISE = 0.2  # as a share of the residuals' variance
_LEAST_NOISE = 1e-4
_JITTER = 3e-5
_FARTHEST = 50.0  # keeps exp from subnormal numbers, which are slow


@dataclass(frozen=True)
class Kernel:
    """Matern 3/2 plus Matern 1/2, each with its own rate along each axis."""

    variances: Tensor  # (2,)
    rates: Tensor  # (2, coordinates)
    noise: float

    @classmethod
    def fit(
        cls, places: Tensor, residuals: Tensor, trust: Tensor, axis: np.ndarray, typical_rates: np.ndarray
    ) -> "Kernel":
        """By marginal likelihood, under log-normal priors. `trust` is a first guess at the outliers."""
        scale = (trust.sqrt() * residuals.square()).mean() + 1e-12
        parts = [[0.35, *typical_rates * factor] for factor in (0.6, 1.2)]
        centre = np.log(np.append(parts, _PRIOR_NOISE))

        def unpack(logs: np.ndarray) -> Kernel:
            table = torch.tensor(logs[:-1].reshape(2, -1)).exp()
            return cls(
                table[:, 0] * scale, table[:, 1 + axis], float((np.exp(logs[-1]) + _LEAST_NOISE) * scale)
            )

        def objective(logs: np.ndarray, trust: Tensor) -> tuple[float, np.ndarray]:
            cost, by_variance, by_rate, by_noise = unpack(logs)._surprise(places, residuals, trust)
            by_axis = [np.bincount(axis, weights=part) for part in by_rate.numpy()]
            by_noise /= 1 + _LEAST_NOISE / np.exp(logs[-1])
            slopes = np.append(np.column_stack([by_variance.numpy(), by_axis]), by_noise)
            strays = (logs - centre) / _PRIOR_WIDTH
            return cost + strays @ strays / 2, slopes + strays / _PRIOR_WIDTH

        def improve(logs: np.ndarray, trust: Tensor, iterations: int) -> np.ndarray:
            bounds, options = [(-12, 6)] * len(logs), {"maxiter": iterations}
            return minimize(objective, logs, (trust,), "L-BFGS-B", jac=True, bounds=bounds, options=options).x

        logs = improve(centre, trust, iterations=12)
        return unpack(improve(logs, unpack(logs).trust(places, residuals), iterations=8))

    @property
    def metric(self) -> Tensor:
        """One rate a coordinate, for both parts together."""
        return (self.variances @ self.rates**2 / self.variances.sum()).sqrt()

    def between(self, points: Tensor, places: Tensor) -> Tensor:
        smooth, rough = self._distances(points, places)
        bell = smooth.neg().exp_()
        return (
            bell.addcmul_(bell, smooth)
            .mul_(self.variances[0])
            .addcmul_(rough.neg_().exp_(), self.variances[1])
        )

    def trust(self, places: Tensor, residuals: Tensor) -> Tensor:
        """Each row's Student-t weight, by expectation maximisation."""
        signal, trust = self.between(places, places), torch.ones_like(residuals)
        for _ in range(4):
            noise = self.noise / trust
            inverse = torch.cholesky_inverse(self._factorise(signal, trust))
            expected_square = (noise * (inverse @ residuals)) ** 2 + noise - noise**2 * inverse.diagonal()
            trust = (FREEDOM + 1) / (FREEDOM + expected_square / self.noise)
        return trust

    def whitener(self, places: Tensor, residuals: Tensor) -> Tensor:
        """The W for which W'W is the inverse of the rows' covariance, noise included."""
        factor = self._factorise(self.between(places, places), self.trust(places, residuals))
        identity = torch.eye(len(places), dtype=places.dtype)
        return torch.linalg.solve_triangular(factor, identity, upper=False)

    def _factorise(self, signal: Tensor, trust: Tensor) -> Tensor:
        """Distances come from a matrix product, whose rounding the diagonal must not inherit."""
        signal.diagonal().copy_(self.variances.sum() * (1 + _JITTER) + self.noise / trust)
        return torch.linalg.cholesky(signal)

    def _distances(self, points: Tensor, places: Tensor) -> Tensor:
        rates = self.rates[:, None]
        return torch.cdist(points * rates, places * rates).clamp_(max=_FARTHEST)

    def _surprise(
        self, places: Tensor, residuals: Tensor, trust: Tensor
    ) -> tuple[float, Tensor, Tensor, float]:
        """-ln likelihood, and its slopes in the logarithms of the variances, the rates and the noise."""
        distances = self._distances(places, places)
        decays = distances.neg().exp_().mul_(self.variances[:, None, None])
        smooth = decays[0] * (1 + distances[0])
        factor = self._factorise(smooth + decays[1], trust)
        inverse = torch.cholesky_inverse(factor)
        pull = inverse @ residuals
        cost = pull @ residuals / 2 + factor.diagonal().log().sum()

        by_covariance = inverse.addr_(pull, pull, alpha=-1).div_(2)
        by_variance = torch.stack([(by_covariance * smooth).sum(), (by_covariance * decays[1]).sum()])
        # A rate's slope sums these over the pairs of rows, times their squared distance along its axis.
        decays[1] /= distances[1].clamp_(min=1e-6)
        pairs = decays.mul_(by_covariance)
        spread = pairs.sum(2) @ places**2 - (pairs @ places * places).sum(1)
        by_noise = (by_covariance.diagonal() / trust).sum() * self.noise
        return float(cost), by_variance, -2 * spread * self.rates**2, float(by_noise)
