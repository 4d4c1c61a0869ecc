"""Tables with a time column for each repetition, process count or size."""

import re
from collections import defaultdict

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.layout.time_column import is_plain_time
from mlperf_predict.io.parsing.cells import looks_numeric, number_in
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers.raw_table import TEXT, RawTable, as_text
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.names import (
    AVERAGE_WORDS,
    REPETITION_WORDS,
    SPREAD_WORDS,
    TIME_WORDS,
    is_rate,
    is_speedup,
    is_timing,
    match,
    quantity_named,
    says,
    time_unit,
    vocabulary,
    words,
)
from mlperf_predict.table.roles import guess_roles
from mlperf_predict.table.units import SECONDS

REPETITION = "repetition"
SERIES = "series"
_FILLER_WORDS = TIME_WORDS | AVERAGE_WORDS | vocabulary("t in with on for at wall total mpi st nd rd th no")
_NUMBER = r"\d+(?:,\d{3})*(?:[.,]\d+)?(?: ?[KMG]i?B?\b)?"


def unpivot(table: RawTable, settings: ReadSettings) -> None:
    """Gives a wide table a row for each time."""
    if _is_transposed(table.frame):
        table.frame = _transposed(table.frame, settings.across)
        return
    names = list(table.frame)
    if settings.across is None and (match(settings.target, names) or any(map(is_plain_time, names))):
        return
    axis, values = _numbered_columns(table.frame, settings) or _named_columns(names, settings)
    if not values:
        return
    units = {time_unit(name) for name in values}
    if len(units) > 1:
        raise UserError(f"the columns {', '.join(values)} have different units. Choose one with data.target.")
    unit = next((spelling for spelling, seconds in SECONDS.items() if seconds in units), None)
    target = f"{TIME} ({unit})" if unit else TIME
    _skip_speedups(table, list(values))
    kept = table.frame.drop(columns=list(values))
    # The corner names both axes, as in size/threads, or only the one that runs across.
    first = re.split(r"\s*[/\\]\s*", names[0])[0]
    corner = {names[0]: SERIES if match(axis, [first]) else first if axis in names[0] else names[0]}
    rows = np.repeat(np.arange(len(kept)), len(values))
    frame = kept.rename(columns=corner if all(map(looks_numeric, values)) else {}).iloc[rows]
    if axis in frame or target in frame:
        raise UserError(
            f"the table is wide, yet has a column {axis!r} or {target!r}. Set data.target or data.across."
        )
    times = [as_text(cell) for cell in table.frame[list(values)].to_numpy(dtype=object).ravel()]
    table.frame = frame.assign(
        **{axis: pd.array(list(values.values()) * len(kept), dtype=TEXT), target: pd.array(times, dtype=TEXT)}
    )
    table.target = target
    table.left_out |= {name: "another result" for name in list(kept)[1:] if _looks_measured(kept[name])}
    table.notes.append(
        f"The columns {next(iter(values))!r} to {list(values)[-1]!r} are times, one for each {axis}."
    )


def _is_transposed(frame: pd.DataFrame) -> bool:
    """A column a run: `threads,1,2,4` above `time (ms),80,41,22`."""
    if not 0 < len(frame) < 50 or len(frame.columns) < 3 or not all(map(looks_numeric, frame.columns[1:])):
        return False
    labels = [frame.columns[0], *map(as_text, frame.iloc[:, 0])]
    is_named = any(is_timing(label) or quantity_named(label) for label in labels[1:])
    return is_named and len(set(labels)) == len(labels) and all(labels)


def _transposed(frame: pd.DataFrame, across: str | None) -> pd.DataFrame:
    corner, *values = frame.columns
    columns = {label: list(map(as_text, cells)) for label, *cells in frame.itertuples(index=False)}
    return pd.DataFrame(
        {across or corner: values, **columns}, index=[frame.index[0]] * len(values), dtype=TEXT
    )


def _skip_speedups(table: RawTable, columns: list[str]) -> None:
    """A row that starts at 1 and is the reciprocal of an earlier one needs no title to be known."""
    if len(columns) < 3 or len(table.frame) > 1000:
        return
    values = table.frame[columns].astype(object).map(lambda cell: number_in(as_text(cell))).to_numpy(float)
    derived = np.zeros(len(values), bool)
    for at in np.flatnonzero((values[:, 0] == 1) & (values.max(axis=1) > 1.2)):
        earlier = values[:at]
        derived[at] = np.isclose(earlier * values[at], earlier[:, :1], rtol=0.03, atol=0).all(axis=1).any()
    table.skipped += [(line, "the speed-ups of an earlier row") for line in table.frame.index[derived]]
    table.frame = table.frame[~derived]


def _numbered_columns(frame: pd.DataFrame, settings: ReadSettings) -> tuple[str, dict[str, str]] | None:
    """The axis, and its value for each column, where names differ only in a number: `Run 1`, `4 threads`."""
    families: defaultdict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name in frame:
        for number in re.finditer(_NUMBER, name[:200]):
            rest = (name[: number.start()].casefold(), name[number.end() :].casefold())
            # `1 thread` stands beside `2 threads`, and `1st run` beside `2nd run`.
            after = re.sub(
                r"^(st|nd|rd|th)\b|(?<=[a-z]{3})(?<!s)e?s\b|(?<=ss)es\b|(?<=[a-z]{2})e\b", "", rest[1]
            )
            families[rest[0], after][name] = re.sub(r",(?=\d{3})", "", number[0])
    found = []
    for values in families.values():
        last = list(values)[-1]
        label = last[::-1].replace(re.findall(_NUMBER, last)[-1][::-1], " ", 1)[::-1]
        is_result = is_speedup(label) or says(label, SPREAD_WORDS) or is_rate(label)
        is_percentile = set(values.values()) <= {"25", "50", "75", "90", "95", "99", "99.9"}
        if len(values) > 1 and not is_result and not is_percentile:
            axis = settings.across or _axis(label, values, frame.iloc[:, 0])
            found += [(axis, values)] if axis else []
    if len(found) > 1:
        starts = " and ".join(repr(next(iter(values))) for _, values in found[:3])
        raise UserError(
            f"several series of times start at {starts}. Save each to a file, or set data.target."
        )
    return found[0] if found else None


def _axis(label: str, values: dict[str, str], first: pd.Series) -> str | None:
    """What the numbers count, from the text around them. None if the columns are not evidently times."""
    if assigned := re.search(r"(\w+) ?= ", label):
        return assigned[1]
    rest = [word for word in words(label) if word not in _FILLER_WORDS and word not in SECONDS]
    if rest and REPETITION_WORDS.issuperset(rest):
        return REPETITION
    if rest:
        axis = "_".join(rest)
        return axis if guess_roles([axis]) or axis in ("n", "size") or is_timing(label) else None
    if words(label) and list(values.values()) in (
        [str(n + first) for n in range(len(values))] for first in (0, 1)
    ):
        return REPETITION
    if corner := re.fullmatch(r".+?\s*[/\\]\s*(.{2,}|[a-zA-Z])", str(first.name)):
        return corner[1]
    if guess_roles([str(first.name)]) and not first.iloc[:100].map(as_text).map(looks_numeric).any():
        return str(first.name)  # `threads` heads the numbers to its right, since names stand below it
    raise UserError(
        f"the columns {', '.join(list(values)[:4])} seem to be times for several values of one input. "
        "Name it, as in data.across=processors (or data.across=repetition)."
    )


def _named_columns(names: list[str], settings: ReadSettings) -> tuple[str, dict[str, str]]:
    """On request, a column for each category: `size,openblas,mkl`."""
    if settings.across is None:
        return "", {}
    others = [match(name, names) for name in [*(settings.inputs or names[:1]), *settings.exclude]]
    series = [name for name in names if name not in others]
    series = [name for name in series if not quantity_named(name) and not says(name, SPREAD_WORDS)]
    series = [name for name in series if is_timing(name)] or series
    return settings.across, {name: re.sub(r"\s*[(\[].*", "", name) or name for name in series}


def _looks_measured(column: pd.Series) -> bool:
    """Fractions that never repeat, such as a serial time or a mean beside the other times."""
    cells = column.map(as_text)
    return len(cells) > 2 and cells.is_unique and cells.str.fullmatch(r"\d+[.,]\d*[1-9]\d*").mean() > 0.7
