import numpy as np
import pandas as pd
import pytest

from mlperf_predict.models.features import Features


def test_numbers_are_scaled_by_the_training_rows_and_categories_are_one_hot():
    table = pd.DataFrame({"link": pd.Categorical(["ib", "eth", "ib"]), "p": [1.0, 4.0, 16.0]})
    features = Features.fit(table[:2], log=False)
    assert features.sources == ["p", "link", "link"]
    assert features.transform(table).tolist() == [[0, 0, 1], [1, 1, 0], [5, 0, 1]]
    assert Features.fit(table[:2], log=True).transform(table)[:, 0] == pytest.approx([0, 1, 2])


@pytest.mark.parametrize("measured", [[1e-3, 1, 1e9], [0, 1, 1024], [-5, 0, 3], [-9, -2, -1]])
def test_logarithms_stay_finite_and_in_order_through_zero(measured):
    features = Features.fit(pd.DataFrame({"x": measured}), log=True)
    scaled = features.transform(pd.DataFrame({"x": [-1e300, -7, -1e-3, 0, 1e-3, 7, 1e300]}))[:, 0]
    assert np.isfinite(scaled).all()
    assert np.all(np.diff(scaled) > 0)


def test_a_zero_leaves_the_other_values_exactly_logarithmic():
    table = pd.DataFrame({"bytes": [0, 1, 2, 4, 8]})
    steps = np.diff(Features.fit(table, log=True).transform(table)[1:, 0])
    assert steps == pytest.approx(steps[0])
