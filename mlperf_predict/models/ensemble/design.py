"""The columns that the networks see."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Self

import numpy as np

from mlperf_predict.models.ensemble.steps import Step
from mlperf_predict.models.features import Features

_MOST_CROSSINGS = 64


class Kind(Enum):
    NUMBER = auto()  # its weight in a term is an exponent
    LABEL = auto()  # a factor for one category
    CROSSING = auto()  # a category's own change to an exponent
    LOGARITHM = auto()  # ln ln x, whose weight is the power of a factor log x
    STEP = auto()  # a factor for the values below a change of regime


# Columns of one kind and the same origin are regularised together.
Column = tuple[Kind, object]


@dataclass(frozen=True)
class Design:
    """Numbers (logarithms, in [-1, 1]), labels, any extra columns, and last a column of ones."""

    features: Features
    curved: list[int] = field(default_factory=list)  # the numbers that get a logarithm
    crossed: list[int] = field(default_factory=list)  # those that get a crossing with each label
    steps: list[Step] = field(default_factory=list)

    @classmethod
    def with_extras(cls, features: Features, normalised: np.ndarray, steps: Sequence[Step]) -> Self:
        numbers = len(features.numbers)
        curved = [axis for axis in range(numbers) if len(np.unique(normalised[:, axis])) > 2]
        affordable = (normalised.shape[1] - numbers) * len(curved) <= _MOST_CROSSINGS
        return cls(features, curved, curved if affordable else [], list(steps))

    @property
    def half_spans(self) -> np.ndarray:
        """A number's weight over its half span is an exponent."""
        return self.features.span / 2

    @property
    def columns(self) -> list[Column]:
        """All but the column of ones."""
        numbers = self.features.numbers
        labels = self.features.sources[len(numbers) :]
        return [
            *((Kind.NUMBER, name) for name in numbers),
            *((Kind.LABEL, name) for name in labels),
            *((Kind.CROSSING, (axis, name)) for axis in self.crossed for name in labels),
            *((Kind.LOGARITHM, axis) for axis in self.curved),
            *((Kind.STEP, step) for step in self.steps),
        ]

    def matrix(self, normalised: np.ndarray) -> np.ndarray:
        """From the rows that `features.transform` gives."""
        shares, labels = np.hsplit(normalised, [len(self.features.numbers)])
        numbers = 2 * shares - 1
        crossings = [labels * numbers[:, [axis]] * min(self.half_spans[axis], 2) for axis in self.crossed]
        octaves = self.features.span[self.curved] / np.log(2)
        logarithms = _log_of_count(shares[:, self.curved] * octaves) - _log_of_count(octaves / 2)
        steps = [np.interp(shares[:, axis], [below, above], [1, 0]) for axis, below, above in self.steps]
        return np.column_stack([numbers, labels, *crossings, logarithms, *steps, np.ones(len(shares))])

    def state(self) -> dict[str, Any]:
        return vars(self) | {"features": self.features.state()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        steps = [Step(*step) for step in state["steps"]]
        return cls(Features.from_state(state["features"]), state["curved"], state["crossed"], steps)


def _log_of_count(doublings: np.ndarray) -> np.ndarray:
    """ln(1 + doublings since the smallest value), levelling off below that value."""
    return np.where(doublings > 0, np.log1p(np.abs(doublings)), np.tanh(doublings))
