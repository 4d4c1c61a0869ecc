import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from mlperf_predict.cli.main import main
from mlperf_predict.measure.job import Job
from mlperf_predict.measure.launchers.launcher import make_launcher
from mlperf_predict.resources import WORKLOADS


def load(name):
    spec = importlib.util.spec_from_file_location(name, WORKLOADS / f"{name}.py")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="session")
def monte_carlo():
    return load("monte_carlo")


@pytest.fixture(scope="session")
def pairwise():
    return load("pairwise")


@pytest.fixture(scope="session")
def mpi():
    """Runs Python on so many ranks through a real mpiexec, and gives the outcome."""
    launcher = make_launcher("local")

    def run(ranks, *arguments):
        job = Job("test", [sys.executable, *map(str, arguments)], {}, ranks, timeout=120)
        return next(launcher.run([job]))

    return run


@pytest.fixture
def collect(tmp_path):
    def run(*settings):
        out = tmp_path / "runs.csv"
        assert main(["collect", f"out={out}", *settings]) == 0
        return pd.read_csv(out)

    return run


@pytest.fixture(scope="session")
def simgrid():
    if not shutil.which("smpirun"):
        pytest.skip("SimGrid is not installed (Debian: libsimgrid-dev)")


@pytest.fixture(scope="session")
def namespaces():
    links = (
        'PATH="$PATH:/usr/sbin:/sbin"; ip link add type veth; ip link add type bridge; '
        "tc qdisc add dev lo root tbf rate 1mbit burst 2k limit 1m"
    )
    command = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "sh", "-ec", links]
    if not shutil.which("unshare") or subprocess.run(command, capture_output=True, check=False).returncode:
        pytest.skip("no private network namespaces here, or no iproute2, tbf, veth or bridge")


@pytest.fixture
def script(tmp_path):
    def write(text):
        path = Path(tmp_path, "program.py")
        path.write_text(text)
        return str(path)

    return write
