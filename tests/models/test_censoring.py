"""Runs cut off at a time limit, from laws whose whole distribution is known."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from mlperf_predict import Predictor, UserError


def fit(method, runs, times, limit):
    stopped = np.asarray(times > limit)
    bounds = np.broadcast_to(limit, len(runs))[stopped]
    return Predictor(method).fit(runs[~stopped], times[~stopped], lower_bounds=(runs[stopped], bounds))


@pytest.mark.parametrize("method", ["ensemble", "log", "ernest"])
def test_an_upper_bound_holds_its_level_where_most_runs_timed_out(method):
    runs = pd.DataFrame({"nodes": np.repeat([1, 2, 4, 8, 16, 32], 60)})
    times = np.random.default_rng(0).lognormal(0, 0.4, len(runs)) * 4000 / runs.nodes
    predicted, _, high = fit(method, runs, times, 3600).predict_with_interval({"nodes": 1})
    assert predicted == pytest.approx(4000, rel=0.12)
    assert 0.91 < norm.cdf(np.log(high / 4000) / 0.4) < 0.995


@pytest.mark.parametrize("method", ["ensemble", "log"])
def test_a_bound_that_the_law_already_exceeds_does_not_pull_it_down(method):
    runs = pd.DataFrame({"size": 2.0 ** np.arange(8)})
    model = fit(method, runs, runs["size"] ** 2, 1500)
    assert model.predict({"size": 128}) == pytest.approx(128**2, rel=0.05)


@pytest.mark.parametrize("method", ["ensemble", "log", "linear", "mlp"])
def test_a_cliff_that_only_timed_out_is_no_outlier(method, tmp_path):
    runs = pd.DataFrame(product([1, 2, 4, 8], [10, 20, 40, 80]), columns=["nodes", "size"])
    swaps = (runs.nodes == 1) & (runs["size"] == 80)
    fit(method, runs, (runs["size"] / runs.nodes).mask(swaps, 5000), 1000).save(tmp_path / "model")
    predicted, _, high = Predictor.load(tmp_path / "model").predict_with_interval(runs[swaps])
    assert predicted >= 1000
    assert high > 2000


@pytest.mark.parametrize("method", ["ensemble", "log"])
def test_unrepeated_runs_that_timed_out_are_the_slow_side_of_the_scatter(method):
    runs = pd.DataFrame({"size": np.geomspace(10, 1000, 200)})
    times = runs["size"] * np.random.default_rng(0).lognormal(0, 0.4, len(runs))
    answers = fit(method, runs, times, 1.2 * runs["size"].to_numpy()).predict_with_interval(runs)
    shares = norm.cdf(np.log(answers / runs["size"].to_numpy()) / 0.4).mean(axis=1)
    assert shares == pytest.approx([0.5, 0.05, 0.95], abs=0.05)


def test_a_name_that_never_finished_is_known_to_be_slow():
    runs = pd.DataFrame([*product("ab", [1, 2, 4]), ("stuck", 2)], columns=["name", "nodes"])
    model = fit("ensemble", runs, (60 / runs.nodes).mask(runs.name == "stuck", 1e4), 3600)
    assert model.predict(runs[-1:]) > 3600
    assert model.predict(runs[:3]) == pytest.approx([60, 30, 15], rel=0.02)


def test_lower_bounds_need_every_input():
    with pytest.raises(UserError, match="lacks the input 'n'"):
        Predictor("log").fit({"p": [1, 2, 4], "n": [1, 5, 3]}, [3, 2, 1], lower_bounds=({"p": [1]}, [9]))


def test_wall_times_from_earlier_real_jobs_hold_for_later_ones(shared):
    jobs = pd.read_csv(shared / "cases/answers/eagle_jobs.csv").sort_values("submit_time", kind="stable")
    inputs, earlier, later = ["user", "wallclock_req", "nodes_req"], jobs[:500], jobs[500:]
    done, stopped = (earlier[(earlier.state == "TIMEOUT") == flag] for flag in (False, True))
    model = Predictor().fit(done[inputs], done.run_time, lower_bounds=(stopped[inputs], stopped.run_time))
    high = model.predict_interval(later[inputs])[1]
    assert ((later.run_time <= high) & (later.state != "TIMEOUT")).mean() >= 0.95
    assert np.median(high / later.run_time) < 5
