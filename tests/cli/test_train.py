import errno
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mlperf_predict.errors import UserError
from mlperf_predict.report.tensorboard import TrainingLog
from mlperf_predict.runs.folders import new_run_folder
from mlperf_predict.runs.trained_run import TrainedRun


def test_train_says_what_it_took_and_where_the_run_is(train_solver):
    result = train_solver("out=my run")
    metrics = dict(result.table.to_numpy())
    assert float(metrics["Average error (%)"]) < 1.5
    assert metrics["Test configurations"] == "10"
    for told in "processors, size, solver", "repetition", "data.inputs", "Predicted computation time":
        assert told in result.stderr
    assert "evaluate run='my run'" in result.stderr
    assert "Strong scaling" in result.stderr
    for untrue in "moved together", "coarse":
        assert untrue not in result.stderr


def test_a_run_outlives_its_table_and_its_place(train_solver, solver):
    train_solver("out=run")
    Path("solver.csv").unlink()
    run = TrainedRun.load(Path("run").rename("moved"))
    assert "path: solver.csv" in Path("moved/settings.yaml").read_text()
    assert run.measurements.frame["time"].tolist() == solver["comp_time"].tolist()
    assert run.predictor.predict({"processors": 4, "size": 400, "solver": "cg"}) == pytest.approx(4, rel=0.01)


def test_awkward_paths_work(cli, solver):
    name = "é (1), a=b #2 ~it's ${x}"
    Path("solver.csv").rename(f"{name}.csv")
    assert cli("train", f"data.path={name}.csv", f"out={name}", "method=log").status == 0
    assert len(cli("predict", f"run={name}", f"data.path={name}.csv").table) == len(solver)


def test_constant_and_duplicate_columns_train(cli, solver):
    solver.assign(version=3, width=solver["size"]).to_csv("wide.csv", index=False)
    metrics = dict(cli("train", "data.path=wide.csv", "model=comp", "method=log").table.to_numpy())
    assert float(metrics["Average error (%)"]) < 1.5


def test_runs_started_together_get_a_folder_each(train_solver):
    train_solver(), train_solver()
    assert len(list(Path("runs").glob("*/run.json"))) == 2


def test_a_run_is_never_overwritten(train_solver, halves):
    before = Path("comp/model.safetensors").read_bytes()
    assert "already holds a run" in train_solver("out=comp", "model=comm").error
    assert Path("comp/model.safetensors").read_bytes() == before


def test_a_run_can_share_a_folder_with_other_files(train_solver):
    train_solver("out=.")
    assert TrainedRun.load(".").recipe.model == "comp"
    assert not list(Path().glob(".*"))


def test_a_failed_training_leaves_nothing(train_solver):
    assert "split.test" in train_solver("out=run", "split.test=47").error
    assert [file.name for file in Path().iterdir()] == ["solver.csv"]


def test_the_loser_of_a_race_for_a_folder_keeps_its_run(tmp_path):
    def finish_second():
        with new_run_folder(tmp_path / "run") as slow:
            (slow / "run.json").write_text("slow")
            with new_run_folder(tmp_path / "run") as quick:
                (quick / "run.json").write_text("quick")

    with pytest.raises(UserError, match="instead"):
        finish_second()
    assert (tmp_path / "run" / "run.json").read_text() == "quick"
    assert [file.read_text() for file in tmp_path.glob("run/run-*/run.json")] == ["slow"]


@pytest.mark.parametrize(
    ("content", "settings", "cause"),
    [
        (None, [], "bad.csv"),
        ("", [], "bad.csv"),
        ("n,time\n", [], "bad.csv"),
        ("n,time\n1,4\n2,2\n", [], "Too few rows"),
        ("n,time\n1,4\n2,2\n3,1\n4,1\n", ["data.target=tiem"], "tiem"),
        ("n,time\n1,4\n2,2\n3,1\n4,1\n", ["model=comm"], "comm_time"),
        ("n,time\n1,4\n2,2\n3,1\n4,1\n", ["roles.nodes=hosts"], "hosts"),
        ("n,time\n1,4\n2,2\n3,1\n4,1\n", ["seed=-1"], "seed"),
        ("n,time\n1,4\n2,2\n3,1\n4,1\n", ["out=bad.csv"], "is a file"),
    ],
)
def test_bad_input_gets_a_message(cli, content, settings, cause):
    if content is not None:
        Path("bad.csv").write_text(content)
    assert cause in cli("train", "data.path=bad.csv", "method=log", *settings).error


def test_outliers_are_reported_and_dropped_only_when_asked(train_solver, solver):
    solver.loc[5, "comp_time"] *= 10
    solver.to_csv("solver.csv", index=False)
    assert "row 6" in train_solver("out=kept").stderr
    train_solver("out=dropped", "drop_outliers=true")
    assert len(TrainedRun.load("dropped").measurements.frame) == len(solver)


def test_a_full_disk_is_one_plain_error(train_solver, monkeypatch):
    def write(self, record):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("tensorboard.summary.writer.record_writer.RecordWriter.write", write)
    assert "No space left" in train_solver("out=run").error
    assert not Path("run").exists()


def test_names_that_ran_at_one_size_each_are_tested_on_their_latest_runs(cli):
    jobs = pd.DataFrame({"job": ["mesh", "solve", "plot"] * 10, "time": [10, 300, 2] * 8 + [20, 600, 4] * 2})
    jobs.to_csv("jobs.csv", index=False)
    shown = dict(cli("train", "data.path=jobs.csv", "method=log", "out=run").table.to_numpy())
    assert shown["Tested by"] == "each configuration's latest runs"
    assert float(shown["Average error (%)"]) == pytest.approx(50)
    assert cli("predict", "run=run", "at.job=solve").table["predicted"][0] == pytest.approx(300)


@pytest.mark.parametrize(
    ("model", "own", "foreign"), [("comp", "float_ops", "bandwidth"), ("comm", "bandwidth", "float_ops")]
)
def test_the_shipped_table_gives_each_network_the_papers_inputs(cli, model, own, foreign):
    assert cli("train", f"model={model}", "method=log", "out=run").status == 0
    measurements = TrainedRun.load("run").measurements
    assert measurements.target == f"{model}_time"
    assert {"processors", "cpu_speed", "trials", "variates", "strikes", own} < set(measurements.inputs)
    assert foreign in measurements.left_out


def test_the_network_model_takes_roles_and_prints_known_units(cli):
    sizes = [2**power for power in range(7, 27)]
    pd.DataFrame({"len": sizes, "time": [5e-6 + size / 2e8 for size in sizes]}).to_csv("pp.csv", index=False)
    settings = "data.path=pp.csv", "model=network", "method=piecewise", "roles.message_bytes=len"
    rows = dict(cli("train", *settings).table.to_numpy())
    assert [float(value) for label, value in rows.items() if "(MB/s)" in label] == pytest.approx([200])


def test_tensorboard_gets_every_iteration_and_the_scores(train_solver):
    train_solver("out=run", "model=auto", "method=mlp", "optimizer.iterations=5", "method.options.starts=2")
    run = TrainedRun.load("run")
    events = EventAccumulator(os.fspath("run/tensorboard")).Reload()
    for tag in "error/train", "error/validation", "optimiser/damping", "optimiser/gradient_norm":
        assert len(events.Scalars(tag)) == len(run.history) > 1
    (final,) = events.Scalars("final/average_error_percent")
    assert final.value == pytest.approx(run.trial.scores.average_error_percent)
    assert events.PluginTagToContent("hparams")


def test_tensorboard_sees_a_training_that_is_still_going(train_solver, monkeypatch):
    add_step, seen = TrainingLog.add_step, []

    def look_after_the_first(log, step):
        add_step(log, step)
        if not seen:
            log.writer.flush()  # which it does by itself within seconds
            (file,) = Path("run").rglob("events.*")
            events = EventAccumulator(os.fspath(file)).Reload()
            seen.extend([len(events.Scalars("error/train")), Path("run/run.json").exists()])

    monkeypatch.setattr(TrainingLog, "add_step", look_after_the_first)
    train_solver("out=run", "method=mlp", "method.options.starts=1", "optimizer.iterations=2")
    assert seen == [1, False]


@pytest.mark.parametrize("labels", [["flat", "steep"], [7, 9]])
def test_by_keeps_one_groups_growth_from_another(cli, labels):
    counts = [2, 4, 8, 16, 32, 64]
    times = [3.0] * 6 + [count**2 / 10 for count in counts]
    table = pd.DataFrame({"kernel": np.repeat(labels, 6), "ranks": counts * 2, "time": times})
    table.to_csv("kernels.csv", index=False)
    assert cli("train", "data.path=kernels.csv", "by=Kernel", "out=run").status == 0
    predicted = cli("predict", "run=run", "at.ranks=256").table["predicted"]
    assert predicted.tolist() == pytest.approx([3, 6553.6], rel=0.1)
    assert "no column" in cli("train", "data.path=kernels.csv", "by=kernal").error


def test_the_kind_of_scaling_is_saved(train_solver, halves):
    train_solver("out=given", "scaling=weak")
    assert [TrainedRun.load(name).design.scaling.kind for name in ("comp", "given")] == ["strong", "weak"]


def test_inputs_that_rose_together_are_named(cli):
    counts = np.array([1, 2, 4, 8, 16, 32])
    table = pd.DataFrame({"ranks": counts, "size": 1000 * counts, "time": 10 + np.log2(counts)})
    table.to_csv("weak.csv", index=False)
    assert "ranks and size moved together" in cli("train", "data.path=weak.csv", "method=log").stderr


def test_cores_that_follow_from_the_machine_and_the_nodes_are_no_cause_for_a_note(cli):
    table = pd.DataFrame({"machine": np.repeat(["old", "new"], 4), "nodes": [1, 2, 4, 8] * 2})
    table["cores_per_node"] = table["machine"].map({"old": 36, "new": 128})
    table["cpus"] = table["nodes"] * table["cores_per_node"]
    table.assign(time=1e4 / table["cpus"]).to_csv("machines.csv", index=False)
    result = cli("train", "data.path=machines.csv", "method=log")
    assert result.status == 0
    assert "moved together" not in result.stderr


def test_a_coarse_clock_is_warned_of(cli):
    Path("coarse.csv").write_text("size,time\n10,1\n20,1\n40,1\n80,2\n160,3\n")
    assert "clock is too coarse" in cli("train", "data.path=coarse.csv", "method=log").stderr
