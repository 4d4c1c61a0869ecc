"""Files in, one measurement table out."""

import warnings
from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd

from mlperf_predict.data.inputs import reasons_to_leave_out
from mlperf_predict.data.loading import Loaded, load
from mlperf_predict.data.measurements import TIME, Measurements, SkippedRow
from mlperf_predict.data.names import is_timing, match, require
from mlperf_predict.data.provenance import Provenance
from mlperf_predict.data.readers.table import NO_CATEGORY, PROCESSORS, RUN, RawTable
from mlperf_predict.data.selection import select_rows
from mlperf_predict.data.settings import ReadSettings
from mlperf_predict.data.summary import describe_skipped
from mlperf_predict.data.tidying import TidyTable, follow_example, tidy, type_columns
from mlperf_predict.errors import UserError, did_you_mean

__all__ = ["ReadSettings", "load_measurements", "read_measurements", "read_points", "tidy_table"]


def read_measurements(path: Any, *, keep: Iterable[str] = (), **settings: Any) -> pd.DataFrame:
    """A row a run: the inputs, and `time` in seconds.

    `path` is a file, a folder, a glob or a pattern such as `np{processors}/run.log`, or a list of
    them. `keep` names other columns to return too. The settings are the commands' `data.*` keys,
    such as `target`, `unit` and `where`. Rows that cannot be used are reported in a warning.
    """
    known = [field.name for field in fields(ReadSettings)]
    for name in settings.keys() - known:
        raise UserError(f"There is no setting {name!r}. {did_you_mean(name, known)}")
    for name in ("inputs", "exclude"):
        settings |= {name: [settings[name]]} if isinstance(settings.get(name), str) else {}
    measurements = load_measurements(ReadSettings(path, **settings))
    if measurements.skipped:
        warnings.warn("\n".join(describe_skipped(measurements.skipped)), stacklevel=2)
    return tidy_table(measurements, [keep] if isinstance(keep, str) else keep)


def tidy_table(measurements: Measurements, keep: Iterable[str] = ()) -> pd.DataFrame:
    """The inputs, the time, and the other columns that `keep` names."""
    others = []
    for name in keep:
        if (column := match(name, measurements.frame)) is None:
            raise UserError(f"There is no column {name!r} to keep. {did_you_mean(name, measurements.frame)}")
        others.append(column)
    return measurements.frame[list(dict.fromkeys([*measurements.inputs, TIME, *others]))]


def load_measurements(settings: ReadSettings) -> Measurements:
    loaded = load(settings, tidy)
    _require_rows(loaded, settings)
    loaded.frame = select_rows(loaded.frame, settings.where, list(loaded.frame))
    times = loaded.frame[TIME]
    _skip(loaded, times == 0, "the time is zero; a time must be positive")
    _skip(loaded, loaded.frame[TIME] < 0, "the time is negative; a time must be positive")
    _require_rows(loaded, settings)
    inputs, left_out = _choose_inputs(loaded, settings)
    inputs = _complete(loaded, inputs, left_out, chosen_by_user=settings.inputs is not None)
    _require_rows(loaded, settings)
    if settings.inputs is None and RUN not in settings.exclude:
        inputs = _keep_launches_apart(loaded, inputs, left_out)
    _note_unlike_files(loaded, inputs)
    target, provenance = loaded.tables[0].target, _common_provenance(loaded)
    frame = _with_whole_numbers(loaded.frame, [TIME, *provenance.times])
    return Measurements(
        frame, inputs, target, left_out, loaded.skipped, list(dict.fromkeys(loaded.notes)), provenance
    )


def read_points(settings: ReadSettings, like: pd.DataFrame | None = None) -> pd.DataFrame:
    """Every row and column of a table that need have no time.

    Columns and categories that `like` has are spelt as there, and what is text there stays text.
    """

    def prepare(table: RawTable, settings: ReadSettings) -> TidyTable:
        if table.inputs is None and table.skipped:
            raise UserError("line {} is not usable: {}. Mend it.".format(*table.skipped[0]))
        if like is not None:
            follow_example(table, like)
        return TidyTable(table, type_columns(table, settings)[0].fillna(table.absent))

    loaded = load(settings, prepare)
    _require_rows(loaded, settings)
    return _with_whole_numbers(select_rows(loaded.frame, settings.where, list(loaded.frame)), [TIME])


def _choose_inputs(loaded: Loaded, settings: ReadSettings) -> tuple[list[str], dict[str, str]]:
    """The inputs, and why each other column is none."""
    frame = loaded.frame
    targets = {TIME, *(table.target for table in loaded.tables)}
    columns = [name for name in frame if name not in targets]
    excluded = [require(name, frame, "exclude") for name in settings.exclude]
    if settings.inputs is not None:
        inputs = list(dict.fromkeys(require(name, frame, "inputs") for name in settings.inputs))
        if leaked := targets.intersection(inputs):
            raise UserError(
                f"{leaked.pop()!r} is the time, so it cannot be an input. Take it out of data.inputs."
            )
        left_out = {name: "not in data.inputs" for name in columns if name not in inputs}
    else:
        stated, left_out, after_target = list(loaded.given), {}, set()
        for table in loaded.tables:
            names = list(table.frame)
            left_out |= table.raw.left_out
            after_target |= set(names[names.index(table.target) :] if table.target in names else [])
            if table.raw.inputs is not None:
                stated += table.raw.inputs
                others = [name for name in names if name not in table.raw.inputs and name not in left_out]
                left_out |= {
                    name: "another timing" if is_timing(name) else "recorded, not chosen" for name in others
                }
        left_out = {name: left_out[name] for name in columns if name in left_out and name not in stated}
        unknown = [name for name in columns if name not in left_out]
        if any(name not in stated for name in unknown):
            reasons = reasons_to_leave_out(frame, unknown, after_target)
            left_out |= {name: reason for name, reason in reasons.items() if name not in stated}
        inputs = [
            name for name in dict.fromkeys([*stated, *columns]) if name in columns and name not in left_out
        ]
    left_out |= {name: "in data.exclude" for name in excluded if name not in targets}
    return [name for name in inputs if name not in excluded], left_out


def _complete(loaded: Loaded, inputs: list[str], left_out: dict[str, str], chosen_by_user: bool) -> list[str]:
    """Deal with inputs that some rows lack, and return those that remain."""
    absent = {name: value for table in loaded.tables for name, value in table.raw.absent.items()}
    labels = [name for name in inputs if loaded.frame[name].dtype.kind != "f"]
    for name in inputs:
        frame, column = loaded.frame, loaded.frame[name]
        missing = column == "" if name in labels else ~np.isfinite(column)
        if not missing.any():
            continue
        remedy = f"data.constants.{name} or a path pattern such as 'run_{{{name}}}/*' can give it"
        if missing.all() and chosen_by_user:
            raise UserError(f"The input {name!r} is empty in every row; {remedy}.")
        if missing.all():
            left_out[name] = f"not stated; {remedy}" if name == PROCESSORS else "empty"
        elif name in labels or name in absent:
            filler = NO_CATEGORY if name in labels else absent[name]
            loaded.frame = frame.assign(**{name: column.mask(missing, filler)})
            loaded.notes.append(f"{name!r} is {filler!r} in the {missing.sum():,} rows that have none.")
        elif not chosen_by_user and _is_implied(frame, name, labels):
            left_out[name] = f"not stated in {missing.sum():,} rows; {remedy}"
        elif missing.mean() <= 1 / 3 or chosen_by_user:
            _skip(loaded, missing, f"{name} is empty or not a number")
        else:
            file, line = frame.index[missing.argmax()]
            raise UserError(
                f"{name!r} has no number in {missing.sum():,} of {len(frame):,} rows, first in {file}, line {line}. "
                f"Fill it in ({remedy}), or leave it out with data.exclude=[{name}]."
            )
    return [name for name in inputs if name not in left_out]


def _is_implied(frame: pd.DataFrame, name: str, labels: list[str]) -> bool:
    """Whether the categories say all that the column does, so that leaving it out pools nothing."""
    return bool(labels) and bool((frame.groupby(labels)[name].nunique(dropna=False) == 1).all())


def _keep_launches_apart(loaded: Loaded, inputs: list[str], left_out: dict[str, str]) -> list[str]:
    """Launches that state neither their size nor their collective may differ in it: they are no repetitions."""
    frame = loaded.frame
    if loaded.given or RUN not in left_out or not any(table.raw.inputs for table in loaded.tables):
        return inputs
    del left_out[RUN]
    unknown = frame[PROCESSORS].isna() if PROCESSORS in frame else pd.Series(False, index=frame.index)
    if "benchmark" not in inputs and "in_place_time" in frame:
        unknown[:] = True
    if not inputs or not (frame[unknown].groupby(inputs, dropna=False)[RUN].nunique() > 1).any():
        return inputs
    loaded.frame = frame.assign(**{RUN: frame[RUN].where(unknown, NO_CATEGORY)})
    loaded.notes.append(
        "Some launches do not state their process count or benchmark, so `run` keeps them apart. Give it by a "
        "pattern such as data.path='np{processors}/run.log', or pool them with data.exclude=[run]."
    )
    return [*inputs, RUN]


def _note_unlike_files(loaded: Loaded, inputs: list[str]) -> None:
    if len(loaded.tables) < 2 or not inputs:
        return
    frame = loaded.frame
    keys = [frame[name].to_numpy() for name in inputs]
    medians = (
        frame[TIME].groupby([*keys, frame.index.codes[0]]).median().groupby(level=list(range(len(keys))))
    )
    ratios = (medians.max() / medians.min())[medians.count() > 1]
    if len(ratios) and ratios.median() > 1.5:
        loaded.notes.append(
            f"The same inputs take {ratios.median():.1f} times as long in one file as in another. If the files differ "
            "in an input that only their path holds, name it, as in data.path='np{processors}/run.csv'."
        )


def _common_provenance(loaded: Loaded) -> Provenance:
    kinds = dict.fromkeys(provenance.kind for provenance in loaded.provenances)
    return replace(loaded.provenances[0], kind=" and ".join(kinds))


def _skip(loaded: Loaded, rows: pd.Series, reason: str) -> None:
    if rows.any():
        loaded.skipped += [SkippedRow(file, int(line), reason) for file, line in loaded.frame.index[rows]]
        loaded.frame = loaded.frame[~rows.to_numpy()]


def _require_rows(loaded: Loaded, settings: ReadSettings) -> None:
    if len(loaded.frame):
        return
    if not loaded.skipped:
        raise UserError(
            f"{settings.path} is an empty table: it has no rows. Check that the run or export finished."
        )
    raise UserError("\n".join([f"{settings.path} has no usable row.", *describe_skipped(loaded.skipped)]))


def _with_whole_numbers(frame: pd.DataFrame, times: list[str]) -> pd.DataFrame:
    """Rows numbered from zero, and counts as integers."""
    whole = [
        name
        for name, column in frame.items()
        if name not in times
        and column.dtype.kind == "f"
        and ((column == column.round()) & (column.abs() < 2**53)).all()
    ]
    return frame.astype(dict.fromkeys(whole, "int64")).reset_index(drop=True)
