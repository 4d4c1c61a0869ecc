"""Tables whose cells have types: workbooks, Parquet, JSON, JSON Lines, and a caller's DataFrame."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any

import pandas as pd
import pyarrow as pa

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.io import source as limits
from mlperf_predict.io.file_table import FileTable, Record, Records, as_text, frame_of, with_text_cells
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.sheets.tables import Row, choose_table, read_table, tables_in
from mlperf_predict.io.source import NoMeasurementsError, Source, check_bytes, check_size, parse_json
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.names import is_timing, match, words
from mlperf_predict.table.roles import guess_roles

_ZIP, _XLS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# Below any comments.
_JSON = re.compile(r'(?:(?:(?:#|//).*+|/\*(?s:.*?)\*/)\s*+)*+(?:\{\s*["}]|\[\s*[\[{\]])')


def read_workbook(source: Source, settings: ReadSettings) -> FileTable | None:
    if not source.content.startswith((_ZIP, _XLS)):
        return None
    try:
        sheets = {name: tables_in([rows], settings) for name, rows in _sheets(source.content) if rows}
    except UserError:
        raise
    except Exception as error:  # of zipfile, zlib or calamine
        raise NoMeasurementsError(f"not a readable workbook ({error}). Save it as xlsx or CSV.") from error
    if not sheets:
        raise NoMeasurementsError("the workbook is empty. Check that it was saved.")
    if not (named := match(settings.sheet, sheets)) and settings.sheet is not None:
        raise UserError(f"there is no sheet {settings.sheet!r}. {did_you_mean(settings.sheet, sheets)}")
    firsts = [(name, table[0]) for name, tables in sheets.items() for table in tables]
    timed = [name for name, block in firsts if block.names_a_time or match(settings.target, block.names)]
    if not named and len(timed := list(dict.fromkeys(timed))) > 1:
        raise UserError(f"several sheets hold times ({', '.join(timed)}). Choose one with data.sheet.")
    name = named or next(iter(timed), None) or max(sheets, key=lambda name: bool(sheets[name]))
    table = read_table(choose_table(sheets[name], settings), sheets[name])
    table.notes += [f"The sheet {name!r} is read. For another, set data.sheet."] * (len(sheets) > 1)
    return table


def _sheets(content: bytes) -> Iterator[tuple[str, list[Row]]]:
    """Formulas give the values that were saved with them."""
    from python_calamine import CalamineWorkbook

    if content.startswith(_ZIP):
        archive = zipfile.ZipFile(io.BytesIO(content))
        check_bytes(sum(part.file_size for part in archive.infolist()), limits.MAX_TEXT_BYTES)
        for name in archive.namelist():  # calamine sets aside memory for every cell up to the farthest one
            check_size(*_extent(archive.read(name)))
    book, cells = CalamineWorkbook.from_filelike(io.BytesIO(content)), 0
    for name in book.sheet_names:
        sheet = book.get_sheet_by_name(name)
        height, width = (last + 1 for last in sheet.end or (0, 0))
        check_size((cells := cells + height * width) // width, width)
        grid = [[*map(as_text, row)] for row in sheet.to_python(skip_empty_area=False)]
        for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
            # A cell merged downwards is meant for each of its rows that holds anything of its own.
            for row in filter(any, grid[top + 1 : bottom + 1]):
                row[left] = grid[top][left]
        yield name, [Row(line, row) for line, row in enumerate(grid, start=1) if any(row)]


def _extent(xml: bytes) -> tuple[int, int]:
    """The rows and columns that a part of a workbook spans: by its cells' places, or in ods by repeats."""
    letters = max(re.findall(rb' r="([A-Z]+)\d', xml), key=lambda each: each.rjust(9), default=b"")
    height = max(map(int, re.findall(rb' r="[A-Z]+(\d+)"[^<>/]*>', xml)), default=0)
    width = sum((code - 64) * 26**at for at, code in enumerate(reversed(letters)))
    for sheet in (each.rpartition(b"office:value-type")[0] for each in xml.split(b"</table:table>")):
        height += sum(map(int, re.findall(rb'rows-repeated="(\d+)', sheet)))
        for row in (sheet + b"office:value-type").split(b"<table:table-row")[1:]:
            repeats = re.findall(rb'columns-repeated="(\d+)', row.rpartition(b"office:value-type")[0])
            width = max(width, sum(map(int, repeats)) + row.count(b"office:value-type"))
    return height, width


def read_parquet(source: Source, settings: ReadSettings) -> FileTable | None:
    if not source.content.startswith(b"PAR1") or source.content[4:5].isalnum() or b"\0" not in source.content:
        return None
    import pyarrow.parquet as pq  # which other formats need not pay for

    try:
        file = pq.ParquetFile(pa.BufferReader(source.content))
        check_size(file.metadata.num_rows, file.metadata.num_columns)
        batches, size = [], 0
        for batch in file.iter_batches(4096):  # repeated text is stored once, so the file shows no size
            batches.append(batch)
            check_bytes(size := size + batch.nbytes, limits.MAX_BYTES)
        # Without pandas' metadata, an index comes back as the column that it is.
        frame = pa.Table.from_batches(batches, file.schema_arrow).flatten().to_pandas(ignore_metadata=True)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise UserError(f"damaged Parquet ({str(error).strip()[:100]}). Export it again.") from error
    return read_frame(frame, settings)


def read_frame(frame: pd.DataFrame, settings: ReadSettings) -> FileTable:
    """Rows are numbered from 1. An index with a name is a column."""
    check_size(*frame.shape)
    flat = frame.reset_index([name for name in frame.index.names if name is not None and name not in frame])
    names = [" ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in flat]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UserError(f"several columns are named {repeated[0]!r}. Rename or drop all but one.")
    table = FileTable(with_text_cells(flat.set_axis(names, axis=1).set_axis(range(1, len(flat) + 1))))
    # `read_measurements` returns every target as `time`, and notes what it really is.
    target = frame.attrs.get("target", TIME)
    if TIME in names and target != TIME and "unit" in frame.attrs:
        name = TIME if match(settings.target, [TIME]) else str(target)
        table.frame = table.frame.drop(columns={name} - {TIME}, errors="ignore").rename(columns={TIME: name})
        table.target, table.units = name, {name: str(frame.attrs["unit"])}
    elif TIME in names and frame.attrs.get("per"):
        table.units = {TIME: f"s/{frame.attrs['per']}"}
    return table


def read_json(source: Source, settings: ReadSettings) -> FileTable | None:
    """In a document, records have no lines of their own, so they are numbered instead."""
    first = [line.startswith('{"') for line in source.head.split("\n")[:100] if line.strip()]
    if not _JSON.match(source.head) and 2 * sum(first) <= len(first):
        return None
    table, document = FileTable(), source.document
    if isinstance(document, dict):
        lists = [value for value in document.values() if _are_records(value)]
        units = {key: value for key, value in document.items() if words(key)[-1:] in (["unit"], ["units"])}
        document = [units | record for record in lists[0]] if len(lists) == 1 else [document]
    if document is not None and not _are_records(document):
        raise NoMeasurementsError("this JSON holds no list of records. Write one object for each run.")
    records = enumerate(document, start=1) if document else json_lines(source, table)
    is_only = len(document or []) == 1
    runs = ((line, run) for line, each in records for run in _runs(dict(_flatten(each)), is_only))
    table.frame = frame_of(runs)
    if len(table.skipped) > len(table.frame):
        raise NoMeasurementsError("damaged or cut-off JSON. Fix it, or export it again.")
    return table


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def json_lines(source: Source, table: FileTable) -> Records:
    for line, text in source.lines():
        if ";" in text:  # TaLPas has these where JSON has commas
            text = re.sub(r'("(?:[^"\\]|\\.)*+")|;', lambda found: found[1] or ",", text)
        record, rest = parse_json(text)
        if isinstance(record, dict) and rest in ("", ","):
            yield line, record
        elif re.search(r'[{}"]', text):
            table.skipped.append((line, "not a whole JSON object"))


def _flatten(record: Record, prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    if depth > limits.MAX_NESTING:
        raise UserError(limits.TOO_DEEP)
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key.strip()}.", depth + 1)
        else:
            yield prefix + key.strip(), value


def _runs(record: Record, is_only: bool) -> Iterator[Record]:
    """A list of times is so many runs. Where lists of the same length stand beside it, each is a column."""
    lists = {key: value for key, value in record.items() if isinstance(value, list) and value}
    times = [key for key in lists if is_timing(key)]
    if not times and (is_only or not any(map(is_timing, record))):
        times = [key for key in lists if key in ("results", "value", "values", "means")]
    if not times or (len(times) > 1 and not is_only):
        return iter([record])
    # A run's own list, such as its grid, may be as long by chance.
    keys = [key for key in lists if is_only or key in times or guess_roles([key])]
    keys = [key for key in keys if len(lists[key]) == len(lists[times[0]])]
    return (record | {key: lists[key][at] for key in keys} for at in range(len(lists[times[0]])))
