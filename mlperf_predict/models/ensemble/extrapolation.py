"""Beyond the measured range, the networks' answer is weighed against the curve prior's.

The prior reads the fitted surface along the line that leads to the point, and says how such a curve goes on.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from mlperf_predict.models.ensemble.curve_prior import POINTS, CurvePrior
from mlperf_predict.models.ensemble.encoding import Points
from mlperf_predict.models.ensemble.settings import Settings


@dataclass(frozen=True)
class Extrapolation:
    prior: CurvePrior
    spans: np.ndarray  # of the numbers, in ln units
    is_resource: np.ndarray
    behind: np.ndarray  # (numbers, 2, POINTS): where to read a curve, back from the upper and the lower end
    law_share: float  # these four are described in `Settings`
    law_drift: float
    law_reach: float
    conflict: float

    @classmethod
    def fit(cls, numbers: np.ndarray, spans: np.ndarray, is_resource: np.ndarray, settings: Settings) -> Self:
        gaps = np.minimum(settings.level_gap, settings.level_share * spans)
        behind = [
            [_spaced(np.unique(end) * span, gap) for end in (1 - values, values)]
            for values, span, gap in zip(numbers.T, spans, gaps, strict=True)
        ]
        constants = settings.law_share, settings.law_drift, settings.law_reach, settings.conflict
        return cls(CurvePrior.shipped(), spans, is_resource, np.array(behind), *constants)

    def beyond(
        self, points: Points, surface: Callable[[Points], np.ndarray], fitted: np.ndarray, error: np.ndarray
    ) -> np.ndarray:
        """(4, points): ln(time), the disagreement at the edge, and the interval's sides below and above.

        `surface` gives ln(time) and the disagreement; `fitted` is its answer at the points.
        """
        edge = points.numbers.clip(0, 1)
        excess = (points.numbers - edge) * self.spans
        distance = np.abs(excess).max(axis=1)
        direction = excess / distance[:, None]
        # On a grid many points share a line.
        keys = pd.DataFrame(np.hstack([edge, direction, points.labels]))
        line = keys.groupby(list(keys), sort=False, dropna=False).ngroup().to_numpy()
        first = np.unique(line, return_index=True)[1]
        at_edge, quantiles = self._read(Points(edge, points.labels).take(first), direction[first], surface)
        change, below, above = self.prior.at(quantiles, line, distance)

        expected = at_edge[0, line] + change
        gap = fitted[0] - expected
        # Inverse-variance weights: an exact law is followed, and an uncertain one can pull only so far.
        uncertainty = np.hypot(fitted[1], self.law_drift * error * distance)
        weight = 1 / (1 + (uncertainty / (self.law_share * (below + above) / 2)) ** 2)
        reach = self.law_reach / np.maximum(1 - weight, 1e-9)
        shift = weight * gap.clip(-reach * below, reach * above)
        left = self.conflict * (gap - shift).clip(-below, above)
        below, above = np.hypot(below, left.clip(max=0)), np.hypot(above, left.clip(min=0))
        return np.stack([expected + shift, at_edge[1, line], below, above])

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        return cls(**{**state, "prior": CurvePrior(**state["prior"])})

    def _read(
        self, ends: Points, direction: np.ndarray, surface: Callable[[Points], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The surface at the end of each line, and the prior's quantiles for the curve along it."""
        axis = np.abs(direction).argmax(axis=1)
        is_downward = direction[np.arange(len(axis)), axis] < 0
        behind = self.behind[axis, is_downward.astype(int)]
        pace = direction / self.spans
        behind = behind / np.maximum(1, np.abs(pace).max(axis=1) * behind[:, -1])[:, None]  # stays in range
        is_new = np.diff(behind, axis=1, prepend=-1) > 0
        line, place = is_new.nonzero()
        values = surface(
            Points(ends.numbers[line] - behind[line, place, None] * pace[line], ends.labels[line])
        )
        values = values[:, is_new.cumsum().reshape(is_new.shape) - 1]
        return values[:, :, 0], self.prior.quantiles(behind, values[0], self.is_resource[axis], is_downward)


def _spaced(distances: np.ndarray, gap: float) -> np.ndarray:
    """The first POINTS of these sorted distances that lie at least `gap` apart; the last one fills up."""
    chosen = [0.0]
    while len(chosen) < POINTS:
        further = distances[distances >= chosen[-1] + gap]
        chosen.append(further[0] if len(further) else chosen[-1])
    return np.array(chosen)
