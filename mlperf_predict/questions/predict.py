"""The target at the points that a user asks about: a grid, a table, or a table moved along some inputs."""

import math
import shlex
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from mlperf_predict.design.inputs import Input
from mlperf_predict.errors import UserError
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.measure.cluster import Cluster
from mlperf_predict.messages import format_cell
from mlperf_predict.runs.application import Application
from mlperf_predict.runs.on_cluster import Limits, OnCluster
from mlperf_predict.runs.values import read_values

MOST_GRID_POINTS = 10_000_000


@dataclass(kw_only=True)
class PredictSettings:
    at: dict[str, Any] = field(default_factory=dict)
    level: float
    cluster: Cluster = field(default_factory=Cluster)  # the caller gives it to `on_cluster`
    data: ReadSettings


@dataclass(frozen=True)
class Prediction:
    points: pd.DataFrame  # completed, with any other columns that they came with
    parts: dict[str, np.ndarray]  # the medians of a total's parts
    predicted: np.ndarray
    low: np.ndarray
    high: np.ndarray
    level: float
    extrapolated: list[list[str]]
    limits: Limits | None = None  # on another cluster


def predict(application: Application, settings: PredictSettings) -> Prediction:
    points = _points(application, settings)
    terms = application.terms(points)
    total = reduce(add, terms.values())
    parts = {part: forecast.predicted for part, forecast in terms.items()} if len(terms) > 1 else {}
    low, high = total.interval(settings.level)
    outside = application.extrapolated(points)
    limits = application.limits(points) if isinstance(application, OnCluster) else None
    return Prediction(points, parts, total.predicted, low, high, settings.level, outside, limits)


def sample(application: Application, settings: PredictSettings, draws: int, seed: int) -> np.ndarray:
    """(draws, points), at the points that `predict` would answer."""
    forecast = application.forecast(_points(application, settings))
    return forecast.draws(draws, application.run.predictor.stream(seed))


def _points(application: Application, settings: PredictSettings) -> pd.DataFrame:
    """A model with `by` answers for every group, unless some are named."""
    points, by = query_points(application, settings.at, settings.data), application.design.by
    if by and by not in points:
        points = points.merge(application.design.examples[[by]].drop_duplicates(), how="cross")
    points = application.complete(application.without_results(points)).reset_index(drop=True)
    if isinstance(given := settings.data.path, pd.DataFrame) and len(given) == len(points):
        points.index = given.index  # so that a column can be assigned back to the caller's frame
    return points


def query_points(application: Application, at: Mapping[str, Any], data: ReadSettings) -> pd.DataFrame:
    """Each row of the table, if there is one, with each combination of the values in `at`. Not completed."""
    design = application.design
    if data.path is None and not at and design.free:
        example = shlex.join(f"at.{name}=..." for name in design.free)
        spans = "".join(f"\n  {name}: {_span(design[name])}" for name in design.free)
        raise UserError(f"Say where to predict: data.path=FILE, or {example}\nMeasured were:{spans}")
    # A formula may need an axis of the study that is no input itself.
    # And one part may be asked about an input that only the other part needs.
    known = design.operands.union((application.run.whole or design).names) - {*design.names}
    others = application.run.measurements.frame.reindex(columns=sorted(known))
    values = read_values("at", at, pd.concat([design.examples, others], axis="columns"))
    points = pd.DataFrame(index=[0]) if data.path is None else _table(application, data)
    if values and (count := len(points) * math.prod(map(len, values.values()))) > MOST_GRID_POINTS:
        raise UserError(
            f"That makes {count:,} points, and the limit is {MOST_GRID_POINTS:,}. Give fewer values."
        )
    points = design.without_stale(points, values)
    for name, listed in values.items():
        points = points.merge(pd.DataFrame({name: listed}), how="cross")
    return points


def _table(application: Application, data: ReadSettings) -> pd.DataFrame:
    design = application.design
    if isinstance(data.path, pd.DataFrame):
        levels = [name for name in data.path.index.names if name in design.names and name not in data.path]
        return data.path.reset_index(levels) if levels else data.path
    from mlperf_predict.io.reading import read_points  # a grid is answered without the readers

    return read_points(data, like=design.examples)


def _span(known: Input) -> str:
    if known.is_number:
        return f"{format_cell(known.low)} to {format_cell(known.high)}"
    return textwrap.shorten(format_cell(known.categories), width=100, placeholder=" ...")
