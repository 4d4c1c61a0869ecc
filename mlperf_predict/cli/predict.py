"""`predict`: the time at new points."""

import shlex
import textwrap
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.reading import ReadSettings, read_points
from mlperf_predict.messages import format_cell, say, warn
from mlperf_predict.report.terminal import show
from mlperf_predict.runs.folders import HALVES, find_runs
from mlperf_predict.runs.prediction import input_names, predict
from mlperf_predict.runs.trained_run import TrainedRun
from mlperf_predict.runs.values import typed_values
from mlperf_predict.table.formulas import Formula


@dataclass
class Config:
    run: str | None = None
    at: dict[str, Any] = field(default_factory=dict)
    level: float = 0.9
    data: ReadSettings = field(default_factory=ReadSettings)


def run(config: Config) -> None:
    runs = find_runs(config.run)
    table = predict(runs, _points(config, runs), config.level)
    show(table, f"Seconds, with {100 * config.level:g}% intervals")
    say(f"Learnt from {' and '.join(sorted({run.provenance.kind for run in runs}))} times.")
    if len(runs) == 1 and runs[0].recipe.model in HALVES:
        say(f"This is {runs[0].measurements.target} alone. For the total, give both runs: run=COMP,COMM.")
    if outside := int((table.iloc[:, -1] != "").sum()):
        warn(
            f"Points outside the measured range: {outside} of {len(table)}; `extrapolated` says along which "
            "inputs. The scale-out check of `evaluate` shows how far to trust them."
        )
    for name in _below_zero(runs, table):
        warn(f"{name} is 0 or less at some points, but was always positive. Do not rely on those rows.")


def _points(config: Config, runs: list[TrainedRun]) -> pd.DataFrame:
    if config.data.path is None and not config.at:
        chosen = _chosen_inputs(runs)
        example = shlex.join(f"at.{name}=..." for name in chosen)
        spans = "".join(f"\n  {name}: {_span(values)}" for name, values in chosen.items())
        raise UserError(f"Say where to predict: data.path=FILE, or {example}\nMeasured were:{spans}")
    formulas = [Formula(text) for run in runs for text in run.provenance.derived.values()]
    known = list(dict.fromkeys([*input_names(runs), *(name for each in formulas for name in each.names)]))
    measured = pd.concat([run.measurements.frame for run in runs]).reindex(columns=known)
    axes = typed_values("at", config.at, measured)
    grid = pd.DataFrame(list(product(*axes.values())), columns=list(axes))
    if config.data.path is None:
        return grid
    examples = pd.concat([run.configurations[run.measurements.inputs] for run in runs])
    table = read_points(config.data, like=examples)
    if unused := [name for name in table if name not in known]:
        say(f"No inputs of the model, so only passed on: {', '.join(unused)}.")
    return table.drop(columns=grid.columns, errors="ignore").merge(grid, how="cross") if config.at else table


def _below_zero(runs: list[TrainedRun], table: pd.DataFrame) -> list[str]:
    """The inputs that were always positive, and are not at some of these points."""
    names = (
        name
        for run in runs
        for name, measured in run.configurations[run.measurements.inputs].select_dtypes("number").items()
        if measured.min() > 0 and (pd.to_numeric(table[[name]].iloc[:, 0], errors="coerce") <= 0).any()
    )
    return list(dict.fromkeys(names))


def _chosen_inputs(runs: list[TrainedRun]) -> dict[str, pd.Series]:
    """The measured values of the inputs that a user must give: those neither constant nor derived."""
    return {
        name: run.configurations[name]
        for run in runs
        for name in run.measurements.inputs
        if name not in run.provenance.derived and run.configurations[name].nunique() > 1
    }


def _span(values: pd.Series) -> str:
    if values.dtype.kind in "iuf":
        return f"{format_cell(values.min())} to {format_cell(values.max())}"
    return textwrap.shorten(format_cell(sorted(values.unique())), width=100, placeholder=" ...")
