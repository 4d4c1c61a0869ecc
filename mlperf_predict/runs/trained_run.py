"""A trained model with all that is needed to judge it, and the folder that holds them."""

import io
import json
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import pandas as pd

from mlperf_predict.atomic import write_atomically
from mlperf_predict.design.design import Design
from mlperf_predict.errors import UserError
from mlperf_predict.models.levels import at_present_level
from mlperf_predict.models.method import TrainingStep
from mlperf_predict.models.model import Model
from mlperf_predict.models.storage import (
    FORMAT_VERSION,
    MODEL_FILE,
    from_state,
    read_model,
    to_state,
    write_state,
)
from mlperf_predict.runs.metrics import Trial
from mlperf_predict.runs.recipe import Recipe
from mlperf_predict.table.measurements import TIME, Measurements
from mlperf_predict.table.provenance import Provenance
from mlperf_predict.table.quantity import Quantity
from mlperf_predict.table.splits import SplitSettings

RECORD = "run.json"
PREDICTIONS = "predictions.parquet"
WHOLE = "whole.safetensors"
_TABLES = {
    "frame": "measurements.parquet",
    "lower_bounds": "lower_bounds.parquet",
    "failed": "failed.parquet",
    "oversubscribed": "oversubscribed.parquet",
}


@dataclass(frozen=True)
class Record:
    """A run's `run.json`, which is enough to tell what it is and when it was made."""

    format_version: int
    created: str
    recipe: Recipe
    measurements: dict[str, Any]  # all but the tables
    history: list[TrainingStep]
    parts: list[str] | None = None
    files: dict[str, str] = field(default_factory=dict)  # name: SHA-256
    sha256: str | None = None  # of the other keys

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / RECORD
        if not path.is_file():
            raise UserError(f"There is no run in {folder}. Give run= the folder that `train` printed.")
        try:
            record = json.loads(path.read_bytes())
            if record["format_version"] <= FORMAT_VERSION:
                if "sha256" in record and record["sha256"] != _checksum(record):
                    raise ValueError("its content does not match its checksum")
                return from_state(cls, record)
        except (ValueError, KeyError, TypeError) as error:
            raise _damaged(path, error) from error
        raise UserError(f"{path} was written by a newer mlperf-predict. Upgrade to read it.")


@dataclass(frozen=True)
class TrainedRun:
    recipe: Recipe
    measurements: Measurements
    predictor: Model  # has learnt from every row
    trial: Trial  # of the scored model, which never saw its test rows
    history: list[TrainingStep]  # of the scored model; of its first fold under cross-validation
    created: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="microseconds"))
    folder: Path | None = None  # where it is kept
    parts: dict[str, Model] = field(default_factory=dict)  # see parts.py
    whole: Design | None = None  # of the total, if the target is a part of one

    def __post_init__(self) -> None:
        """Runs and their reports are handed on."""
        object.__setattr__(self, "measurements", self.measurements.shareable())

    @cached_property
    def configurations(self) -> pd.DataFrame:
        """The inputs and the median `time` at the present level; `trial` numbers its rows."""
        return at_present_level(self.measurements).configurations()

    @property
    def name(self) -> str:
        return self.folder.resolve().name if self.folder else self.recipe.model

    @property
    def has_measurements(self) -> bool:
        return not self.trial.predictions.empty

    @property
    def design(self) -> Design:
        return self.predictor.design

    @property
    def roles(self) -> dict[str, str]:
        return self.design.roles

    @property
    def provenance(self) -> Provenance:
        return self.measurements.provenance

    def save(self, folder: Path) -> None:
        self.predictor.save(folder / MODEL_FILE)
        for part, model in self.parts.items():
            model.save(folder / f"{part}.safetensors")
        if self.whole:
            write_state(folder / WHOLE, to_state(self.whole))
        for name, file in _TABLES.items():
            if len(table := getattr(self.measurements, name)):
                write_table(folder / file, table)
        write_table(folder / PREDICTIONS, self.trial.predictions)
        described = {name: value for name, value in vars(self.measurements).items() if name not in _TABLES}
        saved = sorted(path for path in folder.iterdir() if path.suffix in (".safetensors", ".parquet"))
        record = Record(
            FORMAT_VERSION,
            self.created,
            self.recipe,
            described,
            self.history,
            list(self.parts),
            {path.name: _digest(path) for path in saved},
        )
        state = to_state(record)
        write_atomically(folder / RECORD, json.dumps(state | {"sha256": _checksum(state)}, indent=1) + "\n")

    @classmethod
    def load(cls, folder: Path | str) -> "TrainedRun":
        folder = Path(folder)
        record = Record.read(folder)
        for name, digest in record.files.items():
            if not (folder / name).is_file() or _digest(folder / name) != digest:
                raise UserError(
                    f"{folder / name} is missing, damaged or from another run. "
                    "Restore it from a copy, or train again."
                )
        tables = {
            name: read_table(folder / file)
            for name, file in _TABLES.items()
            if name == "frame" or (folder / file).exists()
        }
        predictor, trial = Model.load(folder), Trial(record.recipe.method, read_table(folder / PREDICTIONS))
        parts = {part: Model.load(folder / f"{part}.safetensors") for part in record.parts or []}
        whole = read_model(folder / WHOLE, Design) if WHOLE in record.files else None
        try:
            measurements = replace(from_state(Measurements, record.measurements | {"frame": {}}), **tables)
            if missing := {*measurements.inputs, record.recipe.by or TIME} - set(measurements.frame):
                raise ValueError(f"its table has no column {min(missing)!r}")
            run = cls(record.recipe, measurements, predictor, trial, record.history, record.created, folder)
            run = replace(run, parts=parts, whole=whole)
            if record.format_version < FORMAT_VERSION:
                from mlperf_predict.upgrade.runs import upgrade_run

                return upgrade_run(run)
        except (ValueError, KeyError) as error:
            raise _damaged(folder / RECORD, error) from error
        return run

    @classmethod
    def of_model(cls, file: Path) -> Self:
        """Enough of a run to predict with."""
        model = Model.load(file)
        design, trial = model.design, Trial(model.method, pd.DataFrame())
        measurements = Measurements(
            design.examples.assign(**{TIME: float("nan")}),
            design.names,
            target="The model's target",
            provenance=Provenance(derived=design.derived),
            quantity=Quantity("other", ""),
        )
        recipe = Recipe("auto", model.method, model.seed, "cpu", SplitSettings(validation=0), by=design.by)
        return cls(recipe, measurements, model, trial, [])


def write_table(path: Path, frame: pd.DataFrame) -> None:
    mixed = {name: "string" for name, dtype in frame.dtypes.items() if pd.api.types.is_object_dtype(dtype)}
    write_atomically(path, frame.astype(mixed).to_parquet(index=False, write_page_checksum=True))


def read_table(path: Path) -> pd.DataFrame:
    try:
        return pd.read_parquet(io.BytesIO(path.read_bytes()), page_checksum_verification=True)
    except (OSError, ValueError, KeyError, TypeError, NotImplementedError) as error:
        raise _damaged(path, error) from error


def _checksum(record: dict[str, Any]) -> str:
    return sha256(json.dumps(record | {"sha256": None}).encode()).hexdigest()


def _digest(path: Path) -> str:
    return sha256(path.read_bytes()).hexdigest()


def _damaged(path: Path, error: Exception) -> UserError:
    return UserError(f"{path} is damaged ({error}). Restore it from a copy, or train again.")
