"""A model for each group, against planted laws."""

import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mlperf_predict.errors import UserError
from mlperf_predict.models.laws import mixture
from mlperf_predict.models.laws.engine import Hypotheses
from mlperf_predict.models.model import Model

LAWS = {
    "constant": (lambda p: 7 + 0 * p, {()}),
    "tree": (lambda p: 2 + 0.8 * np.log2(p), {(), (("p", 0, 1),)}),
    "root": (lambda p: 0.5 * p**0.5, {(("p", 0.5, 0),)}),
    "linear": (lambda p: 2 + 0.02 * p, {(), (("p", 1, 0),)}),
    "square": (lambda p: 0.1 + 1e-5 * p**2, {(), (("p", 2, 0),)}),
    "cube": (lambda p: 1e-6 * p**3, {(("p", 3, 0),)}),
    "shared": (lambda p: 1 + 400 / p, {(), (("p", -1, 0),)}),
}


def measure(laws, scales=(16, 32, 64, 128, 256), repetitions=4, noise=0.01):
    rng, p = np.random.default_rng(3), np.repeat(scales, repetitions).astype(float)
    tables = (
        pd.DataFrame({"p": p, "part": name, "time": law(p) * np.exp(rng.normal(0, noise, len(p)))})
        for name, law in laws.items()
    )
    return pd.concat(tables, ignore_index=True)


def fit(runs, by="part", lower_bounds=None, **settings):
    return Model(by=by, **settings).fit(runs.drop(columns="time"), runs["time"], lower_bounds=lower_bounds)


def laws(model, points):
    """The coefficient of each term, for each point's group that has a law."""

    def terms(law):
        return [tuple((f.input, f.power, f.logs) for f in term) for term in law.terms]

    found = model.groups.laws(points, model.design)
    return [law and dict(zip(terms(law), law.coefficients, strict=True)) for law in found]


@pytest.fixture(scope="module")
def runs():
    return measure({name: law for name, (law, _) in LAWS.items()})


@pytest.fixture(scope="module")
def model(runs):
    return fit(runs)


@pytest.fixture
def far():
    return pd.DataFrame({"p": 25_600, "part": list(LAWS)})


def test_planted_laws_come_back_at_a_hundred_times_the_scale(model, far):
    truth = np.array([law(25_600.0) for law, _ in LAWS.values()])
    predicted, low, high = model.predict_with_interval(far)
    assert predicted == pytest.approx(truth, rel=0.2)
    assert predicted[0] == pytest.approx(7, rel=0.03)
    assert ((low < truth) & (truth < high)).all()
    assert [set(law) for law in laws(model, far)] == [terms for _, terms in LAWS.values()]
    assert laws(model, far)[4][(("p", 2, 0),)] == pytest.approx(1e-5, rel=0.05)


def test_real_profiles_are_predicted_better_than_by_extra_p(shared):
    """By the summed error of the regions at the largest scale, against Extra-P's best option per series."""
    peers = pd.read_csv(shared / "profiles/peers.csv").query("variant != 'last_value'")
    ratios, held = [], []
    for series, best in peers.groupby("series")["summed_region_error_pct"].min().items():
        runs = pd.read_csv(shared / f"profiles/tables/{series}.csv").drop(columns="repetition")
        inputs, is_known = list(runs.columns.drop("time")), runs["p"] < runs["p"].max()
        asked = runs[~is_known & runs["region"].isin(runs["region"][is_known])]
        asked = asked.groupby(inputs, as_index=False)["time"].median()
        predicted, low, high = fit(runs[is_known], by="region").predict_with_interval(asked[inputs])
        points = asked.assign(error=abs(predicted - asked["time"])).groupby(inputs[:-1])
        ratios.append(100 * (points["error"].sum() / points["time"].sum()).median() / best)
        held.append(asked["time"].between(low, high).mean())
    assert stats.gmean(ratios) < 0.72
    assert 0.85 < np.mean(held) < 0.97


def test_growth_does_not_leak_between_groups(runs, model, far):
    steeper = runs.assign(time=runs["time"] * np.where(runs["part"] == "constant", 1, runs["p"] ** 2))
    assert fit(steeper).predict(far[:1]) == pytest.approx(model.predict(far[:1]), rel=1e-6)


def test_a_group_is_not_affected_by_a_longer_one(far):
    short = measure({"linear": LAWS["linear"][0]}, repetitions=1, noise=0.05)
    longer = measure({"root": LAWS["root"][0]}, scales=2 ** np.arange(1, 9), repetitions=1)
    alone, beside = (
        fit(each).predict_with_interval(far[3:4]) for each in (short, pd.concat([longer, short]))
    )
    assert np.ravel(beside) == pytest.approx(np.ravel(alone), rel=1e-4)


def test_intervals_hold_new_runs_of_quiet_and_of_noisy_groups():
    rng, p = np.random.default_rng(0), np.tile(np.repeat([4, 8, 16, 32, 64], 6), 40)
    part = np.repeat(np.arange(40), 30)
    noise = np.where(part % 2, 0.02, 0.3)
    old, new = (np.sqrt(p) * np.exp(rng.normal(0, noise)) for _ in range(2))
    points = pd.DataFrame({"p": p, "part": part})
    low, high = fit(points.assign(time=old)).predict_interval(points)
    held = (low < new) & (new < high)
    assert 0.86 < held[part % 2 == 0].mean() < 0.99
    assert held[part % 2 == 1].mean() > 0.86
    assert np.median((high / low)[part % 2 == 1]) < 1.25


@pytest.mark.parametrize("scales", [5, 7])
def test_single_runs_that_scatter_are_not_taken_for_exact(scales):
    rng, p = np.random.default_rng(0), np.tile(2 ** np.arange(2, 2 + scales), 100)
    part = np.repeat(np.arange(100), scales)
    old, new = (np.sqrt(p) * np.exp(rng.normal(0, np.where(part % 2, 0.003, 0.2))) for _ in range(2))
    points = pd.DataFrame({"p": p, "part": part})
    low, high = fit(points.assign(time=old)).predict_interval(points)
    assert ((low < new) & (new < high))[part % 2 == 0].mean() > 0.8
    assert np.median((high / low)[part % 2 == 1]) < 1.05


def test_too_few_points_give_the_last_value_and_a_wide_interval(runs):
    rare = pd.DataFrame({"p": [16, 32, 16], "part": ["two", "two", "one"], "time": [1.0, 3.0, 5.0]})
    model = fit(pd.concat([runs, rare]))
    points = pd.DataFrame({"p": 256, "part": ["two", "one", "constant"]})
    predicted, low, high = model.predict_with_interval(points)
    assert predicted[:2] == pytest.approx([3, 5], rel=0.1)
    assert (high / low)[:2].min() > 30
    assert model.extrapolated(points) == [["p"], ["p"], []]
    assert model.groups.without_trend(model.design) == ["one", "two"]


def test_groups_with_several_inputs_and_a_category():
    grid = pd.MultiIndex.from_product(
        [["fft", "halo"], [2, 4, 8, 16], [100, 200, 400], ["old", "new"]], names=["part", "p", "n", "cpu"]
    ).to_frame(index=False)

    def truth(at):
        work = np.where(at["part"] == "fft", 1e-3 * at["n"] ** 2 / at["p"], 0.01 * at["n"])
        return work * np.where(at["cpu"] == "old", 3, 1)

    runs = grid.assign(time=truth(grid)).query("not (part == 'halo' and cpu == 'new')")
    points = pd.DataFrame({"part": ["fft", "halo", "halo"], "p": 64, "n": 1600, "cpu": ["new", "old", "new"]})
    model = fit(runs)
    predicted, low, high = model.predict_with_interval(points)
    assert predicted[:2] == pytest.approx(truth(points)[:2], rel=0.05)
    assert low[2] < truth(points)[2] < high[2]
    assert model.extrapolated(points)[1:] == [["p", "n"], ["p", "n", "cpu"]]
    assert set(laws(model, points)[0]) == {(("n", 2, 0), ("p", -1, 0))}


def test_groups_that_are_the_only_input():
    runs = pd.DataFrame({"part": [1, 1, 1, 2, 2], "time": [10, 11, 9, 500, 500]})
    assert fit(runs).predict(pd.DataFrame({"part": [1, 2]})) == pytest.approx([10, 500], rel=0.01)


def test_another_method_is_fitted_to_each_group_and_saved(runs, far, tmp_path):
    runs = runs.assign(cpu=np.where(runs["part"] == "root", "a", "b"))
    rare = pd.DataFrame({"p": [16], "part": "rare", "cpu": "a", "time": 1.0})
    fit(pd.concat([runs, rare]), method="log").save(tmp_path / "model")
    model, root = Model.load(tmp_path / "model"), runs[runs["part"] == "root"]
    points = pd.DataFrame({"p": 1000, "part": ["root", "root", "rare"], "cpu": ["a", "b", "a"]})
    predicted, low, high = model.predict_with_interval(points)
    assert predicted[[0, 2]] == pytest.approx(
        [*Model("log").fit(root[["p"]], root["time"]).predict([1000]), 1]
    )
    assert high[1] / low[1] > 10 * high[0] / low[0]
    assert model.extrapolated(points)[:2] == [["p"], ["p", "cpu"]]


def test_a_group_with_stopped_runs_allows_for_them(runs):
    stopped = pd.DataFrame({"p": np.repeat([16, 32, 64, 128, 256], 8), "part": "constant"})
    model = fit(runs, lower_bounds=(stopped, np.full(40, 20.0)))
    points = pd.DataFrame({"p": 64, "part": ["constant", "root"]})
    assert model.predict_interval(points)[1][0] > 20
    assert model.predict(points)[1] == pytest.approx(4, rel=0.03)
    assert [law is None for law in laws(model, points)] == [True, False]


def test_a_saved_model_predicts_the_same_without_torch(model, far, tmp_path):
    model.save(tmp_path / "model")
    assert np.array_equal(Model.load(tmp_path / "model").predict_interval(far), model.predict_interval(far))
    code = (
        "import sys; from mlperf_predict.models.model import Model;"
        "Model.load(sys.argv[1]).predict({'p': 9, 'part': 'root'});"
        "print({'torch', 'joblib', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "model"], text=True) == "set()\n"


def test_slices_spread_by_joblib_give_the_same_model(runs, model, far, monkeypatch):
    monkeypatch.setattr(mixture, "_NUMBERS", 3000)
    with joblib.parallel_config("threading", n_jobs=2):
        assert fit(runs.sample(frac=1, random_state=0)).predict(far) == pytest.approx(model.predict(far))


def test_many_points_are_answered_as_each_is_alone(model):
    points = pd.DataFrame(
        {"p": np.geomspace(1, 1e5, 1400), "part": ["root"] * 1200 + ["tree", "linear"] * 100}
    )
    assert model.predict(points)[::233] == pytest.approx(model.predict(points[::233]))


def test_the_jacobian_is_that_of_finite_differences():
    rng = np.random.default_rng(0)
    weights, scale = rng.normal(size=(5, 4, 6)), rng.uniform(size=(5, 4, 6))
    laws, points = (
        Hypotheses.unfitted(weights, 0 * weights, scale, *np.zeros((3, 5))),
        rng.normal(size=(7, 6)),
    )
    before, slopes = laws.linearised(points, laws.free())
    step = 1e-8 * rng.normal(size=weights.shape)
    laws.weights[:] += step * scale
    expected = np.einsum("hp,hpn->hn", step.reshape(5, -1), slopes)
    assert laws.linearised(points, laws.free())[0] - before == pytest.approx(expected, abs=1e-13)


@pytest.mark.parametrize("probability", [0.005, 0.5, 0.95])
def test_quantiles_of_the_mixture_agree_with_scipy(probability):
    mean, scale, shares = (np.reshape(each, (1, 2, 1)) for each in ([0, 3.0], [1, 0.2], [0.7, 0.3]))
    found = mixture._quantile(mean, scale, shares, probability)
    assert (shares * stats.t.cdf(found, 4, mean, scale)).sum() == pytest.approx(probability, abs=1e-8)


def test_mistakes_are_named(runs, model):
    with pytest.raises(UserError, match="Did you mean 'part'"):
        fit(runs, by="parts")
    with pytest.raises(UserError, match="never saw part = 'roots'"):
        model.predict({"p": 4, "part": "roots"})
    with pytest.raises(UserError, match="method=piecewise fits none"):
        fit(runs, method="piecewise")
