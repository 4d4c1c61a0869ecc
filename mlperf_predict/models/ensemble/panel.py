"""The trained networks, heard together."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from mlperf_predict.models.ensemble.coordinates import Coordinates
from mlperf_predict.models.ensemble.family import Family
from mlperf_predict.models.ensemble.reach import restrained

_TRIM = 0.2  # of the votes, at each end


@dataclass(frozen=True)
class Panel:
    families: list[Family]
    coordinates: Coordinates
    votes: np.ndarray  # a share of 1 for each network
    mean_log_time: float
    leeway: float  # see `restrained`

    def opinions(self, points: pd.DataFrame) -> np.ndarray:
        """Each network's corrected ln(time): (points, networks)."""
        features = self.coordinates.features
        normalised, places = features.transform(points), torch.from_numpy(self.coordinates.locate(points))
        by_family = [
            restrained(family.outputs, normalised, features.span, self.leeway)
            + family.correction.at(places).numpy()
            for family in self.families
        ]
        return self.mean_log_time + np.hstack(by_family)

    def verdict(self, points: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """The trimmed mean of the opinions, and their mean distance from it."""
        opinions = self.opinions(points)
        order = opinions.argsort(axis=1)
        kept = np.diff(self.votes[order].cumsum(axis=1).clip(_TRIM, 1 - _TRIM), prepend=_TRIM)
        middle = (kept * np.take_along_axis(opinions, order, axis=1)).sum(axis=1) / kept.sum(axis=1)
        return middle, np.abs(opinions - middle[:, None]) @ self.votes

    def state(self) -> dict[str, Any]:
        families = [family.state() for family in self.families]
        return vars(self) | {"families": families, "coordinates": self.coordinates.state()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        families = [Family.from_state(family) for family in state["families"]]
        return cls(
            **{**state, "families": families, "coordinates": Coordinates.from_state(state["coordinates"])}
        )
