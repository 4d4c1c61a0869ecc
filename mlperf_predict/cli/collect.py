"""`collect`: measure a program over a study's points."""

import json
import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.io.reading import ReadSettings, read_points
from mlperf_predict.measure.campaign import Campaign, Tally
from mlperf_predict.measure.design import design
from mlperf_predict.measure.launchers.launcher import Launcher
from mlperf_predict.measure.launchers.registry import make_launcher
from mlperf_predict.measure.study import Study
from mlperf_predict.measure.study_file import read_study_file, read_workload
from mlperf_predict.measure.trust import timing_warnings
from mlperf_predict.messages import progress, say, warn

_FAILURES_SHOWN = 3


@dataclass
class Config:
    launcher: dict[str, Any] = field(default_factory=dict)
    study: str | None = None
    workload: str | None = None
    out: str | None = None
    points: str | None = None
    dry_run: bool = False
    extend: bool = False
    budget: float | None = None
    goal: float | None = None
    region: dict[str, Any] = field(default_factory=dict)
    command: str | None = None
    space: dict[str, Any] = field(default_factory=dict)
    sample: int | None = None
    seed: int | None = None
    warmup: int | None = None
    repetitions: int | None = None
    timeout: float | None = None


def run(config: Config) -> None:
    study = Study.parse(_study_keys(config))
    if not config.out and not config.dry_run:
        raise UserError("Name the table to write: add out=runs.csv.")
    settings = dict(config.launcher)
    launcher = make_launcher(settings.pop("name", "local"), settings)
    campaign = Campaign(
        study,
        launcher,
        Path(config.out or "runs.csv").expanduser(),
        directory=_directory(config, study),
        command=_command_line(config, launcher),
        extend=config.extend,
    )
    if config.budget is not None or config.goal is not None or config.region:
        measure = _adaptive(config, campaign)
    else:
        points = _given_points(config.points, study) if config.points else design(study)
        if config.dry_run:
            if config.out:
                campaign.load()
            _list_commands(campaign, points)
            return
        measure = partial(_measure, campaign, points)
    with campaign.opened():
        for doubt in campaign.doubts:
            warn(doubt)
        try:
            measure()
        except KeyboardInterrupt:
            say(f"\n{campaign.journal.table} holds every finished run. The same command goes on from here.")
            if note := campaign.launcher.left_running():
                say(note)
            raise
        _conclude(campaign)


def _adaptive(config: Config, campaign: Campaign) -> Callable[[], None]:
    if config.points or config.dry_run:
        raise UserError("With budget= or goal=, points are chosen on the way: drop points= and dry_run=.")
    from mlperf_predict.cli.collect_loop import plan_loop, run_loop  # only this way of collecting needs torch

    return partial(run_loop, campaign, plan_loop(campaign.study, config.budget, config.goal, config.region))


def _given_points(path: str, study: Study) -> pd.DataFrame:
    axes = pd.DataFrame({axis: pd.Series(values) for axis, values in study.space.items()}).ffill()
    return read_points(ReadSettings(path=path), like=axes)


def _overrides(config: Config) -> dict[str, Any]:
    names = ("command", "sample", "seed", "warmup", "repetitions", "timeout")
    return {name: getattr(config, name) for name in names if getattr(config, name) is not None}


def _study_keys(config: Config) -> dict[str, Any]:
    if config.study and config.workload:
        raise UserError("Give either study= or workload=, not both.")
    if config.study:
        keys = read_study_file(Path(config.study).expanduser())
    elif config.workload:
        keys = read_workload(config.workload, config.launcher.get("name", "local"))
    elif config.command:
        keys = {}
    else:
        raise UserError("Say what to measure: study=study.yaml for your program, or workload=monte_carlo.")
    if config.space and isinstance(space := keys.get("space") or {}, dict):
        for axis in config.space:
            if space and axis not in space:
                raise UserError(f"The study has no axis {axis!r}. {did_you_mean(axis, space)}")
        keys["space"] = space | config.space
    return keys | _overrides(config)


def _directory(config: Config, study: Study) -> Path | None:
    """The current folder, unless the files that the command names are only beside the study."""
    if not config.study:
        return None
    beside = Path(config.study).expanduser().absolute().parent
    words = [word for word in study.command if not os.path.isabs(word)]  # noqa: PTH117
    here, there = (any(os.path.isfile(folder / word) for word in words) for folder in (Path(), beside))  # noqa: PTH113
    return beside if there and not here else None


def _command_line(config: Config, launcher: Launcher) -> str:
    """For the table's record, without the folders of whoever ran it."""
    files = {"study": config.study, "points": config.points, "out": config.out}
    settings = {
        "workload": config.workload,
        "launcher": launcher.name,
        **{f"launcher.{name}": value for name, value in launcher.conditions.items()},
        **{
            f"space.{axis}": json.dumps(values, separators=(",", ":"))
            for axis, values in config.space.items()
        },
        **_overrides(config),
        "budget": config.budget,
        "goal": config.goal,
        **{key: Path(path).name for key, path in files.items() if path},
    }
    words = [f"{key}={value}" for key, value in settings.items() if value is not None]
    return shlex.join(["mlperf-predict", "collect", *words])


def _list_commands(campaign: Campaign, points: pd.DataFrame) -> None:
    jobs = campaign.pending(points)
    for job in jobs:
        variables = [f"{name}={shlex.quote(value)}" for name, value in job.environment.items()]
        print(*variables, shlex.join(campaign.launcher.command(job)))
    say(f"{len(jobs)} runs to make, and {sum(job.warmup for job in jobs)} warm-ups. Nothing was run.")


def _measure(campaign: Campaign, points: pd.DataFrame) -> None:
    shown = 0
    with progress("Measuring") as advance:

        def on_progress(tally: Tally) -> None:
            nonlocal shown
            if tally.done == tally.earlier:
                say(f"{tally.wanted} runs, {tally.earlier} of them already in {campaign.journal.table}.")
            if shown < min(len(tally.failures), _FAILURES_SHOWN):
                warn(f"A run failed at {tally.failures[shown]}.")
                shown += 1
            advance(tally.done, tally.wanted)

        tally = campaign.measure(points, on_progress)
    if not tally.failures:
        return
    failed = (
        f"{len(tally.failures)} of {tally.wanted} runs failed; {campaign.journal.failures} has their output."
    )
    if not tally.measured + tally.earlier:
        raise UserError(f"{failed} Mend the cause, and run the same command.")
    warn(f"{failed} The same command tries them again.")


def _conclude(campaign: Campaign) -> None:
    table, rows = campaign.journal.table, len(campaign.journal.rows)
    if not rows:
        return
    for warning in timing_warnings(campaign.journal.rows, campaign.provenance):
        warn(warning)
    say(f"{table} holds {rows} rows, {campaign.provenance.kind}.")
    train = f"mlperf-predict train {shlex.quote(f'data.path={table}')}"
    apart = {"comp_time", "comm_time"} <= set(campaign.provenance.times)
    say(f"Next: {train} model=comp, and the same with model=comm" if apart else f"Next: {train}")
