import shlex

import pytest

from mlperf_predict.cli.main import main
from mlperf_predict.table.provenance import Provenance

STUDY = """
command: [echo, '{"trace": [[["compute", 1000]]], "time": 1}']
space: {size: [1]}
warmup: 0
repetitions: 1
"""


@pytest.mark.parametrize(
    ("launcher", "needs", "setting", "first", "second"),
    [
        ("emulated", "namespaces", "launcher.link_mbit", "80", "40"),
        ("simgrid", "simgrid", "launcher.link_mbit", "80", "40"),
        ("simgrid", "simgrid", "launcher.cluster", "ultra1", "sparcstation5"),
    ],
)
def test_a_table_keeps_to_its_link_and_cluster(
    request, tmp_path, monkeypatch, capsys, launcher, needs, setting, first, second
):
    request.getfixturevalue(needs)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.yaml").write_text(STUDY)
    table = tmp_path / "runs.csv"
    command = ["collect", "study=study.yaml", f"launcher={launcher}", "out=runs.csv"]
    assert main([*command, f"{setting}={first}"]) == 0
    rows = table.read_text()

    assert main([*command, f"{setting}={second}"]) != 0
    assert f"{setting} was {first} and is now {second}" in " ".join(capsys.readouterr().err.split())

    _, *recorded = shlex.split(Provenance.beside(table).command)
    assert f"{setting}={first}" in recorded
    assert main(recorded) == 0
    assert table.read_text() == rows
