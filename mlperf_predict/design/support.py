"""Hidden extrapolation: points inside every input's range that are far from all measurements.

Two things reveal one. It breaks a power relation that all measurements keep, as when the size rose with
the processors. Or, seen along two inputs, it lies in a region that is emptier than chance would leave it.
Each pair of inputs has a small map of such regions, so a point costs a few look-ups on a table of any length.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd

from mlperf_predict.design.dependent_inputs import (
    Dependence,
    PowerRelation,
    find_dependent_inputs,
    move_in_step,
)
from mlperf_predict.table.logarithm import log_scale

_MOST_LEVELS = 32  # of a number, on a map
_CHANCE = 0.05  # at most about the share of a random design's points that all maps together flag
_ASIDE = 0.2  # of the levels: how far a point may lie from rows that rose together, or from a planned grid
_SHORTEST_CHAIN = 5  # cells; chance puts so many in order once in 60 tables
_FEWEST_LEFT_OUT = 3  # cells of a grid; fewer may be runs that failed
SLACK = 0.1  # in ln units: rounding, as of a size to a whole cube, is no departure
_OTHER_LABEL = 1.0  # the distance between two labels, in ln units
_MOST_MAPPED = 12  # inputs. Among more, only correlated pairs get a map, as the pairs are too many

FREE_EXPONENT = 1.2  # the side of a 90% interval for an exponent of which the table says nothing
_LABEL_EXPONENT = 0.75  # and for how a label with one row may differ from the others in it
_APART = 0.15  # in ln units: inputs that depart this much from a power relation begin to be told apart


@dataclass(frozen=True)
class Drift:
    """The side of a 90% interval for each ln unit of one of the support's departures."""

    common: float
    labels: dict[str, np.ndarray]  # one for each label of each category that takes part


@dataclass(frozen=True)
class Support:
    """Distances are in ln units: ln 2 where some input would have to be doubled or halved."""

    relations: dict[str, PowerRelation] = field(default_factory=dict)  # by the input that they give
    # For each number, the bounds of its zones: near a level, between two levels, near the next, and so on.
    zones: dict[str, np.ndarray] = field(default_factory=dict)
    pairs: list[list[str]] = field(default_factory=list)
    maps: list[np.ndarray] = field(default_factory=list)  # a distance for each two zones or labels of a pair
    drifts: list[Drift] = field(default_factory=list)  # for each relation, and then for each pair

    @classmethod
    def fit(
        cls,
        inputs: pd.DataFrame,
        times: np.ndarray,
        dependent: Mapping[str, Dependence],
        resources: Collection[str],
        by: str | None,
    ) -> Self:
        """From one row per configuration, of inputs that vary: float64 or pandas categoricals."""
        # The groups of `by` share the maps, since a region that is empty for all of them is empty for each.
        if (shared := inputs.drop(columns=by or [], errors="ignore").drop_duplicates()).shape[1] < 2:
            return cls()
        if by in inputs:  # but each may have raised the size from a start of its own
            found = find_dependent_inputs(inputs, [str(by)], list(resources)).items()
            dependent = {name: each for name, each in found if each.relation and each.relation.exponents}
        axes = {name: _Axis.of(column) for name, column in shared.items()}
        pairs = list(combinations(axes, 2))
        chance = _CHANCE / len(pairs)
        if len(axes) > _MOST_MAPPED:
            pairs = [(a, b) for a, b in pairs if abs(np.corrcoef(axes[a].places, axes[b].places)[0, 1]) > 0.5]
        together = move_in_step(shared.select_dtypes("number"), loosely=True).stack()
        in_step = {pair: bool(together.get(pair)) for pair in pairs}
        maps = {(a, b): _map(axes[a], axes[b], chance, in_step[a, b]) for a, b in pairs}
        maps = {pair: distances for pair, distances in maps.items() if distances.any()}
        zones = {name: axes[name].zones() for pair in maps for name in pair if axes[name].is_number}
        relations = {
            name: replace(each.relation, tolerance=each.relation.tolerance + SLACK)
            for name, each in dependent.items()
            if each.relation and {name, *each.determinants} <= set(inputs)
        }
        tied = [[name, *relation.determinants] for name, relation in relations.items()]
        drifts = [_drift(inputs[names], times, resources, in_step=True, is_relation=True) for names in tied]
        drifts += [_drift(inputs[list(pair)], times, resources, in_step[pair]) for pair in maps]
        return cls(relations, zones, [list(pair) for pair in maps], list(maps.values()), drifts)

    def without(self, by: str | None) -> Self:
        """For points that name no group."""
        kept = {name: each for name, each in self.relations.items() if by not in each.determinants}
        own = [drift for name, drift in zip(self.relations, self.drifts, strict=False) if name in kept]
        return replace(self, relations=kept, drifts=own + self.drifts[len(self.relations) :])

    def departures(self, points: pd.DataFrame) -> Iterator[tuple[list[str], np.ndarray]]:
        """Sets of inputs, each with every point's distance from the measurements along it, or 0 if near."""
        for name, relation in self.relations.items():
            with np.errstate(all="ignore"):  # a number that is not positive lies outside its own range
                distance = np.abs(np.log(points[name].to_numpy()) - relation.log_values(points))
            is_far = (distance > relation.tolerance) & np.isfinite(distance)
            yield [name, *relation.determinants], np.where(is_far, distance, 0)
        places = {
            name: self.zones[name].searchsorted(points[name])
            if name in self.zones
            else points[name].cat.codes
            for name in {name for pair in self.pairs for name in pair}
        }
        for (first, second), distances in zip(self.pairs, self.maps, strict=True):
            yield [first, second], distances[places[first], places[second]]

    def distance(self, points: pd.DataFrame) -> np.ndarray:
        """Each point's largest departure."""
        largest = np.zeros(len(points))
        for _, distance in self.departures(points):
            np.maximum(largest, distance, out=largest)
        return largest

    def drift(self, points: pd.DataFrame) -> np.ndarray:
        """The side of a 90% interval, in ln(time), for the way off the measured region."""
        largest = np.zeros(len(points))
        for (_, distance), drift in zip(self.departures(points), self.drifts, strict=True):
            for size in [drift.common, *(own[points[name].cat.codes] for name, own in drift.labels.items())]:
                np.maximum(largest, distance * size, out=largest)
        return largest


@dataclass(frozen=True)
class _Axis:
    """An input's labels, or some of its measured values at even ranks."""

    is_number: bool
    levels: np.ndarray
    places: np.ndarray  # each row's nearest level

    @classmethod
    def of(cls, column: pd.Series) -> Self:
        if column.dtype == "category":
            return cls(False, column.cat.categories.to_numpy(), column.cat.codes.to_numpy(dtype=int))
        values = np.unique(column)
        levels = values[np.linspace(0, len(values) - 1, min(len(values), _MOST_LEVELS)).round().astype(int)]
        logs = log_scale(levels)
        return cls(True, levels, ((logs[1:] + logs[:-1]) / 2).searchsorted(log_scale(column, levels)))

    def zones(self) -> np.ndarray:
        """Each gap between levels is cut in three."""
        low, high, thirds = self.levels[:-1, None], self.levels[1:, None], np.array([1, 2]) / 3
        geometric = np.abs(low) ** (1 - thirds) * np.abs(high) ** thirds
        return np.where(low > 0, geometric, low + thirds * (high - low)).ravel()

    def steps(self) -> np.ndarray:
        """The distance between each two levels of a number."""
        logs = log_scale(self.levels)
        return np.abs(logs[:, None] - logs)


def _map(first: _Axis, second: _Axis, chance: float, in_step: bool) -> np.ndarray:
    if first.is_number and not second.is_number:
        return _map(second, first, chance, in_step).T
    counts = np.zeros((len(first.levels), len(second.levels)), dtype=int)
    np.add.at(counts, (first.places, second.places), 1)
    if first.is_number:
        distances = _by_zone(_by_zone(_empty_corners(counts, first, second, chance, in_step)).T).T
    elif second.is_number:
        distances = _by_zone(_beyond_labels(counts, second, chance).T).T
    else:
        distances = _OTHER_LABEL * (counts == 0)
    return distances.astype(np.float16)


def _by_zone(by_level: np.ndarray) -> np.ndarray:
    """Midway between two levels, a point is as near the measurements as the nearer of them."""
    zones = np.arange(2 * len(by_level) - 1)
    return np.minimum(by_level[zones // 2], by_level[(zones + 1) // 2])


def _empty_corners(
    counts: np.ndarray, first: _Axis, second: _Axis, chance: float, in_step: bool
) -> np.ndarray:
    """The distances of the cells that rows do not surround, and whose empty neighbourhood is large.

    Rows drawn at random would all miss a share A of the cells with probability (1 - A)^rows.
    """
    seen = counts > 0
    surrounded = np.ones_like(seen)
    for flipped in ((), (0,), (1,), (0, 1)):
        surrounded &= np.flip(np.flip(seen, flipped).cumsum(axis=0).cumsum(axis=1) > 0, flipped)
    across, along = (
        np.abs(np.subtract.outer(*2 * [np.linspace(0, 1, size)])).round(9) for size in seen.shape
    )
    radius = _to_nearest(seen, across, along, np.maximum)
    share = (across[:, None] < radius[..., None]).mean(axis=2) * (along < radius[..., None]).mean(axis=2)
    # Most of a grid with no hole in it was planned, so what it lacks was left out for a reason.
    is_planned = (seen == surrounded).all() and _FEWEST_LEFT_OUT <= (~seen).sum() < seen.sum()
    is_far = ((1 - share) ** counts.sum() < chance) | (
        (in_step or is_planned or _is_chain(seen)) & (radius > _ASIDE)
    )
    return (is_far & ~surrounded) * _to_nearest(seen, first.steps(), second.steps(), np.add)


def _is_chain(seen: np.ndarray) -> bool:
    """Whether one number never fell, or never rose, as the other rose: as when nodes are filled first."""
    orders = (np.diff(cells.nonzero()[1]) for cells in (seen, seen[:, ::-1]))
    return seen.sum() >= _SHORTEST_CHAIN and any((steps >= 0).all() for steps in orders)


def _to_nearest(seen: np.ndarray, across: np.ndarray, along: np.ndarray, combine: np.ufunc) -> np.ndarray:
    """From each cell to the nearest seen one, given the distances along each of the two axes."""
    in_row = np.where(seen[:, None], along, np.inf).min(axis=2)
    return combine(across[..., None], in_row).min(axis=1)


def _beyond_labels(counts: np.ndarray, number: _Axis, chance: float) -> np.ndarray:
    """How far levels lie beyond a label's own range, if that is one level, or too short for chance.

    The empty levels around one are unlikely if the label has many rows, or if few cells are empty at all.
    """
    seen, logs, ranks = counts > 0, log_scale(number.levels), np.arange(len(number.levels))
    first, last = seen.argmax(axis=1)[:, None], ranks[-1] - seen[:, ::-1].argmax(axis=1)[:, None]
    steps = np.maximum(first - ranks, ranks - last)
    empty = np.minimum(2 * steps - 1, np.where(ranks < first, first, ranks[-1] - last)).clip(min=0)
    by_rows = (1 - empty / len(ranks)) ** counts.sum(axis=1, keepdims=True)
    is_far = (first == last) | (np.minimum(by_rows, (~seen).mean() ** empty) < chance)
    beyond = np.maximum(logs[first] - logs, logs - logs[last])
    return np.where(is_far & (beyond > SLACK), beyond, 0)


def _drift(
    inputs: pd.DataFrame,
    times: np.ndarray,
    resources: Collection[str],
    in_step: bool,
    is_relation: bool = False,
) -> Drift:
    """How unsure an exponent is off the measured region: wholly, if the other inputs determine the first."""
    numbers, labels = inputs.select_dtypes("number"), inputs.select_dtypes("category")
    rows, is_confounded = {}, True
    for name, column in labels.items():
        rows[name] = column.value_counts(sort=False).to_numpy()
        for number, values in numbers.items():
            # Rows at one value say little of an exponent, and nothing of how a program scales.
            count = values.groupby(column, observed=False).nunique().to_numpy()
            rows[name] = np.minimum(rows[name], 2 * count - 1 if number in resources else 3 * count)
            is_confounded &= count.max() == 1
    common = 0.0
    if numbers.shape[1] and (is_relation or is_confounded):
        logs = np.array([log_scale(column) for _, column in numbers.items()])
        one_hot = (pd.get_dummies(column) for _, column in labels.items())
        others = np.column_stack([np.ones(len(inputs)), *logs[1:], *one_hot])
        apart = np.std(logs[0] - others @ np.linalg.lstsq(others, logs[0])[0])
        spans, common = np.ptp(logs, axis=1), FREE_EXPONENT
        if in_step or not labels.empty:
            # The exponent is that of the input that moved most, as the ranks do beside the edge of a cube.
            # A trend along the rows is shared out between the inputs, and may belong to one of them.
            trend = abs(np.polyfit(logs[0], np.log(times), 1)[0]) * spans[0]
            common = (common * spans.max() + trend / 2) / (spans[0] if is_relation else spans.min())
        common /= np.hypot(1, apart / _APART)
    return Drift(float(common), {name: _LABEL_EXPONENT / rows[name].clip(min=1) for name in rows})
