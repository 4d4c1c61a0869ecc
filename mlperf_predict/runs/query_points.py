"""The points that a user asks about: a grid of values, a table, or a table moved along some inputs."""

import math
import shlex
import textwrap
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.messages import format_cell, say
from mlperf_predict.runs.trained_run import TrainedRun, input_names
from mlperf_predict.runs.values import typed_values
from mlperf_predict.table.formulas import Formula

MOST_GRID_POINTS = 10_000_000


def query_points(runs: Sequence[TrainedRun], at: Mapping[str, Any], data: ReadSettings) -> pd.DataFrame:
    if data.path is None and not at:
        chosen = _chosen_inputs(runs)
        example = shlex.join(f"at.{name}=..." for name in chosen)
        spans = "".join(f"\n  {name}: {_span(values)}" for name, values in chosen.items())
        raise UserError(f"Say where to predict: data.path=FILE, or {example}\nMeasured were:{spans}")
    operands = {name: Formula(text).names for run in runs for name, text in run.provenance.derived.items()}
    known = list(dict.fromkeys([*input_names(runs), *chain(*operands.values())]))
    measured = pd.concat([run.measurements.frame for run in runs]).reindex(columns=known)
    axes = typed_values("at", at, measured)
    points = pd.DataFrame(index=[0])
    if data.path is not None:
        points = _table(runs, data)
        if unused := [str(name) for name in points if name not in known]:
            say(f"No inputs of the model, so only passed on: {', '.join(unused)}.")
    for by in {run.recipe.by for run in runs if run.recipe.by} - {*axes, *points}:
        axes[by] = measured[by].unique().tolist()
    if axes and (count := len(points) * math.prod(map(len, axes.values()))) > MOST_GRID_POINTS:
        raise UserError(
            f"That makes {count:,} points, and the limit is {MOST_GRID_POINTS:,}. Give fewer values."
        )
    replaced = axes.keys() & set(points)
    while stale := {name for name in operands.keys() - replaced if replaced.intersection(operands[name])}:
        replaced |= stale  # the model works these out again
    points = points.drop(columns=list(replaced), errors="ignore")
    for name, values in axes.items():
        points = points.merge(pd.DataFrame({name: values}), how="cross")
    return points


def _table(runs: Sequence[TrainedRun], data: ReadSettings) -> pd.DataFrame:
    if isinstance(data.path, pd.DataFrame):
        levels = [
            name for name in data.path.index.names if name in input_names(runs) and name not in data.path
        ]
        return data.path.reset_index(levels) if levels else data.path
    from mlperf_predict.io.reading import read_points  # a grid is answered without the readers

    return read_points(data, like=pd.concat([run.configurations[run.measurements.inputs] for run in runs]))


def _chosen_inputs(runs: Sequence[TrainedRun]) -> dict[str, pd.Series]:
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
