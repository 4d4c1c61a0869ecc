"""Files in, one measurement table out."""

from pathlib import Path
from typing import Any

import pandas as pd

from mlperf_predict.data.measurements import TIME, Measurements
from mlperf_predict.data.provenance import Provenance
from mlperf_predict.data.settings import ReadSettings
from mlperf_predict.errors import UserError, did_you_mean

__all__ = ["ReadSettings", "load_measurements", "read_measurements", "read_points"]


def read_measurements(path: Any, **settings: Any) -> pd.DataFrame:
    """A row a run: the inputs, and `time` in seconds."""
    measurements = load_measurements(ReadSettings(path, **settings))
    return measurements.frame[[*measurements.inputs, TIME]]


def read_points(settings: ReadSettings) -> pd.DataFrame:
    """Every row and column of a table that need have no time."""
    try:
        frame = pd.read_csv(settings.path, float_precision="round_trip")
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {settings.path}: {error}. Check data.path.") from error
    for column, wanted in settings.where.items():
        frame = frame[frame[column].isin(wanted if isinstance(wanted, list) else [wanted])]
    return frame.reset_index(drop=True)


def load_measurements(settings: ReadSettings) -> Measurements:
    frame = read_points(settings)
    provenance = Provenance.beside(Path(settings.path)) or Provenance()
    target = settings.target or TIME
    for name in [target, *(settings.inputs or []), *settings.exclude]:
        if name not in frame:
            raise UserError(f"{settings.path} has no column {name!r}. {did_you_mean(name, frame)}")
    others = [name for name in frame if name not in (target, "repetition") and not name.endswith(TIME)]
    inputs = [name for name in settings.inputs or provenance.inputs or others if name not in settings.exclude]
    left_out = {name: "not an input" for name in frame if name not in (*inputs, target, TIME)}
    frame = frame.assign(**{TIME: frame[target]})
    return Measurements(frame, inputs, target, left_out, provenance=provenance)
