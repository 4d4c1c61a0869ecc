"""Files in, one measurement table out."""

import warnings
from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any

import pandas as pd

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.io.layout.inputs import settle_inputs
from mlperf_predict.io.loading import Loaded, load
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers.raw_table import RawTable
from mlperf_predict.io.row_filter import select_rows
from mlperf_predict.io.tidying import TidyTable, follow_example, tidy, type_columns
from mlperf_predict.table.measurements import TIME, Measurements
from mlperf_predict.table.names import match
from mlperf_predict.table.provenance import Provenance
from mlperf_predict.table.summary import describe_skipped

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
    loaded.skip(loaded.frame[TIME] == 0, "the time is zero; a time must be positive")
    loaded.skip(loaded.frame[TIME] < 0, "the time is negative; a time must be positive")
    _require_rows(loaded, settings)
    inputs, left_out = settle_inputs(loaded, settings)
    _require_rows(loaded, settings)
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
            f"The same inputs take {ratios.median():.1f} times as long in one file as in another. If only "
            "the paths say how the files differ, name that, as in data.path='np{processors}/run.csv'."
        )


def _common_provenance(loaded: Loaded) -> Provenance:
    kinds = dict.fromkeys(provenance.kind for provenance in loaded.provenances)
    return replace(loaded.provenances[0], kind=" and ".join(kinds))


def _require_rows(loaded: Loaded, settings: ReadSettings) -> None:
    if len(loaded.frame):
        return
    if loaded.skipped:
        raise UserError("\n".join([f"{settings.path} has no usable row.", *describe_skipped(loaded.skipped)]))
    remedy = " ".join(dict.fromkeys(loaded.notes)) or "Check that the run or the export finished."
    raise UserError(f"{settings.path} is an empty table: it has no rows. {remedy}")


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
