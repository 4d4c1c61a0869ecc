import shutil

import pandas as pd
import pytest

from mlperf_predict.resources import WORKLOADS

LAMMPS = WORKLOADS / "lammps"


def test_the_study_gives_its_tables_counts_again_at_the_links_rate(
    namespaces, collect, tmp_path_factory, monkeypatch
):
    if not (shutil.which("lmp") and shutil.which("mpicc.openmpi")):
        pytest.skip("LAMMPS is not installed (Debian: lammps and libopenmpi-dev)")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "profiler cache"))
    point = {"processors": 2, "cells": 6, "link_mbit": 200}
    space = [f"space.{axis}=[{value}]" for axis, value in point.items()]
    run = collect(f"study={LAMMPS / 'study.yaml'}", "launcher=emulated", "repetitions=1", *space).iloc[0]
    kept = pd.read_csv(LAMMPS / "lammps.csv").merge(pd.DataFrame([point])).iloc[0]
    assert run["mpi_calls"] == kept["mpi_calls"]
    assert run["mpi_bytes"] == pytest.approx(kept["mpi_bytes"], rel=0.01)
    assert run["time"] > 8 * run["mpi_bytes"] / 200e6
