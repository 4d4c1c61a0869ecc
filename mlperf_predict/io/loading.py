"""Read every file that `data.path` means and put their rows together."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.files import File, find_files
from mlperf_predict.io.parsing.columns import ColumnReader
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers import read_source
from mlperf_predict.io.readers.raw_table import TEXT, RawTable, as_text
from mlperf_predict.io.readers.source import NoMeasurementsError, Source
from mlperf_predict.io.tidying import TidyTable, follow_provenance
from mlperf_predict.table.measurements import SkippedRow
from mlperf_predict.table.names import match
from mlperf_predict.table.provenance import Provenance


@dataclass
class Loaded:
    """The rows of all files, indexed by file and line."""

    frame: pd.DataFrame = field(default_factory=pd.DataFrame)
    tables: list[TidyTable] = field(default_factory=list)
    given: list[str] = field(default_factory=list)  # inputs from paths and settings
    provenances: list[Provenance] = field(default_factory=list)
    skipped: list[SkippedRow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def skip(self, rows: pd.Series, reason: str) -> None:
        if rows.any():
            self.skipped += [SkippedRow(file, int(line), reason) for file, line in self.frame.index[rows]]
            self.frame = self.frame[~rows.to_numpy()]


def load(settings: ReadSettings, prepare: Callable[[RawTable, ReadSettings], TidyTable]) -> Loaded:
    loaded = Loaded()
    files: list[File] = []
    for file in find_files(settings.path):
        provenance = Provenance.beside(file.path)
        try:
            raws = read_source(Source(file.path), settings)
            if provenance:
                follow_provenance(raws[0], provenance)
            tables = [prepare(raw, settings) for raw in raws]
        except UserError as error:
            if file.named or not isinstance(error, NoMeasurementsError):
                raise UserError(f"{file.path}: {error}") from error
            loaded.skipped.append(SkippedRow(str(file.path), 0, str(error)))
            continue
        for table in tables:
            loaded.skipped += [
                SkippedRow(str(file.path), int(line), why) for line, why in sorted(table.raw.skipped)
            ]
            loaded.notes += table.raw.notes
            if len(table.frame):
                files.append(file)
                loaded.tables.append(table)
                loaded.provenances.append(provenance or Provenance())
    if files:
        _spell_alike(loaded.tables)
        _add_given_inputs(loaded, files, settings)
        frames = [table.frame for table in loaded.tables]
        joined = pd.concat(frames, keys=range(len(frames))) if len(frames) > 1 else frames[0]
        paths = pd.Categorical([str(file.path) for file in files]).repeat([len(frame) for frame in frames])
        lines = np.concatenate([frame.index for frame in frames])
        loaded.frame = _one_type_a_column(joined.set_axis(pd.MultiIndex.from_arrays([paths, lines])))
    return loaded


def _spell_alike(tables: list[TidyTable]) -> None:
    """`Nodes` in one file is `nodes` in the next."""
    usual: dict[str, str] = {}
    for table in tables:
        spellings = {name: usual.get(name.casefold(), name) for name in table.frame}
        table.frame = table.frame.rename(
            columns={old: new for old, new in spellings.items() if new not in table.frame}
        )
        usual = {name.casefold(): name for name in table.frame} | usual


def _add_given_inputs(loaded: Loaded, files: list[File], settings: ReadSettings) -> None:
    """Values from a path pattern or `data.constants` fill in what a file does not state."""
    constants = {name: as_text(value) for name, value in settings.constants.items()}
    reader = ColumnReader(
        pd.DataFrame([constants | file.inputs for file in files], dtype=TEXT), notes=loaded.notes
    )
    for key in reader.cells:
        for table, text, value in zip(loaded.tables, reader.cells[key], reader.read(key), strict=True):
            name = match(key, table.frame) or key
            loaded.given += [] if name in loaded.given else [name]
            if pd.isna(text):
                continue
            if name not in table.frame:
                table.frame.insert(0, name, value)
            elif (stated := table.frame[name]).isna().any():
                table.frame[name] = stated.astype(object).where(stated.notna(), value).infer_objects()
            elif (stated != value).any():
                loaded.notes.append(f"Where a file states its own {name}, that is kept.")


def _one_type_a_column(frame: pd.DataFrame) -> pd.DataFrame:
    """A column that is text in any file is text in all."""
    mixed = [name for name in frame if frame[name].dtype == object]
    return frame.assign(**{name: frame[name].map(as_text) for name in mixed}).fillna(
        {name: "" for name in frame if frame[name].dtype.kind not in "fb"}
    )
