"""`scaling`, and its agreement with `advise` and `predict`."""

import io
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from mlperf_predict import UserError, train

TIMES = {1: [990, 1000, 1020], 2: [510, 520, 521], 4: [270, 280, 300], 8: [181, 182.5, 183], 16: [90, 91, 95]}
TABLE = pd.DataFrame(
    [(n, 64 * n, 5000, t) for n in TIMES for t in TIMES[n]], columns=["nodes", "ranks", "atoms", "time"]
)


def fit(table, **settings):
    """No test here reads the scores, so one held-out configuration stands in for cross-validation."""
    return train(table, method="log", split={"test": 1}, **settings)


@pytest.fixture(scope="module")
def run():
    return fit(TABLE)


def test_a_reviewer_can_work_every_figure_out_again(run):
    found = run.scaling(nodes=[1, 2, 4, 8, 32]).set_index("nodes")
    assert found["measured"].tolist() == [1000, 520, 280, 182.5, pd.NA]
    times, nodes = (
        found["measured"].astype(float).fillna(found["predicted"]).to_numpy(float),
        found.index.to_numpy(float),
    )
    expected = {"speedup": 1000 / times, "efficiency": 1000 / times / nodes, "ideal_speedup": nodes}
    for name, values in (
        expected | {"node_hours": nodes * times / 3600, "core_hours": 64 * nodes * times / 3600}
    ).items():
        assert found[name].tolist() == pytest.approx(values), name
    assert found["extrapolated"].map(bool).tolist() == [False] * 4 + [True]


def test_three_commands_agree(run):
    nodes = [1, 2, 3, 4, 8, 16, 64]
    table, predicted = run.scaling(nodes=nodes, price=2), run.predict(nodes=nodes)
    advice = run.advise(nodes=nodes, price=2, deadline="1h")
    for other in predicted, advice.query("question == 'option'").reset_index(drop=True):
        shared = table.columns.intersection(other.columns)
        assert {"predicted", "low", "high", "extrapolated"} <= set(shared)
        pd.testing.assert_frame_equal(table[shared], other[shared].convert_dtypes(), check_dtype=False)
    # Eight nodes were measured at 68.5%, though the smooth law gives them over 70%.
    assert run.advise().set_index("question").loc["efficient", "nodes"] == 4


def test_renaming_a_column_whose_role_is_set_changes_nothing(run):
    names = {"nodes": "boxes", "ranks": "width"}
    renamed = fit(TABLE.rename(columns=names), roles={"nodes": "boxes", "processors": "width"})
    for ask in lambda each: each.scaling(price=1), lambda each: each.advise(deadline=400):
        pd.testing.assert_frame_equal(ask(run).rename(columns=names), ask(renamed))


def test_each_count_has_its_best_layout_and_each_machine_its_own_base():
    table = pd.DataFrame(
        [(m, n, k) for m in "ab" for n in (1, 2, 4) for k in (8, 16)], columns=["machine", "nodes", "ppn"]
    )
    table["time"] = table.eval("800 / nodes**0.9 / ppn**0.5") * table["machine"].map({"a": 1, "b": 2})
    found = fit(table).scaling(machine=["a", "b"])
    assert found[["machine", "nodes", "ppn"]].to_numpy().tolist() == [
        [m, n, 16] for m in "ab" for n in (1, 2, 4)
    ]
    assert found["efficiency"].tolist() == pytest.approx([1, 2**-0.1, 4**-0.1] * 2)


def test_weak_scaling_is_never_guessed():
    flat = fit(pd.DataFrame({"nodes": [1, 2, 4, 8, 16], "time": [100, 101, 104, 110, 125]}))
    assert flat.scaling()[["speedup", "efficiency"]].isna().all(axis=None)
    assert flat.advise()["efficiency"].isna().all()
    assert flat.scaling(scaling="weak").iloc[-1][["speedup", "efficiency"]].tolist() == pytest.approx(
        [12.8, 0.8]
    )
    assert flat.scaling(scaling="strong")["efficiency"].iloc[-1] == pytest.approx(0.05)


def test_a_rate_speeds_up_as_it_rises():
    table = pd.DataFrame({"gpus": [1, 2, 4, 8], "ns_per_day": [10, 19, 34, 56]})
    found = fit(table, target="ns_per_day").scaling()
    assert found["speedup"].tolist() == pytest.approx([1, 1.9, 3.4, 5.6])
    with pytest.raises(UserError, match=r"roles\.processors"):
        fit(table.rename(columns={"gpus": "x"}), target="ns_per_day").scaling()


def test_the_plots_line_has_no_notches_where_powers_of_two_are_faster(tmp_path):
    counts = np.repeat([1, 2, 3, 4, 6, 8, 12, 16], 2)
    times = 4000 / counts * np.where(counts & (counts - 1), 1.3, 1) * np.tile([0.99, 1.01], 8)
    run = fit(pd.DataFrame({"cores": counts, "time": times}))
    with mock.patch(
        "mlperf_predict.report.figures.chart.Chart.image", autospec=True, return_value=b""
    ) as image:
        run.scaling(cores=list(range(1, 17)), plot=str(tmp_path / "a.png"))
    predicted, line, _, measured = (each.get_xdata() for each in image.call_args[0][0].axes[0].lines)
    assert line.tolist() == [1, 2, 4, 8, 16]
    assert (set(measured), set(predicted)) == (set(counts), {*range(1, 17)} - set(counts))


def test_the_command_writes_each_format_and_the_plot(cli):
    TABLE.assign(case="a_b|50% <i>").to_csv("runs.csv", index=False)
    cli("train", "data.path=runs.csv", "method=log", "out=run")
    ask = ["scaling", "run=run", "at.nodes=1,8,128"]
    assert np.isnan(pd.read_csv(io.StringIO(cli(*ask).stdout))["measured"]).tolist() == [False, False, True]
    assert Path("run/scaling.png").read_bytes().startswith(b"\x89PNG")
    markdown, latex = (
        cli(*ask, "format=markdown", "plot=a.svg").stdout,
        cli(*ask, "format=latex", "plot=a.pdf").stdout,
    )
    assert "| 8 | 512 | 182.5 |" in markdown
    assert "| 68.5% |" in markdown
    assert r"`case = a_b\|50% <i>`" in markdown
    assert r"& 68.5\% &" in latex
    assert r"case = a\_b\textbar{}50\% \textless{}i\textgreater{}" in latex
    assert Path("a.pdf").read_bytes().startswith(b"%PDF")
    assert "efficiency" in Path("a.svg").read_text()
    assert "latex" in cli(*ask, "format=word").error
    assert "svg or png" in cli(*ask, "plot=a.doc").error
