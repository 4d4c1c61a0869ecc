"""Which columns become inputs."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mlperf_predict import UserError
from mlperf_predict.io.columns.kinds import RULES
from mlperf_predict.io.reading import ReadSettings, load_measurements
from mlperf_predict.table.roles import cores, guess_roles
from mlperf_predict.table.summary import describe


@pytest.fixture
def runs():
    frame = pd.DataFrame(product([1, 2, 4, 8], [1000, 3000, 9000], range(3)), columns=["np", "size", "rep"])
    noise = np.random.default_rng(0).lognormal(0, 0.02, len(frame))
    return frame.assign(time=(0.5 + frame["size"] / 1000 / frame["np"]) * noise)


RESULTS = {
    "speedup": "9.5 / time",
    "Parallel efficiency (%)": "950 / time / np",
    "GFLOPS": "size ** 3 / time",
    "time_sd": "time / 50",
    "setup_time": "0.1 + rep / 100",
    "wait_ms": "time * 31",
    "run_id": "5000 + rep * 7",
    "timestamp": "1.7e9 + rep",
    "trial": "rep + 1",
    "first_step_time": "time / 9",
}
SETTINGS = {
    "bandwidth": [100, 1000, 10000],
    "memory_bandwidth_gbs": [119.4, 204.8, 281.6],
    "flops_per_cycle": [8, 16, 32],
    "latency_us": [1.5, 5, 50],
    "time_steps": [10, 20, 50],
    "trials": [1000, 5000, 10000],
    "iterations": [3, 7, 12],
    "repeat": [100, 200, 500],
    "Thread(s)": [1, 2, 4],
}


@pytest.mark.parametrize("position", [0, 4])
def test_results_and_counters_are_left_out_wherever_they_stand(load, runs, position):
    for name, formula in RESULTS.items():
        runs.insert(position, name, runs.eval(formula, engine="python"))
    assert load(runs.to_csv()).inputs == ["np", "size"]


@pytest.mark.parametrize("formula", ["9.5 / time / np", "time * np", "time // 0.001"])
def test_a_column_that_follows_from_the_time_is_left_out_whatever_its_name(load, runs, formula):
    assert load(runs.assign(x=runs.eval(formula, engine="python")).to_csv()).inputs == ["np", "size"]


@pytest.mark.parametrize("position", [0, 3])
@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_is_an_input_though_named_like_a_result(load, runs, name, position):
    values = np.array(SETTINGS[name])[runs.pop("rep")]
    runs["time"] += 1 / values
    runs.insert(position, name, values)
    assert set(load(runs.to_csv(index=False)).inputs) == {"np", "size", name}


@pytest.mark.parametrize("formula", ["size / np", "size * np", "size ** 2", "size ** 3 // np"])
def test_what_was_computed_is_no_input_though_it_stands_before_the_time(load, runs, formula):
    runs.insert(2, "other", runs.eval(formula, engine="python"))
    assert load(runs.to_csv(index=False)).inputs == ["np", "size"]


@pytest.mark.parametrize("name", ["bandwidth", "latency", "iterations", "load", "t_end", "wait_s", "error"])
@pytest.mark.parametrize("count", [19, 20])
def test_a_sampled_input_is_asked_about_whatever_the_number_of_rows(follow, runs, name, count):
    runs.insert(2, name, 10 ** np.random.default_rng(1).uniform(1, 4, len(runs)))
    runs["time"] *= runs[name] ** 0.7
    text = runs.drop(columns="rep").sample(count, random_state=0).to_csv(index=False)
    assert list(follow(text)) == ["np", "size", name, "time"]


@pytest.mark.parametrize(
    ("name", "formula"), [("bandwidth", "size / time"), ("other", "time * 1.71 + 0.3"), ("mb", "size / 131")]
)
def test_what_may_be_a_result_is_asked_about_and_the_advice_leaves_it_out(follow, runs, name, formula):
    runs.insert(2, name, runs.eval(formula, engine="python"))
    assert list(follow(runs.to_csv(index=False))) == ["np", "size", "time"]


# For each rule, columns that it decides. `u` is a random number from 1 to 10.
DECIDED = [
    {"seed": "u * 1000 // 1", "stamp": "1.7e9 + u"},
    {"speedup": "9.5 / time", "io_time": "time / (1 + u)"},
    {"solver": "u > 5"},
    {"share": "size / np", "volume": "size ** 3"},
    {"density": "u", "mesh cells": "u * 1000 // 1"},
    {"foo": "2 ** (u // 1)", "bandwidth": "100 * (u // 1)"},
    {"bandwidth": "u * 97", "load": "u", "iterations": "u * 1000 // 1"},
]


@pytest.mark.parametrize("rule", range(len(RULES)))
def test_one_more_row_never_changes_what_a_rule_decides(rule):
    for seed, (name, formula) in enumerate(DECIDED[rule].items()):
        rng = np.random.default_rng(seed)
        runs = pd.DataFrame({"np": rng.choice([2, 4, 8, 16], 40), "size": rng.choice([300, 700, 900], 40)})
        runs = runs.assign(u=rng.uniform(1, 10, 40)).eval("time = size * u / np", engine="python")
        runs.insert(2, name, runs.eval(formula, engine="python"))
        for count in (5, 6, 19, 20, 40):
            try:
                found = load_measurements(ReadSettings(runs.drop(columns="u")[:count]))
                result = "input" if name in found.inputs else "left out"
                assert found.left_out.get(name, RULES[rule].reason) == RULES[rule].reason
            except UserError as error:
                result = "asked" if f"{name} may have been chosen" in str(error) else str(error)
            assert result == RULES[rule].result, (name, seed, count)


@pytest.mark.parametrize("name", ["density", "x1", "end_time"])
@pytest.mark.parametrize("count", [4, 20])
def test_a_parameter_is_kept_whatever_the_number_of_rows(load, runs, name, count):
    values = [100, 2000, 50000] * 12 if name == "end_time" else np.random.default_rng(1).uniform(1, 99, 36)
    runs.insert(2, name, values)
    assert name in load(runs.drop(columns="rep")[:count].to_csv(index=False)).inputs


def test_one_question_lists_every_unclear_column(load, follow, runs):
    point = np.random.default_rng(2).random(12).repeat(3)
    runs.insert(2, "final_res", (1 + point) * 1e-7)
    runs.insert(2, "its", (20 + 50 * point).round())
    runs.insert(2, "primes", runs["size"].map({1000: 169, 3000: 431, 9000: 1117}))
    with pytest.raises(UserError, match="primes, its, final_res may have been chosen"):
        load(runs.to_csv(index=False))
    assert list(follow(runs.to_csv(index=False))) == ["np", "size", "time"]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("comment", ["mesh A", "mesh B"] * 2),
        ("log", ["a1.log", "a2.log", "a3.log", "a4.log"]),
        ("id", [7, 8] * 2),
    ],
)
def test_runs_that_a_left_out_column_tells_apart_are_not_pooled(table, follow, name, cells):
    runs = pd.DataFrame({name: cells, "np": [1, 1, 2, 2], "time": [10.3, 81.2, 5.4, 42.7]})
    assert follow(runs.to_csv(index=False)) == runs.to_dict("list")
    assert list(table(runs.to_csv(index=False), exclude=[name])) == ["np", "time"]
    assert list(table(runs.assign(time=[10.3, 10.1, 5.4, 5.6]).to_csv(index=False))) == ["np", "time"]


def test_a_column_beside_a_target_without_a_plain_name_is_not_dropped_as_another_version(follow, runs):
    runs.insert(2, "load", np.random.default_rng(0).uniform(1, 9, len(runs)))
    text = runs.assign(y=runs.pop("time") * runs["load"]).to_csv(index=False)
    assert list(follow(text, target="y")) == ["np", "size", "load", "time"]


def test_the_docs_print_the_rules():
    rows = (f"| {number} | {rule.reason} | {rule.result} |" for number, rule in enumerate(RULES, start=1))
    assert "\n".join(rows) in (Path(__file__).parents[2] / "docs" / "formats.md").read_text()


def test_the_summary_says_what_was_left_out_why_and_how_to_change_it(load, runs):
    summary = "\n".join(describe(load(runs.to_csv(index=False))))
    assert "Inputs: np, size." in summary
    assert "Left out rep: a date, a counter" in summary
    assert "data.inputs" in summary


def test_the_user_has_the_last_word_except_that_the_time_is_no_input(load, runs):
    text = runs.to_csv(index=False)
    assert load(text, inputs=["NP", "rep"]).inputs == ["np", "rep"]
    assert load(text, exclude=["size"]).inputs == ["np"]
    with pytest.raises(UserError, match="is the time"):
        load(text, inputs=["time"])
    with pytest.raises(UserError, match="Did you mean 'size'"):
        load(text, exclude=["sizes"])


def test_roles_are_guessed_from_usual_names_and_can_be_set():
    columns = ["Number of Tasks", "nthreads", "msg_size", "x"]
    assert guess_roles(columns) == {
        "processors": columns[0],
        "threads": "nthreads",
        "message_bytes": "msg_size",
    }
    assert guess_roles(columns, {"processors": "x", "threads": None}) == {
        "processors": "x",
        "message_bytes": "msg_size",
    }
    with pytest.raises(UserError, match="Did you mean 'processors'"):
        guess_roles(columns, {"procesors": "x"})


@pytest.mark.parametrize(
    ("point", "expected"),
    [
        ({"nodes": 2, "ppn": 4, "threads": 3}, 24),
        ({"nodes": 2, "ranks": 8, "threads": 3}, 24),
        ({"cpus": 8, "threads": 2}, 8),
        ({"size": 5}, 1),
    ],
)
def test_cores_multiply_processes_by_threads(point, expected):
    assert cores(pd.DataFrame([point]), guess_roles(point)).tolist() == [expected]


@pytest.mark.parametrize(
    ("text", "inputs"),
    [
        ("n,np,time,found\n1000000,1,1.2,78498\n1000000,2,0.7,78498\n9000000,1,14.2,602489\n", ["n", "np"]),
        ("np,time,atoms\n1,10.1,23558\n2,10.9,47116\n4,12.1,94232\n", ["np", "atoms"]),
        ("np,time,link\n1,9,10 Gb/s\n2,5,10 Gb/s\n1,8,56 Gb/s\n2,4,56 Gb/s\n", ["np", "link"]),
    ],
)
def test_what_a_run_counted_is_no_input_but_its_size_and_its_network_are(load, text, inputs):
    assert load(text).inputs == inputs
