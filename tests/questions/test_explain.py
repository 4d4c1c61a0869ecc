"""`explain` on tables whose true law is known."""

import itertools

import numpy as np
import pandas as pd
import pytest

from mlperf_predict import Predictor, train
from mlperf_predict.errors import UserError
from mlperf_predict.questions.contributions import find_contributions, find_exponents

POWERS = 2 ** np.arange(6)


def grid(**axes):
    return pd.DataFrame(itertools.product(*axes.values()), columns=list(axes))


def design_of(table, derived=None, constraints=()):
    design = Predictor("log", derived=derived).fit(table, np.ones(len(table))).design
    return design.freeing([], constraints)


def explained(table, at=None, **settings):
    found = train(table, method="log", **settings).explain(at=at or {})
    return found.set_index(["finding", "about"])["value"].sort_index()


def shares(found):
    return {item.label: item.share for item in [*found.inputs, *found.pairs]}


def typical_exponents(predict, space):
    return find_exponents(predict, space).groupby("input")["exponent"].median().to_dict()


def test_shares_are_sobols_indices_on_ishigamis_function():
    axis = np.linspace(-np.pi, np.pi, 25)[:-1] + np.pi / 24
    space = design_of(grid(x=axis, y=axis, z=axis))
    found = find_contributions(
        lambda at: np.exp((np.sin(at.x) * (1 + 0.1 * at.z**4) + 7 * np.sin(at.y) ** 2).to_numpy()), space
    )
    known = {"x": 0.314, "y": 0.442, "z": 0, "x x z": 0.244, "x x y": 0, "y x z": 0}
    assert shares(found) == pytest.approx(known, abs=0.03)
    assert sum(shares(found).values()) + found.remainder == pytest.approx(1)


@pytest.mark.parametrize("derived", [{"flops": "n**2 * k"}, {}], ids=["declared", "detected"])
def test_an_operation_count_is_recomputed_and_its_effect_goes_to_its_sources(derived):
    table = grid(n=100 * POWERS, k=POWERS).eval("flops = n**2 * k")

    def predict(at):
        assert np.allclose(at.flops, at.n**2 * at.k)
        return at.flops.to_numpy() * 1e-9

    space = design_of(table, derived)
    found = find_contributions(predict, space)
    assert shares(found) == pytest.approx({"n": 0.8, "k": 0.2, "n x k": 0}, abs=0.02)
    assert found.inputs[0].swing == pytest.approx(32**2, rel=0.01)
    assert typical_exponents(predict, space) == pytest.approx({"n": 2, "k": 1})


def test_inputs_that_always_move_together_share_one_row():
    table = grid(machine=["a", "b", "c"], n=POWERS)
    table["clock"] = table.machine.map({"a": 2.0, "b": 2.6, "c": 3.1})
    table["steps"] = table.n + 7 * np.sqrt(table.n) + 30
    found = find_contributions(lambda at: (at.steps / at.clock).to_numpy(), design_of(table))
    assert {item.label for item in found.inputs} == {"n (with steps)", "machine (with clock)"}


@pytest.mark.parametrize("constraints", [["p * t <= 32"], []], ids=["declared", "implied"])
def test_the_model_is_never_asked_about_what_cannot_be_run(constraints):
    def predict(at):
        assert (at.p * at.t <= 32).all()
        return (1 / at.p / at.t).to_numpy()

    space = design_of(grid(p=POWERS, t=POWERS).query("p * t <= 32"), constraints=constraints)
    assert shares(find_contributions(predict, space)) == pytest.approx(
        {"p": 0.5, "t": 0.5, "p x t": 0}, abs=0.03
    )
    assert typical_exponents(predict, space) == pytest.approx({"p": -1, "t": -1})


def test_an_idle_input_gets_no_credit_for_moving_with_a_busy_one():
    space = design_of(grid(n=POWERS, k=POWERS).query("n / 2 <= k <= n * 2"))
    found = find_contributions(lambda at: (at.n**2.0).to_numpy(), space)
    assert shares(found) == pytest.approx({"n": 1, "k": 0, "n x k": 0}, abs=0.01)


def test_the_exponent_follows_amdahls_law_along_the_axis():
    found = find_exponents(lambda at: (1 + 10 / at.p).to_numpy(), design_of(grid(p=2 ** np.arange(10))))
    assert found.exponent.iloc[0] == pytest.approx(np.log2(6 / 11))
    assert found.exponent.iloc[-1] == pytest.approx(np.log2(522 / 532))


def test_a_constant_time_has_no_contributions():
    found = find_contributions(lambda at: np.ones(len(at)), design_of(grid(p=POWERS)))
    assert shares(found) == {"p": 0}


@pytest.fixture
def machines():
    """Five machines known only by their properties, which do not rise together."""
    rows = [(2.1, 24, 150), (2.1, 36, 240), (2.4, 28, 150), (2.6, 32, 240), (2.7, 24, 120)]
    table = pd.DataFrame(rows, columns=["clock", "cores_a_socket", "bandwidth"])
    table = table.merge(pd.Series([1, 2, 4, 8, 16], name="nodes"), how="cross")
    return table.assign(time=1e4 / table["nodes"] / table["bandwidth"])


def test_the_properties_of_a_machine_get_one_share_and_no_exponent(machines):
    found = explained(machines)
    assert found["slowest_over_fastest"].to_dict() == pytest.approx(
        {"nodes": 16, "clock, cores_a_socket, bandwidth": 2}, rel=0.02
    )
    assert found["exponent"].to_dict() == {"nodes": -1}


def test_a_role_that_the_user_sets_counts_as_its_usual_name_would(machines):
    found = explained(machines.rename(columns={"nodes": "x"}), roles={"nodes": "x"})
    usual = explained(machines)
    assert found["exponent"].to_dict() == {"x": -1}
    assert sorted(found["share_percent"]) == sorted(usual["share_percent"])


def test_at_explains_one_label_where_they_share_no_law():
    table = grid(n=2 ** np.arange(8), job=["up", "down"])
    table["time"] = table["n"] ** np.where(table["job"] == "up", 2.0, -1.0)
    assert explained(table, {"job": "down"})["law", "text"] == "t = 1 / n"
    with pytest.raises(UserError, match="Only 0 measured"):
        explained(table, {"n": 3})


def test_the_law_of_a_rate_is_one_over_a_sum_of_costs():
    table = grid(p=2 ** np.arange(9))
    found = explained(table.assign(gflops=1 / (0.5 + 20 / table.p)), data={"target": "gflops"})
    assert found["law", "text"] == "gflops = 1 / (0.5 + 20 / p)"
