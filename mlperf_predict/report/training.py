"""What `train` says: what it understood, how far to trust the model, and a first answer."""

import shlex
from pathlib import Path

import numpy as np

from mlperf_predict.design.design import Design
from mlperf_predict.messages import say, warn
from mlperf_predict.models.levels import at_present_level
from mlperf_predict.questions.curves import find_curves
from mlperf_predict.report.verdict import trust
from mlperf_predict.report.wording import amount, setting_of, shortened, target_name
from mlperf_predict.runs.application import Application
from mlperf_predict.runs.evaluation import ScaleOut
from mlperf_predict.runs.metrics import LEVEL
from mlperf_predict.runs.trained_run import TrainedRun
from mlperf_predict.table.checks import DataChecks, check_measurements

_STEPS_BEYOND = (2, 4)  # times the largest measured scale


def _understood(design: Design) -> list[str]:
    """What was worked out from the table, each with the setting that changes it."""
    lines = []
    if roles := ", ".join(f"{role}={name}" for role, name in design.roles.items() if role != name):
        lines.append(f"Roles: {roles}. To change one, give roles.ROLE=COLUMN.")
    if design.scaling:
        lines.append(design.scaling.note)
    if design.by:
        total = ", and their sum is the whole run" if design.regions and design.adds_up else ""
        lines.append(
            f"Each {design.by} has a model of its own ({len(design[design.by].categories):,}){total}."
        )
    if design.machine:
        lines.append(f"The machines are told apart by {', '.join(design.machine)}.")
    if design.proportional:
        lines.append(f"The target is taken to grow in proportion to {' and '.join(design.proportional)}.")
    numbers = (name for name in design.constants if design[name].is_number)
    if fixed := [name for name in numbers if name not in (*design.proportional, *design.resources)]:
        lines.append(
            f"{', '.join(fixed)} never varied, and cannot be changed in a prediction. "
            f"If the target grows in proportion to {fixed[0]}, give proportional=[{fixed[0]}]."
        )
    # Counts such as nodes and ranks are expected to move together, and so is all that describes a machine.
    expected = {*design.resources, *design.machine, design.roles.get("cores_per_node")}
    return lines + [
        f"{' and '.join(names)} moved together. To tell their effects apart, vary one of them by itself."
        for names in design.confounded()
        if not expected.issuperset(design.dependent.keys() & set(names) or names)
    ]


def warn_of_the_data(run: TrainedRun) -> DataChecks:
    if (groups := run.predictor.groups) and run.design.axis and (flat := groups.without_trend(run.design)):
        warn(
            f"These have too few measured scales for a trend, and are predicted to stay as they are: "
            f"{shortened(', '.join(flat), 100)}. Measure them at three scales or more."
        )
    checks = check_measurements(at_present_level(run.measurements))
    for warning in checks.warnings:
        warn(warning)
    if checks.outliers and run.recipe.drop_outliers:
        say("The model did not learn from the outliers, but was tested on them.")
    elif checks.outliers:
        say("To leave the outliers out of training, give drop_outliers=true.")
    return checks


def say_summary(run: TrainedRun, scale_out: ScaleOut | None) -> None:
    for line in _understood(run.design):
        say(line)
    say(trust(run, scale_out, warn_of_the_data(run).clock_tick), style="bold")
    for line in _beyond_the_data(run):
        say(line)


def say_where(folder: Path) -> None:
    say(f"Saved in {folder}. For the full report: mlperf-predict evaluate run={shlex.quote(str(folder))}")


def _beyond_the_data(run: TrainedRun) -> list[str]:
    """On the curve that the report shows first."""
    curves = next((views[0] for views in find_curves(Application.of([run]))), None)
    if curves is None or curves.is_per_node or curves.measured_values[-1] <= 0:
        return []
    if not (lines := curves.trace([curves.main], curves.measured_values[-1] * np.array(_STEPS_BEYOND))):
        return []
    held = f" with {shortened(setting_of(run, curves.main), 200)}" if curves.main else ""
    kind = "" if run.provenance.kind == "measured" else f" from {run.provenance.kind} runs"
    said = [f"Predicted {target_name(run)}{kind}{held}:"]
    points = lines.points[[curves.axis, *lines.moving[:1]]]
    bands = lines.target[["predicted", "low", "high"]].to_numpy()
    for point, figures in zip(points.to_dict("records"), bands, strict=True):
        value, low, high = (amount(run, figure) for figure in figures)
        said.append(f"  {setting_of(run, point)}: {value} ({LEVEL:.0%} interval: {low} to {high})")
    return said
