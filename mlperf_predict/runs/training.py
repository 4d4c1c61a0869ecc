"""Score a method on rows that it never saw, then teach it every row."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from mlperf_predict.messages import Advance
from mlperf_predict.models.levels import at_present_level
from mlperf_predict.models.method import TrainingStep
from mlperf_predict.runs.metrics import LEVEL, Trial
from mlperf_predict.runs.parts import fit_parts, whole_design
from mlperf_predict.runs.recipe import Recipe, runs_of
from mlperf_predict.runs.trained_run import TrainedRun
from mlperf_predict.table.configurations import medians, number_configurations
from mlperf_predict.table.measurements import TIME, Measurements
from mlperf_predict.table.splits import Fold, split


def train(
    measurements: Measurements,
    recipe: Recipe,
    advance: Advance = lambda done, total: None,
    watch: Callable[[TrainingStep], None] = lambda step: None,
    memory: Measurements | None = None,
) -> TrainedRun:
    """`watch` gets each step of the run's history as it is taken. `memory` is as for `fit_parts`."""
    runs = measurements.frame[measurements.inputs]
    runs_of(replace(measurements, lower_bounds=pd.DataFrame())).require_enough()
    for name in runs.columns.intersection(recipe.proportional):
        runs_of(measurements).require_proportional(name)
    configuration, first_run = number_configurations(runs)
    labels = {recipe.by: str} if recipe.by else {}  # no group may lose all its rows
    points = runs.iloc[first_run].astype(labels)
    folds = split(points, recipe.split, recipe.seed, np.bincount(configuration))

    def on_step(fit: int, step: TrainingStep) -> None:
        if fit == 0 and not np.isnan(step.train_error):  # else it only tells the progress
            watch(step)
        advance(100 * (fit + min(step.iteration / max(step.limit, 1), 1)) // (len(folds) + 1), 100)

    trial, history = hold_out(measurements, recipe, folds, on_step)
    predictor = recipe.fit(measurements, on_step=partial(on_step, len(folds)))
    predictor = predictor.with_design(predictor.design.of_table(measurements, recipe.scaling, recipe.regions))
    parts, whole = fit_parts(measurements, recipe, memory), whole_design(measurements, recipe)
    return TrainedRun(recipe, measurements, predictor, trial, history, parts=parts, whole=whole)


def hold_out(
    measurements: Measurements,
    recipe: Recipe,
    folds: Sequence[Fold],
    on_step: Callable[[int, TrainingStep], None] = lambda fit, step: None,
) -> tuple[Trial, list[TrainingStep]]:
    """Fit each fold without any of its test runs. The history is the first fold's."""
    runs = measurements.frame
    configuration, _ = number_configurations(runs[measurements.inputs])
    points = measurements.configurations().drop(columns=TIME)
    times = at_present_level(measurements).frame[TIME]  # only to score by; each fit finds its own levels
    lines, histories = [], []
    for number, fold in enumerate(folds):
        parts = fold.runs(configuration)
        seen = parts["train"] | parts["validation"]
        known = replace(
            measurements, frame=runs[seen], lower_bounds=_lower_bounds(measurements, points, fold)
        )
        predictor = recipe.fit(known, parts["validation"][seen], partial(on_step, number))
        measured = [
            pd.DataFrame({"row": np.unique(configuration[these]), "part": part}).assign(
                measured=medians(times[these], configuration[these])
            )
            for part, these in parts.items()
        ]
        table = pd.concat(measured, ignore_index=True)
        forecast = predictor.forecast(points.iloc[table["row"]], refuse=False)
        low, high = forecast.interval(LEVEL)
        lines.append(table.assign(predicted=forecast.predicted, low=low, high=high, fold=number))
        histories.append(predictor.history_)
    return Trial(recipe.method, pd.concat(lines, ignore_index=True)), histories[0]


def _lower_bounds(measurements: Measurements, points: pd.DataFrame, fold: Fold) -> pd.DataFrame:
    """The timed-out runs that a fold may learn from: none at a test point, none beyond its training range."""
    stopped = measurements.lower_bounds
    if stopped.empty or not measurements.inputs:
        return stopped
    tested = pd.MultiIndex.from_frame(points.iloc[np.setdiff1d(fold.test, fold.train)])
    usable = ~pd.MultiIndex.from_frame(stopped[measurements.inputs]).isin(tested)
    for name, values in points.iloc[fold.train].select_dtypes("number").items():
        if points[name].iloc[fold.test].min() > values.max():
            usable &= (stopped[name] <= values.max()).to_numpy()
    return stopped[usable]
