"""What a table cannot say about itself, kept in a JSON file beside it.

People hand tables, runs and reports on, so nothing private may get into them. Text that could hold a token,
a path or a node's name is kept only as a digest, which is enough to notice that it has changed.
"""

import json
import re
import shlex
from dataclasses import asdict, dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import msgspec

from mlperf_predict.atomic import write_atomically
from mlperf_predict.errors import UserError

FORMAT_VERSION = 2  # 1 had the same keys, with values in place of the digests
SUFFIX = ".meta.json"

# The keys of a study and the settings of `collect` that are kept as written. Any other is taken for private.
_PUBLIC = re.compile(
    r"space(\..+)?|constraints|derived|results|units?|profile|fresh_folder|sample|seed|warmup|repetitions"
    r"|timeout|study|workload|points|out|budget|goal|launcher(\.sbatch)?"
    r"(\.(partition|constraint|exclusive|nodes|n?tasks[-_]per[-_]node|link_mbit|cluster))?"
)
_DIGEST = re.compile(r"sha256:[0-9a-f]{12}")
_FOLDERS = re.compile(r"""(?<![^\s'"`=(\[,])(?:~[^/\s]*|[A-Za-z]:)?[/\\](?:[^/\\\s][^/\\:\n]*[/\\])+""")


@dataclass(frozen=True)
class Provenance:
    """Private values become digests as it is made, wherever they come from."""

    kind: str = "measured"  # or emulated, or simulated
    inputs: list[str] = field(default_factory=list)  # axes, probed and derived; empty if unknown
    times: list[str] = field(default_factory=list)  # the columns that hold seconds
    derived: dict[str, str] = field(default_factory=dict)  # input: formula
    constraints: list[str] = field(default_factory=list)
    space: dict[str, list[Any]] = field(default_factory=dict)  # axis: its values
    machine: dict[str, Any] = field(default_factory=dict)  # with the launcher's settings, as `launcher.NAME`
    command: str = ""  # what made the table
    study: dict[str, Any] = field(default_factory=dict)
    spent: float = 0.0  # core-seconds of all runs, failed ones and warm-ups too; 0 if unknown
    failed: list[dict[str, Any]] = field(default_factory=list)  # the runs that failed, and so have no row

    def __post_init__(self) -> None:
        launcher = {key: _kept(key, value) for key, value in self.machine.items() if "." in key}
        object.__setattr__(self, "machine", self.machine | launcher)
        object.__setattr__(self, "study", {key: _kept(key, value) for key, value in self.study.items()})
        object.__setattr__(self, "command", shlex.join(map(_kept_word, shlex.split(self.command))))

    @staticmethod
    def path_beside(table: Path) -> Path:
        return table.with_name(table.name + SUFFIX)

    @classmethod
    def beside(cls, table: Path) -> Self | None:
        """The record of `table`, or None if it has none."""
        path = cls.path_beside(table)
        if not path.exists():
            return None
        try:
            record = json.loads(path.read_bytes())
            if record["format_version"] <= FORMAT_VERSION:
                return msgspec.convert(record, cls)
        except (OSError, ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
            raise UserError(f"{path} is damaged ({error}). Restore it, or move it away.") from error
        raise UserError(f"{path} was written by a newer mlperf-predict. Upgrade to read it.")

    def save_beside(self, table: Path) -> None:
        record = {"format_version": FORMAT_VERSION, **asdict(self)}
        write_atomically(self.path_beside(table), json.dumps(record, indent=1, ensure_ascii=False) + "\n")


def digest(value: object, length: int = 16) -> str:
    """Of the value as text. Tables and job folders of earlier collectors are recognised by it."""
    return sha256(str(value).encode(errors="surrogateescape")).hexdigest()[:length]


def is_digest(value: object) -> bool:
    return isinstance(value, str) and bool(_DIGEST.fullmatch(value))


def without_folders(text: str) -> str:
    """`text` with each absolute path cut down to its last name."""
    return _FOLDERS.sub("", text)


def _kept(key: str, value: Any) -> Any:
    """A mapping, such as `environment`, keeps its names."""
    if not value or _PUBLIC.fullmatch(key):
        return value
    if isinstance(value, dict):
        return {name: _hidden(item) for name, item in value.items()}
    return _hidden(value)


def _hidden(value: Any) -> str:
    if is_digest(value):
        return value
    return f"sha256:{digest(json.dumps(value, sort_keys=True), 12)}"


def _kept_word(word: str) -> str:
    key, equals, _ = word.partition("=")
    return f"{key}=..." if equals and not _PUBLIC.fullmatch(key) else without_folders(word)
