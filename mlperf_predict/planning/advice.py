"""Which configuration to run, and what to ask the scheduler for."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.parsing.cells import duration
from mlperf_predict.messages import format_cell, say, warn
from mlperf_predict.planning.options import Answer, Goals, find_answers, slurm_time
from mlperf_predict.planning.problem import Problem
from mlperf_predict.runs.folders import HALVES
from mlperf_predict.runs.parts import with_all_inputs
from mlperf_predict.runs.trained_run import TrainedRun

_FIGURES = ["predicted", "low", "high", "core_hours", "efficiency"]


@dataclass(kw_only=True)
class AdviceSettings:
    at: dict[str, Any] = field(default_factory=dict)
    choose: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    roles: dict[str, str | None] = field(default_factory=dict)
    deadline: str | None = None
    efficiency: float
    probability: float
    level: float


def advise(runs: Sequence[TrainedRun], settings: AdviceSettings) -> pd.DataFrame:
    """A row a question, with the configuration that answers it and a `note`."""
    goals = Goals(_seconds(settings.deadline), settings.efficiency, settings.probability, settings.level)
    runs = [with_all_inputs(run) for run in runs]
    problem = Problem.pose(runs, settings.at, settings.choose, settings.constraints, settings.roles)
    answers = find_answers(runs, problem, goals)
    _describe(problem)
    if len(runs) == 1 and runs[0].recipe.model in HALVES:
        warn(f"This is {runs[0].measurements.target} alone. For the total, give both runs: run=COMP,COMM.")
    say(f"Learnt from {' and '.join(sorted({run.provenance.kind for run in runs}))} times.")
    if any(answer.pick and answer.pick.extrapolated for answer in answers):
        warn("Some answers lie beyond the measurements; `extrapolated` says along which inputs.")
    table = _table(answers, problem.choices)
    table.attrs["title"] = (
        f"Seconds, with {100 * goals.level:g}% intervals; "
        f"slurm_time holds with {100 * goals.probability:g}% probability"
    )
    return table


def _seconds(deadline: str | None) -> float | None:
    if deadline is None:
        return None
    seconds = duration(deadline, ".", Fraction(1)) or duration(f"{deadline} s", ".", Fraction(1))
    if not seconds or not seconds > 0:
        raise UserError(
            f"Cannot read deadline={deadline}. Give a positive time: 600 (seconds), 90min or 01:30:00."
        )
    return seconds


def _describe(problem: Problem) -> None:
    if problem.assumed:
        values = shlex.join(f"at.{name}={format_cell(value)}" for name, value in problem.assumed.items())
        say(f"Assuming the longest measured problem: {values}. Give your own values in that form.")
    for name in problem.space.followers:
        if problem.points[name].nunique() > 1:
            say(f"{name} follows {', '.join(problem.space.sources(name))}, as it does in the measurements.")
    if "nodes" in problem.roles and not {"processors", "ppn"} & problem.roles.keys():
        say("No input says how many cores a node has, so each node counts as one core.")
    if not problem.choices:
        say("No input is known as a processor count: name it with roles.processors=NAME, or use choose=NAME.")


def _table(answers: list[Answer], choices: list[str]) -> pd.DataFrame:
    columns = ["question", *choices, *_FIGURES, "slurm_time", "extrapolated", "note"]
    rows = []
    for answer in answers:
        cells: list[Any] = [None] * (len(columns) - 2)
        if pick := answer.pick:
            cells = [*(pick.inputs[name] for name in choices), *(getattr(pick, name) for name in _FIGURES)]
            cells += [slurm_time(pick.wall_time), ", ".join(pick.extrapolated)]
        rows.append([answer.question, *cells, answer.note])
    return pd.DataFrame(rows, columns=columns).convert_dtypes()
