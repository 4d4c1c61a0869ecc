"""What runs inside a Slurm allocation: one job, whose outcome is left in a file for the collector."""

import json
from pathlib import Path

from mlperf_predict.atomic import write_atomically
from mlperf_predict.errors import UserError
from mlperf_predict.measure.launchers.launcher import Job, Outcome, execute
from mlperf_predict.measure.world import first_that_joins

_OUTCOME = "outcome.json"
_INTERFACES = (None, "pmix", "pmi2")  # the cluster's default first


def srun(job: Job, mpi: str | None) -> list[str]:
    interface = [f"--mpi={mpi}"] if mpi else []
    return ["srun", *interface, f"--ntasks={job.ranks}", f"--cpus-per-task={job.threads}"]


def run_in_allocation(job: Job, mpi: str | None, check_world: bool, folder: Path) -> None:
    try:
        outcome = execute(job, [*_starter(job, mpi, check_world), *job.argv])
        record = {name: getattr(outcome, name) for name in ("stdout", "stderr", "wall_time", "failure")}
    except UserError as refusal:
        record = {"refusal": str(refusal)}
    write_atomically(folder / _OUTCOME, json.dumps(record))


def read_outcome(job: Job, folder: Path) -> Outcome | None:
    """None if the job has left none. Raises what the job refused."""
    try:
        record = json.loads((folder / _OUTCOME).read_bytes())
    except FileNotFoundError:
        return None
    if "refusal" in record:
        raise UserError(record["refusal"])
    return Outcome(job, **record)


def _starter(job: Job, mpi: str | None, check_world: bool) -> list[str]:
    if job.ranks is None:
        return []
    if not check_world:
        return srun(job, mpi)
    starters = {str(interface): srun(job, interface) for interface in ([mpi] if mpi else _INTERFACES)}
    remedy = "Set launcher.mpi to one of `srun --mpi=list` that the program's MPI library speaks."
    return starters[first_that_joins(starters, job, job.ranks, remedy)]
