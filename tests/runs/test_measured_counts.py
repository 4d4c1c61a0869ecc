from itertools import product

import numpy as np
import pandas as pd
import pytest

from mlperf_predict import train
from mlperf_predict.runs.measured_counts import fit_law, with_counts
from mlperf_predict.runs.prediction import predict
from mlperf_predict.table.formulas import Formula
from mlperf_predict.table.measurements import Measurements

AXES = ["processors", "size", "link"]


def all_to_all(processors, sizes=(10, 20, 40), links=(100, 200, 400)):
    runs = pd.DataFrame(product(processors, sizes, links), columns=AXES)
    ranks = runs["processors"]
    runs["mpi_calls"] = 50 * ranks
    runs["mpi_bytes"] = 8000 * ranks * (ranks - 1) * runs["size"] ** 2
    runs["comm_time"] = 1e-6 * runs["mpi_calls"] + 8e-6 * runs["mpi_bytes"] / runs["link"]
    return runs


def table(runs, target="comm_time"):
    return Measurements(runs.assign(time=runs["comm_time"]), AXES, target)


def test_planted_counts_come_back_far_beyond_the_data():
    laws = with_counts(table(all_to_all([1, 2, 3, 4, 8])), "processors").provenance.derived
    far = all_to_all([1, 256], [1000], [10])
    assert list(Formula(laws["mpi_calls"]).evaluate(far)) == pytest.approx(list(far["mpi_calls"]), rel=0.01)
    assert list(Formula(laws["mpi_bytes"]).evaluate(far)) == pytest.approx([1, far["mpi_bytes"][1]], rel=0.01)


def test_a_law_finds_the_halo_the_labels_and_a_rank_count_that_divides_badly():
    def counts(at):
        factors = np.where(at["solver"] == "cg", 1, 3) * (1 + at["io"]) * np.where(at["p"] == 7, 20, at["p"])
        return 1000 * (at["n"] + 4) ** 2 * factors

    values = {"p": [2, 4, 7], "n": [6, 8, 10, 12], "solver": ["cg", 'it\'s "fast"'], "io": [0, 1]}
    points = pd.DataFrame(product(*values.values()), columns=list(values))
    law, far = Formula(fit_law(points, counts(points), "p")), points.assign(n=100)
    assert list(law.evaluate(far)) == pytest.approx(list(counts(far)), rel=0.02)


@pytest.mark.parametrize(
    "count",
    [
        "800 * (p - 1) * n",
        "p * (p - 1) * (4000 + 8 * n**2)",
        "800 * p * log2(p) * 2**n",
        "800 * p * (ghosts + 1)",
    ],
)
def test_the_usual_patterns_of_traffic_come_back_from_a_few_values(count):
    points = pd.DataFrame(product([2, 4, 8], [10, 12, 14, 16], [0, 1, 2]), columns=["p", "n", "ghosts"])
    law = Formula(fit_law(points, pd.Series(Formula(count).evaluate(points)), "p"))
    far = {"p": 256, "n": 30, "ghosts": 5}
    assert law.evaluate(far) == pytest.approx(Formula(count).evaluate(far), rel=0.01)


@pytest.mark.parametrize(
    "measurements",
    [
        table(all_to_all([1, 2, 4]), "comp_time"),
        table(all_to_all([1, 2, 4]).drop(columns="mpi_calls")),
        table(all_to_all([1, 2, 4]).assign(mpi_bytes=np.nan)),
    ],
)
def test_other_tables_are_left_alone(measurements):
    assert with_counts(measurements, "processors") is measurements


def test_predict_fills_the_counts_in():
    runs = all_to_all([1, 2, 3, 4, 8], links=(100, 400))
    run = train(runs, model="comm", data={"inputs": AXES})
    answer, truth = run.predict(processors=16, size=80, link=50).iloc[0], all_to_all([16], [80], [50]).iloc[0]
    assert answer["mpi_bytes"] == pytest.approx(truth["mpi_bytes"], rel=0.01)
    assert answer["predicted"] == pytest.approx(truth["comm_time"], rel=0.1)
    moved = run.predict(all_to_all([16], [10], [50]), size=80).iloc[0]
    assert moved["predicted"] == pytest.approx(answer["predicted"])


def test_one_rank_that_never_communicated_gets_no_communication_in_a_total():
    runs = all_to_all([1, 2, 4], links=(100,)).assign(comp_time=lambda at: at["size"] / at["processors"])
    runs.loc[runs["processors"] == 1, "comm_time"] = 0
    parts = [train(runs, model=part, method="log", data={"inputs": AXES[:2]}) for part in ("comp", "comm")]
    table = predict([part._parts[0] for part in parts], pd.DataFrame({"processors": [1, 2], "size": 40}), 0.9)
    assert list(table["predicted_comm_time"] > 0) == [False, True]
    assert table["predicted"][0] == pytest.approx(40, rel=0.01)
