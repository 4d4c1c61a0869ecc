"""The rows of several files as one table."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.files import File, name_of
from mlperf_predict.io.parsing.columns import ColumnReader
from mlperf_predict.io.parsing.typed_table import TypedTable
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers.raw_table import TEXT, as_text
from mlperf_predict.io.readers.source import NoMeasurementsError
from mlperf_predict.table.measurements import TIME, SkippedRow
from mlperf_predict.table.names import match
from mlperf_predict.table.provenance import Provenance
from mlperf_predict.table.summary import describe_skipped


@dataclass
class Rows:
    """The rows of all files, indexed by file and line."""

    origin: str
    frame: pd.DataFrame
    tables: list[TypedTable]
    given: list[str]  # inputs from paths and settings
    stopped: list[tuple[str, int]]  # the files and lines of runs that timed out
    skipped: list[SkippedRow]
    notes: list[str]

    @property
    def provenance(self) -> Provenance:
        records = [table.raw.provenance for table in self.tables]
        return replace(records[0], kind=" and ".join(dict.fromkeys(record.kind for record in records)))

    def timed_out(self) -> np.ndarray:
        return self.frame.index.isin(self.stopped) if self.stopped else np.zeros(len(self.frame), bool)

    def skip(self, rows: pd.Series | np.ndarray, reason: str) -> None:
        if rows.any():
            self.skipped += [SkippedRow(file, int(line), reason) for file, line in self.frame.index[rows]]
            self.frame = self.frame[~np.asarray(rows)]

    def require_any(self) -> None:
        if len(self.frame):
            return
        if self.skipped:
            raise UserError("\n".join([f"{self.origin} has no usable row.", *describe_skipped(self.skipped)]))
        remedy = " ".join(dict.fromkeys(self.notes)) or "Check that the run or the export finished."
        raise UserError(f"{self.origin} is an empty table: it has no rows. {remedy}")

    def note_unlike_files(self, inputs: list[str]) -> None:
        if len(self.tables) < 2 or not inputs:
            return
        keys = [self.frame[name].to_numpy() for name in inputs]
        by_file = self.frame[TIME].groupby([*keys, self.frame.index.codes[0]]).median()
        medians = by_file.groupby(level=list(range(len(keys))))
        ratios = (medians.max() / medians.min())[medians.count() > 1]
        if len(ratios) and ratios.median() > 1.5:
            self.notes.append(
                f"The same inputs take {ratios.median():.1f} times as long in one file as in another. If "
                "only the paths say how the files differ, name that, as in "
                "data.path='np{processors}/run.csv'."
            )


class Merger:
    def __init__(self, settings: ReadSettings) -> None:
        self._settings = settings
        self._tables: list[tuple[File, TypedTable]] = []
        self._errors: list[tuple[File, UserError]] = []

    @contextmanager
    def reading(self, file: File) -> Iterator[None]:
        """Puts the file's name on an error. In a folder, what the other files are decides if it is fatal."""
        try:
            yield
        except UserError as error:
            if file.named:
                raise UserError(f"{file.path}: {error}") from error
            self._errors.append((file, error))

    def add(self, file: File, table: TypedTable) -> None:
        self._tables.append((file, table))

    def merge(self) -> Rows:
        rows = Rows(name_of(self._settings.path), pd.DataFrame(), [], [], [], self._pass_over_others(), [])
        files = []
        for file, table in self._tables:
            path = str(file.path)
            rows.skipped += [SkippedRow(path, int(line), why) for line, why in sorted(table.raw.skipped)]
            rows.stopped += [(path, line) for line in table.raw.timed_out]
            rows.notes += table.raw.notes
            if len(table.frame):
                files.append(file)
                rows.tables.append(table)
        if not files:
            rows.require_any()
        _require_one_quantity(files, rows.tables)
        _spell_alike(rows.tables)
        _add_given_inputs(rows, files, self._settings)
        frames = [table.frame for table in rows.tables]
        joined = pd.concat(frames, ignore_index=True) if len(frames) > 1 else frames[0]
        paths = pd.Categorical([str(file.path) for file in files]).repeat([len(frame) for frame in frames])
        lines = np.concatenate([frame.index for frame in frames])
        index = pd.MultiIndex(
            [paths.categories, range(lines.max() + 1)], [paths.codes, lines], verify_integrity=False
        )
        rows.frame = _one_type_a_column(joined.set_axis(index))
        return rows

    def _pass_over_others(self) -> list[SkippedRow]:
        """A folder may hold other things. Beside profiles, these include logs and tables."""
        profiles = [(file, table) for file, table in self._tables if table.raw.metadata]
        if profiles:
            others = [file for file, table in self._tables if not table.raw.metadata and not file.named]
            self._errors += [(file, UserError("no profile, unlike the other files")) for file in others]
            self._tables = [(file, table) for file, table in self._tables if file not in others]
        kinds = {file.path.suffix for file, _ in profiles}
        for file, error in self._errors:
            if (not profiles or file.path.suffix in kinds) and not isinstance(error, NoMeasurementsError):
                raise UserError(f"{file.path}: {error}") from error
        return [SkippedRow(str(file.path), 0, str(error)) for file, error in self._errors]


def _require_one_quantity(files: list[File], tables: list[TypedTable]) -> None:
    examples = {table.quantity: file.path for file, table in zip(files, tables, strict=True)}
    if len(examples) > 1:
        units = " and ".join(f"{each.unit or 'no unit'} in {path}" for each, path in examples.items())
        raise UserError(f"The target has different units: {units}. Give it one unit in all files.")


def _spell_alike(tables: list[TypedTable]) -> None:
    """`Nodes` in one file is `nodes` in the next."""
    usual: dict[str, str] = {}
    for table in tables:
        spellings = {name: usual.get(name.casefold(), name) for name in table.frame}
        renamed = {old: new for old, new in spellings.items() if new not in table.frame}
        table.frame = table.frame.rename(columns=renamed)
        table.target = renamed.get(table.target, table.target)
        usual = {name.casefold(): name for name in table.frame} | usual


def _add_given_inputs(rows: Rows, files: list[File], settings: ReadSettings) -> None:
    """Values from a path pattern or `data.constants` fill in what a file does not state."""
    constants = {name: as_text(value) for name, value in settings.constants.items()}
    reader = ColumnReader(
        pd.DataFrame([constants | file.inputs for file in files], dtype=TEXT), notes=rows.notes
    )
    for key in reader.cells:
        for table, text, value in zip(rows.tables, reader.cells[key], reader.read(key), strict=True):
            name = match(key, table.frame) or key
            rows.given += [] if name in rows.given else [name]
            if pd.isna(text):
                continue
            if name not in table.frame:
                table.frame.insert(0, name, value)
            elif (stated := table.frame[name]).isna().any():
                table.frame[name] = stated.astype(object).where(stated.notna(), value).infer_objects()
            elif (stated != value).any():
                rows.notes.append(f"Where a file states its own {name}, that is kept.")


def _one_type_a_column(frame: pd.DataFrame) -> pd.DataFrame:
    """A column that is text in any file is text in all."""
    mixed = [name for name in frame if frame[name].dtype == object]
    return frame.assign(**{name: frame[name].map(as_text) for name in mixed}).fillna(
        {name: "" for name in frame if frame[name].dtype.kind not in "fb"}
    )
