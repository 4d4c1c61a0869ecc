"""`train`: from measurements to a run folder."""

import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mlperf_predict.atomic import write_atomically
from mlperf_predict.config import as_yaml
from mlperf_predict.io.reading import ReadSettings, load_measurements
from mlperf_predict.messages import progress, say, warn
from mlperf_predict.report.tables import coefficient_rows, score_rows, side_by_side
from mlperf_predict.report.tensorboard import TrainingLog
from mlperf_predict.report.terminal import show
from mlperf_predict.runs.folders import choose_folder, new_run_folder
from mlperf_predict.runs.recipe import Recipe
from mlperf_predict.runs.trained_run import TrainedRun
from mlperf_predict.runs.training import train
from mlperf_predict.table.checks import check_measurements
from mlperf_predict.table.measurements import Measurements
from mlperf_predict.table.roles import guess_roles
from mlperf_predict.table.splits import SplitSettings
from mlperf_predict.table.summary import describe

SETTINGS = "settings.yaml"


@dataclass
class ModelSettings:
    name: str = "auto"
    target: str | None = None
    inputs: list[str] = field(default_factory=list)
    terms: str | None = None


@dataclass
class MethodSettings:
    name: str = "ensemble"
    options: dict[str, Any] = field(default_factory=dict)


@dataclass
class Config:
    out: str | None = None
    seed: int = 0
    device: str = "cpu"
    drop_outliers: bool = False
    roles: dict[str, str | None] = field(default_factory=dict)
    data: ReadSettings = field(default_factory=ReadSettings)
    split: SplitSettings = field(default_factory=SplitSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    method: MethodSettings = field(default_factory=MethodSettings)


def run(config: Config) -> None:
    out = choose_folder(config.out, config.model.name)
    trained = make_run(config, out)
    column = score_rows(trained) | coefficient_rows(trained)
    show(side_by_side({trained.recipe.model: column}), "Errors on configurations that the model never saw")
    say_where(out)


def make_run(config: Config, out: Path) -> TrainedRun:
    with new_run_folder(out) as draft:
        measurements = _load(config.data, config.model)
        recipe = _recipe(config, measurements)
        _describe(measurements, recipe)
        measurements = _screen(measurements, config.drop_outliers)
        with progress(f"Training {recipe.method}") as advance, TrainingLog(draft) as log:
            trained = train(measurements, recipe, advance, log.add_step)
            log.add_result(trained)
        trained.save(draft)
        write_atomically(draft / SETTINGS, as_yaml(config))
    return trained


def say_where(out: Path) -> None:
    folder = shlex.quote(str(out))
    say(f"Saved in {out}", style="bold")
    say(f"  How far to trust it:  mlperf-predict evaluate run={folder}")
    say(f"  Training curves:      tensorboard --logdir {folder}")


def _load(data: ReadSettings, model: ModelSettings) -> Measurements:
    measurements = load_measurements(replace(data, target=data.target or model.target))
    if data.inputs or not model.inputs or not set(model.inputs) <= {*measurements.inputs, *data.exclude}:
        return measurements
    others = {
        name: f"no input of model={model.name}" for name in measurements.inputs if name not in model.inputs
    }
    inputs = [name for name in measurements.inputs if name not in others]
    return replace(measurements, inputs=inputs, left_out=measurements.left_out | others)


def _recipe(config: Config, measurements: Measurements) -> Recipe:
    terms = {"terms": config.model.terms} if config.model.terms else {}
    return Recipe(
        model=config.model.name,
        method=config.method.name,
        seed=config.seed,
        device=config.device,
        options=terms | config.method.options,
        roles=guess_roles(measurements.inputs, config.roles),
        split=config.split,
    )


def _describe(measurements: Measurements, recipe: Recipe) -> None:
    for line in describe(measurements):
        say(line)
    roles = ", ".join(f"{role}={column}" for role, column in recipe.roles.items())
    say(f"Roles: {roles or 'none recognised'}. To set one: roles.processors=COLUMN.")


def _screen(measurements: Measurements, drop_outliers: bool) -> Measurements:
    """Show the data checks, and drop the outliers only when asked to."""
    checks = check_measurements(measurements)
    for check, result in checks.summary.items():
        say(f"{check}: {result}.")
    for warning in checks.warnings:
        warn(warning)
    if not checks.outliers:
        return measurements
    if not drop_outliers:
        say("The outliers are kept; drop_outliers=true leaves them out.")
        return measurements
    frame = measurements.frame
    kept = frame.drop(frame.index[[outlier.row for outlier in checks.outliers]]).reset_index(drop=True)
    note = (
        f"Dropped as outliers, from training and testing alike: {len(checks.outliers)} of {len(frame)} runs."
    )
    say(note)
    return replace(measurements, frame=kept, notes=[*measurements.notes, note])
