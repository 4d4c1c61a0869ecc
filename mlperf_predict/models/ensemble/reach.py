"""The way from the measurements to points beyond them, and how fast a time may grow along it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

_STRETCH = 0.35  # of the measured range


@dataclass(frozen=True)
class Approach:
    """For each point outside: where its way leaves the measured range, and a place a stretch before that."""

    outside: np.ndarray  # marks those points
    edge: np.ndarray
    inner: np.ndarray
    ahead: np.ndarray  # from the edge to the point, in ln units
    behind: np.ndarray  # from the inner place to the edge

    @classmethod
    def to(cls, coordinates: np.ndarray, spans: np.ndarray) -> Self:
        """The first coordinates are normalised numbers with these spans."""
        excess = beyond(coordinates[:, : len(spans)])
        outside = np.asarray(excess.any(axis=1))
        excess = excess[outside]
        back = _STRETCH * excess / np.abs(excess).max(axis=1, keepdims=True, initial=0)
        edge, inner = coordinates[outside], coordinates[outside]
        edge[:, : len(spans)] = edge[:, : len(spans)].clip(0, 1)
        inner[:, : len(spans)] = edge[:, : len(spans)] - back
        return cls(outside, edge, inner, np.abs(excess) @ spans, np.abs(back) @ spans)

    def ceiling(self, at_edge: np.ndarray, at_inner: np.ndarray, leeway: float) -> np.ndarray:
        """The most that each network (a column) may say.

        A step near the end of an axis looks like a steep power law, which would explode further on. So an
        exponent above 1 is believed only as far as the last stretch has kept it up, plus the leeway.
        """
        sustained = (at_edge - at_inner) / self.behind[:, None]
        return at_edge + (np.maximum(sustained, 1) + leeway) * self.ahead[:, None]

    def straight_on(self, at_edge: np.ndarray, at_inner: np.ndarray) -> np.ndarray:
        """Where the exponent of the last stretch leads."""
        return at_edge + (at_edge - at_inner) / self.behind * self.ahead


def beyond(shares: np.ndarray) -> np.ndarray:
    """How far normalised numbers lie above 1 or below 0."""
    return shares - shares.clip(0, 1)
