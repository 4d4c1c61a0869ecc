from itertools import product

import numpy as np
import pandas as pd
import pytest

from mlperf_predict.explain.curves import find_curves
from mlperf_predict.models.predictor import Predictor
from mlperf_predict.runs.parts import find_parts, with_all_inputs
from mlperf_predict.runs.recipe import Recipe
from mlperf_predict.runs.training import train
from mlperf_predict.table.measurements import Measurements
from mlperf_predict.table.provenance import Provenance
from mlperf_predict.table.slices import find_slices


@pytest.fixture
def table():
    """time = size^2 / p, with the cells derived from the size."""
    grid = pd.DataFrame(product([1, 2, 4, 8], [10, 20, 40], [0, 1]), columns=["p", "size", "switch"])
    return grid.assign(cells=grid["size"] ** 2, time=grid["size"] ** 2 / grid["p"])


def fitted(table, **study):
    provenance = Provenance(derived={"cells": "size ** 2"}, **study)
    measurements = Measurements(table, ["p", "size", "switch", "cells"], provenance=provenance)
    return train(measurements, Recipe(method="log"))


def along(run, axis):
    return find_curves(run, [axis])[0]


def test_a_curve_follows_the_law_and_is_marked_past_the_last_measurement(table):
    curve = along(fitted(table), "size").trace([{"p": 4, "switch": 0}])[0]
    assert (curve.x[0], curve.x[-1]) == (10, 160)
    assert curve.value == pytest.approx(curve.x**2 / 4, rel=1e-3)
    assert (curve.extrapolated == (curve.x > 40)).all()


def test_a_curve_stops_where_the_study_rules_points_out(table):
    curve = along(fitted(table, constraints=["p * size <= 320"]), "p").trace([{"size": 20, "switch": 0}])[0]
    assert curve.x.tolist() == list(range(1, 17))


def test_switches_and_derived_inputs_get_no_curve(table):
    run = fitted(table)
    assert [curves.axis for curves in find_curves(run, ["size", "cells"])] == ["size", "p"]


def test_runs_carried_to_one_setting_lie_on_its_curve(table):
    carried = along(fitted(table), "p").carried_to({"size": 10, "switch": 1})
    assert len(carried) == len(table)
    assert carried["time"].to_numpy() == pytest.approx(100 / carried["p"].to_numpy(), rel=1e-3)


def test_slices_differ_in_the_input_that_matters_and_keep_the_best_measured(table):
    sparse = table[(table["size"] == 20) | (table["p"] < 8)]
    slices = find_slices(sparse, "p", ["size", "switch"])
    assert (slices.family, slices.main["size"]) == ("size", 20)
    assert [setting["size"] for setting in slices.settings] == [10, 20, 40]
    assert list(slices.fixed) == ["switch"]


def test_the_parts_are_fitted_once_though_one_rank_sends_nothing(table, tmp_path, monkeypatch):
    assert find_parts([fitted(table)]) is None
    run = fitted(table.assign(comp_time=table["time"], comm_time=np.where(table["p"] > 1, table["p"] / 2, 0)))
    find_parts([run], tmp_path)
    monkeypatch.setattr(Predictor, "fit", None)
    point = {"p": 16, "size": 20, "switch": 0}
    assert [part.predict(point)[0] for part in find_parts([run], tmp_path)] == pytest.approx(
        [25, 8], rel=1e-3
    )


def test_a_sampled_design_gets_a_curve_for_each_value_of_its_strongest_input(table):
    sampled = table[np.arange(len(table)) % 5 < 3]
    scaling = along(fitted(sampled), "p")
    slices = scaling.slices
    assert (slices.sparse, slices.family) == (True, "size")
    assert set(scaling.carried_to(slices.settings[0], "size")["size"]) == {10}


def test_the_other_part_learns_from_inputs_that_the_run_left_out(table):
    table = table.assign(comm_time=table["p"] * (1 + table["switch"]))
    measurements = Measurements(
        table, ["p", "size"], target="comp_time", provenance=Provenance(inputs=["p", "size", "switch"])
    )
    run = with_all_inputs(train(measurements, Recipe(method="log")))
    curve = along(run, "p").trace([{"size": 10, "switch": 1}], find_parts([run]))[0]
    assert curve.value == pytest.approx(100 / curve.x + 2 * curve.x, rel=1e-3)


def test_a_curve_stops_where_a_derived_input_has_no_value(table):
    provenance = Provenance(derived={"room": "sqrt(10 - p)"})
    measurements = Measurements(
        table.assign(room=np.sqrt(10 - table["p"])), ["p", "size", "room"], provenance=provenance
    )
    curve = along(train(measurements, Recipe(method="log")), "p").trace([{"size": 10}])[0]
    assert curve.x.tolist() == list(range(1, 11))
