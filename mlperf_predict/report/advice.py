"""The tables and the words of `advise`."""

import math
import shlex
from typing import Any

import numpy as np
import pandas as pd

from mlperf_predict.design.scaling import WEAK
from mlperf_predict.messages import duration, format_cell, say, warn
from mlperf_predict.questions.advise.advice import Advice, Answer
from mlperf_predict.questions.advise.options import TIME_REACH, Options
from mlperf_predict.questions.advise.plan import Plan, Total
from mlperf_predict.report.prediction import distinct_names, introduce, side_by_side
from mlperf_predict.report.wording import counted, unit_of_charge

_FLAGS = {"slurm_time": "--time", "slurm_mem": "--mem", "slurm_mem_per_cpu": "--mem-per-cpu"}
_UNFOUNDED = (
    f"runs that lie more than {TIME_REACH} times beyond the measurements, that change an input which their "
    "group never varied, or that always failed"
)


def advice_table(result: Advice | Plan) -> pd.DataFrame:
    """A row per question, with the configuration that answers it; or a row per planned run, and the total."""
    return _plan_table(result) if isinstance(result, Plan) else _answer_table(result)


def figures(options: Options) -> pd.DataFrame:
    """A row per option."""
    table, is_time = options.target.copy(), options.quantity.is_time
    if options.job is not None and not np.allclose(options.wall_time, options.typical, atol=0):
        table["wall_time"] = options.wall_time
    if is_time:
        hours = options.rates.per_second.mul(options.wall_time, axis=0)
        table = table.assign(**{"core_hours": np.nan, "node_hours": np.nan} | dict(hours))
    if options.quantity.kind in ("time", "rate"):
        table["efficiency"] = options.efficiency
    if options.deadline:
        # Rounded down, and no finer than `probability`: a few runs do not support four nines.
        steps = 10 ** max(2, len(f"{options.problem.settings.probability:g}") - len("0."))
        table["chance"] = np.floor(options.chance * steps) / steps
    if is_time:
        table["slurm_time"] = pd.array(list(map(_slurm_time, options.time_limit)), "string")
    if memory := options.memory:
        sizes = pd.array(list(map(_slurm_memory, memory.size)), "string")
        table["slurm_mem"] = pd.NA
        table["slurm_mem" if memory.is_per_node else "slurm_mem_per_cpu"] = sizes
    return table.assign(extrapolated=options.extrapolated)


def describe(options: Options, shown: pd.DataFrame) -> dict[str, Any]:
    """Say what the `shown` figures rest on, and why any are missing. Returns their table's `attrs`."""
    problem, design = options.problem, options.problem.design
    quantity, memory = options.quantity, options.memory
    title = f"{introduce(problem.application)}, with {100 * problem.settings.level:g}% intervals"
    if problem.assumed:
        values = shlex.join(f"at.{name}={format_cell(value)}" for name, value in problem.assumed.items())
        say(f"Assuming the most demanding measured problem: {values}. Give your own values in that form.")
    for name, listed in problem.given.items():
        if len(listed) > 1 and (lost := sorted(set(listed) - set(problem.points[name]))):
            rules = "; ".join(design.constraints) or "the prices, or an input that must be a whole number"
            warn(f"{name} = {format_cell(lost)} is left out, because of {rules}.")
    if problem.skips_small_counts:
        say("So large a problem never ran on the smallest counts. To offer those too, set any_layout=true.")
    if problem.scaling and len(options.curve) > 1:
        say(problem.scaling.note)
    if problem.price and quantity.is_time:
        say(f"The price is per {unit_of_charge(options.rates.hours).removesuffix('s')}.")
    if quantity.is_time and options.job is None:
        say(f"No wall-time or cost can be given. {options.why_no_job}")
    elif quantity.per and problem.steps is None and (steps := design.roles.get("steps")) in design.constants:
        say(f"A job is taken to be as long as the measured ones. For a longer one, give at.{steps}=N.")
    if memory and not problem.settings.memory_of:
        say(f"The memory is taken to be that of a {memory.owner}. If not, give memory_of=rank, node or job.")
    if shown["extrapolated"].any():
        warn("Some answers lie beyond the measurements; `extrapolated` says along which inputs.")
    if options.job is not None and shown["slurm_time"].isna().any():
        warn(f"slurm_time is empty for {_UNFOUNDED}. Measure a run that is like them.")
    if memory and shown.filter(like="slurm_mem").isna().all(axis="columns").any():
        warn("No memory is requested beyond the measurements, where it can rise unseen. Measure such a run.")
    if shown.filter(like="slurm_").notna().any(axis=None):
        title += f"; the requests hold with {_odds(options)}"
    times = distinct_names([*options.target, "wall_time"], list(options.points))
    return {"title": title, "seconds": times if quantity.is_time else []}


def _answer_table(advice: Advice) -> pd.DataFrame:
    problem, answers, names = advice.options.problem, advice.answers, advice.options.problem.choices
    if not names:
        say("No input is known as a processor count: name it with roles.processors=NAME, or use choose=NAME.")
    if problem.scaling and advice.on_size and problem.scaling.size in problem.assumed:
        answers = sorted(answers + advice.on_size, key=lambda answer: answer.question == "option")
        names = [name for name in problem.points if name in (*names, problem.scaling.size)]
    else:  # they are about other problems than the one that was asked about
        for answer in advice.on_size:
            is_beyond = answer.pick is not None and answer.options.extrapolated[answer.pick]
            beyond = " That is extrapolated." if is_beyond else ""
            say(f"{answer.question}: {_note(answer, advice.efficiency)}{beyond}")
    # A question that has no answer gets a row with its note alone.
    tables = {options: figures(options) for options in {answer.options for answer in answers}}
    inputs = pd.concat([answer.options.points[names].reindex([answer.pick]) for answer in answers])
    found = pd.concat([tables[answer.options].reindex([answer.pick]) for answer in answers])
    notes = [_note(answer, advice.efficiency) for answer in answers]
    if len(problem.points) == 1 and (requests := found.iloc[0].filter(like="slurm_").dropna()).size:
        flags = " ".join(f"{_FLAGS[str(name)]}={value}" for name, value in requests.items())
        each = "each" if len(requests) > 1 else "it"
        notes[0] = f"Request {flags}; {each} holds with {_odds(advice.options)}."
    questions = pd.DataFrame({"question": [answer.question for answer in answers]})
    table = side_by_side(questions, inputs, found.assign(note=notes))
    table.attrs = describe(advice.options, found[found["predicted"].notna()])
    return table


def _note(answer: Answer, efficiency: float) -> str:
    options, pick, scaling = answer.options, answer.pick, answer.options.problem.scaling
    first, last = options.curve[[0, -1]]
    goal = f"{efficiency:.0%} efficiency against {_counts(options, first)}"
    rivals = _counts(options, answer.rivals) if len(answer.rivals) else ""
    doubt = f" The intervals leave this open for {rivals}." if rivals else ""
    at_end = " No larger count was considered." if pick == last != first else ""
    match answer.question.partition("-")[0]:
        case "fastest" if scaling and scaling.kind == WEAK and first != last:
            return "The problem grows with the count, so this and `cheapest` compare different problems."
        case "fastest":
            return f"By the intervals, {rivals} may be as fast." if rivals else at_end.strip()
        case "cheapest" | "largest" if options.deadline:
            goal = f"the deadline of {duration(options.deadline)} with {_odds(options)}"
            if pick is not None:
                return f"It meets {goal}."
            if options.is_unfounded.all():
                return f"No chance can be given for {_UNFOUNDED}."
            return f"Nothing meets {goal}. The nearest may need {duration(np.nanmin(options.time_limit))}."
        case "cheapest" if options.job is not None:
            return "No deadline was set; deadline=2h sets one."
        case "efficient" if not answer.is_known:
            return "The efficiency depends on the kind of scaling. Give scaling=strong or scaling=weak."
        case "efficient":
            size = f" with {_size(options, pick)}" if answer.question != "efficient" else ""
            kept = "No larger count keeps" if pick == first else f"{_counts(options, pick)}{size} keep"
            if options.extrapolated[first]:
                doubt += f" The value at {_counts(options, first)} is extrapolated."
            return f"{kept} {goal}.{doubt}{at_end}"
        case "crossover" if not answer.is_known:
            return "Computation and communication are not known apart. Measure comp_time and comm_time."
        case "crossover" if pick is None:
            return f"Computation stays ahead up to {_counts(options, last)}.{doubt}"
        case "crossover":
            return f"Communication takes longer than computation from {_counts(options, pick)}.{doubt}"
        case "size" if pick is None:
            return f"Not even with {_size(options, -1)} do {_counts(options, last)} keep {goal}."
        case "size":
            smaller = "No smaller size was measured." if pick == 1 else "With a smaller size they do not."
            return f"{_counts(options, pick)} with {_size(options, pick)} keep {goal}. {smaller}"
    return ""


def _plan_table(plan: Plan) -> pd.DataFrame:
    """A row's times stay those of one run, while its hours and its cost are those of all its runs."""
    options = plan.options
    found = figures(options).drop(columns="efficiency", errors="ignore").assign(**plan.charges)
    is_late = bool(options.deadline) & ~options.is_in_time
    notes = [f"Row {row} may miss the deadline." if late else "" for row, late in enumerate(is_late, start=1)]
    charged = None if plan.charges.empty else options.rates.charged
    notes += [_on_total(options, total, charged) for total in plan.totals]
    if len(plan.totals) > 1 and charged and not options.problem.price:
        say(f"The ranks go by {unit_of_charge(charged)}. To rank by money, give price.MACHINE= for each.")
    questions = pd.DataFrame({"question": ["planned"] * len(found) + ["total"] * len(plan.totals)})
    alternatives = pd.DataFrame({**total.alternative, plan.count: total.runs} for total in plan.totals)
    rows = pd.concat([found, pd.DataFrame(total.figures for total in plan.totals)], ignore_index=True)
    rows = rows.assign(extrapolated=rows.pop("extrapolated"), note=notes)  # which stay last
    table = side_by_side(questions, pd.concat([plan.planned, alternatives]), rows)
    table.attrs = describe(options, found)
    return table


def _on_total(options: Options, total: Total, charged: str | None) -> str:
    bill, request = total.figures[charged or "predicted"], total.figures["request"]
    unit = unit_of_charge(charged) if charged else options.quantity.unit
    where = "".join(f" with {name} = {format_cell(value)}" for name, value in total.alternative.items())
    note = f"The plan{where} should come to {format_cell(bill)} {unit}."
    if math.isnan(request):
        return f"{note} No margin can be given for {_UNFOUNDED}."
    margin = f", a margin of {request / bill - 1:.0%}" if bill else ""
    return f"{note} Ask for {format_cell(request)}{margin}; that is enough with {_odds(options)}."


def _counts(options: Options, picks: Any) -> str:
    """As in `8 cores`, or `8 to 32 cores`."""
    least, most = np.min(options.counts[picks]), np.max(options.counts[picks])
    largest = counted(most, options.counted)
    return f"{least:,.10g} to {largest}" if least < most else largest


def _size(options: Options, pick: int) -> str:
    name = options.problem.scaling and options.problem.scaling.size
    return f"{name} = {format_cell(options.points[name].iloc[pick])}"


def _odds(options: Options) -> str:
    return f"{100 * options.problem.settings.probability:g}% probability"


def _slurm_time(seconds: float) -> str | None:
    """Slurm counts whole minutes, and reads zero as no limit."""
    if not np.isfinite(seconds):
        return None
    hours, minutes = divmod(max(math.ceil(seconds / 60), 1), 60)
    days, hours = divmod(hours, 24)
    return f"{f'{days}-' if days else ''}{hours:02}:{minutes:02}:00"


def _slurm_memory(size: float) -> str | None:
    """Slurm counts whole MiB, and reads zero as all that a node has."""
    return f"{max(math.ceil(size / 2**20), 1)}M" if np.isfinite(size) else None
