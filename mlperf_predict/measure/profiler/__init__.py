"""Split any MPI program's time into computation and communication, without touching its source.

`prefix` gives the words that preload profiler.c into each rank, and `with_profile` reads what it reports.
"""

import re
from dataclasses import replace

from mlperf_predict.errors import UserError
from mlperf_predict.measure.launchers.launcher import Job, Outcome
from mlperf_predict.measure.profiler.library import library_for

MODES = ("mpi",)
COLUMNS = ("comp_time", "comm_time", "mpi_calls", "mpi_bytes", "peak_memory", "imbalance")

# The shell stays, to keep its standard error open for the record where a job script redirects the program's.
_PRELOAD = (
    'export LD_LIBRARY_PATH="$1${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" '
    'LD_PRELOAD="$2${LD_PRELOAD:+:$LD_PRELOAD}" MLPERF_PREDICT_STDERR=/proc/$$/fd/2; shift 2; "$@"; exit'
)
_RECORD = re.compile(r"mlperf-predict profile:((?: \w+=-?\d+)+) end")
_NANOSECONDS = 1e9


def prefix(job: Job) -> list[str]:
    """The words that go between mpiexec or srun and the program. The first call compiles the profiler."""
    library = library_for(job)
    preload = library.name if " " in str(library) else str(library)  # LD_PRELOAD splits at spaces
    return ["/bin/sh", "-c", _PRELOAD, "sh", str(library.parent), preload]


def with_profile(outcome: Outcome) -> Outcome:
    """With the profile's columns unless the program failed, and its error output without our record."""
    record = _record(outcome)
    return replace(
        outcome, columns=_columns(record) if record else {}, stderr=_RECORD.sub("", outcome.stderr)
    )


def _columns(record: dict[str, int]) -> dict[str, float]:
    """`COLUMNS`, then the time of each kind of call, which `hotspots` takes for regions."""
    ranks = record["ranks"]
    computing, elapsed = record["computing"] / ranks / _NANOSECONDS, record["max_elapsed"] / _NANOSECONDS
    communicating = max(elapsed - computing, 0.0)
    kinds = {
        f"{name}_time": record[name] / ranks / _NANOSECONDS for name in record if name.startswith("MPI_")
    }
    if ranks > 1:  # those that finish early wait there for the last
        kinds["MPI_Finalize_time"] = max(communicating - sum(kinds.values()), 0.0)
    imbalance = record["max_computing"] * ranks / max(record["computing"], 1) - 1
    values = (computing, communicating, record["calls"], record["bytes"], record["max_memory"], imbalance)
    return dict(zip(COLUMNS, values, strict=True)) | kinds


def _record(outcome: Outcome) -> dict[str, int] | None:
    program, ranks = outcome.job.argv[0], outcome.job.ranks
    lines = _RECORD.findall(outcome.stderr)
    records = [{name: int(value) for name, value in re.findall(r"(\w+)=(\S+)", line)} for line in lines]
    if any("mpi_libraries" in record for record in records):
        raise UserError(
            f"The profiler was built for another MPI library than the one that {program} loads. "
            "Name the program's own mpicc as MPICC under the study's `environment`."
        )
    if re.search(r"profiler-\w+\.so' from LD_PRELOAD cannot be preloaded", outcome.stderr):
        raise UserError(
            "Some ranks cannot load the profiler. Set XDG_CACHE_HOME, where it is kept, to a folder that "
            "every node and container sees."
        )
    if len(records) > 1 or (records and ranks not in (None, records[0]["ranks"])):
        raise UserError(
            f"{program} ran as {len(records)} MPI world(s) of {records[0]['ranks']} rank(s), but a profile "
            "is of one world that holds every rank. Use the launcher of the program's own MPI library "
            "(launcher.mpiexec, or launcher.mpi under Slurm), and one MPI program to a study."
        )
    if outcome.failure:
        return None
    if not records:
        raise UserError(
            f"The profiler did not see {program} call MPI_Init and MPI_Finalize. A static binary cannot be "
            "profiled: link it to the shared MPI library. A script must pass LD_PRELOAD and LD_LIBRARY_PATH "
            "on to the program. For a program without MPI, remove `profile` from the study."
        )
    if records[0]["ranks"] > 1 and not any(name.startswith("MPI_") for name in records[0]):
        raise UserError(
            f"The profiler saw no MPI call between MPI_Init and MPI_Finalize on any rank of {program}. "
            "If the ranks do communicate, link the part that does to the shared MPI library. "
            "If not, remove `profile` from the study."
        )
    return records[0]
