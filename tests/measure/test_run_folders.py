"""Programs that read input files and write output files, measured from a study alone."""

import re
import shutil
import sys
from pathlib import Path

import pytest

PAGE = Path(__file__).resolve().parents[2] / "docs" / "measuring.md"
HPCC_INPUT = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")
MPICH = Path(sys.executable).with_name("mpiexec")


def test_a_template_is_filled_byte_for_byte_and_no_value_meets_a_shell(bench):
    (bench.folder / "in.template").write_bytes(b"\xe9 {v} {repetition}\r\n${v} {{v}} { x }\n")
    script = f'cat deck/in >> "{bench.folder}/seen"; ls >> "{bench.folder}/listed"; touch litter'
    keys = {"templates": {"deck/in": "in.template"}, "before": "touch {v}", "warmup": 1, "repetitions": 1}
    bench.study(script, command="./prog", space={"v": ["$(id); x"]}, **keys)
    assert bench.collect().status == 0
    assert (bench.folder / "seen").read_bytes() == b"\xe9 $(id); x 1\r\n${v} {v} { x }\n" * 2
    assert bench.lines("listed") == ["$(id); x", "deck"] * 2
    assert not (bench.folder / "runs.csv.runs").exists()


@pytest.mark.parametrize(
    ("text", "warned"), [("{{ n }} ${n} {n:5d} {{n}}", True), ("{n}", False), ("{cells}", False)]
)
def test_an_axis_that_never_reaches_the_program_is_warned_of(bench, text, warned):
    (bench.folder / "in").write_text(text)
    derived = {"side": "2 * n", "cells": "side**2"}
    bench.study(command="true", space={"n": [1, 2]}, derived=derived, templates={"in": "in"})
    assert ("'n' never reaches the program" in bench.collect("dry_run=true").err) == warned


def test_a_block_of_steps_is_a_command_to_a_line_and_a_file_may_be_named_after_its_point(bench):
    (bench.folder / "in").write_text("took {n}")
    steps = "# tidy up\ncp in-{n} copy\n\nmv copy \\\n  log\n"
    keys = {"templates": {"in-{n}": "in"}, "after": steps, "output": "log", "time": r"took (\d)"}
    bench.study(command="true", space={"n": [7]}, repetitions=1, **keys)
    assert bench.collect().status == 0, bench.failures()
    assert bench.runs("time") == [("7.0",)]


def test_a_changed_template_is_noticed(bench):
    (bench.folder / "in").write_text("steps 10")
    bench.study(command="true", space={"n": [1]}, templates={"in": "in"})
    bench.collect()
    (bench.folder / "in").write_text("steps 20")
    assert "templates.in was" in bench.collect().err


@pytest.mark.skipif(not MPICH.exists(), reason="the mpi extra is not installed")
def test_steps_run_once_and_untimed_round_all_the_ranks(bench):
    steps = {"before": ["./prog before", "./prog ready"], "after": [["./prog", "after {processors}"]]}
    script = 'echo "$1" >> calls; [ "$1" = rank ] || echo \'{"time": 99}\''
    bench.study(script, command="./prog rank", space={"processors": [2]}, repetitions=1, **steps)
    assert bench.collect().status == 0
    assert bench.lines("calls") == ["before", "ready", "rank", "rank", "after 2"]
    assert float(bench.rows()[0]["time"]) < 99


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"command": "sh -c 'touch trace; exit 4'"}, "exit status 4"),
        ({"before": ["touch trace", "false"]}, "`false`: exit status 1"),
        ({"after": "sleep 300", "timeout": 1}, "`sleep`: timed out"),
        ({"output": "absent"}, "wrote no absent"),
        ({"output": "trace", "time": "took (.+)"}, "wrote nothing that matches"),
    ],
)
def test_the_folder_of_a_failed_run_is_kept_and_named(bench, keys, reason):
    bench.study(
        **{"command": "touch trace", "space": {"n": [1]}, "repetitions": 1, "fresh_folder": True} | keys
    )
    assert bench.collect().status == 1
    assert reason in bench.failures()
    assert not bench.rows()
    assert (Path(re.findall("folder: (.*)", bench.failures())[0]) / "trace").exists()


def test_times_come_from_an_output_file_and_linked_data_is_left_alone(bench, monkeypatch):
    (bench.folder / "data").mkdir()
    (bench.folder / "data" / "times").write_text("total 5 comm 2\n")
    bench.study(
        "echo total 99 comm 99; cp data/times log-$1.$$",
        command="./prog {n}",
        space={"n": [1]},
        links=["data"],
        output="log-{n}.*",
        time=r"total (?P<time>\d+) comm (?P<comm_time>\d+)",
        results={"comp_time": "time - comm_time", "rate": "n / time"},
        repetitions=1,
    )
    monkeypatch.chdir(bench.folder.parent)
    assert bench.collect(f"study='{bench.folder}/study.yaml'", f"out='{bench.table}'").status == 0
    assert bench.runs("comp_time", "comm_time", "time", "rate") == [("3.0", "2.0", "5.0", "0.2")]
    assert bench.lines("data/times") == ["total 5 comm 2"]


@pytest.mark.skipif(not (shutil.which("hpcc") and HPCC_INPUT.exists()), reason="hpcc is not installed")
@pytest.mark.parametrize("on_cluster", [False, True], ids=["local", "slurm"])
def test_hpcc_is_measured_as_the_manual_shows(bench, request, monkeypatch, on_cluster):
    settings = [*request.getfixturevalue("cluster").launcher, "launcher.nodes=2"] if on_cluster else []
    monkeypatch.setenv("OMPI_MCA_mpi_yield_when_idle", "1")
    section = PAGE.read_text().partition("### Example: HPC Challenge")[2]
    (bench.folder / "study.yaml").write_text(re.findall(r"```yaml\n(.*?)```", section, re.DOTALL)[0])
    text = HPCC_INPUT.read_text()
    for written, line in re.findall(r"^(\S+) +(Ns|Ps|Qs)$", section, re.MULTILINE):
        text = re.sub(rf"(?m)^\d+(?= +{line}$)", written, text)
    (bench.folder / "hpccinf.template").write_text(text)

    small = "space.processors=[2]", "space.size=[160]", "repetitions=1", "warmup=0"
    assert bench.collect(*settings, *small).status == 0, bench.failures()
    [row] = bench.rows()
    # HPL's own operation count ties the time, the rate and the size that the template gave it.
    operations = 2 / 3 * 160**3 + 3 / 2 * 160**2
    assert float(row["time"]) * float(row["gflops"]) * 1e9 == pytest.approx(operations, rel=1e-3)
    assert row.get("ranks_per_node") == ("1(x2)" if on_cluster else None)
