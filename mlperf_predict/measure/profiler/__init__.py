"""Split any MPI program's time into computation and communication, without touching its source.

`preloaded` gives the words that preload profiler.c into each rank, and `with_profile` reads what it reports.
"""

import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from tempfile import TemporaryDirectory

from mlperf_predict.errors import UserError
from mlperf_predict.measure.job import Job, Outcome
from mlperf_predict.measure.profiler.library import library_for

COLUMNS = ("comp_time", "comm_time", "mpi_calls", "mpi_bytes", "peak_memory", "imbalance")
# The speed of the profiled machine: its column, the record's name for it, and the factor between them.
_MACHINE = {
    "profiled_clock_mhz": ("mhz", 1),
    "profiled_core_gflops": ("mflops", 1e3),
    "profiled_core_memory_gbs": ("memory_mbs", 1e3),
    "profiled_latency_us": ("latency_ns", 1e3),
    "profiled_rank_mbit": ("kbit", 1e3),
}

# The arguments are the library's name, two folders that may hold it, and the program. A rank that cannot
# load it ends by a signal, which stops the whole job. Otherwise the shell stays, to keep its standard error
# open for the record where a job script redirects the program's.
_PRELOAD = (
    'folder=$2; [ -r "$2/$1" ] || folder=$3; '
    'case $folder in *" "*) library=$1;; *) library=$folder/$1;; esac; '
    'export LD_LIBRARY_PATH="$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" '
    'LD_PRELOAD="$library${LD_PRELOAD:+:$LD_PRELOAD}" MLPERF_PREDICT_STDERR=/proc/$$/fd/2; '
    'case $(/bin/sh -c : 2>&1 || echo "$1") in *"$1"*) /bin/sh -c :; '
    'echo "mlperf-predict profile: not_loaded=1 end" >&2; kill -9 $$;; esac; shift 3; "$@"; exit'
)
_REFUSALS = {
    "another_mpi": "The profiler was built for another MPI library than the one that {program} loads. "
    "Name the program's own mpicc as MPICC under the study's `environment`.",
    "not_loaded": "Some ranks of {program} cannot load the profiler. Run the study in a folder that every "
    "node and container sees, with the same MPI on each. A script must pass LD_PRELOAD on to every rank.",
    "spawns": "{program} starts more ranks with MPI_Comm_spawn, and a profile would miss their work. "
    "Remove `profile` from the study to measure the total time.",
    "worlds": "{program} did not run as one MPI world of all its ranks. Use the launcher of its own MPI "
    "library (launcher.mpiexec, or launcher.mpi under Slurm), and one MPI program per study.",
    "no_init": "The profiler did not see {program} call MPI_Init and MPI_Finalize. A static binary cannot be "
    "profiled: link it to the shared MPI library. A script must pass LD_PRELOAD and LD_LIBRARY_PATH on to "
    "the program. For a program without MPI, remove `profile` from the study.",
    "no_calls": "The profiler saw no MPI call on any rank of {program}. If the ranks do communicate, link "
    "the part that does to the shared MPI library. If not, remove `profile` from the study.",
}
_RECORD = re.compile(r"mlperf-predict profile:((?: \w+=-?\d+)+) end")
_NANOSECONDS = 1e9


@contextmanager
def preloaded(job: Job) -> Iterator[list[str]]:
    """The words that go between mpiexec or srun and the program. The first call compiles the profiler.

    Every node sees the program's working folder, but maybe not the cache. So a copy lies there meanwhile.
    """
    if not job.profile:
        yield []
        return
    library = library_for(job)
    home = (job.folder or job.directory).absolute()
    folder = str(library.parent)
    with ExitStack() as stack:
        with suppress(OSError):  # the folder may be read-only
            if not {":", ";"} & set(str(home)):  # the loader would split the path there
                folder = stack.enter_context(TemporaryDirectory(None, ".profiler-", home, True))
                shutil.copy(library, folder)
        yield ["/bin/sh", "-c", _PRELOAD, "sh", library.name, folder, str(library.parent)]


def with_profile(outcome: Outcome) -> Outcome:
    """With the profile's columns unless the program failed, and its error output without our record."""
    lines = _RECORD.findall(outcome.stderr)
    records = [{name: int(value) for name, value in re.findall(r"(\w+)=(\S+)", line)} for line in lines]
    if reason := _refusal(records, outcome):
        raise UserError(_REFUSALS[reason].format(program=outcome.job.argv[0]))
    columns = {} if outcome.failure else _columns(records[0])
    return replace(outcome, columns=columns, stderr=_RECORD.sub("", outcome.stderr))


def _refusal(records: list[dict[str, int]], outcome: Outcome) -> str | None:
    """The key of what keeps the program from being profiled. The profiler itself reports the first three."""
    if not records:
        return None if outcome.failure else "no_init"
    if own := [reason for reason in _REFUSALS if any(reason in record for record in records)]:
        return own[0]
    if len(records) > 1 or outcome.job.ranks not in (None, records[0]["ranks"]):
        return "worlds"
    is_silent = records[0]["ranks"] > 1 and not any(name.startswith("MPI_") for name in records[0])
    return "no_calls" if is_silent and not outcome.failure else None


def _columns(record: dict[str, int]) -> dict[str, float]:
    """`COLUMNS`, what `cluster=` needs, and the time of each kind of call, which are `hotspots`' regions."""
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
    traffic = {
        f"mpi_{name}": record[name] for name in record if name.startswith(("path_", "typical_", "node_"))
    }
    # Many ranks may send to one, which then sets the pace.
    traffic["mpi_path_bytes"] = max(record["path_bytes"], record.get("node_bytes_1", 0))
    machine = {column: record[name] / factor for column, (name, factor) in _MACHINE.items() if record[name]}
    return dict(zip(COLUMNS, values, strict=True)) | {"mpi_ranks": ranks} | traffic | machine | kinds
