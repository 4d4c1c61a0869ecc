"""Kriging (Gaussian process regression) of what the networks leave.

The correction at x is k(x, X) alpha, with dual coefficients alpha = (K + noise)^-1 residuals (Rasmussen and
Williams 2006, equation 2.27). The covariance k is a smooth Matern 3/2 part plus a rough Matern 1/2 part.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlperf_predict.models.features import Points

_PAIRS = 2**14  # of points and rows at a time, which keeps the work in the cache
_FARTHEST = np.float32(50)  # keeps exp from subnormal numbers, which are slow
_LARGEST_WHOLE = 52 * np.log(2)  # its ln


@dataclass(frozen=True)
class Coordinates:
    """The numbers, how round some of them are (hardware favours powers of two), and the labels' codes."""

    counts: list[int]  # whole numbers of which some values are powers of two, and some are not
    low: np.ndarray  # ln of their smallest values
    spans: np.ndarray

    def of(self, points: Points) -> np.ndarray:
        logs = self.low + self.spans * points.numbers[:, self.counts]
        whole = np.exp(logs.clip(0, _LARGEST_WHOLE)).round().astype(np.int64)
        twos = whole & -whole
        return np.hstack([points.numbers, twos == whole, np.log2(twos), points.labels])


@dataclass(frozen=True)
class Kernel:
    variances: np.ndarray  # (2,)
    rates: np.ndarray  # (2, coordinates): inverse lengths
    labels: list[int]  # how many each category has; two that differ are 1 apart

    def times(self, places: np.ndarray, rows: np.ndarray, dual: np.ndarray) -> np.ndarray:
        """k(places, rows) @ dual"""
        numbers = rows.shape[1] - len(self.labels)
        rates, known = self.rates[:, :, None] ** 2, rows.T[:numbers]
        # |a - b|^2 = (a, a^2, 1) . (-2b, 1, b^2), along each axis at its rate.
        along = np.broadcast_to(rates[:, :numbers], (2, *known.shape))
        right = np.hstack([-2 * along * known, along, (along * known**2).sum(axis=1, keepdims=True)])
        asked = places.T[:numbers]
        left = np.vstack([asked, asked**2, np.ones(len(places))]).T
        apart = [
            (rates[:, axis, None] * (np.arange(count)[:, None] != rows[:, axis])).astype(np.float32)
            for axis, count in enumerate(self.labels, numbers)
        ]
        codes = places.T[numbers:].astype(int)
        weights = np.outer(self.variances, dual).astype(np.float32)
        result, length = np.empty(len(places)), -(-_PAIRS // len(rows))
        for start in range(0, len(places), length):
            part = slice(start, start + length)
            distances = (left[part] @ right).astype(np.float32)
            for table, code in zip(apart, codes, strict=True):
                distances += table.take(code[part], axis=1)
            np.sqrt(distances.clip(np.float32(0), _FARTHEST**2, out=distances), out=distances)
            covariances = np.negative(distances)
            np.exp(covariances, out=covariances)
            distances[0] += 1
            covariances[0] *= distances[0]
            # Unlike BLAS, einsum rounds alike for any number of points.
            result[part] = np.einsum("kpr,kr->kp", covariances, weights).sum(axis=0)
        return result


@dataclass(frozen=True)
class Kriging:
    coordinates: Coordinates
    kernel: Kernel
    # A k-d tree. A branch has an axis, a cut, and trees `below` and `above`; a cell has `rows` and `dual`.
    tree: Mapping[str, Any]

    def at(self, points: Points) -> np.ndarray:
        return self._in(self.tree, self.coordinates.of(points))

    def _in(self, tree: Mapping[str, Any], places: np.ndarray) -> np.ndarray:
        result = np.empty(len(places))
        if "dual" in tree:
            return self.kernel.times(places, tree["rows"], tree["dual"])
        is_below = places[:, tree["axis"]] < tree["cut"]
        for side, these in (("below", is_below), ("above", ~is_below)):
            if these.any():
                result[these] = self._in(tree[side], places[these])
        return result
