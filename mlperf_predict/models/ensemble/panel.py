"""The trained networks, heard together."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from mlperf_predict.models.ensemble.coordinates import Coordinates
from mlperf_predict.models.ensemble.family import Family
from mlperf_predict.models.ensemble.reach import Approach

_TRIM = 0.3  # of the votes, at each end
_LEAN = 0.35  # of the dissent


@dataclass(frozen=True)
class Panel:
    families: list[Family]
    coordinates: Coordinates
    votes: np.ndarray  # a share of 1 for each network
    mean_log_time: float
    leeway: float  # see `Approach.ceiling`

    def verdict(self, points: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """ln(time) at each point, and the networks' mean distance from it."""
        places = self.coordinates.locate(points)
        way = Approach.to(places, self.coordinates.features.span)
        (outputs, shifts), at_edge, at_inner = (self._hear(where) for where in (places, way.edge, way.inner))
        ceiling = way.ceiling(at_edge[0], at_inner[0], self.leeway)
        outputs[way.outside] = np.minimum(outputs[way.outside], ceiling)
        opinions = outputs + shifts
        middle = self._middle(opinions)
        dissent = np.abs(opinions - middle[:, None]) @ self.votes

        # Sums of power laws tend to curve too much, so where the networks differ the straight way counts too.
        straight = way.straight_on(self._middle(np.add(*at_edge)), self._middle(np.add(*at_inner)))
        room = _LEAN * dissent[way.outside]
        middle[way.outside] += np.clip(straight - middle[way.outside], -room, room)
        return self.mean_log_time + middle, dissent

    def state(self) -> dict[str, Any]:
        families = [family.state() for family in self.families]
        return vars(self) | {"families": families, "coordinates": self.coordinates.state()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        families = [Family.from_state(family) for family in state["families"]]
        return cls(
            **{**state, "families": families, "coordinates": Coordinates.from_state(state["coordinates"])}
        )

    def _hear(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each network's output and its correction, as (points, networks)."""
        normalised = places[:, : len(self.coordinates.features.sources)]
        outputs = [family.outputs(normalised) for family in self.families]
        shifts = [family.correction.at(torch.from_numpy(places)).numpy() for family in self.families]
        return np.hstack(outputs), np.hstack(shifts)

    def _middle(self, opinions: np.ndarray) -> np.ndarray:
        """The trimmed mean, by votes."""
        order = opinions.argsort(axis=1)
        kept = np.diff(self.votes[order].cumsum(axis=1).clip(_TRIM, 1 - _TRIM), prepend=_TRIM)
        return (kept * np.take_along_axis(opinions, order, axis=1)).sum(axis=1) / kept.sum(axis=1)
