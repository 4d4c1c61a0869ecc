"""A model checks what comes in, leaves the learning to a method, and gives forecasts.

Users see it as `Predictor`. The package itself uses `Model`, which is spared the import of scikit-learn.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self
from zlib import crc32

import numpy as np
import pandas as pd

from mlperf_predict.design.design import Design, proportional_input
from mlperf_predict.design.support import FREE_EXPONENT
from mlperf_predict.errors import UserError
from mlperf_predict.models.fit import Fit, Runs
from mlperf_predict.models.forecast import DRAWS, LOG_LIMIT, Forecast, Places
from mlperf_predict.models.hardware import Forecaster, Link, Machines
from mlperf_predict.models.laws.groups import Groups
from mlperf_predict.models.method import Learning, TrainingStep
from mlperf_predict.models.registry import find_method
from mlperf_predict.models.storage import MODEL_FILE, read_model, to_state, write_state
from mlperf_predict.table.configurations import number_configurations
from mlperf_predict.table.logarithm import log_scale


@dataclass(frozen=True)
class Learnt:
    """All that a fit leaves behind, and so what a model file holds."""

    settings: dict[str, Any]
    design: Design
    runs: Runs | None  # so that a later release can fit them again. None in a file that never held them
    history: list[TrainingStep]
    fit: Fit | None = None
    groups: Groups | None = None  # in its place, for a model with `by`
    links: list[Link] = field(default_factory=list)
    machines: Machines | None = None


@dataclass(eq=False, repr=False)
class Model:
    """`Predictor` documents the arguments."""

    _unfitted: ClassVar[type[UserError]] = UserError

    method: str = "ensemble"
    seed: int = 0
    device: str = "cpu"
    derived: Mapping[str, str] | None = None
    roles: Mapping[str, str | None] | None = None
    options: Mapping[str, Any] | None = None
    by: str | None = None
    proportional: Sequence[str] | None = None

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        validation: Any = None,
        lower_bounds: tuple[Any, Any] | None = None,
        on_step: Callable[[TrainingStep], None] | None = None,
    ) -> Self:
        """Learn from one row per run. Rows with the same inputs are repetitions of one configuration.

        Args:
            validation: True for each row of X that a method may stop early on, instead of fitting it.
                Methods that do not stop early fit these rows too.
            lower_bounds: The inputs and the times of runs that were stopped, and so took at least that long.
            on_step: Called after each iteration of the optimiser.
        """
        runs = Runs.of(X, y, lower_bounds)
        runs.require_enough()
        for name in self._proportional:
            runs.require_proportional(proportional_input(name, runs.inputs))
        return self.learn(runs, validation, on_step)

    def learn(
        self,
        runs: Runs,
        validation: Any = None,
        on_step: Callable[[TrainingStep], None] | None = None,
        kind: str = "time",
    ) -> Self:
        """As `fit`, from any number of runs: those left when some are held out may be very few.

        `kind` is that of the target's `Quantity`.
        """
        self._check_settings()
        design = Design.of(
            runs.inputs, runs.times, self.roles or {}, self.derived or {}, self.by, self._proportional
        )
        history: list[TrainingStep] = []

        def record(step: TrainingStep) -> None:
            history.append(step)
            if on_step is not None:
                on_step(step)

        options, marks = dict(self.options or {}), runs.marked(validation)
        learning = Learning(self.method, options, int(self.seed), str(self.device), marks, record)
        inputs = design.conform(runs.inputs)
        scaled = Runs(inputs, runs.times / _amount(design, inputs), runs.is_stopped)
        settings = asdict(self) | {"device": learning.device}
        if design.by:
            return self._adopt(Learnt(settings, design, runs, [], groups=Groups.of(scaled, design, learning)))
        learnt = Learnt(settings, design, runs, history, Fit.of(scaled, design, learning))
        if self.method == "ensemble":  # the published methods stay as they were published
            links = Link.all_of(design) if kind == "time" else []
            machines = Machines.fit(partial(_fitted, learnt), design, kind) if design.machine else None
            learnt = replace(learnt, links=links, machines=machines)
        return self._adopt(learnt)

    @property
    def design(self) -> Design:
        """What the training table can tell."""
        return self._learnt.design

    @property
    def groups(self) -> Groups | None:
        return self._learnt.groups

    def with_design(self, design: Design, runs: Runs | None = None) -> Self:
        """The same fit, under a design that says more of the same table."""
        return self._of(replace(self._learnt, design=design, runs=runs or self._learnt.runs))

    def measured(self, X: Any) -> np.ndarray:
        """The median of the runs at each point. NaN where there were none, or where one was stopped."""
        design, runs = self.design, self._learnt.runs
        points = design.conform(X)
        if runs is None:
            return np.full(len(points), np.nan)
        known, names = design.conform(runs.inputs), [n for n in design.names if n not in design.amounts]
        numbers, _ = number_configurations(pd.concat([known[names], points[names]]))
        own, asked = np.split(numbers, [len(known)])
        times = pd.Series(runs.times / _amount(design, known)).groupby(own).median()
        times[own[runs.is_stopped]] = np.nan
        return times.reindex(asked).to_numpy() * _amount(design, points)

    def forecast(self, X: Any, *, refuse: bool = True) -> Forecast:
        """The joint distribution at these points.

        It refuses a point of which the table can say nothing. A held-out point gets a wide answer instead.
        """
        design, points = self.design, self.design.conform(X)
        if refuse:
            design.require_answerable(points)
        model: Forecaster = partial(_fitted, self._learnt)
        for rule in filter(None, [self._learnt.machines, *self._learnt.links]):
            model = partial(rule.forecast, model, design)
        gaps = np.max([np.zeros(len(points)), *(gaps for _, gaps in design.off_formulas(points))], axis=0)
        return model(points).widened(FREE_EXPONENT * gaps) if gaps.any() else model(points)

    def predict(self, X: Any) -> np.ndarray:
        """The median time of a run at each point, in the unit of the training times."""
        return self.forecast(X).predicted

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Bounds that a new measurement, of the kind trained on, lies between with probability `level`."""
        return self.forecast(X).interval(level)

    def predict_with_interval(self, X: Any, level: float = 0.9) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The prediction and both bounds, for the work of one of them."""
        forecast = self.forecast(X)
        return forecast.predicted, *forecast.interval(level)

    def sample(self, X: Any, draws: int = DRAWS, seed: int = 0) -> np.ndarray:
        """(draws, points): joint draws of one run at each point. Two models' are independent."""
        return self.forecast(X).draws(draws, self.stream(seed))

    def stream(self, seed: int) -> list[int]:
        """A seed for draws that no model of another table shares."""
        _check_seed(seed)
        runs = self._learnt.runs
        times = b"" if runs is None else runs.times.tobytes()
        return [int(seed), crc32(repr((self._learnt.settings, self.design.inputs)).encode() + times)]

    def extrapolated(self, X: Any) -> list[list[str]]:
        """For each point, the inputs that lie outside the measured range."""
        return self.design.extrapolated(X)

    def complete(self, X: Any) -> pd.DataFrame:
        """The points, with the inputs that follow from the given ones, or never varied, filled in."""
        return self.design.complete(X)

    def coefficients(self) -> pd.DataFrame:
        """Name, value and unit of each fitted number, taking times to be seconds. Empty for a network."""
        found = self._learnt.fit.coefficients() if self._learnt.fit else []
        return pd.DataFrame(found, columns=["name", "value", "unit"])

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file, whole or not at all."""
        state = to_state(self._learnt)
        write_state(Path(path), state)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """The model in a file or in a run's folder, on the CPU whatever device trained it."""
        path = Path(path)
        return cls._of(read_model(path / MODEL_FILE if path.is_dir() else path, Learnt))

    @classmethod
    def _of(cls, learnt: Learnt) -> Self:
        settings: dict[str, Any] = learnt.settings | {"device": "cpu"}
        return cls(**settings)._adopt(learnt)

    @property
    def _learnt(self) -> Learnt:
        if not hasattr(self, "history_"):
            raise self._unfitted("This Predictor is not fitted yet. Call fit, or use Predictor.load.")
        return self._result

    @property
    def _proportional(self) -> Sequence[str]:
        return [self.proportional] if isinstance(self.proportional, str) else self.proportional or []

    def _adopt(self, learnt: Learnt) -> Self:
        self._result, self.history_ = learnt, learnt.history
        self.feature_names_in_ = np.array(learnt.design.names, dtype=object)
        self.n_features_in_ = len(learnt.design.names)
        return self

    def _check_settings(self) -> None:
        _check_seed(self.seed)
        for name in ("derived", "roles", "options"):
            if not isinstance(getattr(self, name), Mapping | None):
                raise UserError(f"{name} is {getattr(self, name)!r}. Give a dict, or None.")
        find_method(self.method, self.options or {})
        if self.device != "cpu":
            from mlperf_predict.models.networks.network import find_device  # a baseline needs no torch

            find_device(self.device)


def _places(design: Design, points: pd.DataFrame, rows: np.ndarray) -> Places:
    """The model is equally wrong at any amount of a proportional input, so those do not count."""
    points, inputs = points.iloc[rows], [design[name] for name in design.chosen if name not in design.amounts]
    numbers = [log_scale(points[each.name], [each.low, each.high]) for each in inputs if each.is_number]
    labels = [points[each.name].cat.codes for each in inputs if not each.is_number]
    shape = (-1, len(rows)) if len(rows) else (0, 0)
    return Places(np.reshape(numbers, shape).T, np.reshape(labels, shape).T, design.is_beyond(points))


def _fitted(learnt: Learnt, points: pd.DataFrame) -> Forecast:
    design, fitted = learnt.design, learnt.fit or learnt.groups
    assert fitted is not None
    log_medians, offsets = fitted.at(points, design)
    medians = np.exp(log_medians.clip(-LOG_LIMIT, LOG_LIMIT)) * _amount(design, points)
    return Forecast.of(medians, offsets, partial(_places, design, points))


def _amount(design: Design, points: pd.DataFrame) -> np.ndarray:
    """How much work each point does, by the proportional inputs, against the most that was measured."""
    shares = (points[name].to_numpy() / design[name].high for name in design.proportional)
    return np.prod([np.ones(len(points)), *shares], axis=0)


def _check_seed(seed: Any) -> None:
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63:
        raise UserError(f"seed is {seed!r}. Give a whole number from 0 upward.")
