"""CSV, TSV, Markdown tables and aligned text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import dropwhile, islice, pairwise

import pandas as pd
import pyarrow as pa

from mlperf_predict.errors import UserError
from mlperf_predict.io.parsing.cells import looks_numeric
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers.raw_table import TEXT, RawTable
from mlperf_predict.io.readers.source import NoMeasurementsError, Source, check_size
from mlperf_predict.io.sheets import drawn
from mlperf_predict.io.sheets.blocks import COMMENT, key
from mlperf_predict.io.sheets.body import under_header
from mlperf_predict.io.sheets.header import HEAD_ROWS, RULE, Row, find_header
from mlperf_predict.io.sheets.tables import Table, choose_table, find_tables, read_table, tables_in
from mlperf_predict.table.roles import guess_roles

_DELIMITERS = ("\t", ";", "|", ",")
_WIDE_GAP = re.compile(r"\s{2,}|\t")
# A unit or a spread stays with its name or number: `Time (ms)`, `4 KiB`, `2.5 ± 0.1`.
_ANY_GAP = re.compile(
    r"(?<![\s\u00b1])(?<!\+/-)(?<!\+-)\s++(?![(\[\u00b1]|\+/?-)(?!(?<=\d )(?:[KMG]i?B|B|[mun\u00b5]?s)(?!\S))"
)
_ALIGNED: dict[str, Callable[[str], list[str]]] = {
    "wide gaps": _WIDE_GAP.split,
    "any gaps": _ANY_GAP.split,
    "wide gaps between names": lambda line: (_ANY_GAP if line[-1].isdigit() else _WIDE_GAP).split(line),
    "one column": lambda line: [line],
}
_BY_POSITION = "positions"
_SAMPLE_CHARACTERS = 200_000


def recognises(source: Source) -> bool:
    return bool(source.head)


def read(source: Source, settings: ReadSettings) -> RawTable:
    sample = source.text[:_SAMPLE_CHARACTERS]
    if drawn.is_drawn(sample):
        tables = tables_in(drawn.strips(source.text, settings), settings)
        table = choose_table(tables, settings)
        if settings.table is None and _is_breakdown(table):
            raise _log_error(table, tables)
        return read_table(table, tables, "|")
    splits = {
        delimiter: list(islice(_split(sample, delimiter), HEAD_ROWS))
        for delimiter in (*(each for each in _DELIMITERS if each in sample), *_ALIGNED, _BY_POSITION)
    }
    delimiter = max(splits, key=lambda each: _fit(splits[each], each, settings))
    if delimiter in _DELIMITERS and len(source.text) > _SAMPLE_CHARACTERS:
        tables = find_tables(splits[delimiter], settings)
        if len(tables) == len(tables[0].strips if tables else []) == 1 and settings.table is None:
            header = tables[0].first.header
            body = _regular_body(source.text, delimiter, header.last_line, len(header.names))
            if body is not None:
                return under_header(tables[0].first, body, delimiter)
    rows = list(_split(source.text, delimiter))
    tables = find_tables(rows, settings)
    may_be_log = delimiter not in ("\t", ";", ",")
    try:
        table = choose_table(tables, settings)
    except UserError as error:
        raise type(error)(
            f"{error}" + "\nIf the file is a program's log, set data.pattern." * (may_be_log or not tables)
        ) from None
    is_vouched_for = settings.table is not None or settings.columns
    is_log = _is_progress(rows, table) or (may_be_log and (_is_log(rows, table) or _is_breakdown(table)))
    if is_log and not is_vouched_for:
        raise _log_error(table, tables)
    return replace(read_table(table, tables, delimiter), may_be_log=may_be_log)


def _log_error(table: Table, tables: list[Table]) -> NoMeasurementsError:
    return NoMeasurementsError(
        r"a log that no known program wrote. Pick out its numbers with data.pattern, as in "
        r"data.pattern='(?P<ranks>\d+) ranks took (?P<time>\S+)'. If the lines under line "
        f"{table.first.header.last_line} are a table of runs, set data.table={tables.index(table) + 1}."
    )


def _is_breakdown(table: Table) -> bool:
    """A timer's report of one run: the names of its parts, and their shares of the total."""
    names = table.first.header.names
    has_shares = any(re.fullmatch(r"(?i)% ?(of )?(total|time)", name) for name in names)
    return (
        has_shares and not guess_roles(names) and not any(looks_numeric(row.cells[0]) for row in table.rows)
    )


def _is_progress(rows: list[Row], table: Table) -> bool:
    """The steps of one run, between the lines that its program printed before and after them."""
    names = table.first.header.names
    if guess_roles(names) or not re.fullmatch(r"(?i)it(er\w*)?|(time.?)?step|epoch|cycle", names[0]):
        return False
    steps = [row.cells[0] for row in table.rows if row.cells[0].isdecimal()]
    prose = [row for row in rows if not COMMENT.match(row.cells[0]) and len(row.cells) != len(names)]
    return len(steps) == len(set(steps)) > 1 and len(prose) > 1


def _is_log(rows: list[Row], table: Table) -> bool:
    """Whether there is too much else round the table, or its rows are sentences such as `time: 1.5`."""
    blocks, width = [block for strip in table.strips for block in strip], len(table.first.header.names)
    body = [row for row in table.rows if len(row.cells) == width or "" in row.cells]
    own = {row.line for row in body}
    others = [
        row
        for row in rows
        if row.line not in own
        and not (COMMENT.match(row.cells[0]) or RULE.fullmatch("".join(row.cells)))
        and key(row.cells) != key(table.first.header.cells)
    ]
    surplus = (
        len(others) - sum(bool(block.title) for block in blocks if block.is_marked or block.after_gap) - 1
    )
    is_enclosed = bool(body) and any(row.line > body[-1].line for row in others)
    sentences = [row for row in body if any(cell.endswith((":", "=")) for cell in row.cells)]
    return (
        2 * len(sentences) > len(body)
        or surplus > min(max(len(body), 2), 3 if is_enclosed else 6) + len(body) // 100
    )


def _split(text: str, delimiter: str) -> Iterator[Row]:
    """The rows that hold anything."""
    if delimiter in _ALIGNED:
        for line, content in enumerate(text.split("\n"), start=1):
            if stripped := re.sub(r"^(?:[#%]|//)\s+(?!of )", "#", content.strip()):
                yield Row(line, _ALIGNED[delimiter](stripped))
        return
    if delimiter == _BY_POSITION:
        yield from _split_by_position(text)
        return
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line and "".join(cells).count(delimiter) > reader.line_num - line > 1:
                raise csv.Error("a quotation mark is never closed")
            if any(stripped_cells := [cell.strip() for cell in cells]):
                yield Row(line, stripped_cells)
            line = reader.line_num + 1
    except csv.Error as error:
        if len(text) != _SAMPLE_CHARACTERS:
            raise NoMeasurementsError(f"line {line} is not valid CSV ({error}). Mend it.") from error


def _split_by_position(text: str) -> list[Row]:
    """As pandas and R print a table, whose first cells may be blank. Nothing unless all else is filled."""
    lines = {line: content for line, content in enumerate(text.split("\n"), start=1) if content.strip()}
    used = {
        at for content in islice(lines.values(), HEAD_ROWS) for at, mark in enumerate(content) if mark != " "
    }
    spans = list(pairwise([*sorted(at for at in used if not {at - 1} & used), None]))
    rows = [Row(line, [content[a:b].strip() for a, b in spans]) for line, content in lines.items()]
    is_even = all(
        all(dropwhile("".__eq__, row.cells)) and any(map(looks_numeric, row.cells)) for row in rows[1:]
    )
    return rows if len(spans) > 1 and is_even else []


def _fit(rows: list[Row], delimiter: str, settings: ReadSettings) -> tuple[bool, bool, int, int]:
    """How much like a table the rows are: a fitting header, many even rows, many numbers."""
    data = [row.cells for row in rows if any(map(looks_numeric, row.cells))]
    if delimiter != "one column":
        data = [cells for cells in data if len(cells) > 1]
    if not data:  # a table of text alone, or a bare header
        even = delimiter in _DELIMITERS and bool(rows) and len(rows[0].cells) > 1
        return False, even, 0, delimiter == "one column"
    width, even_rows = Counter(map(len, data)).most_common(1)[0]
    header = find_header(rows, settings)
    named = header is not None and (len(header.names) == width or delimiter in _DELIMITERS)
    if delimiter == "one column" and header and "," in header.names[0] and "," in data[0][0]:
        named = False  # two columns of whole numbers, not one with decimal commas
    numbers = sum(looks_numeric(cell) for cells in data for cell in cells)
    return named, True, len(data) if delimiter in _DELIMITERS else even_rows, numbers


def _regular_body(text: str, delimiter: str, after: int, width: int) -> pd.DataFrame | None:
    """The rows below line `after` by Arrow's much faster parser, if each line is a full row."""
    import pyarrow.csv  # which small files need not pay for

    body = text.split("\n", after)[-1].rstrip("\n")
    lines = body.count("\n") + 1
    check_size(lines, width)
    if f'{delimiter} "' in body:
        return None
    names = [str(position) for position in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body.encode()),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    if table.num_rows != lines:
        return None
    cells = pd.DataFrame({at: pd.Series(table[at], dtype=TEXT).str.strip() for at in range(width)})
    # Titles, comments and further headers need a closer look.
    numeric = cells.iloc[:HEAD_ROWS, ::-1].map(looks_numeric).mean().idxmax()
    odd = cells[~cells[numeric].str.match(r"[-+.]?\d")]
    if cells[0].str.startswith("#").any() or (
        len(odd) < lines and not all(any(map(looks_numeric, row)) for row in odd.to_numpy())
    ):
        return None
    return cells.set_axis(range(after + 1, after + 1 + lines))
