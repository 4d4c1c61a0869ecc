"""`collect` with a `budget` or a `goal`: the points are chosen as the measurements come in."""

import math
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.measure.axes import has_text
from mlperf_predict.measure.campaign import Campaign
from mlperf_predict.measure.collection import CollectSettings, collecting, make_campaign
from mlperf_predict.measure.job import STOPPED_AFTER
from mlperf_predict.measure.study import PROCESSORS, Study
from mlperf_predict.measure.timing import WALL_TIME
from mlperf_predict.messages import say, warn
from mlperf_predict.models.model import Model
from mlperf_predict.questions.suggest.choice import MOST_CANDIDATES, choose, likeness, unmeasured
from mlperf_predict.runs.metrics import error_percent
from mlperf_predict.runs.values import read_values
from mlperf_predict.table.logarithm import log_scale
from mlperf_predict.table.measurements import TIME

_SMALLEST_BATCH, _LARGEST_BATCH = 4, 200  # points
_SLACK = 3  # a batch takes so small a part of what is left that its runs may cost this many times the guess
_MOST_FRUITLESS = 5  # batches in a row of which every run fails
_MEAN_ERROR_LEVEL = 0.575  # half of this interval is the mean size of a normal error
_PARALLEL_AXES = (PROCESSORS, "nodes", "ppn", "threads")
_COST = "core seconds"  # of one run; no input can have this name


def collect_adaptively(settings: CollectSettings) -> Campaign:
    budget, goal = settings.budget, settings.goal
    if settings.points or settings.dry_run:
        raise UserError("With budget= or goal=, points are chosen on the way: drop points= and dry_run=.")
    if not all(limit is None or limit > 0 for limit in (budget, goal)):
        raise UserError("budget (core-seconds) and goal (percent) must be above 0.")
    if budget is None and goal is None:
        raise UserError("region= steers the choice of points. Add budget=CORE_SECONDS or goal=PERCENT.")
    study = (campaign := make_campaign(settings)).study
    points = _points(study)
    region = _points(replace(study, space=study.space | read_values("region", settings.region, points)))
    with collecting(campaign, settings.extend):
        loop = _Loop(campaign, budget or math.inf)
        # A loop that was interrupted left some points short of their repetitions.
        left = unmeasured(points, loop.runs(), loop.axes)
        loop.measure(points.drop(left.index))
        while not (is_met := goal and loop.meets(goal, region, left)):
            if (batch := loop.next(left, region)).empty:
                break
            loop.measure(batch)
            left = left.drop(batch.index)
        reason = "no point is left to measure" if left.empty else "no other point fits the budget"
        stop = f"after {loop.spent:.4g} core-seconds: {'the error goal is met' if is_met else reason}."
        if goal and not is_met:
            warn(f"Stopped short of the goal {stop}")
        else:
            say(f"Stopped {stop}")
    return campaign


class _Loop:
    def __init__(self, campaign: Campaign, budget: float) -> None:
        self.campaign, self.study, self.budget = campaign, campaign.study, budget
        self.axes = list(self.study.space)
        # The cost of a run at each point, with all that no row shows.
        self.charged: dict[tuple[object, ...], float] = {}
        self.unrecorded = max(self.runs()[_COST].sum() - campaign.provenance.spent, 0)
        self.fruitless = 0
        self.fitted: tuple[Model, pd.DataFrame] | None = None  # the latest model, and its runs

    @property
    def spent(self) -> float:
        return self.unrecorded + self.campaign.provenance.spent

    def runs(self) -> pd.DataFrame:
        columns = [*self.axes, *self.study.derived, "repetition", TIME, WALL_TIME, STOPPED_AFTER]
        runs = self.campaign.table().reindex(columns=columns)
        cores = [self.study.job(row, 1, Path(), Path()).cores for row in runs.to_dict("records")]
        return runs.assign(**{_COST: runs[[TIME, WALL_TIME, STOPPED_AFTER]].max(axis=1) * cores})

    def next(self, left: pd.DataFrame, region: pd.DataFrame) -> pd.DataFrame:
        measured = self.runs()[self.axes].drop_duplicates()
        costs = self._guess(left) * (self.study.warmup + self.study.repetitions)
        if measured.empty:  # so the costs are known only relative to one another
            return left.iloc[np.argsort(costs)[:1]]
        size = np.clip(len(measured) // 2, _SMALLEST_BATCH, _LARGEST_BATCH)
        most = size if len(measured) >= _SMALLEST_BATCH else 1
        options, rest = (left, measured, region, costs), self.budget - self.spent
        return left.iloc[choose(*options, rest / _SLACK, most) or choose(*options, rest, 1)]

    def measure(self, points: pd.DataFrame) -> None:
        """Round by round. The runs of a round share what is left, so even at once they cannot exceed it."""
        finished, failed = len(self.campaign.finished), len(self.campaign.failures)
        for _, pending in groupby(self.campaign.pending(points), lambda job: job.repetition):
            jobs, rest = list(pending), self.budget - self.spent
            costs = self._guess(pd.DataFrame([job.point for job in jobs])) * [1 + job.warmup for job in jobs]
            count = int((costs.cumsum() <= rest).sum()) if self.campaign.journal.rows else int(rest > 0)
            jobs, costs = jobs[:count], costs[:count]
            if rest < math.inf and self.campaign.launcher.kind != "simulated":
                shares = (rest * costs / costs.sum()).tolist()
                jobs = [replace(job, allowance=share) for job, share in zip(jobs, shares, strict=True)]
            charges = self.campaign.make(jobs)
            for job in jobs:
                point = tuple(job.point[axis] for axis in self.axes)
                self.charged[point] = charges[job.key] / (1 + job.warmup)
        all_failed = len(self.campaign.failures) > failed and len(self.campaign.finished) == finished
        self.fruitless = self.fruitless + 1 if all_failed else 0
        if self.fruitless == _MOST_FRUITLESS:
            raise UserError(
                f"Run after run fails; {self.campaign.journal.failures} has their output. "
                "Fix the cause, and run the same command."
            )

    def meets(self, goal: float, region: pd.DataFrame, left: pd.DataFrame) -> bool:
        """The model's own word is not enough: it must also have predicted the latest points that well."""
        runs, inputs = self.runs().dropna(subset=TIME), [*self.axes, *self.study.derived]
        stopped, runs = runs[runs[STOPPED_AFTER] > 0], runs[runs[STOPPED_AFTER].isna()]
        if len(runs[self.axes].drop_duplicates()) < _SMALLEST_BATCH:
            return False
        observed = math.inf
        if self.fitted:
            model, earlier = self.fitted
            latest = _with_known_labels(unmeasured(runs, earlier, self.axes), earlier)
            if len(latest := latest.groupby(inputs, as_index=False)[TIME].median()):
                predicted = model.forecast(latest[inputs], refuse=False).predicted
                observed = error_percent(latest[TIME].to_numpy(), predicted).mean()
        stopped = _with_known_labels(stopped, runs)
        bounds = (stopped[inputs], stopped[TIME]) if len(stopped) else None
        model = Model(seed=self.study.seed, derived=self.study.derived)
        self.fitted = model.fit(runs[inputs], runs[TIME], lower_bounds=bounds), runs
        known = _with_known_labels(region, runs)
        if known.empty or (len(known) < len(region) and len(_with_known_labels(left, runs)) < len(left)):
            return False  # a label of the region is still to be tried
        low, high = model.forecast(known, refuse=False).interval(_MEAN_ERROR_LEVEL)
        expected = 100 * np.expm1(np.log(high / low).mean() / 2)
        latest_error = "" if math.isinf(observed) else f", and the latest points were off by {observed:.3g}%"
        say(f"After {self.spent:.4g} core-seconds, the expected error is {expected:.3g}%{latest_error}.")
        return bool(max(expected, observed) <= goal)

    def _guess(self, points: pd.DataFrame) -> np.ndarray:
        """The core-seconds of one run at each point: a power law through the nearest measured point."""
        runs = self.runs()
        runs[_COST] *= 1 + (runs[STOPPED_AFTER] > 0)  # it had not finished
        known = runs.groupby([*self.axes, "repetition"])[_COST].sum().groupby(self.axes).mean().reset_index()
        charged = [self.charged.get(tuple(point), 0) for point in known[self.axes].itertuples(index=False)]
        costs = np.log(np.maximum(known[_COST].to_numpy(float), charged))
        numbers = [axis for axis in self.axes if not has_text(self.study.space[axis])]
        both = pd.concat([points[numbers], known[numbers]]).astype(float).apply(log_scale).to_numpy()
        wanted, seen = np.split(both, [len(points)])
        # Where a run costs the time that it reports, no clock can stop it, so a first guess must be high.
        steep = 1.0 if (runs[TIME] <= runs[WALL_TIME].fillna(runs[STOPPED_AFTER])).any() else 3.0
        powers = np.array([0.5 if axis in _PARALLEL_AXES else steep for axis in numbers])
        if known.empty:
            return np.exp(wanted @ powers)
        centred = seen - seen.mean(axis=0)  # ridge regression, toward the first guess
        damped = centred.T @ centred + 0.01 * np.eye(len(powers))
        powers += np.linalg.solve(damped, centred.T @ (costs - seen @ powers))
        nearest = likeness(points, known[self.axes]).argmax(axis=1)
        return np.exp(costs[nearest] + (wanted - seen[nearest]) @ powers)


def _points(study: Study) -> pd.DataFrame:
    """All of the space, or an even sample of a very large one."""
    size = math.prod(len(values) for values in study.space.values())
    points = replace(study, sample=None if size <= MOST_CANDIDATES else MOST_CANDIDATES).points()
    return points.astype({axis: str for axis in points if has_text(study.space[axis])}).infer_objects()


def _with_known_labels(points: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    for name in points.select_dtypes(exclude="number"):
        points = points[points[name].isin(runs[name])]
    return points
