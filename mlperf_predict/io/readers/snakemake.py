"""Snakemake's benchmark files: TSV or JSON Lines, plain or from --benchmark-extended."""

import ast
import re
from typing import Any

from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers import delimited, records
from mlperf_predict.io.readers.raw_table import RawTable, frame_of, spelt_as
from mlperf_predict.io.readers.source import Source
from mlperf_predict.table.names import says
from mlperf_predict.table.vocabulary import REMARK_WORDS

_UNITS = dict.fromkeys(("max_rss", "max_vms", "max_uss", "max_pss", "io_in", "io_out"), "MiB")
_UNITS |= {"mean_load": "%", "cpu_usage": ""}
_NO_INPUTS = (*_UNITS, "s", "h:m:s", "cpu_time", "jobid", "resources", "input_size_mb", "wildcards", "params")


def recognises(source: Source) -> bool:
    names = set(re.split(r'[\s,;|"{]+', source.head[:5000].casefold()))
    return {"s", "h:m:s"} <= names or {"s", "max_rss", "mean_load"} <= names


def read(source: Source, settings: ReadSettings) -> RawTable:
    table = (records if records.recognises(source) else delimited).read(source, settings)
    frame = spelt_as(table.frame, _NO_INPUTS)
    bare = {name: name.removeprefix("wildcards.") for name in frame}
    frame = frame.rename(columns={name: short for name, short in bare.items() if short not in frame})
    for column in frame.columns.intersection(["wildcards", "params"]):
        given = frame_of([(line, _mapping(cell)) for line, cell in frame[column].items()])
        frame = frame.assign(**{f"{column}.{name}" if name in frame else name: given[name] for name in given})
    table.frame, table.target, table.unit, table.units = frame, "s", "s", dict(_UNITS)
    added = [name for name in frame if name not in _NO_INPUTS and not says(name, REMARK_WORDS)]
    table.inputs = [name for name in added if not name.startswith(("resources.", "input_size_mb."))]
    return table


def _mapping(cell: object) -> dict[str, Any]:
    """In TSV it is written as Python prints it."""
    try:
        return {str(name): value for name, value in ast.literal_eval(str(cell)[:10_000]).items()}
    except (AttributeError, MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        return {}
