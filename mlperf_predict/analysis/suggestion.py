"""The points that are best measured next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from mlperf_predict.analysis.candidates import (
    Values,
    allowed_grid,
    like_measured,
    read_values,
    space_of,
    usual_values,
)
from mlperf_predict.analysis.run import Run
from mlperf_predict.analysis.selection import select
from mlperf_predict.analysis.space import InputSpace
from mlperf_predict.data.measurements import TIME
from mlperf_predict.data.roles import cores
from mlperf_predict.errors import UserError
from mlperf_predict.models.predictor import Predictor

_DEFAULT_BUDGET = 0.25  # of what the table has cost so far
_RESERVE_LEVEL = 0.6  # a point is affordable if its cost stays within the budget four times in five


@dataclass(frozen=True)
class Suggestions:
    points: pd.DataFrame  # the best value first, with the columns that `collect` needs
    times: np.ndarray  # predicted, of one run
    costs: np.ndarray  # predicted core-seconds, of all the runs at a point
    budget: float
    notes: list[str]


def suggest(
    runs: Sequence[Run], space: Mapping[str, Any], region: Mapping[str, Any], budget: float | None, most: int
) -> Suggestions:
    """`space` and `region` give values for some inputs; the others take their measured or listed ones."""
    if most < 1 or not (budget is None or budget > 0):
        raise UserError("count and budget must be above 0.")
    inputs = space_of(runs, [*space, *region])
    offered, wanted = (
        read_values("space", space, inputs.measured),
        read_values("region", region, inputs.measured),
    )
    usual = {name: usual_values(runs, inputs, name) for name in inputs.free}
    # Unless `space` rules it out, the region itself may be measured.
    merged = usual | {
        n: sorted({*usual.get(n, ()), *v}) for n, v in wanted.items() if n not in inputs.derived
    }
    axes = [name for name in inputs.measured if name in merged | offered and name not in inputs.derived]
    notes = []

    def fresh(values: Values) -> pd.DataFrame:
        return unmeasured(_grid(runs, inputs, values | offered, [*offered, *wanted]), inputs.measured, axes)

    if (candidates := fresh(merged)).empty:
        between = {name: _with_midpoints(values) for name, values in merged.items() if _is_axis(runs, name)}
        candidates = fresh(merged | between)
        notes.append(
            "Every point of the grid is measured, so these lie between its values; space.NAME= offers others."
        )
    targets = _grid(runs, inputs, usual | offered | wanted, [*offered, *wanted])
    if candidates.empty or targets.empty:
        empty = "The region holds no point" if targets.empty else "No unmeasured point is left"
        raise UserError(f"{empty} within the constraints. Offer other values, as in space.{axes[0]}=[...].")

    roles = {role: name for run in runs for role, name in run.roles.items()}
    repeats = runs_a_point(
        len(runs[0].measurements.frame), len(runs[0].configurations), runs[0].provenance.study
    )
    if budget is None:
        spent = sum(cores(run.configurations, roles) @ run.configurations[TIME] for run in runs) * repeats
        budget = _DEFAULT_BUDGET * float(spent)
        notes.append("The budget is a quarter of what the table has cost; budget=CORE_SECONDS sets another.")
    occupied = cores(candidates, roles) * repeats
    costs, reserves = estimate_costs([run.predictor for run in runs], candidates, occupied)
    # A place on the list is scarce too, or the cheapest points would take them all.
    chosen = select(inputs.measured, candidates, targets[axes], costs, budget, most, reserves, budget / most)
    if not chosen:
        raise UserError(
            f"No point fits a budget of {budget:.4g} core-seconds. The cheapest may need "
            f"{reserves.min():.4g}: raise budget=."
        )
    points = _for_collect(runs[0], inputs, candidates.iloc[chosen])
    return Suggestions(points, (costs / occupied)[chosen], costs[chosen], budget, notes)


def estimate_costs(
    parts: Sequence[Predictor], points: pd.DataFrame, occupied: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Likely and pessimistic core-seconds. `occupied` is each point's cores times its number of runs."""
    likely = sum(part.predict(points) for part in parts)
    pessimistic = sum(part.predict_interval(points, _RESERVE_LEVEL)[1] for part in parts)
    return occupied * likely, occupied * pessimistic


def runs_a_point(rows: int, configurations: int, study: Mapping[str, Any]) -> float:
    """The repetitions that a point has had on average, and the warm-ups before them."""
    return rows / max(configurations, 1) * (1 + study.get("warmup", 0) / study.get("repetitions", 1))


def unmeasured(points: pd.DataFrame, measured: pd.DataFrame, axes: list[str]) -> pd.DataFrame:
    done = set(measured[axes].itertuples(index=False, name=None))
    return points.loc[
        np.array([row not in done for row in points[axes].itertuples(index=False, name=None)], bool)
    ]


def _is_axis(runs: Sequence[Run], name: str) -> bool:
    """A study can set its axes, but not what it probes."""
    return all(name in run.provenance.space or not run.provenance.space for run in runs)


def _grid(runs: Sequence[Run], space: InputSpace, values: Values, given: list[str]) -> pd.DataFrame:
    stated = {axis for run in runs for axis in run.provenance.space}  # their limits are the constraints
    unstated = [name for name in space.free if name not in stated and name not in given]
    return like_measured(space, allowed_grid(space, values), list(combinations(unstated, 2)), [])


def _with_midpoints(values: list[Any]) -> list[Any]:
    if not is_numeric_dtype(pd.Series(values)):
        return values
    middles = [np.sqrt(float(a) * b) if a > 0 else (a + b) / 2 for a, b in pairwise(values)]
    whole = all(value % 1 == 0 for value in values)
    return sorted({*values, *(round(middle) if whole else float(f"{middle:.3g}") for middle in middles)})


def _for_collect(run: Run, space: InputSpace, points: pd.DataFrame) -> pd.DataFrame:
    """Without the derived inputs, and with any axis of the study that the model knows only by its probe."""
    frame, axes = run.measurements.frame, run.provenance.space
    points = points[[name for name in points if name not in space.derived]].reset_index(drop=True)
    hidden = [axis for axis in axes if axis in frame and axis not in (*points, *space.derived)]
    if not hidden:
        return points
    probed = [name for name in points if name not in axes and name in frame]
    settings = frame[[*probed, *hidden]].drop_duplicates(ignore_index=True)
    distance = np.zeros((len(points), len(settings)))
    for name in probed:
        distance += np.abs(space.coordinate(points, name)[:, None] - space.coordinate(settings, name))
    return points.join(settings[hidden].iloc[distance.argmin(axis=1)].reset_index(drop=True))
