"""One Levenberg-Marquardt loop, for a batch of independent problems.

Each problem has its own damping and stops in its own time. The host looks at the batch
once for each round of trial steps, to learn who is left, and never at a single problem.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from mlperf_predict.optim.damping import DampingRule, GainRatio
from mlperf_predict.optim.linearisation import Linearisation
from mlperf_predict.optim.stopping import Stop, Stopping

_LEAST_DAMPING = 1e-32  # a damping of zero could never grow again
_ROUNDING = torch.finfo(torch.float64).eps
_WELL_PREDICTED = 0.25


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


@dataclass(frozen=True)
class Solution:
    x: Tensor
    cost: Tensor
    damping: Tensor  # as the last accepted step left it: pass it back to `minimise` to go on
    iterations: Tensor  # accepted steps
    stop: Tensor  # `Stop` values
    gradient_norm: Tensor
    decrease: Tensor  # the share of the cost that the last iteration removed
    stopping: Stopping
    history: list[Iteration]

    def message(self, member: int) -> str:
        return self.stopping.explain(
            Stop(int(self.stop[member])),
            gradient_norm=float(self.gradient_norm[member]),
            decrease=float(self.decrease[member]),
        )


# Sees each iteration and the weights after it. May return a mask of the problems to call off.
Watcher = Callable[[Iteration, Tensor], Tensor | None]


class _Point(NamedTuple):
    x: Tensor
    cost: Tensor
    damping: Tensor


@torch.no_grad()
def minimise(
    problem: Problem,
    x0: Tensor,
    stopping: Stopping,
    *,
    damping: Tensor | float = 1e-3,
    rule: DampingRule | None = None,
    watch: Watcher | None = None,
) -> Solution:
    """Descend from each row of `x0`. Only a step that lowers the cost is ever kept."""
    rule = rule or GainRatio()
    x = x0.to(torch.float64, copy=True)
    cost = problem.cost(x, torch.arange(len(x), device=x.device))
    damping = torch.zeros_like(cost) + damping
    gradient_norm, decrease = torch.full_like(cost, torch.nan), torch.zeros_like(cost)
    stop = torch.where(cost.isfinite(), Stop.RUNNING, Stop.NOT_FINITE)
    iterations = torch.zeros_like(stop)
    history: list[Iteration] = []

    while len(history) < stopping.iterations and len(members := (stop == Stop.RUNNING).nonzero()[:, 0]):
        here = _Point(x[members], cost[members], damping[members])
        linear = problem.linearise(here.x, members)
        steepness = torch.linalg.vector_norm(linear.gradient, dim=1)
        there, gain = _search(problem, members, linear, steepness, here, rule, stopping)

        x[members], cost[members], damping[members] = there
        gradient_norm[members] = steepness
        decrease[members] = (here.cost - there.cost) / here.cost
        iterations[members] += there.cost < here.cost
        stop[members] = _judge(stopping, steepness, decrease[members], gain)

        history.append(Iteration(len(history) + 1, cost.clone(), damping.clone(), gradient_norm.clone()))
        if watch and (called_off := watch(history[-1], x)) is not None:
            stop.masked_fill_(called_off & (stop == Stop.RUNNING), Stop.CALLED_OFF)

    stop.masked_fill_(stop == Stop.RUNNING, Stop.OUT_OF_ITERATIONS)
    return Solution(x, cost, damping, iterations, stop, gradient_norm, decrease, stopping, history)


def _search(
    problem: Problem,
    members: Tensor,
    linear: Linearisation,
    steepness: Tensor,
    here: _Point,
    rule: DampingRule,
    stopping: Stopping,
) -> tuple[_Point, Tensor]:
    """Raise each damping until its step lowers the cost. A problem with no such step stays where it is."""
    there = _Point(*(value.clone() for value in here))
    gains = torch.zeros_like(here.cost)
    pending = (steepness.isfinite() & (steepness > stopping.gradient)).nonzero()[:, 0]
    damping = here.damping[pending]

    for attempt in count(1):
        if not len(pending):
            break
        step, predicted = linear.step(damping, pending)
        x, old_cost = here.x[pending] + step, here.cost[pending]
        cost = problem.cost(x, members[pending])
        gain = (old_cost - cost) / predicted
        better = (cost < old_cost) & predicted.isfinite()

        accepted = better.nonzero()[:, 0]
        moved = pending[accepted]
        there.x[moved], there.cost[moved], gains[moved] = x[accepted], cost[accepted], gain[accepted]
        there.damping[moved] = (damping * rule.after_success(gain)).clamp(min=_LEAST_DAMPING)[accepted]

        damping = damping * rule.after_failure(attempt)
        hopeless = (damping > stopping.damping) | (predicted.abs() <= _ROUNDING * old_cost)
        again = (~(better | hopeless)).nonzero()[:, 0]
        pending, damping = pending[again], damping[again]
    return there, gains


def _judge(stopping: Stopping, steepness: Tensor, decrease: Tensor, gain: Tensor) -> Tensor:
    """Later tests overrule earlier ones."""
    settled = (decrease < stopping.decrease) & (gain > _WELL_PREDICTED)
    stop = torch.where(settled, Stop.SMALL_DECREASE, Stop.RUNNING)
    stop.masked_fill_(decrease == 0, Stop.NO_BETTER_STEP)
    stop.masked_fill_(steepness <= stopping.gradient, Stop.SMALL_GRADIENT)
    return stop.masked_fill_(~steepness.isfinite(), Stop.NOT_FINITE)
