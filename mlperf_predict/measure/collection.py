"""What `collect` does: from its settings to a campaign, and what the user is told on the way."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.reading import ReadSettings, read_points
from mlperf_predict.measure.campaign import Campaign
from mlperf_predict.measure.job import GPU_INPUTS, STOPPED_AFTER
from mlperf_predict.measure.launchers.launcher import Launcher, make_launcher
from mlperf_predict.measure.schema import check_keys, read_keys
from mlperf_predict.measure.study import PROCESSORS, Study, read_workload
from mlperf_predict.messages import say, warn
from mlperf_predict.table.checks import check_measurements
from mlperf_predict.table.measurements import TIME, Measurements

# Some ten times what it takes to start a process, a few times mpiexec's start, and a hundred clock readings.
_SHORTEST_PROCESS = 0.02
_SHORTEST_MPI_JOB = 0.5
_SHORTEST_PRINTED = 1e-5
_SAME_SPAN = 0.1  # the share by which a profile's total may differ from `time` without a word


@dataclass(kw_only=True)
class CollectSettings:
    """conf/collect.yaml explains them."""

    launcher: dict[str, Any] = field(default_factory=dict)
    study: str | None = None
    workload: str | None = None
    out: str | None = None
    points: str | None = None
    dry_run: bool
    extend: bool
    budget: float | None = None
    goal: float | None = None
    region: dict[str, Any] = field(default_factory=dict)
    command: str | None = None
    space: dict[str, Any] = field(default_factory=dict)
    seed: int | None = None
    # The study checks these, and knows their limits; `1e9` is a float.
    sample: int | float | None = None
    warmup: int | float | None = None
    repetitions: int | float | None = None
    timeout: float | None = None


def measure_study(settings: CollectSettings) -> Campaign:
    campaign = make_campaign(settings)
    points, journal = _points(settings, campaign.study), campaign.journal
    with collecting(campaign, settings.extend):
        jobs = campaign.pending(points)
        say(f"{len(jobs)} runs to make; {journal.table} has {len(journal.rows)} rows.")
        campaign.make(jobs)
        if campaign.failures and campaign.provenance.failed:  # and not only time-outs
            failed = f"{len(campaign.failures)} of {len(jobs)} runs failed; see {journal.failures}."
            if not campaign.finished:
                raise UserError(f"{failed} Fix the cause, and run the same command.")
            warn(f"{failed} The same command tries them again.")
    return campaign


def pending_commands(settings: CollectSettings) -> list[str]:
    """A line for each run that `collect` would make."""
    campaign = make_campaign(settings)
    if settings.out:
        campaign.load(settings.extend)
    jobs = campaign.pending(_points(settings, campaign.study))
    say(f"{len(jobs)} runs to make, and {sum(job.warmup for job in jobs)} warm-ups. Nothing was run.")
    return [
        "".join(f"{name}={shlex.quote(value)} " for name, value in job.environment.items())
        + shlex.join(campaign.launcher.command(job, job.argv))
        for job in jobs
    ]


def make_campaign(settings: CollectSettings) -> Campaign:
    home = Path(settings.study).expanduser().absolute().parent if settings.study else Path()
    launcher = make_launcher(**settings.launcher)
    study = Study.parse(_written_study(settings, launcher), home)
    if not settings.out and not settings.dry_run:
        raise UserError("Name the table to write: add out=runs.csv.")
    for axis in study.idle_axes:
        idle = f"The axis {axis!r} never reaches the program. Write {{{axis}}} in the command or a template."
        if axis not in GPU_INPUTS:
            warn(f"{idle} Until then, its values all give the same run.")
        elif launcher.name != "slurm":
            raise UserError(f"{idle} Only launcher=slurm hands out GPUs.")
    out = Path(settings.out or "runs.csv").expanduser()
    return Campaign(study, launcher, out, _directory(study, home), _command_line(settings, launcher))


@contextmanager
def collecting(campaign: Campaign, extend: bool) -> Iterator[None]:
    """Hold the campaign open, and say how it stands when the work stops or ends."""
    table = campaign.journal.table
    with campaign.opened(extend):
        try:
            yield
        except KeyboardInterrupt:
            note = campaign.launcher.left_running()
            say(f"\n{table} holds every finished run. The same command goes on.{note}")
            raise
    if stopped := campaign.timed_out:
        unknown = "without a time, since the program's own clock may cover only a small part of a run"
        meaning = "as lower bounds" if any(row[TIME] for row in stopped) else unknown
        kept = f"{len(stopped)} runs timed out, and stand in {table} {meaning}. A longer limit retries them."
        if not campaign.finished:
            raise UserError(f"No run has finished. {kept}")
        warn(kept)
    if campaign.finished:
        for doubt in _doubts(campaign) if campaign.launcher.kind != "simulated" else ():
            warn(doubt)
        say(f"{table} holds {len(campaign.journal.rows)} rows, {campaign.launcher.kind}.")
        say(f"Next: mlperf-predict train {shlex.quote(f'data.path={table}')}")


def _written_study(settings: CollectSettings, launcher: Launcher) -> dict[str, Any]:
    if settings.study and not settings.workload:
        keys = read_keys(Path(settings.study).expanduser(), "study")
    elif not settings.study and (settings.workload or settings.command):
        keys = read_workload(settings.workload, launcher.name) if settings.workload else {}
    else:
        raise UserError("Give either study=study.yaml for your own program, or workload=monte_carlo.")
    if settings.space and isinstance(space := keys.get("space") or {}, dict):
        check_keys("The study", settings.space, space or settings.space, "axis")
        keys["space"] = space | settings.space
    names = ("command", "sample", "seed", "warmup", "repetitions", "timeout")
    return keys | {name: getattr(settings, name) for name in names if getattr(settings, name) is not None}


def _points(settings: CollectSettings, study: Study) -> pd.DataFrame:
    if not settings.points:
        return study.points()
    axes = pd.DataFrame({axis: pd.Series(values) for axis, values in study.space.items()}).ffill()
    return read_points(ReadSettings(path=settings.points), like=axes)


def _directory(study: Study, home: Path) -> Path:
    """The current folder, unless the files that the study names are only beside it."""
    # Unlike Path's methods, these take words that are too long to be paths.
    here, there = (
        any(os.path.isfile(folder / word) for word in study.words if word[:1] != "/")  # noqa: PTH113
        or any(os.path.exists(folder / link.partition("/")[0]) for link in study.links if link[:1] != "/")  # noqa: PTH110
        for folder in (Path(), home)
    )
    return home if there and not here else Path()


def _command_line(settings: CollectSettings, launcher: Launcher) -> str:
    """The settings that decide what is measured, for the table's record. That hides the private ones."""
    given = {key: getattr(settings, key) for key in ("workload", "budget", "goal")} | launcher.record
    given |= {key: Path(getattr(settings, key) or "").name for key in ("study", "points", "out")}
    return shlex.join(["mlperf-predict", "collect", *(f"{key}={given[key]}" for key in given if given[key])])


def _doubts(campaign: Campaign) -> Iterator[str]:
    """Reasons not to trust the times, each with its cause and remedy."""
    study, frame = campaign.study, campaign.table()
    frame = frame[frame[STOPPED_AFTER].isna()] if STOPPED_AFTER in frame else frame
    frame = frame.assign(**{TIME: pd.to_numeric(frame[TIME], errors="coerce")}).dropna(subset=TIME)
    yield from check_measurements(Measurements(frame, list(study.space))).warnings

    shortest, remedy = _SHORTEST_PRINTED, "Time many iterations together, or check the study's `unit`"
    if campaign.provenance.machine.get("clock") == "wall":
        shortest = _SHORTEST_MPI_JOB if PROCESSORS in frame else _SHORTEST_PROCESS
        remedy = "Starting the program is much of that. Use larger problems, or let it print its own time"
    marks = frame.reindex(columns=["oversubscribed", "shared_nodes"]).eq(True)
    if study.profile:  # such runs are made for their counts of messages
        marks["oversubscribed"] = False
    for rows, problem in [
        (frame[TIME] < shortest, f"are too short to time well, under {shortest:g} s. {remedy}"),
        (marks["oversubscribed"], "had more ranks or threads than there are cores. Constrain the study"),
        (marks["shared_nodes"], "shared a node with other jobs. Ask for launcher.sbatch.exclusive=true"),
    ]:
        if rows.any():
            yield f"{rows.sum()} of {len(frame)} runs {problem}."

    parts = frame.reindex(columns=["comp_time", "comm_time"])
    ratio = (parts.sum(axis=1) / frame[TIME]).median()
    if study.profile and abs(ratio - 1) > _SAME_SPAN:
        yield (
            f"comp_time and comm_time span MPI_Init to MPI_Finalize, typically {ratio:.3g} times the study's "
            "own `time`. Their two models predict that span. To make the three agree, drop `time`."
        )
