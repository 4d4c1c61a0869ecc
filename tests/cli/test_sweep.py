import shutil
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from mlperf_predict.cli import sweep
from mlperf_predict.runs.trained_run import TrainedRun


def test_a_sweep_puts_its_runs_side_by_side(train_solver):
    out = Path("my sweep, (1)")
    table = train_solver("seed=0,1", "-m", "method=linear,log", f"out={out}").table
    recipes = [TrainedRun.load(out / name).recipe for name in table["run"]]
    assert sorted((r.method, r.seed) for r in recipes) == [
        ("linear", 0),
        ("linear", 1),
        ("log", 0),
        ("log", 1),
    ]
    assert all(r.method in name for r, name in zip(recipes, table["run"], strict=True))
    assert len(list(out.glob("*/tensorboard"))) == 4
    assert sorted(file.name for file in Path().iterdir()) == [out.name, "solver.csv"]


def test_a_comma_in_a_path_is_a_sweep_only_between_files(cli, solver):
    for name in "a,b.csv", "c (1).csv":
        shutil.copy("solver.csv", name)
    assert len(cli("train", "-m", "data.path=a,b.csv", "method=log").table) == 1
    assert len(cli("train", "-m", "data.path=solver.csv,c (1).csv", "method=log").table) == 2


def test_a_mistake_in_a_sweep_gets_a_message(train_solver):
    assert "'log'" in train_solver("-m", "method=linear,lgo").error
    assert "'seed'" in train_solver("-m", "sead=1,2").error
    assert "split.test" in train_solver("-m", "split.test=47,48").error


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_parallel_launchers_give_what_one_run_gives(train_solver, launcher):
    table = train_solver("-m", f"hydra/launcher={launcher}", "seed=0,1", "out=sweep").table
    alone = dict(train_solver("seed=1").table.to_numpy())
    assert table["Average error (%)"][1] == pytest.approx(float(alone["Average error (%)"]))


@pytest.mark.parametrize(
    ("launcher", "threads"),
    [
        ({}, None),
        ({"n_jobs": 4}, 2),
        ({"n_jobs": 16}, 1),
        ({"cpus_per_task": None}, 1),
        ({"cpus_per_task": 3}, 3),
    ],
)
def test_jobs_share_the_cores(monkeypatch, launcher, threads):
    monkeypatch.setattr(sweep, "cpu_count", lambda: 8)
    assert sweep.job_threads(OmegaConf.create(launcher)) == threads
