"""Computation and communication, each with a model of its own."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from mlperf_predict.models.model import FEWEST_CONFIGURATIONS, Model
from mlperf_predict.runs.call_regions import as_regions
from mlperf_predict.runs.recipe import Recipe
from mlperf_predict.runs.trained_run import PARTS, TrainedRun
from mlperf_predict.table.call_paths import REGION
from mlperf_predict.table.measurements import TIME, Measurements

__all__ = ["PARTS", "find_parts", "fit_parts", "measured_part", "with_all_inputs"]


def fit_parts(measurements: Measurements, recipe: Recipe) -> dict[str, Model]:
    """The models that a run keeps beside its own."""
    return _fit_halves(measurements, recipe) | _fit_regions(measurements, recipe)


def _fit_halves(measurements: Measurements, recipe: Recipe) -> dict[str, Model]:
    """A model of each part that is not the target itself, if the table has enough of both."""
    whole = _with_all_inputs(measurements)
    tables = {}
    for part in (part for part in PARTS if part != whole.target):
        runs = whole.frame.assign(**{TIME: _seconds(whole, part)})
        runs = runs[runs[TIME] > 0]  # one rank may send nothing
        if not whole.quantity.is_time or len(runs[whole.inputs].drop_duplicates()) < FEWEST_CONFIGURATIONS:
            return {}
        tables[part] = replace(whole, frame=runs, target=part, lower_bounds=pd.DataFrame())
    return {part: recipe.fit(table) for part, table in tables.items()}


def _fit_regions(measurements: Measurements, recipe: Recipe) -> dict[str, Model]:
    """A model of the kinds of MPI call, if the table times them."""
    if recipe.by or (calls := as_regions(measurements)) is None:
        return {}
    return {REGION: replace(recipe, by=calls.by, method="ensemble", options={}).fit(calls)}


def find_parts(runs: Sequence[TrainedRun]) -> list[Model] | None:
    """A model of each of `PARTS`, or None if they are not known apart."""
    models = {run.measurements.target: run.predictor for run in runs}
    if not models.keys() >= set(PARTS):
        first = runs[0]
        if first.parts is None:  # a run of format 1
            models = _fit_halves(first.measurements, replace(first.recipe, device="cpu")) | models
        else:
            models = first.parts | models
    return [models[part] for part in PARTS] if models.keys() >= set(PARTS) else None


def with_all_inputs(run: TrainedRun) -> TrainedRun:
    """A run of one part, with the study's inputs that only the other part needs, such as the bandwidth."""
    return replace(run, measurements=_with_all_inputs(run.measurements))


def measured_part(run: TrainedRun, part: str) -> pd.Series:
    """Each run's seconds in that part; NaN where the table does not say."""
    return _seconds(run.measurements, part)


def _seconds(measurements: Measurements, part: str) -> pd.Series:
    return pd.to_numeric(measurements.frame.reindex(columns=[part])[part], errors="coerce").astype(float)


def _with_all_inputs(measurements: Measurements) -> Measurements:
    if measurements.target not in PARTS:
        return measurements
    recorded = [name for name in measurements.provenance.inputs if name in measurements.frame]
    return replace(measurements, inputs=list(dict.fromkeys([*measurements.inputs, *recorded])))
