"""Google Benchmark's reports: JSON, CSV, and the table on the console."""

import re
from itertools import count, dropwhile, filterfalse, takewhile
from math import nan

from mlperf_predict.io.file_table import OUTCOME, Record, Records
from mlperf_predict.io.formats.tool import PARAMETERS, Output, Tool, header, log_lines
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.units import bytes_in, scale, seconds_in

_AGGREGATE = re.compile(r"_(mean|median|stddev|cv|BigO|RMS)$")
_SETTING = re.compile(r"(?:iterations|repeats|min_time|min_warmup_time):.*|(?:real|manual|process)_time")
_ARGUMENT = re.compile(r"(?:([^:]+):)?(-?\d+(?:\.\d+)?)([kMG]?)")
_COUNTS = ("iterations", "bytes_per_second", "items_per_second")
_OWN = re.compile(r".*_index|repetitions|threads|.*_coefficient|rms")
_CONSOLE_HEADER = r"(?m)^Benchmark +Time(?:\(ns\))? +CPU\S* +Iterations|^BM_\S+ +\S+ [num]?s +\S+ [num]?s +\d"
_CONSOLE_ROW = re.compile(
    r"(?P<name>\S.*?) +(?:(?P<real_time>[\d.e+]+) (?P<time_unit>[num]?s)? +(?P<cpu_time>[\d.e+]+) [num]?s? +"
    r"(?P<iterations>\d+)(?!\S)|ERROR OCCURRED: (?P<error_message>.*)"
    r"|(?P<skipped>SKIPPED): (?P<skip_message>.*))"
)


def _from_json(output: Output) -> Records:
    return _runs(output, enumerate(output.source.document["benchmarks"], start=1))


def _from_console(output: Output) -> Records:
    rows = ((line, _CONSOLE_ROW.match(text)) for line, text in log_lines(output.source))
    return _runs(output, [(line, row.groupdict()) for line, row in rows if row])


def _from_csv(output: Output) -> Records:
    entries = []
    for line, cells in output.sheet(numbers="(?!name$).*"):
        # Some libraries put columns of their own before the name.
        added = {key: cells[key] for key in takewhile(lambda key: key not in ("name", *_COUNTS), cells)}
        if cells.get("time_unit") == "":  # a total that someone added
            cells["real_time"] = ""
        entries.append((line, cells | {PARAMETERS: _filled(added)}))
    return _runs(output, entries)


def _filled(cells: Record) -> Record:
    return {key: cell for key, cell in cells.items() if cell == cell and cell not in ("", None)}


def _runs(output: Output, entries: Records) -> Records:
    """From entries as the JSON has them."""
    entries = [(line, _filled(entry)) for line, entry in entries]
    names = [_name_and_aggregate(entry) for _, entry in entries]
    present = set(names)
    if any(re.search(r"/threads:(?!1\b)", name) for name, _ in present):
        version = (output.source.document or {}).get("context", {}).get("library_version")
        output.note(
            f"Written by Google Benchmark {version or 'an unstated version'}. Before 1.9.0, real time was "
            "divided by the thread count: do not mix threaded results from either side of it."
        )
    for (line, entry), (name, aggregate) in zip(entries, names, strict=True):
        # Every run if the report has them; otherwise one summary that stands for them.
        wanted = next((kind for kind in ("", "median", "mean") if (name, kind) in present), None)
        run = _arguments(name)
        run[PARAMETERS] |= entry.get(PARAMETERS, {})
        if entry.get("skipped"):
            output.skip(line, f"{name} was skipped: {entry.get('skip_message')}")
        elif entry.get("error_occurred") or entry.get("error_message"):
            why = f"{name} failed: {entry.get('error_message', 'no reason given')}"
            yield line, run | {TIME: nan, OUTCOME: why}
        elif aggregate == wanted:
            yield line, _results(entry, run[PARAMETERS]) | run
            if aggregate:
                output.note(f"The report holds only aggregates, so their {aggregate} is read.")


def _name_and_aggregate(entry: Record) -> tuple[str, str]:
    """Old reports mark an aggregate only by a suffix of its name."""
    name = entry["name"]
    if entry.get("run_type") == "iteration":
        return name, ""
    if aggregate := entry.get("aggregate_name"):
        return name.removesuffix(f"_{aggregate}"), aggregate
    if suffix := _AGGREGATE.search(name):
        return name[: suffix.start()], suffix[1]
    return name, "other" if entry.get("run_type") == "aggregate" else ""


def _arguments(name: str) -> Record:
    """`Sort/random/1024/threads:4` is the benchmark Sort/random, with arg1 and threads."""
    (family, *parts), arguments, unnamed = name.split("/"), Record(), count(1)
    for part in filterfalse(_SETTING.fullmatch, parts):
        if found := _ARGUMENT.fullmatch(part):
            key = found[1] or f"arg{next(unnamed)}"
            # Early versions wrote 8192 as 8k.
            arguments[f"arg_{key}" if key in arguments else key] = float(found[2]) * (bytes_in(found[3]) or 1)
        else:
            family += f"/{part}"
    clock = "manual" if "manual_time" in parts else "real"
    return {"benchmark": family, PARAMETERS: arguments, "clock": clock}


def _results(entry: Record, arguments: Record) -> Record:
    unit = seconds_in(entry.get("time_unit", "ns"))
    times = {key: scale(float(entry.get(key, nan)), unit) for key in ("real_time", "cpu_time")}
    # What follows the times includes the program's own counters.
    later = dropwhile("time_unit".__ne__, entry)
    counters = [key for key in later if type(entry[key]) in (int, float) and not _OWN.fullmatch(key)]
    counts = {key: float(entry[key]) for key in (*_COUNTS, *counters) if key in entry.keys() - arguments}
    return counts | times | {TIME: times["real_time"]}


GOOGLE_BENCHMARK = Tool(
    "Google Benchmark",
    {
        lambda s: s.has_keys("benchmarks") and (s.has_keys("context") or '"real_time"' in s.head): _from_json,
        lambda source: re.search(_CONSOLE_HEADER, source.head): _from_console,
        header("name iterations real cpu time unit"): _from_csv,
        lambda source: "name,iterations,real_time,cpu" in source.head: _from_csv,  # early, in nanoseconds
    },
    "benchmark ... clock*",
    labels="benchmark clock",
    absent={"threads": 1.0},
)
