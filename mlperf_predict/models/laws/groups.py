"""A model for each value of one input, which answers each point from the runs of its own group.

Groups get mixtures of short laws, fitted in batches. One that those do not suit gets an ordinary `Fit`.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import nan
from typing import Any, Self

import numpy as np
import pandas as pd

from mlperf_predict.design.design import Design
from mlperf_predict.design.measured_space import FEWEST_FOR_A_TREND
from mlperf_predict.errors import UserError
from mlperf_predict.models.fit import Fit, Runs
from mlperf_predict.models.forecast import Offsets, tail_factor, widen
from mlperf_predict.models.laws.engine import Hypotheses, as_law, features
from mlperf_predict.models.laws.law import Factor, Law
from mlperf_predict.models.laws.mixture import KEPT, LABEL_SCALE, Part, Sample
from mlperf_predict.models.method import Learning, TrainingStep
from mlperf_predict.models.noise import Noise
from mlperf_predict.table.configurations import coarse_tick, exact_copies, medians, number_configurations
from mlperf_predict.table.logarithm import find_knee, soft_log
from mlperf_predict.table.roles import USUAL_NAMES

# A group beyond either limit has the data for the ensemble, and a batch's cost grows with their cubes.
_MOST_CONFIGURATIONS, _MOST_LABELS = 200, 12
_BATCHED = -1  # in place of the number of a group
_SIDE = 1.645  # of a 90% interval, in deviations
_MEDIAN_OVER_MEAN = 1.2  # of their standard errors, for a handful of normal runs
_WORTH_SPREADING = 60.0  # CPU seconds of work; each worker spends several on its imports


@dataclass(frozen=True)
class Encoding:
    """Each group has one-hot slots for just the labels that it saw, and a last one for any other."""

    numbers: list[str]  # the axis of scale first
    knees: np.ndarray
    categories: list[str]
    seen: np.ndarray  # a key for each label of each group, sorted
    slots: int

    @classmethod
    def fit(cls, runs: pd.DataFrame, group: np.ndarray, axes: Sequence[str]) -> Self:
        categories = list(runs.select_dtypes("category"))
        numbers = [name for name in dict.fromkeys([*axes, *runs]) if name in runs and name not in categories]
        keys, stride = _label_keys(runs[categories], group)
        seen = np.unique(keys)
        slots = int(np.bincount(seen // stride).max()) + 1 if categories else 0
        return cls(numbers, np.array([find_knee(runs[name]) for name in numbers]), categories, seen, slots)

    def __call__(self, points: pd.DataFrame, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """ln x and the labels. Where there is no number, a constant stands in as the axis."""
        inputs = soft_log(points[self.numbers].to_numpy(dtype=float), self.knees)
        keys, stride = _label_keys(points[self.categories], group)
        slot = np.searchsorted(self.seen, keys) - np.searchsorted(self.seen, group * stride)[:, None]
        slot[~np.isin(keys, self.seen)] = self.slots - 1
        labels = (slot[..., None] == np.arange(self.slots)).sum(axis=1, dtype=float)
        return inputs if self.numbers else np.zeros((len(points), 1)), labels


@dataclass(frozen=True)
class Batched:
    """The groups with mixtures of short laws."""

    groups: np.ndarray  # sorted; the other fields number the groups by their places here
    encoding: Encoding
    sample: Sample
    hypotheses: Hypotheses
    # Without repetitions the discrepancy passes through every run, though what it follows may be noise.
    # So such a group's scatter about its plain law sets the least width of its intervals.
    scatter: np.ndarray

    @classmethod
    def fit(cls, runs: Runs, group: np.ndarray, axes: Sequence[str], learning: Learning) -> Self:
        groups, group = np.unique(group, return_inverse=True)
        encoding, log_times = Encoding.fit(runs.inputs, group, axes), np.log(runs.times)
        configuration, first = _configurations(runs.inputs, group)
        count, owner = np.bincount(configuration), group[first]
        usual_count = np.bincount(group) / np.bincount(owner)
        owners = pd.DataFrame({"group": pd.Categorical(owner)})
        found = Noise.fit(owners, configuration, log_times, "mean")
        noise = found.deviation(owners.drop_duplicates())
        if tick := coarse_tick(runs.times):  # equal readings of a coarse clock are no sign of a steady time
            noise = np.hypot(noise, np.bincount(group, tick / runs.times) / np.bincount(group) / 2)
        sample = Sample(
            np.append(0, np.cumsum(np.bincount(owner))),
            *encoding(runs.inputs.iloc[first], owner),
            log_time=medians(log_times, configuration),
            weight=count / usual_count[owner],
            run_noise=noise,
            median_noise=noise * np.minimum(_MEDIAN_OVER_MEAN / np.sqrt(usual_count), 1),
        )
        parts, scatter = sample.parts(), np.zeros(len(groups))
        laws, scatters = zip(*_run_all(Part.fit, [sample.of(part) for part in parts], learning), strict=True)
        scatter[np.concatenate(parts)] = np.concatenate(scatters)
        return cls(groups, encoding, sample, Hypotheses.joined(laws), np.where(usual_count == 1, scatter, 0))

    def at(self, points: pd.DataFrame, group: np.ndarray) -> tuple[np.ndarray, Offsets]:
        place = np.searchsorted(self.groups, group)
        inputs, labels = self.encoding(points, place)
        log_medians = self.sample.quantiles(self.hypotheses, place, inputs, labels, np.array([0.5]))[0]

        def offsets(levels: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            found = self.sample.quantiles(self.hypotheses, place[rows], inputs[rows], labels[rows], levels)
            found -= log_medians[rows]
            sides = _SIDE * tail_factor(levels)[:, None]
            least = sides * np.sqrt(2) * self.scatter[place[rows]]  # the old run and the new one both scatter
            found = np.where(np.abs(found) < np.abs(least), least, found)
            noise = sides * np.maximum(self.sample.run_noise, self.scatter)[place[rows]]
            return found, (noise / np.maximum(np.abs(found), 1e-12)) ** 2

        return log_medians, offsets

    def without_trend(self) -> np.ndarray:
        values = pd.Series(self.sample.inputs[:, 0]).groupby(self.groups.repeat(self.sample.sizes)).nunique()
        return self.groups[(values < FEWEST_FOR_A_TREND) & bool(self.encoding.numbers)]

    def laws(self, points: pd.DataFrame, group: np.ndarray) -> list[Law]:
        """Each group's most probable law with round exponents, for the point's labels."""
        place, sample = np.searchsorted(self.groups, group), self.sample
        laws, labels = self.hypotheses[KEPT * place], self.encoding(points, place)[1]
        top = np.maximum.reduceat(sample.inputs, sample.starts[:-1])[place]
        # A law that needs a discrepancy is only a trend, and is scaled to pass through the largest run.
        gap = sample.quantiles(self.hypotheses, place, top, labels, np.array([0.5]))[0]
        gap -= laws.linearised(features(top, labels, top)[:, None], laws.free())[0][:, 0]
        laws.weights[:, 0, 0] += np.where(laws.kernel > 0, gap, 0)
        is_trend = (laws.kernel > 0) | np.isin(group, self.without_trend())
        numbers = [Factor(name) for name in self.encoding.numbers]
        return [
            replace(as_law(laws.weights[row], labels[row], top[row], numbers), is_trend=bool(is_trend[row]))
            for row in range(len(group))
        ]


@dataclass(frozen=True)
class Separate:
    """A group with an ordinary fit."""

    group: int
    design: Design
    fit: Fit

    def at(self, points: pd.DataFrame, group: np.ndarray) -> tuple[np.ndarray, Offsets]:
        """A label that only other groups had is replaced by one of this group's, and widens the interval."""
        points, unseen = points.copy(), np.zeros(len(points))
        for known in (known for known in self.design.inputs if not known.is_number):
            is_new = ~points[known.name].isin(known.categories)
            points[known.name] = points[known.name].mask(is_new, known.categories[0])
            unseen += is_new.to_numpy()
        log_medians, own = self.fit.at(self.design.conform(points), self.design)
        side = _SIDE * LABEL_SCALE * np.sqrt(2 * unseen)

        def offsets(levels: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return widen(*own(levels, rows), levels, side[rows])

        return log_medians, offsets


@dataclass(frozen=True)
class Groups:
    inputs: list[str]  # those that a group's model sees
    batched: Batched | None
    separate: list[Separate]

    @classmethod
    def of(cls, runs: Runs, design: Design, learning: Learning) -> Self:
        runs = runs[np.flatnonzero(runs.is_stopped | ~exact_copies(runs.inputs, runs.times))]
        names, is_default = design.modelled, learning.method == "ensemble"
        group, runs = _groups(runs.inputs, design), replace(runs, inputs=runs.inputs[names])
        roles = {role: name for role, name in design.roles.items() if name in names}
        quiet = Learning(learning.method, learning.options, learning.seed, learning.device)
        apart = _rows(np.where(_unsuited(runs, group) | (not is_default), group, _BATCHED))
        tasks = [(each, runs[rows], roles, quiet) for each, rows in apart.items() if each != _BATCHED]
        fits = _run_all(_fit_one, tasks, learning)
        separate = [fit for fit in fits if isinstance(fit, Separate)]
        if not separate and not is_default:
            raise UserError(f"method={learning.method} fits none of the groups. {fits[0]}")
        rest = np.flatnonzero(~np.isin(group, [each.group for each in separate]))
        batched = Batched.fit(runs[rest], group[rest], design.axes, learning) if len(rest) else None
        return cls(names, batched, separate)

    def at(self, points: pd.DataFrame, design: Design) -> tuple[np.ndarray, Offsets]:
        """As `Fit.at`. Each point is answered by its group's own fit, or else by its mixture."""
        group, seen = _groups(points, design), points[self.inputs]
        models: dict[int, Any] = {_BATCHED: self.batched} | {each.group: each for each in self.separate}
        owner = np.where(np.isin(group, list(models)), group, _BATCHED)
        log_medians, place, answers = np.empty(len(points)), np.zeros(len(points), dtype=int), {}
        for each, rows in _rows(owner).items():
            place[rows] = np.arange(len(rows))
            log_medians[rows], answers[each] = models[each].at(seen.iloc[rows], group[rows])

        def offsets(levels: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            found = np.empty((2, len(levels), len(rows)))
            for each, among in _rows(owner[rows]).items():
                found[:, :, among] = answers[each](levels, place[rows[among]])
            # An ordinary fit allows for the way off its own group's runs.
            drift = design.drift_in_gaps(points.iloc[rows]) * (owner[rows] == _BATCHED)
            return widen(found[0], found[1], levels, drift)

        return log_medians, offsets

    def laws(self, X: Any, design: Design) -> list[Law | None]:
        """The law of each point's group, for the point's labels. None for a group with an ordinary fit."""
        group = _groups(points := design.conform(X), design)
        if not self.batched or not (has_law := np.isin(group, self.batched.groups)).any():
            return [None] * len(points)
        laws = iter(self.batched.laws(points[has_law], group[has_law]))
        return [_with_amounts(next(laws), design) if has_one else None for has_one in has_law]

    def without_trend(self, design: Design) -> list[str]:
        """The groups with too few values along the axis of scale, which stay as they were last measured."""
        groups = self.batched.without_trend().tolist() if self.batched else []
        return [design[str(design.by)].categories[group] for group in groups]


def _fit_one(task: tuple[int, Runs, dict[str, str], Learning]) -> Separate | UserError:
    group, runs, roles, learning = task
    try:
        design = Design.of(runs.inputs, runs.times, dict.fromkeys(USUAL_NAMES) | roles, {})
        # A short law cannot allow for lower bounds, so a group with some is fitted however small it is.
        if len(design.measured) < FEWEST_FOR_A_TREND and not runs.is_stopped.any():
            return UserError(f"A group needs {FEWEST_FOR_A_TREND} different configurations. Measure more.")
        conformed = replace(runs, inputs=design.conform(runs.inputs))
        return Separate(group, design, Fit.of(conformed, design, learning))
    except UserError as refusal:
        return refusal


def _run_all(function: Callable[[Any], Any], tasks: list[Any], learning: Learning) -> list[Any]:
    """A caller's `joblib.parallel_config` decides where. Without one, long work goes to all cores."""
    from joblib.parallel import Parallel, delayed, get_active_backend  # a prediction needs no joblib

    results, workers, seconds = [], get_active_backend()[1], 0.0
    for task in [] if workers else tasks[:2]:  # the first pays for imports; the second tells the cost
        start = time.thread_time()
        results.append(function(task))
        seconds = time.thread_time() - start
    rest = tasks[len(results) :]
    workers = -1 if seconds * len(rest) > _WORTH_SPREADING else workers
    for result in Parallel(n_jobs=workers, return_as="generator")(map(delayed(function), rest)):
        results.append(result)
        learning.on_step(TrainingStep(len(results), len(tasks), nan, None, nan, nan))
    return results


def _with_amounts(law: Law, design: Design) -> Law:
    """A law was fitted to the times at the largest value of each proportional input."""
    largest = float(np.prod([design[name].high for name in design.proportional]))
    terms = tuple(tuple(sorted([*term, *map(Factor, design.proportional)])) for term in law.terms)
    return replace(law, terms=terms, coefficients=tuple(each / largest for each in law.coefficients))


def _unsuited(runs: Runs, group: np.ndarray) -> np.ndarray:
    """The runs of the groups that are too large for a batch, or that have lower bounds to allow for."""
    configurations = np.bincount(group[_configurations(runs.inputs, group)[1]])
    labels = runs.inputs.select_dtypes("category").groupby(group).nunique().sum(axis="columns").to_numpy()
    large = (configurations > _MOST_CONFIGURATIONS) | (labels > _MOST_LABELS)
    return large[group] | np.isin(group, group[runs.is_stopped])


def _configurations(runs: pd.DataFrame, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each run's configuration, and each configuration's first run, in the order of the groups."""
    columns = [group, *(column.array for _, column in runs.items())]
    return number_configurations(pd.DataFrame(dict(enumerate(columns))), sort=True)


def _label_keys(categories: pd.DataFrame, group: np.ndarray) -> tuple[np.ndarray, int]:
    """A number for each row's group and label in each column, and how many such numbers a group has."""
    keys, stride = np.empty(categories.shape, dtype=np.int64), 1
    for column, (_, labels) in enumerate(categories.items()):
        keys[:, column] = labels.cat.codes.to_numpy(dtype=np.int64) + stride
        stride += len(labels.cat.categories)
    return keys + group[:, None] * stride, stride


def _groups(points: pd.DataFrame, design: Design) -> np.ndarray:
    return points[design.by].cat.codes.to_numpy(dtype=np.int64)


def _rows(group: np.ndarray) -> dict[int, np.ndarray]:
    return {int(each): rows for each, rows in pd.Series(group).groupby(group).indices.items()}
