"""Computation and communication, each with a model of its own."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.models.model import FEWEST_CONFIGURATIONS, Model
from mlperf_predict.runs.trained_run import TrainedRun

PARTS = ("comp_time", "comm_time")


def find_parts(runs: Sequence[TrainedRun], cache: Path | None = None) -> list[Model] | None:
    """A model of each of `PARTS`: a run's own, or one fitted now, which `cache` keeps. None if not known."""
    trained = {run.measurements.target: run.predictor for run in runs}
    missing = {part: measured_part(runs[0], part) for part in PARTS if part not in trained}
    inputs = runs[0].measurements.frame[runs[0].measurements.inputs]
    if any(len(inputs[times > 0].drop_duplicates()) < FEWEST_CONFIGURATIONS for times in missing.values()):
        return None
    for part, times in missing.items():
        trained[part] = _fit(runs[0], times, cache and cache / f"{part}.safetensors")
    return [trained[part] for part in PARTS]


def with_all_inputs(run: TrainedRun) -> TrainedRun:
    """A run of one part, with the study's inputs that only the other part needs, such as the bandwidth."""
    measurements = run.measurements
    if measurements.target not in PARTS:
        return run
    recorded = [name for name in run.provenance.inputs if name in measurements.frame]
    inputs = list(dict.fromkeys([*measurements.inputs, *recorded]))
    return replace(run, measurements=replace(measurements, inputs=inputs))


def measured_part(run: TrainedRun, part: str) -> pd.Series:
    """Each run's seconds in that part; NaN where the table does not say."""
    return pd.to_numeric(run.measurements.frame.reindex(columns=[part])[part], errors="coerce").astype(float)


def _fit(run: TrainedRun, times: pd.Series, file: Path | None) -> Model:
    if file and file.exists():
        with suppress(UserError):  # only a cache
            return Model.load(file)
    spent = times > 0  # one rank may send nothing
    predictor = replace(run.recipe, device="cpu").predictor(run.measurements)
    predictor.fit(run.measurements.frame.loc[spent, run.measurements.inputs], times[spent])
    if file:
        predictor.save(file)
    return predictor
