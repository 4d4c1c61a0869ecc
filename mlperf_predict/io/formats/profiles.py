"""The call tree of one run: Score-P's CUBE 4 through pycubexr, and Caliper's .cali and json-split."""

import re
import struct
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError

import numpy as np

from mlperf_predict.errors import UserError
from mlperf_predict.io.file_table import Record, Records
from mlperf_predict.io.formats.tool import Output, Tool, is_number
from mlperf_predict.io.source import MAX_BYTES, NoMeasurementsError, Source, check_bytes
from mlperf_predict.table.call_paths import INCLUSIVE, REGION, SEPARATOR
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.units import seconds_in

MAX_DEPTH = 1_000
_ROUNDING = 1e-12  # of a parent's value: what is left of it after subtracting its children is then nothing
_PARAMETER = r"([^\W\d]+)(\d+(?:[.,]\d+)?)"
# Extra-P's naming: a prefix, names with their values, and a repetition: lulesh.p27.size25.r1 or mm.x1y2.
# A count such as `p64.` is no prefix, unlike a program's name such as cp2k.
_FOLDER = re.compile(rf"(?:(?!(?:p|n|np|ranks|procs|nodes)\d+\.)[^.]*\.)?((?:{_PARAMETER}\.?)+)")
_COUNTERS = ("", "r", "run", "rep", "repetition", "trial", "job", "case", "exp", "batch")  # describe no run

CallPath = tuple[str, ...]


class _Metric(NamedTuple):
    values: dict[CallPath, float]  # means over all ranks
    unit: str  # s for a time; empty for a count
    is_inclusive: bool = False


def _regions(output: Output, metrics: dict[str, _Metric], ranks: int, metadata: Record) -> Records:
    """Each metric gives two columns: its exclusive values under its own name, and its inclusive ones."""
    rows = {path: Record() for metric in metrics.values() for path in metric.values}
    if not rows:
        raise UserError("the profile has no region with a value. Check that the run finished.")
    table, below = output.table, defaultdict[tuple[CallPath, str], float](float)
    for path in sorted(rows, key=len, reverse=True):  # children before their parents
        # A profile may leave out a node between two that it has.
        parent = next((path[:end] for end in range(len(path) - 1, 0, -1) if path[:end] in rows), ())
        for name, (values, unit, is_inclusive) in metrics.items():
            children = below[path, name]
            own = values.get(path, 0.0) - children * (is_inclusive and path in values)
            own = own if not is_inclusive or abs(own) > _ROUNDING * children else 0.0
            rows[path] |= {name: own, INCLUSIVE + name: own + children}
            below[parent, name] += own + children
            table.units |= {name: unit, INCLUSIVE + name: unit}
    stated = folder_parameters(output.source.path)
    stated |= {name: value for name, value in {"p": ranks, **metadata}.items() if name not in stated}
    stated = {name: value for name, value in stated.items() if name not in (REGION, *table.units)}
    table.inputs, table.metadata, table.by = [*stated, REGION], set(stated), REGION
    table.target = TIME if TIME in metrics else next(iter(metrics))
    table.left_out = dict.fromkeys(table.units, "another metric; data.target chooses it")
    return enumerate((stated | {REGION: SEPARATOR.join(path)} | row for path, row in rows.items()), start=1)


def folder_parameters(file: Path) -> Record:
    found = _FOLDER.fullmatch(re.sub(r"\.r\d+$", "", file.absolute().parent.name))
    pairs = ((name.strip("_"), value) for name, value in re.findall(_PARAMETER, found[1] if found else ""))
    return {name: float(value.replace(",", ".")) for name, value in pairs if name.lower() not in _COUNTERS}


def _deeper(path: CallPath, name: str) -> CallPath:
    if len(path) >= MAX_DEPTH:
        raise UserError(f"its call tree is deeper than the limit of {MAX_DEPTH:,}. Filter out the recursion.")
    return (*path, name)


_CUBE_UNITS = {"sec": "s", "bytes": "B", "occ": ""}
_MADE_BY_SCALASCA = ("summary.cubex", "scout.cubex", "trace.cubex")
_DAMAGE = (AssertionError, EOFError, OSError, ParseError, struct.error, tarfile.TarError, zlib.error)


def _is_cube(source: Source) -> bool:
    is_archive = source.content[257:262] == b"ustar" and b"anchor.xml\0" in source.content
    return is_archive or source.path.suffix == ".cubex"


def _from_cube(output: Output) -> Records:
    from pycubexr import CubexParser
    from pycubexr.utils.exceptions import CorruptIndexError

    path = output.source.path
    if path.name in _MADE_BY_SCALASCA and path.with_name("profile.cubex").exists():
        raise NoMeasurementsError("Scalasca's report on the same run as profile.cubex. Read that one.")
    try:
        _check_unpacked_size(path)
        with CubexParser(path) as cube:
            # Each thread's rank. Other locations, such as GPU streams, keep -1.
            ranks = np.full(len(cube.get_locations()), -1)
            groups = cube._anchor_result.system_tree_nodes[0].all_location_groups()  # there is no public way
            for rank, process in enumerate(group for group in groups if group.type == "process"):
                ranks[[each.id for each in process.all_locations() if each.type.endswith("thread")]] = rank
            return _regions(output, dict(_cube_metrics(cube, ranks)), int(ranks.max()) + 1, {})
    except (*_DAMAGE, CorruptIndexError) as error:
        raise ValueError("it is damaged, cut short, or no plain profile of Score-P") from error


def _cube_metrics(cube: Any, ranks: np.ndarray) -> Iterator[tuple[str, _Metric]]:
    from pycubexr.utils.exceptions import MissingMetricError, UnsupportedMetricFormatError

    nodes, waiting, threads = [], [(CallPath(), root) for root in cube.get_root_cnodes()], ranks >= 0
    while waiting:
        above, node = waiting.pop()
        nodes.append((path := _deeper(above, node.region.name), node))
        waiting += [(path, child) for child in reversed(node.get_children())]
    for metric in cube.all_metrics():
        try:
            measured = cube.get_metric_values(metric, cache=False)
        except (MissingMetricError, UnsupportedMetricFormatError):  # declared, but never recorded
            continue
        if metric.data_type in ("MINDOUBLE", "MAXDOUBLE") or not isinstance(measured.values, np.ndarray):
            continue  # it does not add up
        values, unit = defaultdict[CallPath, float](float), _CUBE_UNITS.get(metric.units, metric.units or "")
        for path, node in nodes:
            own = measured.cnode_values(node, convert_to_exclusive=True)[threads].astype(float)
            own[np.abs(own) <= _ROUNDING * measured.cnode_values(node)[threads]] = 0
            # The threads of a rank spend their time side by side.
            sharing = np.maximum(np.bincount(ranks[threads], own != 0), 1) if unit == "s" else 1
            values[path] += float(np.mean(np.bincount(ranks[threads], own) / sharing))
        yield metric.name, _Metric(values, unit)


def _check_unpacked_size(path: Path) -> None:
    """pycubexr unpacks whatever it is given: a gzipped anchor, or a metric's run of zlib streams."""
    from pycubexr.utils.custom_tarinfo import TarInfoWithoutCheck  # some versions of Score-P write bad sums

    size = 0
    with tarfile.open(path, tarinfo=TarInfoWithoutCheck) as archive:
        for member in archive:
            check_bytes(size := size + member.size, MAX_BYTES)
            content = file.read() if (file := archive.extractfile(member)) else b""
            if content.startswith(b"ZCUBEX.DATA"):  # then the number of streams, and 24 bytes on each
                streams = min(int.from_bytes(content[11:19], "little"), int.from_bytes(content[11:19], "big"))
                content = content[19 + 24 * streams :]
            elif not content.startswith(b"\x1f\x8b"):
                continue
            stream = zlib.decompressobj(wbits=47)  # which takes either header
            for piece in (content[start : start + 2**14] for start in range(0, len(content), 2**14)):
                while piece:
                    check_bytes(size := size + len(stream.decompress(piece)), MAX_BYTES)
                    piece, stream = stream.unused_data, zlib.decompressobj(wbits=47) if stream.eof else stream


CUBE = Tool("CUBE", {_is_cube: _from_cube}, labels=REGION, most_bytes=MAX_BYTES)

_JSON_SPLIT = ("data", "columns", "column_metadata", "nodes")  # its other keys are metadata
_ADDITIVE = {"sum", "avg", "scale", "inclusive", "iscale", "inclusive_scale"}
_INCLUSIVE = re.compile(r"inclusive|iscale#|\(inc\)")
_TIMER = re.compile(r"time(\.inclusive)?\.duration(\.ns)?|time( \(inc\))?")
_NO_METRIC = re.compile(r"(?i)mpi\.rank|.*\b(slot|offset|timestamp|id|order|iteration)\b.*")
# Metadata on the tool, on where and when a run took place, or on how it went.
_BOOKKEEPING = re.compile(
    r"(?i)(cali|spot|mpi|adiak)\..*|user|uid|cmdline|job_?id|pid|seed|figure_of_merit|fom"
    r"|.*(date|day|time|path|libraries|directory|hostname|hostlist)"
)


def _from_cali(output: Output) -> Records:
    from caliperreader import CaliperReader
    from caliperreader.readererror import ReaderError

    paths: dict[str, CallPath] = {}
    for node, parent in re.findall(r"(?m)^__rec=node,id=(\d+),(?:.*,parent=(\d+)\s*$)?", output.source.text):
        if node == parent:  # the library would follow the loop for ever
            raise ValueError(f"node {node} is its own parent")
        paths[node] = _deeper(paths.get(parent, ()), node)
    reader = CaliperReader()
    try:
        reader.read(line for _, line in output.source.lines() if not line.startswith("#"))
    except (ReaderError, StopIteration, AttributeError):
        raise ValueError("a line is cut short, or is no record") from None
    if not reader.globals:
        raise ValueError("it is cut short: the last record, with the run's metadata, is missing")
    records = [row for row in reader.records if row.get("spot.channel") in (None, "regionprofile")]
    attributes = {name: reader.attribute(name) for name in set().union(*records) - {"path"}}
    units = {
        name: attribute.get("attribute.unit") or attribute.get("time.unit")
        for name, attribute in attributes.items()
        if attribute.is_value() and ("#" in name or _TIMER.fullmatch(name) or attribute.is_aggregatable())
    }
    return _caliper(output, records, units, reader.globals)


def _from_json_split(output: Output) -> Records:
    if (document := output.source.document) is None:
        raise ValueError("the JSON is cut short or damaged")
    columns = dict(zip(document["columns"], document["column_metadata"], strict=True))
    paths: list[CallPath] = []
    for node in document["nodes"]:  # a parent comes before its children
        paths.append(_deeper(paths[int(node["parent"])] if "parent" in node else (), node["label"].strip()))
    tree = "path" if "path" in columns else "source.function#callpath.address"
    records = [dict(zip(columns, row, strict=True)) for row in document["data"]]
    for record in records:
        record["path"] = None if record[tree] is None else paths[int(record[tree])]
    units = {name: about.get("attribute.unit") for name, about in columns.items() if about["is_value"]}
    metadata = {key: value for key, value in document.items() if key not in _JSON_SPLIT}
    return _caliper(output, records, units, metadata)


def _caliper(output: Output, records: list[Record], units: Record, metadata: Record) -> Records:
    """A column's name says how it was made: `sum#inclusive#sum#time.duration` sums inclusive sums over ranks.

    An `avg#` is over just the ranks that entered a region, so sums are preferred, and divided by all ranks.
    """
    present, ranks = _count_ranks(records, list(units), metadata)
    if not all(record.get("path") for record in records):
        output.note("What Caliper measured outside every region is left out.")
    if present < ranks:
        output.note("Files that hold only some of a run's ranks count as repetitions of it.")
    metrics = {}
    for column in sorted(
        units, key=lambda column: ("avg#" in column, bool(_INCLUSIVE.search(column)), column)
    ):
        *steps, measured = column.split("#")
        name = TIME if _TIMER.fullmatch(measured) else re.sub(r"^(rc|region)\.count$", "visits", measured)
        name = name.replace(".", "_")
        if name in metrics or set(steps) - _ADDITIVE or _NO_METRIC.fullmatch(measured):
            continue
        factor = float(seconds_in(units[column] or _time_unit(column, output))) if name == TIME else 1.0
        if column.startswith("avg#"):
            output.note(f"{column} is over the ranks that entered a region, so it may be too high.")
        else:
            factor /= present
        values = defaultdict[CallPath, float](float)
        for record in (each for each in records if each.get("path") and each.get(column) is not None):
            values[tuple(map(str, record["path"]))] += float(record[column]) * factor
        unit = "s" if name == TIME else units[column] or ""
        metrics[name] = _Metric(values, unit, bool(_INCLUSIVE.search(column)))
    # What a user sets, such as a size, is preferred to what follows from it, such as a number of hosts.
    stated = {
        name: float(value) if is_number(str(value)) else str(value)
        for name, value in sorted(metadata.items(), key=lambda item: item[0] in ("jobsize", "numhosts"))
        if not _BOOKKEEPING.fullmatch(name) and value not in ("", None) and not isinstance(value, list | dict)
    }
    return _regions(output, metrics, ranks, stated)


def _count_ranks(records: list[Record], columns: list[str], metadata: Record) -> tuple[int, int]:
    """How many ranks the file's values are summed over, and how many the run had."""
    present = len({record.get("mpi.rank") for record in records} - {None})
    # Some region was entered by every rank, and there the sum over the average is their number.
    sums = {name: "sum" + name[3:] for name in columns if name[:4] == "avg#" and "sum" + name[3:] in columns}
    pairs = ((float(row.get(sums[n]) or 0), float(row.get(n) or 0)) for n in sums for row in records)
    implied = max((round(total / mean) for total, mean in pairs if mean > 1e-2), default=1)
    ranks = int(metadata.get("mpi.world.size") or metadata.get("jobsize") or present or implied)
    return present or ranks, ranks


def _time_unit(column: str, output: Output) -> str:
    if unit := "s" if "scale#" in column else "ns" if column.endswith(".ns") else output.settings.unit:
        return unit
    unit = "us" if "duration" in column else "s"
    output.note(f"Caliper's {column} states no unit, so it is read in {unit}. Otherwise set data.unit.")
    return unit


CALIPER = Tool(
    "Caliper",
    {
        lambda source: re.match(r"(?:#.*+\s++)*+__rec=", source.head): _from_cali,
        lambda source: source.has_keys(*_JSON_SPLIT): _from_json_split,
        lambda source: (
            re.match(r'\{\s*"data"\s*:\s*\[\s*\[', source.head) and not source.document
        ): _from_json_split,
    },
    labels=REGION,
)
