"""A program's regions between two points: the largest that was measured, and the one asked about.

The regions are the groups of a run with `by`, or a profiled study's computation and kinds of MPI call.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from mlperf_predict.design.design import Design
from mlperf_predict.errors import UserError
from mlperf_predict.models.forecast import DRAWS, Forecast
from mlperf_predict.models.model import Model
from mlperf_predict.runs.application import Application
from mlperf_predict.runs.parts import COMPUTATION
from mlperf_predict.runs.values import read_values
from mlperf_predict.table.call_paths import REGION

DEFAULT_REACH = 16  # times the largest measured scale, where no point is asked for
_MOST_DRAWN = 20_000_000  # numbers, which bounds memory

Point = dict[str, Any]


@dataclass(frozen=True)
class Regions:
    application: Application
    model: Model  # has a group for each region
    design: Design  # of whole runs, in which the axis is free
    axis: str
    base: Point  # the largest measured run
    at: Point  # what the user gave

    @classmethod
    def of(cls, application: Application, at: Mapping[str, Any]) -> Self:
        run = application.run
        if run.design.by and len(application.runs) > 1:
            raise UserError(f"Hotspots are found in one run. Name one, as in run={run.folder}.")
        if by := run.design.by:
            model, design = run.predictor, run.design.of_whole_runs()
            if by in at:
                raise UserError(f"Every {by} is ranked, so leave out at.{by}. To see some, give match=TEXT.")
        elif REGION in run.parts:
            application = application.whole()
            model, design = run.parts[REGION], application.design
        else:
            raise UserError(
                "This run has no regions. Train on profiles, on a table with by=COLUMN, or on a study that "
                "was collected with profile: mpi."
            )
        given = _one_point(at, design)
        axes = [name for name in design.axes if design[name].low > 0 and name not in _properties(model)]
        if not axes:
            raise UserError("The regions were measured at one scale only. Profile at least three.")
        axis = next((name for name in axes if name in given and name in design.resources), axes[0])
        design = design.freeing([axis])
        return cls(application, model, design, axis, _largest_measured(design, axis, given), given)

    @property
    def by(self) -> str:
        return str(self.model.design.by)

    @property
    def names(self) -> list[str]:
        return self.model.design[self.by].categories

    @property
    def are_calls(self) -> bool:
        return self.model is not self.application.run.predictor

    @property
    def add_up(self) -> bool:
        """Machines do not, nor do rates or inclusive times."""
        design = self.application.run.design
        return self.are_calls or bool(design.regions and design.adds_up)

    @property
    def scales(self) -> np.ndarray:
        return np.unique(self.design.measured[self.axis])

    @property
    def scale(self) -> float:
        return float(self.asked[self.axis])

    @cached_property
    def asked(self) -> Point:
        return self.moved(self.base, self.at or {self.axis: self.base[self.axis] * DEFAULT_REACH})

    @cached_property
    def settings(self) -> list[str]:
        """The inputs that describe a point for all regions."""
        names = (name for name in self.design.names if name in (*self.design.chosen, *self.at))
        return [name for name in names if name in self.at or name not in self._own]

    def moved(self, point: Point, changes: Point) -> Point:
        """The other inputs stay, except those that move with the changed ones, or with the scaling."""
        mode, changes = self.design.scaling, dict(changes)
        if mode and self.axis in changes and self.axis in self.design.resources:
            is_free = mode.size in self.design.free and mode.size not in (self.axis, *changes)
            if is_free and (factor := mode.size_factor(changes[self.axis] / point[self.axis])) != 1:
                changes[str(mode.size)] = point[str(mode.size)] * factor
        kept = self.design.without_stale(pd.DataFrame([point]), changes)
        return self.design.complete(kept.assign(**changes)).to_dict("records")[0]

    def point(self, scale: float) -> Point:
        """The point asked about, moved to that value of the axis."""
        return self.asked if scale == self.scale else self.moved(self.asked, {self.axis: scale})

    def rows(self, points: pd.DataFrame, as_measured: bool = False) -> pd.DataFrame:
        """A row for each point and region. The user's values replace a region's own, unless `as_measured`."""
        own = self._own.drop(columns=[] if as_measured else list(self.at), errors="ignore")
        rows = points.drop(columns=list(own)).merge(own.reset_index(), how="cross")
        return self.application.without_results(rows, self.model)

    def times(self, points: pd.DataFrame) -> pd.DataFrame:
        """The medians at complete points: points by regions."""
        times = self.forecast(points).predicted.reshape(len(points), -1)
        return pd.DataFrame(times, points.index, self.names)

    def predicted(self, scale: float) -> pd.Series:
        return self.times(pd.DataFrame([self.point(scale)])).iloc[0]

    def forecast(self, points: pd.DataFrame) -> Forecast:
        """At each of `rows`."""
        rows = self.rows(points)
        if not self.are_calls:
            return self.application.forecast(rows)
        # The run's own models have seen the sums, which are steadier than any one kind of call.
        # So the short laws only share out what those models predict.
        forecast, was_made = self.model.forecast(rows, refuse=False), self._was_made(rows)
        times = (forecast.predicted * was_made).reshape(len(points), -1)
        if parts := self.application.parts(points):
            computes = np.array(self.names) == COMPUTATION
            times[:, computes] = parts["comp_time"].predicted[:, None]
            times[:, ~computes] = _shared_out(parts["comm_time"].predicted, times[:, ~computes])
        times = _shared_out(self.application.forecast(points).predicted, times)
        return forecast * (times.ravel() / forecast.predicted)

    def draws(self, point: Point) -> np.ndarray:
        """Joint draws of one run: draws by regions."""
        points, count = pd.DataFrame([point]), min(DRAWS, _MOST_DRAWN // len(self.names))
        draws = self.forecast(points).summed(len(self.names)).term_draws(count)[..., 0].T
        if not self.are_calls:
            return draws
        # The slowest draw of the regions shares out the slowest draw of the whole run, and so on.
        totals = np.sort(self.application.forecast(points).draws(count)[:, 0])
        return _shared_out(totals, draws[np.argsort(draws.sum(axis=1))])

    @cached_property
    def measured(self) -> pd.Series:
        """At `base`; zero for a region that is absent there."""
        medians = self.model.measured(self.rows(pd.DataFrame([self.base]), as_measured=True))
        return pd.Series(np.nan_to_num(medians), self.names)

    @cached_property
    def _own(self) -> pd.DataFrame:
        """A row for each region, with the inputs that it keeps at any point."""
        design = self.model.design
        values = design.measured[[] if self.are_calls else _properties(self.model)]
        return values.groupby(design.conform(design.measured)[self.by], observed=True).first()

    def _was_made(self, rows: pd.DataFrame) -> np.ndarray:
        """A call is not made where no run made it at the nearest measured value of some input."""
        design, made = self.model.design, np.ones(len(rows), dtype=bool)
        for name in (name for name in self.design.free if name in design.names):
            values, known = rows[name].to_numpy(), np.unique(self.design.measured[name])
            if self.design[name].is_number:
                places = self.design.coordinate(pd.DataFrame({name: known}), name)
                values = known[np.abs(self.design.coordinate(rows, name)[:, None] - places).argmin(axis=1)]
            seen = pd.MultiIndex.from_frame(design.measured[[self.by, name]])
            made &= pd.MultiIndex.from_arrays([rows[self.by], values]).isin(seen)
        return made


def _shared_out(totals: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Each row of `times`, scaled to add up to its total."""
    sums = times.sum(axis=1)
    return times * (totals / np.where(sums > 0, sums, 1))[:, None]


def _properties(model: Model) -> list[str]:
    """The inputs that each group had at one value only, as a machine has its cores per node."""
    design = model.design
    names = [name for name in design.varying if name != design.by]
    values = design.measured.groupby(design.by, observed=True)[names].nunique().max()
    return list(values.index[values == 1])


def _one_point(at: Mapping[str, Any], design: Design) -> Point:
    values = read_values("at", at, design.examples)
    for name in (name for name, listed in values.items() if len(listed) > 1):
        raise UserError(f"Regions are ranked at one point, but at.{name} has several values. Give one.")
    return {name: listed[0] for name, listed in values.items()}


def _largest_measured(design: Design, axis: str, given: Point) -> Point:
    """Nearest to the given values of the other inputs; then largest along the axis, and along the rest."""
    table = design.measured
    for name, value in given.items():
        if name != axis:
            gap = (table[name] - value).abs() if design[name].is_number else table[name] != value
            table = table[gap == gap.min()]
    return table.sort_values([axis, *table.columns.drop(axis)]).tail(1).to_dict("records")[0]
