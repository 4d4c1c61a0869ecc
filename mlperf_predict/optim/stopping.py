"""When a fit ends, and how it says why."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

_WELL_PREDICTED = 0.25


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

    def judge(self, gradient_norm: np.ndarray, decrease: np.ndarray, gain: np.ndarray) -> np.ndarray:
        """Each problem's `Stop` after an iteration. Later tests overrule earlier ones."""
        stop = np.full(len(gain), Stop.RUNNING)
        stop[(decrease < self.decrease) & (gain > _WELL_PREDICTED)] = Stop.SMALL_DECREASE
        stop[decrease == 0] = Stop.NO_BETTER_STEP
        stop[gradient_norm <= self.gradient] = Stop.SMALL_GRADIENT
        stop[~np.isfinite(gradient_norm)] = Stop.NOT_FINITE
        return stop

    def explain(self, stop: Stop, *, gradient_norm: float, decrease: float) -> str:
        return {
            Stop.SMALL_GRADIENT: f"The gradient's norm is {gradient_norm:.2g}, at most {self.gradient:g}.",
            Stop.SMALL_DECREASE: f"The cost fell by {decrease:.2g} of itself, less than {self.decrease:g}.",
            Stop.NO_BETTER_STEP: f"No step lowers the cost; the gradient's norm is {gradient_norm:.2g}.",
            Stop.OUT_OF_ITERATIONS: f"The cost was still falling after {self.iterations} iterations.",
            Stop.NOT_FINITE: "The residuals or their derivatives are not finite at the point reached.",
            Stop.CALLED_OFF: "The caller ended the fit.",
        }[stop]
