"""Score a method on rows that it never saw, then teach it every row."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from mlperf_predict.messages import Advance
from mlperf_predict.models.method import TrainingStep
from mlperf_predict.models.model import Model
from mlperf_predict.runs.metrics import LEVEL, Trial
from mlperf_predict.runs.recipe import Recipe
from mlperf_predict.runs.trained_run import TrainedRun
from mlperf_predict.table.measurements import TIME, Measurements
from mlperf_predict.table.splits import Fold, split


def train(
    measurements: Measurements,
    recipe: Recipe,
    advance: Advance = lambda done, total: None,
    watch: Callable[[TrainingStep], None] = lambda step: None,
) -> TrainedRun:
    """`watch` gets each step of the run's history as it is taken."""
    folds = split(measurements.configurations()[measurements.inputs], recipe.split, recipe.seed)

    def on_step(fit: int, step: TrainingStep) -> None:
        if fit == 0:
            watch(step)
        advance(100 * (fit + min(step.iteration / max(step.limit, 1), 1)) // (len(folds) + 1), 100)

    trial, history = hold_out(measurements, recipe, folds, on_step)
    runs, predictor = measurements.frame, recipe.predictor(measurements)
    predictor.fit(runs[measurements.inputs], runs[TIME], on_step=partial(on_step, len(folds)))
    return TrainedRun(recipe, measurements, predictor, trial, history)


def hold_out(
    measurements: Measurements,
    recipe: Recipe,
    folds: Sequence[Fold],
    on_step: Callable[[int, TrainingStep], None] = lambda fit, step: None,
) -> tuple[Trial, list[TrainingStep]]:
    """Fit each fold without any run of its test configurations. The history is the first fold's."""
    inputs, configurations = measurements.inputs, measurements.configurations()
    row_of_run = measurements.frame.groupby(inputs, sort=False, observed=True, dropna=False).ngroup()
    lines, histories = [], []
    for number, fold in enumerate(folds):
        seen = row_of_run.isin(np.concatenate([fold.train, fold.validation]))
        runs = measurements.frame[seen]
        predictor = recipe.predictor(measurements).fit(
            runs[inputs],
            runs[TIME],
            validation=row_of_run[seen].isin(fold.validation).to_numpy(),
            on_step=partial(on_step, number),
        )
        lines.append(_predictions(predictor, configurations, fold).assign(fold=number))
        histories.append(predictor.history_)
    return Trial(recipe.method, pd.concat(lines, ignore_index=True)), histories[0]


def _predictions(predictor: Model, configurations: pd.DataFrame, fold: Fold) -> pd.DataFrame:
    parts = {"train": fold.train, "validation": fold.validation, "test": fold.test}
    rows = np.concatenate(list(parts.values()))
    chosen = configurations.iloc[rows]
    predicted, low, high = predictor.predict_with_interval(chosen.drop(columns=TIME), LEVEL)
    return pd.DataFrame(
        {
            "row": rows,
            "part": np.repeat(list(parts), [len(part) for part in parts.values()]),
            "measured": chosen[TIME].to_numpy(),
            "predicted": predicted,
            "low": low,
            "high": high,
        }
    )
