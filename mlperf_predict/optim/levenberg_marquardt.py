"""One Levenberg-Marquardt loop, for a batch of independent problems.

Each problem has its own damping and stops in its own time. Weights and matrices stay on their
device. The few numbers that steer a problem are kept in NumPy, whose small operations cost far less,
and cross over for the whole batch at once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from mlperf_predict.optim.linearisation import Linearisation

_WELL_PREDICTED = 0.25
_LEAST_DAMPING = 1e-32  # a damping of zero could never grow again
_ROUNDING = np.finfo(float).eps


class GainRatio:
    """Nielsen's damping rule: trust the linearisation as far as it has just proved right.

    Both methods give a factor on the damping.
    """

    def after_success(self, gain: np.ndarray) -> np.ndarray:
        """`gain` is the fall in cost over the fall that the linearisation predicted."""
        return np.maximum(1 - (2 * np.minimum(gain, 1) - 1) ** 3, 1 / 3)

    def after_failure(self, failures: int) -> float:
        """`failures` counts the rejected steps of this iteration, from 1."""
        return 2.0**failures


@dataclass(frozen=True)
class FixedFactors:
    """Marquardt's damping rule, which MATLAB's trainlm follows. It wastes more steps."""

    decrease: float = 0.1
    increase: float = 10.0

    def after_success(self, gain: np.ndarray) -> float:
        return self.decrease

    def after_failure(self, failures: int) -> float:
        return self.increase


DampingRule = GainRatio | FixedFactors


class Stop(IntEnum):
    """An integer, so that a batch keeps its reasons in one array."""

    RUNNING = 0
    SMALL_GRADIENT = 1
    SMALL_DECREASE = 2
    NO_BETTER_STEP = 3
    OUT_OF_ITERATIONS = 4
    NOT_FINITE = 5
    CALLED_OFF = 6


@dataclass(frozen=True)
class Stopping:
    iterations: int = 1000
    gradient: float = 0.0  # on the gradient's Euclidean norm
    decrease: float = 1e-10  # on the share of the cost that one well-predicted step removes
    damping: float = 1e20  # the search for a better step gives up above this


class Problem(Protocol):
    """`x` has a row for each of `members`, which are positions in the batch."""

    def cost(self, x: Tensor, members: Tensor) -> Tensor:
        """Half the sum of the squared residuals."""

    def linearise(self, x: Tensor, members: Tensor) -> Linearisation: ...


@dataclass(frozen=True)
class Iteration:
    """Each tensor has a value for each problem; one that has stopped keeps its last."""

    number: int
    cost: Tensor
    damping: Tensor
    gradient_norm: Tensor  # where the step began


# Sees each iteration and the weights after it. May return a mask of the problems to call off.
Watcher = Callable[[Iteration, Tensor], Tensor | None]


class Solution:
    """A row or a value for each problem, as far as the descent has come."""

    def __init__(self, x: Tensor, cost: np.ndarray, damping: np.ndarray | float) -> None:
        self.x, self.cost = x, cost
        self.damping = np.full(len(x), damping, dtype=float)  # pass it back to `minimise` to go on
        self.iterations = np.zeros(len(x), dtype=int)  # accepted steps
        self.stop = np.where(np.isfinite(cost), Stop.RUNNING, Stop.NOT_FINITE)
        # Of the last iteration. The decrease is a share of the cost; the gain is it over the predicted one.
        self.gradient_norm, self.decrease, self.gain = np.full((3, len(x)), np.nan)

    def judge(self, stopping: Stopping) -> np.ndarray:
        """Each problem's `Stop` after an iteration. Later tests overrule earlier ones."""
        stop = np.full(len(self.x), Stop.RUNNING)
        stop[(self.decrease < stopping.decrease) & (self.gain > _WELL_PREDICTED)] = Stop.SMALL_DECREASE
        stop[self.decrease == 0] = Stop.NO_BETTER_STEP
        stop[self.gradient_norm <= stopping.gradient] = Stop.SMALL_GRADIENT
        stop[~np.isfinite(self.gradient_norm)] = Stop.NOT_FINITE
        return stop

    def message(self, member: int, stopping: Stopping) -> str:
        norm, decrease = self.gradient_norm[member], self.decrease[member]
        return {
            Stop.SMALL_GRADIENT: f"The gradient's norm is {norm:.2g}, at most {stopping.gradient:g}.",
            Stop.SMALL_DECREASE: f"The cost fell by {decrease:.2g} of itself, under {stopping.decrease:g}.",
            Stop.NO_BETTER_STEP: f"No step lowers the cost; the gradient's norm is {norm:.2g}.",
            Stop.OUT_OF_ITERATIONS: f"The cost was still falling after {stopping.iterations} iterations.",
            Stop.NOT_FINITE: "The residuals or their derivatives are not finite at the point reached.",
            Stop.CALLED_OFF: "The caller ended the fit.",
        }[self.stop[member]]


@torch.no_grad()
def minimise(
    problem: Problem,
    x0: Tensor,
    stopping: Stopping,
    *,
    damping: np.ndarray | float = 1e-3,
    rule: DampingRule | None = None,
    watch: Watcher | None = None,
    autograd: bool = False,
) -> Solution:
    """Descend from each row of `x0`. Only a step that lowers the cost is ever kept.

    Steps run in inference mode, where each torch call costs less, unless the problem needs `autograd`.
    """
    mode = torch.no_grad if autograd else torch.inference_mode
    x = x0.to(torch.float64, copy=True)
    now = Solution(x, _host(problem.cost(x, torch.arange(len(x), device=x.device))), damping)
    for number in range(1, stopping.iterations + 1):
        if not len(members := np.flatnonzero(now.stop == Stop.RUNNING)):
            break
        with mode():
            _iterate(problem, members, now, rule or GainRatio(), stopping)
        now.iterations[members] += now.decrease[members] > 0
        now.stop[members] = now.judge(stopping)[members]

        figures = _beside(x, np.array([now.cost, now.damping, now.gradient_norm]))
        if watch and (called_off := watch(Iteration(number, *figures.unbind()), x)) is not None:
            now.stop[_host(called_off) & (now.stop == Stop.RUNNING)] = Stop.CALLED_OFF

    now.stop[now.stop == Stop.RUNNING] = Stop.OUT_OF_ITERATIONS
    return now


def _iterate(
    problem: Problem, members: np.ndarray, now: Solution, rule: DampingRule, stopping: Stopping
) -> None:
    """Linearise, then raise each damping until its step lowers the cost. Updates `now`."""
    x, batch = now.x, _beside(now.x, members)
    linear = problem.linearise(x.index_select(0, batch), batch)
    now.gradient_norm[members] = steepness = _host(torch.linalg.vector_norm(linear.gradient, dim=1))
    now.decrease[members] = 0
    pending = np.flatnonzero(np.isfinite(steepness) & (steepness > stopping.gradient))
    damping, failures = now.damping[members[pending]], 0

    while len(pending):
        trying = members[pending]
        batch = _beside(x, trying)
        step, promise = linear.step(_beside(x, damping), _beside(x, pending))
        trial = x.index_select(0, batch).add_(step)
        cost, predicted = _host(problem.cost(trial, batch)), _host(promise)
        before = now.cost[trying]
        better = (cost < before) & np.isfinite(predicted)

        moved, fall = trying[better], before[better] - cost[better]
        x.index_copy_(0, _beside(x, moved), trial.index_select(0, _beside(x, np.flatnonzero(better))))
        now.cost[moved], now.decrease[moved] = cost[better], fall / before[better]
        now.gain[moved] = fall / np.maximum(predicted[better], fall * _ROUNDING)
        now.damping[moved] = np.maximum(damping[better] * rule.after_success(now.gain[moved]), _LEAST_DAMPING)
        if better.all():
            return

        failures += 1
        damping = np.maximum(damping * rule.after_failure(failures), _LEAST_DAMPING)
        hopeless = (damping > stopping.damping) | (np.abs(predicted) <= _ROUNDING * before)
        again = ~(better | hopeless)
        pending, damping = pending[again], damping[again]


def _host(values: Tensor) -> np.ndarray:
    return values.cpu().numpy()


def _beside(x: Tensor, values: np.ndarray) -> Tensor:
    return torch.from_numpy(values).to(x.device)
