"""Benchmark output as a job log holds it: tagged by the launcher, among other programs' lines."""

import re
from collections.abc import Iterator
from fractions import Fraction

from mlperf_predict.io.readers.source import Source
from mlperf_predict.table.names import time_unit
from mlperf_predict.table.units import scale

_LONGEST_LINE = 2_000  # no benchmark prints a longer one
# Open MPI's --tag-output, which also lands in the middle of a line.
_TAG = re.compile(r"(?:\[[\w.:,@-]{1,80}\]){1,3}<std(?:out|err)>: ?")
# The rank of `srun -l` or `mpiexec -prepend-rank`, or the time stamp of a log collector.
_PREFIX = re.compile(r"^\s*(?:\d+:\s|\[\d+\]\s|\[?\d{4}-\d\d-\d\d[T ][\d:.,]+(?:Z|[+-][\d:]+)?\]?:?\s)+")
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|-?nan|-?inf", re.IGNORECASE | re.ASCII)


def log_lines(source: Source) -> Iterator[tuple[int, str]]:
    for number, line in source.lines():
        if len(line) <= _LONGEST_LINE and (bare := _PREFIX.sub("", _TAG.sub(" ", line) + " ").strip()):
            yield number, bare


def is_number(field: str) -> bool:
    return bool(_NUMBER.fullmatch(field))


def number(field: str) -> float:
    return float(field) if is_number(field) else float("nan")


def figure(header: str, field: str) -> float:
    """In seconds, if its header states a unit of time."""
    return scale(number(field), time_unit(header) or Fraction(1))


def is_cut_short(source: Source, line: int, field: str) -> bool:
    """Whether the file ends in the middle of a number that is always printed with two decimals."""
    unfinished = len(field.partition(".")[2]) < 2 and source.text.endswith(field)
    return unfinished and line > source.text.count("\n")
