"""From what a reader found in one file to typed columns and a time in seconds."""

import re
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.layout.target_column import choose_target, header_unit
from mlperf_predict.io.layout.wide import unpivot
from mlperf_predict.io.parsing.cells import plain_numbers
from mlperf_predict.io.parsing.columns import ColumnReader
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers.raw_table import NAME, NO_CATEGORY, TEXT, RawTable, as_text
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.names import match, require, words
from mlperf_predict.table.provenance import Provenance
from mlperf_predict.table.safe_csv import unguard
from mlperf_predict.table.units import SECONDS, scale, seconds_in

_DECIMAL_MARKS = {None: None, "point": ".", ".": ".", "comma": ",", ",": ","}
_FAILED = (
    r"(?i)fail|error|time.?out|timed.?out|cancel|abort|kill|crash|oom|out.of.mem|invalid|segfault|skip|incomplete"
    r"|running|pending|dnf|preempt"
)
# The names of columns that say how a run ended, and the values that mean failure.
_OUTCOMES = {
    r"(run|job)?(status|state|outcome|result|validation|verification)": _FAILED + r"|false$",
    r"(exit|return|ret|error)(code|status)|exit|rc": _FAILED + r"|-?[1-9]|0:[1-9]",
    r"(is)?(success|successful|succeeded|ok|passed|valid|completed|verified)": _FAILED + r"|(false|no|n|0)$",
    r"(is)?(failed|timedout|cancell?ed|crashed)": r"(?i)(true|yes|y|1)$",
    r"timeout|error": r"(?i)(true|yes)$",
}


@dataclass
class TidyTable:
    """One file's rows, indexed by line, with `time` in seconds."""

    raw: RawTable
    frame: pd.DataFrame
    target: str = TIME


def type_columns(table: RawTable, settings: ReadSettings) -> tuple[pd.DataFrame, set[str]]:
    """The typed columns, and those among them whose cells gave their times in seconds."""
    if settings.decimal not in _DECIMAL_MARKS:
        raise UserError(f"data.decimal is {settings.decimal!r}. Choose from: point, comma.")
    unit = settings.unit or table.unit
    reader = ColumnReader(
        table.frame,
        table.delimiter,
        _DECIMAL_MARKS[settings.decimal],
        seconds_in(unit) if unit else None,
        table.notes,
    )
    target = match(settings.target, table.frame) or table.target
    columns = {name: reader.read(name, holds_times=name == target).to_numpy() for name in table.frame}
    return pd.DataFrame(columns, index=table.frame.index), reader.in_seconds


def follow_provenance(table: RawTable, provenance: Provenance) -> None:
    """A table that `collect` wrote needs no guessing: its cells are plain numbers or plain text."""
    for name, column in table.frame.items():
        if (
            column.dtype == TEXT
            and name in provenance.inputs
            and (numbers := plain_numbers(column)) is not None
        ):
            table.frame[name] = numbers
        elif column.dtype == TEXT and name in provenance.inputs and not column.isin(["True", "False"]).all():
            table.frame[name] = column.map(unguard).astype(NAME)
    table.inputs = provenance.inputs or None
    table.unit = "s" if provenance.times else None
    if TIME in table.frame or len(provenance.times) == 1:
        table.target = TIME if TIME in table.frame else provenance.times[0]
    table.left_out |= dict.fromkeys(provenance.times, "another timing")


def follow_example(table: RawTable, example: pd.DataFrame) -> None:
    """Spell columns and categories as `example` does."""
    for name, known in example.items():
        if (found := match(name, table.frame)) is None or (found != name and found in example):
            continue
        if "(" in found and words(found) != words(name):
            continue  # another unit, perhaps
        table.frame = table.frame.rename(columns={found: name})
        if known.dtype.kind not in "biuf":
            usual = {str(cell).casefold(): cell for cell in known} | {cell: cell for cell in known}
            cells = [unguard(as_text(cell)) or NO_CATEGORY for cell in table.frame[name]]
            table.frame[name] = pd.Categorical(
                [usual.get(cell, usual.get(cell.casefold(), cell)) for cell in cells]
            )


def tidy(table: RawTable, settings: ReadSettings) -> TidyTable:
    """Rows that failed or have no time move to `table.skipped`."""
    if table.inputs is None and table.target is None:
        table = unpivot(table, settings)
        _drop_failures(table)
    if table.frame.empty:
        return TidyTable(table, table.frame)
    frame, in_seconds = type_columns(table, settings)
    if settings.target is not None:
        target = require(settings.target, frame, "target")
    else:
        target = require(table.target, frame, "target") if table.target else choose_target(frame, table.frame)
    times = frame[target] if frame[target].dtype.kind == "f" else pd.Series(np.nan, index=frame.index)
    if target not in in_seconds:
        times = _in_seconds(times, target, frame, table, settings)
    timed = np.isfinite(times.to_numpy())
    for line, cell in table.frame[target][~timed].items():
        text = as_text(cell)[:40]
        table.skipped.append((line, f"the time {text!r} is not a number" if text else "the time is empty"))
    return TidyTable(table, frame.assign(**{TIME: times.to_numpy()})[timed], target)


def _drop_failures(table: RawTable) -> None:
    for name in list(table.frame):
        key = "".join(words(name))
        pattern = next((values for names, values in _OUTCOMES.items() if re.fullmatch(names, key)), None)
        if pattern is None:
            continue
        codes, distinct = table.frame[name].factorize(use_na_sentinel=False)
        outcomes = [as_text(cell) for cell in distinct]
        if (
            key == "status"
            and "0" in outcomes
            and len(outcomes) > 1
            and (codes == outcomes.index("0")).mean() > 0.5
        ):
            pattern = r"-?[1-9]"  # an exit status
        failed = np.array([bool(re.match(pattern, outcome)) for outcome in outcomes], dtype=bool)[codes]
        lines = table.frame.index[failed]
        table.skipped += [
            (line, f"{name} is {outcomes[code][:40]}")
            for line, code in zip(lines, codes[failed], strict=True)
        ]
        if failed.any() or key not in ("state", "result", "timeout", "error"):
            table.left_out[name] = "how the run ended"
        table.frame = table.frame[~failed]


def _in_seconds(
    times: pd.Series, target: str, frame: pd.DataFrame, table: RawTable, settings: ReadSettings
) -> pd.Series:
    """By the header, a column of units, the format, the setting or the title, in that order."""
    others = [name for name in frame if name != target]
    unit: Fraction | None = header_unit(target, others, settings.unit is not None)
    for name in others:
        if unit is None and words(name)[-1:] in (["unit"], ["units"]) and frame[name].dtype.kind not in "fb":
            factors = frame[name].map(
                {cell: float(SECONDS.get(cell.casefold(), np.nan)) for cell in frame[name].unique()}
            )
            if factors.notna().any():
                table.left_out[name] = "the unit of the time"
                return times * factors.to_numpy()
    is_fixed = table.inputs is not None and table.unit is not None
    spelling = table.unit if is_fixed else settings.unit or table.unit
    if unit is None and spelling is None:
        table.notes.append(f"{target!r} states no unit, so seconds are assumed. Otherwise set data.unit.")
    elif unit is None and not is_fixed and settings.unit is None:
        table.notes.append(f"{target!r} is read in {spelling}, as the title says. Otherwise set data.unit.")
    elif unit and settings.unit and unit != seconds_in(settings.unit):
        table.notes.append(f"{target!r} states its own unit, so data.unit is not applied to it.")
    return scale(times, unit or seconds_in(spelling or "s"))
