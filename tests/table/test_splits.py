import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlperf_predict.errors import UserError
from mlperf_predict.table.splits import SplitSettings, split, split_at_scale


def numbered(count):
    return pd.DataFrame({"n": range(count)})


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.integers(4, 200), st.integers(0, 99))
def test_each_fold_parts_the_table_and_a_fifth_at_least_is_tested(count, seed):
    folds = split(numbered(count), SplitSettings(validation=0.1), seed)
    for fold in folds:
        assert sorted([*fold.train, *fold.validation, *fold.test]) == list(range(count))
    tested = np.concatenate([fold.test for fold in folds])
    assert len(set(tested)) == len(tested) >= (0.2 * count if count >= 25 else count)


def test_counts_can_be_fixed():
    (fold,) = split(numbered(400), SplitSettings(train=220, test=53, validation=27), seed=0)
    assert (len(fold.train), len(fold.test), len(fold.validation)) == (220, 53, 27)
    assert len({*fold.train, *fold.test, *fold.validation}) == 300


def test_the_seed_decides_the_split():
    first, again, other = (
        split(numbered(50), SplitSettings(validation=0.1), seed)[0].test.tolist() for seed in (0, 0, 1)
    )
    assert first == again != other


@pytest.mark.parametrize("count", [10, 40])
@pytest.mark.parametrize("seed", range(10))
def test_a_rare_category_is_never_tested_unseen(count, seed):
    inputs = numbered(count).assign(machine=["lone", "pair", "pair"] + ["usual"] * (count - 3))
    for fold in split(inputs, SplitSettings(validation=0.1), seed):
        assert set(inputs["machine"][fold.test]) <= set(inputs["machine"][fold.train])
        assert len(fold.test) > 0


@pytest.mark.parametrize(
    "sizes",
    [{"test": 0}, {"test": 2.5}, {"validation": -1}, {"train": 30}, {"folds": 1}, {"folds": 3, "test": 5}],
)
def test_impossible_sizes_are_refused(sizes):
    with pytest.raises(UserError, match=r"split\."):
        split(numbered(30), SplitSettings(**{"validation": 0.1} | sizes), seed=0)


def test_scale_out_tests_the_large_end_only():
    inputs = pd.DataFrame({"p": [16, 1, 2, 4, 8] * 2})
    assert split_at_scale(inputs, "p").test.tolist() == [0, 5]
    assert split_at_scale(inputs[inputs["p"] < 4], "p") is None
