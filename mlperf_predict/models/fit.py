"""The runs of one table, and a method fitted to them with all that its intervals need."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from mlperf_predict.design.design import Design
from mlperf_predict.design.inputs import as_frame, as_times, holds_labels
from mlperf_predict.design.measured_space import FEWEST_FOR_A_TREND
from mlperf_predict.design.work import Work
from mlperf_predict.errors import UserError
from mlperf_predict.models.censoring import Unfinished, complete_configurations, complete_runs
from mlperf_predict.models.forecast import LOG_LIMIT, Offsets
from mlperf_predict.models.intervals import Calibration
from mlperf_predict.models.method import Coefficient, Estimate, Learning, Method, Training
from mlperf_predict.models.registry import find_method
from mlperf_predict.models.storage import from_state, to_state
from mlperf_predict.table.configurations import coarse_tick, exact_copies, medians, number_configurations
from mlperf_predict.upgrade.models import RETIRED_METHODS

_SLICE = 65_536  # points estimated at a time, which bounds memory
_NEARLY_PROPORTIONAL = 0.1  # how far from 1 the measured power of a proportional input may be,
_USUAL_NOISE = 0.03  # beyond what noise of at least this size explains


@dataclass(frozen=True)
class Runs:
    """What a model learns from; one row per run."""

    inputs: pd.DataFrame
    times: np.ndarray
    is_stopped: np.ndarray  # at a limit, so that its time is a lower bound

    @classmethod
    def of(cls, X: Any, y: Any, lower_bounds: tuple[Any, Any] | None = None) -> Self:
        """The finished runs, and then the stopped ones."""
        frame = as_frame(X)
        times = as_times(y, finished := len(frame))
        if not finished:
            raise UserError("The table has no rows. Add some.")
        if lower_bounds is not None and len(stopped := as_frame(lower_bounds[0], list(frame.columns))):
            if missing := frame.columns.difference(stopped.columns).tolist():
                raise UserError(f"lower_bounds lacks the input {missing[0]!r}. Give it the columns of X.")
            frame = pd.concat([frame, stopped[frame.columns]], ignore_index=True)
            times = np.append(times, as_times(lower_bounds[1], len(stopped)))
        return cls(frame.reset_index(drop=True), times, np.arange(len(frame)) >= finished)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.inputs.iloc[rows], self.times[rows], self.is_stopped[rows])

    def marked(self, validation: Any) -> np.ndarray | None:
        """A mark for each run, from the caller's for each finished one."""
        if validation is None:
            return None
        if np.shape(validation) != ((~self.is_stopped).sum(),) or np.asarray(validation).dtype != bool:
            raise UserError("validation must mark rows of X. Give True or False for each of them.")
        return np.append(validation, np.zeros(self.is_stopped.sum(), dtype=bool))

    def require_enough(self) -> None:
        """A trend needs a third configuration to test it on, and a level needs a repetition or a name."""
        if len(inputs := self.inputs) >= FEWEST_FOR_A_TREND or any(holds_labels(inputs[n]) for n in inputs):
            return
        if len(number_configurations(inputs)[1]) == len(inputs):
            raise UserError(
                f"Too few rows: the table has {len(inputs)}. A model needs {FEWEST_FOR_A_TREND} different "
                "configurations, or one that was run twice. Measure more."
            )

    def require_proportional(self, name: str) -> None:
        """Runs that differ only in that input must not contradict it, as they do if start-up dominates."""
        runs = self[~self.is_stopped]
        line, _ = number_configurations(runs.inputs.drop(columns=name))
        logs = pd.DataFrame(np.log([runs.inputs[name].to_numpy(dtype=float), runs.times]).T)
        x, y = (logs - logs.groupby(line).transform("mean")).to_numpy().T
        if x @ x < 1e-9:
            return
        power, spare = x @ y / (x @ x), len(x) - line.max() - 2
        noise = np.sqrt(((y - power * x) ** 2).sum() / max(spare, 1))
        if abs(power - 1) > _NEARLY_PROPORTIONAL + 3 * max(noise, _USUAL_NOISE) / np.sqrt(x @ x):
            raise UserError(
                f"The target is not proportional to {name}: in the table it follows {name}^{power:.2f}. "
                "Leave out proportional, or time only the part that grows with it."
            )


@dataclass(frozen=True)
class Fit:
    method: str
    options: dict[str, Any]
    state: dict[str, Any]  # what the method learnt
    inputs: list[str]  # those that it sees
    calibration: Calibration
    unfinished: Unfinished | None = None
    work: Work | None = None  # which it sees in place of the size

    @classmethod
    def of(cls, runs: Runs, design: Design, learning: Learning) -> Self:
        """`runs` has its inputs as the design conforms them."""
        tick = coarse_tick(runs.times[~runs.is_stopped])
        names = design.modelled
        # The published methods keep their published inputs.
        if work := design.work if learning.method == "ensemble" else None:
            names = [name for name in names if name not in design.companions(work.size)]
        kept = np.flatnonzero(runs.is_stopped | ~exact_copies(runs.inputs, runs.times))
        runs = runs[kept]
        configuration, first_run = number_configurations(runs.inputs[names], sort=True)
        inputs = _as_seen(runs.inputs.iloc[first_run], names, work).reset_index(drop=True)
        times = complete_runs(inputs, configuration, runs.times, runs.is_stopped)
        learning = replace(learning, validation=_validation(learning.validation, kept, configuration))
        if len(inputs) < FEWEST_FOR_A_TREND:  # a line through them is all that they can show
            learning = replace(learning, method="log", options={})
        roles = {role: name for role, name in design.roles.items() if name in names}
        training = Training(**vars(learning), inputs=inputs, times=medians(times, configuration), roles=roles)
        learner = find_method(learning.method, learning.options)
        has_finished = np.bincount(configuration, ~runs.is_stopped) > 0
        rows, bounds = np.flatnonzero(~has_finished), training.times
        if len(rows):
            completed, is_guess = complete_configurations(learner, training, rows)
            training, rows = replace(training, times=completed), rows[is_guess]
        method = learner.fit(training)
        unfinished = Unfinished.fit(method, training, rows, bounds[rows]) if len(rows) else None
        repeats = has_finished[configuration]
        calibration = Calibration.fit(method, training, np.log(times[repeats]), configuration[repeats], tick)
        return cls(learning.method, learning.options, to_state(method), names, calibration, unfinished, work)

    @cached_property
    def _method(self) -> Method:
        learner = RETIRED_METHODS.get(self.method) or find_method(self.method, self.options)
        return from_state(learner, self.state)

    def coefficients(self) -> list[Coefficient]:
        return self._method.coefficients()

    def at(self, points: pd.DataFrame, design: Design) -> tuple[np.ndarray, Offsets]:
        """ln(median) and the way to each quantile. `points` are as the design conforms them."""
        inputs, found = _as_seen(points, self.inputs, self.work), np.empty((4, len(points)))
        with np.errstate(over="ignore", invalid="ignore"):
            for start in range(0, len(inputs), _SLICE):
                rows = slice(start, start + _SLICE)
                found[:, rows] = self._estimate(inputs.iloc[rows].reset_index(drop=True))
        if (lost := np.isnan(found).any(axis=0)).any():
            raise UserError(
                f"Point {np.argmax(lost) + 1} lies too far from the measurements for any prediction. "
                "Check its values and their units."
            )

        def offsets(probabilities: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            drift, estimate = design.drift(points.iloc[rows]), Estimate(*found[:, rows])
            with np.errstate(over="ignore", invalid="ignore"):
                return self.calibration.offsets(estimate, inputs.iloc[rows], drift, probabilities)

        return found[0], offsets

    def _estimate(self, inputs: pd.DataFrame) -> list[np.ndarray]:
        estimate = self._method.estimate(inputs)
        middle, below, above = estimate.log_time.clip(-LOG_LIMIT, LOG_LIMIT), estimate.below, estimate.above
        if self.unfinished is not None:
            shift, slack, overrun = self.unfinished.at(inputs)
            middle, below, above = middle + shift, np.hypot(below, slack), np.hypot(above, overrun)
        return list(np.broadcast_arrays(middle, np.minimum(estimate.spread, np.exp(LOG_LIMIT)), below, above))


def _as_seen(points: pd.DataFrame, names: list[str], work: Work | None) -> pd.DataFrame:
    return points[names].assign(**{work.size: work.of(points)}) if work else points[names]


def _validation(marks: np.ndarray | None, kept: np.ndarray, configuration: np.ndarray) -> np.ndarray | None:
    if marks is None or not marks[kept].any():
        return None
    if (marked := np.bincount(configuration, marks[kept]) > 0).all():
        raise UserError("validation marks every configuration. Leave some to train on.")
    return marked
