"""A trained model with all that is needed to judge it, and the folder that holds them."""

import io
import json
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from mlperf_predict.atomic import write_atomically
from mlperf_predict.errors import UserError
from mlperf_predict.models.method import TrainingStep
from mlperf_predict.models.model import Model
from mlperf_predict.runs.metrics import Trial
from mlperf_predict.runs.recipe import Recipe
from mlperf_predict.table.measurements import Measurements, SkippedRow
from mlperf_predict.table.provenance import Provenance
from mlperf_predict.table.quantity import Quantity
from mlperf_predict.table.splits import SplitSettings

FORMAT_VERSION = 2
RECORD = "run.json"
MODEL = "model.safetensors"
MEASUREMENTS = "measurements.parquet"
LOWER_BOUNDS = "lower_bounds.parquet"
PREDICTIONS = "predictions.parquet"


@dataclass(frozen=True)
class TrainedRun:
    recipe: Recipe
    measurements: Measurements
    predictor: Model  # has learnt from every row
    trial: Trial  # of the scored model, which never saw its test rows
    history: list[TrainingStep]  # of the scored model; of its first fold under cross-validation
    created: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="microseconds"))
    folder: Path = Path()  # where it was loaded from

    @cached_property
    def configurations(self) -> pd.DataFrame:
        """The inputs and the median `time`; `trial` numbers its rows."""
        return self.measurements.configurations()

    @property
    def roles(self) -> dict[str, str]:
        return self.recipe.roles

    @property
    def provenance(self) -> Provenance:
        return self.measurements.provenance

    def save(self, folder: Path) -> None:
        described = asdict(replace(self.measurements, frame=None, lower_bounds=None))
        del described["frame"], described["lower_bounds"]
        record = {
            "format_version": FORMAT_VERSION,
            "created": self.created,
            "recipe": asdict(self.recipe),
            "measurements": described,
            "history": [asdict(step) for step in self.history],
        }
        self.predictor.save(folder / MODEL)
        write_table(folder / MEASUREMENTS, self.measurements.frame)
        if len(self.measurements.lower_bounds):
            write_table(folder / LOWER_BOUNDS, self.measurements.lower_bounds)
        write_table(folder / PREDICTIONS, self.trial.predictions)
        write_atomically(folder / RECORD, json.dumps(record, indent=1) + "\n")

    @classmethod
    def load(cls, folder: Path | str) -> Self:
        folder = Path(folder)
        record = read_record(folder)
        predictor = Model.load(folder / MODEL)
        frame, predictions = read_table(folder / MEASUREMENTS), read_table(folder / PREDICTIONS)
        try:
            recipe = Recipe(**record["recipe"] | {"split": SplitSettings(**record["recipe"]["split"])})
            history = [TrainingStep(**step) for step in record["history"]]
            measurements = _measurements(frame, **record["measurements"])
        except (KeyError, TypeError) as error:
            raise _damaged(folder / RECORD, error) from error
        if (folder / LOWER_BOUNDS).exists():
            measurements = replace(measurements, lower_bounds=read_table(folder / LOWER_BOUNDS))
        trial = Trial(recipe.method, predictions)
        return cls(recipe, measurements, predictor, trial, history, record["created"], folder)


def read_record(folder: Path) -> dict[str, Any]:
    """A run's `run.json`, which is enough to tell what it is and when it was made."""
    path = folder / RECORD
    if not path.is_file():
        raise UserError(f"There is no run in {folder}. Give run= the folder that `train` printed.")
    try:
        record = dict(json.loads(path.read_bytes()))
        newer = record["format_version"] > FORMAT_VERSION
        if not newer and not (
            isinstance(record["created"], str) and isinstance(record["recipe"]["model"], str)
        ):
            raise TypeError("no date or model")
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(path, error) from error
    if newer:
        raise UserError(f"{path} was written by a newer mlperf-predict. Upgrade to read it.")
    return record


def write_table(path: Path, frame: pd.DataFrame) -> None:
    mixed = {name: "string" for name, dtype in frame.dtypes.items() if pd.api.types.is_object_dtype(dtype)}
    write_atomically(path, frame.astype(mixed).to_parquet(index=False, write_page_checksum=True))


def read_table(path: Path) -> pd.DataFrame:
    try:
        return pd.read_parquet(io.BytesIO(path.read_bytes()), page_checksum_verification=True)
    except (OSError, ValueError, KeyError, TypeError, NotImplementedError) as error:
        raise _damaged(path, error) from error


def _measurements(
    frame: pd.DataFrame, skipped: list[dict[str, Any]], provenance: dict[str, Any], **rest: Any
) -> Measurements:
    rows = [SkippedRow(**row) for row in skipped]
    rest["quantity"] = Quantity(**rest.get("quantity", {}))
    return Measurements(frame, skipped=rows, provenance=Provenance(**provenance), **rest)


def _damaged(path: Path, error: Exception) -> UserError:
    return UserError(f"{path} is damaged ({error}). Restore it from a copy, or train again.")
