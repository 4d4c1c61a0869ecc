"""hyperfine, JMH and pytest-benchmark. Each writes JSON, CSV and a table for people."""

import re
from collections import Counter
from math import nan

import pandas as pd

from mlperf_predict.io.cells import parse, read_column
from mlperf_predict.io.file_table import OUTCOME, TEXT, FileTable, Record, Records
from mlperf_predict.io.formats.tool import (
    PARAMETERS,
    Output,
    Tool,
    header,
    prints,
    split_command,
    with_prefix,
)
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.provenance import Provenance
from mlperf_predict.table.units import SECONDS, scale, seconds_in

_SUMMARIES = ("mean", "stddev", "median", "user", "system", "min", "max")
_MOST_TEMPLATES = 500


def _hyperfine_json(output: Output) -> Records:
    runs = []
    for line, result in enumerate(output.source.document["results"], start=1):
        run = {name: result.get(name) for name in ("command", *_SUMMARIES)}
        given = result.get("parameters") or {"parameter": result.get("parameter")}  # before version 1.11
        run[PARAMETERS] = {name: str(value) for name, value in given.items() if value is not None}
        times = result.get("times") or [result["mean"]]
        codes = result.get("exit_codes") or [0] * len(times)
        for number, (time, code) in enumerate(zip(times, codes, strict=True), start=1):
            why = f"run {number} failed with {'a signal' if code is None else f'exit code {code}'}"
            runs.append((line, run | {TIME: time, OUTCOME: "" if code in (0, "0") else why}))
    return _with_templates(runs)


def _hyperfine_csv(output: Output) -> Records:
    runs = []
    for line, cells in output.sheet(has_totals=True):
        own = {name: cell for name, cell in cells.items() if not name.startswith("parameter")}
        given = {name.removeprefix("parameter_"): cell for name, cell in cells.items() if name not in own}
        runs.append((line, own | {PARAMETERS: given}))
    output.note("hyperfine's CSV holds means and hides failed runs; its JSON holds every run.")
    return _with_templates(runs)


def _hyperfine_markdown(output: Output) -> Records:
    """Only the commands hold the parameters, and the header states the unit."""
    for line, cells in output.sheet():
        run = cells | split_command(cells["command"])
        output.table.details.update(run[PARAMETERS])
        yield line, run


def _with_templates(runs: list[tuple[int, Record]]) -> Records:
    """Each command as it was before hyperfine put the parameters in, so that it names one program.

    A value can also occur by chance, as 2 does in `-np 2 ./lu2`. So every command proposes a
    template, and takes the one that explains the most commands.
    """
    names = list(dict.fromkeys(name for _, run in runs for name in run[PARAMETERS]))
    calls = [(run["command"], tuple(run[PARAMETERS].get(name, "") for name in names)) for _, run in runs]
    distinct = dict.fromkeys(calls)
    proposals = Counter(_template(command, values) for command, values in distinct)
    settings = dict.fromkeys(values for _, values in distinct)
    explained = {
        template: [call for values in settings if (call := (template.format(*values), values)) in distinct]
        for template, _ in proposals.most_common(_MOST_TEMPLATES)
    }
    best = {
        call: template.format(*(f"{{{name}}}" for name in names))
        for template in sorted(explained, key=lambda template: len(explained[template]))
        for call in explained[template]
    }
    for (line, run), call in zip(runs, calls, strict=True):
        yield line, run | {"command": best.get(call, call[0])}


def _template(command: str, values: tuple[str, ...]) -> str:
    """For `str.format`, with a parameter's position wherever its value stands."""
    choices = "|".join(re.escape(value) for value in sorted(values, key=len, reverse=True) if value)
    return re.sub(
        rf"(?<!\d)({choices or '(?!)'})(?!\d)|[{{}}]",
        lambda found: f"{{{values.index(found[1])}}}" if found[1] else found[0] * 2,
        command,
    )


HYPERFINE = Tool(
    "hyperfine",
    {
        header("command mean min max relative"): _hyperfine_markdown,
        # These two are in seconds, whatever --time-unit said.
        lambda s: s.has_keys("results") and '"command"' in s.head and '"mean"' in s.head: _hyperfine_json,
        header("command mean min max stddev user system"): _hyperfine_csv,
    },
    "command ...",
    labels="command",
    targets=(TIME, "mean"),
)

_JMH_HEADER = r"^ *Benchmark +((?:\(\w+\) +)*)Mode +Cnt +Score +Error +Units"
_JMH_ROW = re.compile(
    r"(?P<benchmark>[^\s:]+) +(?P<values>.*?) *\b(?P<mode>avgt|thrpt|sample|ss) +(?:\d+ +)?"
    r"(?:(?P<score>[\d.,]+)|\u2248 \S+)(?: +\S+ +[\d.,]+)? +(?P<unit>\S+/\S+)"  # or only its magnitude
)


def _jmh_json(output: Output) -> Records:
    for line, result in enumerate(output.source.document, start=1):
        metric = result["primaryMetric"]
        run = _jmh_run(result, float(metric["score"]), metric["scoreUnit"], result.get("params") or {})
        run["jvm_args"] = " ".join(result.get("jvmArgs") or []) or None
        yield line, run | {"jdk": result.get("jdkVersion")}


def _jmh_csv(output: Output) -> Records:
    for line, cells in output.sheet(numbers="score"):
        if ":" not in cells["benchmark"]:  # profilers and percentiles add rows such as `Sort.run:gc.time`
            yield line, _jmh_run(cells, cells["score"], cells["unit"], with_prefix("param:", cells))


def _jmh_console(output: Output) -> Records:
    rows, names = {}, None
    for line, text in output.source.lines():
        if found := re.match(_JMH_HEADER, text):
            names = re.findall(r"\w+", found[1])
        elif names is not None and (row := _JMH_ROW.fullmatch(text)):
            rows[line] = row.groupdict(), dict(zip(names, row["values"].split(), strict=True))
    # JMH writes the decimal mark of the user's language.
    cells = pd.DataFrame({"score": {line: row["score"] for line, (row, _) in rows.items()}}, dtype=TEXT)
    scores = read_column(FileTable(cells), "score", output.settings)
    for line, (result, given) in rows.items():
        yield line, _jmh_run(result, scores[line], result["unit"], given)


def _jmh_run(result: Record, score: float, unit: str, given: Record) -> Record:
    """The time is that of one operation, from `us/op` or `ops/ms`. A total that someone added has no unit."""
    if unit.startswith("ops/"):
        time = float(SECONDS[unit[4:]]) / score if score else nan
    else:
        time = scale(float(score), seconds_in(unit)) if unit else nan
    run = {name: result[name] for name in ("benchmark", "mode", "threads") if name in result}
    return run | {"score": score, "unit": unit, TIME: time, PARAMETERS: given}


JMH = Tool(
    "JMH",
    {
        lambda source: isinstance(source.document, list) and '"primaryMetric"' in source.head: _jmh_json,
        prints("Cnt ", _JMH_HEADER): _jmh_console,
        header("benchmark mode threads samples score unit"): _jmh_csv,
    },
    "benchmark mode threads jdk* jvm_args* ...",
    labels="benchmark jdk",
    notes={"score": "The time is that of one operation. For JMH's own figure, set data.target=score."},
)

_TIMES = ("median", "mean", "min", "max")  # each for one call
_STATISTICS = (*_TIMES, "ops")
_PYTEST_HEADER = r"^[ |]*Name \(time in ([mun]?s)\)(.*)"
_TEST = re.compile(r"(?P<benchmark>.*?)(?:\[(?P<ids>.*)\])?(?: \((?P<saved>NOW|\d{4}\S*)\))?", re.DOTALL)


def _pytest_json(output: Output) -> Records:
    entries, machine = output.source.document["benchmarks"], output.source.document.get("machine_info") or {}
    cpu = (machine.get("cpu") or {}).get("brand_raw")
    output.table.provenance = Provenance(machine={"cpu": cpu} if cpu else {})
    # Tests of one name in several files or classes are different tests.
    tests = {entry.get("fullname", "").partition("[")[0] for entry in entries}
    naming = "fullname" if len(tests) > len({test.rpartition("::")[2] for test in tests}) else "name"
    for line, entry in enumerate(entries, start=1):
        run = _test(entry[naming], entry.get("params") or {}, entry["stats"])
        yield line, run | {"cpu": cpu, "python": machine.get("python_version")}


def _pytest_csv(output: Output) -> Records:
    for line, cells in output.sheet():
        yield line, _test(cells["name"], with_prefix("param:", cells), cells)


def _pytest_console(output: Output) -> Records:
    """Each group of tests has a table, with a unit of its own. A ratio in brackets follows each figure."""
    runs, names, unit, group = [], [], SECONDS["s"], None
    for line, text in output.source.lines():
        if title := re.match(r"-+ benchmark(?: '(.*)')?: \d+ tests", text):
            group = title[1]
        elif found := re.match(_PYTEST_HEADER, text):
            unit, names = SECONDS[found[1]], re.findall(r"\w+", re.sub(r"\(.*?\)", "", found[2]).casefold())
        elif names:
            bare = re.sub(r" \((?:>?[\d.]+|inf)\)|\*\*|`", "", text.replace("|", " "))
            test, *cells = bare.strip().rsplit(maxsplit=len(names)) or [""]
            times = {n: parse(cell, ".")[0] for n, cell in zip(names, cells, strict=False) if n in _TIMES}
            if len(cells) == len(names) and times and all(time >= 0 for time in times.values()):
                runs.append((line, test, group, {name: scale(time, unit) for name, time in times.items()}))
            elif set(bare) - set("-: "):
                names = []
    # A group that only repeats the parameters, as --benchmark-group-by=param does, tells nothing apart.
    needs_group = len({test for _, test, _, _ in runs}) < len(runs)
    for line, test, group, figures in runs:
        yield line, _test(test, {}, figures) | {"group": group if needs_group else None}


def _test(name: str, given: Record, statistics: Record) -> Record:
    """`test_fft[radix2-256]` has two parameters, whose names the file may not give."""
    run: Record = found.groupdict() if (found := _TEST.fullmatch(name)) else {}
    ids = re.split(r"(?<=[^-])(?<!\de)-", run.pop("ids") or "")
    run[PARAMETERS] = given or {f"param{at}": value for at, value in enumerate(ids, start=1) if value}
    run |= {name: statistics[name] for name in _STATISTICS if name in statistics}
    return {name: value for name, value in run.items() if value is not None}


PYTEST_BENCHMARK = Tool(
    "pytest-benchmark",
    {
        lambda s: s.has_keys("benchmarks") and re.search('"(machine_info|stats)"', s.head): _pytest_json,
        prints("Name (time in ", _PYTEST_HEADER): _pytest_console,
        header("name min max mean stddev median iqr outliers rounds"): _pytest_csv,
    },
    "benchmark cpu* python* saved* ... group*",
    labels="benchmark cpu python saved group",
    targets=_TIMES,
    units={"ops": "ops/s"},
)
