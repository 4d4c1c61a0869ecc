"""Planted laws, whose truth is known beyond the rows that the ensemble sees."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch

from mlperf_predict import Predictor, UserError
from mlperf_predict.models.ensemble.exponents import BROAD, revise_prior
from mlperf_predict.models.ensemble.kernel import Kernel
from mlperf_predict.models.ensemble.scaling_network import ScalingNetwork

PROCESSORS = 2.0 ** np.arange(6)


def noisy(times, share, seed=0):
    return times * np.exp(np.random.default_rng(seed).normal(0, share, len(times)))


def test_amdahls_law_from_six_points_holds_at_eight_times_the_processors():
    model = Predictor().fit({"p": PROCESSORS}, 1 + 100 / PROCESSORS)
    assert model.predict({"p": 256}) == pytest.approx(1 + 100 / 256, rel=0.02)


@pytest.mark.parametrize(("octaves_apart", "tolerance"), [(1, 0.25), (0.5, 0.05)])
def test_latency_with_two_steps_is_followed_on_all_three_stretches(octaves_apart, tolerance):
    def latency(size):
        return np.select([size < 2**13, size < 2**20], [1 + size / 6e3, 8 + size / 5e3], 600 + size / 3e3)

    sizes = 2.0 ** np.arange(0, 24.1, octaves_apart)
    model = Predictor().fit({"bytes": sizes}, latency(sizes))
    between = np.array([3, 100, 3000, 12e3, 1e5, 4e5, 1.5e6, 6e6, 12e6])
    assert model.predict({"bytes": between}) == pytest.approx(latency(between), rel=tolerance)
    assert model.predict({"bytes": sizes}) == pytest.approx(latency(sizes), rel=tolerance)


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


def test_each_category_may_scale_its_own_way():
    exponents = {"ideal": -1.0, "fair": -0.7, "poor": -0.3}
    table = pd.DataFrame(product(exponents, PROCESSORS), columns=["code", "p"])
    model = Predictor().fit(table, noisy(50 * table.p ** table.code.map(exponents), 0.01))
    predicted = model.predict({"code": list(exponents), "p": [128] * 3})
    assert predicted == pytest.approx([50 * 128**exponent for exponent in exponents.values()], rel=0.1)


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


def test_categories_alone_are_enough():
    table = pd.DataFrame(product("abcd", "xyz"), columns=["code", "machine"])
    times = np.outer([1, 2, 4, 8], [1, 3, 5]).ravel()
    model = Predictor().fit(table[:-1], times[:-1])
    assert model.predict(table[-1:]) == pytest.approx(40, rel=0.05)


def test_a_table_with_too_many_labels_is_refused_at_once():
    with pytest.raises(UserError, match="GiB of memory"):
        Predictor().fit({"name": [f"run {row}" for row in range(900)]}, np.arange(1.0, 901))


def test_the_closed_form_jacobian_equals_autograds():
    network, generator = ScalingNetwork.of(inputs=4, terms=3, bends=5), torch.Generator().manual_seed(0)
    weights = torch.randn(1, network.size, generator=generator, dtype=torch.float64)
    inputs = torch.randn(7, 4, generator=generator, dtype=torch.float64)

    def by_definition(flat):
        layer, heights = network.split(flat[None])
        z = inputs @ layer[0]
        return z[:, :3].logsumexp(1) + z[:, 3:].tanh() @ heights[0]

    output, jacobian = network.jacobian(weights, inputs)
    torch.testing.assert_close(output[0], by_definition(weights[0]))
    torch.testing.assert_close(jacobian[0], torch.func.jacrev(by_definition)(weights[0]))


def test_the_kernels_slopes_equal_finite_differences():
    generator = torch.Generator().manual_seed(0)
    places, residuals, trust = (
        torch.rand(shape, generator=generator, dtype=torch.float64) + 0.1 for shape in [(12, 2), (12,), (12,)]
    )

    def surprise(logs):
        values = logs.exp()
        return Kernel(values[:2], values[2:6].view(2, 2), float(values[6]))._surprise(
            places, residuals, trust
        )

    logs = torch.linspace(-1, 1, 7, dtype=torch.float64)
    steps = 1e-4 * torch.eye(7, dtype=torch.float64)
    expected = [(surprise(logs + step)[0] - surprise(logs - step)[0]) / 2e-4 for step in steps]
    _, by_variance, by_rate, by_noise = surprise(logs)
    assert [*by_variance.tolist(), *by_rate.flatten().tolist(), by_noise] == pytest.approx(expected, abs=1e-3)


def test_an_exponent_is_drawn_to_a_round_number_only_if_the_data_allow_it():
    fitted, variance = torch.tensor([-0.95, 1.5]), torch.tensor([0.08, 0.01]) ** 2
    mean, precision = revise_prior(fitted, variance, torch.zeros(2), torch.full((2,), BROAD**-2))
    assert mean[0] == pytest.approx(-1, abs=0.03)
    assert precision[1] == pytest.approx(BROAD**-2, rel=0.1)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_an_ensemble_trained_on_a_gpu_agrees_with_the_cpus(tmp_path):
    table = pd.DataFrame(product([100, 200, 400], PROCESSORS), columns=["n", "p"])
    times = noisy(0.5 + table.n / table.p, 0.01)
    Predictor(device="cuda").fit(table, times).save(tmp_path / "model")
    on_gpu = Predictor.load(tmp_path / "model").predict(table)
    assert on_gpu == pytest.approx(Predictor().fit(table, times).predict(table), rel=0.01)
