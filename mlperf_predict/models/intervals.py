"""Prediction intervals from errors on rows that the model did not fit.

In ln(time), an interval is the prediction plus or minus hypot(spread x model error, repetition noise),
each taken at the level asked for. The first part is a conformal bound on a configuration's median. The
second widens it to a single run, and is zero if no configuration was repeated.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import stdtrit

from mlperf_predict.errors import UserError
from mlperf_predict.models.method import Estimate, Method, Training

_FOLDS = 5
_LEAVE_ONE_OUT_UP_TO = 10  # rows
_ENOUGH_ROWS = 2000  # they fix the coverage of a 90% interval to about 0.7 points
_TAIL_FREEDOM = 4  # run times have heavier tails than a normal distribution
_NARROWEST = 1e-9  # rounding error


@dataclass(frozen=True)
class Calibration:
    errors: np.ndarray  # |ln(measured / held out)| / spread, sorted
    noise: np.ndarray  # |ln(run / the median of its configuration)|, sorted

    @classmethod
    def fit(cls, method: Method, training: Training, run_deviations: np.ndarray) -> Self:
        if (held_out := method.held_out()) is not None:
            errors = _errors(training.times, held_out)
        else:
            errors = _cross_validate(type(method), training)
        return cls(_summarise(errors), _summarise(run_deviations))

    def half_width(self, spread: np.ndarray, level: float) -> np.ndarray:
        width = np.hypot(spread * _bound(self.errors, level), _bound(self.noise, level))
        return width + spread * _NARROWEST

    def state(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        return cls(**state)


def _bound(sample: np.ndarray, level: float) -> float:
    """What one more value stays under with probability `level`: the k-th of n does so with k / (n + 1)."""
    count = len(sample)
    reach = count / (count + 1)
    if level <= reach:
        return float(np.interp(level * (count + 1), np.arange(count + 1), np.append(0, sample)))
    # Too few values to tell, so take a Student-t tail that is wide enough for the largest of them. The
    # errors of a tiny table depend on one another: they get the degrees of freedom that a line would leave.
    freedom = np.clip(count - 2, 1, _TAIL_FREEDOM)
    scale = max(np.sqrt(np.mean(sample**2)), sample[-1] / -stdtrit(freedom, (1 - reach) / 2))
    return float(scale * -stdtrit(freedom, (1 - level) / 2))


def _summarise(values: np.ndarray) -> np.ndarray:
    """Sorted magnitudes, thinned so that a saved model does not grow with its table."""
    count = min(len(values), _ENOUGH_ROWS)
    return np.quantile(np.abs(values), np.arange(1, count + 1) / (count + 1), method="weibull")


def _errors(times: np.ndarray, estimate: Estimate) -> np.ndarray:
    return (np.log(times) - estimate.log_time) / estimate.spread


def _cross_validate(learner: type[Method], training: Training) -> np.ndarray:
    """Refits until enough rows have been held out, which on a large table is a single refit."""
    rows = len(training.times)
    order = np.random.default_rng(training.seed).permutation(rows)
    errors: list[float] = []
    refusal = None
    for fold in np.array_split(order, rows if rows <= _LEAVE_ONE_OUT_UP_TO else _FOLDS):
        held = fold[: _ENOUGH_ROWS - len(errors)]
        if len(held) == 0:
            break
        rest = _without(training, held)
        try:
            estimate = learner.fit(rest).estimate(training.inputs.iloc[held][rest.inputs.columns])
        except UserError as error:  # the fold took rows that the method cannot do without
            refusal = error
        else:
            errors.extend(_errors(training.times[held], estimate))
    if not errors:
        raise UserError(f"Too few rows to test the model on some of them. Measure more. {refusal}")
    return np.array(errors)


def _without(training: Training, rows: np.ndarray) -> Training:
    kept = np.delete(np.arange(len(training.times)), rows)
    inputs = training.inputs.iloc[kept].reset_index(drop=True)
    inputs = inputs.loc[:, (inputs != inputs.iloc[0]).any()]
    validation = None if training.validation is None else training.validation[kept]
    return replace(
        training,
        inputs=inputs,
        times=training.times[kept],
        validation=validation if validation is not None and 0 < validation.sum() < len(kept) else None,
        roles={role: name for role, name in training.roles.items() if name in inputs},
        on_step=lambda step: None,
    )
