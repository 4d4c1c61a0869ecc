"""Tables whose columns are known beforehand: from `collect`'s record, or from the training table."""

import pandas as pd

from mlperf_predict.io.parsing.cells import plain_numbers
from mlperf_predict.io.readers.raw_table import NAME, NO_CATEGORY, TEXT, RawTable, as_text
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.names import match, words
from mlperf_predict.table.provenance import Provenance
from mlperf_predict.table.safe_csv import unguard


def follow_provenance(table: RawTable, provenance: Provenance) -> None:
    """A table that `collect` wrote needs no guessing: its cells are plain numbers or plain text."""
    for name, column in table.frame.items():
        if column.dtype != TEXT or name not in provenance.inputs:
            continue
        if (numbers := plain_numbers(column)) is not None:
            table.frame[name] = numbers
        elif not column.isin(["True", "False"]).all() and not _is_resaved(
            column, provenance.space.get(name, [])
        ):
            table.frame[name] = column.map(unguard).astype(NAME)
    table.provenance, table.inputs = provenance, provenance.inputs or None
    table.unit = "s" if provenance.times else None
    table.units |= {"peak_memory": "B"}
    if TIME in table.frame or len(provenance.times) == 1:
        table.target = TIME if TIME in table.frame else provenance.times[0]
    if "status" in table.frame and "status" not in provenance.inputs:
        table.timed_out += list(table.frame.index[table.frame["status"].isin(["timeout"])])
    table.left_out |= dict.fromkeys(provenance.times, "another timing")


def _is_resaved(column: pd.Series, declared: list[object]) -> bool:
    """Whether it holds numbers to which a spreadsheet gave decimal commas or thousands separators."""
    is_numbers = column.str.fullmatch(r"[-+]?\d[\d.,' ]*(?:[eE][-+]?\d+)?|").all()
    return bool(is_numbers) and not any(isinstance(value, str) for value in declared)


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
            codes, distinct = table.frame[name].factorize(use_na_sentinel=False)
            cells = [unguard(as_text(cell)) or NO_CATEGORY for cell in distinct]
            spelt = pd.Categorical([usual.get(cell, usual.get(cell.casefold(), cell)) for cell in cells])
            table.frame[name] = spelt[codes]
