import doctest
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mlperf_predict import Predictor, UserError
from mlperf_predict.models import predictor

TABLE = pd.DataFrame(product([1, 2, 4, 8], [100, 200, 400], ["cg", "lu"]), columns=["p", "n", "solver"])
TIMES = 1e-3 * TABLE.n**2 / TABLE.p * np.where(TABLE.solver == "lu", 3, 1)
POINT = {"p": 16, "n": 1000, "solver": "lu"}


@pytest.fixture(scope="module")
def model():
    return Predictor("log").fit(TABLE, TIMES)


def test_the_example_in_the_docstring_runs():
    assert tuple(doctest.testmod(predictor)) == (0, 2)


def test_log_recovers_a_planted_power_law(model):
    found = model.coefficients().set_index("name")["value"].to_dict()
    assert found == pytest.approx({"scale": 1e-3, "p": -1, "n": 2, "solver = lu": 3})


def test_linear_recovers_a_planted_plane():
    model = Predictor("linear").fit(TABLE, 5 + 2 * TABLE.p + 0.1 * TABLE.n + 7 * (TABLE.solver == "lu"))
    found = model.coefficients().set_index("name")["value"].to_dict()
    assert found == pytest.approx({"intercept": 5, "p": 2, "n": 0.1, "solver = lu": 7})
    assert model.predict(POINT) == pytest.approx([144])


@pytest.mark.parametrize(
    "points",
    [
        POINT,
        [POINT],
        {"solver": ["lu"], "n": [1000], "p": 16},
        pd.Series(POINT),
        pd.DataFrame([POINT | {"comment": None}], index=["a"]).iloc[:, ::-1],
        pd.DataFrame([POINT]).astype({"p": "Int64", "n": str, "solver": "category"}),
        pd.DataFrame([POINT]).to_records(index=False),
        [16, 1000, "lu"],
        [[16, 1000, "lu"]],
        np.array([[16, 1000, "lu"]]),
    ],
)
def test_points_come_in_any_usual_form(model, points):
    assert model.predict(points) == pytest.approx([187.5])


@pytest.mark.parametrize("table", [TABLE.to_numpy(), TABLE.to_numpy().astype(str), TABLE.to_numpy().tolist()])
def test_a_model_trained_on_an_array_goes_by_position(table):
    model = Predictor("log").fit(table, TIMES.to_frame())
    assert model.predict([[16, 1000, "lu"]]) == pytest.approx([187.5])
    assert model.predict(POINT) == pytest.approx([187.5])


def test_flags_and_numbered_categories_survive_a_trip_through_text():
    table = TABLE.assign(solver=TABLE.solver == "lu", n=TABLE.n.astype("category"))
    model = Predictor("log").fit(table, TIMES)
    points = {"p": 1, "n": ["100", 100.0, "100.0"], "solver": ["true", True, "False"]}
    assert model.predict(points) == pytest.approx([30, 30, 10])


def test_repeated_rows_count_once_by_their_median():
    model = Predictor("log").fit([1, 1, 1, 2, 4], [8, 800, 7, 4, 2])
    assert model.predict([8, 16]) == pytest.approx([1, 0.5])


def test_extrapolated_names_the_inputs_outside_the_measured_range():
    model = Predictor("log").fit(TABLE.assign(clock=2.4), TIMES)
    points = {"p": [8, 9, 3], "n": [100, 99, 150], "solver": "cg", "clock": [2.4, 2.4, 3]}
    assert model.extrapolated(points) == [[], ["p", "n"], ["clock"]]


def test_derived_and_constant_inputs_are_filled_in_also_after_saving(tmp_path):
    derived = {"work": "cells * steps / p", "cells": "n ** 2", "unused": "2 * something_else"}
    table = TABLE.assign(steps=5, work=5 * TABLE.n**2 / TABLE.p)
    Predictor("log", derived=derived).fit(table, TIMES).save(tmp_path / "model")
    model = Predictor.load(tmp_path / "model")
    points = pd.DataFrame([POINT, POINT | {"work": 1}], index=[0, 0])
    assert model.complete(points).to_dict("records") == [POINT | {"steps": 5, "work": w} for w in (312500, 1)]
    assert points.work.isna().tolist() == [True, False]
    assert model.predict(POINT) == pytest.approx([187.5])
    with pytest.raises(UserError, match=r"lack the input 'n'\. Give a value for each of: p, n, solver\."):
        model.predict({"p": 1, "solver": "cg"})


@pytest.mark.parametrize(
    ("table", "times", "message"),
    [
        (TABLE[:0], [], "no rows"),
        ({"p": [1, 2]}, [2, 1], "needs 3 different configurations"),
        ({"p": [1]}, [2], "the table has 1"),
        (TABLE, TIMES[1:], "one time for each row"),
        (TABLE, None, "one time for each row"),
        (TABLE[:3], [1, [2, 3], 4], "'time' holds lists"),
        (TABLE, TIMES.mask(TABLE.index == 4, 0), "positive, but row 5 has 0"),
        (TABLE, TIMES.mask(TABLE.index == 4), "'time' is empty .* row 5"),
        (TABLE, ["slow"] * 24, "'time' needs finite numbers"),
        (TABLE.replace(400, np.nan), TIMES, "'n' is empty .* row 5"),
        (TABLE.replace(400, np.inf), TIMES, "'n' needs finite numbers"),
        (TABLE.replace("lu", None), TIMES, "'solver' is empty"),
        (TABLE.replace(400, "n/a"), TIMES, "'n' mixes numbers with text"),
        (TABLE.assign(day=pd.Timestamp(0)), TIMES, "'day' holds datetime"),
        (TABLE.set_axis(["p", "p", "solver"], axis=1), TIMES, "Two different columns are called 'p'"),
        ({"id": [f"run {i}" for i in range(1001)]}, np.ones(1001), "1,001 different labels"),
        ({"p": [1, 2, 3], "n": [1, 2]}, [1, 2, 3], "no table"),
        ("runs.csv", TIMES, "no table"),
    ],
)
def test_bad_training_data_is_refused_and_the_earlier_fit_is_kept(table, times, message):
    model = Predictor("log").fit(TABLE, TIMES)
    with pytest.raises(UserError, match=message):
        model.fit(table, times)
    assert model.predict(POINT) == pytest.approx([187.5])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "lineer"}, "Did you mean 'linear'"),
        ({"method": "mlp", "options": {"hiden": 3}}, "Did you mean 'hidden'"),
        ({"device": "gpu"}, "Unknown device"),
        ({"seed": -1}, "whole number"),
        ({"roles": ["p"]}, "Give a dict"),
        ({"roles": {"nodes": "hosts"}}, "no input"),
        ({"derived": {"n": "p +"}}, "Cannot read the formula"),
        ({"options": {"terms": "netwrk"}}, "Did you mean 'network'"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        Predictor("log").set_params(**settings).fit(TABLE, TIMES)


@pytest.mark.parametrize("marks", [[0, 1], np.arange(24), np.ones(24, dtype=bool)])
def test_validation_must_mark_some_of_the_rows(marks):
    with pytest.raises(UserError, match="validation"):
        Predictor("log").fit(TABLE, TIMES, validation=marks)


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (POINT | {"solver": "luu"}, "never saw solver = 'luu'.*Did you mean 'lu'"),
        ({"P": 1, "n": 1, "solver": "cg"}, "lack the input 'p'.*does not use: P"),
        (POINT | {"p": "many"}, "'p' needs finite numbers, but row 1 has 'many'"),
        (POINT | {"p": None}, "'p' is empty"),
        (np.ones((2, 2)), "2 columns, but the model has 3 inputs"),
    ],
)
def test_bad_points_are_refused(model, points, message):
    with pytest.raises(UserError, match=message):
        model.predict(points)


@pytest.mark.parametrize("level", [0, 1, 90, float("nan"), "0.9"])
def test_a_level_is_a_probability(model, level):
    with pytest.raises(UserError, match="between 0 and 1"):
        model.predict_interval(POINT, level)


@pytest.mark.parametrize("action", ["predict", "predict_interval", "extrapolated", "complete", "save"])
def test_an_unfitted_model_says_so(action):
    with pytest.raises(NotFittedError, match="Call fit"):
        getattr(Predictor(), action)(POINT)


def test_it_works_inside_scikit_learn():
    folds = KFold(3, shuffle=True, random_state=0)
    assert cross_val_score(Predictor("log"), TABLE, TIMES, cv=folds) == pytest.approx(1)
    search = GridSearchCV(Predictor(), {"method": ["linear", "log"]}, cv=folds).fit(TABLE, TIMES)
    assert search.best_params_ == {"method": "log"}
    numbers, times = TABLE[["p", "n"]], np.exp(TABLE.p - TABLE.n / 100)
    pipeline = make_pipeline(StandardScaler(), Predictor("log")).fit(numbers, times)
    assert pipeline.predict(numbers) == pytest.approx(times.to_numpy())


def test_a_column_that_stands_twice_counts_once(model):
    twice = Predictor("log").fit(TABLE[["p", "n", "solver", "p"]], TIMES)
    assert twice.predict(POINT) == pytest.approx(model.predict(POINT))
