import pytest


@pytest.mark.parametrize("slurm", [False, True])
def test_a_study_with_a_profile_gives_its_columns_here_and_under_slurm(bench, mpich, request, slurm):
    launcher = [*request.getfixturevalue("cluster").launcher, "launcher.mpi=pmi2"] if slurm else []
    program = mpich.build("timed.c")
    bench.study(command=[program, "threads"], space={"processors": [2]}, repetitions=1, profile="mpi")
    result = bench.collect(*launcher)
    assert result.status == 0, result.err + bench.failures()
    (row,) = bench.rows()
    assert (row["mpi_calls"], row["mpi_bytes"]) == ("3000", "6000")
    assert float(row["comp_time"]) + float(row["comm_time"]) == pytest.approx(float(row["time"]))
    assert float(row["MPI_Recv_time"]) > 0.1


def test_a_script_that_finds_its_program_beside_itself_gets_that_programs_mpi(bench, open_mpi):
    (bench.folder / "bin").mkdir()
    (bench.folder / "bin" / "solver").symlink_to(open_mpi.build("timed.c"))
    bench.program("bin/run", 'exec "$(dirname "$0")/solver" threads')
    bench.study(command="bin/run", space={"processors": [2]}, repetitions=1, profile="mpi")
    result = bench.collect()
    assert bench.runs("mpi_calls") == [("3000",)], result.err


def test_a_program_without_mpi_stops_the_study_at_its_first_run(bench):
    bench.study("echo run >> runs", command="./prog", space={"size": [1, 2, 3]}, profile="mpi")
    result = bench.collect()
    assert result.status != 0
    assert "remove `profile`" in " ".join(result.err.split())
    assert (bench.lines("runs"), bench.rows()) == (["run"], [])


def test_a_time_that_covers_less_than_the_profile_gets_a_warning(bench, mpich):
    script = f"{mpich.build('timed.c')} memory; echo took 1e-9"
    bench.study(script, command="./prog", space={"processors": [1]}, profile="mpi", time=r"took (\S+)")
    assert "span MPI_Init to MPI_Finalize" in " ".join(bench.collect("repetitions=1").err.split())
