"""Where the measurements lie, and how far a point is from them. Distances are in ln units."""

import gc
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from mlperf_predict.design.inputs import is_outside
from mlperf_predict.design.space import Space
from mlperf_predict.design.support import FREE_EXPONENT, SLACK, Support
from mlperf_predict.errors import UserError
from mlperf_predict.table.logarithm import log_scale

FEWEST_FOR_A_TREND = 3  # configurations: two to draw it through, and one to test it on
_BEND = 0.25  # a 90% bound on half the curvature of ln(time); Amdahl's law has half that, an overhead more


@dataclass(frozen=True, kw_only=True, eq=False)
class MeasuredSpace(Space):
    support: Support = field(default_factory=Support)  # the gaps inside the inputs' ranges
    machine: list[str] = field(default_factory=list)  # numbers that together describe one of a few machines

    def extrapolated(self, points: Any) -> list[list[str]]:
        """For each point, the inputs outside their ranges, then those whose values never came together."""
        frame = self.conform(points)
        flags = {name: distance > 0 for name, distance in self._beyond_ranges(frame)}
        for names, distance in self._departures(frame):
            together = " with ".join(sorted(names, key=self.names.index))
            is_named = np.any([flags[name] for name in names if name in flags], axis=0)
            flags[together] = flags.get(together, False) | ((distance > 0) & ~is_named)
        found = _empty_lists(len(frame))
        for name, is_flagged in flags.items():
            for row in np.flatnonzero(is_flagged).tolist():
                found[row].append(name)
        return found

    def reach(self, points: Any) -> np.ndarray:
        """How many times beyond the measurements each point lies along some input; 1 among them.

        A group that ran at one value of a number shows no trend, so any other value is infinitely far.
        """
        frame = self.conform(points)
        distances = [distance for name, distance in self._beyond_ranges(frame) if name not in self.computable]
        distances += [distance for _, distance in self._departures(frame)]
        for name, (low, high) in (self._own_ranges(frame, [self.by]) if self.by else {}).items():
            distances.append(np.where((low == high) & is_outside(frame[name], low, high), np.inf, 0))
        return np.exp(np.max([np.zeros(len(frame)), *distances], axis=0))

    def is_beyond(self, conformed: pd.DataFrame) -> np.ndarray:
        """Whether each point is outside a range, or in a gap that chance would not have left."""
        distances = [distance for _, distance in self._beyond_ranges(conformed, own_group=False)]
        return np.max([self.support.distance(conformed), *distances], axis=0) > 0

    def drift(self, conformed: pd.DataFrame) -> np.ndarray:
        """The side of a 90% interval, in ln(time), for what no error on the measured rows can show."""
        drift = self.drift_in_gaps(conformed)
        has_trend = not 0 < len(self.measured) < FEWEST_FOR_A_TREND
        for known in self.inputs:
            is_untold = known.name in self.constants or not has_trend
            if is_untold and known.is_number and known.name not in self.amounts:
                ends = np.array([known.low, known.high])
                gaps = np.abs(log_scale(conformed[known.name], ends)[:, None] - log_scale(ends))
                drift = np.hypot(drift, FREE_EXPONENT * gaps.min(axis=1))
        return drift

    def drift_in_gaps(self, conformed: pd.DataFrame) -> np.ndarray:
        """The part of `drift` inside the ranges. Two values of a number show no bend between them."""
        drift = self.support.drift(conformed)
        for name in self._two_valued:
            values, ends = conformed[name].to_numpy(), [self[name].low, self[name].high]
            between = np.flatnonzero((ends[0] < values) & (values < ends[1]))
            gaps = np.abs(log_scale(values[between], ends)[:, None] - log_scale(ends))
            drift[between] = np.hypot(drift[between], _BEND * gaps.prod(axis=1))
        return drift

    def off_formulas(self, conformed: pd.DataFrame) -> Iterator[tuple[list[str], np.ndarray]]:
        """Each derived input with its sources, and how far a point gives it another value than its formula.

        It never varied by itself, so a model may have put any share of its sources' effect on it.
        """
        for name in self.modelled:
            if name in self.computable and self[name].is_number and (sources := self.sources(name)):
                with suppress(UserError):  # the formula has no value at some point
                    usual, gaps = (self._formula_gaps(rows, name) for rows in (self._conformed, conformed))
                    yield [name, *sources], np.where(gaps > usual.max(initial=0) + SLACK, gaps, 0)

    def coordinate(self, points: pd.DataFrame, name: str) -> np.ndarray:
        """A number on the scale on which it acts."""
        return log_scale(points[name], self.measured[name])

    def among_measured(self, points: pd.DataFrame, first: str, second: str) -> np.ndarray:
        """Which points lie in the convex hull of the measured ones, seen along these two inputs."""
        first, second = sorted((first, second), key=lambda name: self[name].is_number)
        if self[first].is_number:
            sides = self._hull(first, second)
            return (self._plane(points, first, second) @ sides[:, :2].T + sides[:, 2] <= 1e-6).all(axis=1)
        if self[second].is_number:
            ranges = self.measured.groupby(first, observed=True)[second].agg(["min", "max"])
            low, high = ranges.reindex(points[first]).to_numpy(dtype=float).T
            return (low <= points[second].to_numpy()) & (points[second].to_numpy() <= high)
        seen = pd.MultiIndex.from_frame(self.measured[[first, second]])
        return pd.MultiIndex.from_frame(points[[first, second]]).isin(seen)

    def resembles_measured(self, points: pd.DataFrame, changed: Collection[str]) -> np.ndarray:
        """Which complete points are allowed, and lie among the measured ones along the `changed` inputs."""
        inside = self.allows(points)
        for pair in combinations(self.free, 2):
            if any(name in changed for name in pair):
                inside &= self.among_measured(points, *pair)
        for known in (self[name] for name in self.dependent if self[name].is_number):
            # A dependent input's rule is approximate, so its range is too.
            low, high = known.low - 0.1 * abs(known.low), known.high + 0.1 * abs(known.high)
            inside &= points[known.name].between(low, high).to_numpy()
        return inside

    def sample(self, size: int, seed: int = 0) -> pd.DataFrame:
        """Complete points that spread over the measured region, as independent as that region allows.

        Each starts as a measured configuration. One free input after another takes the value of another
        configuration, unless the result would be impossible or unlike anything measured.
        """
        rng, count = np.random.default_rng(seed), len(self.measured)
        points = self.measured.iloc[rng.permutation(max(size, count))[:size] % count].reset_index(drop=True)
        for name in self.free:
            drawn = self.measured[name].iloc[rng.integers(count, size=size)]
            moved = self.complete(points[self.free].assign(**{name: drawn.to_numpy()}))[self.names]
            accepted = self.resembles_measured(moved, [name])
            points = pd.concat([moved[accepted], points[~accepted]], ignore_index=True)
        return points

    @cached_property
    def _two_valued(self) -> list[str]:
        free = (name for name in self.modelled if name in self.free and self[name].is_number)
        return [name for name in free if self.measured[name].nunique() == 2]

    def _formula_gaps(self, rows: pd.DataFrame, name: str) -> np.ndarray:
        given, computed = rows[name].to_numpy(), np.asarray(self._derive(name, rows.drop(columns=name)))
        differs, gaps, ends = given != computed, np.zeros(len(rows)), [self[name].low, self[name].high]
        gaps[differs] = np.abs(log_scale(given[differs], ends) - log_scale(computed[differs], ends))
        return gaps

    def _plane(self, points: pd.DataFrame, first: str, second: str) -> np.ndarray:
        return np.column_stack([self.coordinate(points, first), self.coordinate(points, second)])

    @cached_property
    def _hulls(self) -> dict[tuple[str, str], np.ndarray]:
        return {}

    def _hull(self, first: str, second: str) -> np.ndarray:
        from scipy.spatial import ConvexHull  # here, since `predict` would wait for it

        if (first, second) not in self._hulls:
            corners = self._plane(self.measured[[first, second]].drop_duplicates(), first, second)
            if len(corners) > 3:
                corners = corners[ConvexHull(corners, qhull_options="QJ").vertices]
            # A little width, since points on one line have no hull.
            padded = corners + 1e-7 * np.array([[[1, 0]], [[0, 1]], [[-1, -1]]])
            self._hulls[first, second] = ConvexHull(padded.reshape(-1, 2), qhull_options="QJ").equations
        return self._hulls[first, second]

    def _beyond_ranges(self, frame: pd.DataFrame, own_group: bool = True) -> Iterator[tuple[str, np.ndarray]]:
        """Each number, with every point's distance from its range in ln units. A group has its own range."""
        ranges = self._own_ranges(frame, [self.by]) if self.by and own_group else {}
        for known in self.inputs:
            if known.is_number and known.name not in self.amounts:
                ends = ranges.get(known.name, (known.low, known.high))
                yield known.name, self._distance(frame, known.name, *ends)

    def _departures(self, frame: pd.DataFrame) -> Iterator[tuple[list[str], np.ndarray]]:
        """Sets of inputs, each with every point's distance from the measurements along it, or 0 if near."""
        yield from self.support.departures(frame)
        yield from self.off_formulas(frame)
        labels = [name for name in self.modelled if not self[name].is_number]
        for label in labels if self.by else []:
            yield [label], self._is_new(frame, [self.by, label]).astype(float)
        if self.machine:
            yield self.machine, self._is_new(frame, self.machine).astype(float)
        # A machine or an application has its own range, wherever the others were measured.
        for keys in [*([label] for label in labels), *([self.machine] if self.machine else [])]:
            for name, (low, high) in self._own_ranges(frame, keys).items():
                if name not in self.computable and not set(self.sources(name)) <= set(keys):
                    yield [name, keys[0]], self._distance(frame, name, low, high)

    @cached_property
    def _conformed(self) -> pd.DataFrame:
        return self.conform(self.measured)

    def _is_new(self, frame: pd.DataFrame, keys: list[Any]) -> np.ndarray:
        seen = pd.MultiIndex.from_frame(self._conformed[keys])
        return ~pd.MultiIndex.from_frame(frame[keys]).isin(seen) & (len(seen) > 0)

    def _own_ranges(self, frame: pd.DataFrame, keys: Collection[str]) -> dict[str, np.ndarray]:
        """Each number's (2, points) range over the rows that share a point's `keys`, or else NaN."""
        numbers = [name for name in self.modelled if self[name].is_number and name not in keys]
        if not numbers or self.measured.empty:
            return {}
        ranges = self._conformed.groupby(list(keys), observed=True)[numbers].agg(["min", "max"])
        wanted = pd.MultiIndex.from_frame(frame[list(keys)])
        rows = pd.MultiIndex.from_frame(ranges.index.to_frame()).get_indexer(wanted)
        return {name: np.vstack([ranges[name], [np.nan, np.nan]])[rows].T for name in numbers}

    def _distance(self, frame: pd.DataFrame, name: str, low: Any, high: Any) -> np.ndarray:
        values, distance = frame[name].to_numpy(), np.zeros(len(frame))
        if (outside := is_outside(values, low, high)).any():
            ends, nearest = [self[name].low, self[name].high], np.clip(values, low, high)
            distance[outside] = np.abs(log_scale(values[outside], ends) - log_scale(nearest[outside], ends))
        return distance


def _empty_lists(count: int) -> list[list[str]]:
    """The garbage collector would spend ten times as long on a million of them as making them takes."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return [[] for _ in range(count)]
    finally:
        if was_enabled:
            gc.enable()
