import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mlperf_predict.measure.execution import execute
from mlperf_predict.measure.job import Job

PROGRAMS = Path(__file__).with_name("programs")
OPEN_MPI_OPTIONS = ["--allow-run-as-root", "--oversubscribe"]


class Mpi:
    """An installed MPI, known by the pattern of its tools' names."""

    def __init__(self, tools, folder, options=()):
        self.tools, self.folder, self.options = tools, folder, list(options)

    def tool(self, name):
        return shutil.which(self.tools.format(name)) or pytest.skip(f"no {self.tools.format(name)}")

    def build(self, source, *options, compiler="mpicc"):
        program = self.folder / "".join([source, compiler, *options]).replace("=", "")
        if not program.exists():
            command = [self.tool(compiler), *options, PROGRAMS / source, "-pthread", "-o", program]
            subprocess.run(command, check=True, cwd=self.folder)
        return str(program)

    def run(self, ranks, *argv, **environment):
        job = Job("test", argv, {}, ranks, environment, timeout=120, directory=self.folder, profile="mpi")
        return execute(job, lambda _, words: [self.tool("mpiexec"), *self.options, "-n", str(ranks), *words])

    def profile(self, ranks, *argv, **environment):
        outcome = self.run(ranks, *argv, **environment)
        assert outcome.columns, outcome.stderr
        return outcome.columns | {"stdout": outcome.stdout}


@pytest.fixture(scope="package", autouse=True)
def cache(tmp_path_factory):
    folder = tmp_path_factory.getbasetemp() / "profiler cache"  # the test of LAMMPS uses it too
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "XDG_CACHE_HOME", str(folder))
        yield folder / "mlperf-predict"


@pytest.fixture(scope="session")
def mpich(tmp_path_factory):
    """The wheel, which has no Fortran."""
    return Mpi(str(Path(sys.executable).with_name("{}")), tmp_path_factory.mktemp("mpich"))


@pytest.fixture(scope="session")
def debian_mpich(tmp_path_factory):
    return Mpi("{}.mpich", tmp_path_factory.mktemp("debian_mpich"))


@pytest.fixture(scope="session")
def open_mpi(tmp_path_factory):
    return Mpi("{}.openmpi", tmp_path_factory.mktemp("open_mpi"), OPEN_MPI_OPTIONS)


@pytest.fixture
def mpi(request):
    return request.getfixturevalue(request.param)
