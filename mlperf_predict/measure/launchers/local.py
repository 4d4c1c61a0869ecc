"""Run on this machine, or through mpiexec on the hosts of a host file."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from mlperf_predict.errors import UserError
from mlperf_predict.measure.launchers.launcher import Job, Launcher, Outcome, execute, usable_cores
from mlperf_predict.measure.process import run_process
from mlperf_predict.measure.world import MISSING_MPI, first_that_joins

WRONG_MPIEXEC = "Set launcher.mpiexec to the mpiexec of the MPI library that the program uses."

_NAMES = ("mpiexec", "mpiexec.hydra", "mpiexec.mpich", "mpiexec.openmpi", "mpirun")


def mpiexecs(setting: str | None) -> list[str]:
    """The one that is set; or those on the PATH, then the one that the mpich wheel puts beside Python."""
    if setting:
        if not (found := shutil.which(setting)):
            raise UserError(f"There is no program {setting!r}. Set launcher.mpiexec to its path.")
        return [str(Path(found).absolute())]
    folders = [*os.get_exec_path(), str(Path(sys.executable).parent)]
    distinct: dict[Path, str] = {}
    for name in _NAMES:
        for folder in folders:
            if found := shutil.which(name, path=folder):
                distinct.setdefault(Path(found).resolve(), found)
    if not distinct:
        raise UserError(f"The study has processors, so it needs MPI, but there is no mpiexec. {MISSING_MPI}")
    return list(distinct.values())


@cache
def is_open_mpi(mpiexec: str) -> bool:
    version = run_process([mpiexec, "--version"], timeout=30).stdout
    return any(name in version for name in ("Open MPI", "OpenRTE", "open-mpi"))


@dataclass
class LocalLauncher(Launcher):
    decisive = ("hostfile", "arguments")

    mpiexec: str | None = None
    hostfile: str | None = None
    arguments: str = ""
    check_world: bool = True
    _chosen: dict[str, str] = field(default_factory=dict, init=False)  # program: the mpiexec that suits it

    def __post_init__(self) -> None:
        if self.mpiexec:
            mpiexecs(self.mpiexec)
        if self.hostfile and not Path(self.hostfile).is_file():
            raise UserError(f"There is no host file {self.hostfile}. Set launcher.hostfile to its path.")

    def run(self, jobs: Iterable[Job]) -> Iterator[Outcome]:
        for job in jobs:
            if job.ranks and self.check_world and job.argv[0] not in self._chosen:
                self._chosen[job.argv[0]] = self._choose(job)
            # With a host file the cores are elsewhere, and we cannot count them.
            columns = {} if self.hostfile else {"oversubscribed": job.cores > usable_cores()}
            yield execute(job, self.command(job), columns)

    def command(self, job: Job) -> list[str]:
        if job.ranks is None:
            return list(job.argv)
        mpiexec = self._chosen.get(job.argv[0]) or mpiexecs(self.mpiexec)[0]
        return [*self._starter(mpiexec, job, job.ranks, job.point.get("ppn")), *job.argv]

    def _choose(self, job: Job) -> str:
        starters = {mpiexec: self._starter(mpiexec, job, ranks=2) for mpiexec in mpiexecs(self.mpiexec)}
        remedy = WRONG_MPIEXEC
        if self.hostfile:
            remedy += " Check that every host of the host file can be reached and has the same files."
        return first_that_joins(starters, job, 2, remedy)

    def _starter(self, mpiexec: str, job: Job, ranks: int, per_host: int | None = None) -> list[str]:
        words = [mpiexec]
        open_mpi = is_open_mpi(mpiexec)
        if open_mpi:
            # Make it behave as MPICH does, so that a study means the same under both.
            words += ["--oversubscribe"]
            words += ["--allow-run-as-root"] if os.geteuid() == 0 else []
            words += [] if "bind-to" in self.arguments else ["--bind-to", "none"]
            words += [word for name in job.environment for word in ("-x", name)]
        if self.hostfile:
            words += ["--hostfile" if open_mpi else "-f", str(Path(self.hostfile).absolute())]
            if per_host:
                words += ["--map-by", f"ppr:{per_host}:node"] if open_mpi else ["-ppn", str(per_host)]
        return [*words, *shlex.split(self.arguments), "-n", str(ranks)]
