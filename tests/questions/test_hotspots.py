"""`hotspots` on a program whose regions follow known laws."""

import numpy as np
import pandas as pd
import pytest

from mlperf_predict import Run, train
from mlperf_predict.errors import UserError
from mlperf_predict.questions.regions import Regions
from mlperf_predict.report.figures.chart import house_style
from mlperf_predict.report.figures.region_shares import call_trees, shares_with_scale

WEAK = {
    "main": lambda p: 1 + 0 * p,
    "main->solve": lambda p: 50 + 0 * p,
    "main->solve->MPI_Allreduce": lambda p: 0.5 * np.log2(p),
    "main->setup": lambda p: 0.05 + 1e-5 * p**2,
    "main->setup->MPI_Allreduce": lambda p: 2 + 0 * p,
}
P = np.repeat([16, 32, 64, 128, 256], 3)


def noisy(times):
    return times * np.exp(np.random.default_rng(1).normal(0, 0.005, len(times)))


def profile(laws):
    runs = pd.concat(pd.DataFrame({"p": P, "region": name, "time": law(P)}) for name, law in laws.items())
    return runs.assign(time=noisy(runs["time"])).reset_index(drop=True)


@pytest.fixture(scope="module")
def run():
    once = pd.DataFrame({"p": [16], "region": "main->probe", "time": 0.001})
    return train(pd.concat([profile(WEAK), once], ignore_index=True), scaling="weak")


def test_the_harmless_region_takes_over(run):
    table = run.hotspots(p=8192).set_index("region")
    top, total = table.iloc[0], table.attrs["total"]
    assert top.name == "main->setup"
    assert top["predicted"] == pytest.approx(671, rel=0.1)
    assert top["share"] == pytest.approx(671 / 730.6, abs=0.02)
    assert top["measured_share"] == pytest.approx(0.705 / 57.7, rel=0.02)
    assert top["law"].endswith(" p^2")
    assert list(table.index[table["scales_badly"]]) == ["main->setup"]
    assert total["predicted"] == pytest.approx(table["predicted"].sum())
    assert table["low"].sum() < total["low"] < 730.6 < total["high"] < table["high"].sum()
    assert table["note"].to_dict() == dict.fromkeys(WEAK, "") | {
        "main->probe": "too few points; absent at the largest scale"
    }


def test_filtering_and_folding(run):
    def times(**settings):
        return run.hotspots(p=1024, **settings).set_index("region")["predicted"].to_dict()

    assert times(match="SOLVE*mpi_") == pytest.approx({"main->solve->MPI_Allreduce": 5}, rel=0.03)
    assert times(match="MPI", fold="function") == pytest.approx({"MPI_Allreduce": 7}, rel=0.03)
    expected = {"main": 1, "main->solve": 55, "main->setup": 12.5, "main->probe": 0.001}
    assert times(depth=2) == pytest.approx(expected, rel=0.05)
    assert run.hotspots(p=1024, match="solve")["share"].sum() == pytest.approx(55 / 68.5, rel=0.03)


def test_under_strong_scaling_a_constant_is_marked():
    run = train(profile({"a->work": lambda p: 9000 / p, "a->serial": lambda p: 3 + 0 * p}))
    assert run.hotspots().set_index("region")["scales_badly"].to_dict() == {
        "a->serial": True,
        "a->work": False,
    }


@pytest.mark.parametrize("at", [{}, {"p": 4096}, {"nodes": 256}])
def test_inputs_that_rose_together_go_on_together(at):
    runs = profile({"a->work": lambda p: 9000 / p, "a->exchange": lambda p: 0.01 * p})
    table = train(runs.assign(nodes=runs["p"] // 16)).hotspots(**at)
    assert "p = 4096, nodes = 256" in table.attrs["title"]
    assert list(table["predicted"]) == pytest.approx([41, 2.2], rel=0.1)


def test_machines_are_no_shares_of_a_total():
    runs = profile({"old": lambda p: 9000 / p, "new": lambda p: 3000 / p})
    runs = runs.assign(clock=np.where(runs["region"] == "old", 2.0, 3.0)).rename(
        columns={"region": "machine"}
    )
    table = train(runs, by="machine").hotspots(p=1000)
    assert list(table["measured"]) == pytest.approx([9000 / 256, 3000 / 256], rel=0.02)
    assert list(table["predicted"]) == pytest.approx([9, 3], rel=0.05)
    assert not {"share", "measured_share", "total"} & {*table, *table.attrs}


def test_the_total_and_the_regions_are_those_of_the_other_commands(run):
    table, answers = run.hotspots(p=1024), ["predicted", "low", "high"]
    each = run.predict(p=1024).set_index("region").loc[table["region"], answers]
    assert table[answers].to_numpy() == pytest.approx(each.to_numpy())
    assert table.attrs["total"] == pytest.approx(run.advise(p=1024).iloc[0][answers].to_dict())
    assert table.attrs["total"] == pytest.approx(run.hotspots(p=1024, depth=1).iloc[0][answers].to_dict())


def test_explain_gives_each_region_the_same_law(run):
    table = run.hotspots().set_index("region")
    for name in ("main->setup", "main->solve->MPI_Allreduce"):
        found = run.explain(region=name).set_index(["finding", "about"])["value"]
        assert found["law", "text"] == table["law"][name]


def test_two_equal_regions_are_equally_likely_to_be_the_longest():
    laws = {"a->x": lambda p: 5 + 0 * p, "a->y": lambda p: 5 + 0 * p, "a->z": lambda p: 0.1 + 0 * p}
    table = train(profile(laws)).hotspots().set_index("region")
    assert table["chance_top"].to_dict() == pytest.approx({"a->x": 0.5, "a->y": 0.5, "a->z": 0}, abs=0.06)


def test_without_a_kind_of_scaling_only_the_clear_cases_are_judged():
    table = train(profile(WEAK)).hotspots().set_index("region")["scales_badly"]
    assert table["main->setup"]
    assert pd.isna(table["main->solve"])


def test_a_top_region_that_depends_on_a_held_input_is_named(cli):
    runs = pd.concat(
        profile({"a->work": lambda p, n=n: n**2 / p, "a->exchange": lambda p: 2 + 0 * p}).assign(n=n)
        for n in (50, 100, 200)
    )
    runs.to_csv("runs.csv", index=False)
    cli("train", "data.path=runs.csv", "by=region")
    result = cli("hotspots", "at.p=2048")
    assert result.table["region"][0] == "a->work"
    assert "The top region depends on n: at n = 50 it is a->exchange." in result.stderr
    assert "depends on" not in cli("hotspots", "at.p=32").stderr


def test_renaming_columns_whose_roles_are_set_changes_nothing():
    runs = profile({"work": lambda p: 9000 / p, "exchange": lambda p: 0.01 * p})
    runs = pd.concat(runs.assign(n=n, time=runs["time"] * n**0.5) for n in (1, 100, 10_000))
    usual = train(runs, by="region").hotspots()
    renamed = runs.rename(columns={"p": "x", "region": "what"})
    table = train(renamed, by="what", regions=True, roles={"processors": "x"}).hotspots()
    pd.testing.assert_frame_equal(table.drop(columns="law"), usual.drop(columns="law"))


@pytest.mark.parametrize("name", ["inclusive_time", "time (inc)"])
def test_inclusive_times_are_ranked_but_not_added_up(name):
    runs = profile({"main": lambda p: 9000 / p, "main->solve": lambda p: 8000 / p})
    run = train(runs.rename(columns={"time": name}), by="region")
    table = run.hotspots(p=1000)
    assert list(table["predicted"]) == pytest.approx([9, 8], rel=0.03)
    assert not {"share", "total"} & {*table, *table.attrs}
    with pytest.raises(UserError, match="do not add up"):
        run.hotspots(depth=1)


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    """A study with `profile: mpi`. One rank waits for nobody."""
    p = np.repeat([1, 2, 4, 8, 16], 3)
    calls = {"MPI_Wait_time": np.where(p > 1, noisy(0.5 * p), np.nan), "MPI_Bcast_time": noisy(0.1 + 0 * p)}
    runs = pd.DataFrame({"processors": p, "comp_time": noisy(400 / p), **calls})
    runs["comm_time"] = runs[list(calls)].sum(axis=1)
    runs["time"] = runs["comp_time"] + runs["comm_time"]
    folder = tmp_path_factory.mktemp("profiled") / "run"
    train(runs, data={"inputs": ["processors"]}, out=folder)
    return Run.load(folder)


def test_kinds_of_mpi_call_are_regions_that_add_up_to_the_prediction(profiled):
    table, whole = profiled.hotspots(processors=64), profiled.predict(processors=64).iloc[0]
    assert list(table["region"]) == ["MPI_Wait", "computation", "MPI_Bcast"]
    assert list(table["share"]) == pytest.approx(np.array([32, 6.25, 0.1]) / 38.35, abs=0.05)
    assert table["law"][0].endswith(" processors")
    assert table["predicted"].sum() == pytest.approx(whole["predicted"])
    assert table["high"].max() <= 1.05 * whole["high"]
    assert table.attrs["total"] == pytest.approx(whole[["predicted", "low", "high"]].to_dict())


def test_a_call_that_a_run_never_made_takes_no_time(profiled):
    table = profiled.hotspots(processors=1).set_index("region")
    assert list(table.loc["MPI_Wait", ["predicted", "high", "share", "chance_top"]]) == [0, 0, 0, 0]
    assert table["share"]["computation"] > 0.99


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"p": [512, 1024]}, "at one point"),
        ({"p": 0}, "above 0"),
        ({"region": "main"}, "give match="),
        ({"match": "slove"}, "Did you mean 'solve'"),
        ({"depth": 0}, "depth is 0"),
        ({"fold": "file"}, "fold=function"),
    ],
)
def test_mistakes_are_named(run, settings, cause):
    with pytest.raises(UserError, match=cause):
        run.hotspots(**settings)


def test_a_run_without_regions_says_how_to_get_them():
    with pytest.raises(UserError, match="by=COLUMN"):
        train(pd.DataFrame({"p": P, "time": 100 / P}), method="log").hotspots()


def test_the_figures_show_the_shares(run):
    regions = Regions.of(run._application, {"p": 8192})
    with house_style():
        shares, trees = shares_with_scale(regions), call_trees(regions)
    assert "setup" in [text.get_text() for text in shares.legends[0].get_texts()]
    measured, predicted = ([box.get_width() for box in axes.patches] for axes in trees.axes)
    assert measured[:2] == pytest.approx([1, 2.705 / 57.7], abs=0.005)  # main, and setup with its callee
    assert predicted[:2] == pytest.approx([1, 673 / 730.6], abs=0.02)
