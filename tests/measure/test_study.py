import itertools
import re

import pandas as pd
import pytest

from mlperf_predict import UserError
from mlperf_predict.measure.job import fill
from mlperf_predict.measure.schema import read_keys
from mlperf_predict.measure.study import Study


@pytest.fixture
def study_of(tmp_path):
    def parse(text):
        (tmp_path / "study.yaml").write_text(text)
        return Study.parse(read_keys(tmp_path / "study.yaml", "study"))

    return parse


@pytest.mark.parametrize(
    ("written", "values"),
    [
        ("[1e6, 2.5, on, 007, 1:30, true]", [1000000, 2.5, "on", "007", "1:30", "true"]),
        ("7", [7]),
        ("['3.1', '3.10', 2, 2]", ["3.1", "3.10", 2]),
        ("{from: 2, to: 9, step: 3}", [2, 5, 8]),
        ("{from: 0, to: 0.3, step: 0.1}", [0.0, 0.1, 0.2, 0.3]),
        ("{from: 0, to: 1, count: 3}", [0.0, 0.5, 1.0]),
        ("{from: 1, to: 100, factor: 4}", [1, 4, 16, 64]),
        ("{from: 1, to: 1e3, factor: 10}", [1, 10, 100, 1000]),
        ("{from: 10, to: 1e3, count: 5, scale: log}", [10, 32, 100, 316, 1000]),
    ],
)
def test_an_axis_has_the_values_and_the_spelling_that_were_meant(study_of, written, values):
    assert repr(study_of(f"command: a\nspace:\n  x: {written}").space["x"]) == repr(values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("command: a\nspace: {n: 1}\nrepetitons: 2", "Did you mean 'repetitions'"),
        ("command: a {sise}\nspace: {size: 1}", "Did you mean 'size'"),
        ("command: a\nspace: {n: {from: 1, to: 9, stpe: 2}}", "Did you mean 'step'"),
        ("command: a\nspace: {n: 1}\nprobes: {p: {comand: b}}", "Did you mean 'command'"),
        ("command: a\nspace: {n: 1}\ntime: wal", "Did you mean 'wall'"),
        ("command: a\nspace: {n: 1, n: 2}", "line 2: 'n' is given twice"),
        ("command: {python} a.py\nspace: {n: 1}", "needs quotes"),
        ("command: a > log\nspace: {n: 1}", "never go through a shell"),
        ("command: mpirun a\nspace: {processors: 2}", "once on every rank"),
        ("command: a\nspace: {time: 1}", "Rename"),
        ("command: a\nspace: {n: []}", "no values"),
        ("command: a\nspace: {n: {from: 0, to: 8, factor: 2}}", "above zero"),
        ("command: a\nspace: {n: 1}\nrepetitions: 0", "`repetitions`. Expected `int` >= 1"),
        ("command: a\nspace: {n: 1}\ntimeout: soon", "bad value for `timeout`"),
        ("command: a\nspace: {n: 1}\nconstraints: n > 1", "No point meets"),
        ("command: a\nspace: {processors: 1.5}", "whole number"),
        ("command: a\nspace: {size: 1}\nunits: {sise: MB}", "Did you mean 'size'"),
        ("command: a\nspace: {n: 1}\nrepetitions: 1e9", "<= 10000"),
        ("command: a\nspace: {n: 1}\nprofile: mip", "no profile 'mip'"),
        ("command: a\nspace: {mpi_calls: 1}\nprofile: mpi", "Rename"),
        ("command: a\nspace: {n: 1}\nderived: {comp_time: time - 1}", "under `results`"),
        ("command: a\nspace: {n: 1}\ntime: t (.+)\nresults: {a_time: tiem / 2}", "Did you mean 'time'"),
        ("command: a\nspace: {n: 1}\ntime: (?P<a>.) (?P<b>.)", "Name one `time`"),
        ("command: a\nspace: {n: 1}\nbefore: b {m}", "neither an axis"),
        ("command: a\nspace: {n: 1}\noutput: ../log", "run's own folder"),
        ("command: a\nspace: {n: 1}\ntemplates: {in: absent}", "Cannot read the template"),
        ("command: a\nspace: {n: 1}\nlinks: [case]\noutput: case/log", "would share"),
        ("command: a\nspace: [n]", "Name its axes"),
        ("space: {n: 1}", "missing required field `command`"),
        ("command: a", "no space"),
        ("", "not a study"),
    ],
)
def test_a_mistake_in_a_study_is_named(study_of, text, message):
    with pytest.raises(UserError, match=re.escape(message)):
        (study := study_of(text)).complete(study.points())


def test_the_grid_is_the_product_within_the_constraints(study_of):
    study = study_of(
        "command: a\nspace: {p: [1, 2, 4, 8], t: [1, 2, 4]}\n"
        "derived: {cores: p * t, share: 1 / (p - 1)}\nconstraints: [cores <= 8, p > 1]"
    )
    expected = [(p, t, p * t) for p, t in itertools.product([2, 4, 8], [1, 2, 4]) if p * t <= 8]
    assert [(point["p"], point["t"], point["cores"]) for point in study.complete(study.points())] == expected


def test_a_sobol_sample_is_balanced_repeatable_and_holds_any_smaller_one(study_of):
    text = "command: a\nspace: {x: {from: 0, to: 15, step: 1}, y: {from: 1, to: 1e6, scale: log}}\n"
    points = study_of(text + "sample: 16").points()
    assert sorted(points["x"]) == list(range(16))
    assert points.equals(study_of(text + "sample: 40").points().head(16))
    assert not points.equals(study_of(text + "sample: 16\nseed: 1").points())
    assert study_of(text + "sample: 30\nconstraints: x < 2").points()["x"].tolist().count(2) == 0


def test_a_sample_larger_than_the_grid_is_the_grid(study_of):
    assert sorted(study_of("command: a\nspace: {n: [1, 2, 3]}\nsample: 9").points()["n"]) == [1, 2, 3]


def test_given_points_may_leave_the_grid_but_not_the_constraints(study_of):
    study = study_of("command: a\nspace: {n: [1, 2], mode: fast}\nconstraints: n < 9")
    points = study.complete(pd.DataFrame({"n": [4.0, 4.0], "cost": [1, 2]}))
    assert repr(points) == repr([{"n": 4, "mode": "fast"}])
    with pytest.raises(UserError, match="n=9"):
        study.complete(pd.DataFrame({"n": [9]}))


def test_short_forms_are_read_as_they_were_meant(study_of):
    study = study_of(
        "command: [a, {n}]\nspace: {n: [1, 2]}\nenvironment: {T: {n}}\ntime: took (.+)\n"
        "probes: {speed: {command: b, per: n}}"
    )
    assert (study.command, study.environment, study.inputs) == (["a", "{n}"], {"T": "{n}"}, ["speed"])


def test_only_known_names_in_braces_are_filled():
    assert fill('{"a": {"b": {n}}} {{n}} ${HOME} ${n} {print $1}', {"n": "{n}!"}) == (
        '{"a": {"b": {n}!}} {n} ${HOME} ${n}! {print $1}'
    )
