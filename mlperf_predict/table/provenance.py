"""What a table cannot say about itself, kept in a JSON file beside it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from mlperf_predict.atomic import write_atomically
from mlperf_predict.errors import UserError

FORMAT_VERSION = 1
SUFFIX = ".meta.json"


@dataclass(frozen=True)
class Provenance:
    kind: str = "measured"  # or emulated, or simulated
    inputs: list[str] = field(default_factory=list)  # axes, probed and derived; empty if unknown
    times: list[str] = field(default_factory=list)  # the columns that hold seconds
    derived: dict[str, str] = field(default_factory=dict)  # input: formula
    constraints: list[str] = field(default_factory=list)
    space: dict[str, list[Any]] = field(default_factory=dict)  # axis: its values
    machine: dict[str, Any] = field(default_factory=dict)
    command: str = ""  # what made the table
    study: dict[str, Any] = field(default_factory=dict)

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
            record = dict(json.loads(path.read_bytes()))
            newer = record.pop("format_version") > FORMAT_VERSION
            if not newer:
                return cls(**record)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(f"{path} is damaged ({error}). Restore it, or move it away.") from error
        raise UserError(f"{path} was written by a newer mlperf-predict. Upgrade to read it.")

    def save_beside(self, table: Path) -> None:
        record = {"format_version": FORMAT_VERSION, **asdict(self)}
        write_atomically(self.path_beside(table), json.dumps(record, indent=1, ensure_ascii=False) + "\n")
