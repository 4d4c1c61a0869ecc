from itertools import product

import numpy as np
import pandas as pd
import pytest

from mlperf_predict import Predictor, UserError

MODELS = ["linear", "log", "piecewise", "product"]
MICRO = 1e-6


def fit(method, table, times, **settings):
    return Predictor(method, options={"terms": "network"}, **settings).fit(table, times)


def coefficients(model):
    return model.coefficients().set_index("name")["value"].to_dict()


def letters(table):
    return table.two_way, table.nodes, table.ppn, table.threads, table.message_bytes / 1e6


@pytest.fixture
def grid():
    rows = product([0, 1], [2, 4, 8], [1, 2, 4, 8], [1, 2, 4, 8], 2 ** np.arange(7, 27, 3))
    table = pd.DataFrame(rows, columns=["two_way", "nodes", "ppn", "threads", "message_bytes"])
    return table.query("ppn * threads <= 8").reset_index(drop=True)


@pytest.fixture
def ping_pong():
    table = pd.DataFrame({"bytes": [0, *(2 ** np.arange(0, 24, 2))]})
    return table, 25 * MICRO + table["bytes"] / 1250e6


def test_linear_recovers_the_terms_of_equation_4_for_each_direction(grid):
    c, _, p, t, m = letters(grid)
    found = coefficients(
        fit("linear", grid, (1 + c) * (900 * m * p * t + 100 * m * t + 4 * p * t + 16 * t) * MICRO)
    )
    planted = {"term m p t": 900, "term m t": 100, "term p t": 4, "term t": 16, "latency": 20}
    for name, value in planted.items():
        assert found[f"one-way: {name}"] == pytest.approx(value, rel=1e-6)
        assert found[f"two-way: {name}"] == pytest.approx(2 * value, rel=1e-6)
    assert (found["one-way: bandwidth"], found["two-way: bandwidth"]) == pytest.approx((1000, 500))


def test_log_recovers_the_exponents_of_equation_5(grid):
    c, _, p, t, m = letters(grid)
    found = coefficients(fit("log", grid, 3000 * MICRO * m ** (0.7 + 0.1 * c) * p**0.9 * t**1.1))
    assert [found[f"one-way: {name}"] for name in ("scale", *"mpt")] == pytest.approx([3000, 0.7, 0.9, 1.1])
    assert found["two-way: m"] == pytest.approx(0.8)


def bilinear(table):
    c, _, p, t, m = letters(table)
    return (1 + c) * ((10 + 5 * t + 3 * p + 2 * p * t) + (100 + 50 * t + 250 * p + 600 * p * t) * m) * MICRO


def test_piecewise_recovers_alpha_and_beta_and_predicts_tuples_never_measured(grid):
    model = fit("piecewise", grid, bilinear(grid))
    found = coefficients(model)
    terms = ["1", "t", "p", "p t", "m", "m t", "m p", "m p t"]
    assert [found[f"one-way: term {term}"] for term in terms] == pytest.approx(
        [10, 5, 3, 2, 100, 50, 250, 600]
    )
    new = grid.assign(nodes=6, ppn=3, threads=5)
    assert model.predict(new) == pytest.approx(bilinear(new).to_numpy())


def test_piecewise_copes_with_tuples_that_have_one_message_size(grid):
    sample = grid.sample(60, random_state=0)
    assert fit("piecewise", sample, bilinear(sample)).predict(grid) == pytest.approx(
        bilinear(grid).to_numpy()
    )


def test_product_recovers_equation_2(grid):
    c, n, p, t, m = letters(grid)
    times = (7 + (0.05 * n + 0.9) * (0.8 * p + 0.2) * (0.6 * t + 0.4) * (2000 * (1 + c) * m + 30)) * MICRO
    model = fit("product", grid, times)
    found = coefficients(model)
    names = ["overhead", "latency", "bandwidth", "growth with n", "growth with p", "growth with t"]
    assert [found[f"one-way: {name}"] for name in names] == pytest.approx([7, 37, 500, 5, 80, 60], rel=1e-5)
    assert found["two-way: bandwidth"] == pytest.approx(250, rel=1e-5)
    assert model.predict(grid) == pytest.approx(times.to_numpy(), rel=1e-6)


@pytest.mark.parametrize("method", ["linear", "piecewise", "product"])
def test_a_plain_ping_pong_gives_latency_and_bandwidth_in_known_units(method, ping_pong):
    table = fit(method, *ping_pong).coefficients().set_index("name")
    assert table.loc["latency"].tolist() == [pytest.approx(25), "µs"]
    assert table.loc["bandwidth"].tolist() == [pytest.approx(1250), "MB/s"]


@pytest.mark.parametrize("method", ["piecewise", "product"])
def test_weighting_keeps_the_latency_that_noise_on_large_messages_would_drown(method, ping_pong):
    table, times = ping_pong
    found = coefficients(fit(method, table, times * np.random.default_rng(0).lognormal(0, 0.03, len(times))))
    assert (found["latency"], found["bandwidth"]) == pytest.approx((25, 1250), rel=0.05)


@pytest.mark.parametrize("method", MODELS)
def test_a_table_without_a_message_size_is_refused_until_the_role_is_given(method, ping_pong):
    table, times = ping_pong
    renamed = table.rename(columns={"bytes": "payload"})
    with pytest.raises(UserError, match=r"message size.*message_bytes.*payload"):
        fit(method, renamed, times)
    model = fit(method, renamed, times, roles={"message_bytes": "payload"})
    assert model.predict(renamed).tolist() == fit(method, table, times).predict(table).tolist()


def test_categories_are_fitted_apart_and_a_new_combination_gets_their_average(ping_pong):
    table, times = ping_pong
    kinds = [("ib", "one", 1), ("ib", "both", 2), ("eth", "one", 32)]
    model = fit(
        "piecewise",
        pd.concat(table.assign(link=link, direction=way) for link, way, _ in kinds),
        pd.concat(times * factor for *_, factor in kinds),
    )
    assert coefficients(model)["link = eth, direction = one: latency"] == pytest.approx(800)
    assert model.predict(table.assign(link="eth", direction="both")) == pytest.approx(4 * times.to_numpy())
