"""What a table cannot tell is refused or flagged, and small tables work."""

import json
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mlperf_predict import Predictor, Run, UserError, train

FIXTURES = Path(__file__).parents[1] / "fixtures"


def table(law, noise=0.01, **axes):
    runs = pd.DataFrame(product(*axes.values()), columns=list(axes))
    return runs.assign(time=runs.eval(law) * np.random.default_rng(0).lognormal(0, noise, len(runs)))


@pytest.fixture
def short_benchmark():
    return table("0.8 * steps / nodes", nodes=[1, 2, 4, 8, 16], steps=[500])


def test_an_input_that_never_varied_cannot_be_changed(short_benchmark):
    run = train(short_benchmark, method="log")
    assert run.predict(nodes=4, steps=500)["predicted"][0] == pytest.approx(100, rel=0.03)
    with pytest.raises(UserError, match=r"steps was 500 in every.*proportional=\[steps\]"):
        run.predict(nodes=4, steps=50_000)
    with pytest.raises(UserError, match="steps was 500 in every"):
        run.suggest(region={"steps": 50_000})
    with pytest.raises(UserError, match="every measured run"):
        Predictor("log").fit(short_benchmark[["nodes", "steps"]], short_benchmark["time"]).predict([[4, 9]])


def test_a_group_that_ran_at_one_size_gets_no_wall_time_for_another():
    runs = table("size / nodes", app=["a", "b"], nodes=[1, 2, 4, 8], size=[100, 200, 400])
    run = train(runs.query("app == 'b' or size == 100"), by="app")
    requests = {
        (app, size): run.advise(app=app, nodes=4, size=size).get("slurm_time", [""])[0]
        for app, size in [("a", 100), ("a", 400), ("b", 400)]
    }
    assert [place for place, time in requests.items() if isinstance(time, str) and time] == [
        ("a", 100),
        ("b", 400),
    ]


def test_a_proportional_input_turns_a_benchmark_into_a_production_run(short_benchmark, tmp_path):
    train(short_benchmark, method="log", proportional=["steps"], out=tmp_path / "run")
    short, long = Run.load(tmp_path / "run").predict(nodes=4, steps=[500, 5_000_000]).itertuples()
    assert long.predicted == pytest.approx(1e6, rel=0.03)
    assert (long.low, long.high) == pytest.approx((1e4 * short.low, 1e4 * short.high))
    with pytest.raises(UserError, match="proportional names 'stepz'"):
        train(short_benchmark, proportional=["stepz"])


def test_predict_fills_in_what_moved_with_the_given_inputs():
    runs = table("100 / nodes", machine=["a", "b"], nodes=[1, 2, 4, 8])
    runs["cores_per_node"] = runs["machine"].map({"a": 32, "b": 128})
    runs["cpus"] = runs["nodes"] * runs["cores_per_node"]
    run = train(runs, method="log")
    assert run.predict(machine="B", nodes=16).loc[0, ["cores_per_node", "cpus"]].tolist() == [128, 2048]
    assert run.predict(machine="a", cpus=96)["nodes"][0] == 3
    assert run.predict(runs, nodes=2)["cpus"].unique().tolist() == [64, 256]


def test_a_machine_has_its_own_range():
    runs = table("100 / nodes", machine=["a", "b"], nodes=[1, 2, 4, 8, 16, 32]).query(
        "machine == 'a' or nodes < 32"
    )
    flags = train(runs, method="log").predict(machine=["a", "b"], nodes=[16, 32])["extrapolated"]
    assert flags.tolist() == ["", "", "", "machine with nodes"]


def test_sizes_and_counts_that_rose_together_are_followed_by_the_work_per_processor():
    rows = [(20 * 2**step, 8**step * 2**more) for step in range(4) for more in range(5)]
    runs = pd.DataFrame(rows, columns=["edge", "nodes"])
    times = (2 + runs["edge"] ** 3 / runs["nodes"] / 40) * np.random.default_rng(0).lognormal(0, 0.02, 20)
    predicted = Predictor().fit(runs, times).predict({"edge": 640, "nodes": [8**5, 4 * 8**5]})
    assert predicted == pytest.approx([202, 52], rel=0.12)


def test_exact_copies_are_not_repetitions():
    runs = table("3 + 100 / nodes", noise=0.08, nodes=[1, 2, 4, 8, 16, 32])
    once, copied = (train(each, method="log").predict(nodes=4) for each in (runs, pd.concat(4 * [runs])))
    pd.testing.assert_frame_equal(once, copied)
    assert once["high"][0] > 1.1 * once["predicted"][0]


def test_three_scales_give_a_wide_interval_that_holds_the_law():
    found = train(table("20 + 3200 / ranks", ranks=[8, 16, 32])).predict(ranks=128).iloc[0]
    assert found["low"] < 45 < found["high"]
    assert found["high"] > 1.5 * found["low"]


def test_one_repeated_benchmark_gives_its_scatter():
    runs = table("3 + 0 * repetition", noise=0.05, size=[100], repetition=range(40))
    found = train(runs).predict().iloc[0]
    assert found[["low", "predicted", "high"]].tolist() == pytest.approx([2.76, 3, 3.26], rel=0.04)


def test_two_repeated_scales_say_little_of_a_third():
    found = train(table("80 / nodes + 0 * repetition", nodes=[1, 2], repetition=range(3))).predict(
        nodes=[2, 8]
    )
    assert (found["high"] / found["low"]).tolist() == [
        pytest.approx(1.05, abs=0.05),
        pytest.approx(28, rel=0.2),
    ]


def test_only_runs_of_one_table_are_added_and_the_latest_training_wins(cli):
    for name, factor in ("a", 1), ("b", 50):
        runs = table(f"{factor} * 100 / p", p=[1, 2, 4, 8]).rename(columns={"time": "comp_time"})
        runs.assign(comm_time=0.1 * factor * runs["p"]).to_csv(f"{name}.csv", index=False)
    for name, model in ("a", "comp"), ("a", "comm"):
        cli("train", f"data.path={name}.csv", f"model={model}", "method=log", f"out=runs/{name}-{model}")
    assert cli("predict", "at.p=4").table["predicted"][0] == pytest.approx(25.4, rel=0.03)
    cli("train", "data.path=b.csv", "model=comm", "method=log", "out=runs/b-comm")
    assert cli("predict", "at.p=4").table["predicted"][0] == pytest.approx(20, rel=0.03)
    assert "different tables" in cli("predict", "run=runs/a-comp,runs/b-comm", "at.p=4").error


def test_a_faster_link_is_no_slower_and_leaves_computation_alone(tmp_path):
    runs = table("box ** 3 / 50", noise=0.08, box=[3, 4, 5, 6], link_mbit=[25, 50, 100])
    runs = runs.rename(columns={"time": "comp_time"}).eval("comm_time = 0.3 + 4 * box ** 2 / link_mbit")
    for model in "comp", "comm":
        train(runs, model=model, out=tmp_path / model)
    found = Run.load(tmp_path).predict(box=5, link_mbit=[10, 25, 40, 100, 1000, 100_000])
    assert found["predicted_comp_time"].nunique() == 1
    assert found["predicted"].is_monotonic_decreasing
    assert found["predicted_comm_time"].tolist() == pytest.approx(0.3 + 100 / found["link_mbit"], rel=0.2)
    assert found["high"].iloc[-1] < 1.3 * found["high"][3]


def test_the_bandwidth_of_a_matrix_is_not_taken_for_a_link():
    runs = table("size * bandwidth ** 2 / 100", size=[10, 20, 40], bandwidth=[2, 4, 8, 16])
    model = Predictor().fit(runs.drop(columns="time"), runs["time"])
    assert model.predict({"size": 20, "bandwidth": 16})[0] == pytest.approx(51.2, rel=0.05)


def test_a_machine_described_by_new_numbers_is_flagged_and_more_of_a_resource_is_no_slower():
    machines = {"clock_ghz": [2.0, 2.4, 3.0, 2.2, 2.7], "memory_bandwidth": [300, 120, 200, 160, 330]}
    runs = pd.DataFrame(machines).assign(luck=[1, 1.2, 0.9, 0.85, 1.1])
    runs = runs.merge(table("100 / nodes", nodes=[1, 2, 4, 8, 16]), how="cross")
    times = runs.pop("time") * runs.pop("luck") * 2 / runs["clock_ghz"]
    model = Predictor().fit(runs, times)
    points = pd.DataFrame({"nodes": 4, "clock_ghz": [2.5, 2.5, 4], "memory_bandwidth": [240, 900, 900]})
    predicted, low, high = model.predict_with_interval(points)
    assert all(model.extrapolated(points))
    assert not any(model.extrapolated(runs))
    assert np.all((low < 50 / points["clock_ghz"]) & (50 / points["clock_ghz"] < high) & (high > 1.5 * low))
    assert predicted[2] < predicted[1] <= 1.02 * predicted[0]


@pytest.mark.parametrize("fixture", [None, "run-v1", "run-v2"])
def test_a_model_file_from_another_run_is_refused(fixture, short_benchmark, tmp_path):
    if fixture:
        shutil.copytree(FIXTURES / fixture, tmp_path / "run")
    else:
        train(short_benchmark, method="log", out=tmp_path / "run")
    train(short_benchmark.eval("time = 2 * time"), method="log", out=tmp_path / "other")
    shutil.copy(tmp_path / "other" / "model.safetensors", tmp_path / "run")
    with pytest.raises(UserError, match=r"another (run|table).*train again"):
        Run.load(tmp_path / "run")


def test_any_damage_to_the_record_gives_a_clear_error_or_none(short_benchmark, tmp_path):
    train(short_benchmark, method="log", out=tmp_path)
    record = json.loads((tmp_path / "run.json").read_text())
    places = [(record, key) for key in record] + [
        (record[g], k) for g in ("recipe", "measurements") for k in record[g]
    ]
    for (owner, key), wrong in product(places, [None, -7, "x", ["x"], {"x": "y"}]):
        right, owner[key] = owner[key], wrong
        (tmp_path / "run.json").write_text(json.dumps(record))
        owner[key] = right
        if wrong != right:
            with pytest.raises(UserError, match="damaged"):
                Run.load(tmp_path)


def test_more_steps_take_no_more_start_up():
    runs = table("0.8 * steps / nodes", nodes=[1, 2, 4, 8, 16], steps=[500]).eval("wall_time = time + 60")
    run = train(runs, method="log", target="time", proportional=["steps"])
    assert run.advise(nodes=4, steps=500_000)["slurm_time"][0].startswith(("1-04", "1-05"))  # 27.8 h, and 5%


@pytest.mark.parametrize("steps", [[500], [200, 500]])
def test_an_input_computed_from_a_proportional_one_does_not_count_it_twice(steps):
    runs = table("steps * atoms / nodes / 100", nodes=[1, 2, 4], atoms=[10, 20, 40], steps=steps)
    times, runs = runs.pop("time"), runs.eval("work = steps * atoms")
    for derived in [{"work": "steps * atoms"}, None][
        : len(steps)
    ]:  # where steps varied, no formula is needed
        model = Predictor("log", derived=derived, proportional=["steps"]).fit(runs, times)
        point = {"nodes": 2, "atoms": 20, "steps": 5_000_000}
        assert np.ravel(model.predict_with_interval(point)) == pytest.approx([500_000] * 3, rel=0.05)
        assert model.extrapolated(point) == [[]]


def test_parts_that_differ_in_what_is_proportional_are_not_added(short_benchmark, tmp_path):
    runs = short_benchmark.rename(columns={"time": "comp_time"}).eval("comm_time = 2.0 * nodes")
    train(runs, model="comp", method="log", proportional=["steps"], out=tmp_path / "comp")
    train(runs, model="comm", method="log", out=tmp_path / "comm")
    with pytest.raises(UserError, match="same proportional"):
        Run.load(tmp_path).predict(nodes=4, steps=50_000)


def test_a_time_per_step_cannot_be_proportional_to_the_steps(short_benchmark):
    with pytest.raises(UserError, match=r"already a time per step.*at\.steps"):
        train(short_benchmark.rename(columns={"time": "time_per_step"}), proportional=["steps"])


def test_a_few_test_problems_are_not_taken_for_a_few_machines():
    problems = pd.DataFrame({"atoms": [1000, 2000, 4000, 8000, 16_000], "steps": [900, 500, 700, 100, 200]})
    runs = table("1 / nodes", nodes=[1, 2, 4, 8]).merge(problems, how="cross")
    times = runs.pop("time") * runs["atoms"] * runs["steps"] / 1000
    found = Predictor().fit(runs, times).predict({"nodes": 4, "atoms": 32_000, "steps": 900})
    assert found == pytest.approx([7200], rel=0.15)


@pytest.mark.parametrize("constant", ["nodes", "gpus"])
def test_a_count_that_never_varied_does_not_hide_the_speed_up_of_threads(constant):
    runs = table("1000 / threads", noise=0, threads=[1, 2, 4, 8], **{constant: [1]})
    assert train(runs, method="log").scaling()["speedup"].tolist() == pytest.approx([1, 2, 4, 8])


@pytest.mark.parametrize("target", ["gflops", "peak_memory_mb"])
def test_a_rate_or_a_memory_is_not_proportional_to_the_steps(short_benchmark, target):
    with pytest.raises(UserError, match="does not grow with steps"):
        train(short_benchmark.rename(columns={"time": target}), target=target, proportional=["steps"])


def test_a_proportion_that_the_table_contradicts_is_refused():
    runs = table("20 + 0.1 * steps / nodes", nodes=[1, 2, 4, 8], steps=[100, 200])
    with pytest.raises(UserError, match="not proportional to steps"):
        train(runs, proportional=["steps"])
    with pytest.raises(UserError, match="not proportional to steps"):
        Predictor(proportional=["steps"]).fit(runs[["nodes", "steps"]], runs["time"])


def test_a_total_is_flagged_where_it_counts_a_region_that_no_longer_ran():
    law = "(region == 'solve') * 40 / ranks + (region == 'gather') * 50"
    runs = table(law, ranks=[2, 4, 8, 16, 32], region=["solve", "gather"])
    run = train(runs.query("region == 'solve' or ranks <= 8"), by="region")
    flags = run.scaling(ranks=[4, 8, 32, 64])["extrapolated"]
    assert flags.tolist() == ["", "", "region", "ranks"]
