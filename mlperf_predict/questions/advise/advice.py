"""The pick among a problem's options for each thing that a user may want."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from mlperf_predict.design.scaling import WEAK
from mlperf_predict.errors import UserError
from mlperf_predict.io.cells import duration
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.questions.advise.options import Options
from mlperf_predict.questions.advise.plan import Plan, add_up
from mlperf_predict.questions.advise.problem import ProblemSettings, pose
from mlperf_predict.runs.application import Application

_ABOVE = 16  # times the largest measured size, up to which one that keeps the efficiency is sought
_BELOW = 4  # times smaller than the smallest measured size, to which the other view of scaling may go
_SIZES = 300


@dataclass(kw_only=True)
class AdviceSettings(ProblemSettings):
    deadline: str | None = None
    efficiency: float
    data: ReadSettings


@dataclass(frozen=True)
class Answer:
    """Options are named by their positions."""

    question: str
    options: Options
    pick: Any  # None if no option will do
    rivals: Any = ()  # the options for which the intervals leave the question open
    is_known: bool = True  # else the table cannot answer it


@dataclass(frozen=True)
class Advice:
    options: Options
    efficiency: float  # the goal
    answers: list[Answer]
    on_size: list[Answer]  # about problems of other sizes


def advise(application: Application, settings: AdviceSettings) -> Advice | Plan:
    if not 0 < (goal := settings.efficiency) <= 1:
        raise UserError(f"efficiency is {goal:g}, but must lie in (0, 1]. For 70%, give 0.7.")
    deadline = None if settings.deadline is None else _seconds(settings.deadline)
    if settings.data.path is not None:
        return add_up(application, settings, settings.data, deadline)
    options = Options(pose(application, settings), deadline)
    return Advice(options, goal, find_answers(options, goal), _answers_on_size(options, goal))


def find_answers(options: Options, efficiency: float) -> list[Answer]:
    kind, curve, scaling = options.quantity.kind, options.curve, options.problem.scaling
    if kind == "memory":
        return [Answer("memory", options, option) for option in options.at_each_count]
    if kind == "other":
        return [Answer("smallest", options, options.typical.argmin())]
    eligible = np.flatnonzero(options.is_in_time | (not options.deadline))
    ranked = eligible[np.lexsort([options.bill[eligible], options.has_failed[eligible]])]
    cheapest = Answer("cheapest", options, next(iter(ranked), None))
    if kind == "time" and len(options.points) == 1:
        return [Answer("wall-time", options, 0), *([cheapest] if options.deadline else [])]
    answers = [_fastest(options), cheapest]
    if len(curve) > 1:
        answers += [_efficient(options, efficiency), *([_crossover(options)] if kind == "time" else [])]
        if options.deadline and scaling and scaling.kind == WEAK:
            answers.append(Answer("largest", options, _last(curve, options.is_in_time[curve])))
    return answers + [Answer("option", options, each) for each in options.at_each_count if options.deadline]


def _fastest(options: Options) -> Answer:
    best = int(options.duration.argmin())
    is_as_fast = pd.Series(options.typical).between(*options.target.loc[best, ["low", "high"]])
    is_leaner = options.counts < options.counts[best]
    return Answer("fastest", options, best, np.flatnonzero(is_as_fast & is_leaner))


def _efficient(options: Options, goal: float) -> Answer:
    curve, measured = options.curve, options.target["measured"].to_numpy()[options.curve]
    if np.isnan(options.efficiency[curve]).all():
        return Answer("efficient", options, None, is_known=False)
    values = np.where(np.isnan(measured), options.forecast[curve].draws(), measured)
    drawn = options.efficiency_of(values, values[:, :1], options.ratio[curve])
    pick = _last(curve, options.efficiency[curve] >= goal)
    return Answer("efficient", options, pick, _left_open(options, drawn >= goal))


def _crossover(options: Options) -> Answer:
    if not (parts := options.problem.application.parts(options.points.iloc[options.curve])):
        return Answer("crossover", options, None, is_known=False)
    comp, comm = parts["comp_time"], parts["comm_time"]
    first = next(iter(options.curve[comm.predicted >= comp.predicted]), None)
    return Answer("crossover", options, first, _left_open(options, comm.draws() >= comp.draws()))


def _left_open(options: Options, holds: np.ndarray) -> np.ndarray:
    """The options on the curve at which something `holds` in neither nearly all draws nor hardly any."""
    return options.curve[np.abs(holds.mean(axis=0) - 0.5) < options.problem.settings.level / 2]


def _last(curve: np.ndarray, where: np.ndarray) -> Any:
    return curve[where][-1] if where.any() else None


def _answers_on_size(options: Options, goal: float) -> list[Answer]:
    """Where the size was varied apart from the workers: the other view of scaling, and the size to run."""
    problem, scaling, curve = options.problem, options.problem.scaling, options.curve
    if not scaling or not (other := scaling.other_view) or len(curve) == 1:
        return []
    if (name := str(scaling.size)) not in problem.design.free or name in problem.series:
        return []
    size, measured = problem.assumed.get(name, problem.points[name].iloc[curve[0]]), problem.design[name]
    if name in problem.assumed:  # nobody asked about sizes far from the measured ones
        near = np.abs(np.log(other.size_factor(options.ratio[curve]))) <= np.log(_BELOW * size / measured.low)
        curve = curve[: max(near.sum(), 2)]
    view = Options(problem.scaled(other, problem.points.iloc[curve], size), options.deadline)

    # Each size is a series of two options: the smallest count and the largest.
    sizes = np.geomspace(measured.low, _ABOVE * measured.high, _SIZES)
    sizes = sizes.round() if (problem.design.measured[name] % 1 == 0).all() else sizes
    sizes = np.unique([float(f"{size:.3g}") for size in sizes]).repeat(2)
    ends = problem.points.iloc[np.resize(options.curve[[0, -1]], len(sizes))]
    held = problem.scaled(scaling if scaling.size_factor(2) == 1 else other, ends, sizes)
    pairs = Options(replace(held, series=[name]), options.deadline)
    keeping = np.flatnonzero((pairs.ratio > 1) & (pairs.efficiency >= goal))
    smallest = Answer("size", pairs, next(iter(keeping), None))
    return [replace(_efficient(view, goal), question=f"efficient-{other.kind}"), smallest]


def _seconds(deadline: str) -> float:
    seconds = duration(deadline, ".", Fraction(1)) or duration(f"{deadline} s", ".", Fraction(1))
    if not seconds or not seconds > 0:
        raise UserError(f"Cannot read deadline={deadline}. Give a positive time: 600 (s), 90min or 01:30:00.")
    return seconds
