"""pytest-benchmark's JSON, from --benchmark-json or --benchmark-save."""

from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers.raw_table import RawTable, frame_of, parameters
from mlperf_predict.io.readers.source import Source, expecting
from mlperf_predict.table.measurements import TIME

_STATISTICS = ("min", "max", "mean", "median", "ops")  # each for one call, in seconds
_OWN = ("benchmark", "cpu", "python", *_STATISTICS, TIME)


def recognises(source: Source) -> bool:
    return source.has_keys("benchmarks") and (source.has_keys("machine_info") or '"stats"' in source.head)


def read(source: Source, settings: ReadSettings) -> RawTable:
    rows = []
    with expecting("pytest-benchmark output"):
        entries, machine = source.document["benchmarks"], source.document.get("machine_info") or {}
        common = {"cpu": (machine.get("cpu") or {}).get("brand_raw"), "python": machine.get("python_version")}
        # Tests of one name in several files or classes are different tests.
        tests = {entry.get("fullname", "").partition("[")[0] for entry in entries}
        naming = "fullname" if len(tests) > len({test.rpartition("::")[2] for test in tests}) else "name"
        for line, entry in zip(source.lines_of_key("stats", len(entries)), entries, strict=True):
            given = entry.get("params") or {}
            name = entry[naming]
            row = {"benchmark": name.partition("[")[0] if given else name, **common}
            row |= parameters(given, _OWN)
            rows.append((line, row | {name: entry["stats"].get(name) for name in _STATISTICS}))
    frame = frame_of(rows, names=("benchmark", "cpu", "python"))
    inputs = [name for name in frame if name not in _STATISTICS]
    absent = dict.fromkeys(inputs, 0.0)
    return RawTable(
        frame, inputs, "median", "s", units={"ops": "ops/s"}, details=["cpu", "python"], absent=absent
    )
