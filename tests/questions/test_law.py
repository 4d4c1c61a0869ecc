"""The short law of a table, and the three ways to write it."""

import itertools

import numpy as np
import pandas as pd
import pytest

from mlperf_predict.models.laws.law import Factor, Law
from mlperf_predict.models.laws.search import fit_law
from mlperf_predict.report.law_notation import as_latex, as_python, as_text, coefficient_table


def grid(**axes):
    return pd.DataFrame(itertools.product(*axes.values()), columns=list(axes))


def noisy(times, seed):
    return np.asarray(times) * np.random.default_rng(seed).lognormal(0, 0.02, len(times))


def called(law, points):
    scope = {}
    exec(as_python(law), scope)
    return [scope["run_time"](*point) for point in points]


SIZES_AND_COUNTS = grid(n=100 * 2 ** np.arange(6), p=2 ** np.arange(9))
PLANTED = {
    "amdahl": (grid(p=2 ** np.arange(9)), {(): 2, (Factor("p", -1),): 100}),
    "alpha-beta": (grid(m=2 ** np.arange(24)), {(): 2e-6, (Factor("m", 1),): 1e-9}),
    "1 + n^2/p + log p": (
        SIZES_AND_COUNTS,
        {(): 0.2, (Factor("n", 2), Factor("p", -1)): 3.1e-6, (Factor("p", 0, logs=1),): 0.05},
    ),
    "n^2/p + n sqrt(p)": (
        SIZES_AND_COUNTS,
        {(Factor("n", 2), Factor("p", -1)): 1e-4, (Factor("n", 1), Factor("p", 0.5)): 1e-3},
    ),
    "n log n": (grid(n=2 ** np.arange(8, 21)), {(Factor("n", 1, logs=1),): 1e-7}),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_law_comes_back_from_noisy_times(name, seed):
    inputs, planted = PLANTED[name]
    times = Law(tuple(planted), tuple(planted.values())).predict(inputs)
    law = fit_law(inputs, noisy(times, seed))
    assert dict(zip(law.terms, law.coefficients, strict=True)) == pytest.approx(planted, rel=0.1)


def test_an_outlier_and_idle_inputs_leave_no_trace():
    rng = np.random.default_rng(0)
    inputs = pd.DataFrame(2.0 ** rng.integers(0, 9, (120, 12)), columns=list("abcdefghijnp"))
    times = noisy(5 + inputs.n**2 / inputs.p, 0)
    times[7] /= 10
    assert fit_law(inputs, times).terms == ((), (Factor("n", 2), Factor("p", -1)))


def test_zero_is_an_ordinary_value():
    inputs = grid(m=[0, *4 ** np.arange(12)])
    law = fit_law(inputs, 2e-6 + inputs.m.to_numpy() * 1e-9)
    assert as_text(law) == "t = 2e-06 + 1e-09 (m + 1)"


def test_a_small_constant_is_found_where_the_logarithm_is_zero():
    inputs = grid(p=2 ** np.arange(8))
    assert as_text(fit_law(inputs, 0.02 + 2 * np.log2(inputs.p))) == "t = 0.02 + 2 log2(p)"


@pytest.mark.filterwarnings("error")
def test_exact_counts_beside_idle_inputs_overflow_nothing():
    inputs = grid(p=[2, 3, 4], strikes=[4000, 8000], trials=[1000, 2000, 4000])
    roots = np.sqrt(132 * inputs.p - 60)
    assert fit_law(inputs, roots, noise=1e-4).predict(inputs) == pytest.approx(list(roots), rel=0.01)


def test_a_table_without_inputs_has_a_constant():
    assert as_text(fit_law(pd.DataFrame({"p": [4]}), [7.0])) == "t = 7"


def test_each_case_gets_its_coefficients_and_an_idle_category_none():
    inputs = grid(p=2 ** np.arange(7), solver=["cg", "it's"], colour=["red", "blue"])
    times = np.where(inputs.solver == "cg", 1 + 100 / inputs.p, 4 + 30 / inputs.p)
    law = fit_law(inputs, noisy(times, 0))
    assert as_text(law) == "t = a + b / p"
    table = coefficient_table(law).set_index("solver")
    assert table.to_numpy() == pytest.approx(np.array([[1, 100], [4, 30]]), rel=0.05)
    assert called(law, [(10, "it's")]) == pytest.approx([7], rel=0.03)


def test_the_three_notations_say_the_same():
    terms = ((), (Factor("n", 1.5), Factor("p", -1)), (Factor("p", 0, logs=2, shift=1),))
    law = Law(terms, (0.8, 3.1e-6, 0.02))
    assert as_text(law) == "t = 0.8 + 3.1e-06 n^(3/2) / p + 0.02 log2(p + 1)^2"
    assert as_latex(law) == r"t = 0.8 + \frac{3.1 \cdot 10^{-6}\,n^{3/2}}{p} + 0.02\,\log_2(p + 1)^{2}"
    assert called(law, [(1e4, 7)]) == pytest.approx([0.8 + 3.1 / 7 + 0.18])


def test_an_input_called_t_is_not_taken_for_the_time():
    assert as_text(Law(((Factor("t", -1),),), (3.0,))) == "time = 3 / t"


def test_odd_column_names_stay_names():
    names = ["lambda", "log2", "2 x", "2-x", "a); exit(", "größe", r"\input{x}_$"]
    law = Law(tuple((Factor(name, 1, logs=1),) for name in names), (1.0,) * len(names))
    assert called(law, [[4] * len(names)]) == [8 * len(names)]
    assert r"\text{\textbackslash{}input\{x\}\_\$}" in as_latex(law)


def test_the_law_extrapolates_on_relearn(shared):
    task = shared / "benchmarks/tasks/relearn.extrapolate-processes"
    train, test = pd.read_csv(task / "train.csv"), pd.read_csv(task / "test.csv")
    law = fit_law(train.drop(columns="time"), train["time"])
    assert 100 * np.abs(np.log(law.predict(test) / test["time"])).mean() < 10
