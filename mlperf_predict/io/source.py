"""The first step: a file's bytes, and the text or JSON that they hold."""

import codecs
import importlib
import io
import json
import re
import unicodedata
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import charset_normalizer

from mlperf_predict.errors import UserError

# These keep reading within a few GB of memory.
MAX_BYTES = 2**29
MAX_TEXT_BYTES = 2**27
MAX_ROWS = 2_000_000
# JSON and the output of tools take far more memory than the rows of a sheet.
MAX_RECORD_BYTES = 2**26
MAX_RECORDS = 500_000
MAX_COLUMNS = 2_000
MAX_CELLS = 20_000_000
MAX_NESTING = 50
TOO_DEEP = f"nested deeper than the limit of {MAX_NESTING} levels. Flatten it into records."

_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"BZh[1-9]1AY&SY": "bz2", rb"\xfd7zXZ\0": "lzma"}
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252", "cp1251"]  # a table's few words tell no more apart
_JSON_START = re.compile(r'\A\s*[{\[](?=\s*["{}\[\]])|^(?:\[\s*)?\{\s*"', re.MULTILINE)
# Whole numbers of thousands of digits would be an error; as floats they are merely infinite.
_JSON = json.JSONDecoder(parse_int=lambda digits: int(digits) if len(digits) < 19 else float(digits))


class NoMeasurementsError(UserError):
    """The file is something else. Among the files of a folder that is reported, not fatal."""


class Source:
    """Messages raised while reading it need not name the file: the caller adds that."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path, self.code_page = path, ""  # which is named only if it was guessed
        try:
            self._encodings = [codecs.lookup(encoding).name] if encoding else _ENCODINGS
            check_bytes(path.stat().st_size, MAX_BYTES)
            with path.open("rb") as file:
                self.content = _unpacked(file.read(MAX_BYTES + 1))
        except OSError as error:
            raise UserError(f"cannot be read ({error.strerror}). Check its permissions.") from error
        except LookupError:
            raise UserError(f"data.encoding={encoding} is unknown. Give one such as gbk or cp1250.") from None
        check_bytes(len(self.content), MAX_BYTES)

    @cached_property
    def text(self) -> str:
        """With Unix line ends and composed accents, and without colour codes or Markdown's fences."""
        check_bytes(len(self.content), MAX_TEXT_BYTES)
        # A table's words are at its top, and its figures are no sign of a wrong code page.
        readings = charset_normalizer.from_bytes(
            self.content, steps=1, chunk_size=128, threshold=100, cp_isolation=self._encodings
        )
        # It would often rank UTF-8 with a drawn box or a ± below a code page.
        found = min(readings, key=lambda r: r.encoding != "utf_8" or "\0" in str(r)[:128], default=None)
        if found is None:
            raise NoMeasurementsError(
                "no text, workbook or Parquet. If it is text, name its code page, as in data.encoding=gbk."
            )
        self.code_page = found.encoding if found.encoding.startswith("cp") and self._encodings[1:] else ""
        text = str(found).replace("\0", "").replace("\ufeff", "")
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        check_size(text.count("\n") - 1, 1)
        if "\x1b" in text or "`" in text:
            text = re.sub(r"(?m)\x1b\[[0-9;]*[A-Za-z]|^```\w*$", "", text)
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
        check_bytes(len(self.content), MAX_RECORD_BYTES)
        value, rest = parse_json(self.text[found.start() :].lstrip())
        return None if re.search(r"(?m)^ *[{\[,]", rest) else value

    def has_keys(self, *keys: str) -> bool:
        return isinstance(self.document, dict) and all(key in self.document for key in keys)

    def holds(self, marker: str) -> bool:
        """Single characters are found many times faster, and a large table lacks most of them."""
        return all(character in self.text for character in marker) and marker in self.text

    def lines(self) -> Iterator[tuple[int, str]]:
        """The lines that hold anything, stripped, with their numbers."""
        for number, line in enumerate(self.text.split("\n"), start=1):
            if stripped := line.strip():
                yield number, stripped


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


def parse_json(text: str) -> tuple[Any, str]:
    """The value at the start of the text, or None, and the text after it."""
    try:
        value, end = _JSON.raw_decode(text)
    except json.JSONDecodeError:
        return None, ""
    except RecursionError:
        raise UserError(TOO_DEEP) from None
    return value, text[end:]


def check_bytes(size: int, limit: int) -> None:
    if size > limit:
        raise UserError(f"unpacked, it exceeds the limit of {limit // 2**20} MiB. Keep a part of it.")


def check_size(rows: int, columns: int, most_rows: int = MAX_ROWS) -> None:
    if rows > most_rows or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise UserError(
            f"beyond the limits of {most_rows:,} rows, {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. "
            "Keep only the runs and the columns that you need."
        )
