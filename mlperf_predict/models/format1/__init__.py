"""Reads models saved in format 1. Frozen: what these modules compute must never change.

The ensemble and the intervals have their own code and constants here. The other methods are today's
classes, given the constants that format 1 did not save.
"""

from mlperf_predict.models.format1.calibration import Format1Calibration
from mlperf_predict.models.format1.saved_method import Format1Method

__all__ = ["Format1Calibration", "Format1Method"]
