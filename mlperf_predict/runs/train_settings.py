"""The settings of `train`, and the table and the recipe that they give. conf/train.yaml has the defaults."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from mlperf_predict.design.design import proportional_input
from mlperf_predict.design.scaling import as_set
from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.reading import load_measurements, load_peak_memory
from mlperf_predict.models.registry import OPTIONS, LevenbergMarquardt, find_method
from mlperf_predict.runs.parts import NOT_THE_MODELS, as_regions, with_all_inputs, without_links
from mlperf_predict.runs.recipe import Recipe
from mlperf_predict.table.call_paths import REGION
from mlperf_predict.table.measurements import TIME, Measurements
from mlperf_predict.table.names import match
from mlperf_predict.table.quantity import Quantity
from mlperf_predict.table.roles import guess_roles
from mlperf_predict.table.splits import SplitSettings
from mlperf_predict.table.units import bytes_in


@dataclass
class ModelSettings:
    name: str
    target: str | None = None
    inputs: list[str] = field(default_factory=list)
    terms: str | None = None
    architecture: dict[str, dict[str, Any]] = field(default_factory=dict)  # a method: its options


@dataclass
class MethodSettings:
    name: str
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(kw_only=True)
class TrainSettings:
    out: str | None = None
    seed: int
    device: str
    drop_outliers: bool
    scaling: str | None = None
    by: str | None = None
    regions: bool | None = None
    proportional: list[str] = field(default_factory=list)
    roles: dict[str, str | None] = field(default_factory=dict)
    data: ReadSettings
    split: SplitSettings
    model: ModelSettings
    method: MethodSettings
    optimizer: dict[str, Any] = field(default_factory=dict)

    def method_options(self, by: str | None) -> dict[str, Any]:
        """The model's architecture, overridden by the method's own options. Unused ones are refused."""
        method, given = self.method.name, _not_null(self.method.options)
        if unknown := min(self.model.architecture.keys() - OPTIONS.keys(), default=None):
            raise UserError(f"No method {unknown!r} has an architecture. {did_you_mean(unknown, OPTIONS)}")
        described = _not_null(self.model.architecture.get(method, {}))
        if by and method == "ensemble":
            if given:
                raise UserError(
                    f"method.options.{next(iter(given))} is not used, since each {by} gets a short law "
                    "and no neural network. Remove it, or add by=none."
                )
            described = {}
        options = _not_null({"terms": self.model.terms}) | described | given
        if self.optimizer not in ({}, {"name": "lm", **asdict(LevenbergMarquardt())}):
            if "optimizer" in options:
                raise UserError("The method's options name an optimizer too. Keep only optimizer=NAME.")
            options["optimizer"] = self.optimizer
        elif method == "mlp":
            options.setdefault("optimizer", self.optimizer or "lm")
        find_method(method, options)
        return options


def _not_null(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def prepare(settings: TrainSettings) -> tuple[Measurements, Recipe]:
    measurements = _grouped(_load(settings), settings.by)
    recipe = _recipe(settings, measurements)
    return without_links(measurements, recipe.roles), recipe


def peak_memory(settings: TrainSettings, measurements: Measurements) -> Measurements | None:
    """The same job history with its peak memory, in bytes, as the target. None for any other table."""
    if not (measurements.quantity.is_time and (memory := load_peak_memory(settings.data))):
        return None
    unit = bytes_in(memory.quantity.unit)
    finished, stopped = (
        table.assign(**{TIME: table[TIME] * unit}) if len(table) else table
        for table in (memory.frame, memory.lower_bounds)
    )
    memory = replace(memory, frame=finished, lower_bounds=stopped, quantity=Quantity("memory", "B"))
    return _grouped(memory, settings.by)


def _load(settings: TrainSettings) -> Measurements:
    data, model = settings.data, settings.model
    measurements = load_measurements(replace(data, target=data.target or model.target))
    if not data.inputs:  # a role makes an input of a column, whatever its name
        columns = measurements.frame.columns.difference([TIME, measurements.target, *data.exclude])
        named = [match(name, columns) for name in settings.roles.values() if name]
        measurements = _with_inputs(measurements, list(filter(None, named)))
    if data.inputs or not model.inputs or not set(model.inputs) <= {*measurements.inputs, *data.exclude}:
        return measurements
    others = {name: NOT_THE_MODELS + model.name for name in measurements.inputs if name not in model.inputs}
    inputs = [name for name in measurements.inputs if name not in others]
    return replace(measurements, inputs=inputs, left_out=measurements.left_out | others)


def _grouped(measurements: Measurements, asked: str | None) -> Measurements:
    """With the column for each of whose values there is to be a model as `by`, and as an input."""
    if asked is None:
        return measurements
    if asked.casefold() == REGION:
        measurements = as_regions(measurements) or measurements
    columns = measurements.frame.columns.drop(TIME)
    if (by := match(asked, columns)) is None:
        if asked.casefold() == "none":
            return replace(measurements, by=None)
        raise UserError(f"by={asked} is no column of the table. {did_you_mean(asked, columns)}")
    return replace(_with_inputs(measurements, [by]), by=by)


def _with_inputs(measurements: Measurements, names: list[str]) -> Measurements:
    left_out = {name: reason for name, reason in measurements.left_out.items() if name not in names}
    return replace(
        measurements, inputs=list(dict.fromkeys([*measurements.inputs, *names])), left_out=left_out
    )


def _recipe(settings: TrainSettings, measurements: Measurements) -> Recipe:
    whole = with_all_inputs(measurements)
    roles = guess_roles(whole.inputs, settings.roles)
    as_set(None, settings.scaling)  # a mistyped kind is refused before the training, and not after it
    proportional = [proportional_input(name, whole.frame[whole.inputs]) for name in settings.proportional]
    if measurements.quantity.per and roles.get("steps") in proportional:
        raise UserError(
            f"The target is already a time per {measurements.quantity.per}, so leave out proportional. "
            f"`advise at.{roles['steps']}=N` gives the time of a whole job."
        )
    if measurements.quantity.kind in ("rate", "memory") and roles.get("steps") in proportional:
        raise UserError(f"{measurements.target} does not grow with {roles['steps']}. Leave out proportional.")
    usual, reading = asdict(ReadSettings()), asdict(replace(settings.data, path=None))
    return Recipe(
        model=settings.model.name,
        method=settings.method.name,
        seed=settings.seed,
        device=settings.device,
        options=settings.method_options(measurements.by),
        roles=roles,
        split=settings.split,
        drop_outliers=settings.drop_outliers,
        scaling=settings.scaling,
        by=measurements.by,
        regions=settings.regions,
        proportional=proportional,
        reading={name: value for name, value in reading.items() if value != usual[name]},
    )
