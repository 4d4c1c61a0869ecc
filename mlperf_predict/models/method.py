"""What a learner must do to stand behind `Predictor`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class TrainingStep:
    """One iteration of the optimiser. Errors are mean squares on the scale that the method fits."""

    iteration: int
    limit: int  # the most iterations that this fit can take
    train_error: float
    validation_error: float | None
    damping: float
    gradient_norm: float


@dataclass(frozen=True)
class Training:
    """A row a configuration. Inputs vary, and are finite float64 or pandas categoricals."""

    inputs: pd.DataFrame
    times: np.ndarray  # the median of each configuration's runs
    validation: np.ndarray | None = None  # marks the rows to stop early on, for a method that does
    roles: Mapping[str, str] = field(default_factory=dict)  # role: column
    options: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    device: str = "cpu"
    on_step: Callable[[TrainingStep], None] = lambda step: None


@dataclass(frozen=True)
class Estimate:
    log_time: np.ndarray
    spread: np.ndarray  # how unsure each point is, up to the one factor that calibration finds


@dataclass(frozen=True)
class Coefficient:
    name: str
    value: float
    unit: str  # taking the training times to be seconds


class Method(ABC):
    """A fitted learner."""

    @classmethod
    @abstractmethod
    def fit(cls, training: Training) -> Self: ...

    @abstractmethod
    def estimate(self, points: pd.DataFrame) -> Estimate:
        """`points` has the columns and dtypes of the training inputs."""

    def held_out(self) -> Estimate | None:
        """Each training row as estimated without it, if the fit gave that; otherwise it takes refits."""
        return None

    def coefficients(self) -> list[Coefficient]:
        """The fitted numbers, if a person can read them."""
        return []

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """All that `estimate` needs: nested dicts and lists of JSON values and NumPy arrays."""

    @classmethod
    @abstractmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self: ...
