"""Rows from text: CSV, TSV, aligned columns, and the tables that a document draws among its prose."""

import csv
import html
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import dropwhile, groupby, islice, pairwise

import pandas as pd
import pyarrow as pa

from mlperf_predict.io.cells import looks_numeric
from mlperf_predict.io.file_table import TEXT, FileTable, as_text
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.sheets import tables
from mlperf_predict.io.sheets.tables import COMMENT, HEAD_ROWS, Block, Row, Table, blocks_of, key
from mlperf_predict.io.source import MAX_RECORDS, NoMeasurementsError, Source, check_size
from mlperf_predict.table.names import TIME_WORDS, says, units_stated
from mlperf_predict.table.roles import guess_roles

_DELIMITERS = ("\t", ";", "|", ",")
_WIDE_GAP = re.compile(r"\s{2,}|\t")
# A unit or a spread stays with its name or number: `Time (ms)`, `4 KiB`, `2.5 ± 0.1`.
_ANY_GAP = re.compile(
    r"(?<![\s\u00b1])(?<!\+/-)(?<!\+-)\s++(?![(\[\u00b1]|\+/?-)"
    r"(?!(?<=\d )(?:[KMG]i?B|B|[mun\u00b5]?s)(?:/\w+)?(?!\S))"
)
_ALIGNED: dict[str, Callable[[str], list[str]]] = {
    "wide gaps": _WIDE_GAP.split,
    "any gaps": _ANY_GAP.split,
    "wide gaps between names": lambda line: (_ANY_GAP if line[-1].isdigit() else _WIDE_GAP).split(line),
    "one column": lambda line: [line],
}
# As in `N=10,000` or `Size (rows, columns)`.
_NAME_WITH_COMMA = re.compile(
    r'(?<![^,\n])([^,"\n]*[a-zA-Z][^,"\n]*(?:= ?\d{1,3}(?:,000)+|\([^()"\n]*,[^()"\n]*\))[^,"\n]*)'
)
_SAMPLE = 200_000  # characters

_BOX = {code: "|" if chr(code) in "│┃║┆┊" else "+" for code in range(0x2500, 0x2580)}
_RULE = re.compile(r"(?=.*[-=+]{2}|\| ?:?-)[-=+:| ]{3,}")
_MARKUP = re.compile(
    r"(\*\*|__|`|\*|^[_$](?=\d))(?=\S)(.+?)(?<=\S)\1|\[([^\[\]]*)\]\([^()]*\)|</?(?:b|i|em|strong|code)>"
)
# A footnote's mark, a figure that was struck out, or an emoji after one.
_ORNAMENT = re.compile(
    r"(?<=[^\s\d])<sup>\w{1,3}</sup>| ?\[\^\w+\]|^~~[^~]+~~ +|(?<=\S) [\u26a1\u2b50\U0001f300-\U0001faff]+$"
)


def read_text(source: Source, settings: ReadSettings) -> FileTable:
    if not source.head:
        raise NoMeasurementsError("the file is empty. Check that the run or the export finished.")
    sample, rows, delimiter = source.text[:_SAMPLE], [], "|"
    if is_document(sample):
        found = tables.tables_in(list(_drawn_tables(source.text)), settings)
    else:
        possible = [*(each for each in _DELIMITERS if each in sample), *_ALIGNED, "positions"]
        heads = {each: list(islice(_split(sample, each), HEAD_ROWS)) for each in possible}
        delimiter = max(heads, key=lambda each: _fit(heads[each], each, settings))
        check_size(source.text.count("\n") - HEAD_ROWS, sum(len(row.cells) for row in heads[delimiter][-1:]))
        if delimiter in _DELIMITERS and len(source.text) > _SAMPLE and settings.table is None:
            blocks = [block for table in tables.tables_in([heads[delimiter]], settings) for block in table]
            if len(blocks) == 1 and (body := _regular_body(source.text, delimiter, blocks[0])) is not None:
                return tables.under_header(blocks[0], body, delimiter)
        cells = 0
        for row in _split(source.text, delimiter):
            rows.append(row)
            cells += len(row.cells)
            check_size(cells // 100, 100)  # the cells in all, as later rows may be much longer
        found = tables.tables_in([rows], settings)
    if found and settings.table is None and not settings.columns:
        logs = [table for table in found[:20] if _is_log(table, rows, delimiter)]
        if logs and (len(logs) == len(found[:20]) or tables.choose_table(found, settings) in logs):
            raise NoMeasurementsError(
                r"a log that no known program wrote. Pick out its numbers with data.pattern, as in "
                r"data.pattern='(?P<ranks>\d+) ranks took (?P<time>\S+)'. If it holds a table of runs, set "
                f"data.table to its number, as in data.table=1:\n{tables.listing(found)}"
            )
    return tables.read_table(tables.choose_table(found, settings), found, delimiter)


def _is_log(table: Table, rows: list[Row], delimiter: str) -> bool:
    """Whether a program printed it about one run. `rows` are the whole file's, unless that is a document."""
    names, may_be_log = table[0].names, delimiter not in ("\t", ";", ",")
    own = (row for block in table for row in block.rows)
    body = {row.line: row.cells for row in own if len(row.cells) == len(names) or "" in row.cells}
    outside = (row for row in rows if row.line not in body and not COMMENT.match(row.cells[0]))
    others = [row.line for row in outside if key(row.cells) != key(names)]
    is_enclosed = bool(body and others) and max(others) > max(body)
    # The steps of a run between other output, or a timer's report of its parts and their shares.
    is_progress = is_enclosed and re.fullmatch(r"(?i)it(er\w*)?|(time.?)?step|epoch|cycle", names[0])
    is_breakdown = may_be_log and any(re.fullmatch(r"(?i)% ?(of )?(total|time)", name) for name in names)
    if (is_progress or is_breakdown) and not guess_roles(names[is_progress is not None :]):
        return True
    # Too much else stands round the table, or its rows are sentences such as `time: 1.5`.
    allowed = len(table) + min(max(len(body), 2), 3 if is_enclosed else 6) + len(body) // 100
    sentences = sum(any(cell.endswith((":", "=")) for cell in cells) for cells in body.values())
    return may_be_log and bool(rows) and (len(others) > allowed or 2 * sentences > len(body))


def _split(text: str, delimiter: str) -> Iterator[Row]:
    """The rows that hold anything but a rule."""
    if delimiter in _DELIMITERS:
        rows = _csv_rows(text, delimiter)
    elif delimiter in _ALIGNED:
        marks = "#|//|%" if "\n%" in text else "#|//"  # a first line alone may start with `% peak`
        lines = (re.sub(rf"^(?:{marks})\s+(?!of )", "#", line.strip()) for line in text.split("\n"))
        rows = (Row(number, _ALIGNED[delimiter](line)) for number, line in enumerate(lines, start=1) if line)
    else:
        rows = _rows_by_position(text)
    return (r for r in rows if r.cells[0][:1].isdigit() or not re.fullmatch(r"|[-=+:_*#| ]{3,}", r.text))


def _csv_rows(text: str, delimiter: str) -> Iterator[Row]:
    if delimiter == ",":
        head, rest = text[:2000], text[2000:]
        text = head + rest if '"' in head else _NAME_WITH_COMMA.sub(r'"\1"', head) + rest
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 1
    try:
        for cells in reader:
            if reader.line_num > line and "".join(cells).count(delimiter) > reader.line_num - line > 1:
                raise csv.Error("a quotation mark is never closed")
            yield Row(line, [cell.strip() for cell in cells] or [""])
            line = reader.line_num + 1
    except csv.Error as error:
        if not 0 <= len(text) - _SAMPLE < 2000:  # the sample may end inside a cell
            raise NoMeasurementsError(f"line {line} is not valid CSV ({error}). Fix it.") from error


def _rows_by_position(text: str) -> Iterator[Row]:
    """As pandas and R print a table, whose first cells may be blank. Nothing unless all else is filled."""
    lines = {line: content for line, content in enumerate(text.split("\n"), start=1) if content.strip()}
    used = {at for each in islice(lines.values(), HEAD_ROWS) for at, mark in enumerate(each) if mark != " "}
    spans = list(pairwise([*sorted(at for at in used if at - 1 not in used), None]))
    rows = (Row(line, [content[a:b].strip() for a, b in spans]) for line, content in lines.items())
    head = list(islice(rows, HEAD_ROWS))
    indented = (list(dropwhile("".__eq__, row.cells)) for row in head[1:])
    if len(spans) > 1 and all(all(cells) and any(map(looks_numeric, cells)) for cells in indented):
        yield from (*head, *rows)


def _fit(rows: list[Row], delimiter: str, settings: ReadSettings) -> tuple[bool, bool, int, int]:
    """How much like a table the rows are: a fitting header, many even rows, many numbers."""
    is_single = delimiter == "one column"
    data = [r.cells for r in rows if (is_single or len(r.cells) > 1) and any(map(looks_numeric, r.cells))]
    if not data:  # a table of text alone, or a bare header
        return False, delimiter in _DELIMITERS and bool(rows) and len(rows[0].cells) > 1, 0, is_single
    width, even_rows = Counter(map(len, data)).most_common(1)[0]
    headers = [block.names for block in blocks_of(rows, settings)]
    # One column has no comma in its name: those would be two of whole numbers, not one with decimal commas.
    fitting = [each for each in headers if len(each) == width and not (is_single and "," in each[0])]
    numbers = sum(looks_numeric(cell) for cells in data for cell in cells)
    if delimiter in _DELIMITERS:
        return bool(headers), True, len(data), numbers
    return bool(fitting), True, even_rows, numbers


def _regular_body(text: str, delimiter: str, block: Block) -> pd.DataFrame | None:
    """The rows below a block's header by Arrow's much faster parser, if each line is a full row."""
    import pyarrow.csv  # which small files need not pay for

    body, names = text.split("\n", block.line)[-1].rstrip("\n"), [*map(str, range(len(block.names)))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body.encode()),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    cells = pd.DataFrame({at: pd.Series(table[at], dtype=TEXT).str.strip() for at in range(len(names))})
    # Titles, comments, further headers and quotes after a space need a closer look.
    numeric = cells.iloc[:HEAD_ROWS, ::-1].map(looks_numeric).mean().idxmax()
    odd = cells[~cells[numeric].str.match(r"[-+.]?\d")]
    has_titles = len(odd) < len(cells) and not all(any(map(looks_numeric, row)) for row in odd.to_numpy())
    is_even = len(cells) == body.count("\n") + 1 and not ('"' in body and f'{delimiter} "' in body)
    if has_titles or not is_even or cells[0].str.startswith("#").any():
        return None
    return cells.set_axis(cells.index + block.line + 1)


def is_document(text: str) -> bool:
    """Whether it draws a table with bars and a rule: Markdown, HTML, LaTeX, psql's, or a box."""
    pairs = pairwise(line.strip("> \t") for line in text.translate(_BOX).split("\n"))
    ruled = (line for line, under in pairs if _RULE.fullmatch(under) and under.strip("-= "))
    is_ruled = any("|" in line and not _RULE.fullmatch(line) for line in ruled)
    return is_ruled or "\\begin{tabular" in text or "<table" in text.lower()


def _drawn_tables(text: str) -> Iterator[list[Row]]:
    """The rows of each table, below its titles: the lines above it, and then its heading."""
    check_size(max(text.count("\n"), text.count("<") // 4), 1, MAX_RECORDS)
    text = re.sub(r"(?is)<table[\s>].*?</table>", _from_html, text)
    text = re.sub(r"(?i)<h\d[^<>]*>(.*?)</h\d>", r"# \1", text).translate(_BOX)
    lines = [re.sub(r"^> (?=\|)", "", line.strip()) for line in text.split("\n")]
    lines = [*map(_from_latex, lines)] if "\\begin{tabular" in text else lines
    everywhere = [line for line in lines if tables.FOR_ALL.search(line)][:1]
    parts = list(_parts(lines))
    prose = [[] if is_table else [row.text for row in rows] for is_table, rows in parts] + [[]]
    seen = Counter[tuple[str, ...]]()
    for at, rows in ((at, rows) for at, (is_table, rows) in enumerate(parts) if is_table):
        above, below = prose[at - 1], prose[at + 1]
        titles = [*above[-2:], *[line for line in above if line.startswith("#")][-1:]] or [f"table {at + 1}"]
        # The unit may also be stated in the line below a table, or once for all of them.
        is_own = len(below) > 2 or at + 2 >= len(parts)
        footnote = [line for line in below[:is_own] if says(line, TIME_WORDS) and not line.startswith("#")]
        titles[:0] = [] if any(map(units_stated, titles)) else footnote or everywhere
        # Two tables are two things, even under headings that read the same.
        seen[name := (titles[-1], *key(rows[0].cells))] += 1
        titles[-1] += f" ({seen[name]})" * (seen[name] > 1)
        yield [*(Row(0, [title], "title") for title in titles), rows[0]._replace(role="header"), *rows[1:]]


def _parts(lines: list[str]) -> Iterator[tuple[bool, list[Row]]]:
    """Prose and tables in turn. Beside drawn tables there may be some that only wide gaps divide."""
    rules = {number for number, line in enumerate(lines, start=1) if _RULE.fullmatch(line)}
    rows = [Row(at, _cells(line)) for at, line in enumerate(lines, start=1) if line and at not in rules]
    pending: list[Row] = []
    for kind, group in groupby(rows, lambda row: "|" in lines[row.line - 1] or -len(row.cells)):
        run = [row for row in group if any(row.cells)]
        is_aligned = kind < -1 and len(run) > 2 and all(any(map(looks_numeric, row.cells)) for row in run[1:])
        if not is_aligned and not (kind is True and any({row.line - 1, row.line + 1} & rules for row in run)):
            pending += run
            continue
        yield from [(False, pending)] * bool(pending)
        pending = []
        # A further header and its rule start another table, even without a gap.
        ruled = [at for at, (n, _, _) in enumerate(run) if at and n + 1 in rules and "+" not in lines[n]]
        starts = [n for n in ruled if not (lines[run[n].line - 2] and any(map(looks_numeric, run[n].cells)))]
        yield from ((True, run[start:end]) for start, end in pairwise([0, *starts, None]))
    yield False, pending


def _cells(line: str) -> list[str]:
    """Without markup, which wraps whole words: 2*n*n is arithmetic."""
    cells = []
    for cell in re.split(
        r"(?<!\\)\|" if "|" in line else _WIDE_GAP, line.removeprefix("|").removesuffix("|")
    ):
        cell = html.unescape(cell) if ";" in cell else cell
        cell = re.sub(r"\\(?:text|math)(?:bf|it|tt|rm)?\{([^{}]*)\}|\\([|_%])", r"\1\2", cell.strip())
        cell = _ORNAMENT.sub("", re.sub(r"(?<=\d)<sup>(\d+)</sup>", r"^\1", cell.replace("<br>", " ")))
        for _ in range(2 * (len(cell) < 500 and not re.search(r"\w\*\w", cell))):
            cell = _MARKUP.sub(r"\2\3", cell)
        cells.append(cell.replace("\\pm", "\u00b1"))
    return cells


def _from_html(found: re.Match[str]) -> str:
    """The table as Markdown draws it, in as many lines, so that later ones keep their numbers."""
    read = partial(pd.read_html, flavor="lxml", thousands=None, keep_default_na=False)
    # Without its tags, 10<sup>3</sup> would be 103.
    markup = re.sub(r"(?is)<(s|del)>.*?</\1>", "", re.sub(r"(?i)(?<=\d)<sup>", "^", found[0]))
    try:
        width = read(io.StringIO(markup))[0].shape[1]
        # The cells stay text, or 1.000 would be 1 even beside decimal commas.
        frame = read(io.StringIO(markup), converters=dict.fromkeys(range(width), str))[0]
    except (ValueError, IndexError):  # it has no cells
        return ""
    levels = (dict.fromkeys(map(str, name if isinstance(name, tuple) else [name])) for name in frame)
    names = [" ".join(each for each in level if not each.startswith("Unnamed:")) for level in levels]
    rows = [names] * (frame.columns.dtype.kind != "i") + frame.astype(object).to_numpy().tolist()
    rows = [row[:1] if len(set(row)) == 1 and not looks_numeric(as_text(row[0])) else row for row in rows]
    lines = ["|" + "|".join(as_text(cell).replace("|", "\\|") for cell in row) + "|" for row in rows]
    captions = re.findall(r"(?is)<caption[^<>]*>\s*(.*?)\s*</caption>", found[0])
    drawn = "\n".join(["", *captions, *lines[:1], "|--|", *lines[1:], ""])
    return drawn + "\n" * (found[0].count("\n") - drawn.count("\n"))


def _from_latex(line: str) -> str:
    line, is_ruled = re.subn(r"\\(?:hline|(?:top|mid|bottom)rule|cline\{.*?\}|begin\{tabular.*)", "", line)
    cells = re.sub(r"(?<!\\)&", "|", line.partition("\\\\")[0])
    return f"|{cells}|" if "&" in line else line.strip() or "+--+" * bool(is_ruled)
