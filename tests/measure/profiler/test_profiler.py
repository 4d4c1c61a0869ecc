import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from mlperf_predict.errors import UserError
from mlperf_predict.measure.execution import execute
from mlperf_predict.measure.job import Job
from mlperf_predict.resources import WORKLOADS

both = pytest.mark.parametrize("mpi", ["mpich", "open_mpi"], indirect=True)


def counts(profile):
    return [profile["mpi_calls"], profile["mpi_bytes"]]


def own_clocks(profile):
    """Each rank's seconds of work and of waiting, as timed.c saw them."""
    return np.loadtxt(profile["stdout"].splitlines(), unpack=True)


@pytest.mark.parametrize(("mpi", "compiler"), [("mpich", "mpicc"), ("open_mpi", "mpicxx")], indirect=["mpi"])
def test_every_family_of_call_is_counted_exactly(mpi, compiler):
    profile = mpi.profile(3, mpi.build("traffic.c", "-DOMPI_SKIP_MPICXX", compiler=compiler))
    assert counts(profile) == [int(word) for word in profile["stdout"].split()]


@pytest.mark.parametrize("binding", [77, 90, 2008])
@pytest.mark.parametrize("mpi", ["debian_mpich", "open_mpi"], indirect=True)
def test_each_fortran_binding_is_counted_once(mpi, binding):
    options = [f"-DBINDING={binding}", "-fallow-argument-mismatch"]
    assert counts(mpi.profile(2, mpi.build("traffic.F90", *options, compiler="mpifort"))) == [16, 1040]


@pytest.mark.parametrize(
    ("mpi", "library"), [("mpich", "libmpi.so.12"), ("open_mpi", "libmpi.so.40")], indirect=["mpi"]
)
def test_mpi4py_is_counted(mpi, library):
    program = (
        "from mpi4py.MPI import COMM_WORLD as world; world.Bcast(bytearray(1000)); "
        "world.Sendrecv(bytearray(70), 1 - world.rank, recvbuf=bytearray(70))"
    )
    chosen = {"MPI4PY_LIBMPI": library} if library.endswith("40") else {}
    assert counts(mpi.profile(2, sys.executable, "-c", program, **chosen)) == [4, 1140]


@both
def test_waiting_is_communication_and_the_times_add_up_to_the_longest_rank(mpi):
    profile = mpi.profile(2, mpi.build("timed.c"), "wait")
    work, waited = own_clocks(profile)
    span = max(work + waited)
    planted = {
        "comp_time": work.mean(),
        "comm_time": span - work.mean(),
        "MPI_Barrier_time": waited.mean(),
        "MPI_Finalize_time": span - (work + waited).mean(),
        "imbalance": work.max() / work.mean() - 1,
    }
    assert work.mean() >= 0.8
    assert {name: profile[name] for name in planted} == pytest.approx(planted, rel=0.05)


def test_spinning_on_a_request_is_waiting_but_work_between_polls_is_not(mpich):
    profile = mpich.profile(1, mpich.build("polling.c", "-rdynamic"))
    assert [profile["comp_time"], profile["comm_time"]] == pytest.approx([0.02, 0.01], rel=0.05)


def test_threads_that_wait_together_count_once(mpich):
    profile = mpich.profile(2, mpich.build("timed.c"), "threads")
    assert counts(profile) == [3000, 6000]
    # Rank 0 waits in three threads at once. Summed, they would leave it less than no computation.
    assert profile["MPI_Recv_time"] == pytest.approx(own_clocks(profile)[1].max() / 2, rel=0.05)
    kinds = sum(seconds for name, seconds in profile.items() if name.startswith("MPI_"))
    assert kinds == pytest.approx(profile["comm_time"])


# Four ranks, and ten steps with messages of 100,000 bytes. The figures are worked out by hand.
@pytest.mark.parametrize(
    ("pattern", "messages_in_a_row", "rounds", "of_one_rank", "of_two_ranks"),
    [
        ("ring", 1, 1, 1, 1),
        ("persistent", 1, 1, 1, 1),
        ("reversed", 1, 1, 1, 2),  # a ring in a communicator that numbers the ranks 0, 2, 1, 3
        ("alltoall", 3, 2, 3, 4),
        ("master", 6, 4, 3, 2),  # it sends to each worker, and then receives from each
        ("gather", 3, 2, 3, 2),
        ("turns", 2, 6, 1, 0),  # ranks 0 and 1 talk, and only after a barrier 2 and 3
    ],
)
def test_the_critical_path_and_the_busiest_node(
    open_mpi, pattern, messages_in_a_row, rounds, of_one_rank, of_two_ranks
):
    profile = open_mpi.profile(4, open_mpi.build("patterns.c"), pattern)
    names = ["mpi_path_bytes", "mpi_node_bytes_1", "mpi_node_bytes_2"]
    assert [profile[name] / 1e6 for name in names] == [messages_in_a_row, of_one_rank, of_two_ranks]
    assert (profile["mpi_path_rounds"], profile["mpi_typical_bytes"]) == (10 * rounds, 100_000)


@both
def test_a_program_that_spawns_ranks_is_refused(mpi):
    with pytest.raises(UserError, match="MPI_Comm_spawn"):
        mpi.run(2, mpi.build("patterns.c"), "spawn")


def run_with(mpi, tmp_path, words_of_rank_1, program=None):
    """With other words than the profiler's own in front of one of the two ranks."""
    job = Job(
        "test",
        [program or mpi.build("patterns.c"), "ring"],
        {},
        2,
        timeout=60,
        directory=tmp_path,
        profile="mpi",
    )
    start = [mpi.tool("mpiexec"), *mpi.options]
    return execute(job, lambda _, words: [*start, "-n", "1", *words, ":", "-n", "1", *words_of_rank_1(words)])


@both
def test_a_node_that_cannot_load_the_profiler_stops_the_run_with_the_remedy(mpi, tmp_path, cache):
    with pytest.raises(UserError, match=r"cannot load the profiler.*folder that every node"):
        run_with(
            mpi, tmp_path, lambda words: ["/none" if "/" in w and Path(w).is_dir() else w for w in words]
        )
    outcome = run_with(mpi, tmp_path, lambda words: ["/none" if w == str(cache) else w for w in words])
    assert outcome.columns["mpi_bytes"] == 2e6  # a node need not see the cache
    assert not list(tmp_path.iterdir())


def test_a_rank_that_drops_the_profiler_is_noticed_at_the_start(mpich, tmp_path):
    with pytest.raises(UserError, match="pass LD_PRELOAD on"):
        run_with(mpich, tmp_path, lambda words: words[-2:], mpich.build("hasty.c", "-rdynamic"))


def test_peak_memory_is_the_largest_ranks(mpich):
    assert 200 < mpich.profile(2, mpich.build("timed.c"), "memory")["peak_memory"] / 2**20 < 260


def test_one_rank_need_not_communicate_but_two_must(mpich):
    program = mpich.build("timed.c")
    assert counts(profile := mpich.profile(1, program, "nothing")) == [0, 0]
    assert profile["comm_time"] == profile["imbalance"] == 0 < profile["comp_time"]
    with pytest.raises(UserError, match="saw no MPI call"):
        mpich.profile(2, program, "nothing")


def test_a_job_script_may_redirect_all_output(mpich, tmp_path):
    script = tmp_path / "job.sh"
    script.write_text(f"exec {mpich.build('timed.c')} memory >/dev/null 2>&1\n")
    assert mpich.profile(2, "sh", str(script))["mpi_calls"] == 2


def test_a_program_that_fails_has_no_profile_and_keeps_its_status_and_last_words(mpich):
    outcome = mpich.run(1, "sh", "-c", f"echo oh >&2; {mpich.build('timed.c')} nothing; exit 7")
    assert (outcome.failure, outcome.columns, outcome.stderr.split()[-1]) == ("exit status 7", {}, "oh")


def test_a_static_binary_is_refused(mpich, tmp_path):
    program = str(tmp_path / "static")
    subprocess.run(["cc", "-static", "-xc", "-", "-o", program], input=b"int main() {}", check=True)
    with pytest.raises(UserError, match="A static binary cannot be profiled"):
        mpich.profile(2, program)


def test_a_program_of_another_mpi_is_stopped_before_it_crashes(mpich, open_mpi):
    hidden = {"PROGRAM": open_mpi.build("timed.c"), "MPICC": mpich.tool("mpicc")}
    with pytest.raises(UserError, match=r"another MPI library .* MPICC"):
        open_mpi.profile(2, "sh", "-c", "$PROGRAM wait", **hidden)


@pytest.mark.parametrize(
    ("environment", "cause"),
    [({"MPICC": "mpicc.openmpi"}, "is for /.*libmpi.so.40"), ({"MPICH_CC": "no-compiler"}, "no-compiler")],
)
def test_without_the_right_compiler_the_message_says_what_was_found(
    mpich, open_mpi, tmp_path, environment, cause
):
    open_mpi.tool("mpicc")
    with pytest.raises(UserError, match=f"needs a C compiler .*{cause}.* MPICC"):
        mpich.run(2, mpich.build("timed.c"), XDG_CACHE_HOME=str(tmp_path), **environment)


def test_a_cached_profiler_needs_no_compiler(mpich):
    program = mpich.build("timed.c")
    mpich.profile(1, program, "nothing")
    assert mpich.profile(1, program, "nothing", MPICC="none")


def test_lammps_sends_what_open_mpis_own_monitoring_sees(open_mpi, tmp_path):
    if not shutil.which("lmp"):
        pytest.skip("LAMMPS is not installed (Debian: lammps)")
    monitoring = {
        "OMPI_MCA_pml": "ob1,monitoring",
        "OMPI_MCA_pml_monitoring_enable": "2",  # apart from the messages that make up collectives
        "OMPI_MCA_pml_monitoring_enable_output": "3",
        "OMPI_MCA_pml_monitoring_filename": str(tmp_path / "seen"),
    }
    lammps = ["lmp", "-in", str(WORKLOADS / "lammps" / "in.argon"), "-log", "none", "-var", "cells", "6"]
    profile = open_mpi.profile(2, *lammps)
    start = [open_mpi.tool("mpiexec"), *open_mpi.options, "-n", "2"]
    subprocess.run([*start, *lammps], env=os.environ | monitoring, check=True, capture_output=True)
    seen = "".join(file.read_text() for file in tmp_path.glob("seen*"))
    sent = sum(map(int, re.findall(r"^E\t\d\t\d\t(\d+) bytes", seen, re.MULTILINE)))
    assert 0 < profile["mpi_bytes"] - sent < 0.001 * sent  # the rest is in collectives
