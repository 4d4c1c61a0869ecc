"""Whether a table can be trusted: outliers, drift and repetition noise. It reports, and changes nothing.

A run is compared with its repetitions or, where it has too few, with the configurations around it.
"""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from mlperf_predict.table.configurations import (
    SIGMA_PER_MAD,
    coarse_tick,
    exact_copies,
    medians,
    number_configurations,
)
from mlperf_predict.table.logarithm import log_scale
from mlperf_predict.table.measurements import TIME, Measurements

_OUTLIER_SIGMAS = 5.0  # normal noise goes this far once in 1.7 million runs
_LEAST_FROM_REPETITIONS = np.log(1.1)  # however quiet the machine, a smaller difference is no outlier
_LEAST_FROM_NEIGHBOURS = np.log(1.5)
_SHARPEST_BEND = 0.5  # in ln(time); at its minimum, 1/p + p leaves its line by 0.45 in one doubling
_FEWEST_RESIDUALS = 15  # for the runs test's normal approximation
_SIGNIFICANCE = 0.01
_LEAST_DRIFT_PERCENT = 2.0  # a quiet machine makes any drift significant, but less than this does no harm
_NOISY_PERCENT = 10.0
_FEWEST_PER_INPUT = 6  # configurations; with fewer, even the nearest is no neighbour
_NEIGHBOURS = 6
_MOST_CANDIDATES = 500  # neighbours come from a sample, so that the search grows no faster than the table
_BLOCK = 2000  # rows whose distances are in memory together
_ROWS_PER_TERM = 4
_SWEEPS = 20


@dataclass(frozen=True)
class Outlier:
    row: int  # position in the table, from 0
    time: float
    expected: float  # from its repetitions, or else from the configurations around it


@dataclass(frozen=True)
class RunsTest:
    """Wald and Wolfowitz's test on the signs of residuals, in the order of measurement.

    It is one-sided. Drift makes long stretches of one sign; too many changes of sign come harmlessly
    from measuring each run against its neighbours. Counting runs often misses a steady trend, so the
    same signs are also tested for a correlation with their position.
    """

    runs: int
    expected_runs: float
    z: float
    p_value: float
    trend_p_value: float
    change_percent: float  # of the last third of the measurements over the first
    swing_percent: float  # of the slowest third over the fastest

    @classmethod
    def of(cls, residuals: np.ndarray) -> Self | None:
        """None if there are too few on either side of zero."""
        slow = residuals[residuals != 0] > 0
        count, above = len(slow), int(slow.sum())
        if count < _FEWEST_RESIDUALS or min(above, count - above) < 2:
            return None
        runs = 1 + int(np.sum(slow[1:] != slow[:-1]))
        expected = 1 + 2 * above * (count - above) / count
        z = (runs - expected) / ((expected - 1) * (expected - 2) / (count - 1)) ** 0.5
        trend_z = np.corrcoef(slow, np.arange(count))[0, 1] * (count - 1) ** 0.5
        thirds = [np.median(third) for third in np.array_split(residuals, 3)]
        change, swing = (100 * np.expm1([thirds[-1] - thirds[0], np.ptp(thirds)])).tolist()
        return cls(runs, expected, z, NormalDist().cdf(z), 2 * NormalDist().cdf(-abs(trend_z)), change, swing)

    @property
    def drifts(self) -> bool:
        is_real = min(self.p_value, self.trend_p_value) < _SIGNIFICANCE / 2  # the two tests share it
        return is_real and self.swing_percent >= _LEAST_DRIFT_PERCENT


@dataclass(frozen=True)
class DataChecks:
    rows: int
    outliers: list[Outlier]  # the farthest first
    runs_test: RunsTest | None  # None if the rows are too few, or sorted and not repeated
    clock_tick: float | None  # of a clock too coarse for these runs
    noise_percent: float | None  # the median coefficient of variation of repetitions; None without any

    @property
    def warnings(self) -> list[str]:
        """The findings that call for action, each with its likely cause and remedy."""
        warnings = []
        if self.outliers:
            listed = ", ".join(f"row {o.row + 1} ({o.time / o.expected:.3g}x)" for o in self.outliers[:5])
            warnings.append(
                f"{len(self.outliers):,} of {self.rows:,} runs lie far from similar runs: {listed}"
                f"{' and others' * (len(self.outliers) > 5)}. Check these outliers, or measure them again."
            )
        if self.runs_test and self.runs_test.drifts:
            warnings.append(
                f"The runs drift by {self.runs_test.swing_percent:.0f}% in the order of measurement. "
                "The load or the clock rate may have changed. Measure on a quiet machine, in shuffled order."
            )
        if self.noise_percent is not None and self.noise_percent > _NOISY_PERCENT:
            warnings.append(
                f"The repetitions are noisy: they typically differ by {self.noise_percent:.0f}%. "
                "For narrower intervals, use a quiet machine or longer runs."
            )
        if self.clock_tick:
            warnings.append(
                f"The clock is too coarse: every time is a multiple of {self.clock_tick:g} s. For narrower "
                "intervals, time longer runs or use a finer clock."
            )
        return warnings


def check_measurements(measurements: Measurements) -> DataChecks:
    frame = measurements.frame
    times = frame[TIME].to_numpy(dtype=float)
    inputs = frame[measurements.inputs]
    configuration, first_run = number_configurations(inputs)
    log_times = np.log(times)
    counts = np.bincount(configuration)[configuration]
    log_medians = medians(log_times, configuration)
    deviations = log_times - log_medians[configuration]

    expected = log_medians[configuration]
    flagged = (counts >= 3) & _far_from_repetitions(deviations, configuration, counts)
    runs_test = RunsTest.of(deviations)
    # A profile's regions share no trend, so only their repetitions can be compared.
    by_neighbours = (counts < 3).any() and not measurements.by
    opinions = _neighbours_expectations(inputs.iloc[first_run], log_medians) if by_neighbours else None
    if opinions is not None:
        consensus = np.median(opinions, axis=1)[configuration]
        # Where an overhead takes over, the table bends away from its trend, most of all in a corner.
        continued = _continued_curves(inputs.iloc[first_run], log_medians)[configuration]
        is_smooth = (np.abs(continued - log_times[:, None]) < _SHARPEST_BEND).any(axis=1)
        is_far = _far_from_neighbours(log_times, opinions[configuration], deviations)
        flagged |= (counts < 3) & is_far & ~is_smooth
        expected = np.where(counts < 3, consensus, expected)
        # In a sorted table, whatever the neighbours fail to explain would pass for drift.
        if np.mean(counts == 1) > 0.5 and not _order_follows_inputs(inputs):
            runs_test = RunsTest.of(log_times - consensus)

    rows = sorted(np.flatnonzero(flagged).tolist(), key=lambda row: -abs(log_times[row] - expected[row]))
    outliers = [Outlier(row, float(times[row]), float(np.exp(expected[row]))) for row in rows]
    tick = coarse_tick(times) if measurements.quantity.is_time else None
    is_new = ~exact_copies(inputs, times)
    return DataChecks(
        len(frame), outliers, runs_test, tick, _noise_percent(times[is_new], configuration[is_new])
    )


def _far_from_repetitions(
    deviations: np.ndarray, configuration: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Far by the noise of the whole table, and also by that of its own configuration."""
    sizes = pd.Series(np.abs(deviations))
    by_configuration = sizes.groupby(configuration)
    # Of an odd number of runs, one is the median itself and says nothing about the noise.
    telling = sizes[(counts % 2 == 0) | (by_configuration.rank(method="first") > 1)]
    pooled = telling.median() if len(telling) else 0.0
    sigma = SIGMA_PER_MAD * np.maximum(by_configuration.transform("median").to_numpy(), pooled)
    return sizes.to_numpy() > np.maximum(_OUTLIER_SIGMAS * sigma, _LEAST_FROM_REPETITIONS)


def _far_from_neighbours(log_times: np.ndarray, opinions: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """Far from all neighbours but one, which may be an outlier too. Beside a step, several agree."""
    differences = log_times[:, None] - opinions
    sigma = SIGMA_PER_MAD * np.median(np.abs(np.median(differences, axis=1)))
    gap = np.sort(np.abs(differences), axis=1)[:, 1]
    gap_to_twin = np.where(deviations != 0, 2 * np.abs(deviations), np.inf)
    return np.minimum(gap, gap_to_twin) > max(_OUTLIER_SIGMAS * sigma, _LEAST_FROM_NEIGHBOURS)


def _noise_percent(times: np.ndarray, configuration: np.ndarray) -> float | None:
    runs = pd.Series(times).groupby(configuration)
    variation = (runs.std() / runs.mean()).dropna()
    return 100 * float(variation.median()) if len(variation) else None


def _neighbours_expectations(inputs: pd.DataFrame, log_times: np.ndarray) -> np.ndarray | None:
    """One row per configuration: the ln(time) of each of its nearest others, carried over along the trend."""
    numbers, labels = _coordinates(inputs)
    if (count := len(log_times)) < _FEWEST_PER_INPUT * max(numbers.shape[1], 1):
        return None
    trend = _robust_trend(numbers, labels, log_times)
    places = np.hstack([numbers, 10 * labels])  # so far apart that a row's own category comes first
    candidates = np.random.default_rng(0).permutation(count)[: max(_MOST_CANDIDATES, _BLOCK**2 // count)]
    most, nearest = min(_NEIGHBOURS, count - 1), []
    for rows in np.array_split(np.arange(count), 1 + count // _BLOCK):
        # The squared distance, less the row's own square, which is the same for all its candidates.
        distances = np.sum(places[candidates] ** 2, axis=1) - 2 * places[rows] @ places[candidates].T
        distances[rows[:, None] == candidates] = np.inf
        nearest.append(candidates[np.argpartition(distances, most - 1)[:, :most]])
    return trend[:, None] + (log_times - trend)[np.vstack(nearest)]


def _continued_curves(inputs: pd.DataFrame, log_times: np.ndarray) -> np.ndarray:
    """One row per configuration: the ln(time) to which the two before or after it along each number lead.

    They must share all its other inputs. NaN stands where there are no two.
    """
    numbers, labels = _coordinates(inputs)
    continued = np.full((len(log_times), 2 * numbers.shape[1]), np.nan)
    for axis, x in enumerate(numbers.T):
        curve, _ = number_configurations(pd.DataFrame(np.hstack([np.delete(numbers, axis, 1), labels])))
        rising = np.lexsort((x, curve))
        for side, order in enumerate((rising, rising[::-1])):
            on_one_curve = curve[order[:-2]] == curve[order[2:]]
            far, near, row = np.column_stack([order[:-2], order[1:-1], order[2:]])[on_one_curve].T
            exponent = (log_times[near] - log_times[far]) / (x[near] - x[far])
            continued[row, 2 * axis + side] = log_times[near] + exponent * (x[row] - x[near])
    return continued


def _order_follows_inputs(inputs: pd.DataFrame) -> bool:
    """Whether some input is more alike in consecutive rows than shuffling would leave it."""
    ranks = pd.DataFrame(np.hstack(_coordinates(inputs))).rank().to_numpy()
    ranks = ranks - ranks.mean(axis=0)
    correlation = np.sum(ranks[1:] * ranks[:-1], axis=0) / np.sum(ranks**2, axis=0)
    return bool(np.any(correlation > 2.5 / np.sqrt(len(ranks))))  # standard errors


def _coordinates(inputs: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The inputs that vary: numbers on a logarithmic scale in [-1, 1], and the codes of categories."""
    numbers, labels = [], []
    for _, column in inputs.loc[:, inputs.nunique() > 1].items():
        if is_numeric_dtype(column) and np.isfinite(values := column.to_numpy(float, na_value=np.nan)).all():
            values = log_scale(values)
            numbers.append(np.interp(values, [values.min(), values.max()], [-1, 1]))
        else:
            labels.append(pd.factorize(column, use_na_sentinel=False)[0])
    return np.reshape(numbers, (-1, len(inputs))).T, np.reshape(labels, (-1, len(inputs))).T.astype(int)


def _robust_trend(numbers: np.ndarray, labels: np.ndarray, log_times: np.ndarray) -> np.ndarray:
    """A power law, bent if the rows allow, with a factor per category. Reweighting shakes off outliers."""
    terms = np.column_stack([np.ones(len(numbers)), numbers, numbers**2])
    if len(terms) < _ROWS_PER_TERM * terms.shape[1]:
        terms = terms[:, : 1 + numbers.shape[1]]
    weights, residuals = np.ones(len(terms)), log_times.copy()
    for _ in range(_SWEEPS):
        weighted = terms.T * weights
        residuals -= terms @ np.linalg.lstsq(weighted @ terms, weighted @ residuals, rcond=1e-12)[0]
        for codes in labels.T:
            residuals -= (np.bincount(codes, weights * residuals) / np.bincount(codes, weights))[codes]
        sigma = max(SIGMA_PER_MAD * np.median(np.abs(residuals)), 0.01)
        weights = 1 / (1 + (residuals / (2.4 * sigma)) ** 2)  # Cauchy's, 95% efficient on normal noise
    return log_times - residuals
