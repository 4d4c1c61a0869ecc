"""Slurm's accounting: `sacct -P`, `sacct -p`, and its default aligned table."""

import csv
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from mlperf_predict.errors import UserError
from mlperf_predict.io.parsing.cells import clock_seconds
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers.raw_table import RawTable, frame_of
from mlperf_predict.io.readers.source import Source
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.names import match, vocabulary

_FIELDS = vocabulary(
    "jobid jobidraw jobname elapsed elapsedraw state exitcode ncpus alloccpus nnodes allocnodes ntasks "
    "alloctres partition account user submit start end timelimit cputime totalcpu maxrss nodelist reqmem"
)
_HEADERLESS = re.compile(
    r"(?=\d[\w.+\[\]%,-]*\|)(?=.*\|(?:COMPLETED|FAILED|TIMEOUT|CANCELLED|RUNNING|OUT_OF_MEMORY|NODE_FAIL))"
)
# Each count's fields, best first; those with "=" are keys inside AllocTRES.
_COUNTS = {
    "nodes": ("nnodes", "allocnodes", "node=", "reqnodes"),
    "cpus": ("ncpus", "alloccpus", "cpu=", "reqcpus"),
    "tasks": ("ntasks",),
    "gpus": ("gres/gpu=",),
}
_LABELS = {"job_name": "jobname", "cluster": "cluster", "partition": "partition"}


def recognises(source: Source) -> bool:
    first = source.head[:5000].partition("\n")[0]
    is_headerless = _HEADERLESS.match(first) or (first[:1].isdigit() and "|" in first and _has_steps(source))
    return bool(is_headerless or _header(source))


def _has_steps(source: Source) -> bool:
    return bool(re.search(r"\d\.(batch|extern)\b", source.head))


def read(source: Source, settings: ReadSettings) -> RawTable:
    # A job's own line covers its steps, so only one kind of record is a measurement.
    kinds = ("job", "step") if match("record", settings.where) else ("job",)
    rows, notes = [], []
    skipped: list[tuple[int, str]] = []
    for line, record in _records(source, settings, skipped):
        kind = _kind(record)
        if kind == "step" and kind not in kinds:
            notes.append("Whole jobs are read. For the srun steps inside them, set data.where.record=step.")
        if kind not in kinds:
            continue
        if failure := _failure(record):
            skipped.append((line, f"the {kind} {failure}"))
        else:
            rows.append((line, _row(record) | {"record": kind}))
        if "state" not in record:
            notes.append(
                "The export has no State column, so timed-out and cancelled jobs may be among the rows."
            )
    frame = frame_of(rows, names=(*_LABELS, "record"))
    inputs = [*_LABELS, *_COUNTS]
    left_out = dict.fromkeys(frame.columns.difference([*inputs, TIME]), "accounting detail")
    return RawTable(frame, inputs, TIME, "s", {"gpus": 0.0}, left_out, skipped, notes)


def _header(source: Source) -> tuple[int, list[str], str] | None:
    """The header's line, names and delimiter."""
    for line, text in enumerate(source.text[:20_000].split("\n")[:50], start=1):
        for delimiter in ("|", ",", ";", "\t", " "):
            names = [_field_name(name) for name in _split(text, delimiter)]
            known = _FIELDS.intersection(names)
            has_id = not known.isdisjoint({"jobid", "jobidraw"}) or (delimiter == "|" and "jobname" in known)
            # A table of the user's own may well have a JobID and a State; it has few of the other fields.
            own = delimiter != "|" and len(known) < 0.8 * len(names) and not _has_steps(source)
            slurm_only = (
                not known.isdisjoint({"ncpus", "alloccpus", "nnodes", "alloctres"}) and "elapsed" in known
            )
            if len(known) >= 2 and not own and (has_id or (slurm_only and delimiter == "|")):
                return line, names, delimiter
    return None


def _records(
    source: Source, settings: ReadSettings, skipped: list[tuple[int, str]]
) -> Iterator[tuple[int, dict[str, str]]]:
    start, names, delimiter = _header(source) or (0, [], "|")
    names = [_field_name(str(name)) for name in settings.columns or names]
    if not names:
        raise UserError(
            "sacct output without a header. Name its fields in order: data.columns=[JobID,Elapsed,...]."
        )
    if not {"elapsed", "elapsedraw"} & set(names) and not {"start", "end"} <= set(names):
        raise UserError("this sacct export has no Elapsed field. Export it again with Elapsed in --format.")
    spans: list[tuple[int, int]] = []
    for line, text in enumerate(source.text.split("\n")[start:], start=start + 1):
        if delimiter == " " and re.fullmatch(r"-[- ]+", text):
            spans = [dashes.span() for dashes in re.finditer("-+", text)]
            continue
        fields = [text[left:right] for left, right in spans] or _split(text, delimiter)
        fields = [field.strip() for field in fields]
        if len(fields) < 2 or not any(fields) or _field_name(fields[0]) == names[0]:
            continue  # other output, or the header of the next export
        if len(fields) < len(names) - (names[-1] == "") or any(fields[len(names) :]):
            skipped.append((line, f"{len(fields)} fields where {len(names)} are named"))
        else:
            yield line, {name: field for name, field in zip(names, fields, strict=False) if name}


def _split(text: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return text.split()
    # sacct never quotes, so a quotation mark in a job's name is text; a spreadsheet that saved it again does.
    quoted = text.startswith('"') or delimiter != "|"
    return next(csv.reader([text[:100_000]], delimiter=delimiter)) if quoted else text.split(delimiter)


def _field_name(text: str) -> str:
    return re.sub(r"%.*|[\W_]", "", text).casefold()


def _kind(record: dict[str, str]) -> str:
    _, dot, step = record.get("jobid", record.get("jobidraw", "")).partition(".")
    if dot:
        return "step" if step[:1].isdigit() else "script"
    has_id = "jobid" in record or "jobidraw" in record
    return "script" if not has_id and record.get("jobname") in ("batch", "extern") else "job"


def _failure(record: dict[str, str]) -> str | None:
    if "state" in record:
        state = record["state"].upper()
        return None if state in ("COMPLETED", "CD") else f"is {state.partition(' ')[0] or 'in no state'}"
    code = record.get("exitcode", "0:0")
    return None if code == "0:0" else f"failed with exit code {code}"


def _row(record: dict[str, str]) -> dict[str, Any]:
    resources = record.get("alloctres") or record.get("reqtres", "")
    fields = record | dict(re.findall(r"([^,=]+=)([^,]*)", resources))
    row: dict[str, Any] = {name: record[field] for name, field in _LABELS.items() if field in record}
    for name, sources in _COUNTS.items():
        counts = (re.fullmatch(r"(\d+\.?\d*)([KM]?)", fields.get(field, "")) for field in sources)
        if count := next(filter(None, counts), None):
            row[name] = round(float(count[1][:15]) * 1024 ** " KM".index(count[2] or " "))
    used = {*_LABELS.values(), *(field for sources in _COUNTS.values() for field in sources)}
    return {name: text for name, text in record.items() if name not in used} | row | {TIME: _elapsed(record)}


def _elapsed(record: dict[str, str]) -> float | None:
    if record.get("elapsedraw", "").isdecimal():
        return float(record["elapsedraw"])
    if "elapsed" in record:
        return float(record["elapsed"]) if record["elapsed"].isdecimal() else clock_seconds(record["elapsed"])
    try:
        return (
            datetime.fromisoformat(record["end"]) - datetime.fromisoformat(record["start"])
        ).total_seconds()
    except (KeyError, TypeError, ValueError):
        return None
