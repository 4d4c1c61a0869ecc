"""Workflow managers: Snakemake's benchmark files, Nextflow's traces and ReFrame's performance logs."""

import ast
import re
from contextlib import suppress
from functools import cache

import numpy as np

from mlperf_predict.errors import UserError
from mlperf_predict.io.cells import parse
from mlperf_predict.io.file_table import OUT_OF_MEMORY, OUTCOME, Record, Records, as_text
from mlperf_predict.io.formats.tool import PARAMETERS, Output, Tool, header, is_number
from mlperf_predict.io.source import Source
from mlperf_predict.table.names import is_remark, match, vocabulary
from mlperf_predict.table.units import bytes_in

_UNITS = dict.fromkeys(("max_rss", "max_vms", "max_uss", "max_pss", "io_in", "io_out"), "MiB")
_UNITS |= {"mean_load": "%", "cpu_usage": ""}
_NO_INPUTS = (*_UNITS, "s", "h:m:s", "cpu_time", "jobid", "resources", "input_size_mb", "wildcards", "params")


def _is_snakemake(source: Source) -> bool:
    names = set(re.split(r'[\s,;|"{]+', source.head[:5000].casefold()))
    return {"s", "h:m:s"} <= names or {"s", "max_rss", "mean_load"} <= names


def _snakemake(output: Output) -> Records:
    """TSV or JSON Lines, plain or from --benchmark-extended. Columns that someone added are inputs."""
    own, inputs = cache(lambda name: match(name, _NO_INPUTS)), Record()
    for line, cells in output.sheet(keep_case=True):
        run = {own(name) or name.removeprefix("wildcards."): cell for name, cell in cells.items()}
        for column in ("wildcards", "params"):  # which TSV holds as Python prints them
            with suppress(AttributeError, KeyError, MemoryError, SyntaxError, TypeError, ValueError):
                given = ast.literal_eval(str(run[column])[:10_000]).items()
                run |= {f"{column}.{name}" if name in run else str(name): value for name, value in given}
        inputs |= run
        yield line, run
    added = (name for name in inputs if not (own(name) or is_remark(name)))
    output.table.inputs = [name for name in added if not name.startswith(("resources.", "input_size_mb."))]


SNAKEMAKE = Tool("Snakemake", {_is_snakemake: _snakemake}, targets=("s",), units=_UNITS, memory="max_rss")

_TRACE_FIELDS = vocabulary(
    "task_id hash native_id process tag name status exit cpus realtime duration %cpu peak_rss"
)
_SIZES = vocabulary("rss vmem peak_rss peak_vmem rchar wchar read_bytes write_bytes memory")
_KILLED = "137"  # the exit status with which schedulers and containers end a task that is out of memory


def _is_trace(source: Source) -> bool:
    lines = source.head[:5000].casefold().split("\n")[:10]  # a title may stand above the header
    names = max((set(re.split(r'[\s,;|"]+', line)) for line in lines), key=lambda n: len(n & _TRACE_FIELDS))
    is_own = names & {"task_id", "hash", "native_id", "%cpu", "peak_rss"} or {"process", "realtime"} <= names
    is_trace = is_own or ("realtime" in names and re.search(r" \(\S+\)\t|COMPLETED|CACHED", source.head))
    is_usable = names & {"name", "process"} and names & {"realtime", "duration"}
    return bool(is_trace and is_usable and len(names & _TRACE_FIELDS) > 2 + ("realtime" not in names))


def _nextflow(output: Output) -> Records:
    """A raw trace has milliseconds and bytes; a formatted one has `1h 2m 3s` and `1.5 GB`."""
    for line, cells in output.sheet():
        run: Record = {name: cell for name, cell in cells.items() if cell != "-"}
        run |= {"time_limit": run.pop("time")} if "time" in run else {}
        # A task's name is that of its process, and then its tag in brackets.
        run["process"] = re.sub(r" \(.*\)$", "", run.get("process") or run.get("name", ""))
        for name in _SIZES.intersection(run):
            number, unit = parse(as_text(run[name]))
            run[name] = number * (bytes_in(unit) or 1) / 2**20
        if run.get("exit") == _KILLED:
            run |= {OUTCOME: OUT_OF_MEMORY, "peak_rss": np.fmax(run.get("peak_rss", 0), run.get("memory", 0))}
        if "realtime" not in cells and not output.settings.target:
            raise UserError(
                "this trace has no realtime, and a task's duration includes its wait in the queue. "
                "To use it all the same, set data.target=duration. Otherwise add realtime to trace.fields."
            )
        yield line, run


NEXTFLOW = Tool(
    "Nextflow",
    {_is_trace: _nextflow},
    "process cpus",
    labels="process",
    targets=("realtime", "duration"),
    unit="ms",
    units=dict.fromkeys(_SIZES, "MiB"),
    memory="peak_rss",
)

_OLD_LINE = re.compile(r"(?m)^[^|\n]*\|reframe \d[^|\n]*\|.*\|ref=")
_INFO = re.compile(
    r"(?P<test>[^\s%]+)"
    r"(?:.* (?:@|on )(?P<system>[^\s:]+):(?P<partition>[^\s+]+)(?:\+| using )(?P<environ>\S+))?"
)
_LABELS = ("test", "system", "partition", "environ", "spack_spec")
# ReFrame's own numbers. Any other is one of the test's variables.
_OWN = re.compile(
    r"job|.*(?:time|retries|version|hash|jobid|exitcode)|(?:perf_|p)?(?:val|ref|lower|upper)|.*_(?:value|ref|thres)$"
)
_NO_VALUE = ("", "null", "None", "<undefined>")


def _reframe_runs(records: Records) -> Records:
    """A run may take a line for each of its figures."""
    runs: list[tuple[int, Record, Record]] = []
    for line, record in records:
        record = {name: cell for name, cell in record.items() if cell not in _NO_VALUE}
        inputs, figures = _inputs(record), _figures(record)
        if runs and runs[-1][1] == inputs and figures and figures.keys().isdisjoint(runs[-1][2]):
            runs[-1][2].update(figures)
        else:
            runs.append((line, inputs, figures))
    for line, inputs, figures in runs:
        own = {name: inputs.pop(name) for name in inputs.keys() & {"test", "num_tasks", "num_procs"}}
        own["status"] = inputs.pop("result", "")
        yield line, own | {PARAMETERS: inputs} | figures


def _old_records(source: Source) -> Records:
    """Before version 4, cells were `name=value`.

    The figure is the last `name=value` before the reference, and its unit the next bare cell.
    """
    for line, text in source.lines():
        if not _OLD_LINE.match(text):
            continue
        _, _, info, *cells = (cell.strip() for cell in text.split("|"))
        pairs = {at: cell.split("=", 1) for at, cell in enumerate(cells) if "=" in cell}
        reference = min((at for at, (name, _) in pairs.items() if name == "ref"), default=0)
        if (figure := max((at for at in pairs if at < reference), default=None)) is not None:
            name, value = pairs.pop(figure)
            unit = next((cell for cell in cells[figure:] if "=" not in cell), "")
            record = dict(pairs.values()) | ({"result": "fail"} if "fail" in cells else {})
            yield line, record | {"info": info, "pvar": name, "pval": value, "punit": unit}


def _inputs(record: Record) -> Record:
    info = next((record[name] for name in ("info", "display_name", "name") if name in record), "")
    found = _INFO.match(info)
    inputs = {name: cell for name, cell in (found.groupdict() if found else {}).items() if cell}
    variables = [name for name, cell in record.items() if is_number(cell) and not _OWN.match(name)]
    inputs |= {name: cell for name, cell in record.items() if name in (*_LABELS, "result", *variables)}
    if threads := re.search(r"OMP_NUM_THREADS\W+(\d+)", record.get("env_vars", "")):
        inputs["omp_num_threads"] = threads[1]
    # A test's parameters follow its name: `Heat %size=8`, and earlier `Heat_8`.
    parameters = dict(re.findall(r"%([\w.]+)=(\S+)", info))
    if not parameters and (numbers := re.search(r"(_\d+)+$", inputs.get("test", ""))):
        inputs["test"] = inputs["test"].removesuffix(numbers[0])
        parameters = {f"param{at}": cell for at, cell in enumerate(numbers[0].split("_")[1:], start=1)}
    return inputs | {name: cell for name, cell in parameters.items() if name not in inputs}


def _figures(record: Record) -> Record:
    """Each under its name and unit."""
    for name, value, unit in (("pvar", "pval", "punit"), ("perf_var", "perf_value", "perf_unit")):
        if name in record:
            stated = record.get(unit, record.get("unit", ""))
            record = {f"{record[name]}_value": record.get(value, ""), f"{record[name]}_unit": stated}
    names = [name.removesuffix("_value") for name in record if name.endswith("_value")]
    units = {name: record.get(f"{name}_unit") for name in names}
    return {f"{name} ({unit})" if unit else name: record[f"{name}_value"] for name, unit in units.items()}


REFRAME = Tool(
    "ReFrame",
    {
        lambda s: _OLD_LINE.search(s.head[:5000]): lambda output: _reframe_runs(_old_records(output.source)),
        header("job completion time value unit"): lambda output: _reframe_runs(output.sheet()),
        header("job completion time pval punit"): lambda output: _reframe_runs(output.sheet()),
    },
    "test num_tasks num_procs ...*",
    labels=" ".join(_LABELS),
    targets=(),
    unit=None,
)
