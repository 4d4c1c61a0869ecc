"""Tables with a time column for each repetition, process count or size."""

import re
from collections import defaultdict

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.layout.time_column import is_plain_time
from mlperf_predict.io.parsing.cells import looks_numeric
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers.raw_table import TEXT, RawTable, as_text
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.names import (
    AVERAGE_WORDS,
    REPETITION_WORDS,
    SPEEDUP_WORDS,
    SPREAD_WORDS,
    TIME_WORDS,
    is_rate,
    is_timing,
    match,
    says,
    time_unit,
    vocabulary,
    words,
)
from mlperf_predict.table.roles import guess_roles
from mlperf_predict.table.units import SECONDS

REPETITION = "repetition"
_FILLER_WORDS = TIME_WORDS | AVERAGE_WORDS | vocabulary("t in with on for at wall total mpi st nd rd th no")
_NUMBER = r"\d+(?:,\d{3})*(?:[.,]\d+)?(?: ?[KMG]i?B?\b)?"


def unpivot(table: RawTable, settings: ReadSettings) -> None:
    """Gives a wide table a row for each time."""
    names = list(table.frame)
    if settings.across is None and (match(settings.target, names) or any(map(is_plain_time, names))):
        return
    axis, values = _numbered_columns(names, settings) or _named_columns(names, settings)
    if not values:
        return
    units = {time_unit(name) for name in values}
    if len(units) > 1:
        raise UserError(f"the columns {', '.join(values)} have different units. Choose one with data.target.")
    unit = next((spelling for spelling, seconds in SECONDS.items() if seconds in units), None)
    target = f"{TIME} ({unit})" if unit else TIME
    kept = table.frame.drop(columns=list(values))
    corner = {name: re.split(r"\s*[/\\]\s*", name)[0] for name in names[:1] if axis in name and name != axis}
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


def _numbered_columns(names: list[str], settings: ReadSettings) -> tuple[str, dict[str, str]] | None:
    """The axis, and its value for each column, where names differ only in a number: `Run 1`, `4 threads`."""
    families: defaultdict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name in names:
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
        is_result = says(label, SPEEDUP_WORDS | SPREAD_WORDS) or is_rate(label)
        is_percentile = set(values.values()) <= {"25", "50", "75", "90", "95", "99", "99.9"}
        if len(values) > 1 and not is_result and not is_percentile:
            axis = settings.across or _axis(label, values, names)
            found += [(axis, values)] if axis else []
    if len(found) > 1:
        starts = " and ".join(repr(next(iter(values))) for _, values in found[:3])
        raise UserError(
            f"several series of times start at {starts}. Save each to a file, or set data.target."
        )
    return found[0] if found else None


def _axis(label: str, values: dict[str, str], names: list[str]) -> str | None:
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
    if corner := re.fullmatch(r".+?\s*[/\\]\s*(.{2,}|[a-zA-Z])", names[0]):
        return corner[1]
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
    series = [name for name in series if is_timing(name)] or series
    return settings.across, {name: re.sub(r"\s*[(\[].*", "", name) or name for name in series}


def _looks_measured(column: pd.Series) -> bool:
    """Fractions that never repeat, such as a serial time or a mean beside the other times."""
    cells = column.map(as_text)
    return len(cells) > 2 and cells.is_unique and cells.str.fullmatch(r"\d+[.,]\d*[1-9]\d*").mean() > 0.7
