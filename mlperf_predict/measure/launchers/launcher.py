"""What a launcher must do: turn jobs into outcomes."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from mlperf_predict.measure.process import run_process


@dataclass(frozen=True)
class Job:
    """One run of the program at one point."""

    key: str  # unique in a campaign, and the same when it resumes
    argv: Sequence[str]  # without mpiexec
    point: Mapping[str, Any]  # axes and derived inputs
    ranks: int | None = None  # None for a program that is not an MPI job
    environment: Mapping[str, str] = field(default_factory=dict)
    timeout: float | None = None
    directory: Path | None = None  # None for the current one
    warmup: int = 0  # runs to make and discard just before this one

    @property
    def threads(self) -> int:
        """Of each rank, as far as the study tells."""
        threads = str(self.environment.get("OMP_NUM_THREADS", self.point.get("threads", 1)))
        return max(int(threads), 1) if threads.isdecimal() else 1

    @property
    def cores(self) -> int:
        return (self.ranks or 1) * self.threads


@dataclass(frozen=True)
class Outcome:
    job: Job
    stdout: str
    stderr: str
    wall_time: float
    failure: str | None = None  # why the run does not count
    columns: Mapping[str, Any] = field(default_factory=dict)  # what the launcher adds to the row


class Launcher(ABC):
    """The keys of conf/launcher/NAME.yaml, but for `name`, are the arguments of the constructor."""

    kind: ClassVar[str] = "measured"  # or emulated, or simulated
    runs_here: ClassVar[bool] = True  # False if programs are looked for on another machine
    decisive: ClassVar[tuple[str, ...]] = ()  # settings that alter the times, so a table keeps to them
    workspace: Path  # set by the campaign: a folder, not yet made, for whatever must outlive the collector

    @property
    def name(self) -> str:
        return type(self).__module__.rpartition(".")[2]

    @property
    def conditions(self) -> dict[str, str]:
        """The decisive settings that are set, to be recorded. A path loses its folders."""
        settings = {name: getattr(self, name) for name in self.decisive}
        return {name: Path(str(value)).name for name, value in settings.items() if value}

    @abstractmethod
    def run(self, jobs: Iterable[Job]) -> Iterator[Outcome]:
        """Yield each outcome as soon as it is known. Leave no process here when closed early.

        An outcome is safely on disk by the time that the next one is asked for.
        """

    def command(self, job: Job) -> list[str]:
        """What a dry run lists."""
        return list(job.argv)

    def left_running(self) -> str | None:
        """What to tell a user who stops the collector, if jobs outlive it."""
        return None


def execute(job: Job, command: Sequence[str], columns: Mapping[str, Any] | None = None) -> Outcome:
    """Run `command`, which is `job.argv` behind whatever starts it, after the job's warm-up runs."""
    for _ in range(job.warmup + 1):
        run = run_process(command, environment=job.environment, timeout=job.timeout, directory=job.directory)
        if run.failure:
            break
    return Outcome(job, run.stdout, run.stderr, run.wall_time, run.failure, columns or {})


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
