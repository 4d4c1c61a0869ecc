"""Run each job in a Slurm allocation of its own.

All that is known of a submitted job lies in its folder, so a new collector picks up what an old one left.
"""

import math
import re
import shutil
import subprocess
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError

from mlperf_predict.errors import UserError
from mlperf_predict.measure.launchers.launcher import Job, Launcher, Outcome
from mlperf_predict.measure.launchers.slurm_job import read_outcome, run_in_allocation, srun

_FIRST_PAUSE = 0.25  # seconds between looks at the queue; it grows while nothing happens
_QUEUE_ATTEMPTS = 4
_FILE_SYSTEM_LAG = 5.0  # seconds that a compute node's file may take to appear here
_NEVER_STARTS = {"PartitionConfig", "PartitionNodeLimit", "PartitionTimeLimit", "BadConstraints"}
_TOO_LARGE = re.compile(r"node configuration|More processors|Node count|CPU count", re.IGNORECASE)


@dataclass
class SlurmLauncher(Launcher):
    runs_here = False
    decisive = ("partition", "nodes", "tasks_per_node")

    partition: str | None = None
    account: str | None = None
    nodes: int | None = None
    tasks_per_node: int | None = None
    time_limit: int | str = 30
    max_queued: int = 20
    mpi: str | None = None
    check_world: bool = True
    setup: list[str] = field(default_factory=list)
    sbatch: dict[str, Any] = field(default_factory=dict)
    poll_seconds: float = 30.0

    def __post_init__(self) -> None:
        for name in ("nodes", "tasks_per_node", "max_queued"):
            value = getattr(self, name)
            if not (isinstance(value, int) and value > 0) and (value is not None or name == "max_queued"):
                raise UserError(f"launcher.{name} must be a whole number above 0, not {value!r}.")
        if not (isinstance(self.poll_seconds, int | float) and self.poll_seconds > 0):
            raise UserError(f"launcher.poll_seconds must be a positive number, not {self.poll_seconds!r}.")
        if not isinstance(self.sbatch, dict):
            raise UserError("Name each of sbatch's options, as in launcher.sbatch.qos=debug.")
        self.setup = [self.setup] if isinstance(self.setup, str) else self.setup

    @property
    def job_name(self) -> str:
        """Shared by all of a table's jobs, and by no others."""
        return f"mlperf-predict-{_digest(self.workspace.resolve())}"

    def command(self, job: Job) -> list[str]:
        return [*(srun(job, self.mpi) if job.ranks else []), *job.argv]

    def left_running(self) -> str | None:
        return f"Submitted jobs go on meanwhile. To cancel them: scancel --name={self.job_name}"

    def run(self, jobs: Iterable[Job]) -> Iterator[Outcome]:
        unsent: deque[Job] = deque()
        sent: dict[str, Job] = {}  # by Slurm's id
        for job in jobs:
            if earlier := self._id_of(job):
                sent[earlier] = job
            else:
                unsent.append(job)
        pause = _FIRST_PAUSE
        while unsent or sent:
            outstanding, queue = len(unsent) + len(sent), self._queue()
            for number in [
                number for number in sent if queue.get(number, "gone") in ("gone", *_NEVER_STARTS)
            ]:
                job = sent.pop(number)
                yield self._outcome(job, number, queue.get(number))
                shutil.rmtree(self._folder(job), ignore_errors=True)
            idle = outstanding == len(unsent) + len(sent)
            for _ in range(min(len(unsent), self.max_queued - len(queue))):
                job, idle = unsent.popleft(), False
                try:
                    sent[self._submit(job)] = job
                except FailedJobError as error:
                    yield self._rejection(job, error)
            pause = min(pause * 1.3 if idle else _FIRST_PAUSE, self.poll_seconds)
            if unsent or sent:
                time.sleep(pause)
        with suppress(OSError):
            self.workspace.rmdir()

    def _folder(self, job: Job) -> Path:
        """Whoever mends how programs are started must not be handed outcomes from before."""
        return self.workspace / _digest((job.key, self.mpi, self.check_world, self.setup))

    def _id_of(self, job: Job) -> str | None:
        submitted = next(self._folder(job).glob("*_submitted.pkl"), None)
        return submitted.name.partition("_")[0] if submitted else None

    def _queue(self) -> dict[str, str]:
        """Our jobs that wait or run, with Slurm's reason. Not `sacct`, which needs an accounting database."""
        if not shutil.which("squeue"):
            raise UserError("Slurm's commands are not here. Run this on a login node, or use launcher=local.")
        for attempt in range(_QUEUE_ATTEMPTS):
            time.sleep(attempt * min(self.poll_seconds, 2))
            listing = _slurm("squeue", "--all", "--noheader", "--format=%i %r", f"--name={self.job_name}")
            if listing.returncode == 0:
                return dict(line.strip().partition(" ")[::2] for line in listing.stdout.splitlines())
        raise UserError(
            f"Slurm does not answer: {' '.join(listing.stderr.split())}. "
            "Once `squeue` works, the same command picks the jobs up."
        )

    def _submit(self, job: Job) -> str:
        options = {name: value for name, value in self.sbatch.items() if value is not False}
        executor = submitit.SlurmExecutor(self._folder(job))
        executor.update_parameters(
            job_name=self.job_name,
            partition=self.partition,
            account=self.account,
            time=self.time_limit,
            cpus_per_task=job.threads,
            setup=self.setup,
            wckey=None,
            stderr_to_stdout=True,
            use_srun=False,  # one process looks after the job, and starts the ranks with srun itself
            # submitit's warning signal would kill the program 90 s before the limit; this one is harmless.
            additional_parameters={"signal": "B:CONT@1", **self._layout(job), **options},
        )
        return str(
            executor.submit(run_in_allocation, job, self.mpi, self.check_world, self._folder(job)).job_id
        )

    def _layout(self, job: Job) -> dict[str, Any]:
        """The axes `nodes` and `ppn` win over the settings. With neither, Slurm packs the ranks."""
        if job.ranks is None:
            return {"ntasks": 1, "nodes": 1}
        per_node = job.point.get("ppn", self.tasks_per_node)
        nodes = math.ceil(job.ranks / per_node) if per_node else job.ranks
        if self.nodes or per_node or "nodes" in job.point:
            layout = {"nodes": job.point.get("nodes", min(nodes, self.nodes or nodes))}
        else:
            layout = {"nodes": f"1-{nodes}"}
        return (
            layout
            | {"ntasks": job.ranks}
            | ({"ntasks-per-node": min(per_node, job.ranks)} if per_node else {})
        )

    def _rejection(self, job: Job, error: FailedJobError) -> Outcome:
        """A point that is too large fails alone. Any other refusal would meet every job."""
        shutil.rmtree(self._folder(job), ignore_errors=True)
        said = " ".join(str(error).split())
        if _TOO_LARGE.search(said):
            return Outcome(job, "", said, 0.0, "Slurm has no nodes for such a job")
        with suppress(OSError):
            self.workspace.rmdir()
        raise UserError(
            f"Slurm refuses the job: {said}. Check launcher.partition, launcher.account, launcher.time_limit "
            "and launcher.max_queued; the same command then goes on."
        )

    def _outcome(self, job: Job, number: str, stuck: str | None) -> Outcome:
        if stuck:
            _slurm("scancel", number)
            return Outcome(job, "", "", 0.0, f"Slurm would never start job {number} ({stuck})")
        folder = self._folder(job)
        try:
            outcome = read_outcome(job, folder)
            if outcome is None:
                time.sleep(min(_FILE_SYSTEM_LAG, self.poll_seconds))
                outcome = read_outcome(job, folder)
        except UserError:
            _slurm("scancel", f"--name={self.job_name}")
            shutil.rmtree(self.workspace, ignore_errors=True)
            raise
        log = "".join(path.read_text(errors="replace") for path in folder.glob("*_log.out"))
        cause = "cancelled, out of time or memory, or its nodes do not see the table's folder"
        return outcome or Outcome(job, "", log, 0.0, f"Slurm job {number} ended with no result: {cause}")


def _slurm(*argv: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(argv, capture_output=True, text=True, errors="replace", check=False)


def _digest(value: object) -> str:
    return sha256(str(value).encode()).hexdigest()[:12]
