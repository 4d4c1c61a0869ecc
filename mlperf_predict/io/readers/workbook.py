"""Excel workbooks (xlsx)."""

import io
import warnings
import zipfile
from typing import Any

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers.raw_table import RawTable, as_text
from mlperf_predict.io.readers.source import NoMeasurementsError, Source, check_size
from mlperf_predict.io.sheets.header import Row, find_header
from mlperf_predict.io.sheets.tables import choose_table, find_tables, read_table
from mlperf_predict.table.names import match

MAX_UNPACKED_BYTES = 2**28


def recognises(source: Source) -> bool:
    return source.content.startswith(b"PK\x03\x04")


def read(source: Source, settings: ReadSettings) -> RawTable:
    sheets = _load(source)
    if settings.sheet is not None:
        if (name := match(settings.sheet, sheets)) is None:
            raise UserError(f"there is no sheet {settings.sheet!r}. {did_you_mean(settings.sheet, sheets)}")
        return _read_sheet(sheets[name], settings)
    headers = {name: header for name, rows in sheets.items() if (header := find_header(rows, settings))}
    tables = [name for name, header in headers.items() if header.names_a_time] or list(headers or sheets)[:1]
    if not tables:
        raise NoMeasurementsError("the workbook is empty. Check that it was saved.")
    if len(tables) > 1:
        raise UserError(f"several sheets hold times ({', '.join(tables)}). Choose one with data.sheet.")
    table = _read_sheet(sheets[tables[0]], settings)
    if len(sheets) > 1:
        table.notes.append(f"The sheet {tables[0]!r} is read. For another, set data.sheet.")
    return table


def _read_sheet(rows: list[Row], settings: ReadSettings) -> RawTable:
    tables = find_tables(rows, settings)
    return read_table(choose_table(tables, settings), tables)


def _load(source: Source) -> dict[str, list[Row]]:
    """The rows of each sheet that has any. Formulas give the values that were saved with them."""
    import openpyxl  # takes a fifth of a second, which other formats need not pay

    try:
        unpacked = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(source.content)).infolist())
        if unpacked > MAX_UNPACKED_BYTES:
            raise UserError(
                f"unpacks to more than the limit of {MAX_UNPACKED_BYTES // 2**20} MiB. Save it as CSV."
            )
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            book = openpyxl.load_workbook(io.BytesIO(source.content), data_only=True)
        return {sheet.title: rows for sheet in book.worksheets if (rows := _rows(sheet))}
    except UserError:
        raise
    except Exception as error:  # openpyxl passes on whatever zipfile, zlib and the XML parser raise
        raise NoMeasurementsError(
            f"not a readable xlsx workbook ({error}). Save it again as xlsx or CSV."
        ) from error


def _rows(sheet: Any) -> list[Row]:
    check_size(sheet.max_row, sheet.max_column)
    grid = [
        [as_text(cell) for cell in row] for row in sheet.iter_rows(min_row=1, min_col=1, values_only=True)
    ]
    for merged in sheet.merged_cells.ranges:
        # A cell merged downwards is meant for each of its rows that holds anything of its own.
        for row in filter(any, grid[merged.min_row : merged.max_row]):
            row[merged.min_col - 1] = grid[merged.min_row - 1][merged.min_col - 1]
    return [Row(line, cells) for line, cells in enumerate(grid, start=1) if any(cells)]
