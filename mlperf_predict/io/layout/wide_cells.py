"""What the cells of a wide table hold: times, another quantity, or figures worked out from other rows."""

import re
from fractions import Fraction

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.layout.evidence import ASK_FOR_UNIT, RATE_GROWTH, growth
from mlperf_predict.io.layout.time_names import is_plain_time
from mlperf_predict.io.parsing.cells import number_in
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers.raw_table import TEXT, RawTable, as_text
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.names import (
    is_speedup,
    is_timing,
    match,
    other_unit,
    quantity_named,
    says,
    time_unit,
    unit_named,
    units_stated,
    words,
)
from mlperf_predict.table.roles import guess_roles, resource_columns
from mlperf_predict.table.units import SECONDS, is_rate_unit, is_unit, seconds_per
from mlperf_predict.table.vocabulary import TIMING_WORDS


def settle_cells(table: RawTable, axis: str, values: dict[str, str], settings: ReadSettings) -> str:
    """Skips the rows that hold something else, and returns a name for the target."""
    _skip_speedups(table, values)
    _take_measures_from_labels(table, list(values))
    return _target(table, axis, values, settings)


def _target(table: RawTable, axis: str, values: dict[str, str], settings: ReadSettings) -> str:
    """A name for what the cells hold, by their own unit, the header's, the setting or a title."""
    stated = {other_unit([name]) if quantity_named(name) else time_unit(name) for name in values}
    if len(stated) > 1:
        raise UserError(f"the columns {', '.join(values)} have different units. Choose one with data.target.")
    if isinstance(in_header := stated.pop(), Fraction):
        return f"{TIME} ({next(spelling for spelling in SECONDS if SECONDS[spelling] == in_header)})"
    cells = map(as_text, table.frame[list(values)].iloc[:100].to_numpy(dtype=object).ravel())
    in_cells = (found[1] for cell in cells if (found := re.match(r"[\d.,]+ ?([^\W\d_][\w/]*)", cell)))
    is_named = any(map(is_timing, values)) or match("unit", table.frame)
    corner = str(table.frame.columns[0])
    unit = next(filter(is_unit, in_cells), None) or in_header or settings.unit
    if not (unit or is_named):
        in_corner = unit_named(corner) or ""
        unit = in_corner if is_rate_unit(in_corner) and len(words(corner)) < 4 else other_unit(table.titles)
        _require_plausible(table, axis, values, unit)
    if not unit or not (quantity := quantity_named("value", unit)):
        return TIME
    target = quantity.kind.replace("other", "value")
    table.units[target] = unit
    return target


def _require_plausible(table: RawTable, axis: str, values: dict[str, str], unit: str | None) -> None:
    """Where a title at most says what the numbers are, they must not say otherwise."""
    numbers = _numbers(table.frame[list(values)].iloc[:1000])
    rows, counts = np.indices(numbers.shape)[0].ravel(), [*map(number_in, values.values())] * len(numbers)
    is_count = axis in resource_columns([axis], guess_roles([axis]))
    slope = growth(pd.Series(numbers.ravel()), pd.Series(counts), [rows]) if is_count else 0
    titles = [*table.titles[-1:], str(table.frame.columns[0])]
    is_timed = any(says(title, TIMING_WORDS) for title in [*table.titles, *titles])
    is_untitled = not (unit or table.unit or is_timed)
    starts_at_one = is_count and np.isin(numbers[:, 0], [1, 100]).all()
    if unit and is_rate_unit(unit) and slope < (0 if is_timed else -RATE_GROWTH):
        doubt = f"fall as times do, yet a title says {unit}"
    elif is_untitled and slope > (0 if any(map(quantity_named, titles)) else RATE_GROWTH):
        doubt = f"rise with {axis} as rates and speed-ups do"
    elif is_untitled and starts_at_one and any(map(is_speedup, titles)):
        doubt = "are efficiencies, by their title"
    else:
        return
    raise UserError(f"the columns {', '.join(list(values)[:4])} {doubt}. {ASK_FOR_UNIT}")


def _take_measures_from_labels(table: RawTable, columns: list[str]) -> None:
    """Rows may say what they hold: `Time (ms)` above `GFLOPS`. The times are read, each in its unit."""
    for name in table.frame.drop(columns=columns).select_dtypes(TEXT):
        labels = table.frame[name]
        if labels.nunique() > 50 or match("unit", table.frame):
            continue
        times = {label for label in labels.unique() if is_plain_time(label) or _bracketed_unit(label)}
        if not times:
            continue
        quantities = filter(quantity_named, labels.unique())
        others = [label for label in quantities if unit_named(label) or len(words(label)) == 1]
        table.skip([f"{label!r} is no time" if label in others else "" for label in labels])
        labels = table.frame[name]
        if any(units := [_bracketed_unit(label) for label in labels]):
            table.frame["unit"] = pd.array([unit or table.unit or "s" for unit in units], dtype=TEXT)
        if labels.nunique() == 1:
            table.left_out[name] = "the name of the target"


def _bracketed_unit(label: str) -> str | None:
    return next(filter(seconds_per, units_stated(label)), None)


def _numbers(cells: pd.DataFrame) -> np.ndarray:
    return np.asarray(cells.astype(object).map(lambda cell: number_in(as_text(cell))), dtype=float)


def _skip_speedups(table: RawTable, columns: dict[str, str]) -> None:
    """Speed-ups and efficiencies need no title: they start at 1 or the count, and undo an earlier row."""
    if len(columns) < 3 or len(table.frame) > 1000:
        return
    values, counts = _numbers(table.frame[list(columns)]), np.array([*map(number_in, columns.values())])
    derived = np.zeros(len(values), bool)
    for at, row in enumerate(values):
        starts_as_speedup = row[0] == 1 or max(1, counts[0] / 2) < row[0] <= counts[0]
        is_speedup_row = starts_as_speedup and row.max() > 1.2 * row[0]
        if is_speedup_row or (row[0] in (1, 100) and row[-1] < 0.95 * row[0]):
            serial = values[:at] * row * (1 if is_speedup_row else counts)
            derived[at] = np.isclose(serial, serial[:, :1], rtol=0.03, atol=0).all(axis=1).any()
    table.skip(np.where(derived, "the speed-ups of an earlier row", ""))
