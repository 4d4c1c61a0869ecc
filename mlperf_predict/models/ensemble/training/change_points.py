"""Finding where a program changes regime: a protocol switch, a full cache, a second node."""

import numpy as np
from scipy.linalg import orth

from mlperf_predict.models.ensemble.settings import Settings


def find_steps(
    shares: np.ndarray, residuals: np.ndarray, jacobian: np.ndarray, settings: Settings
) -> list[tuple[int, float, float]]:
    """The step after each number's smallest value, then greedily those that a law cannot absorb.

    `residuals` and `jacobian` are that law's, and `shares` the normalised numbers. A step is
    an axis and the two neighbouring values that it lies between.
    """
    levels = [np.unique(axis) for axis in shares.T]
    steps = [(axis, values[0], values[1]) for axis, values in enumerate(levels) if len(values) > 3]
    # Other steps need two values on each side, or they could fit an outlier.
    open_gaps = [np.arange(2, len(values) - 2) for values in levels]
    for _ in range(settings.most_steps):
        basis = orth(jacobian, rcond=1e-4)
        left = residuals - basis @ (basis.T @ residuals)
        offers = [
            (gain, axis, gap)
            for axis, gaps in enumerate(open_gaps)
            for gain, gap in zip(_gains(shares[:, axis], levels[axis][gaps], left, basis), gaps, strict=True)
        ]
        gain, axis, gap = max(offers, default=(0.0, 0, 0))
        if gain * (len(left) - basis.shape[1] - 1) <= settings.step_significance * max(
            left @ left - gain, 1e-8
        ):
            break
        steps.append((axis, levels[axis][gap], levels[axis][gap + 1]))
        open_gaps[axis] = open_gaps[axis][np.abs(open_gaps[axis] - gap) > 1]
        jacobian = np.column_stack([jacobian, shares[:, axis] <= levels[axis][gap]])
    return steps


def _gains(values: np.ndarray, cuts: np.ndarray, left: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """For each cut, the fall in squared error if the rows up to it had an offset of their own."""
    order = values.argsort()
    rows = np.searchsorted(values[order], cuts, side="right")
    novelty = rows - (basis[order].cumsum(axis=0)[rows - 1] ** 2).sum(axis=1)
    return left[order].cumsum()[rows - 1] ** 2 / np.maximum(novelty, 1e-3)
