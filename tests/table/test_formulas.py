import math

import numpy as np
import pandas as pd
import pytest

from mlperf_predict import UserError
from mlperf_predict.table.formulas import Formula, add_derived, satisfies


@pytest.mark.parametrize(
    ("text", "by_python"),
    [
        ("2 * n**3 / p - -1", lambda n, p: 2 * n**3 / p + 1),
        ("n // p + n % p", lambda n, p: n // p + n % p),
        ("ceil(n / p) * log2(p)", lambda n, p: math.ceil(n / p) * math.log2(p)),
        ("max(n, 10 * p, 50) - min(n, p)", lambda n, p: max(n, 10 * p, 50) - min(n, p)),
        ("n / (p - 1) if p > 1 else 0", lambda n, p: n / (p - 1) if p > 1 else 0),
        ("2 <= p < 6 and not n > 50 or p in (1, 7)", lambda n, p: (2 <= p < 6 and n <= 50) or p in (1, 7)),
        ("(p > 2) + (n > 9) - (p not in [3])", lambda n, p: (p > 2) + (n > 9) - (p != 3)),
    ],
)
def test_a_formula_agrees_with_python_on_scalars_and_on_arrays(text, by_python):
    rng = np.random.default_rng(0)
    n, p = rng.integers(1, 100, 50).tolist(), rng.integers(1, 9, 50).tolist()
    expected = list(map(by_python, n, p))
    assert Formula(text).evaluate({"n": n, "p": p}).tolist() == pytest.approx(expected)
    assert Formula(text).evaluate({"n": n[0], "p": p[0]}) == pytest.approx(expected[0])


def test_whole_results_are_integers_and_large_ones_do_not_wrap_around():
    assert repr(Formula("n / 2").evaluate({"n": 8})) == "4"
    assert Formula("n**3").evaluate({"n": np.array([10**7])})[0] == pytest.approx(1e21)


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os')",
        "n.real",
        "n[0]",
        "lambda: 1",
        "n ^ 2",
        "n +",
        "",
        "log(n, 2)",
        "9**9**9",
        "'a' * 9",
    ],
)
def test_anything_but_finite_arithmetic_is_refused(text):
    with pytest.raises(UserError, match="formula"):
        Formula(text).evaluate({"n": 2})


def test_a_mistyped_input_names_the_nearest():
    with pytest.raises(UserError, match="Did you mean 'size'"):
        Formula("sise * 2").evaluate({"size": 1})


def test_derived_inputs_may_use_one_another_but_not_in_a_circle():
    frame = add_derived(pd.DataFrame({"n": [2, 3]}), {"b": "a + 1", "a": "n**2", "c": 7})
    assert frame.to_dict("list") == {"n": [2, 3], "b": [5, 10], "a": [4, 9], "c": [7, 7]}
    with pytest.raises(UserError, match="circle"):
        add_derived(frame, {"x": "y", "y": "x"})


def test_constraints_compare_text_and_must_be_true_or_false():
    frame = pd.DataFrame({"solver": ["cg", "lu", "lu"], "n": [9, 9, 1]})
    assert satisfies(frame, ["solver == 'cg' or n < 5", "n > 0"]).tolist() == [True, False, True]
    with pytest.raises(UserError, match="true or false"):
        satisfies(frame, ["n * 2"])
