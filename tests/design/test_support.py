from itertools import product

import numpy as np
import pandas as pd
import pytest

from mlperf_predict import Predictor, train

DOUBLINGS = np.array([1, 2, 4, 8, 16, 32, 64])


def grid(**axes):
    return pd.DataFrame(product(*axes.values()), columns=list(axes))


def fitted(table, derived=None):
    return Predictor("log", derived=derived).fit(table, np.ones(len(table)))


def flags(table, *points, derived=None):
    found = fitted(table, derived).extrapolated(pd.DataFrame(points, columns=list(table)))
    return [", ".join(names) for names in found]


@pytest.mark.parametrize("runs", [3, 4, 7])
def test_a_size_that_rose_with_the_processors_is_known_only_along_that_line(runs):
    table = pd.DataFrame({"p": DOUBLINGS, "size": 1000 * DOUBLINGS})[:runs]
    off, on = [(1, 4000), (4, 2000)], [(3, 3000), (2, 2050)]
    assert flags(table, *off, *on, (128, 128_000)) == ["p with size"] * 2 + ["", "", "p, size"]


def test_the_distance_is_the_factor_by_which_an_input_is_off():
    design = fitted(pd.DataFrame({"p": DOUBLINGS, "size": 1000 * DOUBLINGS})).design
    assert design.reach({"p": [1, 8, 8], "size": [64_000, 4000, 8000]}) == pytest.approx([64, 2, 1], rel=0.01)


def test_inputs_that_rose_together_by_no_law():
    table = pd.DataFrame({"p": DOUBLINGS, "size": [10, 11, 13, 40, 45, 300, 310]})
    assert flags(table, (1, 310), (64, 10), (6, 25), (32, 310)) == ["p with size"] * 2 + [""] * 2


def test_a_relation_among_three_inputs_that_no_pair_shows():
    table = grid(nodes=[1, 2, 4, 8], ppn=[1, 2, 4, 8]).eval("cells = 100 * nodes * ppn")
    assert flags(table, (2, 4, 1600), (3, 3, 900)) == ["nodes with ppn with cells", ""]


def test_weak_scaling_from_a_different_size_for_each_label():
    table = grid(app=["a", "b"], p=DOUBLINGS)
    table["size"] = table.p * table.app.map({"a": 100, "b": 400})
    assert flags(table, ("a", 8, 3200), ("b", 8, 3200)) == ["app with p with size", ""]


def test_a_label_is_known_only_where_it_ran():
    parts = grid(app=["a", "b"], n=DOUBLINGS), grid(app=["once"], n=[1]), grid(app=["small"], n=[1, 2, 4])
    far, near = [("once", 2), ("once", 64), ("small", 32)], [("once", 1), ("small", 3), ("a", 48)]
    assert flags(pd.concat(parts), *far, *near, ("once", 99)) == ["app with n"] * 3 + [""] * 3 + ["n"]


def test_labels_that_never_met():
    table = grid(app=["a", "b"], machine=["x", "y"], n=[2, 4, 8]).query("app == 'a' or machine == 'x'")
    assert flags(table, ("b", "y", 4), ("a", "y", 4)) == ["app with machine", ""]


@pytest.mark.parametrize("layouts", ["nodes * ppn <= 64", "nodes == 1 or ppn == 1", "nodes * ppn == 64"])
def test_a_layout_that_never_ran(layouts):
    table = grid(nodes=DOUBLINGS, ppn=DOUBLINGS).query(layouts)
    assert flags(table, (64, 64), (32, 32)) == ["nodes with ppn"] * 2
    assert not any(flags(table, *table.to_numpy()))


def test_a_layout_that_a_small_planned_grid_left_out():
    table = grid(ppn=[1, 4, 16], threads=[1, 4, 16]).query("ppn * threads <= 16")
    assert flags(table, (16, 16), (4, 16), (2, 4)) == ["ppn with threads"] * 2 + [""]


def test_nodes_that_were_filled_first_say_nothing_of_other_layouts():
    ranks = 2 ** np.arange(9)
    table = pd.DataFrame({"nodes": np.ceil(ranks / 32), "ranks": ranks})
    assert flags(table, (1, 256), (4, 32), (3, 96)) == ["nodes with ranks"] * 2 + [""]


def test_a_derived_input_adds_no_flag_of_its_own():
    table = grid(nodes=DOUBLINGS, ppn=DOUBLINGS).eval("ranks = nodes * ppn")
    assert flags(table, (3, 48, 144), (64, 64, 4096), derived={"ranks": "nodes * ppn"}) == ["", ""]


def test_gaps_and_holes_in_a_grid_are_interpolation():
    table = grid(p=[1, 2, 3, 4, 5, 1000], threads=[-1, 0, 1, 16], run=range(20))
    table = table.query("not (1 < p < 5 and 0 <= threads <= 1)")
    assert not any(flags(table, (60, 4, 3), (3, 0, 3), (500, -0.5, 7.5)))


@pytest.mark.parametrize(("rows", "inputs"), [(8, 2), (20, 3), (40, 6), (3000, 4)])
def test_random_designs_flag_hardly_any_point_like_their_own(rows, inputs):
    random, shares = np.random.default_rng(0), []
    for draw in (random.uniform, random.lognormal, lambda size: random.choice(DOUBLINGS, size)):
        table = pd.DataFrame(draw(size=(rows + 500, inputs))).rename(columns=str)
        if rows >= 20:
            table["label"] = random.choice(["a", "b", "c"], len(table))
        design = fitted(table[:rows]).design
        shares.append(np.mean(design.support.distance(design.conform(table[rows:])) > 0))
    assert np.mean(shares) < 0.03


def test_the_flags_are_saved(tmp_path):
    size = np.geomspace(1, 1e6, 20_000)
    table = pd.DataFrame({"size": size, "p": np.ceil(size**0.4), "kind": np.where(size > 99, "big", "small")})
    Predictor("log").fit(table, size).save(tmp_path / "model")
    points = {"size": [1e5, 1e5], "p": [100, 2], "kind": ["small", "big"]}
    first, second = Predictor.load(tmp_path / "model").extrapolated(points)
    assert ("size with kind" in first, "size with p" in second) == (True, True)


@pytest.mark.parametrize("starts", [(1000, 1000), (1000, 3000)])
def test_groups_whose_size_rose_with_the_processors_are_unsure_off_that_line(starts):
    table = grid(region=["a", "b"], p=DOUBLINGS)
    table["size"] = table.p * table.region.map(dict(zip("ab", starts, strict=True)))
    run = train(table.eval("time = size / p"), by="region")
    answers = run.predict({"region": ["a"] * 3, "p": [3, 1, 64], "size": [3000, 64_000, 1000]})
    assert answers["extrapolated"].astype(bool).tolist() == [False, True, True]
    assert answers.eval("low <= size / p <= high").all()
    assert answers["high"][0] < 1.5 * answers["low"][0]
    assert run.advise(p=1, size=64_000)["extrapolated"][0] == "p with size"


def test_a_derived_input_that_contradicts_its_formula_is_flagged_and_unsure():
    table = grid(n=8 * DOUBLINGS, p=[1, 2, 4]).eval("cells = n**2")
    model = Predictor("log", derived={"cells": "n**2"}).fit(table, table.cells / table.p)
    points = table[:1].assign(n=256)  # as after editing one column of a table of runs
    low, high = model.predict_interval(points)
    assert (model.extrapolated(points), low[0] < 256**2 < high[0]) == ([["n with cells"]], True)
