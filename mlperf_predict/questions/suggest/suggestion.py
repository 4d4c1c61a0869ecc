"""The points that are best measured next."""

from dataclasses import dataclass, field
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import pandas as pd

from mlperf_predict.design.design import Design
from mlperf_predict.errors import UserError
from mlperf_predict.questions.candidates import preferring
from mlperf_predict.questions.suggest.choice import MOST_CANDIDATES, choose, unmeasured
from mlperf_predict.runs.application import Application
from mlperf_predict.runs.values import Values, read_values

_DEFAULT_BUDGET = 0.25  # of what the table has cost so far
_RESERVE = 0.8  # a point counts with the cost that it stays under four times in five


@dataclass(kw_only=True)
class SuggestSettings:
    space: dict[str, Any] = field(default_factory=dict)
    region: dict[str, Any] = field(default_factory=dict)
    budget: float | None = None
    count: int


@dataclass(frozen=True)
class Suggestions:
    points: pd.DataFrame  # as `collect` takes them, the best value first
    predicted: np.ndarray  # of one run
    core_seconds: np.ndarray | None  # of all the runs at a point. None if the target is no time
    budget: float
    is_refined: bool  # the whole grid was measured, so the points lie between its values


def suggest(application: Application, settings: SuggestSettings) -> Suggestions:
    budget, most, table = settings.budget, settings.count, application.run.measurements
    if most < 1 or not (budget is None or budget > 0):
        raise UserError("count and budget must be above 0.")
    if budget is not None and not table.quantity.is_time:
        raise UserError(f"A budget counts core-seconds, but this run predicts {table.label}. Give count=.")
    application = application.whole().of_whole_runs()  # a run measures every part and region
    offered = read_values("space", settings.space, application.design.measured)
    wanted = read_values("region", settings.region, application.design.measured)
    design = application.design.freeing([*offered, *wanted, *application.design.study_values])
    # A point that gave no usable time has been tried too.
    tried = pd.concat([design.measured, table.lower_bounds, table.failed, table.oversubscribed])
    candidates, region, is_refined = _lay_out(
        design, tried, offered, wanted, application.lone_part == "comm_time"
    )

    study, forecast = table.provenance.study, application.forecast(candidates)
    runs = len(table.frame) / len(application.run.design.measured)
    runs *= 1 + study.get("warmup", 0) / study.get("repetitions", 1)
    cores, core_seconds = runs * _cores(design, candidates), None
    if table.quantity.is_time:
        launch = application.with_start_up(forecast, candidates)
        core_seconds, costs = cores * launch.predicted, cores * launch.quantile(_RESERVE)
        past = application.with_start_up(application.forecast(design.measured), design.measured)
        spent = runs * _cores(design, design.measured) @ past.predicted
        budget = budget or float(max(_DEFAULT_BUDGET * spent, costs.min()))
    else:
        costs, budget = cores / forecast.predicted if table.quantity.kind == "rate" else cores, np.inf
    # A place on the list is scarce too, or the cheapest points would take them all.
    place = budget / most if budget < np.inf else float(np.median(costs))
    if not (chosen := choose(candidates, design.measured, region, costs, budget, most, place)):
        raise UserError(
            f"No point fits a budget of {budget:.4g} core-seconds. The cheapest may need "
            f"{costs.min():.4g}: raise budget=."
        )
    points = candidates.iloc[chosen].drop(columns=list(design.computable), errors="ignore")
    core_seconds = None if core_seconds is None else core_seconds[chosen]
    return Suggestions(
        points.reset_index(drop=True), forecast.predicted[chosen], core_seconds, budget, is_refined
    )


def _cores(design: Design, points: pd.DataFrame) -> np.ndarray:
    return design.workers(points) if (cores := design.cores(points)) is None else cores


def _lay_out(
    design: Design, tried: pd.DataFrame, offered: Values, wanted: Values, is_communication: bool
) -> tuple[pd.DataFrame, pd.DataFrame, bool]:
    """The points that may be measured, the region's points, and whether the former needed a finer grid."""
    usual = {name: design.usual_values(name) for name in design.free}
    # Unless other values are offered, the region itself may be measured.
    values = {name: sorted({*listed, *wanted.get(name, ())}) for name, listed in usual.items()}
    # Where no study states the limits of an input, it keeps to the measured combinations.
    limited = [name for name in design.free if name not in (*design.study_values, *offered, *wanted)]
    ranks = design.roles.get("processors")

    def grid(values: Values) -> pd.DataFrame:
        points = design.grid(values, MOST_CANDIDATES)
        inside = [design.among_measured(points, *pair) for pair in combinations(limited, 2)]
        good = np.all([np.ones(len(points), bool), *inside], axis=0)
        if is_communication and ranks:  # one rank sends nothing, so it would look unmeasured for ever
            good &= (points[ranks] != 1).to_numpy()
        return preferring(points, good)

    axes = [name for name in design.names if name in values | offered and name not in design.computable]
    candidates = unmeasured(grid(values | offered), tried, axes)
    if is_refined := candidates.empty:
        # A study can set its axes, but not what it probes; and no model lies between the values of `by`.
        settable = [name for name in values if name != design.by and name in (design.study_values or values)]
        values |= {name: _with_midpoints(values[name]) for name in settable if design[name].is_number}
        candidates = unmeasured(grid(values | offered), tried, axes)
    region = grid(usual | offered | wanted)
    if candidates.empty or region.empty:
        empty = "The region holds no point" if region.empty else "No unmeasured point is left"
        raise UserError(f"{empty} within the constraints. Offer other values, as in space.NAME=[...].")
    design.require_answerable(region)
    return candidates, region[axes], is_refined


def _with_midpoints(values: list[Any]) -> list[Any]:
    middles = [np.sqrt(float(a) * b) if a > 0 else (a + b) / 2 for a, b in pairwise(values)]
    whole = all(value % 1 == 0 for value in values)
    return sorted({*values, *(round(middle) if whole else float(f"{middle:.3g}") for middle in middles)})
