"""A run's training curves, settings, scores and figures, for TensorBoard."""

import struct
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import FileWriter, SummaryWriter

from mlperf_predict.analysis.run import Run

FOLDER = "tensorboard"  # inside a run's own
_FIGURES_SUFFIX = ".figures"
_CURVES = {
    "error/train": "train_error",
    "error/validation": "validation_error",
    "optimiser/damping": "damping",
    "optimiser/gradient_norm": "gradient_norm",
}


def log_training(run: Run, folder: Path) -> None:
    recipe = run.recipe
    settings = {"model": recipe.model, "method": recipe.method, "seed": recipe.seed, "device": recipe.device}
    options = {name: str(value) for name, value in recipe.options.items()}
    scores = {f"final/{name}": value for name, value in asdict(run.trial.scores).items() if value is not None}
    with SummaryWriter(str(folder / FOLDER)) as writer:
        for step in run.history:
            for tag, attribute in _CURVES.items():
                if (value := getattr(step, attribute)) is not None:
                    writer.add_scalar(tag, value, step.iteration)
        # Without a name of ".", the settings would show up as a second run.
        writer.add_hparams(options | settings, scores, run_name=".")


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
