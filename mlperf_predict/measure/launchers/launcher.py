"""What a launcher must do: turn jobs into outcomes."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from mlperf_predict.errors import UserError
from mlperf_predict.measure.job import Job, Outcome
from mlperf_predict.measure.schema import Positive, check_keys, checked, read_keys
from mlperf_predict.resources import CONF

# Each is in the module of its name, which is imported only when it is chosen.
_LAUNCHERS = {"local": "Local", "emulated": "Emulated", "slurm": "Slurm", "simgrid": "SimGrid"}


@dataclass(kw_only=True)
class Launcher(ABC):
    """The fields are the keys of conf/launcher/NAME.yaml."""

    name: str
    kind: ClassVar[str] = "measured"  # or emulated, or simulated
    decisive: ClassVar[tuple[str, ...]] = ()  # settings that alter the times, so a table keeps to them
    workspace = Path()  # set by the campaign: a folder, not yet made, for whatever must outlive the collector

    @property
    def conditions(self) -> dict[str, Any]:
        """The decisive settings that are set, to be recorded. A path loses its folders."""
        return {name: Path(str(value)).name for name in self.decisive if (value := getattr(self, name))}

    @property
    def record(self) -> dict[str, Any]:
        """The launcher and its conditions, as settings of `collect`."""
        return {"launcher": self.name} | {f"launcher.{key}": value for key, value in self.conditions.items()}

    @abstractmethod
    def run(self, jobs: Iterable[Job]) -> Iterator[Outcome]:
        """Yield each outcome as soon as it is known. It is safely on disk when the next one is asked for."""

    @abstractmethod
    def check(self, job: Job) -> None:
        """Refuse a job that would not run as its point says."""

    def command(self, job: Job, argv: Sequence[str]) -> list[str]:
        """`argv` behind whatever starts it as `job`."""
        return list(argv)

    def longest_run(self, job: Job) -> float:
        """The seconds after which it would be stopped."""
        return job.timeout or math.inf

    def left_running(self) -> str:
        """What to tell a user who stops the collector, if jobs outlive it."""
        return ""


def make_launcher(name: str = "local", **settings: Any) -> Launcher:
    """With the defaults of conf/launcher/NAME.yaml for the settings that are not given."""
    check_keys("The package", [name], _LAUNCHERS, "launcher")
    kind = getattr(import_module(f"{__package__}.{name}"), _LAUNCHERS[name])
    defaults = read_keys(CONF / "launcher" / f"{name}.yaml", "launcher")
    return checked(kind, defaults | settings, f"launcher={name}")


def check_placement(job: Job, nodes: int, remedy: str) -> None:
    """For a launcher that spreads the job evenly over `nodes`, whatever its point says."""
    asked, ppn = job.placement("nodes") or nodes, job.placement("ppn")
    if asked != nodes and "nodes" not in job.passed:
        raise UserError(f"A point has nodes={asked}, but would run on {nodes}. {remedy}")
    if ppn and ppn != (each := math.ceil((job.ranks or 1) / asked)) and "ppn" not in job.passed:
        raise UserError(f"A point has ppn={ppn}, but would run with {each} per node. {remedy}")


def link_mbit(job: Job, setting: float) -> float:
    """The rate of an emulated or simulated link. The study's axis wins over the launcher's setting."""
    checked(Positive, rate := job.point.get("link_mbit", setting), "link_mbit")
    return float(rate) if isinstance(rate, str) else rate


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
