"""The trained networks, and their average.

Each is ln time = ln sum_k exp(z_k) + sum_j v_j tanh(z_j), with z = W x. See training/scaling_network.py.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mlperf_predict.models.ensemble.encoding import Columns, Points

_POINTS = 8192  # encoded at a time
_VALUES = 2**15  # of z at a time, which keeps the work in the cache
_LARGEST = np.float32(80)  # of |z|: float32 holds its exponential, and takes a fifth of float64's time for it


@dataclass(frozen=True)
class Family:
    """Networks of one shape."""

    columns: Columns
    layer: np.ndarray  # W: (units, networks, columns), the terms first
    heights: np.ndarray  # v: (tanh units, networks)

    def outputs(self, points: Points) -> np.ndarray:
        """(networks, points). With tanh z = 1 - 2 / (1 + exp 2z), one exponential serves all units."""
        units, networks, columns = self.layer.shape
        terms, inputs = units - len(self.heights), self.columns.matrix(points)
        layer = np.vstack([self.layer[:terms], 2 * self.layer[terms:]]).reshape(-1, columns)
        heights = -2 * self.heights.astype(np.float32)[:, :, None]
        outputs, length = np.empty((networks, inputs.shape[1])), -(-_VALUES // len(layer))
        for start in range(0, inputs.shape[1], length):
            z = (layer @ inputs[:, start : start + length]).astype(np.float32).reshape(units, networks, -1)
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

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        families = [Family(**part | {"columns": Columns(**part["columns"])}) for part in state["families"]]
        return cls(families, state["weights"])
