"""A profile's region is named by its call path, as in `main->solve->MPI_Allreduce`."""

import re

from mlperf_predict.table.names import says, vocabulary, words

REGION = "region"  # the column
SEPARATOR = "->"
INCLUSIVE = "inclusive_"  # before the name of a metric that counts a region's callees too


def is_inclusive(target: str) -> bool:
    """Whether a region's figure includes its callees: `time (inc)`, or gprof's `total ms/call`."""
    inclusive = vocabulary("inc incl inclusive cumtime cumulative cum")
    return says(target, inclusive) or {"total", "call"} <= set(words(target))


def functions_of(region: str) -> list[str]:
    """From the outermost caller inward. C++'s `operator->` is one name."""
    return re.split(rf"(?<!::operator){SEPARATOR}", region)
