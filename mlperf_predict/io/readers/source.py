"""A file's content, in the forms that readers ask for."""

import importlib
import io
import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import chardet

from mlperf_predict.errors import UserError
from mlperf_predict.table.names import words

MAX_BYTES = 2**30
MAX_COLUMNS = 2_000
MAX_CELLS = 200_000_000
MAX_NESTING = 50

_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"BZh[1-9]1AY&SY": "bz2", rb"\xfd7zXZ\0": "lzma"}
# A table has too few words to tell more of them apart: with utf-16-be, its figures are taken for Chinese.
# Without the two ISO pages, a Spanish or Danish word is taken for Cyrillic.
_ENCODINGS = "utf-8 utf-8-sig utf-16 utf-16-le utf-32 cp1252 iso8859-1 iso8859-3 cp1251".split()  # noqa: SIM905
# These read the same in every code page, and would outweigh the few words that do not.
_ASCII_ROWS = re.compile(rb"(?<=\n)[\t-\r -~]*\n")
_JSON_START = re.compile(r'\A\s*[{\[](?=\s*["{}\[\]])|^(?:\[\s*)?\{\s*"', re.MULTILINE)
_COMMENTS_BEFORE_JSON = re.compile(r'(?:\s*+(?:(?:#|//).*+|/\*(?s:.*?)\*/))++(?=\s*+(?:\[\s*+)?\{\s*+")')


class NoMeasurementsError(UserError):
    """The file is something else. Among the files of a folder that is reported, not fatal."""


class Source:
    """Messages raised while reading it need not name the file: the caller adds that."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            too_large = path.stat().st_size > MAX_BYTES
            with path.open("rb") as file:
                self.content = b"" if too_large else _unpacked(file.read(MAX_BYTES + 1))
        except OSError as error:
            raise UserError(f"cannot be read ({error.strerror}). Check its permissions.") from error
        if too_large or len(self.content) > MAX_BYTES:
            raise UserError(
                f"holds more than the limit of {MAX_BYTES // 2**30} GiB. Split it, or save it as Parquet."
            )

    @cached_property
    def text(self) -> str:
        """With Unix line ends and composed accents; no colour codes, Markdown fence or JSON preamble."""
        found = chardet.detect(
            _ASCII_ROWS.sub(b"", self.content),
            include_encodings=_ENCODINGS,
            max_bytes=MAX_BYTES,
            prefer_superset=True,
        )
        # It names no encoding for plain text that holds colour codes, or that starts as an image does: BM.
        text = self.content.decode(found["encoding"] or "utf-8", errors="replace")
        if len(re.findall(r"[\x01-\x07\x0e-\x1a]", text[:2000])) > 20:
            raise NoMeasurementsError("not text, xlsx or Parquet. Save it as CSV or xlsx.")
        text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "").replace("\ufeff", "")
        if "\x1b" in text:
            text = re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", text)
        if "```" in text:
            text = re.sub(r"(?m)^```\w*$", "", text)
        if comments := _COMMENTS_BEFORE_JSON.match(text):
            text = "\n" * comments[0].count("\n") + text[comments.end() :]
        return unicodedata.normalize("NFC", text).replace("\xa0", " ")

    @cached_property
    def head(self) -> str:
        """Enough of the text to recognise a format that announces itself at the top."""
        return self.text[:100_000].lstrip()

    @cached_property
    def document(self) -> Any:
        """The JSON value that the file holds, perhaps among other output; None if it holds no single one."""
        if not (found := _JSON_START.search(self.text, 0, 100_000)):
            return None
        start = found.start()
        try:
            return parse_json(self.text[start:])
        except json.JSONDecodeError as error:
            rest = self.text[start + error.pos :]
            if error.msg != "Extra data" or re.search(r"(?m)^\s*[{\[,]", rest):
                return None
            return parse_json(self.text[start : start + error.pos])

    def has_header(self, names: str) -> bool:
        """Whether one of the first lines holds all these words."""
        return any(set(names.split()) <= line for line in self._first_words)

    @cached_property
    def _first_words(self) -> list[set[str]]:
        lines = self.head[:20_000].split("\n")[:30]
        return [set(words(line)) for line in lines if not line.startswith(("{", "["))]

    def has_keys(self, *keys: str) -> bool:
        return isinstance(self.document, dict) and all(key in self.document for key in keys)

    def lines(self) -> Iterator[tuple[int, str]]:
        """The lines that hold anything, stripped, with their numbers."""
        for number, line in enumerate(self.text.split("\n"), start=1):
            if stripped := line.strip():
                yield number, stripped

    def lines_of_key(self, key: str, count: int) -> list[int]:
        """The line of each of `count` JSON entries that hold `key` once; line 1 if they cannot be told."""
        lines = [number for number, line in self.lines() for _ in range(line.count(f'"{key}":'))]
        return lines if len(lines) == count else [1] * count


def _unpacked(content: bytes) -> bytes:
    """No more than one byte past the limit, however much the file holds."""
    module = next((name for start, name in _COMPRESSIONS.items() if re.match(start, content)), None)
    if module is None:
        return content
    try:
        with importlib.import_module(module).open(io.BytesIO(content)) as file:
            return bytes(file.read(MAX_BYTES + 1))
    except Exception as error:  # each module has errors of its own
        raise UserError(f"a damaged or cut-off compressed file ({error}). Copy it again.") from error


def parse_json(text: str) -> Any:
    try:
        # Whole numbers of thousands of digits would be an error; as floats they are merely infinite.
        return json.loads(text, parse_int=lambda digits: int(digits) if len(digits) < 19 else float(digits))
    except RecursionError:
        raise too_deep() from None


def too_deep() -> UserError:
    return UserError(f"nested deeper than the limit of {MAX_NESTING} levels. Flatten it into records.")


def check_size(rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise UserError(
            f"{rows:,} rows of {columns:,} columns are beyond the limits of {MAX_COLUMNS:,} columns "
            f"and {MAX_CELLS:,} cells. Keep only what you need, with a row for each run."
        )


@contextmanager
def expecting(layout: str) -> Iterator[None]:
    """Lets a reader walk a JSON document as its tool writes it, with one answer to any other shape."""
    try:
        yield
    except UserError:
        raise
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:100]
        raise UserError(f"not valid {layout} ({cause}). Export it again.") from error
