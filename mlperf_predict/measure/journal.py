"""A campaign's files. The table is the only record of what is done, so nothing can disagree with it.

On a resume it may be whole, torn by a crash, or saved again by a spreadsheet.
"""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from decimal import Decimal
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from mlperf_predict.atomic import write_atomically
from mlperf_predict.errors import UserError
from mlperf_predict.io.reading import read_cells
from mlperf_predict.measure.axes import Value, has_text, spelling
from mlperf_predict.measure.job import REPETITION, STOPPED_AFTER, Outcome
from mlperf_predict.messages import printable, say
from mlperf_predict.table.formulas import add_derived
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.provenance import Provenance
from mlperf_predict.table.safe_csv import csv_cell, unguard

Row = Mapping[str, Any]

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_ROUNDED_DIGITS = 8  # a spreadsheet that shows this many may have cut off more
# A spreadsheet reads `1-2` or `1/4` as a date, and saves it with a month's name or a year.
_LIKE_A_DATE = re.compile(r"\d+[-/:]\d+")
_DATE = re.compile(r"\d+\W+[^\W\d]{3}|[^\W\d]{3}\W\d+|\d+([-/.:])\d+\1\d+.*")
_LOGGED_CHARACTERS = 4000  # from the end of each stream
_SHORTEST_SECRET = 7  # characters; shorter values, such as counts, also occur by chance


class Journal:
    """The table's rows, as text or as they were given, and its files."""

    def __init__(self, table: Path) -> None:
        self.table, self.failures = table, Path(f"{table}.failures.log")
        self.columns: list[str] = []
        self.rows: list[Row] = []
        self._torn, self._is_resaved, self._is_appendable = b"", False, False

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other collectors out. The system drops the lock when we die, so it is never stale."""
        with _writing(self.table):
            try:
                held = FileLock(self.table.with_name(f".{self.table.name}.lock")).acquire(blocking=False)
            except Timeout:
                raise UserError(f"Another collector is writing {self.table}. Wait for it to end.") from None
        with held:
            yield

    def load(self, provenance: Provenance) -> None:
        """The rows are text, spelt as the study spells. Changes nothing on disk."""
        content, needed = self.table.read_bytes(), [*provenance.space, *provenance.inputs, TIME, REPETITION]
        self._torn = _torn_end(content, needed[0])
        if self._torn == content:
            return
        own = _own_cells(content.removesuffix(self._torn))
        cells = own if own is not None and set(needed) <= set(own) else read_cells(self.table)
        try:
            for name in set(needed) - set(cells):
                raise UserError(f"has lost its column {name!r}")
            spelt = _as_collected(cells, provenance)
        except UserError as error:
            raise UserError(f"{self.table} {error}. Restore or fix it, or choose another out=.") from None
        self._is_resaved = cells is not own or not spelt.equals(cells)
        if self._is_resaved:  # a spreadsheet rounds large counts too
            numbers = {axis: float for axis, values in provenance.space.items() if not has_text(values)}
            derived = add_derived(spelt.astype(numbers), provenance.derived)
            spelt = spelt.assign(**{name: derived[name].map(spelling) for name in provenance.derived})
        self.columns, self.rows = list(spelt), spelt.to_dict("records")

    def add(self, rows: Sequence[Row], replacing: Collection[Row] = ()) -> None:
        """Put one run's rows on disk, all or none. What was torn or saved by others is first put aside."""
        columns = list(dict.fromkeys([*self.columns, *(name for row in rows for name in row)]))
        earlier = [row for row in self.rows if row not in replacing] if replacing else self.rows
        if self._torn:
            _append(Path(f"{self.table}.torn"), self._torn + b"\n")
            say(f"The last line of {self.table} was cut short. It is kept in {self.table}.torn.")
        if self._is_resaved:
            kept = next(path for n in count(1) if not (path := Path(f"{self.table}.resaved-{n}")).exists())
            write_atomically(kept, self.table.read_bytes())
            say(f"{self.table} was saved by another program, and is written anew. {kept} is that version.")
        if self._is_appendable and len(rows) == 1 and columns == self.columns and not replacing:
            _append(self.table, _lines(rows, columns))  # a crash may tear this line, but that shows
        else:
            write_atomically(self.table, _as_csv([*earlier, *rows], columns))
        self._torn, self._is_resaved, self._is_appendable = b"", False, True
        self.columns, self.rows = columns, earlier
        self.rows += rows

    def add_failure(self, outcome: Outcome, point: str, reason: str) -> None:
        """People send this log on for help, so it leaves out arguments and the values of variables."""
        entry = [f"== {datetime.now().astimezone().isoformat(timespec='seconds')} {point}: {reason}"]
        if (folder := outcome.job.folder) and folder.exists():
            entry += [f"folder: {folder.parent.name}/{folder.name}"]
        for stream, text in {"standard output": outcome.stdout, "error output": outcome.stderr}.items():
            if lines := text[-_LOGGED_CHARACTERS:].strip().splitlines():
                entry += [f"{stream}:", *(f"  {line}" for line in lines)]
        text = "\n".join(entry)
        for name, value in outcome.job.environment.items():
            text = text.replace(value, f"${name}") if len(value) >= _SHORTEST_SECRET else text
        _append(self.failures, "".join(f"{printable(line)}\n" for line in [*text.split("\n"), ""]).encode())


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror}. The runs so far are safe; "
            "fix that, and the same command goes on where it stopped."
        ) from error


def _append(path: Path, content: bytes) -> None:
    with _writing(path), path.open("ab", buffering=0) as file:
        size = file.tell()
        try:
            while content:
                content = content[file.write(content) :]
            os.fsync(file.fileno())
        except BaseException:
            file.truncate(size)
            raise


def _as_csv(rows: Iterable[Row], columns: Sequence[str]) -> bytes:
    return _lines([dict(zip(columns, columns, strict=True)), *rows], columns)


def _lines(rows: Iterable[Row], columns: Sequence[str]) -> bytes:
    """A negative number that was read as text must not be guarded as text when it is written again."""
    cells = ([str(row.get(name, "")) for name in columns] for row in rows)
    lines = (",".join(cell if _NUMBER.fullmatch(cell) else csv_cell(cell) for cell in row) for row in cells)
    return "".join(f"{line}\n" for line in lines).encode()


def _own_cells(content: bytes) -> pd.DataFrame | None:
    """The cells exactly, if the bytes are as we write them. What people save is left to the reader."""
    with suppress(csv.Error, ValueError):
        columns, *lines = ([*map(unguard, line)] for line in csv.reader(io.StringIO(content.decode())))
        rows = [dict(zip(columns, line, strict=True)) for line in lines if any(line)]
        if _as_csv(rows, columns) in (content, content + b"\n"):
            return pd.DataFrame(rows, columns=columns, dtype=object)
    return None


def _torn_end(content: bytes, first_column: str) -> bytes:
    """A last line without its line end is whole if it has every cell, and no word of it is cut short."""
    whole, _, tail = content.rpartition(b"\n")
    if not whole:
        start = f"{first_column},".encode()
        return tail if b"\r" not in tail and tail[: len(start)] == start[: len(tail)] else b""
    if b"\0" in tail or (cells := _own_cells(content)) is None or cells.empty:
        return tail if _own_cells(whole) is not None else b""
    *others, last = cells.iloc[:, -1]
    words = {"True", "False", *others}
    is_cut = (
        last not in words and not _NUMBER.fullmatch(last) and any(word.startswith(last) for word in words)
    )
    return tail if is_cut else b""


def _as_collected(cells: pd.DataFrame, provenance: Provenance) -> pd.DataFrame:
    """Undo what a spreadsheet does to numbers, labels and truth values."""
    spelt, has_commas = cells.astype(object), any("," in cell for cell in cells[TIME])
    for name, column in cells.items():
        written, values = set(column), provenance.space.get(name, [])
        lost = [value for value in values if str(value) not in written]
        spellings = {}
        for cell in written - set(map(str, values)):
            plain = cell.translate(str.maketrans(",.", ".,")) if has_commas else cell
            if name in (*provenance.space, REPETITION) or (cell and name == STOPPED_AFTER):
                spellings[cell] = _meant(name, cell, plain, lost, has_text(values))
            elif _NUMBER.fullmatch(plain) or written <= {"TRUE", "FALSE", ""}:
                spellings[cell] = plain if _NUMBER.fullmatch(plain) else cell.title()
        spelt[name] = pd.Series([spellings.get(cell, cell) for cell in column], cells.index, dtype=object)
    return spelt


def _meant(name: str, cell: str, plain: str, lost: list[Value], is_label: bool) -> str:
    """The value that a spreadsheet saved as `cell`, among the study's that are gone from the table.

    That is `true` for `TRUE`, `007` for `7`, and 123456789 for `1.23E+08`. `plain` has a decimal point.
    """
    if _DATE.fullmatch(cell) and any(_LIKE_A_DATE.fullmatch(str(value)) for value in lost):
        raise UserError(f"has {cell!r} for {name}: a spreadsheet has taken a label for a date")
    if _NUMBER.fullmatch(plain):
        number, (_, digits, exponent) = float(plain), Decimal(plain).as_tuple()
        is_exact = plain.lstrip("-").isdecimal() or (plain == str(number) and len(digits) < _ROUNDED_DIGITS)
        slack = 0 if is_label or is_exact else float(f"0.5e{exponent}")
        meant = [each for each in lost if _NUMBER.fullmatch(str(each)) and abs(float(each) - number) <= slack]
        cell = cell if is_label else plain if is_exact else spelling(number)
    elif is_label:
        meant = [value for value in lost if _tidy(str(value)) == _tidy(cell)]
    else:
        raise UserError(f"has {cell!r} for {name}, which is no plain number")
    if len(meant) > 1:
        raise UserError(f"was saved with too few digits: {name}={plain} could be {meant[0]} or {meant[1]}")
    return str(meant[0]) if meant else cell


def _tidy(text: str) -> str:
    """As the reader has it, and with truth values in one spelling."""
    text = unicodedata.normalize("NFC", text).strip()
    return text.lower() if text.lower() in ("true", "false") else text
