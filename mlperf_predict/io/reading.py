"""Files in, one table of measurements out. Each step runs once, in the order shown here."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.io.cells import dimensions, read_column, read_number, type_cells
from mlperf_predict.io.columns.inputs import choose_inputs
from mlperf_predict.io.columns.outcomes import put_in_order
from mlperf_predict.io.columns.target import take_target
from mlperf_predict.io.file_table import (
    FILE,
    NO_CATEGORY,
    OUT_OF_MEMORY,
    OUTCOME,
    TEXT,
    TIMED_OUT,
    FileTable,
    as_text,
)
from mlperf_predict.io.files import File, find_files
from mlperf_predict.io.formats.registry import read_file
from mlperf_predict.io.formats.result_folders import result_files
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.sheets.layout import fill_down_labels, skip_summaries, unpivot
from mlperf_predict.io.source import NoMeasurementsError, check_size
from mlperf_predict.table.call_paths import REGION, SEPARATOR
from mlperf_predict.table.measurements import TIME, Measurements, SkippedRow
from mlperf_predict.table.names import match, require, words
from mlperf_predict.table.safe_csv import unguard
from mlperf_predict.table.summary import describe_skipped


def read_measurements(
    path: Any, *, keep: Iterable[str] = (), timed_out: bool = False, **settings: Any
) -> pd.DataFrame:
    """One row per finished run: the inputs, and the target as `time`.

    `path` is a file, a folder, a glob or a pattern such as `np{processors}/run.log`, a list of them, or
    a DataFrame. The settings are the commands' `data.*` keys, such as `target`, `unit` and `where`.
    `keep` names other columns to return too. `timed_out` adds the runs that were stopped at their time
    limit, and a column `status` that marks them. Rows that cannot be used are reported in a warning.

    A time is in seconds; any other target stays in its own unit. `attrs["target"]` and `attrs["unit"]`
    of the result say which it is.
    """
    known = [field.name for field in fields(ReadSettings)]
    for name in settings.keys() - known:
        raise UserError(f"There is no setting {name!r}. {did_you_mean(name, known)}")
    for name in ("inputs", "exclude"):
        if isinstance(settings.get(name), str):
            settings[name] = [settings[name]]
    measurements = load_measurements(ReadSettings(path, **settings), lower_bounds=timed_out)
    if measurements.skipped:
        warnings.warn("\n".join(describe_skipped(measurements.skipped)), stacklevel=2)
    table = tidy_table(measurements, [keep] if isinstance(keep, str) else keep)
    if timed_out:
        stopped = measurements.lower_bounds[[*measurements.inputs, TIME]].assign(status="timeout")
        table = pd.concat(filter(len, [table.assign(status="completed"), stopped]), ignore_index=True)
    table.attrs = {"target": measurements.label, "unit": measurements.quantity.unit}
    table.attrs |= {"per": measurements.quantity.per} if measurements.quantity.per else {}
    return table


def load_measurements(
    settings: ReadSettings, lower_bounds: bool = True, bounds_suffice: bool = False
) -> Measurements:
    """Without `lower_bounds`, runs that were stopped at a limit count as failed.

    With `bounds_suffice`, a table in which no run finished is no error.
    """

    def prepare(table: FileTable) -> None:
        if table.inputs is None and table.target is None:  # no format says what is what
            skip_summaries(table, settings)
            fill_down_labels(table)
            unpivot(table, settings)
        if table.frame.empty:
            return
        named = table.target if table.target and settings.across else settings.target or table.target
        table.target, written = named and require(named, table.frame, "target"), table.frame
        type_cells(table, settings)
        # Rows that hold other quantities must go before the target's unit is settled.
        where = {key: value for key, value in settings.where.items() if match(key, written)}
        wanted = _matching_rows(table, where, must_exist=False)
        if wanted.any():
            table.frame, written = table.frame[wanted], written[wanted]
        take_target(table, written, settings)
        if table.inputs is not None:
            table.left_out = dict.fromkeys(table.frame, "only recorded") | table.left_out

    table = _read_files(settings, prepare)
    if table.target == "comm_time" and (silent := table.frame[TIME] == 0).any() and not silent.all():
        table.notes.append(f"Runs that did not communicate are left out: {silent.sum():,}.")
        table.frame = table.frame[~silent]
    unusable = (table.frame[TIME] <= 0) & (table.frame[OUTCOME] == "")
    table.skip(unusable, f"the {'time' if table.quantity.is_time else 'target'} must be positive")
    _require_rows(table, settings)
    named = [match(name, table.frame) for name in [*(settings.inputs or []), *settings.exclude]]
    order = put_in_order(table, [name for name in table.frame if name not in (*named, table.target)])
    inputs = choose_inputs(table, settings, order)

    outcomes = table.frame[OUTCOME].reset_index(drop=True)
    frame = _with_whole_numbers(table.frame.drop(columns={OUTCOME, FILE} - {*inputs}), table.provenance.times)
    finished = outcomes == ""
    # A time-out says nothing of a rate or of memory, and a lack of memory says nothing of the time.
    limit = {"time": TIMED_OUT, "memory": OUT_OF_MEMORY}.get(table.quantity.kind)
    stopped = (outcomes == limit) & (frame[TIME] > 0) & (lower_bounds and (bounds_suffice or finished.any()))
    failed, crowded = ~finished & ~stopped, _waited_for_a_core(table, finished, settings)
    table.skip(failed, outcomes[failed])
    if not (bounds_suffice and len(frame)):
        _require_rows(table, settings)
    # A profile's regions are known by the format, or by call paths as `convert` writes them.
    labels = [name for name in inputs if name.casefold() in (REGION, "callpath")]
    paths = [name for name in labels if frame[name].astype(str).str.contains(SEPARATOR).any()]
    return Measurements(
        frame=frame[finished & ~crowded].reset_index(drop=True),
        inputs=inputs,
        target=str(table.target),
        left_out=table.left_out,
        skipped=_skipped(table),
        notes=list(dict.fromkeys(table.notes)),
        provenance=table.provenance,
        quantity=table.quantity,
        lower_bounds=frame.loc[stopped, [*inputs, *order[:1], TIME]].reset_index(drop=True),
        failed=frame.loc[failed, [*inputs, *order[:1]]].reset_index(drop=True),
        oversubscribed=frame[crowded].reset_index(drop=True),
        order=next(iter(order), None),
        by=table.by if table.by in inputs else next(iter(paths), None),
    )


def load_peak_memory(settings: ReadSettings) -> Measurements | None:
    """The peak memory of the jobs in a job history. None if the files are no such history, or lack it."""
    try:
        column = read_file(find_files(settings.path)[0], settings)[0].memory
        return load_measurements(replace(settings, target=column, unit=None)) if column else None
    except UserError:
        return None


def tidy_table(measurements: Measurements, keep: Iterable[str] = ()) -> pd.DataFrame:
    """The inputs, the time, and the other columns that `keep` names."""
    others = [require(name, measurements.frame, "keep") for name in keep]
    return measurements.frame[list(dict.fromkeys([*measurements.inputs, TIME, *others]))]


def read_points(settings: ReadSettings, like: pd.DataFrame | None = None) -> pd.DataFrame:
    """Every row and column of a table that need have no time.

    Columns and categories that `like` has are spelt as there, and what is text there stays text.
    """

    def prepare(table: FileTable) -> None:
        if table.inputs is None:
            _require_whole(table)
            fill_down_labels(table)
        if like is not None:
            _follow_example(table, like)
        type_cells(table, settings)
        table.frame = table.frame.fillna(table.absent)

    frame = _read_files(settings, prepare).frame
    return _with_whole_numbers(frame.drop(columns=[FILE, OUTCOME], errors="ignore"))


def read_cells(path: str | os.PathLike[str]) -> pd.DataFrame:
    """One file's table as text, indexed by line, with its delimiter in `attrs`."""
    try:
        table = read_file(File(Path(path), named=True), ReadSettings(), follow_record=False)[0]
        _require_whole(table)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    cells = table.frame.astype(object).map(lambda cell: unguard(as_text(cell)))
    cells.attrs["delimiter"] = table.delimiter
    return cells


def _read_files(settings: ReadSettings, prepare: Callable[[FileTable], None]) -> FileTable:
    """A folder may hold other things than measurements. Beside profiles, these include logs and tables."""
    settings.check()
    tables: list[tuple[File, FileTable]] = []
    errors: dict[File, UserError] = {}
    rows = 0
    for file in result_files(find_files(settings.path)):
        try:
            for table in read_file(file, settings):
                prepare(table)
                check_size(rows := rows + len(table.frame), len(table.frame.columns) - 2)
                tables.append((file, table))
        except UserError as error:
            errors[file] = error
    if profiles := {file.path.suffix for file, table in tables if table.metadata}:
        others = [file for file, table in tables if not table.metadata and not file.named]
        errors |= dict.fromkeys(others, NoMeasurementsError("no profile, unlike the other files"))
    for file, cause in errors.items():
        is_other = isinstance(cause, NoMeasurementsError) or (profiles and file.path.suffix not in profiles)
        if file.named or not is_other:
            raise UserError(f"{file.path}: {cause}") from cause
    whole = _merge([(file, table) for file, table in tables if file not in errors], settings)
    whole.skipped[:0] = [((str(file.path), 0), str(cause)) for file, cause in errors.items()]
    _require_rows(whole, settings)
    whole.frame = whole.frame[_matching_rows(whole, settings.where, must_exist=True)]
    return whole


def _merge(tables: list[tuple[File, FileTable]], settings: ReadSettings) -> FileTable:
    """The rows of all files, indexed by file and line."""
    skipped = [((str(file.path), line), why) for file, table in tables for line, why in sorted(table.skipped)]
    notes = [note for _, table in tables for note in table.notes]
    if not (tables := [(file, table) for file, table in tables if len(table.frame)]):
        return FileTable(skipped=skipped, notes=notes)
    if len(paths := {table.quantity: file.path for file, table in tables}) > 1:
        units = (f"{each.unit or 'no unit'}{each.per and '/'}{each.per} in {paths[each]}" for each in paths)
        raise UserError(
            f"The target has different units: {' and '.join(units)}. Give it one unit in all files."
        )
    first, constants = tables[0][1], {name: as_text(value) for name, value in settings.constants.items()}
    given = FileTable(pd.DataFrame([constants | file.inputs for file, _ in tables], dtype=TEXT), notes=notes)
    type_cells(given, ReadSettings())
    kinds = " and ".join(dict.fromkeys(table.provenance.kind for _, table in tables))
    whole = replace(first, skipped=skipped, notes=notes, provenance=replace(first.provenance, kind=kinds))
    spellings: dict[str, str] = {}  # `Nodes` in one file is `nodes` in the next
    for at, (_, table) in enumerate(tables):
        usual = {name: spellings.setdefault(name.casefold(), name) for name in table.frame}
        table.frame = table.frame.rename(columns={old: new for old, new in usual.items() if new not in usual})
        for key, values in given.frame.items():  # these fill in what a file does not state
            whole.given += [name := match(key, table.frame) or key]
            if name not in table.frame:
                table.frame.insert(0, name, values[at])
            elif (stated := table.frame[name]).isna().any():
                table.frame[name] = stated.astype(object).where(stated.notna(), values[at]).infer_objects()
            elif (stated != values[at]).any():
                notes.append(f"Where a file states its own {name}, that is kept.")
        whole.inputs = [*dict.fromkeys((whole.inputs or []) + (table.inputs or []))]
        whole.details, whole.metadata = whole.details | table.details, whole.metadata | table.metadata
        whole.absent, whole.by = whole.absent | table.absent, whole.by or table.by
        whole.left_out = whole.left_out | table.left_out | {str(table.target): "the target of another file"}
    frame = pd.concat([table.frame for _, table in tables], keys=[str(file.path) for file, _ in tables])
    # A column that is text in any file is text in all.
    frame = frame.assign(**{name: frame[name].map(as_text) for name in frame if frame[name].dtype == object})
    whole.frame = frame.fillna({name: "" for name in frame if frame[name].dtype.kind not in "fb"})
    whole.frame[FILE] = frame.index.get_level_values(0)
    return whole


def _matching_rows(table: FileTable, where: Mapping[str, Any], must_exist: bool) -> np.ndarray:
    """Those that `data.where` asks for."""
    keep = np.ones(len(table.frame), bool)
    for key, wanted in where.items():
        column = table.frame[name := require(key, table.frame, "data.where")]
        values = pd.Series(map(as_text, wanted if isinstance(wanted, list | tuple) else [wanted]), dtype=TEXT)
        if column.dtype.kind == "f":
            found = column.isin(read_column(FileTable(values.to_frame(name)), name, ReadSettings()).dropna())
        elif not (found := column.astype(str).isin(values)).any():
            found = column.astype(str).str.casefold().isin(values.str.casefold())
        if must_exist and not found[keep].any():
            hint = did_you_mean(wanted, map(as_text, column[keep].dropna().unique()[:1000]))
            raise UserError(f"No row has {name} = {', '.join(values)} (data.where). {hint}")
        keep &= found.to_numpy()
    return keep


def _skipped(table: FileTable) -> list[SkippedRow]:
    return [SkippedRow(file, int(line), reason) for (file, line), reason in table.skipped]


def _require_rows(table: FileTable, settings: ReadSettings) -> None:
    name = "The DataFrame" if isinstance(settings.path, pd.DataFrame) else settings.path
    if table.frame.empty and table.skipped:
        raise UserError("\n".join([f"{name} has no usable row.", *describe_skipped(_skipped(table))]))
    if table.frame.empty:
        remedy = " ".join(dict.fromkeys(table.notes)) or "Check that the run or the export finished."
        raise UserError(f"{name} is an empty table: it has no rows. {remedy}")


def _require_whole(table: FileTable) -> None:
    if table.skipped:
        raise UserError("line {} is not usable: {}. Fix it.".format(*table.skipped[0]))


def _follow_example(table: FileTable, example: pd.DataFrame) -> None:
    for name, known in example.items():
        if (found := match(name, table.frame)) is None or (found != name and found in example):
            continue
        if "(" in found and words(found) != words(name):
            continue  # another unit, perhaps
        table.frame = table.frame.rename(columns={found: name})
        codes, distinct = table.frame[name].factorize(use_na_sentinel=False)
        if known.dtype.kind not in "biuf":
            usual = {str(cell).casefold(): cell for cell in known} | {cell: cell for cell in known}
            cells = [unguard(as_text(cell)) or NO_CATEGORY for cell in distinct]
            cells = [usual.get(cell, usual.get(cell.casefold(), cell)) for cell in cells]
            table.frame[name] = pd.Categorical(cells)[codes]
        elif all(dimensions(as_text(cell)) for cell in distinct):
            table.frame[name] = np.array([read_number(cell, known) for cell in distinct])[codes]


def _waited_for_a_core(table: FileTable, finished: pd.Series, settings: ReadSettings) -> pd.Series:
    """The runs whose target is a wall time that was taken with more ranks than cores."""
    record = table.provenance
    # On an emulated link, a program times the link. The parts that a program prints are CPU times.
    is_link = record.kind == "emulated" and record.machine.get("clock") != "wall"
    is_part = table.target in ("comp_time", "comm_time") and not record.study.get("profile")
    is_wall = table.quantity.kind in ("time", "rate") and not (is_part or is_link)
    if settings.oversubscribed or not is_wall or "oversubscribed" not in table.frame:
        return finished & False
    crowded = finished & table.frame["oversubscribed"].astype(str).isin(["True", "true", "1.0"]).to_numpy()
    remedy = "To use their times all the same, set data.oversubscribed=true."
    if crowded.any() and (crowded == finished).all():
        raise UserError(f"All runs waited for a core: they are marked oversubscribed. {remedy}")
    if crowded.any():
        table.notes.append(f"{crowded.sum():,} runs are set aside, as they waited for a core. {remedy}")
    return crowded


def _with_whole_numbers(frame: pd.DataFrame, times: Iterable[str] = ()) -> pd.DataFrame:
    """Rows numbered from zero, and counts as integers."""
    numbers = {n: frame[n].to_numpy() for n in frame if frame[n].dtype.kind == "f"}
    whole = {name for name, own in numbers.items() if ((own == own.round()) & (abs(own) < 2**53)).all()}
    counts = {name: numbers[name].astype("int64") for name in whole - {TIME, *times}}
    return frame.reset_index(drop=True).assign(**counts)
