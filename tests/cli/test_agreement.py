"""Two commands agree on every quantity that both give, and a column with a role may have any name."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from mlperf_predict import Predictor, Run, train
from mlperf_predict.runs.application import Application
from mlperf_predict.runs.folders import find_runs

BOUNDS = ["predicted", "low", "high"]


def table(laws, **axes):
    runs = pd.DataFrame(product(*axes.values(), range(2)), columns=[*axes, "repetition"])
    noise = np.random.default_rng(0).lognormal(0, 0.03, (len(laws), len(runs)))
    return runs.assign(**{name: runs.eval(law) * noise[at] for at, (name, law) in enumerate(laws.items())})


def profile():
    law = "size * ((region == 'solve') * 8 / ranks + (region == 'halo') * 0.05 * ranks ** 0.5 + 0.02)"
    return table({"time": law}, ranks=[2, 4, 8, 16, 32], size=[100, 200], region=["solve", "halo", "io"])


@pytest.fixture(scope="module", params=["regions", "parts", "one time"])
def run(request, tmp_path_factory):
    """The three ways in which a run can stand for a whole job."""
    if request.param == "regions":
        return train(profile(), by="region")
    laws = {"comp_time": "size * (8 / ranks + 0.1)", "comm_time": "0.05 * size * ranks ** 0.5"}
    runs, folder = table(laws, ranks=[2, 4, 8, 16, 32], size=[100, 200]), tmp_path_factory.mktemp("runs")
    if request.param == "one time":
        return train(runs.assign(time=runs.pop("comp_time") + runs.pop("comm_time")), method="log")
    for model in "comp", "comm":
        train(runs, model=model, method="log", out=folder / model)
    return Run.load(folder)


@pytest.mark.parametrize("ranks", [16, 24, 128])
def test_advise_and_scaling_give_one_answer_and_it_is_the_sum_of_what_predict_gives(run, ranks):
    at = {"size": 200, "ranks": ranks}
    advised, row = run.advise(**at).iloc[0], run.scaling(size=200, ranks=[2, ranks]).iloc[-1]
    shared = [*BOUNDS, "measured", "core_hours"]
    assert advised[shared].astype("Float64").fillna(0).tolist() == pytest.approx(
        row[shared].astype("Float64").fillna(0).tolist(), rel=1e-5
    )
    assert advised[["slurm_time", "extrapolated"]].tolist() == row[["slurm_time", "extrapolated"]].tolist()
    predicted, draws = run.predict(**at), run.sample(**at, draws=20_000)
    assert predicted["predicted"].sum() == pytest.approx(advised["predicted"])
    assert predicted["extrapolated"][0] == advised["extrapolated"]
    if len(predicted) == 1:
        assert predicted.loc[0, BOUNDS].tolist() == pytest.approx(advised[BOUNDS].tolist(), rel=1e-5)
    assert draws.sum(axis=1).between(*advised[["low", "high"]]).mean() == pytest.approx(0.9, abs=0.03)


def test_suggest_costs_its_points_as_advise_does(run):
    for point in run.suggest(count=2).to_dict("records"):
        advised = run.advise(ranks=point["ranks"], size=point["size"])
        assert point["predicted"] == pytest.approx(advised["predicted"][0])


@pytest.mark.parametrize("run", ["regions"], indirect=True)
def test_hotspots_agrees_with_predict_advise_and_explain(run):
    at = {"size": 200, "ranks": 128}
    found = run.hotspots(**at)
    assert found.attrs["total"] == pytest.approx(run.advise(**at).loc[0, BOUNDS].to_dict(), rel=1e-5)
    found, predicted = found.set_index("region"), run.predict(**at).set_index("region")
    np.testing.assert_allclose(found[BOUNDS], predicted.loc[found.index, BOUNDS])
    assert found["measured"].sum() == pytest.approx(run.advise(size=200, ranks=32)["measured"][0])
    explained = run.explain(region="halo").set_index(["finding", "about"])["value"]
    assert explained["law", "text"] == found["law"]["halo"]


def test_the_command_the_run_and_the_predictor_give_one_interval(cli, halves):
    at = {"processors": 64, "size": 300, "solver": "cg"}
    printed = cli("predict", "run=comp", *(f"at.{name}={value}" for name, value in at.items())).table
    expected = np.ravel(Predictor.load("comp").predict_with_interval(at))
    for found in printed, Run.load("comp").predict(**at):
        assert found.loc[0, BOUNDS].tolist() == pytest.approx(expected, rel=1e-5)


def answers(runs, names, at, **settings):
    """Of every command, after renaming columns. The answers get the old names back."""
    roles = {role: names.get(name, name) for role, name in settings.pop("roles").items()}
    by = {"by": names.get("region", "region"), "regions": True} if "region" in runs else {}
    run = train(runs.rename(columns=names), roles=roles, **by, **settings)
    at = {names.get(name, name): value for name, value in at.items()}
    count = roles["processors"]
    others = {name: value for name, value in at.items() if name != count}
    tables = {
        "predict": run.predict(at=at),
        "advise": run.advise(at=others),
        "scaling": run.scaling(at=others),
        "explain": run.explain().query("finding != 'law'"),  # a law lists its factors by name
        "suggest": run.suggest(count=3),
        **({"hotspots": run.hotspots(at=at).drop(columns="law")} if by else {}),
    }
    texts = {command: found.to_csv(float_format="%.4g") for command, found in tables.items()}
    for old, new in names.items():
        texts = {command: text.replace(new, old) for command, text in texts.items()}
    return texts


def weak_study():
    runs = table({"time": "3 * steps * (1 + 0.01 * ranks ** 0.5)"}, ranks=[1, 2, 4, 8, 16], steps=[10, 20])
    return runs.assign(atoms=1000 * runs["ranks"])


@pytest.mark.parametrize(
    ("runs", "names", "at", "settings"),
    [
        (
            profile(),
            {"ranks": "W_1", "size": "block_B", "region": "machine_M"},
            {"ranks": 128, "size": 200},
            {"roles": {"processors": "ranks", "size": "size"}},
        ),
        (
            weak_study(),
            {"ranks": "gpus", "atoms": "batch", "steps": "cells"},
            {"ranks": 64, "steps": 20},
            {"roles": {"processors": "ranks", "size": "atoms", "steps": "steps"}, "method": "log"},
        ),
    ],
    ids=["profile", "weak scaling"],
)
def test_renaming_a_column_whose_role_is_set_changes_nothing(runs, names, at, settings):
    assert answers(runs, names, at, **settings) == answers(runs, {}, at, **settings)


def test_a_role_makes_an_input_of_a_column_that_its_name_would_leave_out():
    runs = table({"time": "size / run"}, run=[1, 3, 6, 12], size=[100, 200])
    found = train(runs, method="log", roles={"processors": "run"}).predict(at={"run": 4, "size": 100})
    assert found["predicted"][0] == pytest.approx(25, rel=0.05)


def test_the_parts_of_a_profile_are_those_that_hotspots_gives(tmp_path):
    laws = {"comp_time": "size * 8 / ranks", "MPI_Wait_time": "0.05 * size * ranks"}
    runs = table(laws, ranks=[2, 4, 8, 16], size=[100, 200]).eval("comm_time = MPI_Wait_time")
    run = train(runs.eval("time = comp_time + comm_time"), method="log", target="time", out=tmp_path / "run")
    at = {"ranks": 64, "size": 200}
    parts = Application.of(find_runs(tmp_path / "run")).parts(at)  # as the report's explorer asks for them
    regions = run.hotspots(**at).set_index("region")["predicted"]
    assert [part.predicted[0] for part in parts.values()] == pytest.approx(
        regions[["computation", "MPI_Wait"]].tolist()
    )
