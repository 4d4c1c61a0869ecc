"""Make sure that a starter (mpiexec, srun) joins a program's ranks into one MPI world.

Started by the wrong one, each rank takes itself for the whole job, does all of the work and exits happily.
The times look sound and mean nothing. So the starter is tried before anything is measured.
"""

import re
import shlex
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from mlperf_predict.errors import UserError
from mlperf_predict.measure.launchers.launcher import Job
from mlperf_predict.measure.process import Finished, run_process

MISSING_MPI = "Load your cluster's MPI module, or install one with: pip install 'mlperf-predict[mpi]'"
SEPARATE_WORLDS = "starts separate worlds of one rank"

_TRIAL_SECONDS = 120
_MOST_WORDS = 200
_PRINT_WORLD_SIZE = "from mpi4py import MPI; print(f'<world of {MPI.COMM_WORLD.size}>')"

# A library's file name, and the variables by which a starter that it understands tells a rank its place.
_FAMILIES = {
    "Open MPI": (r"libmpi\.so\.[24]0\b", r"^(OMPI_COMM_WORLD_RANK|PMIX_RANK)="),
    "MPICH": (r"libmpich\.so|libmpi\.so\.12\b", r"^(PMI_RANK|PMI_FD|PMI_PORT)="),
}
_ANY_STARTER = r"^(PMIX?_\w+|OMPI_COMM_WORLD_RANK|PALS_RANKID|MPIRUN_RANK)="


def first_that_joins(starters: Mapping[str, Sequence[str]], job: Job, ranks: int, remedy: str) -> str:
    """The name of the first of `starters`, each a command for `ranks` ranks, that suits the job's program."""
    problems = []
    for name, starter in starters.items():
        problem = _problem(starter, job, ranks)
        if problem is None:
            return name
        problems.append(f"`{shlex.join(starter)}` {problem}.")
    raise UserError(f"Refusing to measure {job.argv[0]}: {' '.join(problems)} {remedy}")


def _problem(starter: Sequence[str], job: Job, ranks: int) -> str | None:
    if python := _mpi4py_interpreter(job):
        trial = _run([*starter, *python, "-c", _PRINT_WORLD_SIZE], job)
        if "cannot load MPI library" in trial.stderr:
            raise UserError(f"mpi4py finds no MPI library. {MISSING_MPI}")
        if "No module named 'mpi4py'" in trial.stderr:
            raise UserError(
                f"{python[-1]} has no mpi4py. Install it there, or begin the command with {{python}}, "
                "the interpreter that runs mlperf-predict."
            )
        if f"<world of {ranks}>" in trial.stdout:
            return None
        problem = _failed(trial) if trial.failure else SEPARATE_WORLDS
        return f"{problem} (MPI4PY_LIBMPI under `environment` chooses mpi4py's library)"

    family = _linked_family(job)
    trial = _run([*starter, "env"], job)
    if trial.failure:
        return _failed(trial)
    if re.search(_FAMILIES[family][1] if family else _ANY_STARTER, trial.stdout, re.MULTILINE):
        return None
    return SEPARATE_WORLDS + (f" with a program built for {family}" if family else "")


def _run(argv: Sequence[str], job: Job) -> Finished:
    return run_process(argv, environment=job.environment, timeout=_TRIAL_SECONDS, directory=job.directory)


def _failed(trial: Finished) -> str:
    said = " ".join(line.strip() for line in trial.stderr.splitlines() if line.strip("- \0"))
    return f"cannot start an MPI world ({trial.failure}): {said[:400].rstrip('.')}"


def _wrapped_words(job: Job) -> list[str]:
    """The words of the shell scripts that the command runs, among which the real program will be."""
    inline = [
        script for flag, script in pairwise(job.argv[:3]) if flag == "-c" and job.argv[0].endswith("sh")
    ]
    heads = [(path.suffix, _head(path).decode(errors="replace")) for path in _files(job.argv, job)]
    scripts = [head for suffix, head in heads if suffix == ".sh" or re.match(r"#!.*sh\b", head)]
    code = re.sub(r"(^|\s)#.*", " ", "\n".join([*inline, *scripts]))
    return list(dict.fromkeys(re.findall(r"[\w./+-]+", code)))[:_MOST_WORDS]


def _files(words: Iterable[str], job: Job) -> list[Path]:
    """The files that `words` name. Any may be the program: think of `taskset 3 ./solver`."""
    found = []
    for word in words:
        with suppress(OSError, ValueError):
            path = (job.directory or Path()) / word
            if path.is_file():
                found.append(path.absolute())
            elif program := shutil.which(word, path=job.environment.get("PATH")):
                found.append(Path(program))
    return found


def _head(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(2**16)
    return b""


def _mpi4py_interpreter(job: Job) -> list[str] | None:
    """The words that start the job's Python, if it is a Python program that uses mpi4py."""
    heads = [_head(path) for path in _files(job.argv, job)]
    if not any("mpi4py" in word for word in job.argv) and not any(b"mpi4py" in head for head in heads):
        return None
    first_line = heads[0].partition(b"\n")[0].decode(errors="replace") if heads else ""
    for words in (job.argv, first_line[2:].split() if first_line.startswith("#!") else []):
        for position, word in enumerate(words):
            if re.fullmatch(r"python[\d.]*", Path(word).name):
                return list(words[: position + 1])
    return None


def _linked_family(job: Job) -> str | None:
    for path in _files([*job.argv, *_wrapped_words(job)], job):
        if _head(path).startswith(b"\x7fELF"):
            libraries = _run(["ldd", str(path)], job).stdout
            if missing := re.search(r"(libmpi\S*) => not found", libraries):
                raise UserError(
                    f"{path} needs the MPI library {missing[1]}, which cannot be found. "
                    "Load the MPI module that it was built with, or set LD_LIBRARY_PATH under `environment`."
                )
            for family, (library, _) in _FAMILIES.items():
                if re.search(library, libraries):
                    return family
    return None
