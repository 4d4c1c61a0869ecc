"""Coverage on planted laws, whose noise is known."""

import numpy as np
import pytest
from scipy.stats import norm

from mlperf_predict import Predictor
from mlperf_predict.models.intervals import Calibration
from mlperf_predict.models.method import Estimate, Training
from mlperf_predict.models.published.baselines import PowerLaw

SIGMA = 0.1


def measure(rng, processors):
    return 100 / processors * rng.lognormal(0, SIGMA, len(processors))


def coverage(rng, configurations, repetitions, level):
    """The chance that a new run falls inside, from the normal distribution itself."""
    processors = np.repeat(2 ** rng.uniform(0, 8, configurations), repetitions)
    model = Predictor("log").fit(processors, measure(rng, processors))
    new = 2 ** rng.uniform(0, 8, 200)
    low, high = norm.cdf(np.log(np.array(model.predict_interval(new, level)) * new / 100) / SIGMA)
    return np.mean(high - low)


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_coverage_matches_the_level_on_a_large_table(level):
    three_standard_errors = 3 * (level * (1 - level) / 2000) ** 0.5
    assert coverage(np.random.default_rng(0), 20_000, 1, level) == pytest.approx(
        level, abs=three_standard_errors
    )


@pytest.mark.parametrize("repetitions", [2, 3, 20])
def test_with_repetitions_the_interval_bounds_a_single_run(repetitions):
    assert 0.87 < coverage(np.random.default_rng(0), 500, repetitions, 0.9) < 0.94


def test_five_points_still_cover_on_average():
    rng = np.random.default_rng(0)
    assert 0.85 < np.mean([coverage(rng, 5, 1, 0.9) for _ in range(100)]) < 0.99


def test_a_gap_in_the_measurements_widens_the_interval():
    processors = np.array([1, 2, 3, 4, 256, 384, 512])
    model = Predictor("log").fit(processors, measure(np.random.default_rng(0), processors))
    low, high = model.predict_interval([4, 32, 256])
    assert np.argmax(high / low) == 1


def test_a_method_that_holds_out_rows_itself_is_not_refitted():
    class OffByKnownAmounts(PowerLaw):
        def held_out(self):
            return Estimate(log_time=np.arange(1, 10) * (-1.0) ** np.arange(9), spread=np.full(9, 2.0))

    method = OffByKnownAmounts(None, None, 0, 0, None)
    calibration = Calibration.fit(method, Training(inputs=None, times=np.ones(9)), np.zeros(9))
    # The 8th of 9 errors bounds a tenth one with probability 8 / 10.
    assert calibration.half_width(np.array([2.0, 4.0]), 0.8) == pytest.approx([8, 16])
