"""Collecting what a model asks for: by hand through `suggest`, and in a loop."""

import pytest

from mlperf_predict.cli.main import main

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
    assert main(["suggest", "run=run", "count=3", "budget=100"]) == 0
    listed = bench.capsys.readouterr().out
    (bench.folder / "next.csv").write_text(listed)
    assert bench.collect("points=next.csv").status == 0
    assert len(bench.rows()) == 2 * (8 + 3)
    promised = sum(float(line.split(",")[-1]) for line in listed.splitlines()[1:])
    assert spent(bench) - before == pytest.approx(promised, rel=1e-3)


def test_a_loop_that_is_started_again_keeps_to_the_same_budget(bench):
    bench.study(PROGRAM, **STUDY)
    first = bench.collect("budget=30")
    assert "no other point fits the budget" in first.err
    assert 20 < spent(bench) <= 30
    rows = bench.rows()
    assert bench.collect("budget=30").status == 0
    assert bench.rows() == rows


def test_a_loop_counts_the_runs_that_timed_out_against_its_budget(bench):
    bench.study(f"[ $1 != 10 ] || sleep 300; {PROGRAM}", **STUDY | {"repetitions": 1}, timeout=0.5)
    assert bench.collect("budget=12").status == 0
    assert ("10", "timeout") in bench.runs("size", "status")
    rows = bench.rows()
    assert f"for {spent(bench):.4g} core-seconds" in bench.collect("budget=1").err
    assert bench.rows() == rows


def test_a_loop_gives_up_on_a_program_that_always_fails(bench):
    bench.study("exit 3", **STUDY)
    result = bench.collect("goal=5")
    assert result.status == 1
    assert "Run after run fails" in result.err
