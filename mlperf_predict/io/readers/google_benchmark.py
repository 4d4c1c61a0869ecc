"""Google Benchmark's JSON report."""

import re
from typing import Any

from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers.raw_table import RawTable, frame_of
from mlperf_predict.io.readers.source import Source, expecting
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.units import scale, seconds_in

_AGGREGATE = re.compile(r"_(mean|median|stddev|cv|BigO|RMS)$")
_SETTING = re.compile(r"(?:iterations|repeats|min_time|min_warmup_time):.*|(?:real|manual|process)_time")
_ARGUMENT = re.compile(r"(?:([^:]+):)?(-?\d+(?:\.\d+)?[kMG]?)")
_RESULTS = ("cpu_time", "iterations", TIME)


def recognises(source: Source) -> bool:
    return source.has_keys("benchmarks") and (source.has_keys("context") or '"real_time"' in source.head)


def read(source: Source, settings: ReadSettings) -> RawTable:
    rows, skipped, notes = [], [], []
    with expecting("Google Benchmark output"):
        entries = source.document["benchmarks"]
        names = [_name_and_aggregate(entry) for entry in entries]
        present = set(names)
        for line, entry, (name, aggregate) in zip(
            source.lines_of_key("name", len(entries)), entries, names, strict=True
        ):
            # Every run if the report has them; otherwise one summary that stands for them.
            wanted = next((kind for kind in ("", "median", "mean") if (name, kind) in present), None)
            if entry.get("error_occurred") or entry.get("skipped"):
                message = entry.get("error_message") or entry.get("skip_message") or "no reason given"
                skipped.append((line, f"{name} failed or was skipped: {message}"))
            elif aggregate == wanted:
                rows.append((line, _arguments(name) | _results(entry)))
                notes += (
                    [f"The report holds only aggregates, so their {aggregate} is read."] if aggregate else []
                )
        if any(row.get("threads", 1) != 1 for _, row in rows):
            version = source.document.get("context", {}).get("library_version", "an unstated version")
            notes.append(
                f"Written by Google Benchmark {version}. Before 1.9.0, real time was divided by the thread "
                "count: do not mix threaded results from either side of it."
            )
    frame = frame_of(rows, names=("benchmark",))
    inputs = [name for name in frame if name not in _RESULTS]
    absent = {name: float(name == "threads") for name in inputs if name != "benchmark"}
    return RawTable(frame, inputs, TIME, "s", absent=absent, skipped=skipped, notes=notes)


def _name_and_aggregate(entry: dict[str, Any]) -> tuple[str, str]:
    """Old reports mark an aggregate only by a suffix of its name."""
    name = entry["name"]
    if entry.get("run_type") == "iteration":
        return name, ""
    if aggregate := entry.get("aggregate_name"):
        return name.removesuffix(f"_{aggregate}"), aggregate
    suffix = _AGGREGATE.search(name)
    if suffix:
        return name[: suffix.start()], suffix[1]
    return name, "other" if entry.get("run_type") == "aggregate" else ""


def _arguments(name: str) -> dict[str, Any]:
    """`Sort/random/1024/threads:4` is the benchmark Sort/random, with arg1 and threads."""
    family, *parts = name.split("/")
    arguments: dict[str, Any] = {}
    unnamed = 0
    for part in parts:
        if _SETTING.fullmatch(part):
            continue
        if argument := _ARGUMENT.fullmatch(part):
            unnamed += argument[1] is None
            key, text = argument[1] or f"arg{unnamed}", argument[2]
            # Early versions wrote 8192 as 8k.
            value = float(text[:-1]) * 1024 ** " kMG".index(text[-1]) if text[-1].isalpha() else float(text)
            arguments[f"arg_{key}" if key in ("benchmark", *_RESULTS, *arguments) else key] = value
        else:
            family += f"/{part}"
    return {"benchmark": family} | arguments


def _results(entry: dict[str, Any]) -> dict[str, float]:
    unit = seconds_in(entry.get("time_unit", "ns"))
    real, cpu = (entry.get(key) for key in ("real_time", "cpu_time"))
    times = {
        name: scale(float(time), unit) for name, time in ((TIME, real), ("cpu_time", cpu)) if time is not None
    }
    return {TIME: float("nan"), "iterations": float(entry.get("iterations", "nan"))} | times
