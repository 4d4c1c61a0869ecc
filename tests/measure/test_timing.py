import pytest

from mlperf_predict import UserError
from mlperf_predict.measure.job import Job, Outcome
from mlperf_predict.measure.timing import BadRun, Clock, time_source

WALL = 99.0


def times(stdout, source="auto", ranks=None, unit="s", stderr="", results=None):
    outcome = Outcome(Job("key", ["prog"], {}, ranks), None, stdout, stderr, WALL)
    return [timing.times for timing in Clock(time_source(source), unit, results or {}).timings(outcome)]


@pytest.mark.parametrize(
    ("stdout", "expected"),
    [
        ("hello\n{broken", [{"time": WALL}]),
        ('{"time": 1.7e12, "msg": "a log"}\n{"time": "noon"}', [{"time": WALL}]),
        ('banner\n{\n "time": 2\n}\n{"time": 3}', [{"time": 2}, {"time": 3}]),
        ('{"comp_time": 2, "comm_time": 0}', [{"comp_time": 2, "comm_time": 0, "time": 2}]),
        ('{"comp_time": 2}\n{"comm_time": 1}', [{"comp_time": 2, "comm_time": 1, "time": 3}]),
        ('{"io_time": 2, "total_time": 5}', [{"io_time": 2, "total_time": 5, "time": 5}]),
        ('{"a_time": 2, "b_time": 5}', [{"a_time": 2, "b_time": 5, "time": WALL}]),
    ],
)
def test_printed_times_are_found_without_being_asked_for(stdout, expected):
    assert times(stdout) == expected


def test_a_run_lasts_as_long_as_its_slowest_rank():
    assert times('{"time": 1}{"time": 4}\n\n', ranks=2) == [{"time": 4}]
    lines = [f'{{"rank": {rank}, "time": {time}}}' for rank, time in [(0, 1), (0, 5), (1, 2), (1, 3)]]
    assert times("\n".join(lines), ranks=2) == [{"time": 2}, {"time": 5}]
    assert times("took 7\ntook 3", r"took (\d+)", ranks=2) == [{"time": 7}]


def test_lines_that_state_the_world_are_repetitions():
    assert times('{"time": 1, "ranks": 2}\n{"time": 4, "ranks": 2}', ranks=2) == [{"time": 1}, {"time": 4}]


def test_the_study_can_say_where_the_time_is():
    assert times('{"time": 1}', "wall") == [{"time": WALL}]
    assert times('{"load": 1, "solve": 2}', ["load", "solve"]) == [{"load": 1, "solve": 2, "time": 3}]
    assert times("", r"took (\S+) ms", unit="ms", stderr="took 9 ms\ntook 250 ms") == [{"time": 0.25}]
    assert times("took 0.25D+02", r"took (\S+)") == [{"time": 25}]
    patterns = {"comp_time": r"comp=(\d+)", "comm_time": r"comm=(\d+)"}
    assert times("comp=3 comm=1", patterns) == [{"comp_time": 3, "comm_time": 1, "time": 4}]


def test_named_groups_become_columns_and_a_time_may_state_its_unit():
    outcome = Outcome(Job("key", ["prog"], {}), None, "40 steps of cg in 1:30.5", "", WALL)
    source = time_source(r"(?P<steps>\d+) steps of (?P<solver>\w+) in (?P<time>\S+)")
    [timing] = Clock(source, "ms", {}).timings(outcome)
    assert (timing.times, timing.others) == ({"time": 90.5}, {"steps": 40, "solver": "cg"})


@pytest.mark.parametrize(
    ("source", "results", "expected"),
    [
        (
            {"time": r"all (\d+)", "comm_time": r"comm (\d+)"},
            {"comp_time": "time - comm_time"},
            {"comm_time": 0.5, "comp_time": 1.5, "time": 2},
        ),
        ({"step": r"comm (\d+)", "steps": r"(\d+) steps"}, {"time": "step * steps"}, {"time": 4}),
        (
            r"all (\d+)",
            {"time": "wall_time - time", "half_time": "time / 2"},
            {"half_time": 48.5, "time": 97},
        ),
    ],
)
def test_results_are_worked_out_from_the_numbers_as_printed(source, results, expected):
    assert times("all 2000 comm 500 in 8 steps", source, unit="ms", results=results) == [expected]


@pytest.mark.parametrize("formula", ["time - 3", "time / 0", "absent"])
def test_a_result_that_is_no_duration_fails_its_run(formula):
    with pytest.raises(BadRun, match="comp_time"):
        times('{"time": 2}', results={"comp_time": formula})


@pytest.mark.parametrize(("source", "total"), [("auto", 5), ("json", 1), ("wall", WALL)])
def test_a_profile_gives_the_time_unless_the_study_names_another_source(source, total):
    profile = {"comp_time": 3, "comm_time": 2, "MPI_Bcast_time": 2}
    outcome = Outcome(Job("key", ["prog"], {}, profile="mpi"), None, '{"time": 1}', "", WALL, columns=profile)
    [timing] = Clock(source, "s", {}).timings(outcome)
    assert timing.times == {"comp_time": 3, "comm_time": 2, "time": total}
    assert timing.others == {"MPI_Bcast_time": 2}


@pytest.mark.parametrize(
    ("stdout", "source"),
    [
        ("", "json"),
        ('{"time": -1}', "auto"),
        ('{"time": 0}', "auto"),
        ('{"time": NaN}', "auto"),
        ('{"time": "x"}', "json"),
        ('{"a": 1}', ["a", "b"]),
        ("nothing", "took (.+)"),
        ("took long", "took (.+)"),
        ('{"time": 1, "ranks": 3}', "auto"),
    ],
)
def test_a_run_without_a_sound_time_does_not_count(stdout, source):
    with pytest.raises(BadRun):
        times(stdout, source, ranks=2)


@pytest.mark.parametrize(
    "line", ['{"time": 1, "ranks": 1}\n', '{"time": 1, "rank": 0}\n', "Hello from rank 0 of 1\n"]
)
def test_a_program_that_reports_being_alone_stops_the_campaign(line):
    with pytest.raises(UserError, match="worlds of one rank"):
        times(line * 2, ranks=2)
