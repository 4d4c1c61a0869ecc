"""Inputs as a matrix of normalised numbers and one-hot labels, and how far a point is from the data."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from mlperf_predict.table.logarithm import find_knee, soft_log

_MOST_LEVELS = 256


class Points(NamedTuple):
    numbers: np.ndarray  # in [0, 1] over the measured range
    labels: np.ndarray  # a column of codes for each category

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.numbers[rows], self.labels[rows])


@dataclass(frozen=True)
class Features:
    """The matrix has a column for each of `numbers`, then one for each label of each of `categories`.

    The training rows lie in [0, 1]; other points may lie outside.
    """

    numbers: list[str]
    categories: dict[str, list[str]]
    knees: np.ndarray | None  # where each number's logarithm turns into a line; None for no logarithm
    low: np.ndarray
    span: np.ndarray

    @classmethod
    def fit(cls, inputs: pd.DataFrame, *, log: bool) -> Self:
        categories = {name: list(c.cat.categories) for name, c in inputs.select_dtypes("category").items()}
        numbers = [name for name in inputs.columns if name not in categories]
        values = _matrix(inputs, numbers)
        knees = np.array([find_knee(column) for column in values.T]) if log else None
        if knees is not None:
            values = soft_log(values, knees)
        span = np.ptp(values, axis=0)
        return cls(numbers, categories, knees, values.min(axis=0), np.where(span > 0, span, 1.0))

    @property
    def sources(self) -> list[str]:
        """The input that each column of the matrix comes from."""
        return self.numbers + [name for name, labels in self.categories.items() for _ in labels]

    @property
    def label_counts(self) -> list[int]:
        return [len(labels) for labels in self.categories.values()]

    def encode(self, points: pd.DataFrame) -> Points:
        codes = np.array([points[name].cat.codes for name in self.categories], dtype=int)
        return Points(self.scale_numbers(points), codes.reshape(len(self.categories), len(points)).T)

    def transform(self, points: pd.DataFrame) -> np.ndarray:
        numbers, labels = self.encode(points)
        one_hot = (labels[:, [column]] == np.arange(count) for column, count in enumerate(self.label_counts))
        return np.hstack([numbers, *one_hot])

    def scale_numbers(self, points: pd.DataFrame) -> np.ndarray:
        """The columns of the matrix that stand for numbers."""
        values = _matrix(points, self.numbers)
        if self.knees is not None:
            values = soft_log(values, self.knees)
        return np.ascontiguousarray((values - self.low) / self.span)


@dataclass(frozen=True)
class Distance:
    """Goes along each input by itself: a search for the nearest row would grow with the table."""

    features: Features
    levels: list[np.ndarray]  # the measured values of each numeric input, normalised and sorted
    # Distances are shares of an input's measured range, on a logarithmic scale. Inside a gap the
    # measurements hold a fit from both sides, so the spread grows more slowly there than beyond them.
    growth_in_gaps: float = 2.0
    growth_outside: float = 8.0

    @classmethod
    def fit(cls, inputs: pd.DataFrame) -> Self:
        features = Features.fit(inputs, log=True)
        levels = [np.unique(np.round(axis * _MOST_LEVELS)) for axis in features.scale_numbers(inputs).T]
        return cls(features, [axis / _MOST_LEVELS for axis in levels])

    def spread(self, points: pd.DataFrame) -> np.ndarray:
        """1 at measured values, and growing with the distance from them."""
        scaled = self.features.scale_numbers(points)
        inside = np.clip(scaled, 0, 1)
        gaps = np.zeros_like(scaled)
        for axis, levels in enumerate(self.levels):
            nearest = np.searchsorted((levels[1:] + levels[:-1]) / 2, inside[:, axis])
            gaps[:, axis] = inside[:, axis] - levels[nearest]
        return (
            1
            + self.growth_in_gaps * np.linalg.norm(gaps, axis=1)
            + self.growth_outside * np.linalg.norm(scaled - inside, axis=1)
        )


def _matrix(points: pd.DataFrame, names: list[str]) -> np.ndarray:
    """Column by column, since pandas is slow to select a list of columns."""
    return np.reshape([points[name].to_numpy(dtype=float) for name in names], (len(names), len(points))).T
