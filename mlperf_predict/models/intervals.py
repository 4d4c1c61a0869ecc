"""Each point's quantiles, from errors on rows that the model did not fit.

In ln(time), the way from the median to a quantile adds these in squares: a conformal bound on a
configuration's median; the noise, which widens that to a single run; and what no measured error can show,
which is the way beyond the data or off it, and the rounding of a coarse clock. A configuration that was
repeated needs no model: its quantiles span the noise around its own median.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from mlperf_predict.design.measured_space import FEWEST_FOR_A_TREND
from mlperf_predict.errors import UserError
from mlperf_predict.models.forecast import TAIL_FREEDOM, tail_factor
from mlperf_predict.models.method import Estimate, Method, Training
from mlperf_predict.models.noise import ENOUGH_ERRORS, Noise, summarise

_FOLDS = 5
_LEAVE_ONE_OUT_UP_TO = 10  # rows
_FEWEST_REPETITIONS = 3  # of which the median withstands an outlier
_MEDIAN_VARIANCE = np.pi / 2  # times a run's, over the runs
_UNKNOWN_NOISE = 0.5  # a side of a 90% interval, where nothing was repeated and no row can be tested
_HIDDEN_NOISE = 0.25  # of the held-out errors' variance: what is taken for noise if none was measured
_SYMMETRY = 60.0  # from so many errors, each side's own quantile counts as much as both sides'
_NARROWEST = 1e-6  # rounding error


@dataclass(frozen=True)
class Repeated:
    """Configurations that ran often enough for their own runs to set their intervals."""

    columns: dict[str, np.ndarray]  # numbers, and the codes of labels
    log_medians: np.ndarray
    runs: np.ndarray

    @classmethod
    def fit(cls, training: Training, configuration: np.ndarray) -> Self:
        runs = np.bincount(configuration, minlength=len(training.times))
        rows = runs >= _FEWEST_REPETITIONS
        return cls(_columns(training.inputs[rows]), np.log(training.times[rows]), runs[rows])

    def find(self, points: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """The points that are such configurations, and which each is."""
        asked, found = _columns(points), np.arange(len(points) if len(self.runs) else 0)
        for name, known in self.columns.items():  # most points drop out here, which is cheap
            found = found[np.isin(asked[name][found], known)]
        if not len(found) or not self.columns:
            return found, np.zeros_like(found)
        wanted = pd.MultiIndex.from_arrays([asked[name][found] for name in self.columns])
        rows = pd.MultiIndex.from_arrays(list(self.columns.values())).get_indexer(wanted)
        return found[rows >= 0], rows[rows >= 0]


@dataclass(frozen=True)
class Calibration:
    errors: np.ndarray  # ln(measured / held out) / spread, sorted
    noise: Noise
    missing_noise: float  # the share of the noise's variance that the errors lack
    repeated: Repeated
    tick: float | None  # of a coarse clock

    @classmethod
    def fit(
        cls,
        method: Method,
        training: Training,
        log_runs: np.ndarray,
        configuration: np.ndarray,
        tick: float | None,
    ) -> Self:
        if len(training.times) < FEWEST_FOR_A_TREND:
            errors = np.zeros(0)
        elif (held_out := method.held_out()) is None:
            errors = _cross_validate(type(method), training)
        else:
            errors = _errors(training.times, held_out)[training.testable]
        # Held-out errors hold the noise of the medians. Without them, a median's own noise must be added.
        in_median = np.mean(1 / np.unique_counts(configuration).counts)
        return cls(
            summarise(errors),
            Noise.fit(training.inputs, configuration, log_runs),
            float(1 - in_median if len(errors) else 1 + in_median),
            Repeated.fit(training, configuration),
            tick,
        )

    def offsets(
        self, estimate: Estimate, points: pd.DataFrame, drift: np.ndarray, probabilities: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """(probabilities, points): ln(quantile / median), and the share of its square that is noise."""
        signs, tail = np.sign(probabilities - 0.5)[:, None], tail_factor(probabilities)[:, None]
        unknown = 0.0 if len(self.errors) or len(self.noise.errors) else _UNKNOWN_NOISE
        unseen = tail**2 * (unknown**2 + drift**2 + self._rounding(estimate.log_time, points) ** 2)
        beyond = (tail * np.where(signs < 0, estimate.below, estimate.above)) ** 2
        misfit = np.outer(_bounds(self.errors, probabilities), estimate.spread) ** 2
        if not len(self.noise.errors):
            sides = np.sqrt(unseen + beyond + misfit) + _NARROWEST
            return signs * sides, _HIDDEN_NOISE * misfit / sides**2
        bounds = _bounds(self.noise.errors, probabilities)
        noise = np.outer(bounds, self.noise.scale.at(points)) ** 2
        squares, gaps = unseen + beyond + misfit + self.missing_noise * noise, np.zeros_like(noise)
        found, rows = self.repeated.find(points)
        squares[:, found] = (
            noise[:, found] * (1 + _MEDIAN_VARIANCE / self.repeated.runs[rows]) + unseen[:, found]
        )
        gaps[:, found] = (signs * (self.repeated.log_medians[rows] - estimate.log_time[found])).clip(min=0)
        return signs * (np.sqrt(squares) + gaps + _NARROWEST), noise / (squares + gaps**2 + _NARROWEST**2)

    def _rounding(self, log_time: np.ndarray, points: pd.DataFrame) -> np.ndarray | float:
        """A tick as a share of the time. It hides a trend too, so it grows beyond the measured range."""
        if self.tick is None:
            return 0.0
        features = self.noise.scale.features
        shares = features.scale_numbers(points)
        distance = np.abs(shares - shares.clip(0, 1)) @ features.span
        return np.log1p(self.tick / np.maximum(np.exp(log_time), self.tick)) * (1 + distance)


def _bounds(sample: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """How far from zero those quantiles of one more value lie."""
    if not len(sample):
        return np.zeros(len(probabilities))
    sizes = np.sort(np.abs(sample))
    # Lopsided as the sample is, judged no further out than a few of its values lie.
    tails = np.maximum(np.minimum(probabilities, 1 - probabilities), min(2 / len(sample), 0.25))
    above, below = np.quantile(sample, [1 - tails, tails], method="weibull")
    own = np.where(probabilities > 0.5, above, -below).clip(min=0)
    size = np.quantile(sizes, 1 - 2 * tails, method="weibull")
    lopsidedness = np.divide(own, size, out=np.ones_like(size), where=size > 0) - 1
    weight = len(sample) / (len(sample) + _SYMMETRY)
    return _bounds_on_size(sizes, np.abs(2 * probabilities - 1)) * (1 + weight * lopsidedness)


def _bounds_on_size(sizes: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """What one more value stays under with each probability: the k-th of n has k / (n + 1)."""
    count = len(sizes)
    reach = count / (count + 1)
    among = np.interp(levels * (count + 1), np.arange(count + 1), np.append(0, sizes))
    # Beyond them, take a Student-t tail that is wide enough for the largest. The errors of a tiny table
    # depend on one another: they get the degrees of freedom that a line leaves.
    freedom = min(max(count - 2, 1), TAIL_FREEDOM)
    scale = max(np.sqrt(np.mean(sizes**2)), sizes[-1] / stdtrit(freedom, (1 + reach) / 2))
    return np.where(levels <= reach, among, scale * stdtrit(freedom, (1 + levels) / 2))


def _columns(points: pd.DataFrame) -> dict[str, np.ndarray]:
    return {
        str(name): (column.cat.codes if column.dtype == "category" else column).to_numpy(dtype=float)
        for name, column in points.items()
    }


def _errors(times: np.ndarray, estimate: Estimate) -> np.ndarray:
    return (np.log(times) - estimate.log_time) / estimate.spread


def _cross_validate(learner: type[Method], training: Training) -> np.ndarray:
    """Refits until enough rows have been held out, which on a large table is a single refit."""
    order = np.random.default_rng(training.seed).permutation(len(training.times))
    order = order[training.testable[order]]
    errors: list[float] = []
    refusal = None
    for fold in np.array_split(order, max(len(order), 1) if len(order) <= _LEAVE_ONE_OUT_UP_TO else _FOLDS):
        held = fold[: ENOUGH_ERRORS - len(errors)]
        if len(held) == 0:
            break
        rest = training.without(held)
        try:
            estimate = learner.fit(rest).estimate(training.inputs.iloc[held][rest.inputs.columns])
        except UserError as error:  # the fold took rows that the method cannot do without
            refusal = error
        else:
            errors.extend(_errors(training.times[held], estimate))
    if refusal and not errors:
        raise UserError(f"Too few rows to test the model on some of them. Measure more. {refusal}")
    return np.array(errors)
