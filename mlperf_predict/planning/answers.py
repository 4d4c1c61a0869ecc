"""The pick among a problem's options for each thing that a user may want."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mlperf_predict.messages import format_cell
from mlperf_predict.planning.options import Options
from mlperf_predict.planning.requests import slurm_time
from mlperf_predict.runs.parts import find_parts
from mlperf_predict.table.scaling import WEAK

_SIZE_REACH = 16  # times the largest measured size, up to which one that keeps the efficiency is sought
_SIZE_STEPS = 500
_WORTH_A_RISK = 0.8  # of the safe pick's cost


@dataclass(frozen=True)
class Answer:
    question: str
    options: Options
    pick: Any  # a position among the options; None if nothing meets the goal
    note: str = ""

    @property
    def inputs(self) -> dict[str, Any]:
        return dict(self.options.problem.points.iloc[[self.pick]].to_dict("records")[0])


def find_answers(options: Options) -> list[Answer]:
    kind, deadline = options.quantity.kind, options.goals.deadline
    if kind == "memory":
        return [Answer("memory", options, option) for option in options.ladder]
    if kind == "other":
        return [Answer("smallest", options, options.predicted.argmin())]
    if kind == "time" and len(options.predicted) == 1:
        return [_wall_time(options), *([_cheapest(options)] if deadline else [])]
    answers = [_fastest(options), _cheapest(options)]
    if len(options.ladder) > 1:
        answers += [_efficient(options), *([_crossover(options)] if kind == "time" else [])]
        answers += [_largest(options)] if deadline and _is_weak(options) else []
    return answers


def answers_on_size(options: Options) -> list[Answer]:
    """The other view of scaling, and the size that keeps the efficiency, if the table can tell them."""
    problem, scaling = options.problem, options.problem.scaling
    if not scaling or not (other := scaling.other_view) or scaling.size not in problem.space.free:
        return []
    if len(options.ladder) == 1 or (scaling.size not in problem.assumed and scaling.size in problem.choices):
        return []
    size = problem.assumed.get(str(scaling.size), problem.points[scaling.size].iloc[0])
    unscaled = replace(
        problem,
        points=problem.space.complete(problem.points[problem.space.free].assign(**{str(scaling.size): size})),
    )
    view = _efficient(Options(options.runs, unscaled.as_scaled(other), options.goals))
    held = replace(unscaled, scaling=scaling if scaling.size_factor(2) == 1 else other)
    note = (
        f"Under {other.kind} scaling, with {scaling.size} at {format_cell(view.inputs[str(scaling.size)])}:"
    )
    return [
        replace(
            view, question=f"efficient-{other.kind}", note=f"{note} {view.note[0].lower()}{view.note[1:]}"
        ),
        _isoefficient_size(Options(options.runs, held, options.goals)),
    ]


def _wall_time(options: Options) -> Answer:
    note = f"Request --time={slurm_time(options.limit[0])}; it holds with {options.goals.chance}."
    return Answer("wall-time", options, 0, note)


def _fastest(options: Options) -> Answer:
    best, notes = options.duration.argmin(), []
    rivals = np.flatnonzero(
        (options.low[best] <= options.predicted) & (options.predicted <= options.high[best])
    )
    if options.workers[leanest := rivals[options.workers[rivals].argmin()]] < options.workers[best]:
        notes.append(f"The {options.quantity.kind} at {options.count(leanest)} is within its interval too.")
    if len(options.ladder) > 1 and options.workers[best] == options.workers.max():
        notes.append("No larger count was considered.")
    if len(options.ladder) > 1 and _is_weak(options):
        notes.append("The problem grows with the count, so this and `cheapest` compare different problems.")
    return Answer("fastest", options, best, " ".join(notes))


def _cheapest(options: Options) -> Answer:
    bill, deadline = options.bill, options.goals.deadline
    if deadline is None:
        note = (
            "No deadline was set; deadline=2h sets one." if options.quantity.is_time else "For the same work."
        )
        return Answer("cheapest", options, bill.argmin(), note)
    goal = f"the deadline of {deadline:g} s with {options.goals.chance}"
    if not (in_time := options.limit <= deadline).any():
        nearest = options.limit.argmin()
        needs = f"should take {options.predicted[nearest]:.4g} s, and may need {options.limit[nearest]:.4g} s"
        return Answer("cheapest", options, None, f"Nothing meets {goal}. The nearest {needs}.")
    safe, likely = (np.where(met, bill, np.inf).argmin() for met in (in_time, options.predicted <= deadline))
    note = f"It meets {goal}."
    if bill[likely] < _WORTH_A_RISK * bill[safe]:
        note += (
            f" {options.count(likely)} would cost {1 - bill[likely] / bill[safe]:.0%} less and should take "
            f"{options.predicted[likely]:.4g} s, but may need {options.limit[likely]:.4g} s: measure there."
        )
    return Answer("cheapest", options, safe, note)


def _largest(options: Options) -> Answer:
    goal = f"the deadline with {options.goals.chance}"
    if not len(in_time := options.ladder[options.limit[options.ladder] <= options.goals.deadline]):
        return Answer("largest", options, None, f"Nothing meets {goal}.")
    return Answer("largest", options, in_time[-1], f"The largest count, and so problem, that meets {goal}.")


def _efficient(options: Options) -> Answer:
    ladder, goal = options.ladder, options.goals.efficiency
    half_width = np.log(options.high / options.low)[ladder] / 2
    margin = np.exp(np.append(0, np.hypot(half_width[0], half_width[1:])))
    efficiency = options.efficiency[ladder]
    surely, likely, perhaps = (
        ladder[values >= goal][-1] for values in (efficiency / margin, efficiency, efficiency * margin)
    )
    against = f"{goal:.0%} efficiency against {options.count(ladder[0])}"
    note = f"No larger count keeps {against}." if likely == ladder[0] else f"It keeps {against}."
    if surely != perhaps:
        note += (
            f" By the intervals, the limit lies from {options.workers[surely]:g} to {options.count(perhaps)}."
        )
    if likely == ladder[-1]:
        note += " No larger count was considered."
    return Answer("efficient", options, likely, note)


def _isoefficient_size(options: Options) -> Answer:
    """The smallest size from which the largest count keeps the efficiency (Grama, Gupta and Kumar, 1993)."""
    problem, goals, ends = options.problem, options.goals, options.ladder[[0, -1]]
    assert problem.scaling is not None
    name, space = str(problem.scaling.size), problem.space
    sizes = np.geomspace(space.measured[name].min(), _SIZE_REACH * space.measured[name].max(), _SIZE_STEPS)
    sizes = np.unique(
        [float(f"{size:.3g}") for size in (sizes.round() if (space.measured[name] % 1 == 0).all() else sizes)]
    )
    first, last = (
        Options(
            options.runs,
            replace(
                problem,
                points=space.complete(pd.DataFrame({**problem.points[space.free].iloc[end], name: sizes})),
            ),
            goals,
        )
        for end in ends
    )
    ratio = options.workers[ends[1]] / options.workers[ends[0]]
    last.efficiency = problem.scaling.efficiency(last.predicted, first.predicted, ratio)
    goal = f"{goals.efficiency:.0%} efficiency on {options.count(ends[1])} against {options.count(ends[0])}"
    if not (kept := last.efficiency >= goals.efficiency).any():
        return Answer("size", last, None, f"No {name} up to {format_cell(sizes[-1])} keeps {goal}.")
    return Answer(
        "size", last, kept.argmax(), f"It takes {name} of {format_cell(sizes[kept][0])} to keep {goal}."
    )


def _crossover(options: Options) -> Answer:
    if (parts := find_parts(options.runs)) is None:
        remedy = "Measure comp_time and comm_time, or give the runs of both: run=COMP,COMM."
        return Answer(
            "crossover", options, None, f"Computation and communication are not known apart. {remedy}"
        )
    ladder, count = options.ladder, options.count
    (comp, comp_low, comp_high), (comm, comm_low, comm_high) = (
        part.predict_with_interval(options.problem.points.iloc[ladder], options.goals.level) for part in parts
    )
    perhaps, likely, surely = (
        ladder[ahead] for ahead in (comm_high >= comp_low, comm >= comp, comm_low >= comp_high)
    )
    if not len(likely):
        note = f"Computation stays ahead up to {count(ladder[-1])}."
        if len(perhaps):
            note += f" By the intervals, communication may overtake it from {count(perhaps[0])}."
        return Answer("crossover", options, None, note)
    start = "already at" if likely[0] == ladder[0] else "from"
    note = f"Communication takes longer than computation {start} {count(likely[0])}."
    if not len(surely) or surely[0] != perhaps[0]:
        latest = count(surely[0]) if len(surely) else f"beyond {count(ladder[-1])}"
        note += f" By the intervals, that begins from {options.workers[perhaps[0]]:g} to {latest}."
    return Answer("crossover", options, likely[0], note)


def _is_weak(options: Options) -> bool:
    return options.problem.scaling is not None and options.problem.scaling.kind == WEAK
