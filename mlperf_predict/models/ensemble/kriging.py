"""Kriging (Gaussian process regression) of what the networks leave.

The correction at x is k(x, X) alpha, with dual coefficients alpha = (K + noise)^-1 residuals (Rasmussen and
Williams 2006, equation 2.27). The covariance k is a smooth Matern 3/2 part plus a rough Matern 1/2 part.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mlperf_predict.models.ensemble.encoding import Points

_PAIRS = 2**15  # of points and rows at a time, which keeps the work in the cache
_FARTHEST = 50.0  # keeps exp from subnormal numbers, which are slow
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
        rates = self.rates[:, None] ** 2
        # |a - b|^2 = (a, a^2, 1) . (-2b, 1, b^2), along each axis at its rate.
        ends = np.broadcast_to(rates[..., :numbers], (2, len(rows), numbers))
        right = np.dstack([-2 * ends * rows[:, :numbers], ends, (ends * rows[:, :numbers] ** 2).sum(axis=2)])
        left = np.hstack([places[:, :numbers], places[:, :numbers] ** 2, np.ones((len(places), 1))])
        right = np.ascontiguousarray(right.reshape(2 * len(rows), -1).T)
        apart = [
            np.hstack(rates[..., axis, None] * (np.arange(count)[:, None] != rows[:, axis])).astype(
                np.float32
            )
            for axis, count in enumerate(self.labels, numbers)
        ]
        codes = places[:, numbers:].astype(int)
        weights = np.outer(self.variances, dual).astype(np.float32).ravel()
        result, length = np.empty(len(places)), -(-_PAIRS // len(rows))
        for start in range(0, len(places), length):
            part = slice(start, start + length)
            distances = np.abs((left[part] @ right).astype(np.float32))
            for table, code in zip(apart, codes[part].T, strict=True):
                distances += table[code]
            distances = np.minimum(np.sqrt(distances, out=distances), _FARTHEST, out=distances)
            covariances = np.exp(-distances)
            covariances[:, : len(rows)] *= 1 + distances[:, : len(rows)]
            result[part] = np.einsum("pr,r->p", covariances, weights)  # unlike BLAS, the same for any batch
        return result


@dataclass(frozen=True)
class Kriging:
    coordinates: Coordinates
    kernel: Kernel
    # A k-d tree. A branch has an axis, a cut, and trees `below` and `above`; a cell has `rows` and `dual`.
    tree: Mapping[str, Any]

    def at(self, points: Points) -> np.ndarray:
        return self._in(self.tree, self.coordinates.of(points))

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        return cls(Coordinates(**state["coordinates"]), Kernel(**state["kernel"]), state["tree"])

    def _in(self, tree: Mapping[str, Any], places: np.ndarray) -> np.ndarray:
        result = np.empty(len(places))
        if "dual" in tree:
            return self.kernel.times(places, tree["rows"], tree["dual"])
        is_below = places[:, tree["axis"]] < tree["cut"]
        for side, these in (("below", is_below), ("above", ~is_below)):
            if these.any():
                result[these] = self._in(tree[side], places[these])
        return result
