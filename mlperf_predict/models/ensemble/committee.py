"""The trained networks, the columns that they see, and their average.

Each is ln time = ln sum_k exp(z_k) + sum_j v_j tanh(z_j), with z = W x. See training/regularisation.py.
"""

from dataclasses import dataclass, field

import numpy as np

from mlperf_predict.models.features import Points

_POINTS = 8192  # encoded at a time
_VALUES = 2**15  # of z at a time, which keeps the work in the cache
_LARGEST = np.float32(80)  # of |z|: float32 holds its exponential, and takes a fifth of float64's time for it


@dataclass(frozen=True)
class Columns:
    """The numbers in [-1, 1], one-hot labels, any extra columns, and last a column of ones."""

    spans: np.ndarray  # of the numbers, in ln units; a weight over half of one is an exponent
    labels: list[int]  # how many columns each category gets: one a label, or none
    interactions: list[tuple[int, float]] = field(default_factory=list)  # a number and its scale, per label
    logarithms: list[int] = field(default_factory=list)  # ln ln x, weighted by the power of a factor log x
    steps: list[tuple[int, float, float]] = field(default_factory=list)  # a number, and the values each side

    @property
    def groups(self) -> list[tuple[str, object]]:
        """The kind and the origin of each column but the last. Equal ones share a weight decay."""
        categories = np.repeat(np.arange(len(self.labels)), self.labels).tolist()
        return [
            *(("number", axis) for axis in range(len(self.spans))),
            *(("label", category) for category in categories),
            *(("interaction", (axis, category)) for axis, _ in self.interactions for category in categories),
            *(("logarithm", axis) for axis in self.logarithms),
            *(("step", tuple(step)) for step in self.steps),
        ]

    def matrix(self, points: Points) -> np.ndarray:
        """(columns, points)"""
        shares, ones = points.numbers.T, np.ones(len(points.numbers))
        numbers = 2 * shares - 1
        labels = [
            codes == np.arange(count)[:, None]
            for codes, count in zip(points.labels.T, self.labels, strict=True)
        ]
        interactions = [
            block * (numbers[axis] * scale) for axis, scale in self.interactions for block in labels
        ]
        octaves = self.spans[self.logarithms, None] / np.log(2)
        logarithms = _log_of_count(shares[self.logarithms] * octaves) - _log_of_count(octaves / 2)
        steps = [np.interp(shares[axis], [below, above], [1, 0]) for axis, below, above in self.steps]
        return np.vstack([numbers, *labels, *interactions, logarithms, *steps, ones])


def _log_of_count(doublings: np.ndarray) -> np.ndarray:
    """ln(1 + doublings since the smallest value), levelling off below that value."""
    return np.where(doublings > 0, np.log1p(np.abs(doublings)), np.tanh(doublings))


@dataclass(frozen=True)
class Family:
    """Networks of one shape."""

    columns: Columns
    layer: np.ndarray  # W: (units, networks, columns), the terms first
    heights: np.ndarray  # v: (tanh units, networks)

    def outputs(self, points: Points, dtype: type = np.float32) -> np.ndarray:
        """(networks, points). With tanh z = 1 - 2 / (1 + exp 2z), one exponential serves all units."""
        units, networks, columns = self.layer.shape
        terms, inputs = units - len(self.heights), self.columns.matrix(points)
        layer = np.vstack([self.layer[:terms], 2 * self.layer[terms:]]).reshape(-1, columns)
        heights: np.ndarray = -2 * self.heights.astype(dtype)[:, :, None]
        outputs, length = np.empty((networks, inputs.shape[1])), -(-_VALUES // len(layer))
        for start in range(0, inputs.shape[1], length):
            z = (layer @ inputs[:, start : start + length]).astype(dtype).reshape(units, networks, -1)
            np.exp(z.clip(-_LARGEST, _LARGEST, out=z), out=z)
            total, turns = np.log(z[:terms].sum(axis=0)), z[terms:]
            turns += 1
            for unit in np.divide(heights, turns, out=turns):
                total += unit
            outputs[:, start : start + length] = total
        return outputs + self.heights.sum(axis=0)[:, None]


@dataclass(frozen=True)
class Committee:
    families: list[Family]
    weights: np.ndarray  # a share of 1 for each network

    def average(self, points: Points) -> np.ndarray:
        """(2, points): the winsorised mean, and the networks' mean distance from the plain one."""
        result = np.empty((2, len(points.numbers)))
        for start in range(0, len(points.numbers), _POINTS):
            rows = slice(start, start + _POINTS)
            outputs = np.vstack([family.outputs(points.take(rows)) for family in self.families])
            mean = self.weights @ outputs
            outputs -= mean
            disagreement = self.weights @ np.abs(outputs)
            np.maximum(np.minimum(outputs, disagreement, out=outputs), -disagreement, out=outputs)
            result[:, rows] = mean + self.weights @ outputs, disagreement
        return result
