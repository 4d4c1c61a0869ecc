import pytest

from mlperf_predict import UserError
from mlperf_predict.measure.launchers.launcher import Job, Outcome
from mlperf_predict.measure.timing import BadRun, check_time_source, timings

WALL = 99.0


def times(stdout, source="auto", ranks=None, unit="s", stderr=""):
    outcome = Outcome(Job("key", ["prog"], {}, ranks), stdout, stderr, WALL)
    return [timing.times for timing in timings(outcome, check_time_source(source), unit)]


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
    patterns = {"comp_time": r"comp=(\d+)", "comm_time": r"comm=(\d+)"}
    assert times("comp=3 comm=1", patterns) == [{"comp_time": 3, "comm_time": 1, "time": 4}]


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
