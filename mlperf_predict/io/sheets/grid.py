"""From the rows of a sheet to a table, past comments, rules and repeated headers."""

import re
from collections import Counter
from typing import NamedTuple

import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.parsing.cells import looks_numeric
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers.raw_table import NAME, TEXT, RawTable
from mlperf_predict.io.readers.source import NoMeasurementsError, check_size
from mlperf_predict.io.sheets.header import HEAD_ROWS, RULE, Header, Row, find_header
from mlperf_predict.table.names import REPETITION_WORDS, is_timing, says, time_unit, words
from mlperf_predict.table.units import SECONDS


class _Title(NamedTuple):
    line: int
    text: str
    heads_a_block: bool  # evidently, unlike a passing remark


def table_from_rows(rows: list[Row], settings: ReadSettings, delimiter: str = "") -> RawTable:
    header = find_header(rows, settings)
    if header is None:
        raise NoMeasurementsError(
            "no header row, and no format that is read here. If it is a table, name its columns: "
            "data.columns=[processors,size,time]."
        )
    width = len(header.names)
    check_size(len(rows), width)
    below = [row for row in rows if row.line > header.last_line]
    # Between gaps an empty cell leaves no trace, so a short row's cells could belong to any column.
    least = width if len(delimiter) > 1 else 0
    body, skipped = [], []
    for row in below:
        count = len(row.cells)
        if count == width or (count > least and not any(row.cells[width:])) or _is_remark(row.cells):
            body.append(row)
        else:
            skipped.append((row.line, f"{count} fields under a header of {width}"))
    if len(skipped) > len(body):
        raise NoMeasurementsError(
            f"line {skipped[0][0]} has {skipped[0][1]}, as most lines do. Quote cells that hold the "
            "delimiter, or name the columns with data.columns."
        )
    cells = [row.cells if len(row.cells) == width else (row.cells + [""] * width)[:width] for row in body]
    frame = pd.DataFrame(cells, index=[row.line for row in body], columns=range(width), dtype=TEXT)
    return table_from_body(header, frame, skipped, delimiter)


def table_from_body(
    header: Header, body: pd.DataFrame, skipped: list[tuple[int, str]], delimiter: str
) -> RawTable:
    """`body` holds the text below the header, its columns by position."""
    body, titles = _without_interruptions(header, body, skipped)
    sections = _sections(titles, body.index)
    named = [at for at, name in enumerate(header.names) if name or (body[at] != "").any()]
    frame = body[named].set_axis(_distinct([header.names[at] or f"unnamed {at + 1}" for at in named]), axis=1)
    if sections is not None and "section" not in frame:
        frame.insert(0, "section", sections)
    table = RawTable(frame, skipped=skipped, delimiter=delimiter)
    units = {time_unit(title) for title in header.titles if re.search(r"[(\[:]|\bin ", title)} - {None}
    if len(units) == 1:
        table.unit = next(spelling for spelling, seconds in SECONDS.items() if seconds in units)
    return table


def _distinct(names: list[str]) -> list[str]:
    """A name that repeats is numbered, as the columns of repetitions usually are."""
    totals, seen = Counter(names), Counter[str]()
    distinct: list[str] = []
    for name in names:
        candidate = name
        while candidate in distinct or (totals[name] > 1 and candidate in totals):
            seen[name] += 1
            candidate = f"{name} {seen[name]}"
        distinct.append(candidate)
    return distinct


def _is_remark(cells: list[str]) -> bool:
    return cells[0].startswith("#") or not any(map(looks_numeric, cells)) or len(cells) == 1


def _without_interruptions(
    header: Header, body: pd.DataFrame, skipped: list[tuple[int, str]]
) -> tuple[pd.DataFrame, list[_Title]]:
    """The rows of data, and the titles that stood above and between them."""
    titles = [_Title(header.last_line, text, False) for text in header.titles[-1:]]
    if body.empty:
        return body, titles
    numbers = {at: body[at].iloc[:HEAD_ROWS].map(looks_numeric).mean() for at in body}
    is_number = body[max(numbers, key=numbers.__getitem__)].str.match(r"[-+.]?\d")
    commented = body[0].str.match(r"#(?:$|[^A-Z]|.*[a-z])")  # but #N/A is a spreadsheet's error
    if commented.mean() > 0.5 and is_number[commented].any():
        commented[:] = False  # names such as #1
    written = [cell.casefold() for cell in header.cells if cell]
    dropped = []
    for line, *cells in body[commented | ~is_number | (body[0] == "".join(header.cells[:1]))].itertuples():
        filled = [cell for cell in cells if cell]
        if [cell.casefold() for cell in filled] == written:
            if titles and titles[-1].line >= line - 2:
                titles[-1] = titles[-1]._replace(heads_a_block=True)
        elif commented[line] and any(map(looks_numeric, filled[1:])):
            skipped.append((line, "commented out"))
        elif not filled or RULE.fullmatch("".join(filled)):
            pass
        elif commented[line]:
            titles.append(_Title(line, " ".join(filled), False))
        elif filled == cells[:1] and len(cells) > 1 and numbers[0] >= 0.5 and not looks_numeric(cells[0]):
            titles.append(_Title(line, cells[0], line == body.index[0]))
        else:
            _refuse_a_second_header(line, filled, written)
            continue
        dropped.append(line)
    return body.drop(index=dropped) if dropped else body, titles


def _sections(titles: list[_Title], lines: pd.Index) -> pd.Series | None:
    """Each row's title, where titles such as `N = 1000` divide the sheet into blocks."""
    if not titles or lines.empty:
        return None
    texts = pd.Series({title.line: title.text.lstrip("# ") for title in titles})
    sections = texts.reindex(lines, method="ffill")
    shapes = {re.sub(r"[\d.,]+", "", text) for text in sections.dropna().unique()}
    if sections.nunique() < 2 or sections.isna().any():
        return None
    if all(len(words(shape)) == 1 and says(shape, REPETITION_WORDS) for shape in shapes):
        return None
    return sections.astype(NAME) if len(shapes) == 1 or any(title.heads_a_block for title in titles) else None


def _refuse_a_second_header(line: int, cells: list[str], first: list[str]) -> None:
    shared = {cell.casefold() for cell in cells}.intersection(first)
    if len(cells) > 1 and shared and not any(map(looks_numeric, cells)) and any(map(is_timing, cells)):
        raise UserError(f"another table starts in line {line}. Save each table to a file of its own.")
