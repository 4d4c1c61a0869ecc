"""`predict`: the time at new points."""

from dataclasses import dataclass, field
from itertools import product
from typing import Any

import pandas as pd

from mlperf_predict.analysis.prediction import input_names, predict
from mlperf_predict.analysis.run import Run
from mlperf_predict.cli.runs import HALVES, find_runs
from mlperf_predict.data.formulas import Formula
from mlperf_predict.data.names import match
from mlperf_predict.data.reading import ReadSettings, read_points
from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.report.terminal import say, show, warn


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


def _points(config: Config, runs: list[Run]) -> pd.DataFrame:
    if config.data.path is None and not config.at:
        example = " ".join(f"at.{name}=..." for name in _chosen_inputs(runs))
        raise UserError(f"Say where to predict: data.path=FILE, or {example}")
    formulas = [Formula(text) for run in runs for text in run.provenance.derived.values()]
    known = list(dict.fromkeys([*input_names(runs), *(name for each in formulas for name in each.names)]))
    grid = _grid(config.at, known)
    if config.data.path is None:
        return grid
    examples = pd.concat([run.configurations[run.measurements.inputs] for run in runs])
    table = read_points(config.data, like=examples)
    if unused := [name for name in table if name not in known]:
        say(f"No inputs of the model, so only passed on: {', '.join(unused)}.")
    return table.drop(columns=grid.columns, errors="ignore").merge(grid, how="cross") if config.at else table


def _grid(at: dict[str, Any], known: list[str]) -> pd.DataFrame:
    axes = {}
    for name, values in at.items():
        if (column := match(name, known)) is None:
            raise UserError(f"at.{name} is no input of this model. {did_you_mean(name, known)}")
        if values == []:
            raise UserError(f"at.{name} has no value. Give it at least one.")
        axes[column] = values if isinstance(values, list) else [values]
    return pd.DataFrame(list(product(*axes.values())), columns=list(axes))


def _chosen_inputs(runs: list[Run]) -> list[str]:
    """Those that a user must give: neither constant nor derived."""
    names = (
        name
        for run in runs
        for name in run.measurements.inputs
        if name not in run.provenance.derived and run.configurations[name].nunique() > 1
    )
    return list(dict.fromkeys(names))
