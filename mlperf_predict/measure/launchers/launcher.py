"""What a launcher must do: turn jobs into outcomes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar


@dataclass(frozen=True)
class Job:
    """One run of the program at one point."""

    key: str  # unique in a campaign, and the same when it resumes
    argv: Sequence[str]  # without mpiexec
    point: Mapping[str, Any]  # axes and derived inputs
    ranks: int | None = None  # None for a program that is not an MPI job
    environment: Mapping[str, str] = field(default_factory=dict)
    timeout: float | None = None


@dataclass(frozen=True)
class Outcome:
    job: Job
    stdout: str
    stderr: str
    wall_time: float
    failure: str | None = None  # why the run does not count
    columns: Mapping[str, Any] = field(default_factory=dict)  # what the launcher adds to the row


class Launcher(ABC):
    kind: ClassVar[str] = "measured"  # or emulated, or simulated

    @abstractmethod
    def run(self, jobs: Iterable[Job]) -> Iterator[Outcome]:
        """Yield each outcome as soon as it is known. Leave nothing behind when closed early."""
