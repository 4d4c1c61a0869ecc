import numpy as np
import pytest

from mlperf_predict.table.logarithm import log_scale


def test_positive_values_get_their_logarithm_far_beyond_the_measured_ones():
    values = [1e-3, 2, 1e12]
    assert log_scale(values, measured=[1, 8]) == pytest.approx(np.log(values))


def test_a_measured_zero_lies_one_below_the_smallest_positive_value():
    assert log_scale([0, 1024, 4096]) == pytest.approx([np.log(1024) - 1, np.log(1024), np.log(4096)])


@pytest.mark.parametrize("measured", [[1, 8], [0, 8], [-3, 8], [0]])
def test_every_number_has_a_finite_image_and_order_is_kept(measured):
    images = log_scale([-1e300, -5, -1e-3, 0, 1e-3, 5, 1e300], measured)
    assert np.isfinite(images).all()
    assert (np.diff(images) > 0).all()
