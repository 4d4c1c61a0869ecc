"""Bayesian regularisation: a few steps of the optimiser, then new noise levels and priors, and again.

Weight decay follows the evidence (MacKay 1992): with gamma the number of weights that the data determine,
a group's precision is gamma / |w|^2, and the noise variance is |residuals|^2 / (rows - gamma). Residuals
are Student-t, by iteratively reweighted least squares, so a row that the rest contradict loses its weight.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mlperf_predict.models.ensemble.estimator import Settings
from mlperf_predict.models.networks.network import Network, tansig
from mlperf_predict.models.networks.problem import NetworkProblem, Prior
from mlperf_predict.optim.levenberg_marquardt import Iteration, Stopping, minimise

_NEGLIGIBLE = -30.0  # ln of a term's share; smaller ones would turn into slow subnormal numbers
_LEAST_VARIANCE = 1e-8  # no clock is finer than 0.01%
_SETTLED = 0.93  # a round that leaves more than this share of the noise variance is the last
_FEW_ROWS = 32  # on these it costs little to wait for a network that is nearing an exact law


@dataclass(frozen=True)
class ScalingNetwork(Network):
    """ln(time) = ln(a sum of power laws) + a sum of tanh units, which bend the laws where the data demand it.

    On logarithmic inputs a linear unit is the logarithm of a power law, and its weights are the exponents.
    The first units are these terms. The rest are tanh units, with a head weight each.
    """

    @classmethod
    def of(cls, inputs: int, terms: int, tanh_units: int = 0) -> Self:
        return cls(inputs, terms + tanh_units, tanh_units)

    @property
    def terms(self) -> int:
        return self.units - self.head_weights

    def head(self, z: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        output, shares, bends = self._forward(z, v)
        by_unit = torch.cat(
            [shares / shares.sum(1, keepdim=True), v[:, :, None] * (1 - bends * bends)], dim=1
        )
        return output, by_unit.mT, bends.mT

    def head_output(self, z: Tensor, v: Tensor) -> Tensor:
        return self._forward(z, v)[0]

    def _forward(self, z: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        terms, bends = z.mT[:, : self.terms], tansig(z.mT[:, self.terms :])
        largest = terms.amax(1, keepdim=True)
        shares = (terms - largest).clamp(min=_NEGLIGIBLE).exp()
        output = largest + shares.sum(1, keepdim=True).log() + v[:, None] @ bends
        return output[:, 0], shares, bends


@dataclass(frozen=True)
class Members:
    """A batch of networks in training. Every tensor has one row per network."""

    weights: Tensor
    mean: Tensor  # of the prior
    precision: Tensor
    adaptive: Tensor  # False for a weight whose prior is fixed
    seen: Tensor  # 1 for each row that the network fits, 0 for each that it holds out
    robust_weights: Tensor  # of the rows
    variance: Tensor  # of the noise
    evidence: Tensor  # ln p(rows seen), up to a constant

    @property
    def best(self) -> int:
        return int((self.evidence / self.seen.sum(1)).argmax())

    def __getitem__(self, which: Tensor) -> Self:
        return type(self)(*(getattr(self, field.name)[which] for field in fields(self)))


# Sees each iteration, with each network's squared residuals and the rows that it fits.
Observer = Callable[[Iteration, Tensor, Tensor], None]


@dataclass(frozen=True)
class Trainer:
    network: ScalingNetwork
    inputs: Tensor
    targets: Tensor
    is_rare: Tensor  # marks the rows of labels that have too few for any to be called an outlier
    half_spans: Tensor
    # A group of weights shares a decay, and a gamma prior on it keeps it from running away.
    groups: Tensor  # (P, G): 1 where a weight is in a group
    group_deviation: Tensor  # the size expected of a group's weights; it counts as one imagined weight
    observe: Observer
    settings: Settings

    def train(self, members: Members, rounds: tuple[int, int]) -> Members:
        (least, most), damping = rounds, np.ones(len(members.variance))
        stopping = Stopping(iterations=self.settings.steps_per_round, decrease=1e-4)
        for number in range(1, most + 1):
            problem = self._problem(members)
            watch = partial(self._watch, problem, members.seen)
            solution = minimise(problem, members.weights, stopping, damping=damping, watch=watch)
            # The next round changes the cost anyway, so the damping carries over only in part.
            members, damping = replace(members, weights=solution.x), solution.damping.clip(1e-3, 1e3)
            members, revised = self._reestimate(
                problem, members, exponents=number > 1 or self.network.head_weights > 0
            )
            left = (revised.variance / members.variance).log()
            left = left.mean() if len(self.inputs) > _FEW_ROWS else left.min()
            if number == most or (number >= least and left.exp() > _SETTLED):
                break
            members = revised
        return members

    def reset_robust_weights(self, members: Members) -> Members:
        """Count every row again, so that new weights can explain what had passed for outliers."""
        squares = self._problem(members).residuals(members.weights).square()
        variance = ((squares * members.seen).sum(1) / members.seen.sum(1)).clamp(min=_LEAST_VARIANCE)
        return replace(members, robust_weights=torch.ones_like(members.seen), variance=variance)

    def _problem(self, members: Members) -> NetworkProblem:
        row_weights = members.seen * members.robust_weights / members.variance[:, None]
        prior = Prior(members.mean, members.precision)
        return NetworkProblem(self.network, self.inputs, self.targets, row_weights, prior)

    def _watch(self, problem: NetworkProblem, seen: Tensor, iteration: Iteration, weights: Tensor) -> None:
        self.observe(iteration, problem.known_residuals(weights).square(), seen)

    def _reestimate(
        self, problem: NetworkProblem, members: Members, *, exponents: bool
    ) -> tuple[Members, Members]:
        """The members with their evidence, and the same with noise and priors revised to raise it."""
        freedom = self.settings.degrees_of_freedom
        squares = problem.known_residuals(members.weights).square()
        weight_variance, log_occam_factor = _posterior(problem.gram(members.weights), members.precision)
        weight_squares = (members.weights - members.mean).square()
        rows = members.seen.sum(1)

        by_row = (squares / members.variance[:, None] / freedom).log1p()
        deviance = (freedom + 1) * (members.seen * by_row).sum(1) + rows * members.variance.log()
        evidence = log_occam_factor - (deviance + (members.precision * weight_squares).sum(1)) / 2
        members = replace(members, evidence=evidence.nan_to_num(-torch.inf))

        gamma = (1 - members.precision * weight_variance).clamp(0, 1)
        spare_rows = (rows - gamma.sum(1)).clamp(min=0.5)
        robust = members.robust_weights
        for _ in range(3):
            variance = ((members.seen * robust * squares).sum(1) / spare_rows).clamp(min=_LEAST_VARIANCE)
            robust = (freedom + 1) / (freedom + squares * (rows / spare_rows / variance)[:, None])

        robust = robust.where(~self.is_rare, robust.clamp(min=1))
        precision = self._decay(members, gamma, weight_squares)
        revised = replace(members, robust_weights=robust, variance=variance, precision=precision)
        return members, self._round_exponents(revised, weight_variance) if exponents else revised

    def _decay(self, members: Members, gamma: Tensor, weight_squares: Tensor) -> Tensor:
        determined, size = ((values * members.adaptive) @ self.groups for values in (gamma, weight_squares))
        decay = (determined + 1) / (size + self.group_deviation**2)
        return torch.where(members.adaptive & self.groups.any(1), decay @ self.groups.T, members.precision)

    def _round_exponents(self, members: Members, weight_variance: Tensor) -> Members:
        def exponents(values: Tensor) -> Tensor:
            return self.network.split(values)[0][:, : len(self.half_spans), : self.network.terms]

        unit, mean, precision = self.half_spans[:, None], members.mean.clone(), members.precision.clone()
        new_mean, new_precision = revise_prior(
            exponents(members.weights) / unit,
            exponents(weight_variance) / unit**2,
            exponents(mean) / unit,
            exponents(precision) * unit**2,
            unit.new_tensor(self.settings.exponents),
        )
        exponents(mean).copy_(new_mean * unit)
        exponents(precision).copy_(new_precision / unit**2)
        return replace(members, mean=mean, precision=precision)


def _posterior(gram: Tensor, precision: Tensor) -> tuple[Tensor, Tensor]:
    """Each weight's variance, and ln of the share of the prior's volume that the data leave."""
    root = precision.rsqrt()
    scaled = gram.mul_(root[:, :, None]).mul_(root[:, None])
    # The ridge keeps rounding from making an almost exact fit's matrix indefinite.
    diagonal = scaled.diagonal(dim1=1, dim2=2)
    diagonal.mul_(1 + 1e-12).add_(1)
    factor = torch.linalg.cholesky_ex(scaled).L
    identity = torch.eye(len(factor[0]), dtype=factor.dtype, device=factor.device)
    shrinkage = torch.linalg.solve_triangular(factor, identity, upper=False).square_().sum(1).nan_to_num_(1)
    return shrinkage.clamp_(1e-30, 1) / precision, -factor.diagonal(dim1=1, dim2=2).log().sum(1)


def revise_prior(
    exponent: Tensor, variance: Tensor, mean: Tensor, precision: Tensor, mixture: Tensor
) -> tuple[Tensor, Tensor]:
    """The mean and precision of the Gaussian prior that best stands in for a mixture of Gaussians.

    One step of expectation propagation (Minka 2001): take the present prior out of the fitted exponent and
    its variance, which leaves the cavity distribution; multiply that by the mixture; match the moments.
    """
    cavity_variance = 1 / (1 / variance - precision).clamp(min=1e-3)
    cavity_mean = (exponent / variance - precision * mean) * cavity_variance
    centres, deviations, probabilities = mixture.T

    said, unsure = cavity_mean[..., None], cavity_variance[..., None]
    total = unsure + deviations**2
    posterior = (probabilities.log() - total.log() / 2 - (said - centres) ** 2 / total / 2).softmax(-1)
    means = (said * deviations**2 + centres * unsure) / total
    tilted_mean = (posterior * means).sum(-1)
    variances = deviations**2 * unsure / total + (means - tilted_mean[..., None]) ** 2
    tilted_variance = (posterior * variances).sum(-1)

    precision = (1 / tilted_variance - 1 / cavity_variance).clamp(
        deviations.max() ** -2, deviations.min() ** -2
    )
    return tilted_mean + (tilted_mean - cavity_mean) / (cavity_variance * precision), precision
