"""The rate of an emulated or simulated link."""

import math

from mlperf_predict.errors import UserError
from mlperf_predict.measure.launchers.launcher import Job
from mlperf_predict.measure.timing import is_number


def link_mbit(job: Job, setting: float) -> float:
    """The study's axis wins over the launcher's setting."""
    rate = job.point.get("link_mbit", setting)
    if not (is_number(rate) and 0 < rate < math.inf):
        raise UserError(f"link_mbit must be a positive number of Mbit/s, such as 100, not {rate!r}.")
    return rate
