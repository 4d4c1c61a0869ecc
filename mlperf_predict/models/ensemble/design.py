"""The columns that the networks see."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Self

import numpy as np
import pandas as pd

from mlperf_predict.models.features import Features

_MOST_CROSSINGS = 64


class Kind(Enum):
    NUMBER = auto()  # its weight in a term is an exponent
    LABEL = auto()  # a factor for one category
    CROSSING = auto()  # a category's own change to an exponent
    LOGARITHM = auto()  # ln ln x, whose weight is the power of a factor log x
    FIRST_STEP = auto()  # a factor for the smallest value alone, as from one node to two


@dataclass(frozen=True)
class Column:
    kind: Kind
    inputs: tuple[str, ...]  # columns of one kind and the same inputs are regularised together


@dataclass(frozen=True)
class Design:
    """Numbers (logarithms, in [-1, 1]), labels, the extra columns if any, and last a column of ones."""

    features: Features
    extras: bool
    first_gaps: np.ndarray  # from each number's smallest value to its next, normalised; 0 under three values

    @classmethod
    def fit(cls, inputs: pd.DataFrame, *, extras: bool) -> Self:
        features = Features.fit(inputs, log=True)
        levels = [np.unique(axis) for axis in features.scale_numbers(inputs).T]
        return cls(features, extras, np.array([axis[1] if len(axis) > 2 else 0.0 for axis in levels]))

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
            *(Column(Kind.NUMBER, (name,)) for name in numbers),
            *(Column(Kind.LABEL, (name,)) for name in labels),
            *(Column(Kind.CROSSING, (numbers[axis], name)) for axis in self._crossed for name in labels),
            *(Column(Kind.LOGARITHM, (numbers[axis],)) for axis in self._curved),
            *(Column(Kind.FIRST_STEP, (numbers[axis],)) for axis in self._curved),
        ]

    def matrix(self, normalised: np.ndarray) -> np.ndarray:
        """From the rows that `features.transform` gives."""
        shares, labels = np.hsplit(normalised, [len(self.features.numbers)])
        numbers = 2 * shares - 1
        crossings = [labels * numbers[:, [axis]] * min(self.half_spans[axis], 2) for axis in self._crossed]
        curved, octaves = shares[:, self._curved], self.features.span[self._curved] / np.log(2)
        logarithms = _log_of_count(curved * octaves) - _log_of_count(octaves / 2)
        first_steps = np.clip(1 - curved / self.first_gaps[self._curved], 0, 1) ** 2
        return np.hstack([numbers, labels, *crossings, logarithms, first_steps, np.ones((len(shares), 1))])

    def state(self) -> dict[str, Any]:
        return {"features": self.features.state(), "extras": self.extras, "first_gaps": self.first_gaps}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        return cls(Features.from_state(state["features"]), state["extras"], state["first_gaps"])

    @property
    def _curved(self) -> np.ndarray:
        return np.flatnonzero((self.first_gaps > 0) & self.extras)

    @property
    def _crossed(self) -> np.ndarray:
        labels = len(self.features.sources) - len(self.features.numbers)
        return self._curved if labels * len(self._curved) <= _MOST_CROSSINGS else self._curved[:0]


def _log_of_count(doublings: np.ndarray) -> np.ndarray:
    """ln(1 + doublings since the smallest value), levelling off below that value."""
    return np.where(doublings > 0, np.log1p(np.abs(doublings)), np.tanh(doublings))
