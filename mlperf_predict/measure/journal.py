"""A campaign's files. The table is the only record of what is done, so nothing can disagree with it."""

import csv
import errno
import fcntl
import io
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import pandas as pd

from mlperf_predict.atomic import write_atomically
from mlperf_predict.errors import UserError
from mlperf_predict.measure.launchers.launcher import Outcome
from mlperf_predict.table.safe_csv import to_csv, unguard

_LOGGED_CHARACTERS = 4000  # from the end of each stream


class Journal:
    """The table's rows, as text or as they were given, and its files."""

    def __init__(self, table: Path) -> None:
        self.table = table
        self.failures = table.with_name(f"{table.name}.failures.log")
        self.columns: list[str] = []
        self.rows: list[Mapping[str, Any]] = []

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other collectors out. The system drops the lock when we die, so it is never stale."""
        path = self.table.with_name(f"{self.table.name}.lock")
        with self._explaining_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            lock = path.open("ab")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The last holder removes the file; a lock on a removed file would keep nobody out.
                taken = not os.path.samestat(os.fstat(lock.fileno()), path.stat())
            except OSError as error:
                # Some cluster file systems have no locks. Measuring there matters more.
                taken = error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
            if taken:
                raise UserError(
                    f"Another collector is writing {self.table}. Wait for it, or choose another out=."
                )
            try:
                yield
            finally:
                path.unlink(missing_ok=True)

    def load(self) -> None:
        """Read the table, but for a last line that a crash cut short. Changes nothing on disk."""
        content = self.table.read_bytes() if self.table.exists() else b""
        whole = content.rpartition(b"\n")[0]
        try:
            lines = list(csv.reader(io.StringIO(whole.decode("utf-8-sig"), newline="")))
        except (UnicodeDecodeError, csv.Error) as error:
            raise UserError(
                f"{self.table} is damaged ({error}). Restore it, or choose another out=."
            ) from error
        self.columns, self.rows = [unguard(name) for name in lines[0]] if lines else [], []
        for number, cells in enumerate(lines[1:], start=2):
            if len(cells) == len(self.columns):
                self.rows.append(dict(zip(self.columns, map(unguard, cells), strict=True)))
            elif cells:
                raise UserError(
                    f"{self.table}, line {number}, has {len(cells)} cells, not {len(self.columns)}. "
                    "Delete the line, and that run will be measured again."
                )

    def add(self, rows: Sequence[Mapping[str, Any]]) -> None:
        """Put one run's rows on disk, all or none."""
        columns = list(dict.fromkeys([*self.columns, *(name for row in rows for name in row)]))
        lines = to_csv(pd.DataFrame(rows, columns=columns, dtype=object)).partition("\n")[2]
        with self._explaining_errors(self.table):
            if columns != self.columns:
                write_atomically(self.table, self._widened(columns) + lines)
            elif len(rows) > 1:
                write_atomically(self.table, self.table.read_bytes() + lines.encode())
            else:
                # Only a single line is safe to append: if a crash tears it, its missing newline tells.
                _append(self.table, lines)
        self.columns = columns
        self.rows += rows

    def mend(self) -> None:
        """Cut off the torn line that `load` passed over."""
        if self.table.exists() and not (content := self.table.read_bytes()).endswith(b"\n"):
            with self._explaining_errors(self.table):
                os.truncate(self.table, content.rfind(b"\n") + 1)

    def add_failure(self, outcome: Outcome, point: str, reason: str) -> None:
        entry = [
            f"== {datetime.now().astimezone().isoformat(timespec='seconds')} {point}: {reason}",
            f"command: {shlex.join(outcome.job.argv)}",
        ]
        for stream, text in {"standard output": outcome.stdout, "error output": outcome.stderr}.items():
            if text.strip():
                entry += [f"{stream}:", *(f"  {line}" for line in _printable(text).splitlines())]
        with self._explaining_errors(self.failures):
            _append(self.failures, "\n".join(entry) + "\n\n")

    def _widened(self, columns: list[str]) -> str:
        rows = [[_restored(row.get(name, "")) for name in columns] for row in self.rows]
        return to_csv(pd.DataFrame(rows, columns=columns, dtype=object))

    @contextmanager
    def _explaining_errors(self, path: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(
                f"Cannot write {path}: {error.strerror}. The runs so far are safe; "
                "mend that, and the same command goes on where it stopped."
            ) from error


def _append(path: Path, text: str) -> None:
    with path.open("ab", buffering=0) as file:
        size, rest = file.tell(), text.encode(errors="replace")
        try:
            while rest:
                rest = rest[file.write(rest) :]
            os.fsync(file.fileno())
        except BaseException:
            file.truncate(size)
            raise


def _restored(cell: Any) -> Any:
    """A negative number that was read as text must not be guarded as text when it is written again."""
    if isinstance(cell, str) and cell.startswith("-"):
        for number in (int, float):
            with suppress(ValueError):
                return number(cell) if str(number(cell)) == cell else cell
    return cell


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() or c in "\n\t" else "?" for c in text[-_LOGGED_CHARACTERS:])
