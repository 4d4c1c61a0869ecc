"""Joint draws, through `Predictor.sample` and `Run.sample`."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from mlperf_predict import Predictor, Run, UserError, train

NOISE = 0.2


@pytest.fixture(scope="module")
def runs():
    runs = pd.DataFrame(product([1, 2, 4, 8, 16], [10, 20, 40], range(30)), columns=["nodes", "size", "run"])
    noise = np.random.default_rng(0).lognormal(0, NOISE, len(runs))
    return runs.drop(columns="run").assign(time=runs["size"] / runs["nodes"] * noise)


@pytest.fixture(scope="module")
def run(runs):
    return train(runs, method="log")


def test_the_draws_have_the_quantiles_that_predict_gives(run):
    at = {"nodes": [4, 6, 256], "size": 20}
    draws, table = run.sample(**at, draws=20_000), run.predict(**at)
    assert draws.shape == (20_000, 3)
    for column, share in {"low": 0.05, "predicted": 0.5, "high": 0.95}.items():
        assert (draws <= table[column]).mean().tolist() == pytest.approx([share] * 3, abs=0.01)


def test_noise_is_a_runs_own_so_that_a_total_of_many_runs_is_far_surer(runs):
    model = Predictor("log").fit(runs[["nodes", "size"]], runs["time"])
    totals = model.sample(pd.DataFrame({"nodes": [4] * 100, "size": 20})).sum(axis=1)
    assert np.median(totals) == pytest.approx(500 * np.exp(NOISE**2 / 2), rel=0.05)
    assert NOISE / 10 < np.log(totals).std() < NOISE / 2


def test_neighbours_beyond_the_data_err_together():
    model = Predictor("log").fit({"nodes": [1, 2, 4, 8, 16]}, [100, 55, 26, 16, 11])
    draws = pd.DataFrame(model.sample({"nodes": [128, 256, 3]})).corr(method="spearman")
    assert draws[0][1] > 0.4 > draws[0][2]


def test_a_seed_repeats_the_draws_and_two_runs_are_independent(run, runs):
    other = train(runs.eval("time = 2 * time"), method="log")
    first, again, second = (each.sample(nodes=64, size=20, seed=3)[0] for each in (run, run, other))
    assert first.equals(again)
    assert not first.equals(run.sample(nodes=64, size=20, seed=4)[0])
    assert abs(first.corr(second, method="spearman")) < 0.07


def test_a_total_of_parts_has_one_interval_whatever_else_is_asked(solver, tmp_path):
    for model in "comp", "comm":
        train(solver, model=model, method="linear", out=tmp_path / "runs" / model)
    total, at = Run.load(tmp_path / "runs"), {"size": 800, "solver": "cg"}
    alone, among = total.predict(processors=3, **at), total.predict(processors=[3, 64, 9], **at)
    assert among.loc[0, ["low", "high"]].tolist() == pytest.approx(
        alone.loc[0, ["low", "high"]].tolist(), rel=1e-5
    )
    draws = total.sample(processors=3, **at, draws=20_000)[0]
    assert draws.between(alone["low"][0], alone["high"][0]).mean() == pytest.approx(0.9, abs=0.015)


def test_a_run_with_groups_loads_as_a_predictor(runs, tmp_path):
    train(runs, by="size", method="log", out=tmp_path)
    model = Predictor.load(tmp_path)
    assert type(model) is Predictor
    assert np.median(model.sample({"nodes": [4], "size": [20]})) == pytest.approx(5, rel=0.1)


@pytest.mark.parametrize("settings", [{"draws": 0}, {"draws": 2.5}, {"draws": 10**9}, {"seed": -1}])
def test_bad_settings_are_refused(run, settings):
    with pytest.raises(UserError, match="Give a whole number"):
        run.sample(nodes=4, size=20, **settings)


def test_the_doubt_about_an_unmeasured_link_does_not_average_out_over_runs():
    runs = pd.DataFrame([*product([1, 2, 4, 8], [100, 200, 400])] * 5, columns=["processors", "link_mbit"])
    noise = np.random.default_rng(0).lognormal(0, 0.05, len(runs))
    model = Predictor().fit(runs, runs.eval("10 / processors + 20 / link_mbit") * noise)
    draws = model.sample(pd.DataFrame({"processors": [2] * 100, "link_mbit": 5}))
    of_one, of_all = np.quantile([draws[:, 0], draws.mean(axis=1)], [0.05, 0.95], axis=1).T
    assert of_all == pytest.approx(of_one, rel=0.2)
