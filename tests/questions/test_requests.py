"""What `advise` tells a user to ask for must hold, or not be given."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mlperf_predict import UserError, train

NODES = [1, 2, 4, 8, 16]


def fit(table, **settings):
    """No test here reads the scores, so one held-out configuration stands in for cross-validation."""
    return train(table, method="log", split={"test": 1}, **settings)


def table_of(noise=0.01, seed=0, runs=3, laws=None, **axes):
    table = pd.DataFrame(
        [point for point in product(*axes.values()) for _ in range(runs)], columns=list(axes)
    )
    rng = np.random.default_rng(seed)
    return table.assign(
        **{name: table.eval(law) * rng.lognormal(0, noise, len(table)) for name, law in laws.items()}
    )


def minutes(written):
    days, _, clock = written.rpartition("-")
    return 24 * 60 * int(days or 0) + 60 * int(clock[:2]) + int(clock[3:5])


def megabytes(written):
    return int(written.removesuffix("M"))


@pytest.fixture(scope="module")
def plain():
    return fit(table_of(nodes=NODES, size=[1, 2, 4], laws={"time": "3600 * size / nodes**0.8"}))


def test_a_wall_time_is_rounded_up_to_slurms_minutes():
    limits = {0.2: "00:01:00", 3570: "01:00:00", 3610: "01:01:00", 89_990: "1-01:00:00"}
    run = fit(table_of(1e-6, nodes=[2, 4], size=list(limits), laws={"time": "4 * size / nodes"}))
    assert run.scaling(nodes=4, size=list(limits), probability=0.5)["slurm_time"].tolist() == [
        *limits.values()
    ]


def test_the_cheapest_never_takes_a_risk_that_was_not_asked_for():
    """One processor takes 100 s, give or take 5%, and 64 take 43.5 s at 28 times the cost."""
    run = fit(table_of(0.05, runs=18, p=[1, 64, 4096], laws={"time": "100 / p**0.2"}))
    found = run.advise(deadline=103)
    cheapest, options = found.set_index("question").loc["cheapest"], found.query("question == 'option'")
    assert (cheapest["p"], cheapest["chance"] > 0.95) == (64, True)
    assert options["p"].tolist() == [1, 64, 4096]
    assert options["chance"].iloc[0] == pytest.approx(0.72, abs=0.12)  # ln(1.03) is 0.59 deviations
    assert run.advise(deadline=103, probability=0.55).set_index("question").loc["cheapest", "p"] == 1


def test_whatever_the_deadline_the_pick_meets_it_and_nothing_cheaper_does():
    run = fit(table_of(0.1, nodes=NODES, laws={"time": "1000 / nodes**0.7"}))
    for deadline in np.geomspace(100, 1500, 8):
        found = run.advise(deadline=float(deadline))
        options, cheapest = found.query("question == 'option' and chance >= 0.95"), found.iloc[1]
        assert (
            cheapest["nodes"] is pd.NA
            if options.empty
            else cheapest["node_hours"] == options["node_hours"].min()
        )


def test_the_wall_time_and_the_cost_include_the_start_up():
    table = table_of(nodes=NODES, laws={"time": "3200 / nodes"}).eval("wall_time = time + 250")
    found = fit(table).advise(nodes=16).iloc[0]
    assert (found["predicted"], found["wall_time"]) == pytest.approx((200, 450), rel=0.02)
    assert (found["slurm_time"], found["node_hours"]) == ("00:08:00", pytest.approx(2, rel=0.02))


@pytest.mark.parametrize(
    ("others", "limit"),
    [
        ({"total_time": 450}, "00:08:00"),
        ({"elapsed_min": 7.5}, "00:08:00"),
        ({"job_time_h": 0.125}, "00:08:00"),
        ({"setup_time": 200, "io_ms": 50_000}, "00:08:00"),
        ({"setup_time": 200, "wall_s": 450}, "00:08:00"),
        ({"requested_walltime": 3600, "total_cpu_time": 3000, "halo_time": 90}, "00:04:00"),
    ],
)
def test_the_rest_of_a_job_is_found_under_other_names(others, limit):
    table = table_of(runs=5, nodes=[16], laws={"solve_time": "200"} | {k: str(v) for k, v in others.items()})
    assert fit(table, target="solve_time").advise()["slurm_time"][0] == limit


def test_a_unit_that_is_given_holds_for_the_other_timings():
    table = table_of(p=NODES, laws={"comp_time": "80 / p", "comm_time": "p**0.5"})
    table = table.eval("wall_time = comp_time + comm_time + 10.5")
    found = fit(table, model="comp", unit="min").advise(p=16).iloc[0]
    assert found["predicted"] == pytest.approx(9 * 60, rel=0.02)
    assert found["wall_time"] == pytest.approx(60 * table.query("p == 16")["wall_time"].median())


def test_nothing_is_promised_of_a_configuration_that_always_failed():
    table = table_of(nodes=NODES, laws={"time": "3200 / nodes**0.8"})
    run = fit(table.assign(status=np.where(table["nodes"] == 2, "failed", "ok")))
    assert pd.isna(run.advise(nodes=2)["slurm_time"][0])
    for settings in {}, {"deadline": "1h"}:
        assert run.advise(nodes=[2, 4], **settings).set_index("question").loc["cheapest", "nodes"] == 4


def test_a_speed_up_is_never_against_another_machine():
    table = table_of(machine=["new", "old"], nodes=NODES, laws={"time": "3200 / nodes"})
    table.loc[table["machine"] == "old", "time"] *= 2
    run = fit(table.query("machine == 'old' or nodes < 8"))
    assert run.scaling(choose=["machine"])["efficiency"].tolist() == pytest.approx([1] * 8, abs=0.03)


def test_a_run_of_one_part_advises_on_the_whole_job():
    table = table_of(p=NODES, laws={"comp_time": "4800 / p", "comm_time": "200 * p**0.5"})
    assert fit(table, model="comp").advise(p=16)["slurm_time"][0] == "00:19:00"
    alone = fit(table.drop(columns="comm_time"), model="comp")
    assert alone.advise(p=16)[["slurm_time", "core_hours"]].isna().all(axis=None)
    with pytest.raises(UserError, match="only comp_time"):
        alone.advise(deadline="1h")


def test_a_time_per_step_needs_the_number_of_steps():
    table = table_of(nodes=NODES, laws={"ms/step": "800 / nodes"})
    run = fit(table)
    assert run.advise(nodes=4)[["slurm_time", "node_hours"]].isna().all(axis=None)
    for ask in lambda: run.advise(deadline="1h"), lambda: run.advise({"nodes": [4]}):
        with pytest.raises(UserError, match=r"at\.steps="):
            ask()
    with_steps = fit(table.assign(steps=3000))
    assert minutes(with_steps.advise(nodes=4)["slurm_time"][0]) == 11
    for each in run, with_steps:
        assert 120 < minutes(each.advise(nodes=4, steps=36_000)["slurm_time"][0]) < 126
        plan = {"nodes": [4, 8], "steps": [36_000, 18_000], "count": [10, 1]}
        assert each.advise(plan)["node_hours"].tolist() == pytest.approx([80, 4, 84], rel=0.02)
    with pytest.raises(UserError, match="above 0"):
        run.advise(steps=-1)


def test_a_short_benchmark_becomes_a_long_run_only_if_that_is_declared():
    table = table_of(nodes=NODES, steps=[500], laws={"time": "960 / nodes"})
    fixed, declared = (fit(table, proportional=names) for names in ([], ["steps"]))
    for ask in (
        lambda run: run.advise(nodes=16, steps=500_000),
        lambda run: run.advise({"nodes": 16, "steps": 500_000}),
    ):
        with pytest.raises(UserError, match="proportional"):
            ask(fixed)
        assert 1000 < minutes(ask(declared)["slurm_time"][0]) < 1100


def test_far_beyond_the_measurements_no_probability_is_stated(plain):
    assert "95%" in plain.advise(nodes=128, size=4)["note"][0]
    far = plain.advise(nodes=256, size=4, deadline="1d")
    assert far[["slurm_time", "chance"]].isna().all(axis=None)
    total = plain.advise({"nodes": [4, 4], "size": [4, 40]}).iloc[-1]
    assert total["request"] is pd.NA
    assert "95%" not in " ".join([*far["note"], far.attrs["title"], total["note"]])


def test_what_cannot_be_computed_stays_empty(plain):
    found = plain.advise(size=4).dropna(subset="nodes")
    assert found["core_hours"].isna().all()
    assert found["node_hours"].notna().all()


@pytest.mark.parametrize(
    ("target", "owner", "factor"),
    [
        ("max_rss_mb", None, 8),
        ("memory_per_node_gb", None, 1024),
        ("total_memory_mb", None, 1 / 4),
        ("memory_mb", "node", 1),
    ],
)
def test_memory_is_requested_for_a_node(target, owner, factor):
    table = table_of(0.003, nodes=[1, 2, 4], ppn=[4, 8], size=[1000, 2000, 4000], laws={target: "2 * size"})
    found = fit(table, target=target).advise(nodes=4, ppn=8, size=4000, memory_of=owner)
    assert "slurm_time" not in found
    assert 8000 * factor < megabytes(found["slurm_mem"][0]) < 8200 * factor
    assert f"--mem={found['slurm_mem'][0]}" in found["note"][0]


def test_memory_is_requested_per_cpu_if_the_ranks_per_node_are_unknown_and_never_beyond_the_data():
    table = table_of(
        0.003, ranks=[2, 4, 8], threads=[2], size=[1000, 2000, 4000], laws={"rss_mb": "2 * size"}
    )
    run = fit(table, target="rss_mb")
    found = run.advise(ranks=8, size=4000).iloc[0]
    assert (found["slurm_mem"] is pd.NA, "--mem=" in found["note"]) == (True, False)
    assert 4000 < megabytes(found["slurm_mem_per_cpu"]) < 4100
    beyond = run.advise(ranks=8, size=6000)
    assert beyond["slurm_mem_per_cpu"].isna().all()
    assert "95%" not in beyond["note"][0] + beyond.attrs["title"]


def test_a_job_history_gives_both_requests_and_learns_from_jobs_that_ran_out_of_memory(tmp_path):
    """A rank needs 4,000 / nodes MB, give or take 10%. On 2 nodes, half of the jobs reach their 2,000."""
    rng, lines = np.random.default_rng(0), ["JobID|JobName|NNodes|NCPUS|NTasks|Elapsed|ReqMem|MaxRSS|State"]
    for job, nodes in enumerate([2, 4, 8] * 16):
        needed, elapsed = 4000 / nodes * rng.lognormal(0, 0.1), f"{16 // nodes:02}:{rng.integers(5):02}:00"
        state = "OUT_OF_MEMORY" if needed > 2000 else "COMPLETED"
        lines.append(f"{job}|flow|{nodes}|{8 * nodes}||{elapsed}|16000Mn||{state}")
        lines.append(
            f"{job}.0|flow|{nodes}|{8 * nodes}|{8 * nodes}|{elapsed}||{min(needed, 2000):.0f}M|{state}"
        )
    (history := Path(tmp_path, "jobs.txt")).write_text("\n".join(lines))
    found = fit(history).advise(nodes=2).iloc[0]
    assert 8 * 2200 < megabytes(found["slurm_mem"]) < 8 * 3000
    assert 484 <= minutes(found["slurm_time"]) < 520
    assert f"--time={found['slurm_time']} --mem={found['slurm_mem']}" in found["note"]


def test_a_target_without_a_unit_gets_no_advice():
    table = table_of(nodes=NODES, laws={"score": "100 * nodes**0.9"})
    with pytest.raises(UserError, match=r"data\.unit"):
        fit(table, target="score").advise()
    assert fit(table, target="score", unit="1/s").advise()["nodes"][0] == 16


def test_a_plans_request_covers_its_total_and_its_margin_does_not_shrink_away():
    """The total's error is mostly the model's, which 400 runs at two points do not average out."""
    planned = pd.DataFrame({"nodes": [16, 64], "size": [8, 8], "count": [300, 100]})
    truth = 2 * planned.eval("count * nodes * size / nodes**0.8").sum() * np.exp(0.1**2 / 2)
    held = []
    for seed in range(6):
        table = table_of(0.1, seed, nodes=NODES, size=[1, 2, 4], laws={"time": "3600 * size / nodes**0.8"})
        found = fit(table).advise(planned, price=2)
        total, lines = found.iloc[-1], found.iloc[:-1]
        assert (total["count"], total["cost"]) == pytest.approx((400, 2 * lines["node_hours"].sum()))
        assert 1.05 < total["cost_high"] / total["cost"] < (lines["high"] / lines["predicted"]).max()
        held.append(total["cost_low"] < truth < total["request"])
    assert sum(held) >= 5


def test_a_column_of_a_plan_is_understood_or_refused(plain):
    plan = pd.DataFrame({"name": ["production"], "nodes": [1], "size": [2], "count": [500]})
    assert plain.advise(plan)["node_hours"].iloc[-1] == pytest.approx(1000, rel=0.02)
    mistakes = {
        "members": plan.assign(members=50),
        "from 0": plan.assign(count=-1),
        "Call it count": plan.rename(columns={"count": "quantity"}),
    }
    for cause, mistaken in mistakes.items():
        with pytest.raises(UserError, match=cause):
            plain.advise(mistaken)


def test_machines_are_ranked_and_not_added_up():
    table = table_of(machine=["new", "old"], nodes=NODES, laws={"time": "3600 / nodes"})
    run = fit(table.assign(time=table["time"] * table["machine"].map({"new": 1, "old": 3})))
    plan, price = pd.DataFrame({"nodes": [4, 8], "count": [60, 40]}), {"new": 4, "old": 1}
    repeated = pd.concat([plan.assign(machine=name) for name in price])
    for found in (
        run.advise(plan, price=price),
        run.advise(plan, machine=list(price), price=price),
        run.advise(repeated, price=price),
    ):
        totals = found.query("question == 'total'")
        assert totals[["machine", "cost_rank", "time_rank"]].to_numpy().tolist() == [
            ["old", 1, 2],
            ["new", 2, 1],
        ]
        assert totals["cost"].tolist() == pytest.approx([300, 400], rel=0.02)
        assert totals["chance_cheapest"].iloc[0] > 0.95
    assert run.advise(plan).query("question == 'total'")["machine"].tolist() == ["new", "old"]
    split = run.advise(plan.assign(machine=["new", "old"]), price=price).query("question == 'total'")
    assert split["cost"].tolist() == pytest.approx([240 + 120], rel=0.02)


def test_on_another_cluster_its_nodes_are_charged_and_predict_agrees():
    run = fit(Path(__file__).parents[2] / "bench/clusters/lammps.csv")
    ask = {"processors": [1, 2, 4, 8], "cells": 12, "cluster": {"cores_per_node": 4, "link_mbit": 100}}
    table, advice = run.scaling(**ask), run.advise(**ask, deadline=60).query("question == 'option'")
    assert table["measured"].isna().all()
    assert (3600 * table["node_hours"] / table["wall_time"]).tolist() == pytest.approx([1, 1, 1, 2])
    for other in advice, run.predict(**ask):
        assert other["high"].tolist() == pytest.approx(table["high"].tolist())


def test_the_shared_cases(shared):
    def ask(file, row=0, **settings):
        return train(shared / "cases" / file).advise(**settings).iloc[row]

    assert ask("promises/deadline.csv", 1, deadline=485)["nodes"] == 8
    assert megabytes(ask("promises/sacct_oom.txt", nodes=2)["slurm_mem"]) > 60 * 1024
    assert ask("promises/sacct_step.txt", nodes=4)["slurm_time"] > "04:50:22"
    assert 125 < minutes(ask("answers/sacct_timeouts.txt", job_name="wrf", nodes=2)["slurm_time"]) < 170
