"""Criterion.rs' raw.csv, in which a row is a batch of iterations."""

from mlperf_predict.io.parsing.typed_table import type_columns
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers import delimited
from mlperf_predict.io.readers.raw_table import RawTable
from mlperf_predict.io.readers.source import Source, expecting
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.units import seconds_in


def recognises(source: Source) -> bool:
    return source.has_header("group function value sample iteration count")


def read(source: Source, settings: ReadSettings) -> RawTable:
    table = delimited.read(source, settings)
    table.frame = table.frame.rename(columns=str.casefold)
    with expecting("Criterion output"):
        # Early versions have sample_time_nanos, and no unit.
        batch = next(name for name in [*table.frame, "sample_measured_value"] if name.startswith("sample"))
        frame = type_columns(table, settings).frame
        units = frame.get("unit", ["ns"] * len(frame))
        seconds = [float(seconds_in(unit) if unit else "nan") for unit in units]
        table.frame[TIME] = frame[batch] * seconds / frame["iteration_count"]
    table.inputs, table.target, table.unit = ["group", "function", "value"], TIME, "s"
    return table
