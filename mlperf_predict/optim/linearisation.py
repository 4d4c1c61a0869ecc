"""A batch of problems linearised at one point each, ready to be solved for any damping.

With Jacobian J, gradient g and the precisions A of a Gaussian prior, the step solves
(J'J + A + damping I) step = -g. A system that cannot be solved gives a step of NaN.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor


class Linearisation(Protocol):
    @property
    def gradient(self) -> Tensor:
        """(B, P)"""

    def step(self, damping: Tensor, which: Tensor) -> tuple[Tensor, Tensor]:
        """For the problems at the positions `which`: the step, and the fall in cost that it predicts."""


@dataclass(frozen=True)
class NormalEquations:
    """Factorises a P x P matrix."""

    gram: Tensor  # J'J, (B, P, P)
    gradient: Tensor
    precision: Tensor  # (B, P)

    def step(self, damping: Tensor, which: Tensor) -> tuple[Tensor, Tensor]:
        gradient = self.gradient[which]
        damped = self.gram.index_select(0, which)
        damped.diagonal(dim1=1, dim2=2).add_(self.precision[which] + damping[:, None])
        step = -_solve_positive_definite(damped, gradient)
        return step, _predicted_decrease(step, gradient, damping)


@dataclass(frozen=True)
class RowEquations:
    """Factorises an n x n matrix, which is cheaper where there are fewer rows than weights.

    With D = A + damping I and the prior's gradient p, the step is -D^-1 (p + J'u), where u, the
    residuals that it will leave, solves (I + J D^-1 J') u = r - J D^-1 p.
    """

    jacobian: Tensor  # (B, n, P)
    residuals: Tensor
    pull: Tensor  # p
    precision: Tensor

    @cached_property
    def gradient(self) -> Tensor:
        return (self.residuals[:, None] @ self.jacobian)[:, 0] + self.pull

    def step(self, damping: Tensor, which: Tensor) -> tuple[Tensor, Tensor]:
        root = (self.precision[which] + damping[:, None]).rsqrt()
        columns = self.jacobian.mT.index_select(0, which).mul_(root[:, :, None])
        pull = self.pull[which] * root
        kernel = columns.mT @ columns
        kernel.diagonal(dim1=1, dim2=2).add_(1)
        left = _solve_positive_definite(kernel, self.residuals[which] - (pull[:, None] @ columns)[:, 0])
        step = -root * (pull + (left[:, None] @ columns.mT)[:, 0])
        return step, _predicted_decrease(step, self.gradient[which], damping)


def _solve_positive_definite(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Overwrites `matrices`, which are symmetric: their transposes are in the order that LAPACK wants."""
    failed = torch.empty(len(matrices), dtype=torch.int32, device=matrices.device)
    lower, _ = torch.linalg.cholesky_ex(matrices.mT, out=(matrices.mT, failed))
    halfway = torch.linalg.solve_triangular(lower, vectors[:, :, None], upper=False)
    solution = torch.linalg.solve_triangular(lower.mT, halfway, upper=True)[:, :, 0]
    return solution.masked_fill_(failed[:, None] != 0, torch.nan)


def _predicted_decrease(step: Tensor, gradient: Tensor, damping: Tensor) -> Tensor:
    return (step * (damping[:, None] * step - gradient)).sum(1) / 2
