"""Collecting what a model asks for: by hand through `suggest`, and in a loop."""

import pytest

from mlperf_predict import train
from mlperf_predict.cli.main import main
from mlperf_predict.table.provenance import Provenance

PROGRAM = """awk "BEGIN { print \\"{\\\\\\"time\\\\\\": \\" $1 * $1 / $2 / 1000 \\"}\\" }\""""
STUDY = {
    "command": "./prog {size} {threads}",
    "space": {"size": [10, 20, 40, 80, 160, 320], "threads": [1, 2, 4, 8]},
    "constraints": ["size * threads <= 640"],
    "repetitions": 2,
}


def spent(bench):
    return sum(float(row.get("stopped_after") or row["time"]) * int(row["threads"]) for row in bench.rows())


def test_collect_accepts_what_suggest_prints(bench):
    bench.study(PROGRAM, **STUDY, sample=8, derived={"cells": "size**2"})
    bench.collect()
    before = spent(bench)
    main(["train", "data.path=runs.csv", "method=log", "out=run"])
    bench.capsys.readouterr()
    assert main(["suggest", "run=run", "count=3", "budget=1000"]) == 0
    listed = bench.capsys.readouterr().out
    (bench.folder / "next.csv").write_text(listed)
    assert bench.collect("points=next.csv").status == 0
    assert len(bench.rows()) == 2 * (8 + 3)
    promised = sum(float(line.split(",")[-1]) for line in listed.splitlines()[1:])
    assert spent(bench) - before == pytest.approx(promised, rel=1e-3)


@pytest.mark.parametrize("budget", [10, 30, 100])
def test_a_loop_uses_its_budget_and_keeps_to_it_when_started_again(bench, budget):
    bench.study(PROGRAM, **STUDY)
    for _ in range(2):
        assert "no other point fits the budget" in bench.collect(f"budget={budget}").err
        assert budget / 2 < spent(bench) <= budget


def test_a_steep_law_does_not_break_the_budget(bench, shared):
    result = bench.collect(f"study={shared / 'cases/promises/budget.yaml'}", "budget=20")
    assert result.status == 0, result.err
    assert 0 < spent(bench) * 4 / 3 <= 20  # with the warm-ups


@pytest.mark.parametrize("on_cluster", [False, True], ids=["local", "slurm"])
def test_a_run_is_stopped_when_the_budget_is_spent_whatever_it_prints(bench, request, on_cluster):
    """A job on the cluster holds a node of eight CPUs. The budget follows the pace of this machine."""
    settings, cpus = (request.getfixturevalue("cluster").launcher, 8) if on_cluster else ([], 1)
    script = """[ $1 = 100 ] || sleep 300; echo '{"time": 1e-4}'"""
    bench.study(script, command="./prog {n}", space={"n": [100, 101]}, repetitions=1)
    bench.collect(*settings, "space.n=[100]")
    budget = 3 * Provenance.beside(bench.table).spent + 0.5 * cpus
    assert bench.collect(*settings, f"budget={budget}", "extend=true").status == 0
    assert bench.runs("n", "status") == [("100", ""), ("101", "timeout")]
    assert Provenance.beside(bench.table).spent >= 0.99 * budget
    assert float(bench.rows()[1]["stopped_after"]) < budget / cpus
    rows = bench.rows()
    assert bench.collect(*settings, f"budget={budget}").status == 0
    assert bench.rows() == rows


def test_failed_runs_and_untimed_steps_count_against_the_budget(bench):
    bench.study("echo >> calls; exit 3", command="./prog {n}", space={"n": [1, 2, 3]}, before="sleep 0.4")
    bench.collect("budget=1")
    assert len(bench.lines("calls")) <= 2


def test_a_loop_stops_early_at_a_goal_that_it_has_reached_for_every_label(bench):
    space = STUDY["space"] | {"kind": ["a", "b"]}
    bench.study(
        PROGRAM, **STUDY | {"command": "./prog {size} {threads} {kind}", "space": space, "repetitions": 1}
    )
    assert "the error goal is met" in bench.collect("goal=10").err
    assert len(bench.rows()) < 42
    predicted = train(bench.table, method="log").predict(size=320, threads=2, kind=["a", "b"])["predicted"]
    assert predicted.tolist() == pytest.approx([51.2] * 2, rel=0.1)


def test_a_goal_below_the_noise_is_not_claimed(bench):
    script = """echo >> calls; echo "{\\"time\\": $(($(wc -l < calls) * 7 % 5 + 1))}" """
    bench.study(script, command="./prog {n}", space={"n": [1, 2, 3, 4, 5, 6]})
    assert "short of the goal" in bench.collect("goal=3").err


def test_a_loop_gives_up_on_a_program_that_always_fails(bench):
    bench.study("exit 3", **STUDY)
    result = bench.collect("goal=5")
    assert result.status == 1
    assert "Run after run fails" in result.err
