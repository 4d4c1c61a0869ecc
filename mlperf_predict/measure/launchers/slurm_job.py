"""What runs inside a Slurm allocation: one job, whose report is left in a file for the collector.

The job itself notes whether it was disturbed, as Slurm may have forgotten it by the time the collector looks.
"""

import json
import os
import re
import signal
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import msgspec
import psutil

from mlperf_predict.atomic import write_atomically
from mlperf_predict.errors import UserError
from mlperf_predict.measure.execution import execute
from mlperf_predict.measure.job import GPU_INPUTS, Job, Outcome
from mlperf_predict.measure.process import run_process
from mlperf_predict.measure.program import StarterError, first_that_joins

_REQUEST, _REPORT = "request.json", "outcome.json"
_INTERFACES = ("", "pmix", "pmi2")  # the cluster's default first


@dataclass(frozen=True)
class Request:
    job: Job
    layout: list[int]  # the ranks of each node, the fullest first. Slurm would take whichever CPUs are free
    mpi: str | None
    check_world: bool
    gpus: dict[str, int]  # the options that requested them

    def save(self, folder: Path) -> None:
        write_atomically(folder / _REQUEST, json.dumps(asdict(self), default=os.fspath))


@dataclass(frozen=True)
class Report(Outcome):
    """An outcome, and why it may not count."""

    refusal: str | None = None  # srun did not start the ranks as asked, which may pass
    error: str | None = None  # something that the user must fix
    disturbance: str | None = None  # SUSPENDED or PREEMPTED
    cut_short: bool = False  # Slurm was ending the job; the program had run for `wall_time`

    def save(self, folder: Path) -> None:
        write_atomically(folder / _REPORT, json.dumps(vars(self) | {"job": None}))

    @classmethod
    def load(cls, folder: Path, job: Job) -> Self | None:
        path = folder / _REPORT
        return cls(**json.loads(path.read_bytes()) | {"job": job}) if path.exists() else None


def srun(job: Job, layout: list[int], mpi: str | None, hosts: Path = Path("HOSTS")) -> list[str]:
    """An uneven layout needs the host of each rank, since `Pack` ignores --ntasks-per-node."""
    if job.ranks is None:
        return []
    words = ["srun", f"--mpi={mpi}"] if mpi else ["srun"]
    words += [f"--ntasks={job.ranks}", f"--cpus-per-task={job.threads}"]
    if layout and layout[0] - layout[-1] > 1:
        words += ["--distribution=arbitrary", f"--nodelist={hosts}"]
    elif layout:
        words += [f"--nodes={len(layout)}", f"--ntasks-per-node={layout[0]}", "--distribution=block,NoPack"]
    return [*words, "--kill-on-bad-exit=1", "--export=ALL"]


class _Run:
    def __init__(self, folder: Path) -> None:
        request = json.loads((folder / _REQUEST).read_bytes())
        self.request = msgspec.convert(request, Request, dec_hook=lambda _, path: Path(path))
        self.folder, self.job = folder, self.request.job
        counts = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_JOB_CPUS_PER_NODE"])
        self.cpus = sum(int(cpus) * int(nodes or 1) for cpus, nodes in counts)  # that the job holds
        self.columns: dict[str, Any] = {
            "nodes_used": int(os.environ["SLURM_JOB_NUM_NODES"]),
            "node_list": os.environ["SLURM_JOB_NODELIST"],
            "partition_used": os.environ["SLURM_JOB_PARTITION"],
            "shared_nodes": self._has_neighbours(),
        }
        self.started: float | None = None  # when the program did, if it is running
        self.longest = 0.0  # of its runs so far
        self.continued = False

    def make(self) -> None:
        os.environ["SLURM_KILL_BAD_EXIT"] = "1"  # for a script that calls srun itself
        signal.signal(signal.SIGCONT, lambda *_: setattr(self, "continued", True))
        signal.signal(signal.SIGTERM, self._on_termination)
        job = self.job
        try:
            self._check_gpus()
            starter = self._starter(job.ranks) if job.ranks else []
            if job.allowance is not None:  # it pays for all the CPUs that it holds, and for its start
                job = replace(job, allowance=(job.allowance - self._cost()) * job.cores / self.cpus)
            report = Report(**vars(execute(job, lambda _, argv: [*starter, *argv], self._timed)))
        except StarterError as refusal:
            report = Report(job, refusal=str(refusal))
        except UserError as error:
            report = Report(job, error=str(error))
        self._judged(report).save(self.folder)

    def _check_gpus(self) -> None:
        """srun gives a step only the GPUs that were requested, but a serial program sees the node's."""
        seen = int(os.getenv("SLURM_GPUS_ON_NODE", "0"))
        gpus = min(self.request.gpus.values(), default=seen)
        if seen > gpus and not (self.job.ranks and gpus) and set(GPU_INPUTS).isdisjoint(self.job.passed):
            raise UserError(f"Slurm gave {seen} GPUs to a run with {gpus}. Pass {{gpus}} to the program.")

    def _starter(self, ranks: int) -> list[str]:
        """Tried first, since a site's rules or a line of `setup` may have overruled our options."""
        job, layout, mpi, hosts = self.job, self.request.layout, self.request.mpi, self.folder / "hosts"
        nodes = self._show("hostnames").split()
        hosts.write_text("".join(f"{node}\n" * count for node, count in zip(nodes, layout, strict=False)))
        if self.request.check_world:
            starters = {name: srun(job, layout, name, hosts) for name in ([mpi] if mpi else _INTERFACES)}
            remedy = "Set launcher.mpi to one of `srun --mpi=list` that the program's MPI library speaks."
            mpi = first_that_joins(starters, job, ranks, remedy)
        if len(layout) > 1 or len(nodes) > 1:
            trial = run_process(job, *srun(job, layout, "none", hosts), "printenv", "SLURMD_NODENAME")
            found = sorted(Counter(re.findall(r"(?m)\S+$", trial.stdout)).values(), reverse=True)
            if trial.failure or found != layout:
                problem = f"failed ({trial.complaint})" if trial.failure else f"placed the ranks as {found}"
                raise StarterError(f"Asked for {layout}, srun {problem}. Check launcher.sbatch and setup.")
        # Such as `7+6(x3)`: Slurm's own notation, but for the comma, which could pass for a decimal mark.
        shown = "+".join(f"{n}(x{nodes})" if nodes > 1 else str(n) for n, nodes in Counter(layout).items())
        interface = mpi or os.getenv("SLURM_MPI_TYPE")
        starter = f"srun --mpi={interface}" if interface else "srun"
        self.columns |= {"nodes_used": len(layout), "ranks_per_node": shown, "starter": starter}
        return srun(job, layout, mpi, hosts)

    def _show(self, *what: str) -> str:
        return run_process(Job("show"), "scontrol", "show", *what).stdout

    def _has_neighbours(self) -> bool:
        """By the CPUs in use on the job's nodes, since a site may hide other users' jobs."""
        nodes = self._show("node", os.environ["SLURM_JOB_NODELIST"])
        return sum(map(int, re.findall(r"\bCPUAlloc=(\d+)", nodes))) > self.cpus

    def _cost(self) -> float:
        """The batch script became this process, so its age includes `setup`."""
        return self.cpus * (time.time() - psutil.Process().create_time())

    @contextmanager
    def _timed(self) -> Iterator[None]:
        self.started = time.monotonic()
        yield
        self.longest, self.started = self._ran_for(), None

    def _ran_for(self) -> float:
        return max(self.longest, time.monotonic() - self.started if self.started else 0.0)

    def _on_termination(self, *_: object) -> None:
        report = Report(self.job, wall_time=self._ran_for(), columns=self.columns, cut_short=True)
        replace(report, cost=self._cost()).save(self.folder)  # at once, since SIGKILL follows
        self._judged(report).save(self.folder)
        sys.exit(128 + signal.SIGTERM)

    def _judged(self, report: Report) -> Report:
        """A program may end cleanly on Slurm's SIGTERM before our own arrives, so the controller is asked."""
        shown = self._show("job", os.environ["SLURM_JOB_ID"])
        said = dict(re.findall(r"\b(JobState|PreemptTime|SuspendTime|OverSubscribe)=(?!None)(\S+)", shown))
        # Where jobs may share the very CPUs, their count shows no neighbour.
        self.columns["shared_nodes"] |= said.get("OverSubscribe") == "YES" or self._has_neighbours()
        report = replace(report, columns={**self.columns, **report.columns}, cost=self._cost())
        if said.get("JobState", "RUNNING") != "RUNNING" and not report.cut_short:
            report = replace(report, wall_time=self.longest, cut_short=True)
        # Slurm also sends SIGCONT before it ends a job.
        if "SuspendTime" in said or (self.continued and not report.cut_short):
            report = replace(report, disturbance="SUSPENDED")
        return replace(report, disturbance="PREEMPTED") if "PreemptTime" in said else report


if __name__ == "__main__":
    _Run(Path(sys.argv[1])).make()
