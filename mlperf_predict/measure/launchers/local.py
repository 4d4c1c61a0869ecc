"""Run on this machine, or through mpiexec on the hosts of a host file."""

import math
import os
import re
import shlex
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from mlperf_predict.errors import UserError
from mlperf_predict.measure.execution import execute
from mlperf_predict.measure.job import Job, Outcome
from mlperf_predict.measure.launchers.launcher import Launcher, check_placement, usable_cores
from mlperf_predict.measure.process import run_process
from mlperf_predict.measure.program import MISSING_MPI, first_that_joins, installed

_NAMES = ("mpiexec", "mpiexec.hydra", "mpiexec.mpich", "mpiexec.openmpi", "mpirun")


@cache
def is_open_mpi(mpiexec: str) -> bool:
    version = run_process(Job("version"), mpiexec, "--version", timeout=30).stdout
    return any(name in version for name in ("Open MPI", "OpenRTE", "open-mpi"))


@dataclass(kw_only=True)
class ThroughMpiexec(Launcher):
    """Makes one run after another, with the first mpiexec that suits the program."""

    mpiexec: str | None
    check_world: bool = True

    def __post_init__(self) -> None:
        self._chosen: dict[str, str] = {}  # program: its mpiexec

    def run(self, jobs: Iterable[Job]) -> Iterator[Outcome]:
        for job in jobs:
            if job.ranks and self.check_world and job.argv[0] not in self._chosen:
                pair = replace(job, point={}, ranks=2)
                starters = {mpiexec: self.started(mpiexec, pair, []) for mpiexec in self._mpiexecs()}
                remedy = "Set launcher.mpiexec to that of the program's MPI library, and check any host file."
                self._chosen[job.argv[0]] = first_that_joins(starters, job, 2, remedy)
            outcome = execute(job, self.command)
            # With a host file the cores are elsewhere, and we cannot count them.
            crowding = {} if "hostfile" in self.conditions else {"oversubscribed": job.cores > usable_cores()}
            yield replace(outcome, columns={**crowding, **outcome.columns})

    def command(self, job: Job, argv: Sequence[str]) -> list[str]:
        if job.ranks is None:
            return list(argv)
        return self.started(self._chosen.get(job.argv[0]) or self._mpiexecs()[0], job, argv)

    @abstractmethod
    def started(self, mpiexec: str, job: Job, argv: Sequence[str]) -> list[str]:
        """`argv` behind this mpiexec and its options."""

    def _mpiexecs(self) -> list[str]:
        if found := installed([self.mpiexec] if self.mpiexec else _NAMES, os.get_exec_path()):
            return found[:1] if self.mpiexec else found
        raise UserError(f"Cannot find {self.mpiexec or 'mpiexec'}. Check launcher.mpiexec. {MISSING_MPI}")


@dataclass(kw_only=True)
class Local(ThroughMpiexec):
    decisive = ("hostfile", "arguments")

    hostfile: str | None
    arguments: str

    @cached_property
    def _hosts(self) -> int:
        if not (path := Path(self.hostfile or "")).is_file():
            raise UserError(f"There is no host file {path}. Set launcher.hostfile to its path.")
        return len(set(re.findall(r"(?m)^\s*([^\s:#]+)", path.read_text("utf-8-sig", "replace"))))

    def check(self, job: Job) -> None:
        if not (self.hostfile and job.ranks):
            check_placement(job, 1, "Place ranks by launcher.hostfile or launcher=slurm, or rename the axis.")
        elif (nodes := len(layout := job.layout())) > self._hosts:
            raise UserError(f"A point needs {nodes} nodes; {self.hostfile} names {self._hosts}. Add hosts.")
        elif layout and (filled := math.ceil(job.ranks / layout[0])) != nodes:
            raise UserError(
                f"mpiexec fills hosts in turn, so {job.ranks} ranks at {layout[0]} per host take {filled} of "
                f"them, not nodes={nodes}. Let the study derive `processors: nodes * ppn`."
            )

    def started(self, mpiexec: str, job: Job, argv: Sequence[str]) -> list[str]:
        words = [mpiexec]
        if open_mpi := is_open_mpi(mpiexec):
            # Make it behave as MPICH does, so that a study means the same under both.
            words += ["--oversubscribe", "--allow-run-as-root"]
            words += [] if "bind-to" in self.arguments else ["--bind-to", "none"]
            words += [word for name in job.environment for word in ("-x", name)]
        if self.hostfile:
            words += ["--hostfile" if open_mpi else "-f", str(Path(self.hostfile).absolute())]
            if layout := job.layout():
                words += ["--map-by", f"ppr:{layout[0]}:node"] if open_mpi else ["-ppn", str(layout[0])]
        try:
            return [*words, *shlex.split(self.arguments), "-n", str(job.ranks), *argv]
        except ValueError as error:
            raise UserError(f"Cannot split launcher.arguments: {error}. Fix its quotes.") from None
