"""Compile the profiler for the MPI library that a program uses, once."""

import os
import platform
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from mlperf_predict.errors import UserError
from mlperf_predict.measure.job import Job
from mlperf_predict.measure.process import run_process
from mlperf_predict.measure.profiler import calls
from mlperf_predict.measure.program import installed, linked_mpi, mpi4py_interpreter, mpi_among, program_files
from mlperf_predict.table.provenance import digest

_SOURCES = Path(__file__).parent
_COMPILERS = ("mpicc", "mpicc.openmpi", "mpicc.mpich", "mpiicx", "cc")  # on a Cray, cc knows MPI
_SMALLEST_PROGRAM = "#include <mpi.h>\nint main(void) { return MPI_Init(0, 0); }\n"
_PRINT_LIBRARIES = (
    "import mpi4py; mpi4py.rc.initialize = False; import mpi4py.MPI; print(open('/proc/self/maps').read())"
)

_libraries: dict[str, Path] = {}  # the MPI library of a job, by all that decides it


def library_for(job: Job) -> Path:
    """The compiled profiler that suits the job's program."""
    if sys.platform != "linux":
        raise UserError("`profile` needs Linux. Remove it from the study to measure the total time alone.")
    variables, mpi = {**os.environ, **job.environment}, _mpi_of(job)
    sources = [file.read_bytes() for file in [*sorted(_SOURCES.glob("*.[ch]")), Path(calls.__file__)]]
    folder = Path(variables.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "mlperf-predict"
    library = folder / f"profiler-{digest((sources, mpi, mpi.stat().st_mtime, platform.machine()))}.so"
    if library.exists():
        return library
    compiler, _ = matching_compiler(mpi, job)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder) as aside:  # several jobs may be at it
            Path(aside, "header.h").write_text(calls.HEADER)
            header = run_process(job, compiler, "-E", "-xc", f"{aside}/header.h").stdout
            Path(aside, "wrappers.h").write_text(calls.wrappers(re.sub(r"(?m)^#.*\n", "", header)))
            options = ["-shared", "-fPIC", "-pthread", f"-I{aside}", "-ldl"]
            build(job, compiler, "profiler.c", Path(aside, "profiler.so"), *options)
            return Path(aside, "profiler.so").replace(library)
    except OSError as error:
        raise UserError(
            f"Cannot keep the profiler in {folder}: {error.strerror}. Set XDG_CACHE_HOME to another folder."
        ) from error


def _mpi_of(job: Job) -> Path:
    programs = [path for path in program_files(job) if os.access(path, os.X_OK)]
    pythons = [str(path) for path in programs if re.fullmatch(r"python[\d.]*", path.name)]
    python = mpi4py_interpreter(job) or pythons[:1]
    key = repr((programs, python, {**os.environ, **job.environment}, job.directory.absolute()))
    if key not in _libraries:
        mpi = linked_mpi(job)
        if python and not mpi:
            mpi = mpi_among(run_process(job, *python, "-c", _PRINT_LIBRARIES).stdout)
        # It may be loaded at run time. The profiler itself refuses a wrong guess.
        _libraries[key] = mpi or matching_compiler(None, job)[1]
    return _libraries[key]


def matching_compiler(mpi: Path | None, job: Job) -> tuple[str, Path]:
    """The first compiler that links to `mpi`, or to any MPI library, with that library."""
    variables, findings = {**os.environ, **job.environment}, []
    folders = [*([str(mpi.parents[1] / "bin")] if mpi else []), *os.get_exec_path(variables)]
    with TemporaryDirectory() as folder:
        source, program = Path(folder, "smallest.c"), Path(folder, "smallest")
        source.write_text(_SMALLEST_PROGRAM)
        for compiler in [variables["MPICC"]] if variables.get("MPICC") else installed(_COMPILERS, folders):
            trial = run_process(job, compiler, source, "-o", program)
            linked = None if trial.failure else mpi_among(run_process(job, "ldd", program).stdout)
            if linked and mpi in (None, linked):
                return compiler, linked
            if linked or Path(compiler).name != "cc":
                fault = f"fails ({trial.complaint})" if trial.failure else f"is for {linked or 'static MPI'}"
                findings.append(f"{compiler} {fault}")
    raise UserError(
        f"This needs a C compiler and the mpicc of the program's MPI{f' ({mpi})' if mpi else ''}, but "
        f"{'; '.join(findings) or 'there is no mpicc'}. Load that MPI's module or install its development "
        "package and gcc, or name its mpicc in the variable MPICC, as under a study's `environment`."
    )


def build(job: Job, compiler: str, source: str, product: Path, *options: str) -> None:
    # At -O1 neither GCC nor Clang uses vectors, so the speeds that machine.h measures compare.
    compiled = run_process(job, compiler, "-O1", "-w", "-o", product, _SOURCES / source, *options)
    if compiled.failure:
        raise UserError(
            f"{compiler} cannot compile {source} ({compiled.complaint}). It needs MPI 3 or later, "
            "and GCC or Clang behind mpicc (OMPI_CC or MPICH_CC chooses it)."
        )
