"""Scaling, cost and other targets in advice, on tables whose true law is known."""

import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mlperf_predict import Run, UserError, train

COUNTS = [1, 2, 4, 8, 16, 32, 64]


def fit(table, **settings):
    """No test here reads the scores, so one held-out configuration stands in for cross-validation."""
    return train(table, method="log", split={"test": 1}, **settings)


def table_of(law, target="time", noise=0.005, seed=0, tied=None, **axes):
    table = pd.DataFrame(product(*axes.values()), columns=list(axes))
    table = table.assign(**{name: table.eval(text) for name, text in (tied or {}).items()})
    table[target] = table.eval(law) * np.random.default_rng(seed).lognormal(0, noise, len(table))
    return table


def run_of(law, target="time", **design):
    return fit(table_of(law, target, **design), data={"target": target})


def rows(table):
    return table.set_index("question")


def test_a_weak_study_keeps_its_efficiency_as_the_problem_grows():
    run = run_of("n_per_rank * p**0.15", p=COUNTS, n_per_rank=[10, 20, 40])
    found = rows(run.advise(n_per_rank=20, deadline=32))
    assert found.loc["efficient", "p"] == 8  # 8^-0.15 is 0.73
    assert found.loc["efficient", "efficiency"] == pytest.approx(8**-0.15, rel=0.01)
    assert found.loc["largest", "p"] == 16  # 30.3 s, and 33.6 s on 32
    assert rows(run.advise(n_per_rank=20, scaling="strong")).loc["efficient", "p"] == 1


def test_a_size_that_rose_with_the_processors_goes_on_rising_and_brings_its_count():
    run = run_of("10 * p**0.05", p=COUNTS, tied={"size": "1000 * p"})
    assert run.advise(size=200_001)[["question", "p"]].to_numpy().tolist() == [["wall-time", 200]]
    found = rows(run.advise())
    assert found.loc["efficient", ["p", "efficiency"]].tolist() == pytest.approx([64, 64**-0.05], rel=0.02)


def test_size_and_processors_give_both_views_and_the_size_that_keeps_the_efficiency(caplog):
    """On 64 the efficiency is (size + 10) / (size + 5,120), which is 70% from size 11,913."""
    table = table_of("size / p + 10 * p**0.5", p=COUNTS, size=[125, 250, 500, 1000, 2000, 4000, 8000, 16000])
    table = table.assign(comp_time=table.eval("size / p"), comm_time=table.eval("10 * p**0.5"))
    run = Run([part for model in ("comp", "comm") for part in fit(table, model=model)._parts])
    found = rows(run.advise(deadline="1h"))
    assert found.loc[["efficient-weak", "size"], "chance"].tolist() == [0.99, 0.99]
    assert found.loc["efficient", ["p", "size"]].tolist() == [64, 16000]
    assert found.loc["efficient-weak", ["p", "size"]].tolist() == [64, 16000]
    assert found.loc["size", ["p", "size"]].tolist() == pytest.approx([64, 11_913], rel=0.04)
    assert list(rows(run.advise(size=500)).index) == ["fastest", "cheapest", "efficient", "crossover"]
    assert "efficient-weak: 64 cores with size = 32000 keep 70%" in caplog.text


@pytest.fixture(scope="module")
def clouds():
    """A fat node has 96 ranks and a thin one 28. The thin machine is slower for each rank, too."""
    table = table_of("1", cloud=["c5.thin", "fat"], nodes=[2, 4, 8, 16, 64], size=[1, 2, 4])
    table["ranks"] = table["nodes"] * table["cloud"].map({"c5.thin": 28, "fat": 96})
    table["time"] *= (
        1e5 * table["size"] * table["ranks"] ** -0.8 * table["cloud"].map({"c5.thin": 2, "fat": 1})
    )
    odd = table.query("cloud == 'fat' and nodes == 4").assign(ranks=192, time=lambda t: t.time * 2**0.8)
    return fit(pd.concat([table, odd]))


def test_only_layouts_that_the_machine_ran_are_offered(clouds):
    for nodes in 8, 128:
        found = rows(clouds.advise(cloud="c5.thin", size=1, nodes=nodes))
        assert set(found["ranks"].dropna()) == {28 * nodes}
    found = rows(clouds.advise(cloud="fat", size=1)).dropna(subset="nodes")
    assert set(found["ranks"] / found["nodes"]) <= {48, 96}
    assert rows(clouds.advise(cloud="fat", size=1, nodes=8, ranks=224)).loc["wall-time", "ranks"] == 224
    assert (
        rows(clouds.advise(cloud="c5.thin", size=1, nodes=8, any_layout=True)).loc["fastest", "ranks"] == 6144
    )


def test_whole_nodes_are_charged_and_a_price_for_each_machine_picks_the_machine(clouds):
    cheapest = rows(clouds.advise(cloud="fat", size=1, nodes=4, price=3)).loc["cheapest"]
    assert cheapest["ranks"] == 384  # half-empty nodes take fewer core-hours, but more node-hours
    assert cheapest["node_hours"] == pytest.approx(4 * 1e5 * 384**-0.8 / 3600, rel=0.02)
    assert cheapest[["core_hours", "cost"]].tolist() == pytest.approx(
        np.array([96, 3]) * cheapest["node_hours"]
    )
    # A thin node is 5.4 times as slow.
    for thin, pick in (1, "fat"), (0.5, "c5.thin"):
        found = rows(clouds.advise(size=1, price={"fat": 3, "c5.thin": thin}))
        assert found.loc["cheapest", "cloud"] == pick
    for price, remedy in ({"fatt": 1}, "Did you mean 'fat'"), ("$3", "without a currency"), (0, "positive"):
        with pytest.raises(UserError, match=remedy):
            clouds.advise(price=price)


def test_a_profiles_regions_add_up():
    table = table_of("3600 / p", p=[1, 2, 4, 8], region=["main->solve", "main->io"])
    run = fit(table)
    assert run.advise(p=4)["predicted"][0] == pytest.approx(1800, rel=0.02)
    total = run.advise({"p": [2, 4], "count": [1, 2]}).iloc[-1]
    assert total[["count", "core_hours"]].tolist() == pytest.approx([3, 6], rel=0.02)
    assert "region" not in run.suggest(count=1)


def test_a_gpu_is_no_core():
    run = run_of("3600 / gpus**0.9", gpus=[1, 2, 4, 8, 16], tied={"cpus": "16 * gpus"})
    efficient = rows(run.advise(price=2)).loc["efficient"]
    assert efficient[["gpu_hours", "core_hours", "cost"]].tolist() == pytest.approx(
        np.array([1, 16, 2]) * 16**0.1, rel=0.02
    )
    assert "against 1 GPU" in efficient["note"]


def test_megabytes_are_not_seconds():
    run = run_of("2 * size / p", "peak_memory_mb", p=[1, 2, 8], size=[1000, 2000, 4000])
    assert list(run.suggest(count=2)) == ["p", "size", "predicted"]
    for ask in (
        lambda: run.suggest(budget=100),
        lambda: run.advise(deadline="2h"),
        lambda: run.advise(price=1),
    ):
        with pytest.raises(UserError, match="predicts peak_memory_mb"):
            ask()


def test_the_fastest_has_the_highest_rate():
    found = rows(run_of("5 * p**0.85", "ns_per_day", p=COUNTS).advise())
    assert found["p"].to_dict() == {"fastest": 64, "cheapest": 1, "efficient": 8}
    assert not {"core_hours", "slurm_time"} & set(found)


def test_inputs_named_like_answers_keep_their_names():
    run = run_of("high / low", low=[1, 2, 4], high=[100, 200, 400])
    fastest = run.advise(choose=["low", "high"]).iloc[0]
    assert fastest[["low", "high", "predicted_high"]].tolist() == pytest.approx([4, 100, 25], rel=0.05)


def test_a_plan_need_not_repeat_what_follows_from_its_columns():
    run = run_of("3600 / nodes", nodes=COUNTS, tied={"ranks": "128 * nodes"})
    total = run.advise({"nodes": [4, 16], "count": [3, 7]}).iloc[-1]
    assert total[["node_hours", "core_hours"]].tolist() == pytest.approx([10, 1280], rel=0.02)


def test_a_campaigns_energy_adds_up():
    total = run_of("50 * p", "energy_kj", p=COUNTS).advise({"p": [2, 8], "count": [10, 1]}).iloc[-1]
    assert total["low"] < 1400 < total["high"] < 1450
    assert " kJ" in total["note"]


def test_a_large_problem_is_not_put_on_counts_that_it_was_kept_off(caplog):
    table = table_of("size / nodes**0.9", nodes=COUNTS, size=[100, 200, 400, 800])
    run = fit(table.query("size <= 100 * nodes"))

    def cheapest(**settings):
        return rows(run.advise(**settings)).loc["cheapest", "nodes"]

    assert [cheapest(size=size) for size in (50, 300, 800, 5000)] == [1, 2, 8, 8]
    assert "any_layout=true" in caplog.text
    assert cheapest(size=800, any_layout=True) == cheapest(size=800, nodes=[1, 8]) == 1


def test_weak_scaling_that_is_asked_for_starts_from_the_given_size():
    found = rows(run_of("size / p**0.95", p=COUNTS, size=[100, 1000]).advise(size=100, scaling="weak"))
    assert found.loc["efficient", ["p", "size"]].tolist() == [64, 6400]
    assert found.loc["efficient", "efficiency"] == pytest.approx(64**-0.05, rel=0.02)


def test_more_ranks_do_not_turn_gpus_into_cpus():
    table = table_of("1000 * size / p**0.9", p=[2, 4, 8, 64, 128, 256], size=[1, 2, 3, 4])
    is_gpu = table["p"] < 64
    table = table.assign(device=np.where(is_gpu, "gpu", "cpu"), time=table["time"] * np.where(is_gpu, 1, 40))
    found = rows(fit(table).advise(size=4))
    assert found.loc[["cheapest", "fastest"], "p"].tolist() == [64, 256]  # the longest problem is on CPUs


def test_advice_on_a_run_of_format_1_needs_no_torch():
    code = "import sys, mlperf_predict as m; m.Run.load(sys.argv[1]).advise(); exit('torch' in sys.modules)"
    folder = Path(__file__).parents[1] / "fixtures" / "run-v1-parts"
    assert subprocess.run([sys.executable, "-c", code, folder], check=False).returncode == 0


def test_one_rank_is_not_suggested_for_communication():
    run = run_of("size * (p - 1)", "comm_time", p=[1, 2, 4, 8], size=[1, 2, 4])
    assert set(run.suggest(space={"p": [1, 16]}, budget=1e6)["p"]) == {16}


def test_runs_without_gpus_are_not_free():
    run = run_of("3600 / nodes**0.9 / (1 + gpus)", nodes=[1, 2, 4, 8], gpus=[0, 1, 2, 4])
    assert rows(run.advise()).loc["cheapest", ["nodes", "gpus"]].tolist() == [1, 4]
    assert run.advise({"nodes": [1], "gpus": [0]})["node_hours"][0] == pytest.approx(1, rel=0.15)
    assert (run.suggest(count=3, budget=1e6)["core_seconds"] > 0).all()
    with pytest.raises(UserError, match="above 0"):
        run.advise({"nodes": [0], "gpus": [0]})


def test_a_size_with_a_model_for_each_value_is_not_scaled():
    run = fit(table_of("size / p", p=COUNTS, size=[300, 500, 700]), by="size")
    assert rows(run.advise()).loc["fastest", "predicted"] == pytest.approx(700 / 64, rel=0.02)
