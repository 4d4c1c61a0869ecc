import numpy as np
import pandas as pd
import pytest
import torch

from mlperf_predict import Predictor, UserError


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
    far = model.predict({"n": [-1e6, 1e6], "p": [1e6, -1e6], "kind": ["a", "b"]})
    times = planted(150)[1]
    assert ((times.min() * 0.999999 < far) & (far < times.max() * 1.000001)).all()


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


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_network_trained_on_a_gpu_loads_on_a_cpu(tmp_path):
    points, times = planted(150)
    fit(points, times, device="cuda").save(tmp_path / "model")
    loaded = Predictor.load(tmp_path / "model")
    assert loaded.device == "cpu"
    assert np.mean(np.abs(loaded.predict(points) / times - 1)) < 0.01
