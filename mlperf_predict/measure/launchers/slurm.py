"""Run each job in a Slurm allocation of its own: what to ask of sbatch."""

import math
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from uuid import uuid4

from mlperf_predict.atomic import write_atomically
from mlperf_predict.errors import UserError
from mlperf_predict.measure.job import GPU_INPUTS, Job, Outcome
from mlperf_predict.measure.launchers import slurm_job
from mlperf_predict.measure.launchers.launcher import Launcher
from mlperf_predict.measure.launchers.slurm_queue import LOG, JobQueue, RefusedError, ignored_variables, slurm
from mlperf_predict.measure.schema import Count, CountOrZero, Positive, checked
from mlperf_predict.messages import warn
from mlperf_predict.table.provenance import digest
from mlperf_predict.upgrade.collections import earlier_job_folder

# Options of sbatch that decide whether and when a job runs, but not how fast.
_HARMLESS_OPTIONS = re.compile(
    r"account|qos|reservation|wckey|time(-min)?|deadline|begin|dependency|hold|nice|priority|comment"
    r"|mail-\w+|mem|(no-)?requeue|output|error"
)
_RESERVED_OPTIONS = ("array", "quiet", "test-only", "wrap")  # with these a job would be lost to us
_TOO_FEW_NODES = re.compile("node configuration|More processors|CPU count|Node count|QOSMin|Max.*PerNode")

# Not `set -e`, which would also act inside `module` and sourced files, where failures are routine.
_SCRIPT = """#!/bin/bash
setup_failed() {{ echo "launcher.setup failed with status $1: $2" >&2; exit 1; }}
trap 'status=$?; [[ ${{#BASH_SOURCE[@]}} -gt 1 ]] || setup_failed $status "$BASH_COMMAND"' ERR
{setup}
exec {run}
"""
# The trap misses a failing `a` in `a && b`. That is right only where `a` is a condition.
_AND_LIST = re.compile(r"(?!\s*(\[|test |command -v |type )).*&&", re.DOTALL)
_AFTER_AND_LIST = "\nstatus=$?; [[ $status == 0 ]] || setup_failed $status {}"


@dataclass(kw_only=True)
class Slurm(Launcher):
    decisive = ("partition", "nodes", "tasks_per_node")

    partition: str | None
    account: str | None
    nodes: Count | None
    tasks_per_node: Count | None
    time_limit: str
    max_queued: Count
    retries: CountOrZero
    mpi: str | None
    check_world: bool
    setup: list[str]
    sbatch: dict[str, Any]
    poll_seconds: Positive

    def __post_init__(self) -> None:
        self._may_share = self.sbatch.get("exclusive") is False or self.sbatch.get("oversubscribe")
        self.sbatch = sbatch = {
            name.replace("_", "-"): ",".join(map(str, value)) if isinstance(value, list) else value
            for name, value in self.sbatch.items()
            if value is not False and value is not None
        }
        for name in sbatch.keys() & _RESERVED_OPTIONS:
            raise UserError(f"collect could not follow a job with --{name}. Drop launcher.sbatch.{name}.")
        if sbatch.pop("wait", None):  # which would keep us from watching the job
            self.max_queued = 1
        ignored = [name for name in ignored_variables() if name.startswith(("SBATCH_", "SRUN_"))]
        if sbatch.pop("job-name", None):
            ignored.append("launcher.sbatch.job-name")
        if ignored:
            warn(f"Ignoring {', '.join(ignored)}. collect names its jobs, and takes options from launcher.*.")
        self.cluster = [f"--clusters={sbatch['clusters']}"] if "clusters" in sbatch else []
        least, _, most = str(sbatch.get("nodes", self.nodes) or "").rpartition("-")
        counts = [least or None, most or None, sbatch.get("ntasks-per-node", self.tasks_per_node)]
        owner = "launcher.sbatch.nodes or ntasks-per-node"
        self._least, self._most, self._per_node = (checked(Count | None, count, owner) for count in counts)

    @property
    def conditions(self) -> dict[str, Any]:
        options = {
            f"sbatch.{name}": "true" if value is True else str(value)
            for name, value in self.sbatch.items()
            if not _HARMLESS_OPTIONS.fullmatch(name)
        }
        return super().conditions | options | {"setup": self.setup}

    @property
    def job_name(self) -> str:
        """Shared by all of a table's jobs, and by no others."""
        return f"mlperf-predict-{digest(self.workspace.resolve(), 12)}"

    def run(self, jobs: Iterable[Job]) -> Iterator[Outcome]:
        return JobQueue(self).outcomes(jobs)

    def check(self, job: Job) -> None:
        job.layout()
        self._gpus(job)

    def command(self, job: Job, argv: Sequence[str]) -> list[str]:
        return [*slurm_job.srun(job, self._requested(job), self.mpi), *argv]

    def longest_run(self, job: Job) -> float:
        """The time limit has any form that sbatch takes, and is rounded up to minutes. Zero means none."""
        days, _, clock = str(self.sbatch.get("time", self.time_limit)).rpartition("-")
        parts = [int(part) for part in re.findall(r"\d+", f"{days or 0}:{clock}")]
        units = (86400, 3600, 60, 1) if days or len(parts) == 4 else (86400, 60, 1)
        seconds = sum(unit * part for unit, part in zip(units, parts, strict=False))
        return min(super().longest_run(job), math.ceil(seconds / 60) * 60 or math.inf)

    def left_running(self) -> str:
        scancel = shlex.join(["scancel", *self.cluster, f"--name={self.job_name}"])
        return f"\nSubmitted jobs go on meanwhile. To cancel them: {scancel}"

    def folder(self, job: Job) -> Path:
        """Whoever changes how or where programs are started must not be handed outcomes from before."""
        start = (job.key, self.mpi, self.check_world, self.setup)
        own = self.workspace / digest((start, sorted(self.conditions.items())), 12)
        return earlier_job_folder(self.workspace, start) or own

    def submit(self, job: Job) -> str:
        """The job's number. Its script has a name of its own, by which it is found if sbatch tells none."""
        folder, said = self.folder(job), "the job needs more nodes than launcher.nodes (Node count)"
        setup = [
            line + _AFTER_AND_LIST.format(shlex.quote(line)) if _AND_LIST.match(line) else line
            for line in self.setup
        ]
        run = shlex.join([sys.executable, "-P", "-m", slurm_job.__name__, str(folder)])
        for layout in self._layouts(job):
            script = folder / f"{uuid4().hex}.sh"
            write_atomically(script, _SCRIPT.format(setup="\n".join(setup), run=run))
            slurm_job.Request(job, layout, self.mpi, self.check_world, self._gpus(job)).save(folder)
            if (answer := slurm("sbatch", *self._options(job, layout), str(script))).returncode == 0:
                return answer.stdout.split()[-1].partition(";")[0]
            if not _TOO_FEW_NODES.search(said := " ".join(answer.stderr.split())):
                break
            script.unlink()  # Slurm lists a refused job too, as FAILED
        raise RefusedError(said)

    def _requested(self, job: Job) -> list[int]:
        """Empty if neither the point nor the settings fix the layout. A range of nodes does not."""
        return job.layout(None if self._least else self._most, self._per_node)

    def _layouts(self, job: Job) -> list[list[int]]:
        """The fewest nodes first. Only sbatch knows how many ranks fit, by its constraints, memory and GPUs.

        If the most nodes have too few cores, sbatch may have hardware threads, or leave to overcommit.
        """
        if requested := self._requested(job):
            return [requested] if "nodes" in job.point or len(requested) <= (self._most or math.inf) else []
        (cores, least, most), ranks = self._nodes, job.ranks or 1
        needed = (math.ceil(ranks / each) for each in range(1, max(cores // job.threads, 1) + 1))
        return [job.layout(nodes) for nodes in sorted({min(max(n, least), most, ranks) for n in needed})]

    @cached_property
    def _nodes(self) -> tuple[int, int, int]:
        """The cores of the partition's largest nodes, and the fewest and most nodes that a job may take."""
        rows = JobQueue(self).listing("sinfo", *self.cluster, "--exact", "--format=%P|%c|%X|%Y|%D")
        names = str(self.sbatch.get("partition", self.partition)).split(",")
        own = [row for row in rows if row[0].rstrip("*") in names] or [row for row in rows if "*" in row[0]]
        sizes = [[int(cell) for cell in row[1:]] for row in own or rows]
        largest = max((min(cpus, sockets * cores) for cpus, sockets, cores, _ in sizes), default=1)
        required = self.sbatch.get("nodelist")
        hosts = set(slurm("scontrol", "show", "hostnames", str(required)).stdout.split()) if required else []
        return largest, max(self._least or 1, len(hosts)), self._most or sum(size[-1] for size in sizes) or 1

    def _gpus(self, job: Job) -> dict[str, int]:
        """The options that request the point's GPUs, unless the user's own do."""
        asked = {name: job.point[name] for name in GPU_INPUTS if name in job.point}
        own = [name for name, value in self.sbatch.items() if re.match(r"gpus|gres=.*gpu", f"{name}={value}")]
        if own and asked and not asked.keys() & set(job.passed):
            raise UserError(f"The study and launcher.sbatch.{own[0]} both set the GPUs. Drop the latter.")
        counts = checked(dict[str, CountOrZero], {} if own else asked, "The count of GPUs")
        return {name.replace("_", "-"): count for name, count in counts.items()}

    def _options(self, job: Job, layout: list[int]) -> list[str]:
        gpus = self._gpus(job)
        # Beside a smaller --ntasks, --ntasks-per-node would only be an upper limit. With --overcommit,
        # sbatch would still hold it against a node's CPUs.
        per_node = None if "overcommit" in self.sbatch else layout[0]
        allocation = {"nodes": len(layout), "ntasks-per-node": per_node, "ntasks": len(layout) * layout[0]}
        # A script that starts its own steps has a layout only if the study's axes give it one.
        is_placed = job.ranks or job.placement("nodes") or job.placement("ppn")
        options: dict[str, Any] = {
            "parsable": True,
            "job-name": self.job_name,
            "partition": self.partition,
            "account": self.account,
            "time": self.time_limit,
            "cpus-per-task": job.threads,
            "output": str(self.folder(job) / LOG).replace("%", "%%"),
            "export": "ALL",
            "no-requeue": True,  # we submit it again ourselves, and count the times
            "exclusive": None if self._may_share or gpus else True,  # whole nodes come with all their GPUs
            **{name: count for name, count in gpus.items() if count},
            **self.sbatch,
            **(allocation if is_placed or self.sbatch.keys().isdisjoint([*allocation, "nodelist"]) else {}),
        }
        if options["exclusive"] is not True:  # our jobs then keep out of each other's way by taking turns
            options["dependency"] = ",".join(filter(None, [options.get("dependency"), "singleton"]))
        given = {name: value for name, value in options.items() if value is not None}
        return [f"--{name}" if value is True else f"--{name}={value}" for name, value in given.items()]
