"""A run's training curves, settings, scores and figures, for TensorBoard."""

import struct
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import FileWriter, SummaryWriter

from mlperf_predict.models.method import TrainingStep
from mlperf_predict.runs.trained_run import TrainedRun

FOLDER = "tensorboard"  # inside a run's own
_FLUSH_SECONDS = 1
_FIGURES_SUFFIX = ".figures"
_CURVES = {
    "error/train": "train_error",
    "error/validation": "validation_error",
    "optimiser/damping": "damping",
    "optimiser/gradient_norm": "gradient_norm",
}


class TrainingLog(SummaryWriter):
    """The events of one training, written while it goes on."""

    def __init__(self, folder: Path) -> None:
        super().__init__(str(folder / FOLDER), flush_secs=_FLUSH_SECONDS)

    def add_step(self, step: TrainingStep) -> None:
        for tag, attribute in _CURVES.items():
            if (value := getattr(step, attribute)) is not None:
                self.add_scalar(tag, value, step.iteration)

    def add_result(self, run: TrainedRun) -> None:
        recipe, scores = run.recipe, asdict(run.trial.scores)
        settings = {name: getattr(recipe, name) for name in ("model", "method", "seed", "device")}
        options = {name: str(value) for name, value in recipe.options.items()}
        final = {f"final/{name}": value for name, value in scores.items() if value is not None}
        # Without a name of ".", the settings would show up as a second run.
        self.add_hparams(options | settings, final, run_name=".")


def log_figures(pngs: Mapping[str, bytes], folder: Path) -> None:
    """They have an event file of their own, so that they replace those of an earlier evaluation."""
    for earlier in (folder / FOLDER).glob(f"*{_FIGURES_SUFFIX}"):
        earlier.unlink(missing_ok=True)
    writer = FileWriter(str(folder / FOLDER), filename_suffix=_FIGURES_SUFFIX)
    for name, png in pngs.items():
        width, height = struct.unpack(">II", png[16:24])
        image = Summary.Image(height=height, width=width, colorspace=4, encoded_image_string=png)
        writer.add_summary(Summary(value=[Summary.Value(tag=f"figures/{name}", image=image)]), 0)
    writer.close()
