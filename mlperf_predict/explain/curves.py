"""The predicted time along one input, from its smallest measured value to well past its largest."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.models.model import Model
from mlperf_predict.planning.candidates import space_of
from mlperf_predict.runs.metrics import LEVEL
from mlperf_predict.runs.trained_run import TrainedRun
from mlperf_predict.runs.values import Values
from mlperf_predict.table.input_space import InputSpace
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.slices import Setting, Slices, evenly, find_slices, rows_among, rows_at

_REACH = 4  # the most times its largest measured value that an input is followed to
_STEPS = 120
_FEW_VALUES = 4  # of the axis, that a setting needs to trace a curve
_MOST_LEVELS = 16  # of an input whose values each get a curve


@dataclass(frozen=True)
class Curve:
    x: np.ndarray
    time: np.ndarray
    low: np.ndarray
    high: np.ndarray
    extrapolated: np.ndarray


@dataclass(frozen=True)
class Scaling:
    """What a run's table and model say along one free input."""

    run: TrainedRun
    space: InputSpace
    axis: str
    at: Values = field(default_factory=dict)  # what the user chose

    @property
    def others(self) -> list[str]:
        return [name for name in self.space.free if name != self.axis]

    @property
    def measured_values(self) -> np.ndarray:
        return np.unique(self.space.measured[self.axis].to_numpy(dtype=float))

    def slices(self) -> Slices:
        """The best measured lines among those that agree with `at`. A list there gives a line a value."""
        table = self.run.configurations
        chosen = {name: values for name, values in self.at.items() if name != self.axis}
        for name, values in chosen.items():
            table = matching if len(matching := rows_among(table, {name: values})) else table
        slices = find_slices(table, self.axis, self.others)
        if chosen := {name: values for name, values in chosen.items() if name in self.others}:
            first = {name: values[0] for name, values in chosen.items()}
            main = slices.main | first
            if family := next((name for name in chosen if len(chosen[name]) > 1), None):
                return Slices(self.axis, family, [main | {family: value} for value in chosen[family]], main)
            if slices.family in chosen:
                return Slices(self.axis, None, [main], main)
            return replace(slices, settings=[setting | first for setting in slices.settings], main=main)
        if self.runs_at(slices.main)[self.axis].nunique() >= min(_FEW_VALUES, len(self.measured_values)):
            return slices
        return self._around(slices.main)

    def runs_at(self, setting: Setting) -> pd.DataFrame:
        return rows_at(self.run.measurements.frame, setting)

    def curve(self, setting: Setting, parts: Sequence[Model] = ()) -> Curve:
        """By the run's model, or by the sum of `parts`. Points that the study rules out are left out."""
        points = self._points(
            pd.Series(np.union1d(_grid(self.measured_values), self.at.get(self.axis, []))), setting
        )
        predictors = parts or [self.run.predictor]
        time, low, high = np.sum([each.predict_with_interval(points, LEVEL) for each in predictors], axis=0)
        outside = np.array([bool(names) for names in self.run.predictor.extrapolated(points)])
        return Curve(points[self.axis].to_numpy(dtype=float), time, low, high, outside)

    def carried_to(self, setting: Setting, sharing: str | None = None) -> pd.DataFrame:
        """Each configuration's time, scaled as the model says it would change at `setting`.

        In a sampled design few runs share a setting. These show the scatter of the others about its curve:
        all, or those with the setting's value of the input `sharing`.
        """
        measured = rows_at(self.run.configurations, {sharing: setting[sharing]} if sharing else {})
        points = self._points(measured[self.axis].astype(float), setting)
        measured = measured.loc[points.index]
        if points.empty:
            return measured
        ratio = self.run.predictor.predict(points) / self.run.predictor.predict(measured.drop(columns=TIME))
        return measured.assign(**{TIME: measured[TIME] * ratio})

    def _around(self, main: Setting) -> Slices:
        """Settings that differ from `main` in the input whose values' times differ most."""
        table = self.run.configurations
        levels = {
            name: np.log(table[TIME]).groupby(table[name], observed=True).mean() for name in self.others
        }
        levels = {name: times for name, times in levels.items() if len(times) <= _MOST_LEVELS}
        if not levels:
            return Slices(self.axis, None, [main], main, sparse=True)
        family = max(levels, key=lambda name: np.ptp(levels[name]))
        settings = [main | {family: value} for value in levels[family].index]
        x = self.runs_at(main)[self.axis].astype(float)
        tried = [(setting, self._points(x, setting)) for setting in settings]
        settings = [
            setting
            for setting, points in tried
            if setting == main or (len(points) and self.space.resembles_measured(points, [family]).any())
        ]
        return Slices(self.axis, family, [settings[place] for place in evenly(len(settings))], main, True)

    def _points(self, x: pd.Series, setting: Setting) -> pd.DataFrame:
        """Complete points at those values of the axis that can exist, indexed like `x`."""
        try:
            points = self.space.complete(pd.DataFrame({self.axis: x, **setting}))
            return points[self.space.allows(points) | x.isin(self.runs_at(setting)[self.axis])]
        except UserError:  # a formula has no value somewhere, as sqrt(10 - p) beyond 10
            if len(x) <= 1:
                return self.space.measured[:0]
            halves = x.iloc[: len(x) // 2], x.iloc[len(x) // 2 :]
            return pd.concat([self._points(half, setting) for half in halves])


def scalings(run: TrainedRun, first: Sequence[str] = (), at: Values | None = None) -> list[Scaling]:
    """One for each free numeric input, led by those in `first`. Switches count only if there is no other."""
    # A curve that changed its category on the way, from CPUs to GPUs say, would join two different things.
    categories = list(run.configurations.select_dtypes(exclude="number"))
    space = space_of([run], keep_free=categories)
    names = [name for name in dict.fromkeys([*first, *space.free]) if name in space.free]
    numbers = [name for name in names if name not in categories]
    ranges = [name for name in numbers if space.measured[name].nunique() > 2]
    return [Scaling(run, space, axis, at or {}) for axis in ranges or numbers]


def _grid(measured: np.ndarray) -> np.ndarray:
    smallest, largest = measured[0], measured[-1]
    if smallest >= 0 and largest > 2 * (start := measured[measured > 0][0]):
        steps = np.geomspace(start, largest * min(_REACH, largest / start), _STEPS)
    else:
        steps = np.linspace(smallest, 2 * largest - smallest, _STEPS)
    if (measured % 1 == 0).all():
        steps = steps.round()
    return np.union1d(steps, measured)
