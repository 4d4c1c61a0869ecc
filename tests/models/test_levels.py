"""Predictions from a history follow its present level, and its report says where that changed."""

import re

import numpy as np
import pandas as pd
import pytest

from mlperf_predict import train


def learn(table):
    """Scoring on one configuration spares the fits of a cross-validation."""
    return train(table, method="log", split={"test": 1})


def jobs(factors, seed=0):
    """Two programs take turns on four node counts. `factors` apply to the latest jobs of `wrf`."""
    rng, count = np.random.default_rng(seed), 96
    dates = pd.date_range("2026-01-01", periods=count, freq="13h").astype(str)
    table = pd.DataFrame(
        {"date": dates, "name": ["wrf", "cp2k"] * 48, "nodes": 2 ** (np.arange(count) // 2 % 4)}
    )
    table["time"] = 800 / table["nodes"] * rng.lognormal(0, 0.03, count)
    table.loc[table.index[::2][48 - len(factors) :], "time"] *= factors
    return table


@pytest.mark.parametrize(
    ("latest", "level"),
    [
        ([1.6] * 5, 1.6),
        ([1.6] * 2, 1.6),
        ([1.6, 1.6, 1, 1.6, 1.6], 1.6),
        ([1.6] * 24, 1.6),
        ([0.5] * 12, 0.5),
        ([0.5] * 3, 1),  # too few to trust with a job's time limit
        ([3], 1),
        ([2] * 4 + [1] * 12, 1),
    ],
)
def test_predictions_follow_the_present_level_of_each_program(latest, level):
    run = learn(jobs(latest))
    predicted = run.predict(name=["wrf", "cp2k"], nodes=4).set_index("name")["predicted"]
    assert predicted.to_dict() == pytest.approx({"wrf": 200 * level, "cp2k": 200}, rel=0.06)


@pytest.mark.parametrize(("latest", "level"), [([1.6] * 5, 1.6), ([1.6] * 2, 1.6), ([1], 1), ([3], 1)])
def test_twelve_jobs_show_a_late_slow_down(latest, level):
    run = learn(jobs(latest).query("name == 'wrf'").tail(12))
    assert run.predict(nodes=2)["predicted"].item() == pytest.approx(400 * level, rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_an_order_changes_nothing_without_a_shift(seed):
    table = jobs([1], seed)
    ordered, plain = (learn(each) for each in (table, table.drop(columns="date")))
    pd.testing.assert_frame_equal(ordered.predict(name="wrf", nodes=4), plain.predict(name="wrf", nodes=4))


def test_slow_spells_that_passed_stay_in_the_interval():
    run = learn(jobs(([2] * 3 + [1] * 9) * 4))
    assert run.predict(name="wrf", nodes=4)["high"].item() > 350


def test_the_latest_jobs_show_a_slow_down_by_timing_out():
    table = jobs([1.6] * 4).assign(status="COMPLETED")
    table.loc[table.index[::2][-4:], "status"] = "TIMEOUT"
    assert learn(table).predict(name="wrf", nodes=4)["predicted"].item() > 300


def test_the_report_lists_each_change(cli, tmp_path):
    table = jobs([1.5] * 20)
    table.to_csv("jobs.csv", index=False)
    cli("train", "data.path=jobs.csv", "method=log", "split.test=1", "out=run")
    assert cli("evaluate", "run=run", "baselines=[]").status == 0
    page = next(tmp_path.rglob("report.html")).read_text()
    [(date, change)] = re.findall(r">(2026-[\d :-]+)</td>\s*<td[^>]*>wrf</td>\s*<td[^>]*>([\d.]+)<", page)
    assert (date, float(change)) == (table["date"][56], pytest.approx(50, abs=5))
