"""How far new runs are from their present level, and how often unchanged code was as far.

All is in ln(time), with more being worse. Each old commit is judged against those before it, just as the
new one is, and those departures are the noise between commits. The part that all benchmarks share is learnt
apart from each one's own. An assumed noise stands in for the commits that a short history lacks.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import stdtr

from mlperf_predict.models.levels import History
from mlperf_predict.models.noise import Noise
from mlperf_predict.runs.trained_run import TrainedRun
from mlperf_predict.table.configurations import coarse_tick, number_configurations
from mlperf_predict.table.measurements import TIME, Measurements

_MOST_COMMITS = 40
_OWN_WINDOW, _SHARED_WINDOW = 5, 15  # commits whose median is the level; the shared part is the noisier
_ASSUMED_COMMITS = 4  # the weight of the assumed noise; it has twice as many degrees of freedom
_FEWEST_PAIRS = 8  # of single runs, to tell the noise from their differences
_OUTLIER = 3  # standard deviations
_ASSUMED_STRAGGLER, _ENOUGH_COMMITS = np.log(1.8), 25  # it fades, as so many commits show the real ones
_FAR_BEYOND = np.log(3)  # the largest departure of any old run


@dataclass(frozen=True)
class Changes:
    """The tables have a column per new configuration, and a row per commit. The last is the new one."""

    total: pd.DataFrame  # departures from the level
    runs: pd.DataFrame
    slowest: pd.DataFrame  # how far the slowest run was above its commit's median
    latest: pd.Series  # the latest old commit's departure from the present level
    level: np.ndarray
    noise: np.ndarray  # between repetitions
    unlearnt: np.ndarray  # variance that no old commit shows: of a forecast, and of a coarse clock

    @classmethod
    def of(cls, run: TrainedRun, new: pd.DataFrame, points: pd.DataFrame) -> Self:
        """`new` has the inputs and the time of each run, and `points` its configurations as they appear."""
        known, old, design = run.measurements, run.measurements.frame, run.design
        sign, step = known.quantity.worse, sessions(known)
        inputs = pd.concat([design.conform(new), design.conform(old)], ignore_index=True)
        history = History.of(known, step).runs
        logs = np.append(np.log(new[TIME].to_numpy(float)), history["value"] + history["shift"])
        runs = pd.DataFrame({"step": np.append([step.max() + 1] * len(new), step), "value": sign * logs})
        runs["configuration"] = number_configurations(inputs)[0]
        cell, first = number_configurations(runs[["step", "configuration"]])
        repeated = Noise.fit(inputs.iloc[first], cell, logs, "mean")

        cells = runs[runs["configuration"] < len(points)].groupby(["step", "configuration"])["value"]
        values, counts, slowest = (
            each.unstack().tail(_MOST_COMMITS + 1)
            for each in (cells.quantile(0.5, "lower"), cells.size(), cells.max())
        )
        level, forecast = _levels(values), run.predictor.forecast(points)
        is_new, (low, high) = level.iloc[-1].isna(), np.log(forecast.interval(0.68))
        level.iloc[-1] = level.iloc[-1].fillna(pd.Series(sign * np.log(forecast.predicted)))
        total, noise = values - level, (high - low) / 2
        rounding = (coarse_tick(old[TIME]) or 0) / np.exp(sign * level.iloc[-1].to_numpy())
        unlearnt = np.where(is_new, noise**2, rounding**2 / 6)
        if len(repeated.errors):
            noise = repeated.deviation(design.conform(points))
        elif (paired := total.loc[:, ~is_new]).count().sum() >= _FEWEST_PAIRS:
            noise = np.minimum(noise, np.nanmedian(paired.sub(paired.median(axis=1), axis=0).abs()))
        latest = values.shift().iloc[-1] - level.iloc[-1]
        return cls(total, counts, slowest - values, latest, sign * level.iloc[-1].to_numpy(), noise, unlearnt)

    @property
    def commits(self) -> int:
        """The old ones that ran any of these configurations."""
        return len(self.total) - 1

    def test(self, group: np.ndarray, commit_noise: float) -> pd.DataFrame:
        """A row per group of configurations. Unless it is the only one, what all share is set aside."""
        is_whole, size = not group.any(), np.bincount(group)
        table = pd.concat([self.total, self.latest.to_frame().T], ignore_index=True)
        paired = table.loc[:, self.total[:-1].notna().any()]
        shared = paired.median(axis=1).where((paired.count(axis=1) > 1) & (not is_whole), 0)
        total = table.T.groupby(group).quantile(0.5, "lower").T  # so that no lone straggler speaks for two
        own = total.sub(shared, axis=0)
        past, runs = own[:-2], self.runs.T.groupby(group).sum().T

        def mean(values: np.ndarray | pd.Series) -> np.ndarray:
            return np.bincount(group, values) / size

        usual, now = self.runs[:-1].median().fillna(1), self.runs.iloc[-1]
        # A machine that is noisy between repetitions is noisy between commits too.
        assumed = 2 * (commit_noise / (1 if is_whole else 2)) ** 2 + mean(self.noise**2) / 2
        assumed += mean(self.noise**2 * 2 / usual) / size
        learnt, count = (past.abs().quantile(0.8).fillna(0) / 1.28) ** 2, past.count()
        variance = (count * learnt + _ASSUMED_COMMITS * assumed) / (count + _ASSUMED_COMMITS)
        variance += mean(self.unlearnt) + mean(self.noise**2 * (1 / now - 1 / usual).clip(0)) / size
        error, freedom = np.sqrt(variance).clip(lower=1e-3), 2 * _ASSUMED_COMMITS + count / 2

        # A slow-down that the latest commit already had was accepted, although it is not yet a level.
        is_accepted = own.iloc[-1] > _OUTLIER * error
        change, excess = (each.iloc[-2] - each.iloc[-1].where(is_accepted, 0) for each in (total, own))
        score = excess.clip(change.clip(upper=0), change.clip(lower=0)) / error
        found = pd.DataFrame({"runs": runs.iloc[-1], "change": change, "error": error, "freedom": freedom})
        found["p_value"] = stdtr(freedom, -score.abs())
        found["accepted"] = total.iloc[-2] - change
        found["is_far"] = (change > _FAR_BEYOND + self._largest) & (count + (mean(self.unlearnt) == 0) > 0)
        found["stragglers"] = 0.0
        outliers = [(total[:-2], past / error, runs[:-1])]
        if size.max() == 1:  # a single old run may also have straggled among its repetitions
            outliers.append((self.slowest[:-1], self.slowest[:-1] / error, self.runs[:-1].clip(upper=1)))
        if not is_whole or size.max() == 1:
            found["stragglers"] = self._stragglers(found.assign(score=score), outliers)
        return found

    @property
    def _largest(self) -> float:
        return float(np.nanmax([0, *(self.total.fillna(0) + self.slowest)[:-1].max()]))

    def _stragglers(self, found: pd.DataFrame, outliers: list[tuple[pd.DataFrame, ...]]) -> np.ndarray:
        """The share of old commits with an outlier like each finding. A smaller one counts in part."""
        sizes, scores, runs = (np.hstack(tables) for tables in zip(*outliers, strict=True))
        commit, column = np.nonzero(scores > _OUTLIER)
        share = np.zeros(len(found))
        for row, each in found[found["score"] > 2].to_dict("index").items():
            likeness = np.minimum(
                sizes[commit, column] / each["change"], scores[commit, column] / each["score"]
            )
            likeness *= 2 * runs[commit, column] > each["runs"]  # twice as many runs outvote it
            share[row] = (pd.Series(likeness.clip(0, 1) ** 3).groupby(commit).max()).sum() / len(self.total)
        assumed = _ASSUMED_STRAGGLER * (1 - (self.commits - 1) / _ENOUGH_COMMITS)
        return np.where((found["runs"] == 1) & (found["change"] < assumed), 1, share)


def sessions(measurements: Measurements) -> np.ndarray:
    """Each run's commit, from the oldest. Where runs have time stamps of their own, a day stands for one."""
    frame = measurements.frame
    order = frame[measurements.order].astype(str) if measurements.order else pd.Series("", frame.index)
    configuration = pd.Series(number_configurations(frame[measurements.inputs])[0], frame.index)
    if configuration.groupby(order).nunique().median() <= max(configuration.nunique() / 2, 1):
        order = order.str.replace(r"^(\d{4}-\d\d-\d\d)[T ].*", r"\1", regex=True)
    return order.factorize(use_na_sentinel=False)[0]


def _levels(values: pd.DataFrame) -> pd.DataFrame:
    """What the commits before each one lead to expect of it."""
    shared = (values - values[:-1].median()).median(axis=1).shift()
    steadier = shared.rolling(_SHARED_WINDOW, 1).median() - shared.rolling(_OWN_WINDOW, 1).median()
    own = values.stack().dropna().groupby("configuration").rolling(_OWN_WINDOW, 1).median().droplevel(0)
    return own.unstack().ffill().shift().add(steadier.fillna(0), axis=0)
