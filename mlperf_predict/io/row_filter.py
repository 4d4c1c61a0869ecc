"""Keep the rows that `data.where` asks for."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.io.parsing.columns import ColumnReader
from mlperf_predict.io.readers.raw_table import TEXT, as_text
from mlperf_predict.table.names import require


def select_rows(frame: pd.DataFrame, where: Mapping[str, Any]) -> pd.DataFrame:
    for key, wanted in where.items():
        name = require(key, frame, "where")
        values = [as_text(value) for value in (wanted if isinstance(wanted, list | tuple) else [wanted])]
        column = frame[name]
        if column.dtype.kind == "f":
            keep = column.isin(ColumnReader(pd.DataFrame({name: values}, dtype=TEXT)).read(name).dropna())
        elif not (keep := column.astype(str).isin(values)).any():
            keep = column.astype(str).str.casefold().isin([value.casefold() for value in values])
        if not keep.any():
            known = map(as_text, column.dropna().unique()[:1000])
            raise UserError(
                f"No row has {name} = {', '.join(values)} (data.where). {did_you_mean(wanted, known)}"
            )
        frame = frame[keep.to_numpy()]
    return frame
