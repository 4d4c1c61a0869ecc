"""A profile's region is named by its call path, as in `main->solve->MPI_Allreduce`."""

import re

REGION = "region"  # the column
SEPARATOR = "->"
INCLUSIVE = "inclusive_"  # before the name of a metric that counts a region's callees too


def functions_of(region: str) -> list[str]:
    """From the outermost caller inward. C++'s `operator->` is one name."""
    return re.split(rf"(?<!::operator){SEPARATOR}", region)
