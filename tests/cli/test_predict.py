from pathlib import Path

import pandas as pd
import pytest

from mlperf_predict.table.provenance import Provenance

POINT = "at.processors=4", "at.size=400", "at.solver=cg"


@pytest.fixture
def predict(cli, halves):
    return lambda *settings: cli("predict", "run=comp", *settings)


def test_a_file_of_points_comes_back_with_intervals_and_extrapolation_marked(predict):
    Path("new.csv").write_text("solver,size,processors\ncg,300,3\ngmres,400,64\ncg,1600,64\n")
    table = predict("data.path=new.csv").table
    assert ",".join(table) == "solver,size,processors,predicted,low,high,extrapolated"
    assert table["predicted"].tolist() == pytest.approx([3, 0.5, 4], rel=0.02)
    assert ((table["low"] < table["predicted"]) & (table["predicted"] < table["high"])).all()
    assert table["extrapolated"].tolist() == ["", "processors", "processors, size"]


def test_points_on_the_command_line_form_a_grid(predict):
    table = predict("at.processors=1,4", "at.size=[100,200]", "at.solver=cg").table
    assert table["predicted"].tolist() == pytest.approx([1, 4, 0.25, 1], rel=0.02)


def test_a_range_is_written_as_in_a_study(predict):
    table = predict(*POINT, "at.processors={from: 2, to: 8, factor: 2}").table
    assert table["predicted"].tolist() == pytest.approx([8, 4, 2], rel=0.02)


def test_a_count_of_zero_or_less_is_refused(predict):
    for count in 0, -4:
        assert f"processors is {count}, but" in predict(*POINT, f"at.processors={count}").error


@pytest.mark.parametrize("command", ["predict", "advise"])
def test_values_are_written_as_in_the_table(cli, command):
    slowness = {"1.1": 1, "1.10": 2, "[\u00e9] x": 3}
    rows = [
        f"{size}K,{label},{size * factor}" for size in (1, 4, 16, 64) for label, factor in slowness.items()
    ]
    Path("runs.csv").write_text("\n".join(["Bytes,lib.version,time", *rows]), encoding="utf-8")
    cli("train", "data.path=runs.csv", "method=log")
    for label, factor in slowness.items():
        table = cli(command, "at.bytes=32K", f"at.lib.version={label}").table
        assert table["predicted"].tolist() == pytest.approx([32 * factor], rel=1e-3)


def test_a_files_points_can_be_moved_along_an_input(predict):
    Path("new.csv").write_text(predict(*POINT).stdout)
    table = predict("data.path=new.csv", "at.processors=8,16").table
    assert table["predicted"].tolist() == pytest.approx([2, 1], rel=0.02)


def test_a_higher_level_widens_the_interval(predict):
    narrow, wide = (predict(*POINT, f"level={level}").table.iloc[0] for level in (0.5, 0.99))
    assert wide["low"] < narrow["low"] < narrow["high"] < wide["high"]


def test_computation_and_communication_add_up(cli, halves):
    total = cli("predict", halves, *POINT).table.iloc[0]
    parts = total[["predicted_comp_time", "predicted_comm_time", "predicted"]].tolist()
    assert parts == pytest.approx([4, 0.8, 4.8], rel=0.01)
    assert total["low"] < 4.8 < total["high"]
    assert "not the parts of one total" in cli("predict", "run=[comp,comp]", *POINT).error


def test_derived_inputs_are_filled_in(cli):
    sides = pd.Series([2, 4, 8, 16, 32, 64])
    pd.DataFrame({"side": sides, "cells": sides**2, "time": sides**2 / 4}).to_csv("grid.csv", index=False)
    Provenance(inputs=["side", "cells"], times=["time"], derived={"cells": "side ** 2"}).save_beside(
        Path("grid.csv")
    )
    cli("train", "data.path=grid.csv", "method=log")
    point = cli("predict", "at.side=10").table.iloc[0]
    assert (point["cells"], point["predicted"]) == (100, pytest.approx(25, rel=1e-3))
    moved = cli("predict", "data.path=grid.csv", "at.side=10").table
    assert moved["cells"].tolist() == [100] * 6
    assert moved["predicted"].tolist() == pytest.approx([25] * 6, rel=1e-3)


def test_bad_points_get_a_message(predict):
    assert "at.processors=... at.size=... at.solver=..." in predict().error
    assert "size: 100 to 800\n  solver: cg, gmres" in predict().error
    assert "'size'" in predict("at.processors=4", "at.solver=cg").error
    assert "'size'" in predict(*POINT, "at.sise=1").error
    assert "at.processors=" in predict("processors=4").error
    assert "'lu', which was never measured" in predict(*POINT, "at.solver=lu").error
    assert "has no value" in predict(*POINT, "at.size=").error
    assert "must be a number, not 'big'" in predict(*POINT, "at.size=big").error
    assert "between 0 and 1" in predict(*POINT, "level=90").error
    assert "gone.csv" in predict("data.path=gone.csv").error


def test_inputs_named_like_answers_keep_their_names(cli):
    rows = [(low, high, low * high) for low in (1, 2, 4) for high in (10, 20, 40)]
    pd.DataFrame(rows, columns=["low", "high", "time"]).to_csv("bounds.csv", index=False)
    cli("train", "data.path=bounds.csv", "method=log")
    first = cli("predict", "at.low=3", "at.high=30")
    assert first.stdout.startswith("low,high,predicted,predicted_low,predicted_high,extrapolated\n")
    assert first.table["predicted"][0] == pytest.approx(90)
    Path("again.csv").write_text(first.stdout)
    assert cli("predict", "data.path=again.csv").stdout == first.stdout


def test_an_endless_grid_is_refused_at_once(predict):
    endless = "{from: 1, to: 9000, step: 1}"
    assert "limit is" in predict(*POINT, f"at.processors={endless}", f"at.size={endless}").error
