"""Kriging of each network's residuals. A large table is cut into cells, so a point costs the same in any."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from sklearn.cluster import MiniBatchKMeans
from torch import Tensor

from mlperf_predict.models.ensemble.kernel import Kernel

_ONE_CELL_ROWS = 1024
_CELL_ROWS = 256
_PAIRS = 2**16  # of points and rows at a time, which keeps the work in the cache


@dataclass(frozen=True)
class Correction:
    kernel: Kernel
    places: Tensor  # (n, coordinates)
    centres: Tensor
    pulls: Tensor  # (n, B): the inverse covariance times each network's residuals

    @classmethod
    def fit(cls, kernel: Kernel, places: Tensor, residuals: Tensor, seed: int) -> tuple[Self, Tensor]:
        """From residuals (n, B). Also gives what is left of each when its own row takes no part."""
        correction = cls(kernel, places, _centres(kernel, places, seed), torch.zeros_like(residuals))
        left = residuals.clone()
        for rows in correction._rows_by_cell:
            # Where rows crowd into one cell, interleaved parts of it each give a correction to average.
            parts = math.ceil(len(rows) / _ONE_CELL_ROWS)
            for part in (rows[start::parts] for start in range(parts)):
                whitener = kernel.whitener(places[part], residuals[part].mean(1))
                pulls = whitener.T @ (whitener @ residuals[part])
                correction.pulls[part] = pulls / parts
                left[part] = pulls / whitener.square().sum(0)[:, None]
        return correction, left

    @classmethod
    def none(cls, kernel: Kernel, networks: int) -> Self:
        origin = torch.zeros_like(kernel.rates[:1])
        return cls(kernel, origin[:0], origin, origin.new_zeros(0, networks))

    def at(self, points: Tensor) -> Tensor:
        """(points, B)"""
        shifts = points.new_zeros(len(points), self.pulls.shape[1])
        for these, rows in self._cells(points):
            places, pulls = self.places[rows], self.pulls[rows]
            for part in these.split(math.ceil(_PAIRS / len(rows))):
                shifts[part] = self.kernel.between(points[part], places) @ pulls
        return shifts

    def state(self) -> dict[str, Any]:
        return {
            "variances": self.kernel.variances.numpy(),
            "rates": self.kernel.rates.numpy(),
            "noise": self.kernel.noise,
            "places": self.places.numpy(),
            "centres": self.centres.numpy(),
            "pulls": self.pulls.numpy(),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        kernel = Kernel(torch.tensor(state["variances"]), torch.tensor(state["rates"]), state["noise"])
        return cls(kernel, *(torch.tensor(state[name]) for name in ("places", "centres", "pulls")))

    @cached_property
    def _rows_by_cell(self) -> tuple[Tensor, ...]:
        return self._by_cell(self.places)

    def _by_cell(self, points: Tensor) -> tuple[Tensor, ...]:
        stretched = points * self.kernel.metric
        cell = torch.cat([torch.cdist(part, self.centres).argmin(1) for part in stretched.split(4096)])
        return cell.argsort(stable=True).split(cell.bincount(minlength=len(self.centres)).tolist())

    def _cells(self, points: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """For each cell that has both: the points in it, and the rows in it."""
        cells = zip(self._by_cell(points), self._rows_by_cell, strict=True)
        return ((these, rows) for these, rows in cells if len(these) and len(rows))


def _centres(kernel: Kernel, places: Tensor, seed: int) -> Tensor:
    stretched = places * kernel.metric
    if len(places) <= _ONE_CELL_ROWS:
        return stretched.mean(0, keepdim=True)
    cells = MiniBatchKMeans(len(places) // _CELL_ROWS, n_init=1, random_state=seed, compute_labels=False)
    return torch.tensor(cells.fit(stretched.numpy()).cluster_centers_)
