"""From the settings of `train` to a table and a recipe, saying what was taken and what looks amiss."""

from dataclasses import replace

from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.reading import load_measurements
from mlperf_predict.messages import say, warn
from mlperf_predict.runs.recipe import Recipe
from mlperf_predict.runs.train_settings import ModelSettings, TrainSettings
from mlperf_predict.table.checks import check_measurements
from mlperf_predict.table.measurements import Measurements
from mlperf_predict.table.roles import guess_roles
from mlperf_predict.table.summary import describe


def prepare(settings: TrainSettings) -> tuple[Measurements, Recipe]:
    measurements = _load(settings.data, settings.model)
    for line in describe(measurements):
        say(line)
    recipe = _recipe(settings, measurements)
    _show_checks(measurements, recipe)
    return measurements, recipe


def _load(data: ReadSettings, model: ModelSettings) -> Measurements:
    measurements = load_measurements(replace(data, target=data.target or model.target))
    if data.inputs or not model.inputs or not set(model.inputs) <= {*measurements.inputs, *data.exclude}:
        return measurements
    others = {
        name: f"no input of model={model.name}" for name in measurements.inputs if name not in model.inputs
    }
    inputs = [name for name in measurements.inputs if name not in others]
    return replace(measurements, inputs=inputs, left_out=measurements.left_out | others)


def _recipe(settings: TrainSettings, measurements: Measurements) -> Recipe:
    roles = guess_roles(measurements.inputs, settings.roles)
    listed = ", ".join(f"{role}={column}" for role, column in roles.items())
    say(f"Roles: {listed or 'none recognised'}. To set one: roles.processors=COLUMN.")
    terms = {"terms": settings.model.terms} if settings.model.terms else {}
    return Recipe(
        model=settings.model.name,
        method=settings.method.name,
        seed=settings.seed,
        device=settings.device,
        options=terms | settings.method.options,
        roles=roles,
        split=settings.split,
        drop_outliers=settings.drop_outliers,
    )


def _show_checks(measurements: Measurements, recipe: Recipe) -> None:
    checks = check_measurements(measurements)
    for check, result in checks.summary.items():
        say(f"{check}: {result}.")
    for warning in checks.warnings:
        warn(warning)
    if checks.outliers and recipe.drop_outliers:
        say("The model does not learn from the outliers. It is still tested on them.")
    elif checks.outliers:
        say("The outliers are kept; drop_outliers=true leaves them out of training.")
    if stopped := len(measurements.lower_bounds):
        say(f"Runs that timed out: {stopped:,}. They count as lower bounds, in the fit and in the intervals.")
