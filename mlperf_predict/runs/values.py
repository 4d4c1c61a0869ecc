"""The values that a user writes for an input, read as its measured values were."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from mlperf_predict.design.inputs import find_label, require_positive
from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.io.cells import read_number
from mlperf_predict.measure.axes import axis_values
from mlperf_predict.table.names import match

Values = dict[str, list[Any]]  # input: the values that it may take


def spelt_as(names: Iterable[str], written: Mapping[str, Any]) -> dict[str, Any]:
    """`written`, with each key that is one of `names` in another letter case spelt as there."""
    known = list(names)
    return {match(name, known) or name: given for name, given in written.items()}


def read_values(setting: str, written: Mapping[str, Any], measured: pd.DataFrame) -> Values:
    """Values, lists and ranges as numbers or as measured categories, whichever each input holds."""
    values = {}
    for name, given in spelt_as(measured, written).items():
        key = f"{setting}.{name}"
        if name not in measured:
            raise UserError(f"{key} is no input of this model. {did_you_mean(name, measured)}")
        if given is None or given == []:
            raise UserError(f"{key} has no value. Give it at least one.")
        column = measured[name].dropna().infer_objects()
        read = _number if is_numeric_dtype(column) else _category
        typed = (read(key, value, column) for value in axis_values(name, given, False))
        values[name] = list(dict.fromkeys(typed))
        if read is _number:
            require_positive(key, column.min(), np.array(values[name]))
    return values


def _number(key: str, value: Any, measured: pd.Series) -> Any:
    if not isinstance(value, str):
        return value
    if value.casefold() in ("true", "false"):
        truth = value.casefold() == "true"
        return truth if is_bool_dtype(measured) else int(truth)
    number = read_number(value, measured)
    if not math.isfinite(number):
        raise UserError(f"{key} must be a number, not {value!r}.")
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _category(key: str, value: Any, measured: pd.Series) -> Any:
    if (label := find_label(value, labels := measured.unique())) is None:
        raise UserError(f"{key} is {value!r}, which was never measured. {did_you_mean(value, labels)}")
    return label
