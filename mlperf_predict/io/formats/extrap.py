"""Extra-P's input files: text, JSON in both forms, JSON Lines and TaLPas."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mlperf_predict.errors import UserError
from mlperf_predict.io.file_table import Record, Records
from mlperf_predict.io.formats.tool import Output, Tool
from mlperf_predict.io.sheets.typed import json_lines
from mlperf_predict.table.call_paths import REGION
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.names import is_timing, match, quantity_named, time_unit
from mlperf_predict.table.units import scale, seconds_in

_METRIC = "metric"
_RECORD = re.compile(r'\{(?=.*"param(?:eter)?s"\s*:\s*\{)(?=.*"value"\s*:)')
_TEXT = re.compile(r"(?ms)(?=.*^ *PARAMETER\s)(?=.*^ *(POINTS|DATA)\s)")


class _Series(NamedTuple):
    line: int
    point: Record
    region: str | None
    metric: str
    values: Any  # one value, or a list of repetitions


def _runs(parse: Callable[[Output], Iterator[_Series]], output: Output) -> Records:
    """Under the name `time` the values are seconds. Under a metric's own they stay as they are."""
    series, table, settings = list(parse(output)), output.table, output.settings
    metrics = _choose_metrics(list(dict.fromkeys(each.metric for each in series)), output)
    is_own = len(metrics) == 1 and (quantity_named(metrics[0]) or match(settings.target, metrics))
    target = table.target = metrics[0] if is_own else TIME
    if not quantity_named(target) and settings.unit is None and not all(map(time_unit, metrics)):
        output.note("Extra-P's files state no unit, so seconds are assumed. Otherwise set data.unit.")
    inputs, series = Record(), [each for each in series if each.metric in metrics]
    for line, point, region, metric, values in series:
        run = {f"parameter_{n}" if n in (REGION, _METRIC, TIME, target) else n: point[n] for n in point}
        inputs |= (run := run | {name: each for name, each in ((REGION, region), (_METRIC, metric)) if each})
        unit = time_unit(metric) or seconds_in(settings.unit or "s") if target == TIME else seconds_in("s")
        for value in _as_list(values):
            yield line, run | {target: None if value is None else scale(float(value), unit)}
    table.inputs, table.units = list(inputs), {TIME: "s"}
    table.by = REGION if len({each.region for each in series} - {None, ""}) > 1 else None


def _choose_metrics(metrics: list[str], output: Output) -> list[str]:
    """Visits and flops are no times, so they are read only on request."""
    key = match(_METRIC, output.settings.where)
    if asked := match(str(output.settings.where[key]) if key else output.settings.target, metrics):
        return [asked]
    if len(metrics) < 2 or key:
        return metrics
    if not (times := [name for name in metrics if name.casefold() == TIME] or [*filter(is_timing, metrics)]):
        raise UserError(f"none of its metrics ({', '.join(metrics)}) is a time. Set data.target to one.")
    if others := ", ".join(metric or "(unnamed)" for metric in metrics if metric not in times):
        output.note(f"Metrics not read: {others}. To read one, set data.target.")
    return times


def _from_text(output: Output) -> Iterator[_Series]:
    parameters, points, labels = list[str](), list[list[str]](), {"REGION": "", "METRIC": ""}
    block: list[tuple[int, list[str]]] = []
    for line, text in [*output.source.lines(), (0, "REGION")]:  # the added line closes the last block
        keyword, rest = [*text.split(maxsplit=1), ""][:2]
        if keyword == "PARAMETER":
            parameters += rest.split()
        elif keyword == "POINTS":
            coordinates = re.findall(r"[^\s()]+", rest)
            if not parameters or len(coordinates) % len(parameters):
                raise UserError(f"the POINTS in line {line} lack a value for some PARAMETER. Fix them.")
            points += np.reshape(coordinates, (-1, len(parameters))).tolist()
        elif keyword == "DATA":
            block.append((line, rest.split()))
        elif keyword in labels:
            # DATA lines are matched to points by position, so a missing one would shift the rest.
            if block and len(block) != len(points):
                raise UserError(
                    f"{len(block)} DATA lines start in line {block[0][0]}, but there are {len(points)} "
                    "POINTS. Give one DATA line for each point."
                )
            for (data_line, values), point in zip(block, points, strict=False):
                inputs = dict(zip(parameters, point, strict=True))
                yield _Series(data_line, inputs, labels["REGION"], labels["METRIC"], values or None)
            labels[keyword], block = rest, []
        elif not text.startswith("#"):
            raise UserError(f"line {line} starts with {keyword[:40]!r}, no keyword of Extra-P. Fix it.")


def _from_json(output: Output) -> Iterator[_Series]:
    for region, metrics in output.source.document["measurements"].items():
        for metric, entries in metrics.items():
            for entry in entries:
                point = zip(output.source.document["parameters"], _as_list(entry["point"]), strict=True)
                yield _Series(1, dict(point), region, metric, entry["values"])


def _from_ids(output: Output) -> Iterator[_Series]:
    def by_id(key: str) -> dict[int, Any]:
        """Extra-P itself counts positions from 1, so that is what a file without fitting ids means."""
        items = output.source.document[key]
        ids = {item.get("id"): item for item in items}
        return dict(enumerate(items, start=1)) | (ids if len(ids) == len(items) else {})

    parameters, points, regions, metrics = map(by_id, ("parameters", "coordinates", "callpaths", "metrics"))
    for entry in output.source.document["measurements"]:
        pairs = points[entry["coordinate_id"]]["parameter_value_pairs"]
        point = {str(parameters[pair["parameter_id"]]["name"]): pair["parameter_value"] for pair in pairs}
        region, metric = regions[entry["callpath_id"]]["name"], metrics[entry["metric_id"]]["name"]
        yield _Series(1, point, region, metric or "", entry["value"])


def _from_lines(output: Output) -> Iterator[_Series]:
    for line, record in json_lines(output.source, output.table):
        if (point := record.get("params") or record.get("parameters")) and "value" in record:
            yield _Series(line, point, record.get("callpath"), record.get("metric") or "", record["value"])
        else:
            output.skip(line, "not a whole record with parameters and a value")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


EXTRA_P = Tool(
    "Extra-P",
    {
        lambda source: source.has_keys("parameters", "measurements", "callpaths"): partial(_runs, _from_ids),
        lambda source: source.has_keys("parameters", "measurements"): partial(_runs, _from_json),
        lambda source: _RECORD.match(source.head[:5000]): partial(_runs, _from_lines),
        lambda source: _TEXT.match(source.head): partial(_runs, _from_text),
    },
    labels=f"{REGION} {_METRIC}",
    unit=None,
)
