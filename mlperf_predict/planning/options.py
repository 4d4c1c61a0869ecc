"""The configurations of a problem with their predictions, and the pick for each of the user's goals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.planning.candidates import unmeasured_combinations
from mlperf_predict.planning.problem import Problem
from mlperf_predict.runs.parts import find_parts
from mlperf_predict.runs.prediction import predict
from mlperf_predict.runs.trained_run import TrainedRun
from mlperf_predict.table.roles import cores


@dataclass(frozen=True)
class Goals:
    deadline: float | None  # seconds
    efficiency: float
    probability: float  # with which a run ends within its wall-time, and so by the deadline
    level: float  # of the intervals

    def __post_init__(self) -> None:
        if not 0 < self.efficiency <= 1:
            raise UserError(f"efficiency is {self.efficiency:g}, but must lie in (0, 1]. For 70%, give 0.7.")
        if not 0.5 < self.probability < 1:
            raise UserError(
                f"probability is {self.probability:g}, but must lie in (0.5, 1). For 95%, give 0.95."
            )


@dataclass(frozen=True)
class Pick:
    inputs: dict[str, Any]
    predicted: float
    low: float
    high: float
    core_hours: float
    efficiency: float  # against the fewest cores considered
    wall_time: float  # seconds to request
    extrapolated: list[str]


@dataclass(frozen=True)
class Answer:
    question: str  # fastest, cheapest, efficient, crossover or wall-time
    pick: Pick | None  # None if nothing meets the goal
    note: str


def find_answers(runs: Sequence[TrainedRun], problem: Problem, goals: Goals) -> list[Answer]:
    options = _Options(runs, problem, goals)
    if len(problem.points) == 1:
        return [options.wall_time(), *([options.cheapest()] if goals.deadline else [])]
    if len(options.ladder) == 1:
        return [options.fastest(), options.cheapest()]
    return [options.fastest(), options.cheapest(), options.efficient(), options.crossover()]


def slurm_time(seconds: float) -> str:
    """As `--time` takes it. Slurm counts whole minutes, and reads zero as no limit."""
    hours, minutes = divmod(max(math.ceil(seconds / 60), 1), 60)
    days, hours = divmod(hours, 24)
    return f"{f'{days}-' if days else ''}{hours:02}:{minutes:02}:00"


class _Options:
    """All the configurations of a problem, with their predicted times."""

    def __init__(self, runs: Sequence[TrainedRun], problem: Problem, goals: Goals) -> None:
        self.runs, self.problem, self.goals = runs, problem, goals
        # The answers are the last columns, whatever the inputs are called.
        times = predict(runs, problem.points, goals.level).iloc[:, -4:]
        self.time, self.low, self.high = (times[name].to_numpy() for name in ("predicted", "low", "high"))
        self.outside = times["extrapolated"].tolist()
        self.limit = predict(runs, problem.points, 2 * goals.probability - 1).iloc[:, -2].to_numpy()
        self.cores = cores(problem.points, problem.roles)
        self.cost = self.cores * self.time
        # The fastest option at each core count, from the fewest cores to the most.
        self.ladder = pd.Series(self.time).groupby(self.cores).idxmin().to_numpy()
        self.efficiency = self.cost[self.ladder[0]] / self.cost

    def wall_time(self) -> Answer:
        request = slurm_time(self.limit[0])
        return self._answer("wall-time", 0, f"Request --time={request}; it holds with {self._chance}.")

    def fastest(self) -> Answer:
        best = int(self.time.argmin())
        notes = []
        if (rivals := self.time <= self.high[best]).sum() > 1:
            leanest = np.flatnonzero(rivals)[self.cores[rivals].argmin()]
            if self.cores[leanest] < self.cores[best]:
                notes.append(f"The time at {self._count(leanest)} is within its interval too.")
        if len(self.ladder) > 1 and best == self.ladder[-1]:
            notes.append("No larger count was considered.")
        return self._answer("fastest", best, " ".join(notes))

    def cheapest(self) -> Answer:
        deadline = self.goals.deadline
        if deadline is None:
            return self._answer("cheapest", self.cost.argmin(), "No deadline was set; deadline=2h sets one.")
        goal = f"the deadline of {deadline:g} s with {self._chance}"
        if (in_time := self.limit <= deadline).any():
            return self._answer(
                "cheapest", np.where(in_time, self.cost, np.inf).argmin(), f"It meets {goal}."
            )
        nearest = self.limit.argmin()
        needs = (
            f"The nearest should take {self.time[nearest]:.4g} s, and may need {self.limit[nearest]:.4g} s."
        )
        return Answer("cheapest", None, f"Nothing meets {goal}. {needs}")

    def efficient(self) -> Answer:
        ladder, goal = self.ladder, self.goals.efficiency
        doubt = np.log(self.high / self.low)[ladder] / 2
        doubt = np.exp(np.append(0, np.hypot(doubt[0], doubt[1:])))
        efficiency = self.efficiency[ladder]
        surely, likely, perhaps = (
            ladder[values >= goal][-1] for values in (efficiency / doubt, efficiency, efficiency * doubt)
        )
        against = f"{goal:.0%} efficiency against {self._count(ladder[0])}"
        note = f"No larger count keeps {against}." if likely == ladder[0] else f"It keeps {against}."
        if surely != perhaps:
            note += (
                f" By the intervals, the limit lies from {self.cores[surely]:g} to {self._count(perhaps)}."
            )
        if likely == ladder[-1]:
            note += " No larger count was considered."
        return self._answer("efficient", likely, note)

    def crossover(self) -> Answer:
        if (parts := find_parts(self.runs)) is None:
            remedy = "Measure comp_time and comm_time, or give the runs of both: run=COMP,COMM."
            return Answer("crossover", None, f"Computation and communication are not known apart. {remedy}")
        points = self.problem.points.iloc[self.ladder]
        (comp, comp_low, comp_high), (comm, comm_low, comm_high) = (
            part.predict_with_interval(points, self.goals.level) for part in parts
        )
        perhaps, likely, surely = (
            self.ladder[ahead] for ahead in (comm_high >= comp_low, comm >= comp, comm_low >= comp_high)
        )
        if not len(likely):
            note = f"Computation stays ahead up to {self._count(self.ladder[-1])}."
            if len(perhaps):
                note += f" By the intervals, communication may overtake it from {self._count(perhaps[0])}."
            return Answer("crossover", None, note)
        start = "already at" if likely[0] == self.ladder[0] else "from"
        note = f"Communication takes longer than computation {start} {self._count(likely[0])}."
        if not len(surely) or surely[0] != perhaps[0]:
            latest = self._count(surely[0]) if len(surely) else f"beyond {self._count(self.ladder[-1])}"
            note += f" By the intervals, that begins from {self.cores[perhaps[0]]:g} to {latest}."
        return self._answer("crossover", likely[0], note)

    @property
    def _chance(self) -> str:
        return f"{100 * self.goals.probability:g}% probability"

    def _count(self, option: Any) -> str:
        return f"{self.cores[option]:g} core{'' if self.cores[option] == 1 else 's'}"

    def _answer(self, question: str, option: Any, note: str) -> Answer:
        point = self.problem.points.iloc[[option]]
        outside = self.outside[option].split(", ") if self.outside[option] else []
        pick = Pick(
            inputs=point.to_dict("records")[0],
            predicted=float(self.time[option]),
            low=float(self.low[option]),
            high=float(self.high[option]),
            core_hours=float(self.cost[option] / 3600),
            efficiency=float(self.efficiency[option]),
            wall_time=float(self.limit[option]),
            extrapolated=[*outside, *unmeasured_combinations(self.problem.space, point, outside)],
        )
        return Answer(question, pick, note)
