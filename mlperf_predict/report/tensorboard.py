"""A run's training curves, settings and scores, for TensorBoard."""

from dataclasses import asdict
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from mlperf_predict.analysis.run import Run

FOLDER = "tensorboard"  # inside a run's own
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
