"""Least squares for any differentiable torch function, with Jacobians from `torch.func`."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.linalg import vector_norm

from mlperf_predict.errors import UserError
from mlperf_predict.optim.levenberg_marquardt import Stop, Stopping, minimise

_FIRST_DAMPING = 1e-3
_SCALE_MEMORY = 0.5  # a parameter whose slope fades keeps its damping for some iterations
_MOST_REFINEMENTS = 100
_RIGHT_ANGLE = 1e-5  # the cosine between the residuals and a parameter's effect, at a stationary point
_COLLAPSED = 1e-8  # of a parameter's steepest slope so far
_LEAST_PROGRESS = 1e-6  # as a share of the cost, for which it is worth starting afresh once more
_NUDGE = 1e-3  # of a parameter, to compare its slope with what it really does
_NO_GRADIENT = (
    "Compute them from the argument with torch operations alone: NumPy, math, .item(), .detach() and "
    "torch.tensor(...) lose the gradient. Join several with torch.stack or torch.cat."
)
Residuals = Callable[[Tensor], Tensor]

_PROBE = 0.1  # the share of a step at which its curvature is measured
_SHARPEST_BEND = 0.75  # acceleration over velocity, beyond which the linearisation says nothing


@dataclass(frozen=True)
class Fit:
    x: Tensor
    cost: float  # half the sum of the squared residuals
    iterations: int
    converged: bool
    message: str  # why it stopped


class Geodesic:
    """The linearisation of a batch of one. Each parameter is damped by the square of its `scale`.

    Steps come from the Jacobian's SVD, which never squares its condition number and serves every damping.
    Each is then bent to follow the curve of the residuals (Transtrum and Sethna's geodesic acceleration).
    That crosses narrow valleys in far fewer steps, and refuses the leap onto a plateau, where a parameter
    no longer matters and so could never come back.
    """

    def __init__(self, function: Residuals, x: Tensor, jacobian: Tensor, scale: Tensor) -> None:
        self._function, self._jacobian = function, jacobian
        self.x, self.scale, self.residuals = x, scale, function(x)
        self.gradient = (self.residuals @ jacobian)[None]
        self.slopes = vector_norm(jacobian, dim=0)

        # The SVD would raise on NaN. The gradient keeps it, and so stops the loop.
        left, values, right = torch.linalg.svd((jacobian / scale).nan_to_num(0, 0, 0), full_matrices=False)
        resolution = torch.finfo(x.dtype).eps * len(x)
        resolved = values > resolution * values[0]
        self._left, self._values, self._right = left[:, resolved], values[resolved], right[resolved]

        # Norms: of the part of the residuals that a step could remove, and of their rounding error.
        self.removable = float(vector_norm(self.residuals @ self._left))
        self.rounding = resolution * float(vector_norm(jacobian.abs() @ x.abs() + self.residuals.abs()))

    def gauss_newton_step(self) -> Tensor:
        return self._cancel(self.residuals, damping=0.0)

    def step(self, damping: Tensor, which: Tensor) -> tuple[Tensor, Tensor]:
        velocity = self._cancel(self.residuals, damping)
        change = self._jacobian @ velocity
        predicted = -change @ (self.residuals + change / 2)

        off_line = self._function(self.x + _PROBE * velocity) - self.residuals - _PROBE * change
        if vector_norm(off_line) <= self.rounding:
            return velocity[None], predicted[None]
        acceleration = self._cancel(2 * off_line / _PROBE**2, damping)
        gentle = vector_norm(acceleration * self.scale) <= _SHARPEST_BEND * vector_norm(velocity * self.scale)
        return torch.where(gentle, velocity + acceleration / 2, torch.nan)[None], predicted[None]

    def _cancel(self, residuals: Tensor, damping: Tensor | float) -> Tensor:
        lengths = (residuals @ self._left) * self._values / (self._values**2 + damping)
        return -(lengths @ self._right) / self.scale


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
    function.check_slopes(start)
    fit = _descend(function, start, max_iterations)
    function.check_slopes(fit.x)  # at the start, one parameter may have switched another off
    return fit


def _descend(function: "_Function", x: Tensor, limit: int) -> Fit:
    """Starts afresh wherever it stalls on a slope, as the scales learnt on the way may no longer suit."""
    steps, stopping = 0, Stopping(limit, decrease=1e-15, damping=1e32)
    while True:
        rest = replace(stopping, iterations=limit - steps)
        solution = minimise(function, x[None], rest, damping=_FIRST_DAMPING, autograd=True)
        steps, message = steps + solution.iterations.item(), solution.message(0, stopping)
        if solution.stop.item() in (Stop.OUT_OF_ITERATIONS, Stop.NOT_FINITE):
            return Fit(solution.x[0], solution.cost.item(), steps, False, message)
        refined, refinements = _refine(function, solution.x[0], min(_MOST_REFINEMENTS, limit - steps))
        steps, end = steps + refinements, function.afresh_at(refined)
        has_moved = _cost(end.residuals) < (1 - _LEAST_PROGRESS) * _cost(function.residuals(x))
        if end.removable <= _negligible(end) or not has_moved or steps == limit:
            break
        x = end.x
    converged = function.is_stationary(end)
    if not converged:
        message += (
            " This is no smooth minimum: the residuals break off or turn non-finite nearby, or the fit has "
            "stalled on a plateau. Try another start."
        )
    return Fit(end.x, _cost(end.residuals), steps, converged, message)


def _checked_start(x0: Tensor | ArrayLike) -> Tensor:
    start = torch.as_tensor(x0, dtype=torch.float64).detach()
    if start.ndim != 1 or not len(start):
        raise UserError(f"x0 has the shape {tuple(start.shape)}. Give one dimension with at least one value.")
    if not start.isfinite().all():
        raise UserError("x0 holds NaN or infinity. Give a finite starting point.")
    return start


def _cost(residuals: Tensor) -> float:
    return float((residuals @ residuals).detach()) / 2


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
        if first.ndim == 2 and first.shape[0] == first.shape[1] > 1:
            warnings.warn(
                f"The residuals have the shape {tuple(first.shape)}, as when a column (n, 1) is subtracted "
                "from a row (n,) by mistake. If all of them are meant, flatten them.",
                stacklevel=3,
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

    @torch.no_grad()
    def afresh_at(self, x: Tensor) -> Geodesic:
        self._scale = torch.zeros_like(x)
        return self.at(x)

    def is_stationary(self, point: Geodesic) -> bool:
        """Whether each parameter's effect stands at right angles to the residuals, or has faded away.

        But if one has all but faded, and a linear step would still remove much of the residuals though no
        single parameter does, the point lies in a valley too narrow to follow.
        """
        gradient, negligible = point.gradient[0].abs(), _negligible(point)
        in_valley = (gradient < negligible * point.slopes) & (point.slopes < _COLLAPSED * self._steepest)
        if in_valley.any() and point.removable > negligible:
            return False
        return bool((gradient <= negligible * self._steepest).all())

    @torch.no_grad()
    def check_slopes(self, x: Tensor) -> None:
        """Refuses residuals that move with a parameter, both ways, quite unlike their derivative."""
        nudges = _NUDGE * torch.where(x == 0, 1, x) * torch.linspace(1, 2, len(x)).to(x)
        here, jacobian = self.residuals(x), self._jacobian(x)
        bend = vector_norm((self._jacobian(x + nudges) - jacobian) * nudges, dim=0)
        rounding = 1e-6 * vector_norm(here.abs() + jacobian.abs() @ x.abs())  # some of it may be float32

        def is_wrong(place: int, nudge: Tensor) -> bool:
            change = self.residuals(x + nudge * (torch.arange(len(x)).to(x) == place)) - here
            allowed = vector_norm(change) / 10 + 100 * bend[place] + rounding * jacobian[:, place].any()
            return bool(vector_norm(change - nudge * jacobian[:, place]) > allowed)

        for place, nudge in enumerate(nudges):
            if is_wrong(place, nudge) and is_wrong(place, -nudge):
                raise UserError(
                    f"The residuals depend on x[{place}] in a way that torch cannot see. {_NO_GRADIENT}"
                )

    def _jacobian(self, x: Tensor) -> Tensor:
        # Forward mode takes a pass for each parameter, reverse mode one for each residual.
        differentiate = torch.func.jacfwd if self._count > len(x) else torch.func.jacrev
        with suppress(RuntimeError):  # an operation that only plain autograd knows, such as a user's Function
            return differentiate(self.residuals)(x)
        try:
            return torch.autograd.functional.jacobian(self.residuals, x)
        except RuntimeError as error:
            raise UserError(f"torch cannot differentiate the residuals ({error}). {_NO_GRADIENT}") from error


def _negligible(point: Geodesic) -> float:
    return _RIGHT_ANGLE * float(vector_norm(point.residuals)) + point.rounding


@torch.no_grad()
def _refine(function: _Function, x: Tensor, limit: int) -> tuple[Tensor, int]:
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
            return here.x, steps
        there = function.at(x)
        if not (there.gradient.isfinite().all() and there.removable < here.removable):
            return here.x, steps
        here = there
    return here.x, limit
