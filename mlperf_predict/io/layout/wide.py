"""Tables with a time column for each repetition, process count or size."""

import re
from collections import defaultdict
from fractions import Fraction
from itertools import takewhile

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.layout.evidence import ASK_FOR_UNIT, RATE_GROWTH, growth, has_levels
from mlperf_predict.io.layout.time_column import is_plain_time
from mlperf_predict.io.parsing.cells import looks_numeric, number_in
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers.raw_table import TEXT, RawTable, as_text
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.names import (
    AVERAGE_WORDS,
    LATENCY_WORDS,
    REPETITION_WORDS,
    SPREAD_WORDS,
    TIME_WORDS,
    is_rate,
    is_speedup,
    is_timing,
    match,
    other_unit,
    quantity_named,
    says,
    time_unit,
    unit_named,
    units_stated,
    vocabulary,
    words,
)
from mlperf_predict.table.roles import guess_roles, resource_columns
from mlperf_predict.table.units import SECONDS, is_rate_unit, is_unit, seconds_per

REPETITION = "repetition"
SERIES = "series"
_FILLER_WORDS = TIME_WORDS | AVERAGE_WORDS | vocabulary("t in with on for at wall total mpi st nd rd th no")
_VERSION_WORDS = vocabulary("v ver version o fp float int gcc clang cuda python java jdk sse avx")
_NUMBER = r"\d+(?:,\d{3})*(?:[.,]\d+)?(?: ?[KMG]i?B?\b)?"


def unpivot(table: RawTable, settings: ReadSettings) -> None:
    """Gives a wide table a row for each time."""
    if _is_transposed(table.frame):
        table.frame = _transposed(table.frame, settings.across)
        return
    names = list(table.frame)
    if settings.across is None and (match(settings.target, names) or any(map(is_plain_time, names))):
        return
    axis, values = _numbered_columns(table.frame, settings) or _named_columns(table.frame, settings)
    if not values:
        return
    _skip_speedups(table, values)
    _take_measures_from_labels(table, list(values))
    target = _target(table, axis, values, settings)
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
    results = [name for name in list(kept)[1:] if _looks_measured(kept[name])]
    table.left_out |= dict.fromkeys(results, "another result")
    table.notes.append(
        f"The columns {next(iter(values))!r} to {list(values)[-1]!r} hold the {target}, one for each {axis}."
    )


def _target(table: RawTable, axis: str, values: dict[str, str], settings: ReadSettings) -> str:
    """A name for what the cells hold, by their own unit, the header's, the setting or a title."""
    stated = {time_unit(name) or _other_unit_in(name) for name in values}
    if len(stated) > 1:
        raise UserError(f"the columns {', '.join(values)} have different units. Choose one with data.target.")
    if isinstance(seconds := stated.pop(), Fraction):
        return f"{TIME} ({next(spelling for spelling in SECONDS if SECONDS[spelling] == seconds)})"
    cells = map(as_text, table.frame[list(values)].iloc[:100].to_numpy(dtype=object).ravel())
    in_cells = (found[1] for cell in cells if (found := re.match(r"[\d.,]+ ?([^\W\d_][\w/]*)", cell)))
    is_named = any(map(is_timing, values)) or match("unit", table.frame)
    corner = str(table.frame.columns[0])
    unit = next(filter(is_unit, in_cells), None) or seconds or settings.unit
    if not (unit or is_named):
        is_rate_table = is_rate_unit(unit_named(corner) or "") and len(words(corner)) < 4
        unit = (unit_named(corner) if is_rate_table else None) or other_unit(table.titles)
        _require_plausible(table, axis, values, unit)
    if not unit or not (quantity := quantity_named("value", unit)):
        return TIME
    target = quantity.kind.replace("other", "value")
    table.units[target] = unit
    return target


def _other_unit_in(name: str) -> str | None:
    return other_unit([name]) if quantity_named(name) else None


def _require_plausible(table: RawTable, axis: str, values: dict[str, str], unit: str | None) -> None:
    """Where a title at most says what the numbers are, they must not say otherwise."""
    numbers = _numbers(table.frame[list(values)].iloc[:1000])
    rows, counts = np.indices(numbers.shape)[0].ravel(), [*map(number_in, values.values())] * len(numbers)
    is_count = axis in resource_columns([axis], guess_roles([axis]))
    slope = growth(pd.Series(numbers.ravel()), pd.Series(counts), [rows]) if is_count else 0
    titles = [*table.titles[-1:], str(table.frame.columns[0])]
    is_timed = any(says(title, TIME_WORDS | LATENCY_WORDS) for title in [*table.titles, *titles])
    if unit:
        falls = slope < (0 if is_timed else -RATE_GROWTH)
        doubt = is_rate_unit(unit) and falls and f"fall as times do, yet a title says {unit}"
    elif table.unit or is_timed:
        doubt = False
    elif slope > (0 if any(map(quantity_named, titles)) else RATE_GROWTH):
        doubt = f"rise with {axis} as rates and speed-ups do"
    else:
        is_relative = is_count and bool(np.isin(numbers[:, 0], [1, 100]).all())
        doubt = is_relative and any(map(is_speedup, titles)) and "are efficiencies, by their title"
    if doubt:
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
        others = [
            label
            for label in labels.unique()
            if quantity_named(label) and (unit_named(label) or len(words(label)) == 1)
        ]
        is_other = labels.isin(others).to_numpy(dtype=bool)
        table.skipped += [(line, f"{label!r} is no time") for line, label in labels[is_other].items()]
        table.frame, labels = table.frame[~is_other], labels[~is_other]
        if any(units := [_bracketed_unit(label) for label in labels]):
            table.frame["unit"] = pd.array([unit or table.unit or "s" for unit in units], dtype=TEXT)
        if labels.nunique() == 1:
            table.left_out[name] = "the name of the target"


def _bracketed_unit(label: str) -> str | None:
    return next(filter(seconds_per, units_stated(label)), None)


def _numbers(cells: pd.DataFrame) -> np.ndarray:
    return np.asarray(cells.astype(object).map(lambda cell: number_in(as_text(cell))), dtype=float)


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


def _skip_speedups(table: RawTable, columns: dict[str, str]) -> None:
    """Speed-ups and efficiencies need no title: they start at 1 or the count, and undo an earlier row."""
    if len(columns) < 3 or len(table.frame) > 1000:
        return
    values, counts = _numbers(table.frame[list(columns)]), np.array([*map(number_in, columns.values())])
    derived = np.zeros(len(values), bool)
    for at, row in enumerate(values):
        is_speedup_row = (
            row[0] == 1 or max(1, counts[0] / 2) < row[0] <= counts[0]
        ) and row.max() > 1.2 * row[0]
        if is_speedup_row or (row[0] in (1, 100) and row[-1] < 0.95 * row[0]):
            serial = values[:at] * row * (1 if is_speedup_row else counts)
            derived[at] = np.isclose(serial, serial[:, :1], rtol=0.03, atol=0).all(axis=1).any()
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
    has_times = any(is_timing(name) or looks_numeric(name) for name in frame)
    for values in families.values():
        last = max(values, key=lambda name: number_in(values[name]))  # which is in the plural
        label = last[::-1].replace(re.findall(_NUMBER, last)[-1][::-1], " ", 1)[::-1]
        is_result = is_speedup(label) or says(label, SPREAD_WORDS) or (is_rate(label) and has_times)
        is_percentile = set(values.values()) <= {"25", "50", "75", "90", "95", "99", "99.9"}
        has_rival = any(_rank_is_part(name) for name in frame if name not in values)
        are_names = (settings.across or has_rival) and _are_names(values, settings.across)
        if len(values) > 1 and not (is_result or is_percentile or are_names):
            axis = settings.across or _axis(label, values, frame.iloc[:, 0])
            found += [(axis, values)] if axis else []
    if len(found) > 1:
        starts = " and ".join(repr(next(iter(values))) for _, values in found[:3])
        raise UserError(
            f"several series of times start at {starts}. Save each to a file, or set data.target."
        )
    return found[0] if found else None


def _rank_is_part(name: str) -> bool:
    return is_timing(name) and not says(name, AVERAGE_WORDS | SPREAD_WORDS)


def _telling_words(text: str) -> list[str]:
    return [word for word in words(text) if word not in _FILLER_WORDS and word not in SECONDS]


def _are_names(values: dict[str, str], across: str | None) -> bool:
    """Whether the numbers are parts of names, as in `v1`, `phase 2` and `fp32`, and count nothing."""
    name, number = next(iter(values.items()))
    lead = name.partition(number)[0]
    if not (before := _telling_words(lead)) or "=" in lead or guess_roles([before[-1], before[-1] + "s"]):
        return False
    numbers = [*map(number_in, values.values())]
    is_listed = numbers[0] <= 1 and all(np.diff(numbers[1:] if numbers[0] == 0 else numbers) == 1)
    is_axis = before[-1] in REPETITION_WORDS | {"n", "size"} or (across or "").casefold().startswith(
        before[-1]
    )
    return before[-1] in _VERSION_WORDS or (is_listed and not is_axis)


def _axis(label: str, values: dict[str, str], first: pd.Series) -> str | None:
    """What the numbers count, from the text around them. None if the columns are not evidently times."""
    if assigned := re.search(r"(\w+) ?= ", label):
        return assigned[1]
    rest = _telling_words(label.replace(_other_unit_in(label) or " ", " "))
    if rest and REPETITION_WORDS.issuperset(rest):
        return REPETITION
    if rest:
        axis = "_".join(rest)
        return axis if guess_roles([axis]) or axis in ("n", "size") or is_timing(label) else None
    if (
        words(label)
        and "@" not in label
        and list(values.values()) in ([str(n + first) for n in range(len(values))] for first in (0, 1))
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


def _named_columns(frame: pd.DataFrame, settings: ReadSettings) -> tuple[str, dict[str, str]]:
    """On request, a column for each category: `size,openblas,mkl`."""
    if settings.across is None:
        return "", {}
    names = list(frame)
    leading = [names[0], *takewhile(lambda name: _looks_chosen(frame[name]), names[1:-2])]
    others = [match(name, names) for name in [*(settings.inputs or leading), *settings.exclude]]
    series = [name for name in names if name not in others and not says(name, SPREAD_WORDS)]
    series = (
        [name for name in series if is_timing(name)]
        or [name for name in series if not quantity_named(name)]
        or [name for name in series if not is_speedup(name)]
    )
    return settings.across, {name: re.sub(r"\s*[(\[].*", "", name) or name for name in series}


def _looks_chosen(column: pd.Series) -> bool:
    """A count of processes, names, or a few whole numbers that recur."""
    cells = column.map(as_text)
    is_design = cells.str.isdecimal().all() and has_levels(cells)
    return bool(guess_roles([str(column.name)]) or is_design or not cells.str.match(r"[.\d]").any())


def _looks_measured(column: pd.Series) -> bool:
    """Fractions that never repeat, such as a serial time or a mean beside the other times; or ratios."""
    cells = column.map(as_text)
    if cells.str.fullmatch(r"\d+[.,]\d+ ?[x\u00d7]").all() or (
        cells.is_unique and is_timing(str(column.name))
    ):
        return True
    return len(cells) > 2 and cells.is_unique and cells.str.fullmatch(r"\d+[.,]\d*[1-9]\d*").mean() > 0.7
