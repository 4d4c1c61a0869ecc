"""Predictions along one input, from below its smallest measured value to well past its largest."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from mlperf_predict.design.controls import Controls, Ratio
from mlperf_predict.design.scaling import ScalingMode
from mlperf_predict.design.slices import Setting, evenly, fullest_first, rows_at, rows_most_like
from mlperf_predict.errors import UserError
from mlperf_predict.models.forecast import Forecast
from mlperf_predict.questions.estimates import band, speed_up
from mlperf_predict.runs.application import Application
from mlperf_predict.runs.metrics import LEVEL
from mlperf_predict.runs.values import Values
from mlperf_predict.table.measurements import TIME

_REACH = 4  # the most times beyond its measured values that an input is followed to
_FINE = 8  # steps per doubling, for a smooth curve
_MOST_LINES = 4
_FEW_VALUES = 4  # of the axis, that a setting needs to trace a curve
_MOST_LEVELS = 16  # of a number whose values each get a curve in a sampled design
_ROUNDED_SIZE = 0.06  # how far the work per worker may differ within one series of weak scaling


@dataclass(frozen=True)
class Curves:
    """The lines through an application's table along one control: which to follow, and how far."""

    application: Application
    controls: Controls
    axis: str
    at: Values = field(default_factory=dict)  # what the user chose
    mode: ScalingMode | None = None  # if the axis counts the workers, and the kind of scaling is known

    @property
    def others(self) -> list[str]:
        return [name for name in self.controls.names if name != self.axis]

    @cached_property
    def table(self) -> pd.DataFrame:
        """The configurations, with their controls and their median target."""
        points = self.controls.design.measured
        return self.controls.added_to(points).assign(**{TIME: self.application.measured(points)})

    @cached_property
    def measured_values(self) -> np.ndarray:
        return np.unique(self.controls.design.measured[self.axis].to_numpy(dtype=float))

    @property
    def anchor(self) -> float:
        """A value whose doublings and halvings are round numbers for this axis."""
        positive = self.measured_values[self.measured_values > 0]
        is_doubled = len(positive) and (np.log2(positive[-1] / positive) % 1 == 0).mean() > 0.3
        return positive[-1] if is_doubled else 1.0

    @cached_property
    def main(self) -> Setting:
        """The best measured setting among those that agree with `at`."""
        best = next(iter(fullest_first(self._agreeing, self.others)))
        return best | {name: self.at[name][0] for name in self.others if name in self.at}

    @cached_property
    def is_sparse(self) -> bool:
        """Whether too few runs share a setting to trace a curve, as in a sampled design."""
        return len(rows_at(self._agreeing, self.main)) < min(_FEW_VALUES, len(self.measured_values))

    @cached_property
    def family(self) -> tuple[str | None, list[Setting]]:
        """The control in which a figure's lines differ, and their settings.

        It is the one with a list in `at`, or else the one whose values change the target most.
        """
        for name in self.others:
            if len(self.at.get(name, ())) > 1:
                return name, [self.main | {name: value} for value in self.at[name]]
        levels = {name: self._levels(name) for name in self.others if name not in self.at}
        if not (levels := {name: times for name, times in levels.items() if len(times) > 1}):
            return None, [self.main]
        name = max(levels, key=lambda name: levels[name].max() - levels[name].min())
        return name, [self.main | {name: value} for value in evenly(levels[name].index, _MOST_LINES)]

    def grid(self, steps: int = _FINE) -> np.ndarray:
        """Measured values, and round ones between and beyond them: so many `steps` per doubling."""
        measured, asked = self.measured_values, self.at.get(self.axis, [])
        smallest, largest, is_whole = measured[0], measured[-1], (measured % 1 == 0).all()
        if smallest >= 0 and largest > 2 * (start := measured[measured > 0][0]):
            reach, doublings = min(_REACH, largest / start), 2.0 ** np.arange(-64, 64)
            x = np.outer(self.anchor * doublings, 1 + np.arange(steps) / steps).ravel()
            # Where only some counts are powers of two, a model learns how the others differ. A curve
            # through counts of all kinds would then zigzag.
            if is_whole and 0 < (np.log2(measured[measured > 0]) % 1 == 0).mean() < 1:
                x = np.append(start * doublings[doublings < 1], largest * doublings[doublings > 1])
            x = x[(start / reach <= x) & (x <= max([largest * reach, *asked]))]
        else:
            x = np.linspace(2 * smallest - largest, 2 * largest - smallest, 6 * steps + 1)
            x = x[x >= smallest / 2] if smallest >= 0 else x
        if self.is_per_node:  # a node has no room for more, unless the user says so
            x = x[x <= max([largest, *asked])]
        x = x[np.abs(x) >= 1].round() if is_whole else np.array([float(f"{value:.4g}") for value in x])
        return np.unique([*x, *evenly(measured, 16 * steps), *asked])

    @property
    def is_per_node(self) -> bool:
        design = self.controls.design
        totals = [design.roles.get(role) for role in ("nodes", "processors", "gpus")]
        return "nodes" in design.roles and self.axis in design.resources and self.axis not in totals

    def trace(self, settings: Sequence[Setting], x: np.ndarray) -> "Lines | None":
        """A line per setting, without the points that the study rules out. None if that leaves none."""
        controls = pd.DataFrame(list(settings), range(len(settings)))
        if (points := self._points(controls.merge(pd.Series(x, name=self.axis), how="cross"))).empty:
            return None
        flags = list(map(", ".join, self.application.extrapolated(points)))
        levels = {"line": points.index // len(x), "x": points[self.axis].to_numpy(float), "outside": flags}
        return Lines(self, points.reset_index(drop=True), pd.MultiIndex.from_frame(pd.DataFrame(levels)))

    def rescaled_runs(self, setting: Setting) -> tuple[np.ndarray, np.ndarray]:
        """The axis and the target of configurations like `setting`, as the model says they would be at it."""
        shared = [name for name in setting if name == self.family[0] or self.controls.is_label(name)]
        measured = rows_at(self.table, {name: setting[name] for name in shared})
        points = self._points(measured[[self.axis]].assign(**setting))
        if (measured := measured.loc[points.index]).empty:
            return np.empty(0), np.empty(0)
        there, own = (self.application.forecast(each).predicted for each in (points, measured))
        factor = there / np.where(own > 0, own, np.nan)
        return points[self.axis].to_numpy(), measured[TIME].to_numpy() * factor

    def through(self, point: Setting) -> Self:
        """The same curves, with the main one passing through this complete point."""
        (row,) = self.controls.added_to(pd.DataFrame([point])).to_dict("records")
        return replace(self, at={name: [row[name]] for name in self.controls.names})

    def under(self, mode: ScalingMode) -> Self:
        """The same curves, with the problem's size moving along the axis as that kind of scaling has it."""
        power = float(np.log2(mode.size_factor(2.0)))
        if not power or mode.size not in {*self.controls.numbers} - {self.axis}:
            return replace(self, mode=mode)
        ratio = Ratio(str(mode.size), self.axis, power, _ROUNDED_SIZE / mode.dimension)
        tied, at = replace(self, mode=mode, controls=self.controls.holding(ratio)), dict(self.at)
        # A given size is that at the fewest workers. Of the best measured series, the middle one stays
        # longest among the measured sizes.
        counts = tied.table.groupby(ratio.name)[self.axis].nunique()
        best = counts.index[counts == counts.max()]
        starts = [size / self.measured_values[0] ** power for size in at.pop(ratio.input, [])]
        return replace(tied, at=at | {ratio.name: starts or [best[len(best) // 2]]})

    def rows_in_table(self, points: pd.DataFrame) -> np.ndarray:
        """The configuration that has each point's controls, or -1. Its size may have been rounded."""
        names, table = self.controls.names, self.table.drop_duplicates(self.controls.names)
        rows = pd.MultiIndex.from_frame(table[names]).get_indexer(pd.MultiIndex.from_frame(points[names]))
        return np.append(table.index, -1)[rows]

    def _points(self, controls: pd.DataFrame) -> pd.DataFrame:
        """The complete points that can exist or were measured, indexed like `controls`."""
        try:
            points = self.controls.points(controls)
            self.controls.design.require_answerable(points)
            return points[self.controls.design.allows(points) | (self.rows_in_table(points) >= 0)]
        except UserError:  # a formula has no value somewhere, as sqrt(10 - p) beyond 10
            if (x := controls[self.axis]).nunique() <= 1:
                return self.table[:0].drop(columns=TIME)
            lower = x < np.median(x.unique())
            return pd.concat([self._points(controls[lower]), self._points(controls[~lower])]).sort_index()

    @cached_property
    def _agreeing(self) -> pd.DataFrame:
        """The configurations with the values in `at`, as far as any were measured."""
        return rows_most_like(self.table, {name: self.at[name] for name in self.at if name != self.axis})

    def _levels(self, name: str) -> pd.Series:
        """The mean ln(target) at each value of a control that is worth a line."""
        held = {} if self.is_sparse else {other: value for other, value in self.main.items() if other != name}
        table = rows_at(self._agreeing, held)
        times = np.log(table[TIME].where(table[TIME] > 0)).groupby(table[name], observed=True)
        levels = times.agg(["size", "mean"])[times.size() >= max(2, times.size().max() / 3)]
        if self.controls.is_label(name):  # the best measured, and of those the slowest
            levels = levels.nlargest(_MOST_LINES, "mean" if self.is_sparse else ["size", "mean"]).sort_index()
        elif self.is_sparse and times.ngroups > _MOST_LEVELS:
            levels = levels[:0]
        return levels["mean"]


@dataclass(frozen=True)
class Lines:
    """Points on some lines. Their bands are indexed by `line`, `x` and `outside` (what is extrapolated)."""

    curves: Curves
    points: pd.DataFrame  # complete, and with their controls
    index: pd.MultiIndex

    @cached_property
    def forecast(self) -> Forecast:
        return self.curves.application.forecast(self.points)

    @cached_property
    def target(self) -> pd.DataFrame:
        return self._band(self.forecast, self.curves.table[TIME])

    @cached_property
    def moving(self) -> list[str]:
        """The other inputs that change along a line."""
        others = [name for name in self.curves.controls.design.varying if name != self.curves.axis]
        counts = self.points[others].groupby(self.index.get_level_values("line")).nunique().max()
        return [name for name in others if counts[name] > 1]

    def parts(self) -> dict[str, pd.DataFrame]:
        """Of computation and of communication, if the two are known apart."""
        application, found = self.curves.application, {}
        models, forecasts = application.run.parts | application.models, application.parts(self.points) or {}
        for name, (part, forecast) in zip(("computation", "communication"), forecasts.items(), strict=False):
            alone = replace(application, models={part: models[part]})
            found[name] = self._band(forecast, alone.measured(self.curves.controls.design.measured))
        return found

    def gains(self) -> tuple[pd.DataFrame, np.ndarray] | None:
        """The speed-up and its ideal, against the fewest workers that each line was run with."""
        if (mode := self.curves.mode) is None:
            return None
        line, x, outside = (self.index.get_level_values(name) for name in self.index.names)
        was_run = self.target["measured"].notna().reset_index(drop=True)
        # In a sampled design, a single run lies on a line by chance. An extrapolated base would skew it all.
        is_sound = was_run.where(was_run.groupby(line).transform("sum") > 1, outside == "")
        base = is_sound.groupby(line).transform("idxmax").to_numpy()
        workers = self.curves.controls.design.workers(self.points)
        ratio = np.where(x < x[base], np.nan, workers / workers[base])
        if not (ratio > 1).any():
            return None
        gains = speed_up(mode, self.forecast, self.target, base, ratio, LEVEL)
        gains.loc[np.isnan(ratio)] = np.nan  # a line starts at its base
        return gains, ratio

    def _band(self, forecast: Forecast, medians: Any) -> pd.DataFrame:
        measured = np.append(medians, np.nan)[self.curves.rows_in_table(self.points)]
        return band(forecast, measured, LEVEL).set_axis(self.index)


def find_curves(
    application: Application, first: Sequence[str] = (), at: Values | None = None
) -> list[list[Curves]]:
    """Along each numeric control, led by those in `first`. Switches count only if there is no other.

    The count of workers has a view for each kind of scaling that the table can tell, and any other axis one.
    The regions of a profile are added up, unless `at` picks some.
    """
    design = application.design
    if design.regions and design.adds_up and design.regions not in (at or {}):
        application = application.of_whole_runs()
    controls, mode = Controls.of(application.design), design.scaling
    at = {name: values for name, values in (at or {}).items() if name in controls.design.varying}
    for name, values in at.items():
        if name not in controls.names and (new := set(values) - set(design.measured[name])):
            raise UserError(
                f"at.{name} is {new.pop()}, which was never measured, and {name} cannot be set by itself. "
                f"Give a measured value, or choose through {', '.join(controls.names)}."
            )
    numbers = [name for name in dict.fromkeys([*first, *design.axes]) if name in controls.numbers]
    numbers = [name for name in numbers if design.measured[name].nunique() > 2] or numbers
    views = {axis: [Curves(application, controls, axis, at)] for axis in numbers}
    counting = next((name for name in design.resources if name in numbers), None)
    # More ranks do not share a message's work, and half of a program has no speed-up worth the name.
    is_message = application.run.recipe.model == "network" or (
        mode and mode.assumed and "message_bytes" in design.roles
    )
    has_speed_up = not is_message and not application.lone_part and design.workers(design.measured).all()
    if counting and mode and mode.kind and has_speed_up:
        other = mode.other_view if mode.size in {*controls.numbers} - {counting} else None
        views[counting] = [views[counting][0].under(each) for each in (mode, other) if each]
    return list(views.values())
