"""How the damping answers a step that worked, and one that did not."""

from typing import Protocol

import torch
from torch import Tensor


class DampingRule(Protocol):
    """Both answers are factors on the damping."""

    def after_success(self, gain: Tensor) -> Tensor:
        """`gain` is the fall in cost over the fall that the linearisation predicted."""

    def after_failure(self, failures: int) -> float:
        """`failures` counts the rejected steps of this iteration, from 1."""


class GainRatio:
    """Nielsen's rule: trust the linearisation as far as it has just proved right. Few steps are wasted."""

    def after_success(self, gain: Tensor) -> Tensor:
        return (1 - (2 * gain - 1) ** 3).nan_to_num(nan=1.0).clamp(1 / 3, 2)

    def after_failure(self, failures: int) -> float:
        return 2.0**failures


class Tenfold:
    """Marquardt's rule, which MATLAB's trainlm follows."""

    def after_success(self, gain: Tensor) -> Tensor:
        return torch.full_like(gain, 0.1)

    def after_failure(self, failures: int) -> float:
        return 10.0
