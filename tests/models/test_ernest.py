from itertools import product

import numpy as np
import pandas as pd
import pytest

from mlperf_predict import Predictor, UserError

P = np.array([1.0, 2, 4, 8, 16, 32])


def law(p, work=1):
    return 3 + 200 * work / p + 0.5 * np.log(p) + 0.02 * p


def grid(**axes):
    return pd.DataFrame(product(*axes.values()), columns=list(axes))


@pytest.mark.parametrize("count", ["processors", "nodes", "threads"])
def test_it_recovers_its_own_formula(count):
    model = Predictor("ernest").fit({count: P}, law(P))
    assert model.coefficients()["value"].tolist() == pytest.approx([3, 200, 0.5, 0.02])
    assert model.predict({count: [1024]}) == pytest.approx(law(1024))


def test_no_coefficient_turns_negative_to_follow_superlinear_speedup():
    values = Predictor("ernest").fit({"nodes": P}, 100 / P**1.3).coefficients()["value"]
    relative = P**0.3 / 100
    assert values.tolist() == pytest.approx([0, relative.sum() / (relative @ relative), 0, 0])


def test_the_count_is_nodes_times_ranks_a_node_and_the_work_follows_the_size():
    table = grid(nodes=[1, 2, 4, 8], ppn=[2, 4], n=[10, 20, 40])
    model = Predictor("ernest").fit(table, law(table.nodes * table.ppn, (table.n / 20) ** 3))
    assert model.predict({"nodes": 64, "ppn": 4, "n": 160}) == pytest.approx(law(256, 8**3), rel=1e-3)


def test_a_label_has_its_own_curve_unless_it_has_too_few_runs():
    table = pd.concat([grid(app=["a", "b"], nodes=P), grid(app=["c"], nodes=[4])])
    times = np.where(table.app == "b", 5 + table.nodes, law(table.nodes))
    model = Predictor("ernest").fit(table, times)
    assert model.predict({"app": ["a", "b"], "nodes": 500}) == pytest.approx([law(500), 505])
    assert model.coefficients().set_index("name")["value"]["app = b: serial"] == pytest.approx(5)

    alike = Predictor("ernest").fit(table, 100 / table.nodes * table.app.map({"a": 1, "b": 2, "c": 7}))
    assert alike.predict({"app": "c", "nodes": 70}) == pytest.approx(10)


def test_a_table_without_a_count_is_refused():
    with pytest.raises(UserError, match=r"role processors.*size"):
        Predictor("ernest").fit({"size": P}, P)
