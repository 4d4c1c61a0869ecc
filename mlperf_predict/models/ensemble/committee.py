"""The trained networks, and their average.

Each is ln time = ln sum_k exp(z_k) + sum_j v_j tanh(z_j), with z = W x. See training/scaling_network.py.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mlperf_predict.models.ensemble.encoding import Columns, Points

_VALUES = 2**18  # of z at a time, which keeps the work in the cache
_NEGLIGIBLE = -30.0  # ln of a term's share; smaller ones would turn into slow subnormal numbers


@dataclass(frozen=True)
class Family:
    """Networks of one shape."""

    columns: Columns
    layer: np.ndarray  # W: (units, networks, columns), the terms first
    heights: np.ndarray  # v: (tanh units, networks)

    def outputs(self, points: Points) -> np.ndarray:
        """(networks, points)"""
        units, networks, columns = self.layer.shape
        z = self.layer.reshape(-1, columns) @ self.columns.matrix(points)
        terms, turns = np.split(z.reshape(units, networks, len(points.numbers)), [units - len(self.heights)])
        largest = terms.max(axis=0)
        shares = np.exp((terms - largest).clip(min=_NEGLIGIBLE).astype(np.float32))
        bends = np.tanh(turns.astype(np.float32)) * self.heights.astype(np.float32)[:, :, None]
        return largest + np.log(shares.sum(axis=0)) + bends.sum(axis=0)


@dataclass(frozen=True)
class Committee:
    families: list[Family]
    weights: np.ndarray  # a share of 1 for each network

    def average(self, points: Points) -> np.ndarray:
        """(2, points): the winsorised mean, and the networks' mean distance from the plain one."""
        result = np.empty((2, len(points.numbers)))
        length = _VALUES // sum(family.layer[..., 0].size for family in self.families)
        for start in range(0, len(points.numbers), length):
            rows = slice(start, start + length)
            outputs = np.vstack([family.outputs(points.take(rows)) for family in self.families])
            mean = self.weights @ outputs
            outputs -= mean
            disagreement = self.weights @ np.abs(outputs)
            result[:, rows] = mean + self.weights @ outputs.clip(-disagreement, disagreement), disagreement
        return result

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        families = [Family(**part | {"columns": Columns(**part["columns"])}) for part in state["families"]]
        return cls(families, state["weights"])
