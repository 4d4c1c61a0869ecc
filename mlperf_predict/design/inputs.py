"""A table's inputs: whatever a caller passes, in one shape and checked against what was measured."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype, is_integer_dtype, is_scalar

from mlperf_predict.errors import UserError, did_you_mean

MOST_LABELS = 1000  # each one becomes a feature
MOST_GROUPS = 100_000  # values of `by`
_ROUNDING = 1e-9  # a value that went through a formula or a text file is still the same value
_TRUTH = {"true": 1.0, "false": 0.0}


@dataclass(frozen=True)
class Input:
    """A number from `low` to `high` or, if it has `categories`, one of those labels."""

    name: str
    low: float = 0.0
    high: float = 0.0
    categories: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, column: pd.Series, is_group: bool = False) -> Self:
        """The values of `by` are labels, even if they are numbers."""
        if not is_group and not holds_labels(column):
            values = as_numbers(column)
            return cls(column.name, float(values.min()), float(values.max()))
        categories = sorted(set(as_labels(column)[1]))
        if is_group and len(categories) > MOST_GROUPS:
            raise UserError(
                f"by={column.name} makes {len(categories):,} groups; the limit is {MOST_GROUPS:,}. "
                "Keep fewer with data.where."
            )
        if not is_group and len(categories) > MOST_LABELS:
            raise UserError(
                f"Column {column.name!r} has {len(categories):,} different labels, and the limit is "
                f"{MOST_LABELS:,}. If it names runs, leave it out; if it holds numbers, convert it."
            )
        return cls(column.name, categories=categories)

    @property
    def is_number(self) -> bool:
        return not self.categories

    @property
    def constant(self) -> float | str | None:
        """Its only value, if it never varied."""
        if self.is_number:
            return (int(self.low) if self.low % 1 == 0 else self.low) if self.low == self.high else None
        return self.categories[0] if len(self.categories) == 1 else None

    def conform(self, column: pd.Series) -> np.ndarray | pd.Categorical:
        """As finite float64, or as the measured categories."""
        if self.is_number:
            return as_numbers(column)
        codes, labels = as_labels(column)
        places = np.array([self._place(label) for label in labels], dtype=int)
        return pd.Categorical.from_codes(places[codes], self.categories)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {label: place for place, label in enumerate(self.categories)}

    def _place(self, label: str) -> int:
        known = label if label in self._places else find_label(label, self.categories)
        if known is None:
            raise UserError(
                f"The model never saw {self.name} = {label!r}, and cannot predict for a category that was "
                f"not measured. {did_you_mean(label, self.categories)}"
            )
        return self._places[known]


def find_label(value: Any, labels: Iterable[Any]) -> Any:
    """The label that `value` means, or None: itself, or the only one that differs just in spelling.

    A command line or a CSV file turns the label "true" into True, and "2.0" into a number.
    """
    known = list(labels)
    for spelling in (str, _loosely):
        if len(alike := [label for label in known if spelling(label) == spelling(value)]) == 1:
            return alike[0]
    return None


def require_positive(name: str, least_measured: float, values: np.ndarray) -> None:
    """In a count or a size, zero or less can only be a slip."""
    if least_measured > 0 and (values <= 0).any():
        raise UserError(
            f"{name} is {values.min():g}, but all its measured values are positive. Give one above 0."
        )


def is_outside(values: np.ndarray, low: Any, high: Any) -> np.ndarray:
    return (values < low - _ROUNDING * np.abs(low)) | (values > high + _ROUNDING * np.abs(high))


def _loosely(label: Any) -> float | str:
    try:
        return float(str(label))
    except ValueError:
        return str(label).strip().casefold()


def as_frame(table: Any, names: Sequence[str] | None = None) -> pd.DataFrame:
    """A DataFrame with unique text headers. `names` go by position to columns that have none."""
    try:
        frame = _tabulate(table, one_point=names is not None and len(names) > 1)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"The inputs are no table ({error}). "
            "Pass a DataFrame, a 2-D array, a list of dicts or a dict of equally long lists."
        ) from error
    if (len(frame) and not frame.shape[1]) or not frame.columns.equals(pd.RangeIndex(frame.shape[1])):
        return _without_repeated_headers(frame.set_axis(frame.columns.map(str), axis="columns"))
    if names is None:
        names = position_names(frame.shape[1])
    if len(frame) == 0:
        return pd.DataFrame(columns=names)
    if len(names) != frame.shape[1]:
        raise UserError(
            f"The points have {frame.shape[1]} columns, but the model has {len(names)} inputs: "
            f"{', '.join(names)}. Give them in that order, or name them in a DataFrame."
        )
    return frame.set_axis(names, axis="columns")


def position_names(count: int) -> list[str]:
    return [f"x{position}" for position in range(count)]


def as_times(times: Any, rows: int) -> np.ndarray:
    cells = np.asarray(times, dtype=object if isinstance(times, list | tuple) else None)
    if cells.shape not in {(rows,), (rows, 1)}:
        raise UserError(
            f"There are {rows} rows of inputs, but the times have the shape {cells.shape}. "
            "Give one time for each row."
        )
    values = as_numbers(pd.Series(cells.ravel(), name="time"))
    if (values <= 0).any():
        row = int(np.argmax(values <= 0))
        raise UserError(
            f"A time must be positive, but row {row + 1} has {values[row]:g} "
            f"({np.sum(values <= 0)} such rows in all). Remove those runs, or time them with a finer clock."
        )
    return values


def as_numbers(column: pd.Series) -> np.ndarray:
    _require_filled(column)
    if column.dtype.kind in "mMc":
        raise UserError(f"Column {column.name!r} holds {column.dtype}. Convert it to plain numbers.")
    if column.dtype.kind in "biuf":
        values = column.to_numpy(dtype=float)
    else:
        codes, cells = _factorize(column)
        values = np.array([_number(cell) for cell in cells], dtype=float)[codes]
    if not np.isfinite(values).all():
        row = int(np.argmin(np.isfinite(values)))
        raise UserError(
            f"Column {column.name!r} needs finite numbers, but row {row + 1} has {str(column.iloc[row])!r}. "
            "Correct or remove that row."
        )
    return values


def as_labels(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """The distinct labels, and each row's place among them. 4, 4.0 and "4" read alike."""
    _require_filled(column)
    codes, cells = _factorize(column)
    return codes, [str(int(c) if isinstance(c, float) and c.is_integer() else c) for c in cells]


def holds_labels(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if column.dtype.kind != "O":
        return False
    cells = _factorize(column)[1]
    words = [cell for cell in cells if isinstance(cell, str)]
    if words and any(isinstance(cell, Real) for cell in cells):
        raise UserError(
            f"Column {column.name!r} mixes numbers with text such as {words[0]!r}. "
            "Correct those rows, or make it a category with .astype(str)."
        )
    return bool(words)


def _tabulate(table: Any, one_point: bool) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, pd.Series):
        is_row = not (is_integer_dtype(table.index) or is_float_dtype(table.index)) and one_point
        return table.to_frame().T.infer_objects() if is_row else table.to_frame()
    if isinstance(table, Mapping):
        return pd.DataFrame([dict(table)] if all(map(is_scalar, table.values())) else dict(table))
    if isinstance(table, list | tuple) and table and all(isinstance(row, Mapping) for row in table):
        return pd.DataFrame(list(table))
    cells = np.array(table, dtype=object) if isinstance(table, list | tuple) else np.asarray(table)
    if cells.dtype.names:
        return pd.DataFrame(cells)
    if cells.ndim not in (1, 2):
        raise ValueError(f"a {type(table).__name__} with {cells.ndim} dimensions")
    if cells.ndim == 1 and one_point and cells.size:
        cells = cells[None, :]
    frame = pd.DataFrame(cells).infer_objects()
    # An array of strings has turned its numbers into text too.
    return frame.apply(_numbers_if_all_are) if cells.dtype.kind == "U" else frame


def _numbers_if_all_are(column: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(column, errors="coerce")
    return column if numbers.isna().any() else numbers


def _without_repeated_headers(frame: pd.DataFrame) -> pd.DataFrame:
    repeated = frame.columns.duplicated()
    for name in frame.columns[repeated]:
        if not all(column.equals(frame[name].iloc[:, 0]) for _, column in frame[name].items()):
            raise UserError(f"Two different columns are called {name!r}. Rename or remove one.")
    return frame.loc[:, ~repeated]


def _require_filled(column: pd.Series) -> None:
    empty = column.isna().to_numpy()
    if empty.any():
        raise UserError(
            f"Column {column.name!r} is empty (NaN) in row {np.argmax(empty) + 1} "
            f"({empty.sum()} such rows in all). Fill in or remove those rows."
        )


def _factorize(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    try:
        codes, cells = pd.factorize(column)
    except TypeError as error:
        raise UserError(
            f"Column {column.name!r} holds lists or the like. Give one value per cell."
        ) from error
    return codes, cells.tolist()


def _number(cell: Any) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return _TRUTH.get(str(cell).strip().lower(), np.nan)
