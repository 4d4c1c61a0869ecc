"""Which MPI a command's program uses, and which starter (mpiexec, srun) joins its ranks into one world.

Started by the wrong one, each rank takes itself for the whole job, does all of the work and exits happily.
The times look sound and mean nothing. So the starter is tried before anything is measured.
"""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from mlperf_predict.errors import UserError
from mlperf_predict.measure.job import Job
from mlperf_predict.measure.process import run_process

MISSING_MPI = "Load your cluster's MPI module, or install one with: pip install 'mlperf-predict[mpi]'"
SEPARATE_WORLDS = "starts separate worlds of one rank"

_MOST_WORDS = 200  # of scripts, among which the program is looked for
_ASK_MPI4PY = "from mpi4py import MPI; print(f'<world of {MPI.COMM_WORLD.size}>')"
# Asks a C library directly, so that no compiler is needed. The three ABIs differ in their MPI_COMM_WORLD.
_ASK_LIBRARY = """
import ctypes, sys
mpi, size = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL), ctypes.c_int()
world = ctypes.c_void_p(0x101 if "libmpi_abi" in sys.argv[1] else 0x44000000)
mpi.MPI_Init(None, None)
mpi.MPI_Comm_size(getattr(mpi, "ompi_mpi_comm_world", world), ctypes.byref(size))
print(f"<world of {size.value}>", flush=True)
mpi.MPI_Finalize()
"""
# The variables by which starters tell a rank its place.
_RANK_VARIABLE = r"(?m)^(PMIX?_\w+|OMPI_COMM_WORLD_RANK|PALS_RANKID|MPIRUN_RANK)="
# What no starter can cure, and its remedy.
_FAULTS = {
    "cannot load MPI library": f"mpi4py finds no MPI library. {MISSING_MPI}",
    "No module named 'mpi4py'": "The program's Python has no mpi4py. Install it there, or begin the command "
    "with {python}, the interpreter that runs mlperf-predict.",
}


class StarterError(UserError):
    """The ranks were not started as asked. On a busy cluster that may be a passing fault."""


def first_that_joins(starters: Mapping[str, Sequence[str]], job: Job, ranks: int, remedy: str) -> str:
    """The name of the first of `starters`, each a command for `ranks` ranks, that suits the job's program."""
    answer, problems = f"<world of {ranks}>", []
    if python := mpi4py_interpreter(job):
        question = [*python, "-c", _ASK_MPI4PY]
        remedy += " MPI4PY_LIBMPI under `environment` chooses mpi4py's library."
    elif library := linked_mpi(job, must_load=True):
        question = [sys.executable, "-I", "-S", "-c", _ASK_LIBRARY, str(library)]
        remedy += f" It is linked to {library}."
    else:  # with no library to ask, this at least finds plain copies
        question, answer = ["env"], _RANK_VARIABLE
    for name, starter in starters.items():
        trial = run_process(job, *starter, *question, timeout=120)
        if trial.failure and not trial.timed_out:  # a passing fault must not change the starter
            trial = run_process(job, *starter, *question, timeout=120)
        if re.search(answer, trial.stdout):
            return name
        if fault := next((_FAULTS[words] for words in _FAULTS if words in trial.stderr), None):
            raise UserError(fault)
        problem = f"cannot start an MPI world ({trial.complaint})" if trial.failure else SEPARATE_WORLDS
        problems.append(f"`{shlex.join(starter)}` {problem}.")
    raise StarterError(f"Refusing to measure {job.argv[0]}: {' '.join(problems)} {remedy}")


def installed(names: Iterable[str], folders: Sequence[str]) -> list[str]:
    """The distinct programs so named in `folders`, or beside Python, where the mpich wheel puts them."""
    folders = [*folders, str(Path(sys.executable).parent)]
    distinct: dict[Path, str] = {}
    for found in filter(None, (shutil.which(name, path=folder) for name in names for folder in folders)):
        distinct.setdefault(Path(found).resolve(), str(Path(found).absolute()))
    return list(distinct.values())


def is_program(path: Path) -> bool:
    return os.access(path, os.R_OK if path.suffix in (".py", ".sh") else os.X_OK) and path.is_file()


def program_files(job: Job) -> list[Path]:
    """The files that the command and its scripts name. Any may be the program: think of `nice ./solver`."""
    heads = {path: _head(path) for path in _files(job.argv, job)}
    scripts = [path for path, head in heads.items() if path.suffix == ".sh" or re.match(r"#!.*sh\b", head)]
    inline = job.argv[2:3] if job.argv[0].endswith("sh") and "-c" in job.argv[1:2] else []
    code = re.sub(r"(^|\s)#.*", " ", "\n".join([*inline, *(heads[path] for path in scripts)]))
    words = list(dict.fromkeys(re.findall(r"[\w./+-]+", code)))[:_MOST_WORDS]
    # In `$HERE/solver` and `$(dirname $0)/solver`, the variable is most likely the script's own folder.
    beside = [f"{path.parent}/{word.partition('/')[2]}" for path in scripts for word in words if "/" in word]
    return [*heads, *_files([*words, *beside], job)]


def mpi4py_interpreter(job: Job) -> list[str] | None:
    """The words that start the job's Python, if it is a Python program that uses mpi4py."""
    heads = [_head(path) for path in _files(job.argv, job)]
    # MPI4PY_LIBMPI among the variables names it too.
    if not any("mpi4py" in text.lower() for text in (*job.argv, *job.environment, *heads)):
        return None
    shebang = re.match("#!(.*)", heads[0]) if heads else None
    for words in (job.argv, shebang[1].split() if shebang else []):
        for position, word in enumerate(words):
            if re.fullmatch(r"python[\d.]*", Path(word).name):
                return list(words[: position + 1])
    return None


def linked_mpi(job: Job, must_load: bool = False) -> Path | None:
    """The program's MPI library, if it is a binary that is linked to one."""
    for path in program_files(job):
        libraries = run_process(job, "ldd", path).stdout if _head(path).startswith("\x7fELF") else ""
        if must_load and (missing := re.search(r"(libmpi\S*) => not found", libraries)):
            raise UserError(
                f"{path} needs the MPI library {missing[1]}, which cannot be found. "
                "Load the MPI module that it was built with, or set LD_LIBRARY_PATH under `environment`."
            )
        if mpi := mpi_among(libraries):
            return mpi
    return None


def mpi_among(listing: str) -> Path | None:
    """The core library has the shortest name: libmpi, and not libmpi_usempif08 or libmpifort."""
    paths = re.findall(r"(?:=> |  )(/.*/libmpi[^/\s]*\.so[.\d]*)", listing)
    shortest = min(map(Path, paths), key=lambda path: path.name.index(".so"), default=None)
    return shortest.resolve() if shortest else None


def _files(words: Iterable[str], job: Job) -> list[Path]:
    found = []
    for word in words:
        with suppress(OSError, ValueError):
            if (path := job.directory / word).is_file():
                found.append(path.absolute())
            elif program := shutil.which(word, path=job.environment.get("PATH")):
                found.append(Path(program))
    return found


def _head(path: Path) -> str:
    with suppress(OSError), path.open("rb") as file:
        return file.read(2**16).decode(errors="replace")
    return ""
