"""From a path, folder, glob or pattern to the files that it means."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import pandas as pd

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.table.provenance import SUFFIX

MAX_FILES = 100_000
_PLACEHOLDER = r"\{[^\W\d]\w*\}"
_WILDCARDS = {"**/": "(?:.*/)?", "*": "[^/]*?", "?": "[^/]"}


@dataclass(frozen=True)
class File:
    path: Path
    named: bool  # by the user, so it must hold measurements; a folder may hold other things too
    inputs: dict[str, str] = field(default_factory=dict, compare=False)  # taken from the path by a pattern
    frame: pd.DataFrame | None = field(default=None, compare=False)  # the content, if Python handed it over


def find_files(path: object) -> list[File]:
    """Each file once, in natural order within a folder or glob."""
    if isinstance(path, pd.DataFrame):
        return [File(Path("The DataFrame"), named=True, frame=path)]
    paths = [path] if isinstance(path, str | os.PathLike) else path
    if not isinstance(paths, list | tuple) or not paths:
        raise UserError("No measurements were named. Set data.path to a file, a folder or a glob.")
    files: dict[str, File] = {}
    for text in (os.path.expanduser(str(each)) for each in paths):  # noqa: PTH111 (Path raises on ~typo)
        found = list(islice(_expand(text), MAX_FILES + 1))
        if not found:
            raise UserError(_nothing_at(text))
        if len(found) > MAX_FILES:
            raise UserError(f"{text} holds more than {MAX_FILES:,} files. Narrow data.path.")
        for file in sorted(found, key=_natural_order):
            files.setdefault(os.path.realpath(file.path), file)
    return list(files.values())


def _expand(text: str) -> Iterator[File]:
    # A path that exists is taken literally, whatever brackets or stars it holds.
    if os.path.exists(text):  # noqa: PTH110 (Path.exists raises on an overlong name)
        yield from _inside(Path(text), {}) if Path(text).is_dir() else [File(Path(text), named=True)]
        return
    folder, rest = _split_at_existing_folder(text)
    pattern = _compile(rest) if re.search(_PLACEHOLDER, rest) else None
    wildcards = re.sub(f"(?:{_PLACEHOLDER})+", "*", rest)
    for name in glob.iglob(wildcards, root_dir=folder, recursive=True):  # noqa: PTH207 (skips hidden files)
        values = pattern.fullmatch(name) if pattern else None
        if values or not pattern:
            yield from _inside(folder / name, values.groupdict() if values else {})


def _inside(path: Path, inputs: dict[str, str]) -> Iterator[File]:
    if _belongs_to_a_table(path):
        return
    if path.is_file():
        yield File(path, named=False, inputs=inputs)
    for folder, folders, names in os.walk(path):
        folders[:] = [sub for sub in folders if sub[0] != "." and not _belongs_to_a_table(Path(folder, sub))]
        for name in names:
            if not name.startswith((".", "~$")) and Path(folder, name).is_file():
                yield from _inside(Path(folder, name), inputs)


def _belongs_to_a_table(path: Path) -> bool:
    """`collect` keeps its record, logs and copies beside a table, under names that start with the table's."""
    tables = (path.name[: dot.start()] for dot in re.finditer(r"\.", path.name))
    return path.name.endswith(SUFFIX) or any(os.path.isfile(path.parent / (name + SUFFIX)) for name in tables)  # noqa: PTH113


def _split_at_existing_folder(text: str) -> tuple[Path, str]:
    folder = next((parent for parent in Path(text).parents if os.path.isdir(parent)), Path())  # noqa: PTH112
    return folder, str(Path(text).relative_to(folder))


def _compile(pattern: str) -> re.Pattern[str]:
    """`np{processors}/*.log` as a regular expression with a group for each placeholder."""
    expression = ""
    for piece in re.split(rf"({_PLACEHOLDER}|\*\*/|\*|\?)", pattern):
        if not re.fullmatch(_PLACEHOLDER, piece):
            expression += _WILDCARDS.get(piece) or re.escape(piece)
        elif f"(?P<{piece[1:-1]}>" in expression:
            expression += f"(?P={piece[1:-1]})"
        else:
            # A whole number first, so that a star after it cannot take some of its digits.
            expression += rf"(?P<{piece[1:-1]}>\d+(?:\.\d+)?[KMG]?(?!\d)|[^\W_]+|[^/]+?)"
    return re.compile(expression)


def _natural_order(file: File) -> list[int | str]:
    pieces = re.split(r"([0-9]+)", str(file.path))
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)]


def _nothing_at(text: str) -> str:
    if os.path.isdir(text):  # noqa: PTH112
        return f"The folder {text} holds no files. Set data.path to where the measurements are."
    folder, rest = _split_at_existing_folder(text)
    if re.search(rf"[*?]|{_PLACEHOLDER}", rest):
        return f"No file matches {text}. Check data.path."
    hint = did_you_mean(rest, glob.glob("*", root_dir=folder))  # noqa: PTH207
    return f"There is no file {text}. {hint if hint.startswith('Did') else 'Check data.path.'}"
