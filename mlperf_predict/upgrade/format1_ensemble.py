"""Format 1's ensemble: a weighted trimmed mean of networks, each with a kriging of its residuals.

What it computes must never change, and fixtures guard that. Arrays have one column per point.
Numbers are logarithms, scaled so that the measured range is [0, 1].
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd

from mlperf_predict.models.ensemble.committee import Columns, Family
from mlperf_predict.models.features import Features, Points
from mlperf_predict.models.method import Estimate, Method, Training
from mlperf_predict.models.storage import from_state

_STRETCH = 0.35  # the last part of the measured range, whose exponent is carried beyond it
_TRIM = 0.3  # of the networks' weight, at each end
_LEAN = 0.35  # of their disagreement: the most that the mean moves toward the last exponent
_LARGEST_WHOLE = 2.0**52
_POINTS = 2048  # at a time, which keeps the work in the cache
_FARTHEST = 50.0  # distances stop here
_FEW = 25  # up to this many points and rows, distances come from differences
_PAIRS = 2**14  # of points and rows at a time, which keeps the work in the cache


@dataclass
class Format1Ensemble(Method):
    networks: dict[str, Any]
    error: dict[str, Any]

    @classmethod
    def fit(cls, training: Training) -> Self:
        raise NotImplementedError("Format 1 is only read.")

    def __post_init__(self) -> None:
        self._features = from_state(Features, self.networks["coordinates"]["features"])
        self._spans, self._width = self._features.span, len(self._features.sources)
        self._families = [self._family(family) for family in self.networks["families"]]
        self._krigings = [Kriging(family["correction"]) for family in self.networks["families"]]

    def estimate(self, points: pd.DataFrame) -> Estimate:
        counts = self.networks["coordinates"]["counts"]
        places = np.vstack([self._features.transform(points).T, _powers_of_two(points, counts)])
        parts = np.array_split(places, len(points) // _POINTS + 1, axis=1)
        log_time, disagreement = np.hstack([self._combine(part) for part in parts])
        return Estimate(self.networks["mean_log_time"] + log_time, self._spread(places, disagreement))

    def _family(self, old: Mapping[str, Any]) -> Family:
        design, inputs, units = old["design"], old["network"]["inputs"], old["network"]["units"]
        interactions = [(axis, min(self._spans[axis] / 2, 2)) for axis in design["crossed"]]
        labels = [1] * (self._width - len(self._spans))
        columns = Columns(self._spans, labels, interactions, design["curved"], design["steps"])
        layer, head = np.hsplit(old["weights"], [inputs * units])
        return Family(columns, layer.reshape(-1, inputs, units).transpose(2, 0, 1), head.T)

    def _combine(self, places: np.ndarray) -> np.ndarray:
        """ln(time) less its mean, and the networks' mean distance from it."""
        numbers = len(self._spans)
        excess = places[:numbers] - places[:numbers].clip(0, 1)
        outside = np.flatnonzero(excess.any(axis=0))
        excess = excess[:, outside]
        # The way to a point outside leaves the measured range at `edge`; `inner` lies a stretch before that.
        back = _STRETCH * excess / np.abs(excess).max(axis=0, initial=0)
        edge, inner = places[:, outside], places[:, outside]
        edge[:numbers] = edge[:numbers].clip(0, 1)
        inner[:numbers] = edge[:numbers] - back
        ahead, behind = self._spans @ np.abs(excess), self._spans @ np.abs(back)

        outputs = self._outputs(places)
        (at_edge, mean_at_edge), (at_inner, mean_at_inner) = self._anchors(edge), self._anchors(inner)
        # Beyond the data, an exponent above 1 counts only as far as the last stretch has kept it up.
        ceiling = at_edge + (np.maximum((at_edge - at_inner) / behind, 1) + self.networks["leeway"]) * ahead
        outputs[:, outside] = np.minimum(outputs[:, outside], ceiling)
        outputs += self._corrections(places)
        mean = self._trimmed_mean(outputs)
        disagreement = self.networks["votes"] @ np.abs(outputs - mean)

        straight_on = mean_at_edge + (mean_at_edge - mean_at_inner) / behind * ahead
        room = _LEAN * disagreement[outside]
        mean[outside] += np.clip(straight_on - mean[outside], -room, room)
        return np.stack([mean, disagreement])

    def _anchors(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The networks' outputs, and their mean once corrected. Many points share an anchor."""
        keys = np.ascontiguousarray(places.T).view(f"V{places.itemsize * len(places)}").ravel()
        _, first, same = np.unique(keys, return_index=True, return_inverse=True)
        outputs = self._outputs(places[:, first])
        return outputs[:, same], self._trimmed_mean(outputs + self._corrections(places[:, first]))[same]

    def _outputs(self, places: np.ndarray) -> np.ndarray:
        """Each label stands as a category of its own, whose one column has the code 0 where it applies."""
        shares, labels = np.vsplit(places[: self._width], [len(self._spans)])
        return np.vstack([family.outputs(Points(shares.T, 1 - labels.T), float) for family in self._families])

    def _corrections(self, places: np.ndarray) -> np.ndarray:
        return np.vstack([kriging.at(places) for kriging in self._krigings])

    def _trimmed_mean(self, outputs: np.ndarray) -> np.ndarray:
        by_point = np.ascontiguousarray(outputs.T)
        order = by_point.argsort(axis=1)
        running = self.networks["votes"].take(order) @ np.tri(len(outputs)).T
        kept = np.diff(running.clip(_TRIM, 1 - _TRIM), prepend=_TRIM)
        ordered = by_point.take(order + len(outputs) * np.arange(len(order))[:, None])
        return np.einsum("nb,nb->n", kept, ordered) / (1 - 2 * _TRIM)

    def _spread(self, places: np.ndarray, disagreement: np.ndarray) -> np.ndarray:
        """The held-out error in that region, the disagreement, and a drift beyond the data, in squares."""
        numbers, inside = len(self._spans), places[: self._width].clip(0, 1)
        regions = np.vstack([inside, (2 * inside[:numbers] - 1) ** 2])
        local = np.exp(self.error["slopes"] @ regions + self.error["intercept"])
        distance = self._spans @ np.abs(places[:numbers] - inside[:numbers])
        return np.sqrt(local**2 + disagreement**2 + (self.error["drift"] * distance) ** 2)


def _powers_of_two(points: pd.DataFrame, counts: list[str]) -> np.ndarray:
    """Whether each count is a power of two, and how often 2 divides it."""
    whole = points[counts].to_numpy(dtype=float).T.clip(1, _LARGEST_WHOLE).round().astype(np.int64)
    twos = whole & -whole
    return np.vstack([twos == whole, np.log2(twos)])


class Kriging:
    """The sum over the rows in a point's cell of k(point, row) x dual coefficient; k = Matern 3/2 + 1/2.

    At a measured configuration the distance is the root of a rounding error, which moves an answer by up to
    1e-7. Distances are therefore worked out as `torch.cdist` did it for format 1, in the same order.
    """

    def __init__(self, state: Mapping[str, Any]) -> None:
        variances, rates, self._centres = state["variances"], state["rates"], state["centres"]
        self._rates, self._ratio = rates[:, :, None], variances[1] / variances[0]
        self._metric = np.sqrt(variances @ rates**2 / variances.sum())
        places, duals = state["places"].T, variances[0] * state["pulls"].T
        self._networks = len(duals)
        self._cells = {cell: (places[:, rows], duals[:, rows]) for cell, rows in self._by_cell(places)}

    def at(self, points: np.ndarray) -> np.ndarray:
        """From (coordinates, points) to (networks, points)."""
        shifts = np.zeros((self._networks, points.shape[1]))
        for cell, inside in self._by_cell(points):
            if cell in self._cells:
                places, duals = self._cells[cell]
                parts = _squared_distances(points[:, inside] * self._rates, places * self._rates)
                shifts[:, inside] = np.hstack([duals @ self._covariance(part) for part in parts])
        return shifts

    def _covariance(self, squares: np.ndarray) -> np.ndarray:
        """In units of the first part's variance."""
        distances = np.sqrt(squares.clip(0, _FARTHEST**2, out=squares), out=squares)
        factor = 1 + distances[0]
        smooth, rough = np.exp(np.negative(distances, out=distances), out=distances)
        smooth *= factor
        rough *= self._ratio
        smooth += rough
        return smooth

    def _by_cell(self, points: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        lengths = (self._centres**2).sum(axis=1)
        home = (lengths - 2 * points.T @ (self._centres * self._metric).T).argmin(axis=1)
        return ((cell, np.flatnonzero(home == cell)) for cell in np.unique(home))


def _squared_distances(x: np.ndarray, y: np.ndarray) -> Iterator[np.ndarray]:
    """From (2, coordinates, points) and (2, coordinates, rows) to (2, rows, some points) at a time."""
    if max(x.shape[2], y.shape[2]) <= _FEW:
        yield ((x[:, :, None] - y[..., None]) ** 2).sum(axis=1)
        return
    columns = np.concatenate([-2 * x, _squared_lengths(x), np.ones_like(x[:, :1])], axis=1)
    rows = np.concatenate([y, np.ones_like(y[:, :1]), _squared_lengths(y)], axis=1).mT
    length = max(64, _PAIRS // y.shape[2])
    for start in range(0, x.shape[2], length):
        yield rows @ columns[:, :, start : start + length]


def _squared_lengths(x: np.ndarray) -> np.ndarray:
    """Summed in four lanes, after the coordinates that fill no lane."""
    squares, whole = x.swapaxes(0, 1) ** 2, x.shape[1] // 4 * 4
    lanes = [squares[lane:whole:4].sum(axis=0) for lane in range(4)]
    return reduce(np.add, [*squares[whole:], *lanes])[:, None]
