"""The configurations of a problem, with every figure that `advise` and `scaling` give of them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.questions.advise.problem import STEPS, Problem, ProblemSettings, pose
from mlperf_predict.questions.candidates import always_failed
from mlperf_predict.questions.estimates import band, nodes_of, rates, typical
from mlperf_predict.runs.application import Application

# How many times beyond the measurements a probability is stated. The benchmarks of accuracy stop there.
# Memory can be flat over all that was measured and then rise, which no table shows beforehand.
TIME_REACH, MEMORY_REACH = 8, 1
_ROUNDING = 1.001


@dataclass(kw_only=True)
class ScalingSettings(ProblemSettings):
    format: str | None = None
    plot: str | None = None


@dataclass(frozen=True)
class MemoryRequest:
    owner: str  # rank, node or job: whose memory was measured
    size: np.ndarray  # in bytes
    is_per_node: bool = True  # or else per CPU, where the ranks per node are not known


class Options:
    """Each array has an entry for each of the problem's points, and NaN for what cannot be known."""

    def __init__(self, problem: Problem, deadline: float | None = None) -> None:
        application, points, settings = problem.application, problem.points, problem.settings
        self.problem, self.points, self.deadline = problem, points, deadline
        self.quantity = application.quantity
        self._refuse_what_cannot_be_answered()
        self.forecast = application.forecast(points)
        self.target = band(self.forecast, application.measured(points), settings.level)
        self.typical = typical(self.target)
        self.duration = self.typical**self.quantity.worse  # of the same work, if the target is a rate
        self.extrapolated = list(map(", ".join, application.extrapolated(points)))

        # What to request. A job that ran out of memory is cured by the request for more.
        reach = problem.design.reach(points) / _ROUNDING
        self.memory = self._memory(reach > MEMORY_REACH)
        self.has_failed = always_failed(application.run.measurements, points) & (self.memory is None)
        self.is_unfounded = (reach > TIME_REACH) | self.has_failed  # so that no probability is stated
        self.job = application.wall_clock(points, problem.steps)  # the seconds that a run holds its nodes
        self.wall_time = self.time_limit = self.chance = np.full(len(points), np.nan)
        if self.job is not None:
            measured = application.measured_wall_clock(points)
            scaled = self.typical * self.job.predicted / self.forecast.predicted
            self.wall_time = np.where(np.isnan(measured), scaled, measured)
            self.time_limit = np.where(self.is_unfounded, np.nan, self.job.quantile(settings.probability))
            if deadline:
                self.chance = np.where(self.is_unfounded, np.nan, self.job.chance_below(deadline))
        elif deadline:
            raise UserError(f"A deadline needs the time of a whole job. {self.why_no_job}")
        self.is_in_time = self.chance >= settings.probability

        # The bill is in proportion to what the same work costs.
        self.rates = rates(application, points, problem.price)
        rate = np.asarray(self.rates.per_second.get(self.rates.charged, 1))
        self.bill = rate * (self.duration if self.job is None else self.wall_time)

        # A curve has the fastest option of one series at each count, from the smallest to the largest.
        self.counts, self.counted = self._counts()
        keys = problem.series or np.zeros(len(points))
        self.series = points.groupby(keys, observed=True).ngroup().to_numpy()
        step = points[problem.axis].to_numpy() if problem.axis else self.counts
        fastest = pd.Series(self.duration).groupby([self.series, step]).idxmin()
        self.at_each_count = fastest.to_numpy()  # all the curves, one after another
        self.curve = fastest.loc[self.series[self.bill.argmin()]].to_numpy()  # that of the cheapest option
        self.base = fastest.groupby(level=0).first().to_numpy()[self.series]  # of each option's speed-up
        self.ratio = self.counts / self.counts[self.base]  # which is the ideal speed-up
        self.efficiency = self.efficiency_of(self.typical, self.typical[self.base], self.ratio)

    def efficiency_of(self, values: np.ndarray, bases: np.ndarray, ratio: np.ndarray) -> np.ndarray:
        scaling = self.problem.scaling
        return scaling.efficiency(values, bases, ratio) if scaling and (ratio != 1).any() else values * np.nan

    @property
    def why_no_job(self) -> str:
        if part := self.problem.application.lone_part:
            return f"The table has only {part}. Train on one that also has the other part, or the total."
        return f"The times are per {self.quantity.per}. Give their number, as in at.{STEPS}=10000."

    def _memory(self, is_beyond: np.ndarray) -> MemoryRequest | None:
        """`--mem` is for a node, while most tools report the memory of the largest rank."""
        application, design, settings = self.problem.application, self.problem.design, self.problem.settings
        if (forecast := application.memory(self.points)) is None:
            return None
        named = design.memory_of if self.quantity.kind == "memory" else None  # not by a time's name
        owner = settings.memory_of or named or "rank"
        limit = np.where(is_beyond, np.nan, forecast.quantile(settings.probability))
        nodes, ranks = nodes_of(application, self.points), design.ranks(self.points)
        divisor = 1 if nodes is None else nodes
        if owner != "rank":
            return MemoryRequest(owner, limit / divisor if owner == "job" else limit)
        if ranks is not None and (nodes is not None or "ppn" in design.roles):
            return MemoryRequest(owner, limit * np.ceil(ranks / divisor))
        threads = np.asarray(self.points.get(design.roles.get("threads"), 1), float)
        return MemoryRequest(owner, limit / threads, is_per_node=False)

    def _counts(self) -> tuple[np.ndarray, str]:
        """What efficiency is measured against, and its name."""
        design, axis = self.problem.design, self.problem.axis
        nodes = nodes_of(self.problem.application, self.points)
        if nodes is not None and axis and axis == design.roles.get("nodes"):
            return nodes, "node"
        return design.workers(self.points), design.worker

    def _refuse_what_cannot_be_answered(self) -> None:
        settings, target = self.problem.settings, self.problem.application.run.measurements.label
        if not 0.5 <= (probability := settings.probability) < 1:
            raise UserError(f"probability is {probability:g}, but must lie in [0.5, 1). For 95%, give 0.95.")
        if settings.memory_of not in (None, "rank", "node", "job"):
            raise UserError(f"memory_of is {settings.memory_of!r}. Give rank, node or job.")
        if not self.quantity.unit:
            raise UserError(
                f"{target} has no unit, so it is not known whether more or less of it is better. Train again "
                "with its unit: data.unit=s for a time, data.unit=1/s for a rate, or data.unit=MB for memory."
            )
        has_price = self.problem.price and self.quantity.kind != "rate"
        if not self.quantity.is_time and (has_price or self.deadline):
            name = "price" if has_price else "deadline"
            raise UserError(f"{name} needs a run that predicts a time, and this one predicts {target}.")


def find_scaling(application: Application, settings: ScalingSettings) -> Options:
    """The options of `advise`, so that the two commands agree."""
    # A proposal is for a larger machine than the one that the study was written for.
    problem = pose(application, settings, beyond_study=True)
    if not problem.design.resources:
        raise UserError("No input is known to count nodes or processors. Name it: roles.processors=NAME.")
    return Options(problem)
