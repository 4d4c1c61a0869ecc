"""The package as a user gets it: built from a git URL, installed from that wheel, run from another folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
SHIPPED = {"mlperf_predict": "", "conf": "conf", "bench/workloads": "workloads"}


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def files_in(folder):
    return {f.relative_to(folder) for f in folder.rglob("*") if f.is_file() and "__pycache__" not in f.parts}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    source, wheels, site = (tmp_path_factory.mktemp(name) for name in ("source", "wheels", "site"))
    for folder in SHIPPED:
        shutil.copytree(CHECKOUT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in "pyproject.toml", "README.md":
        shutil.copy(CHECKOUT / file, source)
    git = "git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"
    for step in ["init"], ["add", "."], ["commit", "--message=test"]:
        call(*git, *step, cwd=source)
    # The dependencies are those of the environment that runs the tests, so nothing is downloaded.
    pip, offline = (sys.executable, "-m", "pip"), ("--no-deps", "--no-index", "--no-cache-dir")
    call(*pip, "wheel", *offline, "--no-build-isolation", "--wheel-dir", wheels, f"git+{source.as_uri()}")
    call(*pip, "install", *offline, "--no-compile", "--target", site, *wheels.glob("*.whl"))
    return site


def test_the_installed_command_holds_every_file_and_works_from_any_folder(site, tmp_path):
    sources = {Path(place, file) for folder, place in SHIPPED.items() for file in files_in(CHECKOUT / folder)}
    assert files_in(site / "mlperf_predict") == sources

    def installed(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return call(site / "bin" / "mlperf-predict", *arguments, cwd=tmp_path, env=environment)

    assert str(site) in installed("train", "--cfg", "job")
    installed("collect", "workload=monte_carlo", "sample=1", "repetitions=1", "warmup=0", "out=runs.csv")
    assert "comm_time" in (tmp_path / "runs.csv").read_text()
    installed("train", "model=comp", "data.inputs=trials", "method=log", "out=run")
    assert "Average error (%)" in installed("evaluate", "run=run")
    assert (tmp_path / "run" / "report.html").exists()
