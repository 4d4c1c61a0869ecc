"""How far a run can be trusted."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.messages import Advance
from mlperf_predict.models.registry import find_method
from mlperf_predict.runs.metrics import Trial
from mlperf_predict.runs.recipe import Recipe
from mlperf_predict.runs.trained_run import TrainedRun, read_table, write_table
from mlperf_predict.runs.training import hold_out
from mlperf_predict.table.checks import DataChecks, check_measurements
from mlperf_predict.table.names import match
from mlperf_predict.table.splits import RUNS_ON_A_NEW_MACHINE, Fold, split_at_scale, split_by_machine

FORMAT_VERSION = 1  # of metrics.json
MOST_MACHINES = 12  # each takes a fit
MOST_GROUPS_COMPARED = 50  # a baseline fits them one at a time
SCALE_ROLES = ("processors", "nodes", "message_bytes", "threads")  # what people most often ask beyond


@dataclass(frozen=True)
class ScaleOut:
    """The run's method, trained where `axis` is at most `cut` and tested beyond."""

    axis: str
    cut: float
    reach: float  # the largest value tested
    trial: Trial


@dataclass(frozen=True)
class NewMachine:
    """The run's method on each value of `column` in turn, knowing only three configurations of it."""

    column: str
    trials: dict[str, Trial]

    @property
    def trial(self) -> Trial:
        """All the machines together."""
        trials = list(self.trials.values())
        lines = [trial.predictions.assign(fold=fold) for fold, trial in enumerate(trials)]
        return Trial(trials[0].method, pd.concat(lines, ignore_index=True))


@dataclass(frozen=True)
class Evaluation:
    trial: Trial  # the run's own: `trial.scores` has Table 2 and the intervals' coverage
    baselines: list[Trial]  # other methods on the same split
    scale_out: ScaleOut | None  # None if the table is too small for it
    skipped: dict[str, str]  # a baseline, or "scale-out": why it could not be done
    checks: DataChecks  # with the repetition noise
    kind: str  # measured, emulated or simulated
    new_machine: NewMachine | None = None  # only if asked for

    def record(self) -> dict[str, Any]:
        """The content of metrics.json."""
        scale_out = self.scale_out and (
            {"axis": self.scale_out.axis, "cut": self.scale_out.cut, "reach": self.scale_out.reach}
            | asdict(self.scale_out.trial.scores)
        )
        new_machine = self.new_machine and (
            {"column": self.new_machine.column}
            | asdict(self.new_machine.trial.scores)
            | {"machines": {name: asdict(trial.scores) for name, trial in self.new_machine.trials.items()}}
        )
        return {
            "format_version": FORMAT_VERSION,
            "method": self.trial.method,
            "kind": self.kind,
            **asdict(self.trial.scores),
            "noise_percent": self.checks.noise_percent,
            "baselines": {baseline.method: asdict(baseline.scores) for baseline in self.baselines},
            "scale_out": scale_out,
            "new_machine": new_machine,
            "skipped": self.skipped,
            "checks": asdict(self.checks),
        }


def evaluate(
    run: TrainedRun,
    baselines: Sequence[str] | None = None,
    axis: str | None = None,
    cache: Path | None = None,
    advance: Advance = lambda done, total: None,
    machine: str | None = None,
) -> Evaluation:
    """Try the baselines on the run's split, and its method at a larger scale. `cache` keeps those fits."""
    terms = {name: value for name, value in run.recipe.options.items() if name == "terms"}
    if baselines is None:
        baselines = _usual_baselines(run)
    methods = [method for method in dict.fromkeys(baselines) if method != run.recipe.method]
    for method in methods:
        find_method(method, terms)
    axes = [name for name in _axes(run, axis) if name != run.recipe.by]
    new_machine = None if machine is None else _new_machine(run, machine, axes, cache, advance)

    trials, scale_out, skipped = [], None, {}
    for done, method in enumerate(methods):
        advance(done, len(methods) + 1)
        try:
            recipe = replace(run.recipe, method=method, options=terms)
            trials.append(_trial(run, recipe, run.trial.folds, cache and cache / f"{method}.parquet"))
        except UserError as error:
            skipped[method] = str(error)
    advance(len(methods), len(methods) + 1)
    try:
        scale_out = _scale_out(run, axes, cache)
    except UserError as error:
        skipped["scale-out"] = str(error)
    checks = check_measurements(run.measurements)
    return Evaluation(run.trial, trials, scale_out, skipped, checks, run.provenance.kind, new_machine)


def _usual_baselines(run: TrainedRun) -> list[str]:
    if run.recipe.options.get("terms") == "network":
        return ["linear", "log", "piecewise", "product"]
    if run.recipe.by and run.configurations[run.recipe.by].nunique() > MOST_GROUPS_COMPARED:
        return []
    roles = ("processors", "nodes", "ppn", "threads")
    counts = run.configurations[[run.roles[role] for role in roles if role in run.roles]]
    scales = (counts.nunique() > 1).any() and run.measurements.quantity.kind != "rate"
    return ["linear", "log", *(["ernest"] if scales else [])]


def _axes(run: TrainedRun, asked: str | None) -> list[str]:
    """The inputs to scale out along, best first."""
    numbers = run.configurations[run.measurements.inputs].select_dtypes("number")
    if asked is not None:
        if asked not in numbers:
            raise UserError(f"axis={asked} is no numeric input of this run. {did_you_mean(asked, numbers)}")
        return [asked]
    by_role = [run.roles[role] for role in SCALE_ROLES if run.roles.get(role) in numbers]
    chosen = [name for name in numbers if name not in run.provenance.derived]
    return by_role + sorted(chosen, key=lambda name: -_decades(numbers[name]))


def _decades(values: pd.Series) -> float:
    positive = values[values > 0]
    return float(np.log10(positive.max() / positive.min())) if len(positive) else 0.0


def _scale_out(run: TrainedRun, axes: list[str], cache: Path | None) -> ScaleOut:
    inputs = run.configurations[run.measurements.inputs]
    for axis in axes:
        if fold := split_at_scale(inputs, axis):
            file = cache and cache / f"scale-out-{run.measurements.inputs.index(axis)}.parquet"
            cut, reach = (float(inputs[axis].iloc[rows].max()) for rows in (fold.train, fold.test))
            return ScaleOut(axis, cut, reach, _trial(run, run.recipe, [fold], file))
    raise UserError("It needs a numeric input with at least three values. Measure at more sizes.")


def _new_machine(
    run: TrainedRun, asked: str, axes: list[str], cache: Path | None, advance: Advance
) -> NewMachine:
    inputs = run.configurations[run.measurements.inputs]
    categories = list(inputs.select_dtypes(exclude="number"))
    if (column := match(asked, categories)) is None:
        for name in (name for name in categories if (inputs[name] == asked).any()):
            raise UserError(
                f"machine= names a column, as in machine={name}. For one value: at.{name}={asked}"
            )
        remedy = did_you_mean(asked, categories) if categories else "It has none: leave machine= out."
        raise UserError(f"machine={asked} is no category among this run's inputs. {remedy}")
    axis = axes[0] if axes else None
    labels = inputs[column].value_counts().index[:MOST_MACHINES]
    trials = {}
    for number, label in enumerate(labels):
        advance(number, len(labels))
        if len(labels) > 1 and (fold := split_by_machine(inputs, column, label, axis, run.recipe.seed)):
            key = "-".join(str(place) for place in inputs.columns.get_indexer([column, axis]))
            file = cache and cache / f"machine-{key}-{number}.parquet"
            trials[str(label)] = _trial(run, run.recipe, [fold], file)
    if not trials:
        raise UserError(
            f"machine={asked} needs two values or more, one with over {RUNS_ON_A_NEW_MACHINE} "
            "configurations. Measure more, or leave machine= out."
        )
    return NewMachine(column, trials)


def _trial(run: TrainedRun, recipe: Recipe, folds: list[Fold], file: Path | None) -> Trial:
    if file and file.exists():
        try:
            return Trial(recipe.method, read_table(file))
        except UserError:
            file.unlink()  # only a cache
    # A run may be judged on a machine without the device that trained it.
    trial, _ = hold_out(run.measurements, replace(recipe, device="cpu"), folds)
    if file:
        write_table(file, trial.predictions)
    return trial
