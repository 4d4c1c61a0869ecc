"""`advise` on the command line, on tables whose true law is known."""

import io
from itertools import product

import numpy as np
import pandas as pd
import pytest

from mlperf_predict import train
from mlperf_predict.table.provenance import Provenance


@pytest.fixture(scope="module")
def solver():
    """At size 800 with cg, computation takes 64 / p and communication 0.8 sqrt(p), give or take 1%."""
    grid = product([1, 2, 4, 8, 16, 32], [100, 200, 400, 800], ["cg", "gmres"], range(3))
    table = pd.DataFrame(grid, columns=["processors", "size", "solver", "repetition"])
    noise = np.random.default_rng(0).lognormal(sigma=0.01, size=(2, len(table)))
    slowness = table["solver"].map({"cg": 1, "gmres": 2})
    table["comp_time"] = 1e-4 * slowness * table["size"] ** 2 / table["processors"] * noise[0]
    table["comm_time"] = 1e-3 * table["size"] * table["processors"] ** 0.5 * noise[1]
    return table.eval("time = comp_time + comm_time")


@pytest.fixture(scope="module")
def halves(solver, tmp_path_factory):
    folder = tmp_path_factory.mktemp("halves")
    for part in "comp", "comm":
        train(solver, method="log", model=part, out=folder / part)
    return f"run={folder}/comp,{folder}/comm"


def answers(result):
    assert result.status == 0, result.stderr
    return pd.read_csv(io.StringIO(result.stdout), index_col="question")


def test_advice_agrees_with_the_true_law(cli, halves):
    found = answers(cli("advise", halves, "at.size=800", "at.solver=cg", "deadline=12s", "efficiency=0.7"))
    picks = found["processors"].drop("option").to_dict()
    assert picks == {"fastest": 32, "cheapest": 8, "efficient": 8, "crossover": 32}
    cheapest = found.loc["cheapest"]
    assert cheapest["low"] < 8 + 0.8 * 8**0.5 < cheapest["high"]
    assert cheapest["core_hours"] == pytest.approx(8 * 10.26 / 3600, rel=0.02)
    assert cheapest["efficiency"] == pytest.approx(64.8 / (8 * 10.26), rel=0.02)
    assert found["extrapolated"].isna().all()


def test_advice_beyond_the_measurements_says_so(cli, halves):
    at = ["at.size=3200", "at.solver=CG", "at.processors={from:1,to:1024,factor:2}"]
    result = cli("advise", halves, *at)
    fastest = answers(result).loc["fastest"]
    assert (fastest["processors"], fastest["extrapolated"]) == (64, "processors, size")
    assert "beyond the measurements" in result.stderr


def test_a_deadline_must_hold_with_the_stated_probability(cli, halves):
    ask = ["advise", halves, "at.size=800", "at.solver=cg", "at.processors=8", "deadline=10.4"]
    assert answers(cli(*ask, "probability=0.6"))["processors"].notna()["cheapest"]
    assert "Nothing meets" in answers(cli(*ask, "probability=0.999")).loc["cheapest", "note"]


def test_one_run_of_the_total_still_finds_the_crossover(cli, solver):
    train(solver, method="log", target="time", out="total")
    result = cli("advise", "run=total", "at.solver=cg", "at.size=200")
    assert answers(result).loc["crossover", "processors"] == 8  # 4 / p against 0.2 sqrt(p) cross at 7.4


def test_with_no_settings_the_longest_problem_is_assumed(cli, halves):
    assert "at.size=800 at.solver=gmres" in cli("advise", halves).stderr


def test_advice_keeps_to_constraints_and_recomputes_derived_inputs(cli, trained):
    axes = {"nodes": [1, 2, 4, 8], "ppn": [1, 2, 4, 8], "n": [10, 20, 40]}
    study = Provenance(derived={"processors": "nodes * ppn"}, constraints=["processors <= 16"], space=axes)
    run = trained(lambda t: t.n**2 / t.nodes / t.ppn**0.5, study, "processors <= 16", **axes)

    def fastest(*settings):
        return answers(cli("advise", run, *settings)).loc["fastest", ["nodes", "ppn", "processors"]].tolist()

    assert fastest() == [8, 2, 16]
    assert fastest("at.processors=4") == [4, 1, 4]
    assert fastest("constraints=nodes <= 2") == [2, 8, 16]
    assert "processors <= 16" in cli("advise", run, "at.nodes=32").error
    assert "nodes = 32 is left out" in cli("advise", run, "at.nodes=8,32").stderr
    assert cli("scaling", run, "at.nodes=8,32", "at.ppn=2").table["processors"].tolist() == [16, 64]


def test_a_machine_is_not_given_more_threads_than_it_ever_ran(cli, trained):
    keep = "machine == 'big' or threads <= 4"
    run = trained(lambda t: 100 / t.threads, keep=keep, threads=[1, 2, 4, 8, 16], machine=["big", "small"])
    assert answers(cli("advise", run, "at.machine=small")).loc["fastest", "threads"] == 4
    asked = answers(cli("advise", run, "at.machine=small", "at.threads=8,16")).loc["fastest"]
    assert (asked["threads"], asked["extrapolated"]) == (16, "threads with machine")


def test_other_inputs_can_be_chosen_or_cast_as_processors(cli, trained):
    run = trained(lambda t: t.n / t.width, width=[1, 2, 4, 8], n=[1000, 2000, 7300])
    alone = cli("advise", run)
    assert "roles.processors=" in alone.stderr
    assert answers(alone).loc["wall-time", "slurm_time"] > "02:02:00"
    assert answers(cli("advise", run, "choose=Width")).loc["fastest", "width"] == 8
    assert answers(cli("advise", run, "roles.processors=WIDTH")).loc["efficient", "width"] == 8


def test_the_number_of_steps_turns_a_time_per_step_into_a_wall_time(cli):
    pd.DataFrame({"nodes": [1, 2, 4, 8], "ms/step": [800, 401, 200, 100]}).to_csv("runs.csv", index=False)
    cli("train", "data.path=runs.csv", "method=log", "out=run")
    found = answers(cli("advise", "run=run", "at.nodes=4", "at.steps=1e5")).loc["wall-time"]
    assert found["wall_time"] == pytest.approx(20_000)


def test_a_mistake_is_named_with_its_remedy(cli, halves):
    mistakes = {
        "advise at.sise=1": "Did you mean 'size'",
        "advise at.size=big": "must be a number",
        "advise at.size=0": "above 0",
        "advise at.solver=lu": "never measured",
        "advise deadline=soon": "90min",
        "advise deadline=-5": "positive",
        "advise efficiency=70": "give 0.7",
        "advise probability=95": "give 0.95",
        "advise choose=solve": "Did you mean 'solver'",
        "advise constraints=cores<4": "is no input",
    }
    for words, remedy in mistakes.items():
        assert remedy in cli(*words.split(), halves).error, words
