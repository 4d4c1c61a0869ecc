"""Beyond the measured range, the networks' answer is weighed against the curve prior's.

The prior is a small network that reads the fitted surface along the line that leads to the point, and says
how such a curve goes on. It learnt from generated curves alone, by the pinball loss, and so gives the
quantiles of the posterior predictive distribution (a prior-fitted network: Müller et al., ICLR 2022). It thus
weighs an overhead that the known points do not show yet, which no fit to those points can.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from safetensors.numpy import load_file

from mlperf_predict.design.dependent_inputs import move_in_step
from mlperf_predict.models.features import Points
from mlperf_predict.table.configurations import number_configurations

POINTS = 7  # of a curve, at most
SHIPPED = Path(__file__).with_name("curve_prior.safetensors")
_STEEPEST = 4.0  # slopes are cut off here, as no generated curve keeps up a steeper one

Surface = Callable[[Points], np.ndarray]

# The networks count half where this, times their held-out error over the root of the rows, is the width
# of the prior's interval. It is large because errors beyond the data are no sampling errors.
_LAW_ERROR = 50.0


@dataclass(frozen=True)
class CurvePrior:
    """`arrays` has the layers, and the distances `ahead` at which the last layer answers."""

    arrays: Mapping[str, np.ndarray]

    @classmethod
    @cache
    def shipped(cls) -> Self:
        return cls(load_file(SHIPPED))

    def quantiles(
        self, behind: np.ndarray, known: np.ndarray, is_resource: np.ndarray, is_downward: np.ndarray
    ) -> np.ndarray:
        """(3, curves, distances): the median change of ln(time), and how far its 5% and 95% points lie off.

        A curve is a row: `behind` has the distances of its POINTS points from the last, in ln units, the last
        point first, and `known` their ln(time). A shorter curve repeats its earliest point.
        """
        signal, slope = describe(behind, known, is_resource, is_downward)
        for layer in range(2):
            signal = signal @ self.arrays[f"weight{layer}"] + self.arrays[f"bias{layer}"]
            signal /= 1 + np.exp(-signal.astype(np.float32).clip(min=-50))  # SiLU
        outputs = (signal @ self.arrays["weight2"] + self.arrays["bias2"]).reshape(len(signal), 3, -1)
        median = (slope[:, None] + outputs[:, 0]) * self.arrays["ahead"]
        widths = np.maximum.accumulate(np.exp(outputs[:, 1:].clip(max=3)), axis=2)
        return np.stack([median, widths[:, 0], widths[:, 1]])

    def at(self, quantiles: np.ndarray, curve: np.ndarray, distance: np.ndarray) -> np.ndarray:
        """(3, points), each on its own curve: straight between the distances, and straight on after them."""
        knots, values = np.append(0, self.arrays["ahead"]), np.pad(quantiles, ((0, 0), (0, 0), (1, 0)))
        before = knots[1:-1].searchsorted(distance)
        share = (distance - knots[before]) / np.diff(knots)[before]
        return (1 - share) * values[:, curve, before] + share * values[:, curve, before + 1]


def describe(
    behind: np.ndarray, known: np.ndarray, is_resource: np.ndarray, is_downward: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The network's inputs, and the last slope. asinh makes a small bend as legible as a large one."""
    gaps = np.diff(behind, axis=1)
    slopes = (-np.diff(known, axis=1) / np.where(gaps > 0, gaps, 1)).clip(-_STEEPEST, _STEEPEST)
    for gap in range(1, POINTS - 1):
        slopes[:, gap] = np.where(gaps[:, gap] > 0, slopes[:, gap], slopes[:, gap - 1])
    bends = np.diff(slopes, axis=1)
    magnified = np.arcsinh(10 * np.hstack([slopes[:, :2], bends, np.diff(bends[:, :3], axis=1)])) / 2
    inputs = np.column_stack([slopes, magnified, np.sqrt(gaps.clip(max=3)), is_resource, is_downward])
    return inputs, slopes[:, 0]


@dataclass(frozen=True)
class Extrapolation:
    """Its constants are fields, so that a saved model keeps its answers when a default changes."""

    prior: CurvePrior
    spans: np.ndarray  # of the numbers, in ln units
    is_resource: np.ndarray
    in_step: np.ndarray  # (numbers, numbers): which rose or fell together in the measurements
    behind: np.ndarray  # (numbers, 2, POINTS): where to read a curve, back from the upper and the lower end
    law_error: float  # over the root of the rows
    largest_error: float  # caps the held-out error: a law may be exact although fewer rows do not show it
    # The prior has read a short curve's noise itself. So that it counts once, the spread from held-out errors
    # fades to this share, over the distance `fading`.
    kept_spread: float
    fading: float = 0.5
    # How much of the networks' disagreement adds to their error: below the prior; above it, since sums of
    # power laws bend upward too readily; and for an exponent above 1 that the last stretch has not kept up.
    disagreement_shares: tuple[float, float, float] = (0.4, 1.2, 6.0)
    stretch: float = 1.3  # two octaves, nearly
    # Of the prior's interval, below and above: real programs meet more surprises than generated ones.
    widening: tuple[float, float] = (1.15, 1.4)

    @classmethod
    def fit(cls, numbers: np.ndarray, spans: np.ndarray, is_resource: np.ndarray, misfit: float) -> Self:
        """`misfit` is the networks' mean error on the rows that they fitted."""
        gaps = np.minimum(0.6, 1 / 9 * spans)  # a curve is read nearly an octave apart, if its range allows
        behind = [
            [_spaced(np.unique(end) * span, gap) for end in (1 - values, values)]
            for values, span, gap in zip(numbers.T, spans, gaps, strict=True)
        ]
        linked = move_in_step(pd.DataFrame(numbers), loosely=True).to_numpy()
        return cls(
            CurvePrior.shipped(),
            spans,
            is_resource,
            np.linalg.matrix_power(linked, len(linked)),  # directly, or through others
            np.array(behind),
            law_error=_LAW_ERROR / np.sqrt(len(numbers)),
            largest_error=8 * misfit,
            kept_spread=len(numbers) / (len(numbers) + 8),
        )

    def beyond(self, points: Points, surface: Surface, fitted: np.ndarray, error: np.ndarray) -> np.ndarray:
        """(4, points): ln(time), the spread, and the interval's sides below and above.

        `surface` gives ln(time) and the disagreement; `fitted` is its answer at the points.
        """
        # Each input that is outside is followed from the edge by itself, and the corrections add up. Inputs
        # that rose together go along one line: any that is over half as far out as the farthest of them has
        # a turn at it, with a weight that starts from zero, so that answers do not jump.
        edge = points.numbers.clip(0, 1)
        excess = np.abs(points.numbers - edge) * self.spans
        farthest = np.column_stack([excess[:, others].max(axis=1) for others in self.in_step])
        shares = (excess / np.where(farthest > 0, farthest, 1) - 0.5).clip(min=0)
        point, axis = shares.nonzero()
        weights = shares[point, axis] / (shares @ self.in_step)[point, axis]
        lines = Points(np.where(self.in_step[axis], points.numbers[point], edge[point]), points.labels[point])
        on_line, is_part = fitted[:, point], (lines.numbers != points.numbers[point]).any(axis=1)
        on_line[:, is_part] = surface(lines.take(is_part))
        log_time, spread, below, above = self._along(axis, lines, surface, on_line, error[point])
        rows = log_time - on_line[0], above, above * spread, below**2, above**2
        correction, room, spread, *squares = (np.bincount(point, weights * row) for row in rows)
        return np.stack([fitted[0] + correction, spread / room, *np.sqrt(squares)])

    def _along(
        self, axis: np.ndarray, points: Points, surface: Surface, fitted: np.ndarray, error: np.ndarray
    ) -> np.ndarray:
        edge = points.numbers.clip(0, 1)
        excess = (points.numbers - edge) * self.spans
        distance = np.abs(excess[np.arange(len(axis)), axis])
        direction = excess / distance[:, None]
        # On a grid many points share a line.
        line, first = number_configurations(
            pd.DataFrame(np.column_stack([axis, edge, direction, points.labels]))
        )
        ends = Points(edge, points.labels).take(first)
        at_edge, exponent, quantiles = self._read(axis[first], ends, direction[first], surface)
        change, below, above = self.prior.at(quantiles, line, distance)
        start, disagreement = at_edge[:, line]

        law_variance = np.minimum(error, self.largest_error) ** 2 * distance

        def trust(disagreement_share: np.ndarray | float) -> np.ndarray:
            """The networks' inverse-variance weight against the prior, which is 1 for an exact law."""
            variance = self.law_error**2 * (law_variance + (disagreement_share * fitted[1]) ** 2)
            return 1 / (1 + variance / (below + above) ** 2)

        downward, upward, steep = self.disagreement_shares
        gap = fitted[0] - start - change
        change += gap * trust(np.where(gap > 0, upward, downward))
        ceiling = np.maximum(exponent[line], 1) * distance
        change = np.minimum(change, ceiling + (change - ceiling) * trust(steep))
        kept = self.kept_spread + (1 - self.kept_spread) * np.exp(-distance / self.fading)
        spread = kept * np.hypot(error, disagreement)
        return np.stack([start + change, spread, self.widening[0] * below, self.widening[1] * above])

    def _read(
        self, axis: np.ndarray, ends: Points, direction: np.ndarray, surface: Surface
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each line: the surface at its end, its last stretch's exponent, and the prior's answer."""
        is_downward = direction[np.arange(len(axis)), axis] < 0
        behind = self.behind[axis, is_downward.astype(int)]
        inner = np.arange(len(axis)), (behind[:, 1:-1] < self.stretch).sum(axis=1)
        pace = direction / self.spans
        behind = behind / np.maximum(1, np.abs(pace).max(axis=1) * behind[:, -1])[:, None]  # stays in range
        is_new = np.diff(behind, axis=1, prepend=-1) > 0
        line, place = is_new.nonzero()
        values = surface(
            Points(ends.numbers[line] - behind[line, place, None] * pace[line], ends.labels[line])
        )
        values = values[:, is_new.cumsum().reshape(is_new.shape) - 1]
        exponents = (values[0, :, :1] - values[0, :, 1:]) / behind[:, 1:]  # over ever longer stretches
        exponent = np.minimum(exponents[:, 0], exponents[inner])  # a step steepens only one of the two
        quantiles = self.prior.quantiles(behind, values[0], self.is_resource[axis], is_downward)
        return values[:, :, 0], exponent, quantiles


def _spaced(distances: np.ndarray, gap: float) -> np.ndarray:
    """The first POINTS of these sorted distances that lie at least `gap` apart; the last one fills up."""
    chosen = [0.0]
    while len(chosen) < POINTS:
        further = distances[distances >= chosen[-1] + gap]
        chosen.append(further[0] if len(further) else chosen[-1])
    return np.array(chosen)
