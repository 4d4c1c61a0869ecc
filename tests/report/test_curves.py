"""The curves that the figures and the explorer follow, on planted laws."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from mlperf_predict import train
from mlperf_predict.errors import UserError
from mlperf_predict.questions.curves import find_curves
from mlperf_predict.table.provenance import Provenance


@pytest.fixture
def table():
    """time = size^2 / p, with the cells derived from the size."""
    grid = pd.DataFrame(product([1, 2, 4, 8], [10, 20, 40], [0, 1]), columns=["p", "size", "switch"])
    return grid.assign(cells=grid["size"] ** 2, time=grid["size"] ** 2 / grid["p"])


def application_of(table, **settings):
    return train(table, method="log", split={"test": 1}, **settings)._application


@pytest.fixture
def study(tmp_path):
    """The application of a table that a study made."""

    def fitted(table, **facts):
        table.to_csv(path := tmp_path / "runs.csv", index=False)
        facts = {"derived": {"cells": "size ** 2"}, "inputs": list(table.columns.drop("time"))} | facts
        Provenance(**facts).save_beside(path)
        return application_of(path)

    return fitted


def along(application, axis):
    return find_curves(application, [axis])[0][0]


def trace(curves, setting=None):
    return curves.trace([setting or curves.main], curves.grid())


def efficiency(curves):
    """In percent, by the count, at the main setting."""
    speed_up, ideal = trace(curves).gains()
    return (100 * speed_up["predicted"] / ideal).droplevel(["line", "outside"]).dropna()


def test_a_curve_follows_the_law_and_is_marked_on_both_sides_of_the_measurements(study, table):
    curve = trace(along(study(table), "size"), {"p": 4, "switch": 0}).target.reset_index()
    assert (curve["x"].min(), curve["x"].max()) == (2, 160)
    assert curve["predicted"].to_numpy() == pytest.approx(curve["x"] ** 2 / 4, rel=1e-3)
    assert (curve["outside"] == "").equals(curve["x"].between(10, 40))


def test_a_curve_stops_where_the_study_rules_points_out(study, table):
    lines = trace(along(study(table, constraints=["p * size <= 320"]), "p"), {"size": 20, "switch": 0})
    assert lines.points["p"].tolist() == list(range(1, 17))


def test_a_curve_stops_where_a_derived_input_has_no_value(study, table):
    table = table[["p", "size", "time"]].assign(room=np.sqrt(10 - table["p"]))
    lines = trace(along(study(table, derived={"room": "sqrt(10 - p)"}), "p"), {"size": 10})
    assert lines.points["p"].tolist() == list(range(1, 10))


def test_a_speed_up_starts_at_the_fewest_workers_that_were_run(study, table):
    curves = along(study(table[(table["size"] < 40) | (table["p"] > 1)]), "p")
    speed_up, _ = trace(curves, {"size": 40, "switch": 0}).gains()
    assert speed_up["predicted"].dropna().index.get_level_values("x").min() == 2


def test_a_speed_up_against_a_prediction_has_no_doubt_at_its_base_and_holds_the_truth(table):
    noise = np.random.default_rng(0).lognormal(0, 0.05, len(table))
    curves = along(application_of(table[["p", "size"]].assign(time=table["time"] * noise)), "p")
    speed_up = curves.trace([{"size": 30}], np.array([1, 8])).gains()[0]
    assert speed_up.iloc[0][["low", "high"]].tolist() == [1, 1]
    assert 6 < speed_up["low"].iloc[1] < 8 < speed_up["high"].iloc[1] < 11


def test_switches_and_derived_inputs_get_no_curve(study, table):
    assert [curves.axis for curves, *_ in find_curves(study(table), ["size", "cells"])] == ["size", "p"]


def test_counts_of_mixed_roundness_get_no_counts_between_them():
    """A model learns how the powers of two differ, so a curve through all counts would have notches."""
    counts = [4, 6, 8, 12, 16, 24]
    curves = along(application_of(pd.DataFrame({"nodes": counts, "time": 96 / np.array(counts)})), "nodes")
    assert curves.grid(8).tolist() == [1, 2, *counts, 48, 96]


def test_slices_differ_in_the_input_that_matters_and_keep_the_best_measured(study, table):
    curves = along(study(table[(table["size"] == 20) | (table["p"] < 8)]), "p")
    family, settings = curves.family
    assert (family, curves.main["size"]) == ("size", 20)
    assert settings == [curves.main | {"size": size} for size in (10, 20, 40)]


def test_a_sampled_design_gets_a_curve_for_each_value_of_its_strongest_input(study, table):
    curves = along(study(table := table[np.arange(len(table)) % 5 < 3]), "p")
    assert (curves.is_sparse, curves.family[0]) == (True, "size")
    ranks, times = curves.rescaled_runs({"size": 10, "switch": 1})
    assert len(ranks) == (table["size"] == 10).sum()
    assert times == pytest.approx(100 / ranks, rel=1e-3)


def test_one_rank_spends_nothing_on_communication(table):
    table = table[["p", "size"]].assign(comp_time=table["time"], comm_time=(table["p"] > 1) * table["p"] / 2)
    curves = along(application_of(table.eval("time = comp_time + comm_time"), target="time"), "p")
    comp, comm = curves.trace([{"size": 20}], np.array([1, 16])).parts().values()
    assert [*comp["predicted"], *comm["predicted"]] == pytest.approx([400, 25, 0, 8], rel=1e-3)


def test_no_curve_runs_from_one_machine_to_another():
    rows = [(2.1, 24, 150), (2.1, 36, 240), (2.4, 28, 150), (2.6, 32, 240), (2.7, 24, 120)]
    table = pd.DataFrame(rows, columns=["clock", "cores_per_socket", "bandwidth"])
    table = table.merge(pd.Series([1, 2, 4, 8, 16], name="nodes"), how="cross")
    machines = application_of(
        table.assign(time=1e4 / table["nodes"] / table["bandwidth"]), inputs=list(table)
    )
    ((curves,),) = find_curves(machines, ["clock"])
    assert (curves.axis, curves.others) == ("nodes", ["clock, cores_per_socket, bandwidth"])
    lines = trace(find_curves(machines, at={"clock": [2.6]})[0][0])
    assert lines.target["predicted"].to_numpy() == pytest.approx(1e4 / lines.points["nodes"] / 240, rel=1e-2)
    with pytest.raises(UserError, match="clock cannot be set by itself"):
        find_curves(machines, at={"clock": [2.5]})


def test_the_ranks_follow_the_nodes_and_efficiency_starts_where_the_machine_was_measured():
    rows = [("a", "cpu", 96, 8), ("a", "gpu", 8, 1), ("b", "cpu", 40, 8), ("b", "gpu", 8, 1)]
    table = pd.DataFrame(
        [(*machine, n * least, n * least * each) for *machine, each, least in rows for n in (1, 2, 4, 8)],
        columns=["cloud", "device", "nodes", "ranks"],
    )
    application = application_of(table.assign(time=1e3 / table["ranks"] ** 0.5))
    ((curves,),) = find_curves(application, at={"cloud": ["b"], "device": ["cpu"]})
    assert trace(curves).points.eval("ranks == 40 * nodes").all()
    assert efficiency(curves).head(1).to_dict() == {8: pytest.approx(100)}
    assert efficiency(curves)[32] == pytest.approx(50, rel=1e-2)


def test_a_strong_study_also_gives_the_weak_view():
    table = pd.DataFrame(product([1, 2, 4, 8, 16], [100, 200, 400, 800]), columns=["processors", "edge"])
    strong, weak = find_curves(application_of(table.eval("time = edge ** 2 / processors ** 0.75")))[0]
    assert (strong.mode.kind, efficiency(strong)[16]) == ("strong", pytest.approx(50, rel=1e-2))
    work = trace(weak).points.eval("edge ** 2 / processors")
    assert work.to_numpy() == pytest.approx(work[0])
    assert efficiency(weak)[16] == pytest.approx(50, rel=1e-2)


def test_a_weak_study_is_not_judged_as_a_strong_one():
    table = pd.DataFrame(product([4, 8, 16, 32, 64], [10, 20, 40]), columns=["ranks", "cells_per_rank"])
    weak, other = find_curves(application_of(table.eval("time = cells_per_rank * ranks ** 0.25")))[0]
    assert (weak.mode.kind, efficiency(weak)[64]) == ("weak", pytest.approx(50, rel=1e-2))
    strong = efficiency(other)
    assert strong[16] / strong[8] == pytest.approx(2**-0.25, rel=1e-2)


def test_there_is_no_speed_up_for_messages_nor_where_weak_and_strong_cannot_be_told_apart():
    table = pd.DataFrame(product([2, 4, 8, 16], [8, 64, 512]), columns=["nodes", "message_bytes"])
    messages = application_of(table.assign(time=table["message_bytes"] * np.log2(table["nodes"])))
    flat = application_of(pd.DataFrame({"nodes": [1, 2, 4, 8, 16], "time": [10.1, 10.2, 10.4, 10.5, 10.8]}))
    assert [curves.mode for each in (messages, flat) for (curves,) in find_curves(each)] == [None] * 3


def test_a_node_is_not_drawn_with_more_ranks_than_any_had():
    runs = pd.DataFrame(product([1, 2, 4, 8], [4, 8, 16, 32]), columns=["nodes", "ppn"])
    application = application_of(runs.eval("time = 100 / nodes / ppn"))
    assert [along(application, axis).grid(2).max() for axis in runs] == [32, 32]


def test_no_curve_runs_between_numbers_that_each_have_a_model():
    table = pd.DataFrame(product([1, 2, 4, 8, 16], [10, 20, 40]), columns=["processors", "size"])
    found = find_curves(application_of(table.eval("time = size / processors"), by="size"))
    assert [curves.axis for (curves,) in found] == ["processors"]
