"""How the damping answers a step that worked, and one that did not."""

from typing import Protocol

import numpy as np


class DampingRule(Protocol):
    """Both answers are factors on the damping."""

    def after_success(self, gain: np.ndarray) -> np.ndarray | float:
        """`gain` is the fall in cost over the fall that the linearisation predicted."""

    def after_failure(self, failures: int) -> float:
        """`failures` counts the rejected steps of this iteration, from 1."""


class GainRatio:
    """Nielsen's rule: trust the linearisation as far as it has just proved right. Few steps are wasted."""

    def after_success(self, gain: np.ndarray) -> np.ndarray:
        return np.maximum(1 - (2 * np.minimum(gain, 1) - 1) ** 3, 1 / 3)

    def after_failure(self, failures: int) -> float:
        return 2.0**failures


class Tenfold:
    """Marquardt's rule, which MATLAB's trainlm follows."""

    def after_success(self, gain: np.ndarray) -> float:
        return 0.1

    def after_failure(self, failures: int) -> float:
        return 10.0
