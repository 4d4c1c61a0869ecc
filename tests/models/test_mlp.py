import numpy as np
import pandas as pd
import pytest
import torch

from mlperf_predict import Predictor, UserError
from mlperf_predict.models.published.mlp_training import Perceptron
from mlperf_predict.models.registry import ACTIVATIONS, MlpOptions


def planted(rows, seed=0):
    random = np.random.default_rng(seed)
    points = pd.DataFrame({"n": random.uniform(1, 3, rows), "p": random.uniform(2, 8, rows)})
    points["kind"] = random.choice(["a", "b"], rows)
    return points, (1 + points.n**2 / points.p + 0.5 * (points.kind == "b")).to_numpy()


def fit(points, times, hidden=4, validation=None, **settings):
    return Predictor(method="mlp", options={"hidden": hidden}, **settings).fit(
        points, times, validation=validation
    )


@pytest.fixture(scope="module")
def model():
    return fit(*planted(150), hidden=[1, 5])


def test_a_smooth_law_is_learnt_by_the_size_that_can(model):
    points, times = planted(200, seed=1)
    assert np.mean(np.abs(model.predict(points) / times - 1)) < 0.01
    assert np.mean(np.abs(fit(*planted(150), hidden=1).predict(points) / times - 1)) > 0.02


def test_predictions_stay_within_the_training_times(model):
    far = model.predict({"n": [1e-6, 1e6], "p": [1e6, 1e-6], "kind": ["a", "b"]})
    times = planted(150)[1]
    assert ((times.min() * 0.999999 < far) & (far < times.max() * 1.000001)).all()


@pytest.mark.parametrize("exponent", [2, -1])
def test_beyond_the_data_the_interval_holds_a_law_that_the_network_cannot_follow(exponent):
    sizes, beyond = np.linspace(4, 16, 25), np.array([1.0, 2, 32, 64])
    options = {"hidden": 3, "starts": 1, "optimizer": {"iterations": 40}}
    model = Predictor(method="mlp", options=options).fit({"n": sizes}, sizes**exponent)
    _, low, high = model.predict_with_interval({"n": beyond}, 0.9)
    assert ((low < beyond**exponent) & (beyond**exponent < high)).all()


def test_a_saved_network_predicts_the_same(model, tmp_path):
    model.save(tmp_path / "model")
    points = planted(20, seed=2)[0]
    np.testing.assert_array_equal(Predictor.load(tmp_path / "model").predict(points), model.predict(points))


def test_without_validation_rows_the_last_epochs_use_every_row(model):
    points, times = planted(150)
    assert [step.iteration for step in model.history_] == list(range(1, len(model.history_) + 1))
    assert model.history_[0].validation_error is not None
    assert model.history_[-1].validation_error is None
    on_all_rows = np.mean(((model.predict(points) - times) / np.ptp(times)) ** 2)
    assert model.history_[-1].train_error == pytest.approx(on_all_rows)


def test_training_stops_early_and_keeps_the_epoch_that_was_best_on_the_validation_rows():
    points, times = planted(40)
    times = times * np.random.default_rng(0).lognormal(0, 0.2, 40)
    marked = np.arange(40) < 10
    model = fit(points, times, hidden=10, validation=marked)
    errors = [step.validation_error for step in model.history_]
    kept = np.mean(((model.predict(points) - times)[marked] / np.ptp(times[~marked])) ** 2)
    assert kept == pytest.approx(min(errors))
    assert len(errors) < 30
    assert errors[-1] > min(errors)


def test_the_seed_decides_the_network():
    points, times = planted(12)
    first, again, other = (fit(points, times, seed=seed).predict(points) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


def test_three_rows_of_one_time_train():
    assert fit({"n": [1, 2, 3]}, [5.0, 5.0, 5.0]).predict({"n": 9}) == pytest.approx(5)


@pytest.mark.parametrize(
    ("hidden", "cause"), [(0, "hidden"), (2.5, "hidden"), ([], "hidden"), (10**6, "GiB")]
)
def test_an_impossible_size_is_refused(hidden, cause):
    with pytest.raises(UserError, match=cause):
        fit(*planted(10), hidden=hidden)


def error_of(options, rows=120):
    """The mean relative error on new points of one start of five units."""
    model = Predictor(method="mlp", options={"hidden": 5, "starts": 1} | options).fit(*planted(rows))
    points, times = planted(100, seed=1)
    return np.mean(np.abs(model.predict(points) / times - 1))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation_is_torchs_own_but_for_a_shift(activation):
    z = torch.linspace(-30, 30, 601, dtype=torch.float64)
    theirs = getattr(torch.nn.functional, activation)
    expected = theirs(z, approximate="tanh") if activation == "gelu" else theirs(z) - theirs(0 * z)
    np.testing.assert_allclose(ACTIVATIONS[activation](np, z.numpy()), expected, atol=1e-8)
    np.testing.assert_allclose(ACTIVATIONS[activation](torch, z), expected, atol=1e-8)


def test_a_deep_network_has_the_output_and_jacobian_of_torchs_layers():
    network = Perceptron.of(4, 3, MlpOptions(layers=3, activation="silu", output="linear"))
    torch.manual_seed(0)
    weights, inputs = torch.randn(2, network.size).double(), torch.randn(5, 4).double()

    def by_definition(flat):
        first, second, third, last = flat.split([12, 12, 12, 4])
        signal = torch.nn.functional.silu(inputs @ first.view(4, 3))
        for layer in (second.view(4, 3), third.view(4, 3)):
            signal = torch.nn.functional.silu(signal @ layer[:3] + layer[3])
        return signal @ last[:3] + last[3]

    output, jacobian = network.jacobian(weights, inputs)
    torch.testing.assert_close(output[1], by_definition(weights[1]))
    torch.testing.assert_close(jacobian[1], torch.autograd.functional.jacobian(by_definition, weights[1]))


def test_a_deep_network_learns_and_is_saved(tmp_path):
    options = {"layers": 2, "hidden": [2, 4], "activation": "softplus", "starts": 1}
    model = Predictor(method="mlp", options=options | {"optimizer": {"iterations": 25}}).fit(*planted(120))
    model.save(tmp_path / "model")
    points, times = planted(100, seed=1)
    assert np.mean(np.abs(Predictor.load(tmp_path / "model").predict(points) / times - 1)) < 0.02


def test_in_logarithms_a_linear_output_follows_times_over_many_decades():
    sizes = np.geomspace(1, 1e4, 40)
    options = {"normalisation": "log", "output": "linear", "hidden": 2, "optimizer": {"iterations": 20}}
    model = Predictor(method="mlp", options=options).fit({"n": sizes}, 1e-3 * sizes**2)
    assert model.predict({"n": [1.5, 5000]}) == pytest.approx([2.25e-3, 25e3], rel=0.02)


@pytest.mark.parametrize(("name", "iterations"), [("adam", 8), ("lbfgs", 3)])
def test_torchs_optimisers_learn_too(name, iterations):
    assert error_of({"optimizer": {"name": name, "iterations": iterations}}) < 0.04


def test_the_damping_follows_its_settings():
    def dampings(**settings):
        options = {"hidden": 2, "starts": 1, "optimizer": {"iterations": 3, "damping": 1e4} | settings}
        model = Predictor(method="mlp", options=options).fit(*planted(30), validation=np.arange(30) < 5)
        return [step.damping for step in model.history_]

    assert dampings(damping_decrease=0.5) == pytest.approx([5000, 2500, 1250])
    assert len(dampings(gradient_tolerance=10)) == len(dampings(loss_tolerance=0.5)) == 1


@pytest.mark.parametrize(
    ("method", "options", "cause"),
    [
        ("log", {"hidden": 4}, "method=log has no option 'hidden'"),
        ("ensemble", {"layers": 2}, "method=ensemble has no option 'layers'"),
        ("ensemble", {"hidden": [2, 4]}, "cannot use hidden"),
        ("ensemble", {"networks": 5}, "multiple of 2"),
        ("ensemble", {"optimizer": "adam"}, "add method=mlp"),
        ("mlp", {"networks": 4}, "method=mlp has no option 'networks'"),
        ("mlp", {"activation": "rellu"}, "relu"),
        ("mlp", {"optimizer": {"name": "adam", "damping": 1}}, "optimizer=adam has no option 'damping'"),
        ("mlp", {"optimizer": {"damping_increase": 1}}, "cannot use damping_increase=1"),
        ("mlp", {"optimizer": {"damping": float("nan")}}, "cannot use damping=nan"),
    ],
)
def test_a_setting_that_would_do_nothing_or_cannot_work_is_refused(method, options, cause):
    with pytest.raises(UserError, match=cause):
        Predictor(method=method, options=options).fit(*planted(10))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_network_trained_on_a_gpu_loads_on_a_cpu(tmp_path):
    points, times = planted(150)
    fit(points, times, device="cuda").save(tmp_path / "model")
    loaded = Predictor.load(tmp_path / "model")
    assert loaded.device == "cpu"
    assert np.mean(np.abs(loaded.predict(points) / times - 1)) < 0.01
