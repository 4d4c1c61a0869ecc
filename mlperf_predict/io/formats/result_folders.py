"""airspeed velocity and Criterion.rs, which write a folder with a file per commit or per benchmark."""

import re
from itertools import islice, product
from pathlib import Path

from mlperf_predict.io.file_table import OUTCOME, Record, Records
from mlperf_predict.io.files import File
from mlperf_predict.io.formats.tool import PARAMETERS, Output, Tool, header
from mlperf_predict.io.source import MAX_RECORDS, Source
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.provenance import Provenance
from mlperf_predict.table.units import seconds_in

_CRITERION_FILES = ("sample.json", "raw.csv", "estimates.json")  # of the same measurement, best first
_CRITERION_IDS = {"group": "group_id", "function": "function_id", "value": "value_str"}


def result_files(files: list[File]) -> list[File]:
    """Without the indexes, reports and copies that these tools keep beside their results."""
    # Criterion copies `new` to `base`, or to a baseline of another name.
    found = [file for name in _CRITERION_FILES for file in files if file.path.name == name]
    new = [file for file in found if file.path.parent.name == "new"]
    if any(file.path.name == "raw.csv" for file in new) or any(_criterion_ids(file.path) for file in found):
        best = {file.path.parent: file for file in reversed(new or found)}
        return [file for file in files if file.named or best.get(file.path.parent) is file]
    machines = {file.path for file in files if file.path.name == "machine.json"}
    indexes = machines | {path.parent.parent / "benchmarks.json" for path in machines}
    return [file for file in files if file.named or file.path not in indexes]


def _asv_results(output: Output) -> Records:
    """A results file in format 1 or 2. The index of benchmarks, one folder up, names their parameters."""
    document = output.source.document
    index = _beside(output.source.path.absolute().parent.parent / "benchmarks.json")
    stated = document.get("params", {}) | document
    common = {name: stated.get(name) for name in ("commit_hash", "env_name", "machine", "date")}
    output.table.provenance = Provenance(machine={"cpu": stated["cpu"]} if stated.get("cpu") else {})
    for number, (benchmark, values) in enumerate(document["results"].items(), start=1):
        if "result_columns" in document:
            values = dict(zip(document["result_columns"], values, strict=False))
        entry = values if isinstance(values, dict) else {"result": values}
        known = index.get(benchmark, {})
        version = entry.get("version") or document.get("benchmark_version", {}).get(benchmark)
        if not re.search(r"(?i)(^|\.)time[^.]*$", benchmark) and known.get("unit") != "seconds":
            output.skip(number, f"{benchmark} is no timing")
        elif version and known.get("version", version) != version:
            output.skip(number, f"{benchmark} has been rewritten since")
        else:
            points = list(islice(product(*entry.get("params") or []), MAX_RECORDS + 1))
            times = entry["result"] if isinstance(entry["result"], list) else [entry["result"]] * len(points)
            names = dict(enumerate(known.get("param_names", [])))
            for time, point in zip(times, points, strict=True):
                # The parameters are written as Python would print them.
                given = {names.get(at, f"param{at + 1}"): value.strip("'") for at, value in enumerate(point)}
                run = {TIME: float("nan"), OUTCOME: "the benchmark failed"} if time is None else {TIME: time}
                yield number, {"benchmark": benchmark, PARAMETERS: given} | common | run


def _criterion_json(output: Output) -> Records:
    """A sample is a batch of iterations. Its JSON is in nanoseconds, and benchmark.json says what ran."""
    document, ids = output.source.document, _criterion_ids(output.source.path)
    if isinstance(document, dict) and "times" not in document:  # the estimates alone
        document = [1], [(document.get("median") or document["Median"])["point_estimate"]]
    counts, times = (document["iters"], document["times"]) if isinstance(document, dict) else document
    for count, time in zip(counts, times, strict=True):
        yield 1, {name: ids[key] for name, key in _CRITERION_IDS.items()} | {TIME: time / count * 1e-9}


def _criterion_ids(path: Path) -> Record:
    return _beside(path.with_name("benchmark.json")) if path.name in _CRITERION_FILES else {}


def _criterion_csv(output: Output) -> Records:
    """Early versions have sample_time_nanos, and no unit."""
    for line, cells in output.sheet(numbers="sample.*|iteration_count"):
        batch = cells["sample_time_nanos" if "sample_time_nanos" in cells else "sample_measured_value"]
        seconds = float(seconds_in(unit) if (unit := cells.get("unit", "ns")) else "nan")
        yield line, cells | {TIME: batch * seconds / (cells["iteration_count"] or float("nan"))}


def _beside(path: Path) -> Record:
    document = Source(path).document if path.is_file() else None
    return document if isinstance(document, dict) else {}


ASV = Tool(
    "asv",
    {lambda source: source.has_keys("commit_hash", "results"): _asv_results},
    "benchmark commit_hash* env_name* machine* ...",
    labels="benchmark commit_hash env_name machine",
)
CRITERION = Tool(
    "Criterion",
    {
        header("group function value sample iteration count"): _criterion_csv,
        lambda source: _criterion_ids(source.path): _criterion_json,
    },
    "group function value",
    labels="group function",
    absent={"value": 0.0},
)
