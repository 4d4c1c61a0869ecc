"""Coverage on planted laws, whose noise is known."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from mlperf_predict import Predictor
from mlperf_predict.models.method import Estimate
from mlperf_predict.models.published.baselines import PowerLaw
from mlperf_predict.table.configurations import coarse_tick

SIGMA = 0.1


def measure(rng, processors):
    return 100 / processors * rng.lognormal(0, SIGMA, len(processors))


def coverage(rng, configurations, repetitions, level):
    """The chance that a new run falls inside, from the normal distribution itself."""
    processors = np.repeat(2 ** rng.uniform(0, 8, configurations), repetitions)
    model = Predictor("log").fit(processors, measure(rng, processors))
    new = 2 ** rng.uniform(0, 8, 200)
    low, high = norm.cdf(np.log(np.array(model.predict_interval(new, level)) * new / 100) / SIGMA)
    return np.mean(high - low)


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_coverage_matches_the_level_on_a_large_table(level):
    three_standard_errors = 3 * (level * (1 - level) / 2000) ** 0.5
    assert coverage(np.random.default_rng(0), 20_000, 1, level) == pytest.approx(
        level, abs=three_standard_errors
    )


@pytest.mark.parametrize("repetitions", [2, 3, 20])
def test_with_repetitions_the_interval_bounds_a_single_run(repetitions):
    assert 0.87 < coverage(np.random.default_rng(0), 500, repetitions, 0.9) < 0.95


def test_five_points_still_cover_on_average():
    rng = np.random.default_rng(0)
    assert 0.85 < np.mean([coverage(rng, 5, 1, 0.9) for _ in range(100)]) < 0.99


def test_a_gap_in_the_measurements_widens_the_interval():
    processors = np.array([1, 2, 3, 4, 256, 384, 512])
    model = Predictor("log").fit(processors, measure(np.random.default_rng(0), processors))
    low, high = model.predict_interval([4, 32, 256])
    assert np.argmax(high / low) == 1


def test_a_method_that_holds_out_rows_itself_is_not_refitted(monkeypatch):
    errors = np.arange(1, 10) * (-1.0) ** np.arange(9) / 100
    monkeypatch.setattr(PowerLaw, "held_out", lambda self: Estimate(errors, spread=np.ones(9)))
    low, high = Predictor("log").fit(np.arange(1, 10), 1 + 1e-7 * np.arange(9) / 7).predict_interval([1], 0.8)
    # The 8th of 9 errors bounds a tenth one with probability 8 / 10.
    assert np.log([low[0], high[0]]) == pytest.approx([-0.08, 0.08], abs=0.003)


def test_slow_surprises_make_the_interval_lopsided():
    rng = np.random.default_rng(0)
    processors = np.repeat(2.0 ** np.arange(6), 300)
    model = Predictor("log").fit(processors, 100 / processors * np.exp(rng.exponential(0.2, len(processors))))
    bounds = np.log(np.array(model.predict_interval([8]))[:, 0] * 8 / 100)
    assert bounds == pytest.approx(-0.2 * np.log([0.95, 0.05]), abs=0.06)


@pytest.mark.parametrize("noisy", ["app == 'c'", "nodes >= 16", "app == 'c' and nodes >= 8"])
def test_a_noisy_category_or_scale_gets_its_own_width(noisy):
    runs = pd.DataFrame(list(product("abcde", [1, 2, 4, 8, 16])) * 12, columns=["app", "nodes"])
    is_noisy, rng = runs.eval(noisy).to_numpy(), np.random.default_rng(0)
    sigma = np.where(is_noisy, 0.3, 0.03)
    low, high = Predictor().fit(runs, rng.lognormal(0, sigma) / runs.nodes).predict_interval(runs)
    held = norm.cdf(np.log(high * runs.nodes) / sigma) - norm.cdf(np.log(low * runs.nodes) / sigma)
    assert held[is_noisy].mean() > 0.8
    assert np.median(np.log(high / low)[~is_noisy]) < 0.15


@pytest.mark.parametrize("method", ["log", "ensemble"])
def test_inputs_that_rose_together_leave_the_interval_wide_off_their_line(method):
    ranks = 2 ** np.arange(1, 7)
    model = Predictor(method).fit({"ranks": ranks, "cells": 500 * ranks}, 3 + 0.05 * np.log(ranks))
    low, high = model.predict_interval({"ranks": [8, 2, 64], "cells": [4000, 32_000, 1000]})
    assert high[0] / low[0] < 1.2
    assert high[1] > 3 * 32
    assert low[2] < 3 / 32


@pytest.mark.parametrize(("root", "power"), [(3, 3), (2, 3), (1, 2)])
def test_the_interval_off_the_line_holds_the_truth_whatever_measures_the_size(root, power):
    ranks = 2.0 ** np.arange(7)
    runs = pd.DataFrame({"ranks": ranks, "edge": np.round(100 * ranks ** (1 / root))})
    corners = runs.assign(ranks=ranks[::-1])
    low, high = Predictor("log").fit(runs, runs.edge**power / runs.ranks).predict_interval(corners[::6])
    assert (corners.edge**power / corners.ranks)[::6].between(low, high).all()


def test_many_sizes_on_one_node_say_nothing_of_how_a_label_scales():
    runs = pd.DataFrame(product("abcd", 2 ** np.arange(6), [1, 2, 4, 8]), columns=["app", "nodes", "size"])
    runs = runs.query("app != 'd' or nodes == 1")
    model = Predictor("log").fit(runs, 80 * runs["size"] / runs.nodes)
    assert model.predict_interval({"app": "d", "nodes": 32, "size": 1})[1] > 80 * (0.3 + 0.7 / 32)


def test_a_repeated_configuration_keeps_to_its_own_runs_where_the_model_cannot_follow():
    processors = np.repeat(2.0 ** np.arange(6), 20)
    typical = np.where(processors == 8, 2, 1) * 100 / processors
    model = Predictor("log").fit(processors, np.random.default_rng(0).lognormal(np.log(typical), 0.02))
    predicted, low, high = model.predict_with_interval([8, 9])
    assert (low[0], high[0]) == pytest.approx((predicted[0], 25), rel=0.06)
    assert low[1] < 0.9 * predicted[1]


def test_a_label_seen_at_one_point_may_scale_another_way():
    runs = pd.DataFrame([*product("abc", 2 ** np.arange(6)), ("once", 1)], columns=["app", "nodes"])
    times = np.random.default_rng(0).lognormal(0, 0.02, len(runs)) * 80 / runs.nodes
    low, high = Predictor().fit(runs, times).predict_interval({"app": ["once"] * 2, "nodes": [1, 32]})
    assert high[0] / low[0] < 1.3
    assert high[1] > 80 * (0.3 + 0.7 / 32)  # Amdahl's law with a serial share of 30%


@pytest.mark.parametrize("method", ["log", "ensemble"])
@pytest.mark.parametrize("names", [2, 5])
def test_names_that_ran_at_one_size_each_get_a_time_and_an_interval(method, names):
    typical = 60 * 4.0 ** np.arange(names)
    jobs = pd.DataFrame({"name": np.repeat([f"job {name}" for name in range(names)], 200), "nodes": 4})
    model = Predictor(method).fit(jobs, np.random.default_rng(0).lognormal(np.log(typical).repeat(200), 0.3))
    for answer, z in zip(model.predict_with_interval(jobs[::200]), [0, -1.645, 1.645], strict=True):
        assert answer == pytest.approx(typical * np.exp(0.3 * z), rel=0.15)


def test_single_runs_of_unrelated_names_do_not_pass_for_exact():
    predicted, low, high = (
        Predictor().fit({"name": list("abc")}, [5, 70, 900]).predict_with_interval({"name": "b"})
    )
    assert predicted == pytest.approx(70, rel=0.01)
    assert high / low > 2


@pytest.mark.parametrize("tick", [60, 1, 1 / 64, 0.01])
def test_a_coarse_clock_is_noticed_and_widens_the_interval(tick):
    times = tick * np.array([1, 1, 1, 1, 2])
    assert coarse_tick(times) == pytest.approx(tick)
    low, high = Predictor().fit({"n": [10, 20, 40, 80, 160]}, times).predict_interval({"n": [20, 10**5]})
    assert low[0] < 0.6 * tick < 1.4 * tick < high[0]
    assert high[1] > 20 * tick


def test_equal_readings_of_many_ticks_do_not_pass_for_exact():
    low, high = Predictor("log").fit([10, 20, 40, 80], [12, 12, 12, 12]).predict_interval([30])
    assert low < 11.5 < 12.5 < high


@pytest.mark.parametrize("times", [[8, 4, 2, 1], [31, 31, 64, 120], [1.234, 1.234, 2.5], [1 / 3, 1 / 3, 1]])
def test_a_fine_clock_or_a_round_law_is_not_taken_for_a_coarse_clock(times):
    assert coarse_tick(times) is None


def test_the_ensemble_covers_between_four_noisy_points():
    rng, processors, between = np.random.default_rng(0), 2.0 ** np.arange(4), np.array([1.5, 3, 6])
    models = [Predictor().fit(processors, measure(rng, processors)) for _ in range(6)]
    bounds = np.array([model.predict_interval(between) for model in models])
    assert np.diff(norm.cdf(np.log(bounds * between / 100) / SIGMA), axis=1).mean() > 0.8


@pytest.mark.parametrize("by", [None, "app"])
def test_two_values_of_a_number_show_no_bend_between_them(by):
    runs = pd.DataFrame([*product("a", [1, 64], [1, 2, 4, 8, 16])] * 3, columns=["app", "p", "n"])
    noise = np.random.default_rng(0).lognormal(0, 0.01, len(runs))
    model = Predictor(by=by).fit(runs, runs.eval("n * (1 + 4 / p + p / 16)") * noise)
    low, high = model.predict_interval({"p": [8, 64], "n": 2})
    assert low[0] < 4 < high[0]
    assert high[1] < 1.2 * low[1]
