"""What a column's numbers show: whether they were chosen before a run or came out of it."""

import re

import numpy as np
import pandas as pd

from mlperf_predict.io.parsing.cells import number_in
from mlperf_predict.table.logarithm import log_scale
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.names import is_timing, quantity_named, says, time_unit, words
from mlperf_predict.table.units import SECONDS, is_rate_unit
from mlperf_predict.table.vocabulary import MOMENT_WORDS, SPREAD_WORDS, vocabulary

SAMPLE_ROWS = 20_000
RATE_GROWTH = 0.6  # few times grow so fast with the processes, and few rates more slowly
ASK_FOR_UNIT = "Give the unit: data.unit=s for times, or such as data.unit=ops/s for a rate."
_DATE = re.compile(
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}"
    r"|(?:[A-Z][a-z]{2},? )?[A-Z][a-z]{2,8} +\d\d?,? (?:\d{4}|\d\d:\d\d))(?:[T _,:].*)?"
)
_FIGURE = re.compile(r"[~\u2248\u00b1<>]? ?(\d[\d.,]*) ?(\S*)")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d:\d\d( ?[AP]M)?|\d\d:\d\d( ?[AP]M)?")
_DATE_IN_DIGITS = re.compile(r"20[0-3]\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?\.0")


def sample(frame: pd.DataFrame) -> pd.DataFrame:
    """Enough rows to judge by: the first ones, where repetitions stand together, and some of the rest."""
    half = SAMPLE_ROWS // 2
    if len(frame) <= SAMPLE_ROWS:
        return frame
    return pd.concat([frame.iloc[:half], frame.iloc[half :: len(frame) // half]])


def numeric(frame: pd.DataFrame) -> list[str]:
    return [name for name, dtype in frame.dtypes.items() if dtype.kind == "f"]


def is_timestamp(name: str, column: pd.Series) -> bool:
    """By its values, or by its name if nearly every row has a value of its own."""
    if column.dtype.kind != "f":
        cells = [str(cell)[:60] for cell in column.iloc[:200].tolist() if cell != ""]
        dated = [cell for cell in cells if _DATE.fullmatch(cell) or _TIME_OF_DAY.fullmatch(cell)]
        return len(dated) > 0.8 * len(cells)
    if says(name, vocabulary("date datetime timestamp")):
        return True
    values = _finite(column).tolist()
    if says(name, MOMENT_WORDS):
        return len(set(values)) > 0.8 * len(values) and not {"to", "up"} & set(words(name))
    if len(values) < 3 or time_unit(name) == SECONDS["ns"]:
        return False
    if all(_DATE_IN_DIGITS.fullmatch(str(value)) for value in values):
        return True
    # Unix time from 2010 to 2040, in seconds or a smaller unit, spread over no more than two years.
    first, last = min(values), max(values)
    in_range = (1.26e9 < first / unit < 2.2e9 and (last - first) / unit < 6e7 for unit in (1, 1e3, 1e6, 1e9))
    return len(set(values)) > 2 and any(in_range)


def round_share(column: pd.Series, digits: int = 2) -> float:
    """The share of its values that are as people choose them: of few digits, or powers of two."""
    values = np.unique(_finite(column))
    is_round = [float(f"{value:.{digits}g}") == value or np.log2(abs(value)) % 1 == 0 for value in values]
    return float(np.mean(is_round)) if is_round else 1.0


def has_fractions(column: pd.Series) -> bool:
    return bool((_finite(column) % 1 != 0).any())


def has_levels(column: pd.Series) -> bool:
    """Whether a few values recur, as those of a design do."""
    return bool(2 * column.nunique() <= column.count())


def has_results_as_text(name: str, column: pd.Series) -> bool:
    """Figures that are no plain numbers: `2.4 Melem/s`, or `4.6-4.8` under the name of a time."""
    cells = [_FIGURE.match(str(cell)) for cell in column.iloc[:200] if cell != ""]
    figures = [found for found in cells if found]
    if 2 * len(figures) <= len(cells):
        return False
    if says(name, SPREAD_WORDS):
        return True
    is_named = is_timing(name) or quantity_named(name) or all(is_rate_unit(found[2]) for found in figures)
    values = pd.Series([number_in(found[1]) for found in figures])
    return bool(is_named) and not has_levels(values) and (has_fractions(values) or round_share(values) < 1)


def jitters(name: str, frame: pd.DataFrame, inputs: list[str]) -> bool:
    """Whether it differs a little between repetitions, as measurements do and settings do not."""
    values = frame[name].groupby([frame[other] for other in inputs] or np.zeros(len(frame)), dropna=False)
    spread = ((values.max() - values.min()) / values.max().abs())[values.count() > 1].dropna()
    return bool(len(spread) and (spread > 0).mean() > 0.5 and spread[spread > 0].median() < 0.15)


def growth(values: pd.Series, counts: pd.Series, alike: list[np.ndarray]) -> float:
    """The usual exponent with which the values follow a count, among rows that agree in each of `alike`."""
    logs = pd.DataFrame({"value": values.to_numpy(), "count": counts.to_numpy()}, dtype=float)
    logs = np.log(logs.where(logs > 0)).sort_values("count").dropna()
    series = logs.groupby([key[logs.index] for key in alike] or np.zeros(len(logs)), dropna=False)
    rise = series.last() - series.first()
    slopes = (rise["value"] / rise["count"])[rise["count"] > 0]
    return float(slopes.median()) if len(slopes) else 0.0


def unexplained(values: pd.Series, frame: pd.DataFrame, inputs: list[str]) -> float:
    """The scatter of log(values) around the best power law of the inputs."""
    numbers = numeric(frame[inputs])
    usable = (np.isfinite(values) & (values > 0) & np.isfinite(frame[numbers]).all(axis=1)).to_numpy()
    terms = [np.ones((usable.sum(), 1))]
    for name in inputs if usable.any() else []:
        column = frame[name][usable]
        if name in numbers:
            terms.append(log_scale(column.to_numpy())[:, None])
        elif column.nunique() <= 50:
            terms.append(pd.get_dummies(column, drop_first=True).to_numpy(dtype=float))
    design = np.hstack(terms)
    if len(design) <= design.shape[1]:
        return np.inf
    logs = np.log(values.to_numpy()[usable])
    return float(np.std(logs - design @ np.linalg.lstsq(design, logs)[0]))


def unexplained_given_time(name: str, frame: pd.DataFrame, inputs: list[str]) -> float:
    """The same if it may also be the time, or its reciprocal, times such a law."""
    return min(unexplained(frame[name] * frame[TIME] ** power, frame, inputs) for power in (1, -1))


def _finite(column: pd.Series) -> np.ndarray:
    values = column.to_numpy()[:200]
    return values[np.isfinite(values)]
