"""Planted laws, whose truth is known beyond the rows that the ensemble sees."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch

from mlperf_predict import Predictor
from mlperf_predict.models.ensemble.committee import Columns, Family
from mlperf_predict.models.ensemble.estimator import Settings
from mlperf_predict.models.ensemble.extrapolation import POINTS, CurvePrior
from mlperf_predict.models.ensemble.kriging import Kernel
from mlperf_predict.models.ensemble.training.kriging_fit import Process
from mlperf_predict.models.ensemble.training.pretrain import Generator, pretrain
from mlperf_predict.models.ensemble.training.regularisation import ScalingNetwork, revise_prior
from mlperf_predict.models.features import Points

PROCESSORS = 2.0 ** np.arange(6)


def noisy(times, share, seed=0):
    return times * np.exp(np.random.default_rng(seed).normal(0, share, len(times)))


def test_amdahls_law_from_six_points_holds_at_eight_times_the_processors():
    model = Predictor().fit({"p": PROCESSORS}, 1 + 100 / PROCESSORS)
    assert model.predict({"p": 256}) == pytest.approx(1 + 100 / 256, rel=0.02)


@pytest.mark.parametrize("law", ["p * log(p)", "2 + log(p)", "1 + p**3 / 1e5", "1 + 100 / p + p / 50"])
def test_an_exact_law_overrules_the_curve_prior(law):
    known, far = pd.DataFrame({"p": 2.0 ** np.arange(1, 9)}), pd.DataFrame({"p": [2048.0]})
    predicted = Predictor().fit(known, known.eval(law)).predict(far)
    assert predicted == pytest.approx(far.eval(law).to_numpy(), rel=0.01)


@pytest.mark.parametrize(("octaves_apart", "tolerance"), [(1, 0.25), (0.5, 0.05)])
def test_latency_with_two_steps_is_followed_on_all_three_stretches(octaves_apart, tolerance):
    def latency(size):
        return np.select([size < 2**13, size < 2**20], [1 + size / 6e3, 8 + size / 5e3], 600 + size / 3e3)

    sizes = 2.0 ** np.arange(0, 24.1, octaves_apart)
    model = Predictor().fit({"bytes": sizes}, latency(sizes))
    between = np.array([3, 100, 3000, 12e3, 1e5, 4e5, 1.5e6, 6e6, 12e6])
    assert model.predict({"bytes": between}) == pytest.approx(latency(between), rel=tolerance)
    assert model.predict({"bytes": sizes}) == pytest.approx(latency(sizes), rel=tolerance)


@pytest.mark.parametrize(("step", "beyond"), [(2**25, 2.0**29), (2**25.5, 2.0**27.5)])
def test_a_late_step_is_taken_neither_for_outliers_nor_for_steep_growth(step, beyond):
    def latency(size):
        return 3 + size / np.where(size < step, 6e3, 1.2e3)

    sizes = 2.0 ** np.arange(4, 26.6, 0.25)
    times = latency(sizes) * np.random.default_rng(0).lognormal(0, 0.02, len(sizes))
    model = Predictor().fit({"bytes": sizes}, times)
    assert model.predict({"bytes": sizes[-3:]}) == pytest.approx(latency(sizes[-3:]), rel=0.08)
    assert model.predict({"bytes": beyond}) == pytest.approx(latency(beyond), rel=0.25)


@pytest.mark.parametrize(("nodes", "factor"), [([1, 2, 4, 8], 2), ([1, 2, 3, 4, 6, 8], 1.1)])
def test_a_jump_from_one_node_to_two_does_not_explode(nodes, factor):
    nodes = np.array(nodes)
    model = Predictor().fit({"nodes": nodes}, np.where(nodes == 1, 1, 10 * (nodes / 2) ** 0.15))
    assert 1 / factor < model.predict({"nodes": 32})[0] / (10 * 16**0.15) < factor


@pytest.mark.parametrize("row", [1, 14, 29])
def test_one_tenfold_outlier_barely_moves_the_fit(row):
    points = {"p": np.arange(1.0, 31)}
    times = noisy(2 + 100 / points["p"], 0.02)
    clean = Predictor().fit(points, times).predict(points)
    times[row] *= 10
    assert Predictor().fit(points, times).predict(points) == pytest.approx(clean, rel=0.05)


def test_ten_seeds_agree_within_the_interval():
    table = pd.DataFrame(product([100, 200, 400], PROCESSORS), columns=["n", "p"])
    times = noisy(0.5 + table.n / table.p, 0.03)
    points = {"n": [150, 400, 800], "p": [3, 128, 16]}
    models = [Predictor(seed=seed).fit(table, times) for seed in range(10)]
    predicted = np.array([model.predict(points) for model in models])
    lows, highs = np.array([model.predict_interval(points) for model in models]).swapaxes(0, 1)
    assert (lows.max(axis=0) < predicted.min(axis=0)).all()
    assert (predicted.max(axis=0) < highs.min(axis=0)).all()


def test_a_cubic_law_is_believed_beyond_the_data():
    sizes = 2.0 ** np.arange(5, 12)
    model = Predictor().fit({"n": sizes}, noisy(0.01 + 1e-9 * sizes**3, 0.01))
    assert model.predict({"n": 8192}) == pytest.approx(0.01 + 1e-9 * 8192**3, rel=0.1)


@pytest.mark.parametrize(
    ("axis", "powers", "noise"), [("p", (-1.0, -0.7, -0.3, 0, 0.5), 0), ("size", (1.0, 2.0, 3.0), 0.01)]
)
def test_each_category_may_scale_its_own_way(axis, powers, noise):
    exponents = dict(zip("abcde", powers, strict=False))
    table = pd.DataFrame(product(exponents, PROCESSORS), columns=["code", axis])
    model = Predictor().fit(table, noisy(50 * table[axis] ** table.code.map(exponents), noise))
    predicted = model.predict({"code": list(exponents), axis: [128] * len(powers)})
    assert predicted == pytest.approx([50 * 128**exponent for exponent in powers], rel=0.02 + 8 * noise)


@pytest.mark.parametrize("rows", [150, 2100])
def test_intervals_cover_new_runs_and_widen_with_distance(rows):
    random = np.random.default_rng(rows)
    table = pd.DataFrame(
        {"n": 10 ** random.uniform(2, 4, rows + 2000), "p": 2 ** random.uniform(0, 6, rows + 2000)}
    )
    times = noisy(1 + table.n / table.p + 0.3 * np.log2(table.p), 0.05)
    model = Predictor().fit(table[:rows], times[:rows])
    for level, slack in [(0.5, 0.1), (0.9, 0.05)]:
        low, high = model.predict_interval(table[rows:], level)
        assert ((low < times[rows:]) & (times[rows:] < high)).mean() == pytest.approx(level, abs=slack)
    low, high = model.predict_interval({"n": [1000] * 4, "p": [32, 128, 1024, 8192]})
    assert (np.diff(high / low) > 0).all()


@pytest.mark.parametrize("seed", range(6))
def test_any_table_gives_positive_finite_predictions(seed):
    random = np.random.default_rng(seed)
    rows = [3, 4, 5, 9, 20, 40][seed]
    table = pd.DataFrame(
        {
            "wide": 10 ** random.uniform(-9, 9, rows),
            "zeros": np.arange(rows) % 3,
            "signed": random.normal(size=rows),
            "label": random.choice(["a", "b"], rows),
        }
    )
    model = Predictor().fit(table, 10 ** (random.uniform(-9, 9, rows) * (seed % 3)))
    far = table.assign(wide=table.wide * 1e30, zeros=-1e6, signed=1e12)
    for points in (table, far):
        answers = np.array([model.predict(points), *model.predict_interval(points)])
        assert np.isfinite(answers).all()
        assert (answers > 0).all()


def test_hidden_units_follow_a_wave_that_laws_alone_cannot_and_the_number_of_networks_counts():
    sizes = np.geomspace(1, 100, 40)
    times = np.exp(np.sin(2 * np.log(sizes)))
    laws, bent, more = (
        Predictor(options={"hidden": hidden, "networks": networks}).fit({"n": sizes}, times)
        for hidden, networks in [(0, 4), (np.int64(6), 4), (6, 6)]
    )
    assert bent.history_[-1].train_error < laws.history_[-1].train_error / 10
    assert (more.predict({"n": sizes}) != bent.predict({"n": sizes})).any()


def test_among_many_inputs_the_one_with_a_logarithm_is_found():
    random = np.random.default_rng(0)
    table = pd.DataFrame(2 ** random.uniform(1, 8, (80, 12))).add_prefix("x")
    model = Predictor(options={"networks": 8}).fit(table, table.x11 * np.log(table.x11))
    assert model.predict(table[:1].assign(x11=2048)) == pytest.approx(2048 * np.log(2048), rel=0.05)


def test_categories_alone_are_enough():
    table = pd.DataFrame(product("abcd", "xyz"), columns=["code", "machine"])
    times = np.outer([1, 2, 4, 8], [1, 3, 5]).ravel()
    model = Predictor().fit(table[:-1], times[:-1])
    assert model.predict(table[-1:]) == pytest.approx(40, rel=0.05)


def test_hundreds_of_job_names_share_a_law_and_keep_their_own_speed():
    random = np.random.default_rng(0)
    speeds = random.lognormal(5, 1.5, 300)
    jobs = pd.DataFrame({"name": np.repeat(np.arange(300), 3), "nodes": 2 ** random.integers(0, 5, 900)})
    law = speeds[jobs.name] * (0.1 + 1 / jobs.nodes)
    jobs["name"] = "job " + jobs.name.astype(str)
    predicted, low, high = Predictor().fit(jobs, noisy(law, 0.05)).predict_with_interval(jobs)
    assert np.abs(np.log(predicted / law)).mean() < 0.04
    again = noisy(law, 0.05, seed=1)
    assert 0.85 < ((low < again) & (again < high)).mean() < 0.99


def test_a_new_machine_with_two_runs_scales_as_the_others_do():
    speeds = {"a": 1, "b": 1.5, "c": 0.7, "new": 0.1}
    table = pd.DataFrame(product(speeds, 2 ** np.arange(8)), columns=["machine", "nodes"])
    times = table.machine.map(speeds) * (100 / table.nodes + 0.2 * table.nodes)
    known = (table.machine != "new") | (table.nodes <= 2)
    model = Predictor().fit(table[known], noisy(times[known], 0.01))
    assert model.predict(table[~known]) == pytest.approx(times[~known].to_numpy(), rel=0.1)


def test_beyond_a_real_looking_curve_slow_surprises_get_more_room():
    model = Predictor().fit({"nodes": PROCESSORS}, noisy(100 / PROCESSORS**0.95, 0.04))
    predicted, low, high = model.predict_with_interval({"nodes": 256})
    assert high / predicted > 1.2 * predicted / low


def test_answers_do_not_jump_where_one_input_overtakes_another_beyond_the_range():
    table = pd.DataFrame(product([2, 4, 8, 16, 32], [10, 30, 90, 270]), columns=["nodes", "size"])
    model = Predictor().fit(table, noisy(1 + table["size"] / table.nodes + 0.2 * table.nodes, 0.1))
    for nodes in (0.5, 128):
        answers = model.predict_with_interval(
            {"nodes": [nodes] * 2000, "size": np.geomspace(200, 9000, 2000)}
        )
        assert np.abs(np.diff(np.log(answers))).max() < 0.015


def test_an_input_without_effect_does_not_pull_an_answer_that_another_takes_beyond_the_range():
    table = pd.DataFrame(product([6, 8, 10, 12], [200, 300, 500, 800]), columns=["edge", "link"])
    model = Predictor().fit(table, noisy(table.edge**3, 0.03))
    inside, *outside = model.predict({"edge": [30] * 3, "link": [300, 70, 2000]})
    assert outside == pytest.approx([inside] * 2, rel=0.08)


def test_the_shipped_prior_holds_its_level_on_fresh_curves_and_beats_a_short_training():
    shipped = CurvePrior.shipped()
    curves = Generator(4000, np.random.default_rng(1)).curves(POINTS, shipped.arrays["ahead"])
    question = curves.behind, curves.known, curves.is_resource, curves.is_downward
    median, below, above = shipped.quantiles(*question)
    error = curves.change - median
    assert [(error < -below).mean(), (error > above).mean()] == pytest.approx([0.05, 0.05], abs=0.015)
    barely_trained = np.abs(curves.change - pretrain(steps=80).quantiles(*question)[0]).mean()
    assert np.abs(error).mean() < barely_trained < np.abs(curves.change).mean()


def test_numpy_predicts_what_torch_trained():
    random, network = np.random.default_rng(0), ScalingNetwork.of(inputs=5, terms=2, tanh_units=3)
    columns = Columns(np.array([2.0, 3.0]), [2])
    points = Points(random.random((9, 2)), random.integers(2, size=(9, 1)))
    weights = torch.tensor(random.normal(size=(4, network.size)))
    layer, heights = (part.numpy() for part in network.split(weights))
    expected = network.output(weights, torch.tensor(columns.matrix(points).T))
    outputs = Family(columns, layer.transpose(2, 0, 1), heights.T).outputs(points)
    np.testing.assert_allclose(outputs, expected, atol=1e-5)


def test_kriging_equals_the_textbook_formula():
    random = np.random.default_rng(0)
    rows, places = (np.column_stack([random.random((n, 2)), random.integers(3, size=n)]) for n in (20, 7))
    kernel, dual = Kernel(np.array([1.0, 0.5]), random.uniform(0.5, 3, (2, 3)), [3]), random.normal(size=20)
    apart = places[:, None] - rows
    apart[..., 2] = apart[..., 2] != 0
    smooth, rough = (np.linalg.norm(apart * rates, axis=2) for rates in kernel.rates)
    expected = ((1 + smooth) * np.exp(-smooth) + 0.5 * np.exp(-rough)) @ dual
    np.testing.assert_allclose(kernel.times(places, rows, dual), expected, atol=1e-5)


def test_the_closed_form_jacobian_equals_autograds():
    network, generator = ScalingNetwork.of(inputs=4, terms=3, tanh_units=5), torch.Generator().manual_seed(0)
    weights = torch.randn(1, network.size, generator=generator, dtype=torch.float64)
    inputs = torch.randn(7, 4, generator=generator, dtype=torch.float64)

    def by_definition(flat):
        layer, heights = network.split(flat[None])
        z = inputs @ layer[0]
        return z[:, :3].logsumexp(1) + z[:, 3:].tanh() @ heights[0]

    output, jacobian = network.jacobian(weights, inputs)
    torch.testing.assert_close(output[0], by_definition(weights[0]))
    torch.testing.assert_close(jacobian[0], torch.func.jacrev(by_definition)(weights[0]))


def test_the_likelihoods_gradient_equals_finite_differences():
    random = np.random.default_rng(0)
    places, residuals, robust_weights = random.random((2, 12, 1)), random.random(12), random.random(12) + 0.1

    def likelihood(logs):
        parts = np.exp(logs[:6].reshape(2, 3))
        process = Process(Kernel(parts[:, 0], parts[:, 1:], []), np.exp(logs[6]), freedom=4)
        return process.negative_log_likelihood((places - places.mT) ** 2, residuals, robust_weights)

    logs, steps = np.linspace(-1, 1, 7), 1e-4 * np.eye(7)
    expected = [(likelihood(logs + step)[0] - likelihood(logs - step)[0]) / 2e-4 for step in steps]
    assert likelihood(logs)[1] == pytest.approx(expected, abs=1e-5)


def test_an_exponent_is_drawn_to_a_round_number_only_if_the_data_allow_it():
    fitted, variance = torch.tensor([-0.95, 1.5]), torch.tensor([0.08, 0.01]) ** 2
    mixture, broad = torch.tensor(Settings().exponents), 0.7**-2
    mean, precision = revise_prior(fitted, variance, torch.zeros(2), torch.full((2,), broad), mixture)
    assert mean[0] == pytest.approx(-1, abs=0.03)
    assert precision[1] == pytest.approx(broad, rel=0.1)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_an_ensemble_trained_on_a_gpu_agrees_with_the_cpus(tmp_path):
    table = pd.DataFrame(product([100, 200, 400], PROCESSORS), columns=["n", "p"])
    times = noisy(0.5 + table.n / table.p, 0.01)
    Predictor(device="cuda").fit(table, times).save(tmp_path / "model")
    on_gpu = Predictor.load(tmp_path / "model").predict(table)
    assert on_gpu == pytest.approx(Predictor().fit(table, times).predict(table), rel=0.01)
