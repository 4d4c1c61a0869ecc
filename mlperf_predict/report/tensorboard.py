"""A run's training curves, settings, scores and figures, for TensorBoard.

Events are written by the calling thread, so that a full disk is an ordinary error.
"""

import struct
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from mlperf_predict.errors import UserError
from mlperf_predict.models.method import TrainingStep
from mlperf_predict.runs.trained_run import TrainedRun

FOLDER = "tensorboard"  # inside a run's own
_FIGURES_SUFFIX = ".figures"
_CURVES = {
    "error/train": "train_error",
    "error/validation": "validation_error",
    "optimiser/damping": "damping",
    "optimiser/gradient_norm": "gradient_norm",
}


class _EventFile:
    def __init__(self, folder: Path, suffix: str = "") -> None:
        self._path = folder / FOLDER / f"events.out.tfevents.{time.time():.0f}{suffix}"
        self._path.parent.mkdir(exist_ok=True)
        self._records = RecordWriter(self._path.open("wb", buffering=0))
        self._write(file_version="brain.Event:2")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._records.close()

    def add(self, values: list[Any], step: int = 0) -> None:
        self._write(summary=Summary(value=values), step=step)

    def _write(self, **fields: Any) -> None:
        try:
            self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
        except OSError as error:
            raise UserError(
                f"Cannot write {self._path}: {error.strerror}. Free space or choose another path."
            ) from error


class TrainingLog(_EventFile):
    """The events of one training, written while it goes on."""

    def add_step(self, step: TrainingStep) -> None:
        self.add(_scalars({tag: getattr(step, name) for tag, name in _CURVES.items()}), step.iteration)

    def add_result(self, run: TrainedRun) -> None:
        settings = {name: getattr(run.recipe, name) for name in ("model", "method", "seed", "device")}
        options = {name: str(value) for name, value in run.recipe.options.items()}
        self.add(hparams_pb(options | settings).value)
        self.add(_scalars({f"final/{name}": value for name, value in asdict(run.trial.scores).items()}))


def log_figures(pngs: Mapping[str, bytes], folder: Path) -> None:
    """They have an event file of their own, so that they replace those of an earlier evaluation."""
    for earlier in (folder / FOLDER).glob(f"*{_FIGURES_SUFFIX}"):
        earlier.unlink(missing_ok=True)
    with _EventFile(folder, _FIGURES_SUFFIX) as events:
        for name, png in pngs.items():
            width, height = struct.unpack(">II", png[16:24])
            image = Summary.Image(height=height, width=width, colorspace=4, encoded_image_string=png)
            events.add([Summary.Value(tag=f"figures/{name}", image=image)])


def _scalars(values: Mapping[str, float | None]) -> list[Any]:
    return [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items() if value is not None]
