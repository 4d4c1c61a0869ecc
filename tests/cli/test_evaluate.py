import json
import re
from pathlib import Path

import pandas as pd
import pytest

from mlperf_predict.runs import evaluation


@pytest.fixture(autouse=True)
def _no_page(monkeypatch):
    """The page has tests of its own, and its figures take seconds."""
    monkeypatch.setattr("mlperf_predict.report.page.Report.write", lambda report, *_: report.run.folder)


def test_with_no_run_it_says_what_to_run(cli):
    assert "train model=comm" in cli("evaluate").error
    assert "no run in nowhere" in cli("evaluate", "run=nowhere").error


def test_the_latest_comm_and_comp_runs_stand_side_by_side(cli, train_solver):
    train_solver("model=auto"), train_solver("method=linear"), train_solver("model=comm"), train_solver()
    table = cli("evaluate").table.set_index("metric")
    assert table.columns.tolist() == ["comm", "comp"]
    assert table.loc["Method"].tolist() == ["log", "log"]
    assert table.loc["Times are"].tolist() == ["measured", "measured"]
    assert table.loc["Repetition noise (%)"].astype(float).between(0.5, 1.5).all()


def test_metrics_hold_the_table_the_baselines_and_the_scale_out(cli, halves):
    shown = dict(cli("evaluate", "run=comp").table.to_numpy())
    metrics = json.loads(Path("comp/metrics.json").read_text())
    assert (metrics["train_rows"], metrics["validation_rows"], metrics["test_rows"]) == (34, 4, 10)
    assert metrics["average_error_percent"] == pytest.approx(float(shown["Average error (%)"]))
    assert metrics["average_error_percent"] < 1.5
    assert metrics["baselines"]["linear"]["average_error_percent"] > 20
    assert list(metrics["baselines"]) == ["linear", "ernest"]
    scale_out = metrics["scale_out"]
    assert (scale_out["axis"], scale_out["cut"], scale_out["reach"]) == ("processors", 16, 32)
    assert scale_out["average_error_percent"] < 1.5


def test_a_baseline_scores_as_that_method_would_on_the_same_split(cli, train_solver):
    train_solver("out=log", "seed=4"), train_solver("out=linear", "seed=4", "method=linear")
    table = cli("evaluate", "run=log,linear").table.set_index("metric")
    assert table.loc["Baseline log: average error (%)", "linear"] == table.loc["Average error (%)", "log"]


def test_the_scale_out_check_exposes_a_change_of_regime(cli):
    sizes = [2**power for power in range(10)]
    times = [size if size < 256 else 2 * size for size in sizes]
    pd.DataFrame({"size": sizes, "time": times}).to_csv("cliff.csv", index=False)
    cli("train", "data.path=cliff.csv", "method=log", "out=run")
    shown = dict(cli("evaluate", "run=run").table.to_numpy())
    assert float(shown["Scale-out: average error (%)"]) == pytest.approx(50)
    assert shown["Tested by"] == "5-fold cross-validation"


def test_the_axis_can_be_chosen(cli, halves):
    cli("evaluate", "run=comp")
    shown = dict(cli("evaluate", "run=comp", "axis=size").table.to_numpy())
    assert float(shown["Scale-out: trained up to"]) == 400
    assert json.loads(Path("comp/metrics.json").read_text())["scale_out"]["test_rows"] == 12
    assert "no numeric input" in cli("evaluate", "run=comp", "axis=solver").error
    assert "'log'" in cli("evaluate", "run=comp", "baselines=lgo").error


def test_a_second_evaluation_fits_nothing_and_a_damaged_cache_is_remade(cli, halves, monkeypatch):
    first = cli("evaluate", "run=comp").stdout
    Path("comp/trials/linear.parquet").write_text("torn")
    assert cli("evaluate", "run=comp").stdout == first
    monkeypatch.setattr(evaluation, "hold_out", None)
    assert cli("evaluate", "run=comp").stdout == first


@pytest.mark.parametrize(
    "name", ["run.json", "model.safetensors", "measurements.parquet", "predictions.parquet"]
)
def test_a_damaged_file_is_named(cli, halves, name):
    file = Path("comp") / name
    file.write_bytes(file.read_bytes()[:-40])
    assert name in cli("evaluate", "run=comp").error


def test_a_newer_run_asks_for_an_upgrade(cli, tmp_path):
    (tmp_path / "run.json").write_text('{"format_version": 99}')
    assert "Upgrade" in cli("evaluate", "run=.").error


def test_one_test_point_earns_no_praise(cli):
    nodes = [1, 2, 4, 8, 16, 32]
    pd.DataFrame({"nodes": nodes, "time": [64 / count for count in nodes]}).to_csv("short.csv", index=False)
    cli("train", "data.path=short.csv", "method=log", "out=run")
    said = cli("evaluate", "run=run").stderr
    assert re.search(r"One step beyond it they are off by \S+, but in only 1 test", said)


def test_a_new_machine_is_known_by_three_of_its_small_runs_only(cli):
    """The third machine is as the others up to 8 nodes, and twice as slow beyond."""
    rows = [
        (machine, nodes, speed * 100 / nodes * (2 if machine == "c" and nodes > 8 else 1))
        for machine, speed in {"a": 1, "b": 3, "c": 5}.items()
        for nodes in (1, 2, 4, 8, 16, 32, 64, 128)
    ]
    pd.DataFrame(rows, columns=["Site", "nodes", "time"]).to_csv("sites.csv", index=False)
    cli("train", "data.path=sites.csv", "method=log", "out=run")
    shown = dict(cli("evaluate", "run=run", "machine=site").table.to_numpy())
    assert float(shown["New machine c: average error (%)"]) == pytest.approx(4 / 5 * 50)
    assert json.loads(Path("run/metrics.json").read_text())["new_machine"]["test_rows"] == 15
    assert "no category" in cli("evaluate", "run=run", "machine=nodes").error
