"""A model for each value of one input, which answers each point from the runs of its own group.

Groups go through the batch of short laws. One that the batch does not suit gets an ordinary `Fit`.
"""

from dataclasses import dataclass, replace
from math import nan
from typing import Any, Self

import numpy as np
import pandas as pd

from mlperf_predict.design.design import Design
from mlperf_predict.design.measured_space import FEWEST_FOR_A_TREND
from mlperf_predict.errors import UserError
from mlperf_predict.models.by_group.batched import SIDE, Batched, configurations_by_group
from mlperf_predict.models.by_group.laws import Priors
from mlperf_predict.models.by_group.sample import positions_by_key, run_tasks
from mlperf_predict.models.by_group.short_law import Factor, Law
from mlperf_predict.models.fit import Fit, Learning, Runs
from mlperf_predict.models.forecast import Offsets, tail_factor
from mlperf_predict.models.method import TrainingStep
from mlperf_predict.table.configurations import exact_copies
from mlperf_predict.table.roles import USUAL_NAMES

# A group beyond either limit has the data for the ensemble, and the batch's cost grows with their cubes.
_MOST_CONFIGURATIONS = 200
_MOST_LABELS = 12
_BATCH = -1  # in place of the number of a group


@dataclass(frozen=True)
class Separate:
    """A group with an ordinary fit."""

    group: int
    design: Design
    fit: Fit

    def at(self, points: pd.DataFrame, priors: Priors) -> tuple[np.ndarray, Offsets]:
        """A label that only other groups had is replaced by one of this group's, and widens the interval."""
        points, unseen = points.copy(), np.zeros(len(points))
        for known in (known for known in self.design.inputs if not known.is_number):
            is_new = ~points[known.name].isin(known.categories)
            points[known.name] = points[known.name].mask(is_new, known.categories[0])
            unseen += is_new.to_numpy()
        log_medians, own = self.fit.at(self.design.conform(points), self.design)
        side = SIDE * priors.label_scale * np.sqrt(2 * unseen)

        def offsets(probabilities: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            found, noise = own(probabilities, rows)
            return found + np.outer(tail_factor(probabilities), side[rows]), noise

        return log_medians, offsets


@dataclass(frozen=True)
class Groups:
    inputs: list[str]  # those that a group's model sees
    priors: Priors
    batched: Batched | None
    separate: list[Separate]

    @classmethod
    def of(cls, runs: Runs, design: Design, learning: Learning) -> Self:
        """Every row is fitted, and the steps only tell the progress."""

        def advance(done: float, total: float) -> None:
            learning.on_step(TrainingStep(int(done), int(total), nan, None, nan, nan))

        runs = runs[np.flatnonzero(runs.is_stopped | ~exact_copies(runs.inputs, runs.times))]
        names = design.modelled
        group, runs = _groups(runs.inputs, design), replace(runs, inputs=runs.inputs[names])
        roles = {role: name for role, name in design.roles.items() if name in names}
        quiet = Learning(learning.method, learning.options, learning.seed, learning.device)
        apart = _rows(np.where(_unsuited(runs, group) | (learning.method != "ensemble"), group, _BATCH))
        apart.pop(_BATCH, None)
        tasks = ((each, runs[rows], roles, quiet) for each, rows in apart.items())
        fits = run_tasks(_fit_one, tasks, len(apart), advance)
        separate = [fit for fit in fits if isinstance(fit, Separate)]
        if fits and not separate and learning.method != "ensemble":
            raise UserError(f"method={learning.method} fits none of the groups. {fits[0]}")
        batched, priors = None, Priors()
        if (rest := ~np.isin(group, [each.group for each in separate])).any():
            batched = Batched.fit(
                runs.inputs[rest], group[rest], runs.times[rest], design.axes, priors, advance
            )
        return cls(names, priors, batched, separate)

    def at(self, points: pd.DataFrame, design: Design) -> tuple[np.ndarray, Offsets]:
        """As `Fit.at`. Each point is answered by its group's own fit, or else by the batch."""
        group, points = _groups(points, design), points[self.inputs]
        fits = {each.group: each for each in self.separate}
        owner = np.where(np.isin(group, list(fits)), group, _BATCH)
        log_medians, place, owners = np.empty(len(points)), np.zeros(len(points), dtype=int), {}
        for each, rows in _rows(owner).items():
            place[rows] = np.arange(len(rows))
            if self.batched and each == _BATCH:
                log_medians[rows], owners[each] = self.batched.at(points.iloc[rows], group[rows])
            else:
                log_medians[rows], owners[each] = fits[each].at(points.iloc[rows], self.priors)

        def offsets(probabilities: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            found = np.empty((2, len(probabilities), len(rows)))
            for each, among in _rows(owner[rows]).items():
                found[:, :, among] = owners[each](probabilities, place[rows[among]])
            return found[0], found[1]

        return log_medians, offsets

    def laws(self, X: Any, design: Design) -> list[Law | None]:
        """The law of each point's group, for the point's labels. None for a group with an ordinary fit."""
        points = design.conform(X)
        if self.batched is None:
            return [None] * len(points)
        batched = np.isin(group := _groups(points, design), self.batched.groups)
        laws = iter(self.batched.laws(points.loc[batched, self.inputs], group[batched]))
        return [_with_amounts(next(laws), design) if has_one else None for has_one in batched]

    def without_trend(self, design: Design) -> list[str]:
        """The groups with too few values along the axis of scale, which stay as they were last measured."""
        groups = self.batched.without_trend() if self.batched else np.empty(0, dtype=int)
        return [design[str(design.by)].categories[group] for group in groups]


def _fit_one(task: tuple[int, Runs, dict[str, str], Learning]) -> Separate | UserError:
    group, runs, roles, learning = task
    try:
        design = Design.of(runs.inputs, runs.times, dict.fromkeys(USUAL_NAMES) | roles, {})
        # A short law cannot allow for lower bounds, so a group with some is fitted however small it is.
        if len(design.measured) < FEWEST_FOR_A_TREND and not runs.is_stopped.any():
            raise UserError(f"A group needs {FEWEST_FOR_A_TREND} different configurations. Measure more.")
        return Separate(
            group, design, Fit.of(replace(runs, inputs=design.conform(runs.inputs)), design, learning)
        )
    except UserError as refusal:
        return refusal


def _with_amounts(law: Law, design: Design) -> Law:
    """A law was fitted to the times at the largest value of each proportional input."""
    factors = [Factor(name) for name in design.proportional]
    largest = float(np.prod([design[name].high for name in design.proportional]))
    terms = tuple(tuple(sorted([*term, *factors])) for term in law.terms)
    return replace(law, terms=terms, coefficients=tuple(each / largest for each in law.coefficients))


def _groups(points: pd.DataFrame, design: Design) -> np.ndarray:
    return points[design.by].cat.codes.to_numpy(dtype=np.int64)


def _unsuited(runs: Runs, group: np.ndarray) -> np.ndarray:
    """The runs of the groups that are too large for the batch, or that have lower bounds to allow for."""
    configurations = np.bincount(group[configurations_by_group(runs.inputs, group)[1]])
    labels = runs.inputs.select_dtypes("category").groupby(group).nunique().sum(axis="columns").to_numpy()
    large = (configurations > _MOST_CONFIGURATIONS) | (labels > _MOST_LABELS)
    return large[group] | np.isin(group, group[runs.is_stopped])


def _rows(group: np.ndarray) -> dict[int, np.ndarray]:
    return {int(group[rows[0]]): rows for rows in positions_by_key(group)}
