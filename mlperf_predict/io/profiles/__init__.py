"""Readers of call-tree profiles. A file is one run, and gives a row for each region."""

import mlperf_predict.io.readers  # noqa: F401 (first, since its table of readers imports these modules)
