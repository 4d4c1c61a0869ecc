"""Find the table in a sheet as people keep it: under a title, with a row of units, among comments."""

import re
from collections import Counter
from dataclasses import dataclass
from statistics import median_high
from typing import NamedTuple

import pandas as pd

from mlperf_predict.data.cells import looks_numeric
from mlperf_predict.data.names import is_timing, match, time_unit
from mlperf_predict.data.readers.source import NoMeasurementsError, check_size
from mlperf_predict.data.readers.table import NAME, TEXT, RawTable
from mlperf_predict.data.settings import ReadSettings
from mlperf_predict.data.units import SECONDS, SIZE
from mlperf_predict.data.writing import unguard
from mlperf_predict.errors import UserError

HEAD_ROWS = 200  # the header is among these
_RULE = re.compile(r"[-=+:_*#| ]{3,}")


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Header:
    last_line: int
    names: list[str]
    cells: list[str]  # as written, to know it when it comes again
    titles: list[str]  # the lines above it
    names_a_time: bool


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
    body, sections = _without_interruptions(header, body, skipped)
    named = [at for at, name in enumerate(header.names) if name or (body[at] != "").any()]
    frame = body[named].set_axis(_distinct([header.names[at] or f"unnamed {at + 1}" for at in named]), axis=1)
    if sections is not None and "section" not in frame:
        frame.insert(0, "section", sections)
    table = RawTable(frame, skipped=skipped, delimiter=delimiter)
    units = {time_unit(title) for title in header.titles if re.search(r"[(\[:]|\bin ", title)} - {None}
    if len(units) == 1:
        table.unit = next(spelling for spelling, seconds in SECONDS.items() if seconds in units)
    return table


def find_header(rows: list[Row], settings: ReadSettings) -> Header | None:
    rows = [row for row in rows[:HEAD_ROWS] if not _RULE.fullmatch("".join(row.cells))]
    numeric = [any(map(looks_numeric, row.cells)) for row in rows]
    filled = [sum(map(bool, row.cells)) for row in rows]
    width = median_high(
        [count for count, is_data in zip(filled, numeric, strict=True) if is_data] or filled or [0]
    )

    def names_a_time(cells: list[str]) -> bool:
        return any(len(cell) < 100 and is_timing(cell) for cell in cells) or bool(
            match(settings.target, cells)
        )

    def merit(at: int) -> tuple[bool | int, ...]:
        cells = rows[at].cells
        leads_data = any(numeric[at + 1 : at + 2]) or (at + 1 < len(rows) and _is_units(rows[at + 1].cells))
        is_full = filled[at] >= width - (width > 2)
        return is_full and not numeric[at] and names_a_time(cells), is_full, not numeric[at], leads_data, -at

    first_data = next(
        (at for at, row in enumerate(rows) if filled[at] >= width and looks_numeric(row.cells[0])), None
    )
    candidates = [
        at
        for at, row in enumerate(rows[:first_data])
        if filled[at] >= min(2, width)
        and not (at and filled[at - 1] >= width and not numeric[at - 1] and _is_units(row.cells))
        and (not numeric[at] or _heads_a_wide_table(row.cells))
    ]
    at = max(candidates, key=merit, default=None)
    if settings.columns:
        line = rows[at].line if at is not None and not numeric[at] else 0
        return Header(
            line, [str(name) for name in settings.columns], rows[at].cells if at and line else [], [], True
        )
    if at is None:
        return None
    names, last_line = _names(rows, at), rows[at].line
    if at + 1 < len(rows) and _is_units(units := rows[at + 1].cells):
        names = [_with_unit(name, unit) for name, unit in zip(names, units + [""] * len(names), strict=False)]
        last_line = rows[at + 1].line
    titles = [" ".join(filter(None, row.cells))[:200] for row in rows[:at]]
    return Header(last_line, names, rows[at].cells, titles, names_a_time(names) or numeric[at])


def _heads_a_wide_table(cells: list[str]) -> bool:
    """As in `size,1,2,4,8`: a name, then ever larger whole numbers."""
    numbers = [cell for cell in cells if looks_numeric(cell)]
    if len(numbers) < 2 or looks_numeric(cells[0]):
        return False
    if all(re.fullmatch(r"[0-9]+(\.0*)?", cell) for cell in numbers):
        return [float(cell) for cell in numbers] == sorted({float(cell) for cell in numbers})
    return all(re.fullmatch(r"\d+ ?(?:[KMG]i?)?B?", cell, re.IGNORECASE) for cell in numbers)


def _is_units(cells: list[str]) -> bool:
    units = [cell.strip("()[]#").casefold() for cell in cells if cell.strip("-")]
    known = [unit for unit in units if unit in SECONDS or SIZE.fullmatch(unit) or unit.endswith("/s")]
    is_named = any(is_timing(unit) and unit not in SECONDS for unit in units)
    return (
        bool(known) and 2 * len(known) >= len(units) and not is_named and not any(map(looks_numeric, cells))
    )


def _with_unit(name: str, unit: str) -> str:
    unit = unit.strip("()[]-#")
    return f"{name} ({unit})" if unit and unit not in re.findall(r"[(\[](.*?)[)\]]", name) else name


def _names(rows: list[Row], at: int) -> list[str]:
    names = [" ".join(unguard(cell).translate(_FULL_WIDTH).split()) for cell in rows[at].cells]
    names[0] = re.sub(r"^#+ ?(?!of )(?=.)", "", names[0])
    data_width = max((len(row.cells) for row in rows[at + 1 :]), default=len(names))
    # An unquoted comma splits a name, as in `N=10,000` or `Size (rows, columns)`.
    for position in range(len(names) - 1, 0, -1):
        left, right = names[position - 1 : position + 1]
        split = left.count("(") > left.count(")") or (left[-1:].isdigit() and re.match(r"\d{3}\b", right))
        if split and len(names) > data_width:
            names[position - 1 : position + 1] = [f"{left},{right}"]
    if "".join(names).isupper():  # capitals throughout say nothing, though N may differ from n
        names = [name.lower() if len(name) > 1 else name for name in names]
    if at and rows[at - 1].line == rows[at].line - 1 and len(above := rows[at - 1].cells) == len(names):
        repeated, group = {name for name, count in Counter(names).items() if count > 1}, ""
        for position, name in enumerate(names):
            group = above[position] or group
            names[position] = (
                f"{group} {name}".strip() if name and name in repeated else name or above[position]
            )
    return names


_FULL_WIDTH = str.maketrans("\uff08\uff09\uff3b\uff3d", "()[]")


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
    return cells[0].startswith("#") or not any(map(looks_numeric, cells))


def _without_interruptions(
    header: Header, body: pd.DataFrame, skipped: list[tuple[int, str]]
) -> tuple[pd.DataFrame, pd.Series | None]:
    """Drops comments, rules and repeats of the header. Titles above those repeats name sections."""
    if body.empty:
        return body, None
    numbers = max(body, key=lambda at: sum(map(looks_numeric, body[at].iloc[:HEAD_ROWS])))
    commented = body[0].str.match(r"#(?![A-Z/0]+[!?]?$)")  # but #N/A is a spreadsheet's error
    commented &= commented.mean() < 0.5 or not body[numbers][commented].map(looks_numeric).any()
    suspects = body[
        commented | ~body[numbers].str.match(r"[-+.]?\d") | (body[0] == "".join(header.cells[:1]))
    ]
    written = [cell.casefold() for cell in header.cells if cell]
    dropped, titles, title = [], {header.last_line: "".join(header.titles[-1:])}, (0, "")
    for line, *cells in suspects.itertuples():
        filled = [cell for cell in cells if cell]
        if [cell.casefold() for cell in filled] == written:
            if title[0] >= line - 2 and title[1]:
                titles[line] = title[1]
                dropped.append(title[0])
        elif commented[line]:
            title = (line, " ".join(filled))
            skipped += [(line, "commented out")] if len(filled) > 1 and looks_numeric(filled[-1]) else []
        elif filled and not _RULE.fullmatch("".join(filled)):
            title = (line, filled[0]) if len(filled) == 1 else title
            _refuse_a_second_header(line, filled, written)
            continue
        dropped.append(line)
    body = body.drop(index=dropped) if dropped else body
    if len(titles) < 2 or len(set(titles.values())) < 2:
        return body, None
    return body, pd.Series(titles).str.lstrip("# ").reindex(body.index, method="ffill").astype(NAME)


def _refuse_a_second_header(line: int, cells: list[str], first: list[str]) -> None:
    shared = {cell.casefold() for cell in cells}.intersection(first)
    if len(cells) > 1 and shared and not any(map(looks_numeric, cells)) and any(map(is_timing, cells)):
        raise UserError(
            f"a second table with other columns starts in line {line}. Save each to a file of its own."
        )
