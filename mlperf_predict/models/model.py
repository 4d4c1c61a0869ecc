"""A model checks what comes in, leaves the learning to a method, and gives the intervals.

Users see it as `Predictor`. The package itself uses `Model`, which is spared the import of scikit-learn.
"""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import asdict
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.models.intervals import Calibration
from mlperf_predict.models.method import Estimate, Method, Training, TrainingStep
from mlperf_predict.models.points import as_frame, as_times
from mlperf_predict.models.registry import find_method
from mlperf_predict.models.schema import Schema
from mlperf_predict.models.storage import MODEL_FILE, read_state, write_state
from mlperf_predict.table.roles import guess_roles

FEWEST_CONFIGURATIONS = 3  # two for a trend, and one to test it on
_SETTINGS = ("derived", "device", "method", "options", "roles", "seed")
_SLICE = 65_536  # points estimated at a time, which bounds memory
_LOG_LIMIT = 230.0  # times stay within 1e-100 and 1e100, so that even their squares are finite


class Model:
    """`Predictor` documents the arguments."""

    _unfitted: type[UserError] = UserError

    def __init__(
        self,
        method: str = "ensemble",
        seed: int = 0,
        device: str = "cpu",
        derived: Mapping[str, str] | None = None,
        roles: Mapping[str, str | None] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.method = method
        self.seed = seed
        self.device = device
        self.derived = derived
        self.roles = roles
        self.options = options

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        validation: Any = None,
        lower_bounds: tuple[Any, Any] | None = None,
        on_step: Callable[[TrainingStep], None] | None = None,
    ) -> Self:
        """Learn from a row a run. Rows with the same inputs are repetitions of one configuration.

        Args:
            validation: True for each row of X that a method may stop early on, instead of fitting it.
                Methods that do not stop early fit these rows too.
            lower_bounds: The inputs and the times of runs that were stopped, and so took at least that long.
            on_step: Called after each iteration of the optimiser.
        """
        self._check_settings()
        learner = find_method(self.method, self.options or {})
        frame = as_frame(X)
        times = as_times(y, len(frame))
        if frame.empty:
            raise UserError(f"The table has no {'input columns' if len(frame) else 'rows'}. Add some.")
        schema = Schema.of(frame, self.derived or {})
        roles = guess_roles(schema.names, dict(self.roles or {}))
        runs = schema.conform(frame)
        configuration, first_run = _find_configurations(runs)
        medians = pd.Series(times).groupby(configuration).median().to_numpy(copy=True)
        history: list[TrainingStep] = []

        def record(step: TrainingStep) -> None:
            history.append(step)
            if on_step is not None:
                on_step(step)

        training = Training(
            inputs=runs[schema.varying].iloc[first_run].reset_index(drop=True),
            times=medians,
            validation=_validation_configurations(validation, configuration),
            roles={role: name for role, name in roles.items() if name in schema.varying},
            options=dict(self.options or {}),
            seed=int(self.seed),
            device=str(self.device),
            on_step=record,
        )
        method = learner.fit(training)
        calibration = Calibration.fit(method, training, np.log(times / medians[configuration]))
        return self._adopt(schema, method, calibration, history)

    def predict(self, X: Any) -> np.ndarray:
        """The median time of a run at each point, in the unit of the training times."""
        return _to_time(self._estimate(X).log_time)

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Bounds that a new measurement, of the kind trained on, lies between with probability `level`."""
        return self.predict_with_interval(X, level)[1:]

    def predict_with_interval(self, X: Any, level: float = 0.9) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The prediction and both bounds, for the work of one of them."""
        if not isinstance(level, Real) or not 0 < float(level) < 1:
            raise UserError(f"level is {level!r}, but must lie between 0 and 1. For 90%, give 0.9.")
        estimate = self._estimate(X)
        half_width = self._calibration.half_width(estimate.spread, float(level))
        middle = estimate.log_time
        return _to_time(middle), _to_time(middle - half_width), _to_time(middle + half_width)

    def extrapolated(self, X: Any) -> list[list[str]]:
        """For each point, the inputs that lie outside the measured range."""
        self._require_fit()
        return self._schema.extrapolated(X)

    def complete(self, X: Any) -> pd.DataFrame:
        """The points, with the derived and constant inputs that they lack filled in."""
        self._require_fit()
        return self._schema.complete(X)

    def coefficients(self) -> pd.DataFrame:
        """Name, value and unit of each fitted number, taking times to be seconds. Empty for a network."""
        self._require_fit()
        return pd.DataFrame(map(asdict, self._method.coefficients()), columns=["name", "value", "unit"])

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file, whole or not at all."""
        self._require_fit()
        write_state(Path(path), self._state())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """The model in a file or in a run's folder, on the CPU whatever device trained it."""
        path = Path(path)
        return cls._from_state(read_state(path / MODEL_FILE if path.is_dir() else path))

    def _state(self) -> dict[str, Any]:
        return {
            "settings": self._fitted_settings,
            "schema": self._schema.state(),
            "method": self._method.state(),
            "calibration": self._calibration.state(),
            "history": [asdict(step) for step in self.history_],
        }

    @classmethod
    def _from_state(cls, state: Mapping[str, Any]) -> Self:
        if "groups" in state:  # a model for each value of a column
            return resolve_name(f"{__package__}.by_group.model:ByGroup")._from_state(state)
        model = cls(**state["settings"] | {"device": "cpu"})
        return model._adopt(
            Schema.from_state(state["schema"]),
            find_method(model.method, model.options or {}).from_state(state["method"]),
            Calibration.from_state(state["calibration"]),
            [TrainingStep(**step) for step in state["history"]],
        )

    def _adopt(
        self, schema: Schema, method: Method, calibration: Calibration, history: list[TrainingStep]
    ) -> Self:
        self._schema, self._method, self._calibration = schema, method, calibration
        self._fitted_settings = deepcopy({name: getattr(self, name) for name in _SETTINGS})
        self._fitted_settings["device"] = str(self.device)
        self.history_ = history
        self.feature_names_in_ = np.array(schema.names, dtype=object)
        self.n_features_in_ = len(schema.names)
        return self

    def _check_settings(self) -> None:
        if not isinstance(self.seed, Integral) or not 0 <= int(self.seed) < 2**63:
            raise UserError(f"seed is {self.seed!r}. Give a whole number from 0 upward.")
        for name in ("derived", "roles", "options"):
            if not isinstance(getattr(self, name), Mapping | None):
                raise UserError(f"{name} is {getattr(self, name)!r}. Give a dict, or None.")
        if self.device != "cpu":
            from mlperf_predict.models.networks.hardware import (
                find_device,  # here, so that a baseline needs no torch
            )

            find_device(self.device)

    def _require_fit(self) -> None:
        if not hasattr(self, "history_"):
            raise self._unfitted("This Predictor is not fitted yet. Call fit, or use Predictor.load.")

    def _estimate(self, points: Any) -> Estimate:
        self._require_fit()
        inputs = self._schema.conform(points)[self._schema.varying]
        log_time, spread = np.empty((2, len(inputs)))
        with np.errstate(over="ignore", invalid="ignore"):
            for start in range(0, len(inputs), _SLICE):
                rows = slice(start, start + _SLICE)
                estimate = self._method.estimate(inputs.iloc[rows].reset_index(drop=True))
                log_time[rows], spread[rows] = estimate.log_time, estimate.spread
        if (lost := np.isnan(log_time) | np.isnan(spread)).any():
            raise UserError(
                f"Point {np.argmax(lost) + 1} lies too far from the measurements for any prediction. "
                "Check its values and their units."
            )
        return Estimate(np.clip(log_time, -_LOG_LIMIT, _LOG_LIMIT), np.minimum(spread, np.exp(_LOG_LIMIT)))


def _to_time(log_time: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(log_time, -_LOG_LIMIT, _LOG_LIMIT))


def _find_configurations(runs: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Each run's configuration, and each configuration's first run. Sorted, so row order plays no part."""
    configuration = runs.groupby(list(runs.columns), observed=True).ngroup().to_numpy()
    first_run = np.unique(configuration, return_index=True)[1]
    if len(first_run) < FEWEST_CONFIGURATIONS:
        raise UserError(
            f"Too few rows: a model needs at least {FEWEST_CONFIGURATIONS} different configurations, and "
            f"the table has {len(first_run)}. Measure at more values of the inputs."
        )
    return configuration, first_run


def _validation_configurations(marks: Any, configuration: np.ndarray) -> np.ndarray | None:
    if marks is None:
        return None
    if np.shape(marks) != configuration.shape or np.asarray(marks).dtype != bool:
        raise UserError("validation must mark rows of X. Give True or False for each of them.")
    marked = np.bincount(configuration, weights=np.asarray(marks)) > 0
    if marked.all():
        raise UserError("validation marks every configuration. Leave some to train on.")
    return marked if marked.any() else None
