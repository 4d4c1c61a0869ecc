import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlperf_predict import train
from mlperf_predict.report.figures.accuracy import training_curves
from mlperf_predict.report.figures.chart import Chart, house_style, key, scale
from mlperf_predict.report.wording import path_endings
from mlperf_predict.table.provenance import Provenance


@pytest.fixture(autouse=True)
def _in_house_style():
    with house_style():
        yield


@pytest.fixture(scope="module")
def figures(tmp_path_factory):
    """Of a simulated program whose speed-up is the square root of its ranks."""
    ranks, path = 2 ** np.arange(1, 8), tmp_path_factory.mktemp("figures") / "runs.csv"
    pd.DataFrame({"np": ranks, "time": 1e3 / np.sqrt(ranks)}).to_csv(path, index=False)
    Provenance(kind="simulated", study={"units": {"np": "ranks"}}).save_beside(path)
    return train(path, method="log").figures(baselines=[])


def tick_labels(values):
    (axes,) = Chart("", "", 2).axes
    scale(axes, "x", "name", values)
    low, high = axes.get_xlim()
    assert low <= min(values) <= max(values) <= high
    labels = (label for label in axes.get_xticklabels() if low <= label.get_position()[0] <= high)
    return axes.get_xscale(), [label.get_text() for label in labels]


def test_a_scaling_curve_has_units_and_is_dashed_only_beyond_the_measurements(figures):
    (axes,) = figures["scaling-1"].axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("np (ranks)", "simulated time (s)")
    assert (axes.get_xscale(), axes.get_yscale()) == ("log", "log")
    drawn = {line.get_linestyle(): line.get_xdata()[np.isfinite(line.get_ydata())] for line in axes.lines}
    assert (drawn["-"].min(), drawn["-"].max(), drawn["--"].min(), drawn["--"].max()) == (2, 128, 1, 512)
    assert not any((drawn["--"] > 2) & (drawn["--"] < 128))


def test_speed_up_and_efficiency_are_against_the_fewest_processors(figures):
    gain, efficiency = figures["speed-up"].axes
    for axes, power, unit in (gain, 0.5, 1), (efficiency, -0.5, 100):
        (markers,) = (line for line in axes.lines if line.get_linestyle() == "None")
        assert markers.get_ydata() == pytest.approx(unit * (markers.get_xdata() / 2) ** power)
        assert len(markers.get_ydata()) == 7


def test_training_curves_show_damping_only_for_levenberg_marquardt(figures):
    assert "training" not in figures
    table = pd.DataFrame({"size": [1, 2, 4, 8, 16, 32]}).eval("time = size + 1")
    settings = {"method": "mlp", "split": {"test": 1}, "optimizer.iterations": 5}
    for optimizer, labels in ("lm", ["mean squared error", "damping"]), ("adam", ["mean squared error"]):
        figure = training_curves(train(table, optimizer=optimizer, **settings)._parts[0])
        assert [axes.get_ylabel() for axes in figure.axes] == labels


def test_an_axis_is_logarithmic_where_values_span_decades():
    assert tick_labels([10, 30])[0] == "linear"
    assert tick_labels([0.01, 1]) == ("log", ["0.01", "0.02", "0.05", "0.1", "0.2", "0.5", "1"])
    assert tick_labels([1e-7, 1e-3]) == ("log", ["1e−07", "1e−06", "1e−05", "0.0001", "0.001"])  # noqa: RUF001
    assert tick_labels([0, 1, 1e4]) == ("symlog", ["0", "1", "10", "100", "1000", "10000"])


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.floats(-1e12, 1e30).map(lambda value: round(value, 3)), min_size=1, max_size=4))
def test_any_values_lie_inside_an_axis_whose_ticks_all_differ(values):
    _, labels = tick_labels(values)
    assert len(set(labels)) == len(labels) >= 2


def test_a_legend_keeps_a_label_that_starts_with_an_underscore():
    figure = Chart("", "", 2)
    figure.keys = {"_cg": key(), "$5 or $6": key()}
    texts = figure.with_legend().legends[0].get_texts()
    assert [text.get_text() for text in texts] == ["_cg", "$5 or $6"]
    assert not texts[1].get_parse_math()


def test_runs_that_timed_out_are_drawn_at_their_limit():
    table = pd.DataFrame({"nodes": [1, 2, 4, 8, 16, 32], "time": [600, 500, 250, 125, 62, 31]})
    run = train(table.assign(status=["timeout", *["ok"] * 5]), method="log")
    figure = run.figures(baselines=[])["scaling-1"]
    assert figure.axes[0].lines[-1].get_xydata().tolist() == [[1, 600]]
    assert "stopped" in [text.get_text() for text in figure.legends[0].get_texts()]


def test_each_new_machine_gets_its_own_errors():
    """The second machine is as the first up to 8 nodes, and twice as slow beyond."""
    rows = [
        (host, n, 64 / n * (2 if host == "b" and n > 8 else 1)) for host in "ab" for n in 2 ** np.arange(8)
    ]
    run = train(pd.DataFrame(rows, columns=["site", "nodes", "time"]), method="log")
    (axes,) = run.figures(baselines=[], machine="site")["errors-on-new-machines"].axes
    assert axes.get_yticklabels()[1].get_text() == "b: 40%"


def test_call_paths_keep_the_end_that_tells_them_apart():
    paths = ["main", "main->a->send", "main->b->send", "main->b->solve"]
    assert path_endings(paths) == ["main", "a->send", "b->send", "solve"]
