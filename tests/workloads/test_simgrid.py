import json
import sys

import pytest

from mlperf_predict.errors import UserError
from mlperf_predict.measure.cluster import Cluster
from mlperf_predict.measure.job import Job
from mlperf_predict.measure.launchers.launcher import make_launcher


@pytest.fixture
def replay(simgrid, tmp_path):
    """On a user's cluster of 1e8 operations and 1e6 bytes a second, with 1 ms of latency."""
    description = "{clock_mhz: 50, operations_per_cycle: 2, message_cycles: 25000, wire_latency_us: 500}"
    (tmp_path / "my cluster.yaml").write_text(description)

    def run(trace, ranks=2):
        argv = [sys.executable, "-c", f"print({json.dumps({'trace': trace})!r})"]
        job = Job("test", argv, {}, ranks, timeout=60, directory=tmp_path)
        return next(make_launcher("simgrid", cluster="my cluster.yaml", link_mbit=8).run([job]))

    return run


def test_a_message_takes_latency_plus_size_over_bandwidth_and_waiting_is_apart(replay):
    outcome = replay(
        [[["compute", 1e6], ["recv", 1, 50_000]], [["compute", 123_456_789], ["send", 0, 50_000]]]
    )
    # SimGrid adds an envelope of 16 bytes.
    assert outcome.columns == pytest.approx(
        {"comp_time": 1.23456789, "comm_time": 0.001 + 0.050016}, abs=3e-9
    )


def test_a_deadlock_is_a_failed_run(replay):
    assert replay([[["recv", 1, 8]], [["recv", 0, 8]]]).failure


@pytest.mark.parametrize(
    ("trace", "cause"),
    [
        (None, "printed none"),
        ([[]], "printed none"),
        ([[["bcast", 8]], []], "holds"),
        ([[["send", 2, 8]], []], "holds"),
        ([[["compute", -1]], []], "holds"),
    ],
)
def test_a_bad_trace_is_refused(replay, trace, cause):
    with pytest.raises(UserError, match=cause):
        replay(trace)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("clock_mz: 100", "Did you mean 'clock_mhz'"),
        ("clock_mhz: 0", "`clock_mhz`. Expected `float` > 0"),
        ("clock_mhz: fast", "`clock_mhz`. Expected `float"),
        ("message_cycles: 5", "no clock_mhz"),
        ("[", "Fix the YAML"),
    ],
)
def test_a_bad_cluster_is_refused(tmp_path, text, cause):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=cause):
        Cluster("mine.yaml").read(tmp_path)


def test_an_unknown_cluster_names_the_nearest(tmp_path):
    with pytest.raises(UserError, match="Did you mean 'ultra1'"):
        Cluster("ultra_1").read(tmp_path)


def test_without_simgrid_the_launcher_says_what_to_install(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UserError, match="libsimgrid-dev"):
        next(make_launcher("simgrid").run([]))
