"""With real MPI: the mpich wheel, and the system's Open MPI where there is one."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

MPICH = Path(sys.executable).with_name("mpiexec")
OPEN_MPI = shutil.which("mpiexec.openmpi")
# With declarations of its own, so that Open MPI's headers need not be installed.
C_PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
extern struct communicator ompi_mpi_comm_world;
#define MPI_COMM_WORLD &ompi_mpi_comm_world
int MPI_Init(int *, char ***), MPI_Finalize(void), MPI_Comm_rank(void *, int *), MPI_Comm_size(void *, int *);
int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank == 0) fprintf(fopen("worlds", "a"), "%d %s\n", size, getenv("GREETING"));
    return MPI_Finalize();
}
"""

pytestmark = pytest.mark.skipif(not MPICH.exists(), reason="the mpi extra is not installed")
needs_open_mpi = pytest.mark.skipif(not OPEN_MPI, reason="Open MPI is not installed")


@pytest.fixture
def open_mpi_study(bench):
    if not (OPEN_MPI and shutil.which("cc")):
        pytest.skip("Open MPI or a C compiler is not installed")
    (bench.folder / "prog.c").write_text(C_PROGRAM)
    subprocess.run(["cc", "prog.c", "-l:libmpi.so.40", "-o", "prog"], check=True)
    bench.study(command="./prog", space={"processors": [3]}, environment={"GREETING": "hi"}, repetitions=1)


def test_mpich_runs_one_world_of_the_size_asked_for_on_a_host_file(bench, mpi4py_program):
    bench.study(mpi4py_program, command="./prog", space={"processors": [1, 3]}, repetitions=1)
    (bench.folder / "hosts").write_text("localhost:4\n")
    assert bench.collect("launcher.hostfile=hosts").status == 0
    assert sorted(bench.lines("worlds")) == ["1", "3"]


def test_a_program_built_for_open_mpi_gets_its_mpiexec_even_if_mpich_comes_first(
    bench, open_mpi_study, monkeypatch
):
    monkeypatch.setenv("PATH", str(MPICH.parent), prepend=":")
    (bench.folder / "hosts").write_text("localhost slots=1\n")
    assert bench.collect().status == bench.collect("launcher.hostfile=hosts", "out=more.csv").status == 0
    assert bench.lines("worlds") == ["3 hi", "3 hi"]


def assert_refused(bench, mpiexec):
    result = bench.collect(f"launcher.mpiexec={mpiexec}")
    assert result.status == 1
    assert "worlds of one rank" in result.err
    assert not bench.lines("worlds")
    assert not bench.rows()


@pytest.mark.parametrize("command", ["./prog", "./wrapper", "sh -c 'exec ./prog'"])
def test_mpich_is_refused_for_a_program_built_for_open_mpi(bench, open_mpi_study, command):
    bench.program("wrapper", 'exec ./prog "$@"')
    bench.study(command=command, space={"processors": [2]})
    assert_refused(bench, MPICH)


@needs_open_mpi
def test_open_mpi_runs_mpi4py_only_once_that_uses_its_library(bench, mpi4py_program):
    bench.study(mpi4py_program, command=f"{sys.executable} prog", space={"processors": [2]})
    assert "MPI4PY_LIBMPI" in bench.collect(f"launcher.mpiexec={OPEN_MPI}").err
    assert not bench.lines("worlds")

    environment = {"MPI4PY_LIBMPI": "libmpi.so.40"}
    bench.study(command="./prog", space={"processors": [2]}, environment=environment, repetitions=1)
    assert bench.collect(f"launcher.mpiexec={OPEN_MPI}").status == 0
    assert bench.lines("worlds") == ["2"]


def test_a_starter_that_only_makes_copies_is_refused_whatever_the_program(bench):
    bench.program("copies", 'shift 2 && { "$@" & "$@"; wait; }')
    bench.study("echo 1 >> worlds", command="./prog", space={"processors": [2]})
    assert_refused(bench, "./copies")


@pytest.mark.parametrize("library", ["libmpi.so.12", "libmpi_abi.so"])
def test_a_starter_that_sets_the_variables_but_joins_no_world_is_refused(bench, library):
    """As the MPICH of Ubuntu 24.04 does."""
    folder = MPICH.parents[1] / "lib"
    if not ((folder / library).exists() and shutil.which("cc")):
        pytest.skip(f"{library} or a C compiler is not installed")
    (bench.folder / "prog.c").write_text(
        "int MPI_Finalized(int *); int main(int n) { return MPI_Finalized(&n); }"
    )
    subprocess.run(["cc", "prog.c", folder / library, f"-Wl,-rpath,{folder}", "-o", "prog"], check=True)
    bench.program("copies", 'shift 2 && { PMI_RANK=0 "$@" & PMI_RANK=1 "$@"; wait; }')
    bench.study(command="./prog", space={"processors": [2]}, repetitions=1)
    assert_refused(bench, "./copies")
    assert bench.collect().status == 0


def test_a_missing_mpi_library_is_explained(bench, mpi4py_program):
    environment = {"MPI4PY_LIBMPI": "libabsent.so"}
    bench.study(mpi4py_program, command="./prog", space={"processors": [2]}, environment=environment)
    result = bench.collect()
    assert result.status == 1
    assert "no MPI library" in result.err
    assert "mlperf-predict[mpi]" in result.err


def test_ranks_that_hang_are_all_ended_and_crowded_runs_are_marked(bench, monkeypatch):
    monkeypatch.setattr("mlperf_predict.measure.launchers.local.usable_cores", lambda: 1)
    script = "[ $1 != 3 ] || { echo $$ >> pids; exec sleep 300; }"
    bench.study(
        script, command="./prog {processors}", space={"processors": [1, 2, 3]}, repetitions=1, timeout=2
    )
    assert "more ranks or threads than there are cores" in bench.collect().err
    assert bench.runs("processors", "oversubscribed") == [("1", "False"), ("2", "True"), ("3", "True")]
    assert bench.runs("processors", "status")[-1] == ("3", "timeout")
    assert len(bench.lines("pids")) == 3
    bench.wait_until(lambda: not any(map(bench.alive, bench.lines("pids"))))


@pytest.mark.parametrize(
    ("axes", "hosts", "message"),
    [
        ({"nodes": [1, 2]}, None, "nodes=2, but would run on 1"),
        ({"ppn": [2, 4]}, None, "ppn=2, but would run with 4"),
        ({"nodes": [3]}, "a\nb\nc\n", "take 2 of them"),
        ({"ppn": [1]}, "# mine\na:4\nb slots=4\n", "needs 4 nodes; hosts names 2"),
    ],
)
def test_a_placement_that_would_not_be_honoured_is_refused(bench, axes, hosts, message):
    bench.study(command="touch ran", space={"processors": [4], **axes})
    (bench.folder / "hosts").write_text(hosts or "")
    assert message in bench.collect("dry_run=true", *(["launcher.hostfile=hosts"] if hosts else [])).err


def test_a_host_file_places_ranks_on_the_nodes_asked_for(bench):
    """MPICH tells each rank how many share its host. Both names are this machine."""
    script = "echo $MPI_LOCALNRANKS >> placed-$1"
    bench.study(script, command="./prog {nodes}", space={"processors": [4], "nodes": [1, 2]}, repetitions=1)
    (bench.folder / "hosts").write_text("localhost:4\n127.0.0.1:4\n")
    settings = "launcher.hostfile=hosts", f"launcher.mpiexec={MPICH}", "launcher.arguments=-launcher fork"
    assert bench.collect(*settings).status == 0
    assert (bench.lines("placed-1"), bench.lines("placed-2")) == (["4"] * 4, ["2"] * 4)


def test_an_open_quote_in_the_arguments_is_explained(bench):
    bench.study(command="true", space={"processors": [1]})
    assert "Fix its quotes" in bench.collect("launcher.arguments=-x 'a").err


def test_a_serial_program_may_have_nodes_of_its_own(bench):
    bench.study(command="true --graph-nodes {nodes}", space={"nodes": [1000]})
    assert bench.collect().status == 0
