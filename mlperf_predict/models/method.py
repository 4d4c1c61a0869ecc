"""What a learner must do to stand behind `Predictor`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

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
class Learning:
    """The settings of one fit."""

    method: str
    options: dict[str, Any]
    seed: int
    device: str = "cpu"
    validation: np.ndarray | None = None  # marks the rows to stop early on, for a method that does
    on_step: Callable[[TrainingStep], None] = lambda step: None


@dataclass(frozen=True, kw_only=True)
class Training(Learning):
    """With one row per configuration. Inputs vary, and are finite float64 or pandas categoricals."""

    inputs: pd.DataFrame
    times: np.ndarray  # the median of each configuration's runs
    roles: Mapping[str, str]  # role: column

    @property
    def testable(self) -> np.ndarray:
        """Marks the rows that the others say something about: those with no label of their own."""
        labels = self.inputs.select_dtypes("category")
        return np.all(
            [np.ones(len(labels)), *(labels[name].duplicated(keep=False) for name in labels)], axis=0
        )

    def without(self, rows: np.ndarray) -> Self:
        """For a refit, which reports no steps."""
        kept = np.delete(np.arange(len(self.times)), rows)
        inputs = self.inputs.iloc[kept].reset_index(drop=True)
        inputs = inputs.loc[:, inputs.nunique() > 1]
        validation = None if self.validation is None else self.validation[kept]
        return replace(
            self,
            inputs=inputs,
            times=self.times[kept],
            validation=validation if validation is not None and 0 < validation.sum() < len(kept) else None,
            roles={role: name for role, name in self.roles.items() if name in inputs},
            on_step=lambda step: None,
        )


@dataclass(frozen=True)
class Estimate:
    log_time: np.ndarray
    spread: np.ndarray  # how unsure each point is, up to the one factor that calibration finds
    # The sides of a 90% interval, in ln(time), for what no error on the training rows can show.
    below: np.ndarray | float = 0.0
    above: np.ndarray | float = 0.0


class Coefficient(NamedTuple):
    name: str
    value: float
    unit: str  # taking the training times to be seconds


class Method(ABC):
    """A fitted learner: a dataclass whose fields hold all that `estimate` needs, and are what is saved."""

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
