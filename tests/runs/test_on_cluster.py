"""Planted profiles, whose time on a cluster has a closed form."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from mlperf_predict import Run, train
from mlperf_predict.errors import UserError

STEPS = 1000


def profile(pattern):
    """Timed on four cores. Each rank sends `size` bytes per step: round a ring, or spread over all."""
    runs = pd.DataFrame(product([1, 2, 4, 8, 16, 32], [1000, 2000, 4000]), columns=["processors", "size"])
    ranks, sent = runs["processors"], STEPS * runs["size"] * (runs["processors"] > 1)
    crowded = ranks > 4
    computing = 1e-2 * runs["size"] / ranks
    runs = runs.assign(comp_time=computing.mask(crowded, 99), comm_time=(0.1 * computing).mask(crowded, 99))
    runs = runs.assign(time=runs["comp_time"] + runs["comm_time"], oversubscribed=crowded, imbalance=0.1)
    runs = runs.assign(mpi_calls=STEPS * ranks, mpi_bytes=sent * ranks, peak_memory=1e8)
    runs = runs.assign(mpi_ranks=ranks, mpi_path_bytes=sent, mpi_typical_bytes=runs["size"])
    runs = runs.assign(mpi_path_messages=STEPS * (ranks > 1), mpi_path_rounds=STEPS * (ranks > 1))
    for node in (1, 2, 4, 8, 16):
        load = 1 if pattern == "ring" else node * (ranks - node) / (ranks - 1)
        runs[f"mpi_node_bytes_{node}"] = (sent * load).where(node < ranks)
    machine = {
        "clock_mhz": 3000,
        "core_gflops": 8,
        "core_memory_gbs": 10,
        "latency_us": 0.5,
        "rank_mbit": 5e4,
    }
    for name, value in machine.items():
        runs[f"profiled_{name}"] = np.where(crowded, np.nan, value)
    return runs


@pytest.fixture(scope="module")
def ring(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ring")
    profile("ring").to_csv(folder / "runs.csv", index=False)  # with no record of which columns are inputs
    train(folder / "runs.csv", method="log", out=folder / "run")
    return folder / "run"


def ask(run, processors=64, size=8000, **cluster):
    return Run.load(run).predict(processors=processors, size=size, cluster=cluster).iloc[0]


def test_a_ring_costs_its_bytes_and_its_latencies_beyond_the_profiled_sizes_and_ranks(cli, ring, tmp_path):
    (tmp_path / "big.yaml").write_text("\ufefflink_mbit:\t1e4\r\nlatency_us: 2000\r\ncores_per_node: 1\r\n")
    settings = ["at.processors=1,64", "at.size=8000", "cluster.link_mbit=10", "cluster=big.yaml"]
    alone, many = cli("predict", f"run={ring}", *settings, "cluster.speed=2").table.to_dict("records")
    computing, waiting, bandwidth, latency = 1.25 / 2, 0.125 / 2, 6.4, 2
    total = computing + waiting + bandwidth + latency
    assert (alone["predicted"], alone["predicted_comm_time"]) == (pytest.approx(40, rel=0.01), 0)
    assert [many["predicted_comp_time"], many["predicted"]] == pytest.approx([computing, total], rel=0.02)
    assert many["low"] < total < many["high"]
    assert (alone["limited_by"], many["limited_by"]) == ("computation", "bandwidth")
    gains = [many[f"gain_{name}_pct"] for name in ("2x_speed", "2x_link", "half_latency")]
    assert gains == pytest.approx(50 * np.array([computing + waiting, bandwidth, latency]) / total, abs=0.5)


def test_a_nodes_ranks_share_its_link_as_far_as_their_partners_are_elsewhere(ring, tmp_path):
    train(profile("all"), method="log", out=tmp_path / "all")
    slow = {"link_mbit": 1, "cores_per_node": 24, "speed": 1000}
    assert ask(ring, 96, **slow)["predicted"] == pytest.approx(64, rel=0.03)
    assert ask(tmp_path / "all", 96, **slow)["predicted"] == pytest.approx(64 * 24 * 72 / 95, rel=0.03)
    assert ask(tmp_path / "all", 24, **slow)["predicted"] < 0.01  # one node uses no link


def test_what_is_left_out_stays_as_profiled(cli, ring):
    result = cli("predict", f"run={ring}", "at.processors=4", "at.size=2000", "cluster.speed=1")
    assert result.table["predicted"][0] == pytest.approx(5.5, rel=0.01)
    assert "cores_per_node=4" in result.stderr


def test_the_interval_spans_being_bound_by_arithmetic_or_by_memory(ring):
    answer = ask(ring, 1, 2000, core_gflops=16, core_memory_gbs=5)
    assert answer["low"] < 20 / 1.8
    assert answer["high"] > 20 * 1.8
    assert ask(ring, 1, 2000, core_gflops=16, core_memory_gbs=20)["predicted"] == pytest.approx(10, rel=0.01)


def test_more_of_a_resource_is_never_slower_and_the_link_leaves_computation_alone(ring):
    rng, run = np.random.default_rng(0), Run.load(ring)
    points = {"processors": rng.integers(1, 300, 20), "size": 10 ** rng.uniform(2, 7, 20)}
    usual = {"link_mbit": 1e3, "latency_us": 30, "core_gflops": 8, "core_memory_gbs": 10, "cores_per_node": 6}
    before = run.predict(points, cluster=usual)
    for key, factor in {"link_mbit": 3, "latency_us": 0.3, "core_gflops": 3, "core_memory_gbs": 3}.items():
        after = run.predict(points, cluster=usual | {key: usual[key] * factor})
        assert (after["predicted"] <= before["predicted"]).all()
        assert after["predicted"].sum() < before["predicted"].sum()
        assert after["predicted_comp_time"].equals(before["predicted_comp_time"]) != key.startswith("core")


def test_draws_are_those_of_the_cluster(ring):
    draws = Run.load(ring).sample(processors=64, size=8000, cluster={"link_mbit": 1})
    assert draws[0].median() == pytest.approx(65.4, rel=0.05)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("cluster=none.yaml", "no cluster or file"),
        ("cluster.link_mbit=0", "`link_mbit`. Expected `float` > 0"),
        ("cluster.speed=nan", "`speed`. Expected `float`"),
        ("cluster.link_gbit=1", "cluster.link_mbit"),
    ],
)
def test_a_bad_cluster_is_refused(cli, ring, setting, cause):
    assert cause in cli("predict", f"run={ring}", "at.processors=4", "at.size=2000", setting).error


def test_a_table_without_a_profile_is_refused():
    run = train(profile("ring").query("processors <= 4")[["processors", "size", "time"]], method="log")
    with pytest.raises(UserError, match="profile: mpi"):
        run.predict(processors=2, size=1000, cluster={"speed": 2})
