"""Levenberg-Marquardt. Knows nothing of run times."""

from mlperf_predict.optim.autodiff import Fit, least_squares

__all__ = ["Fit", "least_squares"]
