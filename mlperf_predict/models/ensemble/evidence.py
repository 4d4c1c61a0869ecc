"""Training without tuning: a few steps of the optimiser, then new noise levels and priors, and again.

Weight decay follows the evidence (MacKay 1992), a strength for each group of weights. Residuals are
Student-t, so a row that the rest contradict loses its weight.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from mlperf_predict.models.ensemble.exponents import revise_prior
from mlperf_predict.models.ensemble.scaling_network import ScalingNetwork
from mlperf_predict.models.networks.network_problem import NetworkProblem, Prior
from mlperf_predict.optim.levenberg_marquardt import Iteration, minimise
from mlperf_predict.optim.stopping import Stopping

FREEDOM = 4.0  # of the Student-t residuals
ROUND = Stopping(iterations=4, decrease=1e-4)
_LEAST_VARIANCE = 1e-8
_FEW_ROWS = 32
_SETTLED = 0.93  # a round that leaves more than this share of the noise variance is the last


class Rounds(NamedTuple):
    """Between the two, training goes on for as long as the noise keeps falling."""

    least: int
    most: int


@dataclass(frozen=True)
class Members:
    """A batch of networks in training. Every tensor has a row a network."""

    weights: Tensor
    mean: Tensor  # of the prior
    precision: Tensor
    adaptive: Tensor  # False for a weight whose prior is fixed
    seen: Tensor  # 1 for each row that the network fits, 0 for each that it holds out
    trust: Tensor  # each row's Student-t weight
    variance: Tensor  # of the noise
    evidence: Tensor  # ln p(rows seen), up to a constant

    @property
    def best(self) -> int:
        return int((self.evidence / self.seen.sum(1)).argmax())

    def __getitem__(self, which: Tensor) -> Self:
        return type(self)(*(getattr(self, field.name)[which] for field in fields(self)))


@dataclass(frozen=True)
class Groups:
    """Weights that share a decay, and a Gamma prior on it that keeps it from running away."""

    membership: Tensor  # (P, G)
    typical: Tensor  # the size expected of a group's weights
    confidence: Tensor  # as so many imagined weights of that size


# Sees each iteration, with each network's squared residuals and the rows that it fits.
Observer = Callable[[Iteration, Tensor, Tensor], None]


@dataclass(frozen=True)
class Trainer:
    network: ScalingNetwork
    inputs: Tensor
    targets: Tensor
    half_spans: Tensor
    groups: Groups
    observe: Observer

    def train(self, members: Members, rounds: Rounds) -> Members:
        damping = torch.ones_like(members.variance)
        for number in range(1, rounds.most + 1):
            members, damping = self._descend(members, damping)
            members, revised = self._weigh(members, snap=number > 1 or self.network.head_weights > 0)
            left = (revised.variance / members.variance).log()
            # On few rows it costs little to wait for every network, one of which may be nearing an exact law.
            settled = (left.mean() if len(self.inputs) > _FEW_ROWS else left.min()).exp() > _SETTLED
            if number == rounds.most or (number >= rounds.least and settled):
                break
            members = revised
        return members

    def reopen(self, members: Members) -> Members:
        """Count every row again, so that new weights can explain what had passed for outliers."""
        squares = self._problem(members).residuals(members.weights).square()
        variance = ((squares * members.seen).sum(1) / members.seen.sum(1)).clamp(min=_LEAST_VARIANCE)
        return replace(members, trust=torch.ones_like(members.trust), variance=variance)

    def _problem(self, members: Members) -> NetworkProblem:
        row_weights = members.seen * members.trust / members.variance[:, None]
        prior = Prior(members.mean, members.precision)
        return NetworkProblem(self.network, self.inputs, self.targets, row_weights, prior)

    def _descend(self, members: Members, damping: Tensor) -> tuple[Members, Tensor]:
        problem = self._problem(members)

        def watch(iteration: Iteration, weights: Tensor) -> None:
            self.observe(iteration, problem.residuals(weights).square_(), members.seen)

        solution = minimise(problem, members.weights, ROUND, damping=damping, watch=watch)
        return replace(members, weights=solution.x), solution.damping.clamp(1e-3, 1e3)

    def _weigh(self, members: Members, *, snap: bool) -> tuple[Members, Members]:
        """The members with their evidence, and the same with noise and priors revised to raise it."""
        problem = self._problem(members)
        squares = problem.residuals(members.weights).square_()
        uncertainty, log_volume = _posterior(problem.gram(members.weights), members.precision)
        strays = (members.weights - members.mean).square()
        rows = members.seen.sum(1)

        by_row = (squares / members.variance[:, None] / FREEDOM).log1p()
        misfit = (FREEDOM + 1) * (members.seen * by_row).sum(1)
        surprise = misfit + rows * members.variance.log() + (members.precision * strays).sum(1)
        members = replace(members, evidence=(log_volume - surprise / 2).nan_to_num(-torch.inf))

        determined = (1 - members.precision * uncertainty).clamp(0, 1)
        spare_rows = (rows - determined.sum(1)).clamp(min=0.5)
        trust = members.trust
        for _ in range(3):
            variance = ((members.seen * trust * squares).sum(1) / spare_rows).clamp(min=_LEAST_VARIANCE)
            trust = (FREEDOM + 1) / (FREEDOM + squares * (rows / spare_rows / variance)[:, None])

        precision = self._decay(members, determined, strays)
        revised = replace(members, trust=trust, variance=variance, precision=precision)
        return members, self._snap(revised, uncertainty) if snap else revised

    def _decay(self, members: Members, determined: Tensor, strays: Tensor) -> Tensor:
        groups = self.groups
        decay = ((determined * members.adaptive) @ groups.membership + groups.confidence) / (
            (strays * members.adaptive) @ groups.membership + groups.confidence * groups.typical**2
        )
        grouped = members.adaptive & groups.membership.any(1)
        return torch.where(grouped, decay @ groups.membership.T, members.precision)

    def _snap(self, members: Members, uncertainty: Tensor) -> Members:
        """Draw the exponents toward round numbers, as far as the data allow."""

        def exponents(values: Tensor) -> Tensor:
            return self.network.split(values)[0][:, : len(self.half_spans), : self.network.terms]

        unit, mean, precision = self.half_spans[:, None], members.mean.clone(), members.precision.clone()
        new_mean, new_precision = revise_prior(
            exponents(members.weights) / unit,
            exponents(uncertainty) / unit**2,
            exponents(mean) / unit,
            exponents(precision) * unit**2,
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
