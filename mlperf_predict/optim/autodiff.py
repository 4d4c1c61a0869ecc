"""Least squares for any differentiable torch function, with Jacobians from `torch.func`."""

from dataclasses import dataclass

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.linalg import vector_norm

from mlperf_predict.errors import UserError
from mlperf_predict.optim.geodesic import Geodesic, Residuals
from mlperf_predict.optim.levenberg_marquardt import minimise
from mlperf_predict.optim.stopping import Stop, Stopping

_FIRST_DAMPING = 1e-3
_SCALE_MEMORY = 0.5  # a parameter whose slope fades keeps its damping for some iterations
_MOST_REFINEMENTS = 100


@dataclass(frozen=True)
class Fit:
    x: Tensor
    cost: float  # half the sum of the squared residuals
    iterations: int
    converged: bool
    message: str  # why it stopped


def least_squares(residuals: Residuals, x0: Tensor | ArrayLike, *, max_iterations: int = 5000) -> Fit:
    """Minimise the sum of the squares of `residuals(x)`, starting from `x0`.

    `residuals` is given a 1-D float64 tensor. Wherever it returns NaN or infinity, a shorter step is tried.

    >>> least_squares(lambda x: x**2 - 4, [1.0]).x
    tensor([2.], dtype=torch.float64)
    """
    if max_iterations < 1:
        raise UserError(f"max_iterations is {max_iterations}. It must be at least 1.")
    start = _checked_start(x0)
    function = _Function(residuals, start)
    stopping = Stopping(max_iterations, decrease=1e-15, damping=1e32)
    solution = minimise(function, start[None], stopping, damping=_FIRST_DAMPING, autograd=True)
    x, iterations, message = solution.x[0], int(solution.iterations), solution.message(0)

    if int(solution.stop) in (Stop.OUT_OF_ITERATIONS, Stop.NOT_FINITE):
        return Fit(x, float(solution.cost), iterations, False, message)
    end, refinements = _refine(function, x, min(_MOST_REFINEMENTS, max_iterations - iterations))
    converged = function.is_stationary(end)
    if not converged:
        message += " This is no smooth minimum: the residuals break off or turn non-finite nearby."
    return Fit(end.x, _cost(end.residuals), iterations + refinements, converged, message)


def _checked_start(x0: Tensor | ArrayLike) -> Tensor:
    start = torch.as_tensor(x0, dtype=torch.float64).detach()
    if start.ndim != 1 or not len(start):
        raise UserError(f"x0 has the shape {tuple(start.shape)}. Give one dimension with at least one value.")
    if not start.isfinite().all():
        raise UserError("x0 holds NaN or infinity. Give a finite starting point.")
    return start


def _cost(residuals: Tensor) -> float:
    return float(residuals @ residuals) / 2


class _Function:
    """A residual function as a batch of one problem."""

    def __init__(self, residuals: Residuals, start: Tensor) -> None:
        with torch.no_grad():
            first = residuals(start)
        if not isinstance(first, Tensor) or not first.numel() or not first.is_floating_point():
            raise UserError(
                "The residual function must return one real, non-empty tensor, computed from its argument "
                "with torch operations. Join several with torch.stack or torch.cat."
            )
        self._given, self._count = residuals, first.numel()
        self._scale = self._steepest = torch.zeros_like(start)
        self.first_cost = _cost(first.flatten().double())

    def residuals(self, x: Tensor) -> Tensor:
        return self._given(x).flatten().double()

    def cost(self, x: Tensor, members: Tensor) -> Tensor:
        return x.new_tensor([_cost(self.residuals(x[0])) if x.isfinite().all() else torch.nan])

    def linearise(self, x: Tensor, members: Tensor) -> Geodesic:
        return self.at(x[0])

    def at(self, x: Tensor) -> Geodesic:
        jacobian = self._jacobian(x)
        self._scale = torch.maximum(vector_norm(jacobian, dim=0), _SCALE_MEMORY * self._scale)
        self._steepest = torch.maximum(self._steepest, self._scale)
        return Geodesic(self.residuals, x, jacobian, torch.where(self._scale > 0, self._scale, 1))

    def is_stationary(self, point: Geodesic) -> bool:
        """Whether the residuals have vanished, or stand at right angles to each parameter's effect."""
        allowed = 1e-5 * vector_norm(point.residuals) + point.rounding
        level = (point.gradient.abs() <= allowed * self._steepest).all()
        return bool(level) or _cost(point.residuals) <= 1e-20 * self.first_cost

    def _jacobian(self, x: Tensor) -> Tensor:
        # Forward mode takes a pass for each parameter, reverse mode one for each residual.
        differentiate = torch.func.jacfwd if self._count > len(x) else torch.func.jacrev
        try:
            return differentiate(self.residuals)(x)
        except RuntimeError:  # an operation that only plain autograd knows, such as a user's own Function
            return torch.autograd.functional.jacobian(self.residuals, x)


@torch.no_grad()
def _refine(function: _Function, x: Tensor, limit: int) -> tuple[Geodesic, int]:
    """Win the second half of the digits.

    Near a minimum the cost is flat to rounding, so it can judge x only to about 8 digits. The part of the
    residuals that a step could remove still can: take Gauss-Newton steps for as long as that shrinks.
    """
    here = function.at(x)
    rounding = here.rounding * float(vector_norm(here.residuals))
    ceiling = min(_cost(here.residuals) + rounding, function.first_cost)
    for steps in range(limit):
        x = here.x + here.gauss_newton_step()
        if not _cost(function.residuals(x)) <= ceiling:
            return here, steps
        there = function.at(x)
        if not (there.gradient.isfinite().all() and there.removable < here.removable):
            return here, steps
        here = there
    return here, limit
