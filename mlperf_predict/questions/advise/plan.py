"""The total of many planned runs, what to ask for with a margin, and which machine suits them best."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from mlperf_predict.design.design import Design
from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.questions.advise.options import Options
from mlperf_predict.questions.advise.problem import STEPS, Problem, ProblemSettings, whole_job, without_steps
from mlperf_predict.questions.estimates import Price
from mlperf_predict.questions.predict import query_points
from mlperf_predict.runs.application import Application

NAME = "name"  # the column of a plan in which the user may label a row


@dataclass(frozen=True)
class Total:
    alternative: dict[str, Any]  # such as its machine; empty if the plan has no alternatives
    runs: float
    figures: dict[str, float]  # by the names of their columns


@dataclass(frozen=True)
class Plan:
    options: Options
    planned: pd.DataFrame  # the rows as the user gave them, with their inputs completed
    count: str  # its column that says how often each row is run
    charges: pd.DataFrame  # the hours and the cost of all the runs of each row
    totals: list[Total]  # the cheapest first; none if the target does not add up over runs


def add_up(
    application: Application, settings: ProblemSettings, data: ReadSettings, deadline: float | None
) -> Plan:
    if (own := query_points(application.whole(), {}, data)).empty:
        raise UserError("The table of planned runs has no rows. Give a row for each kind of run.")
    application = whole_job(application, settings, list(own))
    design, (at, steps) = application.design, without_steps(application, settings.at)
    price, steps_name = Price.read(settings.price, design), design.roles.get("steps", STEPS)
    count = "planned_runs" if "count" in design.names else "count"
    has_steps = bool(application.quantity.per) and steps_name not in design.varying  # and as no input
    _check_columns(design, own, [count, steps_name] if has_steps else [count])

    # A machine that the plan leaves open is tried at each measured value that has a price.
    priced = price.inputs if price else []
    machines = [name for name in design.varying if name in (design.roles.get("machine"), *priced)]
    left_open = [name for name in machines if name in design.free and name not in (*own, *at)]
    at |= {name: design.usual_values(name) for name in left_open}
    planned = query_points(application, at, ReadSettings(own))
    if price and set(left_open) & set(priced):
        planned = planned[np.isfinite(price.at(design.complete(planned)))]
    if has_steps and steps_name in own:
        own_steps = planned.pop(steps_name).to_numpy(float)
        steps = steps or own_steps
    planned = design.complete(application.without_results(planned)).reset_index(drop=True)
    if price and (unpriced := set(price.machines(planned)) - price.amounts.keys()):
        raise UserError(f"Some planned runs have no price. Add price.{min(unpriced)}=...")

    options = Options(Problem(application, design, planned[design.names], settings, price, steps), deadline)
    if application.quantity.is_time and options.job is None:
        raise UserError(f"A plan needs the time of whole jobs. {options.why_no_job}")
    planned[count] = planned.get(count, 1)
    if steps is not None:
        planned[steps_name] = steps
    if application.quantity.kind in ("memory", "rate"):
        return Plan(options, planned, count, pd.DataFrame(), [])
    compared = [name for name in at if planned[name].nunique() > 1]
    compared += _with_the_same_runs(design, planned, [name for name in machines if name not in compared])
    return _with_totals(options, planned, count, compared)


def _check_columns(design: Design, planned: pd.DataFrame, factors: list[str]) -> None:
    """A column that is passed over could be one of the `factors` of the cost, so none is."""
    for name in planned.columns.difference([*design.names, *design.computable, NAME, *factors]):
        raise UserError(
            f"The column {name!r} is no input. Call it {factors[0]} if it says how often a row is run, "
            f"or {NAME} if it is a label, or remove it. {did_you_mean(name, design.names)}"
        )
    for name in planned.columns.intersection(factors):
        if not is_numeric_dtype(planned[name]) or not planned[name].between(0, np.inf, "left").all():
            raise UserError(f"The plan's column {name!r} must have a number from 0 in each row.")


def _with_totals(options: Options, planned: pd.DataFrame, count: str, compared: list[str]) -> Plan:
    forecast, settings = options.forecast if options.job is None else options.job, options.problem.settings
    runs, tail = planned[count].to_numpy(float), (1 - settings.level) / 2
    draws = runs * forecast.draws(runs=runs)
    # Slow runs raise the mean of many above the median of one.
    sums = forecast.predicted * np.median(draws, axis=0) / np.median(forecast.draws(), axis=0)
    rates = options.rates.per_second if options.quantity.is_time else pd.DataFrame(index=planned.index)
    charges, charged = rates.mul(sums, axis=0), options.rates.charged if len(rates.columns) else None
    bills = draws * np.asarray(rates.get(charged, 1))

    totals, alternatives = [], planned.groupby(compared or np.zeros(len(runs)), observed=True).indices
    for rows in alternatives.values():
        low, high = np.quantile(draws[:, rows].sum(axis=1), [tail, 1 - tail])
        least, most, request = np.quantile(bills[:, rows].sum(axis=1), [tail, 1 - tail, settings.probability])
        figures = {"predicted": sums[rows].sum(), "low": low, "high": high, **charges.iloc[rows].sum()}
        figures |= {f"{charged}_low": least, f"{charged}_high": most} if charged else {}
        figures["request"] = np.nan if options.is_unfounded[rows].any() else request
        alternative = {name: planned[name].iloc[rows[0]] for name in compared}
        totals.append(Total(alternative, runs[rows].sum(), figures))
    if len(totals) > 1:
        cheapest = np.argmin([bills[:, rows].sum(axis=1) for rows in alternatives.values()], axis=0)
        ranks = pd.DataFrame([total.figures for total in totals]).rank(method="first")
        for place, total in enumerate(totals):
            total.figures.update(
                cost_rank=ranks[charged or "predicted"][place],
                time_rank=ranks["predicted"][place],
                chance_cheapest=np.nan if options.is_unfounded.any() else (cheapest == place).mean(),
            )
        totals.sort(key=lambda total: total.figures["cost_rank"])
    return Plan(options, planned, count, charges, totals)


def _with_the_same_runs(design: Design, planned: pd.DataFrame, machines: list[str]) -> list[str]:
    """`machines`, if the plan repeats its runs for each: then they are alternatives, and not one campaign."""
    if not machines:
        return []
    may_differ = [*machines, *design.resources, *design.machine, *design.dependent, *design.derived, NAME]
    runs = planned.drop(columns=may_differ, errors="ignore").astype(str).agg(",".join, axis="columns")
    plans = runs.sort_values().groupby([planned[name] for name in machines]).agg(tuple)
    return machines if len(plans) > 1 and plans.nunique() == 1 else []
