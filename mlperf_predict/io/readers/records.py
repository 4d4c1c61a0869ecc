"""JSON Lines, and JSON that holds a list of records."""

import json
import re
from collections.abc import Iterator
from typing import Any

from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers.raw_table import RawTable, frame_of
from mlperf_predict.io.readers.source import MAX_NESTING, NoMeasurementsError, Source, parse_json, too_deep
from mlperf_predict.table.names import is_timing, words
from mlperf_predict.table.roles import guess_roles


def recognises(source: Source) -> bool:
    if re.match(r'\{\s*["}]|\[\s*[\[{\]]', source.head):
        return True
    lines = [line for line in source.head.split("\n")[:100] if line.strip()]
    return sum(line.startswith('{"') for line in lines) > len(lines) / 2


def read(source: Source, settings: ReadSettings) -> RawTable:
    skipped: list[tuple[int, str]] = []
    records = _from_lines(source, skipped) if source.document is None else _from_document(source.document)
    rows = [
        (line, run) for line, record in records for run in _runs(dict(_flatten(record)), len(records) == 1)
    ]
    return RawTable(frame_of(rows), skipped=skipped)


def _from_document(document: Any) -> list[tuple[int, dict[str, Any]]]:
    """Records have no lines of their own here, so they are numbered instead."""
    if isinstance(document, dict):
        lists = [value for value in document.values() if _are_records(value)]
        units = {key: value for key, value in document.items() if words(key)[-1:] in (["unit"], ["units"])}
        document = [units | record for record in lists[0]] if len(lists) == 1 else [document]
    if not _are_records(document):
        raise NoMeasurementsError("this JSON holds no list of records. Write one object for each run.")
    return list(enumerate(document, start=1))


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _from_lines(source: Source, skipped: list[tuple[int, str]]) -> list[tuple[int, dict[str, Any]]]:
    records = []
    for line, text in source.lines():
        try:
            record = parse_json(text.removesuffix(","))
        except json.JSONDecodeError:
            record = None
        if isinstance(record, dict):
            records.append((line, record))
        else:
            skipped.append((line, "not a whole JSON object"))
    if len(skipped) > len(records):
        try:
            parse_json(source.text)
        except json.JSONDecodeError as error:
            raise NoMeasurementsError(
                f"damaged or cut-off JSON ({error.msg} in line {error.lineno}). Mend it, or export it again."
            ) from error
    return records


def _flatten(record: dict[str, Any], prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    if depth > MAX_NESTING:
        raise too_deep()
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key.strip()}.", depth + 1)
        else:
            yield prefix + key.strip(), value


def _runs(record: dict[str, Any], is_only: bool) -> list[dict[str, Any]]:
    """A list of times is so many runs. Where lists of the same length stand beside it, each is a column."""
    lists = {key: value for key, value in record.items() if isinstance(value, list) and value}
    times = [key for key in lists if is_timing(key)]
    if not times and (is_only or not any(map(is_timing, record))):
        times = [key for key in lists if key in ("results", "value", "values", "means")]
    if not times or (len(times) > 1 and not is_only):
        return [record]
    columns = {key: value for key, value in lists.items() if len(value) == len(lists[times[0]])}
    if not is_only:  # a run's own list, such as its grid, may be as long by chance
        columns = {key: value for key, value in columns.items() if key in times or guess_roles([key])}
    return [record | dict(zip(columns, run, strict=True)) for run in zip(*columns.values(), strict=True)]
