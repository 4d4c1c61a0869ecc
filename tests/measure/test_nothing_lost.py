import os
import signal

import pytest

from mlperf_predict.io.reading import ReadSettings, load_measurements
from mlperf_predict.measure import execution, watchdog
from mlperf_predict.measure.job import Outcome

POINTS = {"n": [1, 2, 3, 4]}
ALL_RUNS = [(str(n), str(repetition)) for n in POINTS["n"] for repetition in (1, 2, 3)]
# Children that stay in the group, leave it, and ignore a polite request.
HANG = "sleep 300 & a=$!; setsid sleep 300 & b=$!; (trap '' TERM; sleep 300) & echo $a $b $! $$ > pids; wait"
HANG_AT_SIXTH_CALL = f'echo >> calls; if [ "$(wc -l < calls)" = 6 ]; then {HANG}; fi'


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_collector_leaves_no_process_and_the_same_command_goes_on(bench, stop):
    bench.study(HANG_AT_SIXTH_CALL, command="./prog", space=POINTS)
    collector = bench.start()
    bench.wait_until(lambda: bench.lines("pids"))
    before = bench.table.read_text()
    assert len(bench.rows()) == 5

    second = bench.collect()
    assert second.status == 1
    assert "Another collector" in second.err

    assert "Traceback" not in collector.stop(stop).err
    bench.wait_until(lambda: not any(map(bench.alive, bench.lines("pids")[0].split())))
    assert bench.collect().status == 0
    assert bench.table.read_text().startswith(before)
    assert bench.runs("n", "repetition") == ALL_RUNS
    assert not bench.failures()


def test_a_full_disk_tears_no_row(bench):
    """Under a limit on file size, as on a full disk, part of a write succeeds and the rest fails."""
    bench.study(f"""echo '{{"time": 1, "padding": "{"x" * 500}"}}'""", command="./prog", space=POINTS)
    result = bench.start(largest_file=3000).result()
    assert result.status == 1
    assert "Cannot write runs.csv" in result.err
    assert bench.runs("padding") == [("x" * 500,)] * 5
    assert bench.collect().status == 0
    assert bench.runs("n", "repetition") == ALL_RUNS


def test_a_table_cut_at_any_byte_is_completed(bench):
    bench.study("""echo '{"time": 1.25}'""", command="./prog", space={"n": [1, 2]}, repetitions=1)
    bench.collect()
    whole = bench.table.read_bytes()
    header = whole.index(b"\n")
    rows = bench.runs("n", "time", "oversubscribed")
    for length in [0, 3, header, header + 1, header + 5, len(whole) - 3, len(whole) - 1]:
        bench.table.write_bytes(whole[:length])
        assert bench.collect().status == 0
        assert bench.runs("n", "time", "oversubscribed") == rows


def test_a_torn_line_is_kept_beside_the_table_and_a_whole_one_stays_in_it(bench):
    bench.study("""echo >> calls; echo '{"time": 1.25}'""", command="./prog", space={"n": [1]}, repetitions=2)
    bench.collect()
    whole = bench.table.read_bytes()
    bench.table.write_bytes(whole[:-1])
    bench.collect()
    assert len(bench.lines("calls")) == 2
    bench.table.write_bytes(whole[: whole.rindex(b"1.25,") + 3])
    assert "runs.csv.torn" in bench.collect().err
    assert bench.lines("runs.csv.torn") == ["1,1.2"]
    assert bench.runs("time", "repetition") == [("1.25", "1"), ("1.25", "2")]


def test_failed_and_hung_runs_are_logged_ended_and_tried_again_while_the_rest_go_on(bench, monkeypatch):
    monkeypatch.setattr(watchdog, "GRACE_SECONDS", 0.3)
    script = f"[ -e mended ] || case $1 in 2) echo out of cheese >&2; exit 3;; 3) trap '' TERM; {HANG};; esac"
    bench.study(script, command="./prog {n}", space=POINTS, repetitions=1, timeout=1)
    result = bench.collect()
    assert result.status == 0
    assert "2 of 4 runs failed" in result.err
    assert bench.runs("n", "status") == [("1", ""), ("3", "timeout"), ("4", "")]
    for words in ("n=2 repetition=1: exit status 3", "out of cheese", "n=3 repetition=1: timed out"):
        assert words in bench.failures()
    bench.wait_until(lambda: not any(map(bench.alive, bench.lines("pids")[0].split())))

    (bench.folder / "mended").touch()
    bench.collect("timeout=60")
    assert bench.runs("n", "status") == [(n, "") for n in "1234"]


def test_a_run_that_timed_out_is_a_lower_bound_and_waits_for_a_longer_limit(bench):
    script = """echo $1 >> calls; [ $1 = 1 ] || sleep 300; echo '{"comp_time": 2, "comm_time": 1}'"""
    bench.study(script, command="./prog {n}", space={"n": [2]}, repetitions=1, timeout=0.2)
    assert "No run has finished" in bench.collect().err
    for _ in range(2):
        assert bench.collect("space.n=[1,2]", "extend=true", "timeout=0.2").status == 0
    assert bench.lines("calls") == ["2", "1"]
    measurements = load_measurements(ReadSettings(bench.table))
    assert measurements.frame[["n", "comp_time", "time"]].to_numpy().tolist() == [[1, 2, 3]]
    assert measurements.lower_bounds[["n", "time"]].to_numpy().tolist() == [[2, 0.2]]

    bench.collect("space.n=[1,2]", "timeout=0.4")
    assert bench.runs("n", "time", "status") == [("1", "3.0", ""), ("2", "0.4", "timeout")]


@pytest.mark.parametrize("first", [1, 2], ids=["finished first", "stopped first"])
@pytest.mark.parametrize(("timed", "bounds"), [(0.5, 1), (0.001, 0)], ids=["most of the run", "little of it"])
def test_a_bound_covers_no_more_than_the_program_times(bench, monkeypatch, first, timed, bounds):
    def run_process(job, *argv, timeout, **_):
        if argv[1] == "2":
            return Outcome(job, "timed out", wall_time=timeout, timed_out=True)
        return Outcome(job, stdout=f'{{"time": {timed}}}', wall_time=0.8)

    monkeypatch.setattr(execution, "run_process", run_process)
    bench.study(command="true {n}", space={"n": [first]}, repetitions=1, timeout=8)
    bench.collect()
    result = bench.collect("space.n=[1,2]", "extend=true")
    assert ("as lower bounds" if bounds else "without a time") in result.err
    assert bench.runs("n", "stopped_after") == [("1", ""), ("2", "8.0")]
    assert list(load_measurements(ReadSettings(bench.table)).lower_bounds["time"]) == [5] * bounds
    assert "0 runs to make" in bench.collect("space.n=[1,2]").err


def test_a_program_that_prints_a_status_of_its_own_is_not_run_again(bench):
    script = """echo >> calls; echo '{"time": 1, "status": "timeout"}'"""
    bench.study(script, command="./prog", space={"n": [1]}, repetitions=1)
    assert bench.collect().status == bench.collect().status == 0
    assert len(bench.lines("calls")) == 1


def test_when_every_run_fails_so_does_the_command_and_the_study_may_be_mended(bench):
    bench.study(command="false", space=POINTS)
    assert bench.collect().status == 1
    assert bench.collect("command=true").status == 0


@pytest.mark.parametrize(
    ("change", "extendable"),
    [
        ({"command": "true --faster"}, False),
        ({"environment": {"OMP_NUM_THREADS": 2}}, False),
        ({"space": {"n": [1], "m": [1]}}, False),
        ({"space": {"n": [1, 2]}}, True),
        ({"repetitions": 2}, True),
    ],
)
def test_a_changed_study_is_noticed_and_may_only_add_comparable_rows(bench, change, extendable):
    keys = {"command": "true", "space": {"n": [1]}, "repetitions": 1}
    bench.study(**keys)
    bench.collect()
    before = bench.table.read_text()
    bench.study(**keys | change)
    result = bench.collect()
    assert result.status == 1
    assert f"has changed since runs.csv was begun: {next(iter(change))}" in result.err
    assert bench.table.read_text() == before

    assert (bench.collect("extend=true").status == 0) == extendable
    assert len(bench.rows()) == 1 + extendable
    assert (bench.collect().status == 0) == extendable


def test_a_launcher_setting_that_alters_the_times_is_recorded_and_kept_to(bench):
    bench.study(command="true", space=POINTS, repetitions=1)
    bench.collect("launcher.arguments=-bind-to core")
    assert "launcher.arguments was different" in bench.collect().err
    assert bench.collect("launcher.arguments=-bind-to core", "launcher.check_world=false").status == 0


def test_a_program_rebuilt_midway_is_warned_of(bench):
    bench.study("true", command="./prog", space=POINTS, repetitions=1)
    bench.collect()
    assert "prog has changed" not in bench.collect().err
    os.utime(bench.table, (0, 0))
    assert "prog has changed" in bench.collect().err


def test_a_file_that_collect_did_not_make_is_left_alone(bench):
    bench.study(command="true", space=POINTS)
    bench.table.write_text("n,time\n1,2")
    assert bench.collect().status == 1
    assert bench.table.read_text() == "n,time\n1,2"
