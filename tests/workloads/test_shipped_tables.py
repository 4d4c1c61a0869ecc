import pandas as pd
import pytest

from mlperf_predict import Predictor
from mlperf_predict.measure.study import read_workload
from mlperf_predict.resources import TABLES
from mlperf_predict.table.formulas import add_derived
from mlperf_predict.table.provenance import Provenance

PROBLEM = ["processors", "cpu_speed", "trials", "variates", "strikes"]
VARIABLES = ["two_way", "nodes", "ppn", "threads", "message_bytes"]


def shipped(name):
    return pd.read_csv(TABLES / f"{name}.csv"), Provenance.beside(TABLES / f"{name}.csv")


def fitted_bandwidths(table, method):
    model = Predictor(method=method, options={"terms": "network"} if method == "linear" else None)
    fitted = model.fit(table[VARIABLES], table["time"]).coefficients().set_index("name")["value"]
    return [fitted[f"{direction}: bandwidth"] for direction in ("one-way", "two-way")]


@pytest.mark.parametrize(
    ("name", "workload", "launcher", "kind"),
    [
        ("monte_carlo", "monte_carlo", "emulated", "emulated"),
        ("yavuz", "monte_carlo", "simgrid", "simulated"),
        ("datta", "pairwise", "emulated", "emulated"),
    ],
)
def test_a_table_says_how_it_was_made_and_holds_todays_formulas(name, workload, launcher, kind):
    table, provenance = shipped(name)
    assert provenance.kind == kind
    made_by = f"collect workload={workload} launcher={launcher}"
    assert ("monte_carlo_table.py" if name == "monte_carlo" else made_by) in provenance.command
    assert "/" not in provenance.command
    assert provenance.machine["cpu"]
    derived = read_workload(workload, launcher)["derived"]
    assert provenance.derived.items() >= derived.items()
    assert (
        add_derived(table.drop(columns=list(derived)), derived)[list(derived)] == table[list(derived)]
    ).all(axis=None)


@pytest.mark.parametrize(("name", "most_ranks", "bandwidths"), [("monte_carlo", 8, 3), ("yavuz", 256, 2)])
def test_monte_carlo_tables_are_as_large_as_the_papers(name, most_ranks, bandwidths):
    table, _ = shipped(name)
    assert len(table.drop_duplicates([*PROBLEM, "bandwidth"])) >= 300
    assert len(table.drop_duplicates(PROBLEM)) >= 220
    assert (table["processors"].min(), table["processors"].max()) == (2, most_ranks)
    assert table["bandwidth"].nunique() == bandwidths


def test_monte_carlos_speed_is_one_for_each_problem_and_has_a_default():
    table, provenance = shipped("monte_carlo")
    speeds = table.groupby(["processors", "trials", "variates", "strikes"])["cpu_speed"]
    assert set(speeds.nunique()) == {1}, "or one problem could be both trained on and tested"
    assert float(provenance.derived["cpu_speed"]) == pytest.approx(table["cpu_speed"].median(), abs=1)


def test_yavuz_covers_the_papers_clocks_and_two_decades_of_size():
    table, _ = shipped("yavuz")
    assert set(table["cpu_speed"]) == {143, 170, 300, 333}
    assert table["trials"].max() >= 100 * table["trials"].min()


def test_simgrid_gives_a_shipped_row_again(simgrid, collect):
    table, provenance = shipped("yavuz")
    row = table.loc[table["processors"].idxmax()]
    space = [f"space.{axis}=[{row[axis]}]" for axis in provenance.space]
    again = collect("workload=monte_carlo", "launcher=simgrid", "sample=1", *space).iloc[0]
    columns = ["cpu_speed", "bandwidth", "comp_time", "comm_time"]
    assert list(again[columns]) == pytest.approx(list(row[columns]), rel=1e-5)


def test_datta_varies_all_five_variables_over_the_papers_sizes():
    table, _ = shipped("datta")
    assert (table[VARIABLES].nunique() >= [2, 3, 3, 3, 20]).all()
    assert set(table["message_bytes"]) == {2**power for power in range(7, 27)}
    assert set(table.groupby(VARIABLES).size()) == {10}


@pytest.mark.parametrize("method", ["linear", "product"])
def test_the_bandwidth_fitted_to_datta_is_within_a_tenth_of_the_set_rate(method):
    table, provenance = shipped("datta")
    assert "launcher.link_mbit=200" in provenance.command
    assert fitted_bandwidths(table, method) == pytest.approx([200 / 8] * 2, rel=0.1)


def test_only_the_one_way_piecewise_bandwidth_is_high_because_short_messages_outrun_the_bucket():
    table, _ = shipped("datta")
    one_way, two_way = fitted_bandwidths(table, "piecewise")
    assert one_way == pytest.approx(1.16 * 200 / 8, rel=0.01)
    of_longer, _ = fitted_bandwidths(table[table["message_bytes"] > 4096], "piecewise")
    assert [two_way, of_longer] == pytest.approx([200 / 8] * 2, rel=0.1)
