"""The second step: a sheet's rows are cut into blocks, and blocks under the same header are one table."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.cells import NO_NUMBER, looks_numeric, parse
from mlperf_predict.io.file_table import NAME, SECTION, TEXT, FileTable
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.source import NoMeasurementsError, check_size
from mlperf_predict.table import names
from mlperf_predict.table.names import is_timing, match, quantity_named, words
from mlperf_predict.table.roles import guess_roles
from mlperf_predict.table.safe_csv import unguard
from mlperf_predict.table.units import SECONDS, is_unit

HEAD_ROWS = 200  # enough to show a sheet's layout
COMMENT = re.compile(r"#(?![A-Z][A-Z/0]+[!?]?$)")  # but #N/A is a spreadsheet's error
_FACT = re.compile(r"(?:[#%]|//) ?\w+ ?(?:: ?|= ?)\S+")  # a comment such as `# mesh: fine`
FOR_ALL = re.compile(r"(?i)(\ball (\w+ )?(times|timings|results)|(times|timings) are|^# times)\b.{0,30} in ")
_SIZE = re.compile(r"(?i)\d+ ?(?:[KMG]i?)?B?")
_FULL_WIDTH = str.maketrans("\uff08\uff09\uff3b\uff3d", "()[]")
_STATISTIC_WORDS = names.STATISTIC_WORDS | names.vocabulary("averages means medians standard min max")


class Row(NamedTuple):
    line: int
    cells: list[str]
    role: str = ""  # header or title, where a document's drawing shows that

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def text(self) -> str:
        return " ".join(filter(None, self.cells))[:200]


@dataclass
class Block:
    names: list[str]
    line: int = 0  # the last of its header
    titles: list[str] = field(default_factory=list)  # the last is its own
    rows: list[Row] = field(default_factory=list)

    @property
    def title(self) -> str:
        return self.titles[-1].strip("#-=*_: ") if self.titles else ""

    @property
    def names_a_time(self) -> bool:
        return any(is_timing(name[:100]) or looks_numeric(name) for name in self.names)

    @property
    def unit(self) -> str | None:
        """The one unit of time that its titles state."""
        stated = (unit for title in self.titles for unit in names.units_stated(title))
        units = {SECONDS[unit]: unit for unit in stated if unit in SECONDS}
        return units.popitem()[1] if len(units) == 1 else None

    @property
    def fractions(self) -> set[int]:
        """The columns in which many numbers are not whole, as measured ones are not."""
        rows = [row.cells[: len(self.names)] for row in self.rows[:50]]
        found = Counter(at for cells in rows for at, cell in enumerate(cells) if parse(cell)[0] % 1 > 0)
        return {at for at, count in found.items() if count > max(1, len(rows) / 3)}


Table = list[Block]


def key(cells: list[str]) -> tuple[str, ...]:
    """The same for a header whenever it comes."""
    return tuple(cell.lstrip("# ").casefold() for cell in cells if cell)


def tables_in(grids: list[list[Row]], settings: ReadSettings) -> list[Table]:
    tables: defaultdict[object, Table] = defaultdict(list)
    for block in (block for rows in grids for block in _side_by_side(rows, settings)):
        tables[key(block.names), _other_figures(block)].append(block)
    filled = [[block for block in table if block.rows] for table in tables.values()]
    return list(filter(None, filled)) or list(tables.values())[:1]


def _side_by_side(rows: list[Row], settings: ReadSettings) -> list[Block]:
    """Tables may stand beside one another, but a single table may have an empty column too."""
    top = rows[:HEAD_ROWS]
    used = sorted({at for row in top if row.filled > 1 for at, cell in enumerate(row.cells) if cell})
    starts = [after for before, after in pairwise(used) if after > before + 1]
    if not starts and (blocks := blocks_of(top, settings)):
        # With no empty column between them: the first name again, or another count before the same name.
        head = [cell.casefold() for row in top if row.line == blocks[0].line for cell in row.cells]
        counts = [at for at in range(2, len(head) - 1) if head[at + 1] == head[1] and guess_roles([head[at]])]
        starts = [at for at in range(2, len(head)) if (head[at] == head[0] != "") or at in counts]
    if settings.columns or not starts:
        return blocks_of(rows, settings)
    strips = [
        blocks_of([row._replace(cells=row.cells[a:b]) for row in rows if any(row.cells[a:b])], settings)
        for a, b in pairwise([0, *starts, None])
    ]
    first, *others = firsts = [strip[0] for strip in strips if strip] or [Block([])]
    headers = [name for block in firsts for name in set(key(block.names))]
    # A whole table starts with something that was chosen, and goes on to something that was measured.
    chosen = [b for b in firsts if len(b.names) > 1 and 0 not in b.fractions and not is_timing(b.names[0])]
    are_whole = sum(bool(block.names_a_time or block.fractions) for block in chosen) > 1
    are_notes = first.names_a_time and all(len(block.rows) != len(first.rows) for block in others)
    are_apart = len(key(first.names)) > 1 and (len(set(headers)) < len(headers) or are_whole or are_notes)
    return [block for strip in strips for block in strip] if are_apart else blocks_of(rows, settings)


def blocks_of(rows: list[Row], settings: ReadSettings) -> list[Block]:
    """Each row is a header, a row of units, a title, or a row of the table."""
    numeric = [not row.role and any(map(looks_numeric, row.cells)) for row in rows]
    is_data = [has and not COMMENT.match(row.cells[0]) for row, has in zip(rows, numeric, strict=True)]
    is_data = is_data if any(is_data) else numeric  # names, such as #1
    labels = {row.cells[0] for row, data in zip(rows, is_data, strict=True) if data}
    blocks = [Block([*map(str, settings.columns or [])])]
    header: Row | None = None
    for at, row in enumerate(rows):
        block, role, after_gap = blocks[-1], row.role, at > 0 and row.line > rows[at - 1].line + 1
        if header and not block.rows and block.line == rows[at - 1].line and _is_units(row.cells):
            block.names = [*map(_with_unit, block.names, row.cells + [""] * len(block.names))]
            block.line = row.line
            continue
        if not role and not (is_data[at] and looks_numeric(row.cells[0])):
            end = next((n for n in range(at + 1, min(at + 30, len(rows))) if is_data[n]), 0)
            below = rows[end] if end else None
            between = (r for r in rows[at + 1 : end] if r.filled > 1 and not COMMENT.match(r.text))
            is_apart = (after_gap or not block.rows) and all(_is_units(each.cells) for each in between)
            if not (settings.columns and numeric[at]) and _is_header(row, below, header, is_apart):
                role = "header"
            elif not block.names or _is_title(row, below or next(reversed(block.rows), None), labels):
                role = "title"
        # As gnuplot's data sets do, untitled runs may start afresh below an empty line.
        is_afresh = after_gap and not block.titles and block.rows and row.cells[0] == block.rows[0].cells[0]
        if is_afresh or (role and block.rows):
            blocks.append(block := Block(block.names, block.line))
        if role == "header":
            header, block.line = row, row.line
            block.names = block.names if settings.columns else _names(row, rows[at - 1])
        elif role == "title":
            block.titles.append(row.text)
        else:
            block.rows.append(row)
    if not blocks[-1].rows:  # a remark below the table may state its unit
        blocks[0].titles[:0] = filter(FOR_ALL.search, blocks[-1].titles[:1])
    if blocks[0].names:  # the first may only list facts about the runs, such as `Machine,A` and `Cores,64`
        is_list = all(row.filled <= 2 and not looks_numeric(row.cells[0]) for row in blocks[0].rows)
        return blocks[is_list and not blocks[0].names_a_time and blocks[-1].names != blocks[0].names :]
    # A table of text alone, or one whose rows do not fit its header.
    first = max(rows[: [*numeric, True].index(True)], key=lambda row: row.filled, default=None)
    return [Block(_names(first, first), first.line, rows=rows[rows.index(first) + 1 :])] if first else []


def _is_header(row: Row, below: Row | None, last: Row | None, is_apart: bool) -> bool:
    """`below` is the next row with numbers, and `is_apart` says that no row of a table is in the way."""
    own, known = key(row.cells), key(last.cells) if last else ()
    if own == known or below is None:
        return own == known
    if numbers := [cell for cell in row.cells if looks_numeric(cell)]:
        # That of a wide table has ever larger whole numbers: once, or under each of several titles.
        values = [parse(cell)[0] for cell in numbers]
        rising = sorted({value for value in values if value % 1 == 0})
        are_sizes = all(map(_SIZE.fullmatch, numbers)) and not numbers[-1].isdigit()
        is_wide = len(rising) > 1 and (are_sizes or values == rising * (len(values) // len(rising)))
        is_alike = own[:1] == known[:1] or own[1:] == known[1:]
        is_alike |= is_apart and looks_numeric(below.cells[0])
        is_bare = are_sizes or not any(parse(cell)[1] for cell in numbers)
        return is_wide and is_bare and (last is None or (len(own) == below.filled and is_alike))
    fits = abs(len(own) - below.filled) <= 1 or (last is None and len(row.cells) == len(below.cells))
    if not fits or len(own) < min(2, below.filled) or any(map(NO_NUMBER.fullmatch, own[1:])):
        return False
    is_evident = any(map(is_timing, own)) or not set(own).isdisjoint(known)
    if last and (len(own) < 2 or COMMENT.match(row.cells[0])):
        return is_evident and len(own) == below.filled > 1
    is_plain = is_apart and (last is None or len(own) >= below.filled - (not row.cells[0]))
    return (is_evident or is_plain) and (any(map(is_timing, own[1:])) or not _FACT.fullmatch(row.text))


def _is_title(row: Row, data: Row | None, labels: set[str]) -> bool:
    """`data` is a row of the table nearby, which shows what its rows look like."""
    first, has_number = row.cells[0], any(map(looks_numeric, row.cells[1:]))
    if data is None:
        return bool(COMMENT.match(first))
    is_alike = len(row.cells) == len(data.cells)
    if COMMENT.match(first):  # unless it is a run that was commented out
        starts_alike = looks_numeric(first.lstrip("# ")) == looks_numeric(data.cells[0].lstrip("#"))
        return not (is_alike and starts_alike and has_number)
    if row.filled == 1:
        return data.filled > 1 and not has_number and (first not in labels or not first)
    # Gaps between its words have split it.
    return not is_alike and (not has_number or looks_numeric(data.cells[0])) and bool(first)


def _is_units(cells: list[str]) -> bool:
    units = [cell.strip("()[]#") for cell in cells if cell.strip("-")]
    is_named = any(looks_numeric(unit) or (is_timing(unit) and not is_unit(unit)) for unit in units)
    is_named |= any(unit.casefold() in {*names.AVERAGE_WORDS, "max"} for unit in units)  # as is `min`
    return 0 < len(units) <= 2 * sum(map(is_unit, units)) and not is_named


def _with_unit(name: str, unit: str) -> str:
    unit = unit.strip("()[]-#")
    is_new = name and unit and unit not in re.findall(r"[(\[](.*?)[)\]]", name)
    return f"{name} ({unit})" if is_new else name or unit


def _names(row: Row, above: Row) -> list[str]:
    """The row above may name groups of columns, such as `Time` and `Speed-up`."""
    own = [" ".join(unguard(cell).translate(_FULL_WIDTH).split()) for cell in row.cells]
    own[0] = re.sub(r"^#++(?! of ) ?(?=.)", "", own[0])
    if "".join(own).isupper():  # capitals throughout say nothing, though N may differ from n
        own = [name.lower() if len(name) > 1 else name for name in own]
    is_next = (above.line == row.line - 1 or above.role == "header") and len(above.cells) == len(own)
    if is_next and not any(map(looks_numeric, above.cells)):
        counts, group = Counter(own), ""
        is_upper = above.role == "header" or (above.filled > 1 and own[0] in ("", above.cells[0]))
        for at, name in enumerate(own):
            group = above.cells[at] or group
            within = f"{group} {'@' * looks_numeric(name)}{name}".strip()  # `Time 1` would be a repetition
            is_part = counts[name] > 1 or (is_upper and names.time_unit(group) and name != group)
            own[at] = within if name and is_part else name or above.cells[at]
    return own


def _other_figures(block: Block) -> str:
    """The title, or a wide table's corner, if it says that the numbers below it are no runs' times."""
    is_timed = any(map(is_timing, block.names))
    if not is_timed and (unit := names.other_unit(block.titles)):
        return unit
    has_own_header = is_timed and bool(block.rows) and block.rows[0].line <= block.line + 2
    for title in (block.title, *block.names[: any(map(looks_numeric, block.names))]):
        parts = set(words(re.sub(r"[(\[].*", "", title)))
        is_statistic = parts & _STATISTIC_WORDS and parts <= _STATISTIC_WORDS | names.TIME_WORDS
        is_named = quantity_named(title) and (len(parts) == 1 or names.unit_named(title))
        is_speedup = names.is_speedup(title) and not is_timing(title)
        is_other = is_speedup or (is_named and not re.search(r"\d", title))
        if is_statistic or (is_other and not has_own_header):
            return title
    return ""


def choose_table(tables: list[Table], settings: ReadSettings) -> Table:
    """The one that `data.table` names, or else the only one that can hold the target."""
    if not tables:
        raise NoMeasurementsError(
            "no header row, and no format that is read here. If it is a table, name its columns: "
            "data.columns=[processors,size,time]. If it is a program's log, set data.pattern."
        )
    if settings.table is not None:
        return _named(tables, str(settings.table))
    candidates = tables
    for test in (
        lambda block: match(settings.target, block.names),
        lambda block: not _other_figures(block),
        lambda block: any(looks_numeric(cell) for row in block.rows[:50] for cell in row.cells),
        lambda block: (
            block.names_a_time or any(not quantity_named(block.names[at]) for at in block.fractions)
        ),
    ):
        candidates = [table for table in candidates if test(table[0])] or candidates
    if len(candidates) > 1:
        raise UserError(
            f"another table starts in line {candidates[1][0].line}. Choose one, as in "
            f"data.table={tables.index(candidates[0]) + 1}:\n{listing(tables)}"
        )
    return candidates[0]


def _named(tables: list[Table], wanted: str) -> Table:
    """Blocks under the same header are one table, but a title picks its own block."""
    if wanted in map(str, range(1, len(tables) + 1)):
        return tables[int(wanted) - 1]
    for fits in (str.__eq__, str.__contains__):
        found = [b for table in tables for b in table if fits(b.title.casefold(), wanted.casefold())]
        if len({(block.title, key(block.names)) for block in found}) == 1:
            return found
    raise UserError(f"data.table={wanted} names no single table. Choose by number:\n{listing(tables)}")


def listing(tables: list[Table]) -> str:
    lines = []
    for number, table in enumerate(tables[:20], start=1):
        titles = "".join(f"{block.title[:60]!r}, " for block in table[:4] if block.title)
        header = ", ".join(filter(None, table[0].names))
        lines.append(f"  {number}: {titles}from line {table[0].line}: {header[:100]}")
    return "\n".join(lines)


def read_table(table: Table, tables: list[Table], delimiter: str = "") -> FileTable:
    width, rows = len(table[0].names), [row for block in table for row in block.rows]
    check_size(len(rows), width)
    cells = [row.cells if len(row.cells) == width else (row.cells + [""] * width)[:width] for row in rows]
    body = pd.DataFrame(cells, index=[row.line for row in rows], columns=range(width), dtype=TEXT)
    found, sizes = under_header(table[0], body, delimiter), [len(block.rows) for block in table]
    if len(table) > 1 and SECTION not in found.frame:
        is_titled = _titles_divide(table)
        labels = [block.title or "none" if is_titled else f"table {at + 1}" for at, block in enumerate(table)]
        found.frame.insert(0, SECTION, pd.array(labels, dtype=NAME).repeat(sizes))
        found.left_out |= {} if is_titled else {SECTION: "the blocks are repetitions"}
    units = pd.Series([block.unit for block in table], dtype=TEXT).ffill().fillna("s")  # until the next one
    if len({SECONDS[unit] for unit in units}) > 1 and not match("unit", found.frame):
        found.frame["unit"] = units.array.repeat(sizes)
    # Between gaps an empty cell leaves no trace, so a short row's cells could belong to any column.
    least = width if len(delimiter) > 1 else 0
    faults, has_runs = [], not all(COMMENT.match(row.cells[0]) for row in rows)
    for _, own, _ in rows:
        if (len(own) < least or any(own[width:])) and any(map(looks_numeric, own)):
            faults.append(f"{len(own)} fields under a header of {width}")
        else:
            faults.append("commented out" if has_runs and COMMENT.match(own[0]) else "")
    found.skip([*map(bool, faults)], filter(None, faults))
    if len(ragged := [each for each in found.skipped if "fields" in each[1]]) > len(found.frame):
        raise NoMeasurementsError(
            "line {} has {}, as most lines do. Quote cells that hold the delimiter, or name the columns with "
            "data.columns. For a program's log, set data.pattern.".format(*ragged[0])
        )
    if len(tables) > 1 and table in tables:
        number = tables.index(table) + 1
        found.notes.append(f"Table {number} is read; data.table picks another.\n{listing(tables)}")
    return found


def under_header(block: Block, body: pd.DataFrame, delimiter: str) -> FileTable:
    """`body` holds the text below the block's header, by position. Names that repeat are numbered."""
    used = {at: n or f"unnamed {at + 1}" for at, n in enumerate(block.names) if n or (body[at] != "").any()}
    totals, seen = Counter(used.values()), Counter[str]()
    for at, name in used.items():
        while totals[name] > 1 and used[at] in totals:
            seen[name] += 1
            used[at] = f"{name} {seen[name]}"
    frame = body[list(used)].rename(columns=used)
    return FileTable(frame, unit=block.unit, titles=block.titles, delimiter=delimiter)


def _titles_divide(table: Table) -> bool:
    """Whether the titles, such as `N = 1000`, say how the blocks differ. Remarks and `Run 2` do not."""
    titles = {block.title for block in table}
    shapes = {" ".join(words(re.sub(r"[\d.,]+", "", title))) for title in titles - {""}}
    if len(titles) < 2 or shapes <= names.REPETITION_WORDS:
        return False
    have_headers = len({block.line for block in table}) == len(table) and all(b.title for b in table[1:])
    start_afresh = len({block.rows[0].cells[0] for block in table}) == 1
    return have_headers or ("" not in titles and (len(shapes) == 1 or start_afresh))
