"""A batch of problems linearised at one point each, ready to be solved for any damping.

With Jacobian J, gradient g and the precisions A of a Gaussian prior, the step solves
(J'J + A + damping I) step = -g. A system that cannot be solved gives a step of NaN.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from scipy.linalg import get_lapack_funcs
from torch import Tensor

_MOST_BLUR = 0.1  # what rounding in J'J may add to a step's predicted decrease, as a share of it
# The sizes that SciPy solves. Below them a call for each system costs more than it saves. Above them
# its BLAS starts threads, which would compete with torch's.
_ONE_BY_ONE = {torch.float32: range(48, 256), torch.float64: range(48, 128)}


class Linearisation(Protocol):
    @property
    def gradient(self) -> Tensor:
        """(B, P)"""

    def step(self, damping: Tensor, which: Tensor) -> tuple[Tensor, Tensor]:
        """For the problems at the positions `which`: the step, and the fall in cost that it predicts."""


@dataclass(frozen=True)
class NormalEquations:
    """Factorises a P x P matrix, in that matrix's own precision."""

    gram: Tensor  # J'J, (B, P, P)
    gradient: Tensor
    precision: Tensor  # (B, P)

    def step(self, damping: Tensor, which: Tensor) -> tuple[Tensor, Tensor]:
        gradient, damped = self.gradient.index_select(0, which), self.gram.index_select(0, which)
        damped.diagonal(dim1=1, dim2=2).add_(self.precision.index_select(0, which).add_(damping.unsqueeze(1)))
        step = _solve_positive_definite(damped, gradient.to(damped.dtype)).neg_().to(gradient.dtype)
        return step, _predicted_decrease(step, gradient, damping)


class RoughThenExact:
    """Takes its steps from a float32 J'J until rounding starts to shape one, and then from the exact one.

    The slopes only aim the step. The residuals, the cost that judges it and the weights are float64.
    """

    def __init__(self, rough: NormalEquations, make_exact: Callable[[], Linearisation]) -> None:
        self.gradient = rough.gradient
        self._rough, self._make_exact = rough, make_exact
        self._rounding = rough.gram.diagonal(dim1=1, dim2=2) * torch.finfo(rough.gram.dtype).eps
        self._exact: Linearisation | None = None

    def step(self, damping: Tensor, which: Tensor) -> tuple[Tensor, Tensor]:
        if self._exact is None:
            step, predicted = self._rough.step(damping, which)
            blur = (step * step).mul_(self._rounding.index_select(0, which)).sum(1)
            if (blur < _MOST_BLUR * predicted).all():  # false for NaN too
                return step, predicted
            self._exact = self._make_exact()
        return self._exact.step(damping, which)


@dataclass(frozen=True)
class RowEquations:
    """Factorises an n x n matrix, which is cheaper where there are fewer rows than weights.

    With D = A + damping I and the prior's gradient p, the step is -D^-1 (p + J'u), where u, the
    residuals that it will leave, solves (I + J D^-1 J') u = r - J D^-1 p.
    """

    jacobian: Tensor  # (B, n, P)
    residuals: Tensor
    prior_gradient: Tensor  # p
    precision: Tensor

    @cached_property
    def gradient(self) -> Tensor:
        return (self.residuals[:, None] @ self.jacobian)[:, 0] + self.prior_gradient

    def step(self, damping: Tensor, which: Tensor) -> tuple[Tensor, Tensor]:
        root = (self.precision[which] + damping[:, None]).rsqrt()
        columns = self.jacobian.mT.index_select(0, which).mul_(root[:, :, None])
        scaled = self.prior_gradient[which] * root
        kernel = columns.mT @ columns
        kernel.diagonal(dim1=1, dim2=2).add_(1)
        left = _solve_positive_definite(kernel, self.residuals[which] - (scaled[:, None] @ columns)[:, 0])
        step = -root * (scaled + (left[:, None] @ columns.mT)[:, 0])
        return step, _predicted_decrease(step, self.gradient[which], damping)


def _solve_positive_definite(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Overwrites `matrices` with their factors. Their transposes are in LAPACK's order already."""
    if matrices.is_cpu and matrices.shape[1] in _ONE_BY_ONE[matrices.dtype]:
        return torch.from_numpy(_solve_one_by_one(matrices.numpy().mT, vectors.numpy()))
    failed = matrices.new_empty(len(matrices), dtype=torch.int32)
    torch.linalg.cholesky_ex(matrices.mT, upper=True, out=(matrices.mT, failed))
    # Solving from the left and then from the right reads the factor in memory order both times.
    halfway = torch.linalg.solve_triangular(matrices, vectors.unsqueeze(2), upper=False)
    solution = torch.linalg.solve_triangular(matrices, halfway.mT, upper=False, left=False).squeeze(1)
    return solution.masked_fill_(failed.bool().unsqueeze(1), torch.nan)


def _solve_one_by_one(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """SciPy's LAPACK factorises and solves in one call, in two thirds of the time that torch takes."""
    solve = get_lapack_funcs("posv", dtype=matrices.dtype)
    solutions = np.empty_like(vectors)
    for matrix, vector, solution in zip(matrices, vectors, solutions, strict=True):
        _, found, failed = solve(matrix, vector, lower=True, overwrite_a=True)
        solution[:] = np.nan if failed else found
    return solutions


def _predicted_decrease(step: Tensor, gradient: Tensor, damping: Tensor) -> Tensor:
    return (damping.unsqueeze(1) * step).sub_(gradient).mul_(step).sum(1).mul_(0.5)
