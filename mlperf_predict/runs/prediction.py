"""The prediction at new points, from one run or from the runs of a program's parts."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.messages import say, warn
from mlperf_predict.runs.measured_counts import COUNTS, silent_points
from mlperf_predict.runs.query_points import query_points
from mlperf_predict.runs.trained_run import PARTS, TrainedRun, input_names
from mlperf_predict.table.measurements import TIME


@dataclass(kw_only=True)
class PredictSettings:
    at: dict[str, Any] = field(default_factory=dict)
    level: float
    data: ReadSettings


def prediction_table(runs: Sequence[TrainedRun], settings: PredictSettings) -> pd.DataFrame:
    """`predict` at the points that the settings give, with what a user should know of the answers."""
    table = predict(runs, query_points(runs, settings.at, settings.data), settings.level)
    if isinstance(given := settings.data.path, pd.DataFrame) and len(given) == len(table):
        table.index = given.index  # so that a column can be assigned back to the caller's frame
    table.attrs["title"] = f"{introduce(runs)}, with {100 * settings.level:g}% intervals"
    if outside := int((table.iloc[:, -1] != "").sum()):
        warn(
            f"Points away from the measurements: {outside} of {len(table)}; `extrapolated` says along which "
            "inputs. The scale-out check of `evaluate` shows how far to trust them."
        )
    for name in _below_zero(runs, table):
        warn(f"{name} is 0 or less at some points, but was always positive. Do not rely on those rows.")
    return table


def introduce(runs: Sequence[TrainedRun], caution: Callable[[str], None] = say) -> str:
    """Say what the runs have learnt from, and return what they predict, for a table's title."""
    first = runs[0].measurements
    unit = first.quantity.unit
    subject = "Seconds" if first.quantity.is_time else first.label + (f", in {unit}" if unit else "")
    if runs[0].has_measurements:
        kinds = " and ".join(sorted({run.provenance.kind for run in runs}))
        say(f"Learnt from {kinds} {'times' if first.quantity.is_time else f'values of {subject}'}.")
    if len(runs) == 1 and first.target in PARTS:
        caution(f"This is {first.target} alone. For the total, give both runs: run=COMP,COMM.")
    return subject


def predict(runs: Sequence[TrainedRun], points: pd.DataFrame, level: float) -> pd.DataFrame:
    """The completed points, then `predicted`, `low`, `high` and `extrapolated` as the last four columns.

    Several runs add up, and each part gets a column. Their bounds add up too, which is exact if the parts'
    errors move together and errs on the wide side otherwise.
    """
    parts = _parts_of_a_total(runs) if len(runs) > 1 else []
    for run in runs:
        # A table of runs has counts too, but they are results: of other points, if these were moved.
        counts = [name for name in COUNTS if name in (run.predictor.derived or {}) and name in points]
        points = run.predictor.complete(points.drop(columns=counts))
    points = points.reset_index(drop=True)
    estimates = np.array([run.predictor.predict_with_interval(points, level) for run in runs])
    if "comm_time" in parts:
        silent = [silent_points(run.measurements, run.roles.get("processors"), points) for run in runs]
        estimates[parts.index("comm_time"), :, np.any(silent, axis=0)] = 0
    middles, lows, highs = estimates.swapaxes(0, 1)
    outside = runs[0].predictor.extrapolated(points)
    for run in runs[1:]:
        more = run.predictor.extrapolated(points)
        outside = [list(dict.fromkeys(names + others)) for names, others in zip(outside, more, strict=True)]
    answers = {
        **{f"predicted_{part}": middle for part, middle in zip(parts, middles, strict=False)},
        "predicted": np.sum(middles, axis=0),
        "low": np.sum(lows, axis=0),
        "high": np.sum(highs, axis=0),
        "extrapolated": list(map(", ".join, outside)),
    }
    names = distinct_names(answers, input_names(runs))
    # A column that is named like an answer, and is no input, is left over from an earlier prediction.
    points = points.drop(columns=names, errors="ignore")
    return points.assign(**dict(zip(names, answers.values(), strict=True)))


def distinct_names(answers: Iterable[str], inputs: Collection[str]) -> list[str]:
    """An input keeps its name, so that the table can be asked again; the answer becomes `predicted_low`."""
    names = []
    for name in answers:
        while name in inputs:
            name = f"predicted_{name}"
        names.append(name)
    return names


def _parts_of_a_total(runs: Sequence[TrainedRun]) -> list[str]:
    parts = [run.measurements.target for run in runs]
    quantities = {run.measurements.quantity for run in runs}
    if (
        len(set(parts)) < len(parts)
        or TIME in parts
        or len(quantities) > 1
        or quantities.pop().kind == "rate"
    ):
        raise UserError(
            f"These runs predict {', '.join(parts)}, which are not the parts of one total. "
            f"Name one run, as in run={runs[0].folder}, or a comp and a comm run: run=COMP,COMM."
        )
    return parts


def _below_zero(runs: Sequence[TrainedRun], table: pd.DataFrame) -> list[str]:
    """The inputs that were always positive, and are not at some of these points."""
    names = (
        name
        for run in runs
        for name, measured in run.measurements.frame[run.measurements.inputs].select_dtypes("number").items()
        if measured.min() > 0 and (pd.to_numeric(table[name], errors="coerce") <= 0).any()
    )
    return list(dict.fromkeys(names))
