import io
import shutil
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mlperf_predict
from mlperf_predict.cli.main import main


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str

    @property
    def table(self):
        assert self.status == 0, self.stderr
        return pd.read_csv(io.StringIO(self.stdout), keep_default_na=False)

    @property
    def error(self):
        assert self.status == 1
        assert self.stdout == ""
        return self.stderr[self.stderr.index("Error: ") :]


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        status = main([str(argument) for argument in arguments])
        return Result(status, *capsys.readouterr())

    return call


def solver_table():
    """48 configurations, thrice each, of two power laws under 1% noise."""
    grid = product([1, 2, 4, 8, 16, 32], [100, 200, 400, 800], ["cg", "gmres"], range(3))
    table = pd.DataFrame(grid, columns=["processors", "size", "solver", "repetition"])
    table = table.sample(frac=1, random_state=0, ignore_index=True)
    noise = np.random.default_rng(0).lognormal(sigma=0.01, size=(2, len(table)))
    slowness = table["solver"].map({"cg": 1, "gmres": 2})
    table["comp_time"] = 1e-4 * slowness * table["size"] ** 2 / table["processors"] * noise[0]
    table["comm_time"] = 1e-3 * table["size"] * table["processors"] ** 0.5 * noise[1]
    table["time"] = table["comp_time"] + table["comm_time"]
    return table


@pytest.fixture
def solver(tmp_path):
    table = solver_table()
    table.to_csv(tmp_path / "solver.csv", index=False)
    return table


@pytest.fixture
def train_solver(cli, solver):
    def train(*settings):
        return cli("train", "data.path=solver.csv", "method=log", "model=comp", *settings)

    return train


@pytest.fixture(scope="session")
def solver_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("solver")
    for model in "comp", "comm":
        mlperf_predict.train(solver_table(), method="log", model=model, out=folder / model)
    return folder


@pytest.fixture
def halves(solver, solver_runs, tmp_path):
    """The runs comp and comm. At size 800 with cg, they take 64 / p and 0.8 sqrt(p)."""
    shutil.copytree(solver_runs, tmp_path, dirs_exist_ok=True)
    return "run=comp,comm"


@pytest.fixture
def trained(cli, tmp_path):
    def train(law, provenance=None, keep="time > 0", **axes):
        table = pd.DataFrame(product(*axes.values()), columns=list(axes))
        for name, formula in (provenance.derived if provenance else {}).items():
            table[name] = table.eval(formula)
        table["time"] = law(table) * np.random.default_rng(0).lognormal(0, 0.01, len(table))
        table.query(keep).to_csv(tmp_path / "runs.csv", index=False)
        if provenance:
            provenance.save_beside(tmp_path / "runs.csv")
        assert cli("train", "data.path=runs.csv", "method=log", "out=run").status == 0
        return "run=run"

    return train


@pytest.fixture(scope="session")
def shared():
    """Public reference files that the project may not hold, in a folder beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("no ../shared folder")
    return folder
