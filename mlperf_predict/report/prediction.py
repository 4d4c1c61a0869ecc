"""Predictions as a table, and what every answer says of the runs behind it."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from mlperf_predict.messages import say, warn
from mlperf_predict.questions.predict import Prediction
from mlperf_predict.runs.application import Application
from mlperf_predict.runs.on_cluster import Limits, OnCluster


def prediction_table(application: Application, prediction: Prediction) -> pd.DataFrame:
    """The points, and then the answers."""
    answers = {
        **{f"predicted_{part}": medians for part, medians in prediction.parts.items()},
        "predicted": prediction.predicted,
        "low": prediction.low,
        "high": prediction.high,
        **(limit_columns(prediction.limits) if prediction.limits else {}),
        "extrapolated": list(map(", ".join, prediction.extrapolated)),
    }
    inputs = application.design.names
    names = distinct_names(answers, inputs)
    # A column that is named like an answer, and is no input, is left over from an earlier prediction.
    points = prediction.points.drop(columns=names, errors="ignore")
    if unused := [str(name) for name in points if name not in (*inputs, *application.design.operands)]:
        say(f"These columns are not inputs of the model, and are only passed on: {', '.join(unused)}.")
    table = points.assign(**dict(zip(names, answers.values(), strict=True)))
    table.attrs["title"] = f"{introduce(application)}, with {100 * prediction.level:g}% intervals"
    if application.quantity.is_time:
        table.attrs["seconds"] = names[: len(prediction.parts) + 3]
    if part := application.lone_part:
        say(f"This is {part} alone. For the total, give both runs: run=COMP,COMM.")
    if outside := sum(map(bool, prediction.extrapolated)):
        warn(
            f"Points away from the measurements: {outside} of {len(table)}; `extrapolated` says along which "
            "inputs. The scale-out check of `evaluate` shows how far to trust them."
        )
    return table


def introduce(application: Application) -> str:
    """Say what the runs have learnt from, and return what they predict, for a table's title."""
    table, quantity = application.run.measurements, application.quantity
    subject = f"Seconds per {quantity.per}" if quantity.per else "Seconds"
    if not quantity.is_time:
        subject = table.label + (f", in {quantity.unit}" if quantity.unit else "")
    if application.run.has_measurements:
        say(f"Learnt from {table.provenance.kind} {'times' if quantity.is_time else f'values of {subject}'}.")
    if isinstance(application, OnCluster):
        if assumed := [f"{key}={float(f'{value:.3g}'):g}" for key, value in application.assumed.items()]:
            say(f"As on the profiled machine: {', '.join(assumed)}. To change one, set cluster.KEY.")
        subject += f" on {Path(application.cluster.file or 'the described cluster').name}"
    return subject


def limit_columns(limits: Limits) -> dict[str, Any]:
    """The gains are the percent of the time that is saved."""
    names = {"speed": "gain_2x_speed_pct", "link": "gain_2x_link_pct", "latency": "gain_half_latency_pct"}
    gains = {names[resource]: (100 * share).round(1) for resource, share in limits.gains.items()}
    return {"limited_by": limits.limited_by} | gains


def side_by_side(first: pd.DataFrame, inputs: pd.DataFrame, last: pd.DataFrame) -> pd.DataFrame:
    """The rows of some inputs, between those of their answers."""
    before, after = (part.set_axis(distinct_names(part, list(inputs)), axis=1) for part in (first, last))
    parts = [part.reset_index(drop=True) for part in (before, inputs, after)]
    return pd.concat(parts, axis=1).convert_dtypes()


def distinct_names(answers: Iterable[str], inputs: Collection[str]) -> list[str]:
    """An input keeps its name, so that the table can be asked again; the answer becomes `predicted_low`."""
    names = []
    for name in answers:
        while name in inputs:
            name = f"predicted_{name}"
        names.append(name)
    return names
