"""From a sheet as people lay it out to one row per run: no totals, no gaps in labels, no wide tables."""

import re
from collections import Counter, defaultdict
from itertools import takewhile

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.cells import looks_numeric, parse
from mlperf_predict.io.columns.kinds import is_count
from mlperf_predict.io.columns.target import is_plain_time
from mlperf_predict.io.file_table import NAME, SECTION, TEXT, WIDE_CELLS, FileTable, as_text
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.source import check_size
from mlperf_predict.table import names
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.names import is_speedup, is_timing, match, quantity_named, says, words
from mlperf_predict.table.units import SECONDS, is_unit, seconds_per, spelling_of

_SUMMARY = re.compile(
    r"(?i)(?:[\w .-]{1,30} )?(?:(?P<plain>(?:sub-?)?total[es]?|gesamt|summe|итого|всего|[合总]计|speed.?ups?"
    r"|efficiency|geo.?mean|std\.? ?dev|deviation)|sum|mean|average|avg|median|min(?:imum)?|max(?:imum)?|best"
    r"|worst|overall|all|std|sd|m[eé]dia|promedio|moyenne|mittel(?:wert)?|среднее|平均值?|durchschnitt"
    r"|s[ou]mm?[ae]|[\u03a3\u2211])(?: ?[(\[].{0,30}| \w+ ?\w*)?[.:]?"
)
_BASELINE = re.compile(
    r"(?i)(?!\d).*\b(s[eé]q\w*|sec(uencial)?|seri(al|ell?|e)|посл\w*|串行|single|base(line)?|ref(erence)?|cpu"
    r"|naive|orig(inal)?|scalar|(no|without).(mpi|o(pen)?mp))\b"
)
_DITTO = ("", '"', "''", "\u3003", "\u201d", "^", "ditto")
_FIGURES = (np.sum, np.mean, np.median, np.min, np.max)
_MOST_ROWS = 10_000  # longer tables are written by programs

_REPETITION = "repetition"
_FILLER = names.TIME_WORDS.union(
    SECONDS, names.AVERAGE_WORDS, words("t in with on for at wall total mpi st nd rd th no")
)
_NUMBER = r"\d+(?:,\d{3})*(?:[.,]\d+)?(?: ?[KMG]i?B?\b)?"
# `1 thread` stands beside `2 threads`, and `1st run` beside `2nd run`.
_INFLECTION = r"^(st|nd|rd|th)\b|(?<=[a-z]{3})(?<!s)e?s\b|(?<=ss)es\b|(?<=[a-z]{2})e\b"
_COUNTED = names.REPETITION_WORDS | {"n", "size"}
_PERCENTILES = {"25", "50", "75", "90", "95", "99", "99.9"}

Series = dict[str, str]  # each column of times, and the value of the input that it stands for


def skip_summaries(table: FileTable, settings: ReadSettings) -> None:
    """Totals, means and speed-ups, and a `Seq` among thread counts, are no runs."""
    if not 0 < len(table.frame) <= _MOST_ROWS:
        return
    for name in table.frame.select_dtypes(TEXT):
        column = table.frame[name].fillna("")
        labels = {cell for cell in column.unique() if cell and not looks_numeric(cell)}
        are_known = all(_SUMMARY.fullmatch(cell[:99]) or _BASELINE.match(cell[:99]) for cell in labels)
        if labels and are_known and not is_timing(name) and any(map(looks_numeric, column)):
            reasons = (f"{name} is {cell!r}, a summary or a baseline" for cell in column if cell in labels)
            table.skip(column.isin(labels), reasons)
    if settings.totals != "keep":
        table.skip(_totals(table.frame.select_dtypes(exclude=NAME), settings), "it sums up other rows")


def _totals(frame: pd.DataFrame, settings: ReadSettings) -> np.ndarray:
    """Each row's last number is compared with those above it, back to the last total."""
    cells, numbers = _cells_and_numbers(frame)
    is_number = 2 * np.isfinite(numbers).sum(axis=0) > len(cells)
    labels, numbers = cells[:, ~is_number], numbers[:, is_number]
    seen = Counter(labels.ravel())
    summaries = {label: found for label in seen if (found := _SUMMARY.fullmatch(label[:99]))}
    is_run = ~frame.iloc[:, ~is_number].isin(list(summaries)).any(axis=1).to_numpy()
    has_gap = ((cells == "") & (2 * (cells[is_run] != "").sum(axis=0) > is_run.sum())).any(axis=1)
    totals, starts = np.zeros(len(cells), bool), [0]
    sums = np.zeros((2, numbers.shape[1]))  # of the runs since the last total, and of all runs
    for at in np.flatnonzero(np.isfinite(numbers).any(axis=1)):
        row, last = numbers[at], np.flatnonzero(np.isfinite(numbers[at]))[-1]
        may_be_rounded = has_gap[at] | ((np.arange(len(row)) == last) & (row > 1.01 * numbers[at - 1]))
        is_sum = (np.abs(sums - row) < np.where(may_be_rounded, 1e-3, 1e-6) * row)[int(at == starts[-1])]
        # `sum` may also be an operation that was timed, and `total` one of a program's own timers.
        found = next((summaries[label] for label in labels[at] if label in summaries), None)
        is_phase = found and seen[found[0]] > 1 and (numbers[at - 1] == row).any()
        if found and not (is_phase and is_sum[last] and found[0] != "total"):
            blocks = [numbers[start:at, last][is_run[start:at]] for start in {0, *starts[-2:]}]
            figures = [figure(block) for block in blocks if len(block) > 1 for figure in _FIGURES]
            sums_up = found["plain"] or np.isclose(row[last], figures, rtol=0.005, atol=0).any()
            totals[at] = has_gap[at] or (sums_up and not is_phase)
        elif is_sum[last]:
            # A run may be such a sum by chance, so something else must set the row apart.
            has_own_label = any(seen[label] == 1 for label in labels[at])
            is_all_sums = (is_sum | (row == 0) | (row == numbers[at - 1])).all()
            is_apart = has_gap[at] or bool(found) or (has_own_label and is_sum.sum() > 1)
            is_long = at == starts[-1] or at - starts[-1] > 2 - is_apart
            totals[at] = is_long and (is_apart or has_own_label or is_all_sums)
            if totals[at] and settings.totals is None:
                raise UserError(
                    f"line {frame.index[at]} equals the sum of the rows above it. If it is a total, "
                    "set data.totals=skip. If it is a run, set data.totals=keep."
                )
        sums = sums * [[0], [1]] if totals[at] else sums + np.nan_to_num(row)
        starts += [int(at) + 1] * int(totals[at])
    return totals


def _cells_and_numbers(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    codes, distinct = pd.factorize(frame.to_numpy(dtype=object).ravel(), use_na_sentinel=False)
    cells, codes = np.array([*map(as_text, distinct)], dtype=object), codes.reshape(frame.shape)
    return cells[codes], np.array([parse(cell)[0] for cell in cells])[codes]


def fill_down_labels(table: FileTable) -> None:
    """A label that heads a block of empty cells or ditto marks holds for the block."""
    columns = table.frame.columns.drop(SECTION if SECTION in table.left_out else [])
    is_leading, outer = True, np.zeros(len(table.frame), bool)  # where the last such column has a label
    is_timed = any(map(is_timing, columns[:-1]))  # or the last column may be the time
    for at, name in enumerate(columns[: None if is_timed else -1]):
        if (column := table.frame[name]).dtype != TEXT or is_timing(name) or len(column) < 3:
            continue
        filled = ~column.fillna("").isin(_DITTO).to_numpy(dtype=bool)
        if filled.all() or not filled[0]:
            is_leading &= column.nunique() < 2 or not (filled[0] and looks_numeric(column.iloc[0]))
            continue
        labels, sizes = column[filled].to_numpy(), np.diff(np.flatnonzero(filled), append=len(filled))
        if ((labels[1:] == labels[:-1]) & ~outer[filled][1:]).any() or (sizes > 1).mean() < 0.6:
            continue  # a label is written again only where an outer one changes
        # Further right, numbers with gaps may be times. A name needs blocks whose other cells come again,
        # and a number needs each block to start as the first does.
        beside = table.frame[columns[(at + 1) % len(columns) * is_leading]].to_numpy()
        if looks_numeric(labels[0]) or len(labels) == 1:
            heads_blocks = is_leading or (len(labels) > 1 and np.array_equal(beside == beside[0], filled))
        else:
            are_series = at == 0 and sizes.min() > 1 and len(set(beside)) == len(beside)
            heads_blocks = are_series or (pd.Series(filled.cumsum()).groupby(beside).nunique() > 1).any()
        if heads_blocks:
            table.frame[name], outer = column.where(filled).ffill(), filled
            table.notes.append(f"Each {name} holds for the empty cells below it.")


def unpivot(table: FileTable, settings: ReadSettings) -> None:
    """A column per repetition, count, size or version becomes a row per time."""
    frame = table.frame.drop(columns=SECTION, errors="ignore")
    corner, *heads = [*frame.columns] or [""]
    if 0 < len(frame) < 50 and len(heads) > 1 and all(map(looks_numeric, heads)):
        # One column per run: `threads,1,2,4` above `time (ms),80,41,22`.
        rows = {label: cells for label, *cells in _cells_and_numbers(frame)[0]}
        is_labelled = any(is_timing(label) or names.is_quantity(label) for label in rows)
        if is_labelled and len(rows.keys() - {"", corner}) == len(frame):
            are_series = settings.across in ("version", _REPETITION)  # the rows, rather than the header
            first = {corner if are_series else settings.across or corner: heads}
            frame = table.frame = pd.DataFrame(first | rows, index=[frame.index[0]] * len(heads), dtype=TEXT)
            if not are_series:
                return
    if settings.across is None and (match(settings.target, frame) or any(map(is_plain_time, frame))):
        return
    axis, series = _numbered_columns(frame, settings.across) or _named_columns(frame, settings)
    if not (columns := list(series)):
        return
    _skip_other_figures(table, series)
    target = table.target = _name_of_cells(table, corner, columns)
    kept = table.frame.drop(columns=columns)
    if all(map(looks_numeric, columns)):
        # The corner names both axes, as in size/threads, or only the one that runs across.
        down = re.split(r"\s*[/\\]\s*", corner)[0] if axis in corner else corner
        kept = kept.rename(columns={corner: "series" if match(axis, [down]) else down})
    if axis in kept or target in kept:
        raise UserError(f"it is wide, yet has {axis!r} or {target!r} too. Set data.target or data.across.")
    check_size(len(kept) * len(columns), kept.shape[1] + 2)
    times = _cells_and_numbers(table.frame[columns])[0].ravel()
    table.frame = kept.iloc[np.repeat(np.arange(len(kept)), len(columns))].copy()
    table.frame[axis] = pd.array(list(series.values()) * len(kept), dtype=TEXT)
    table.frame[target] = pd.array(times, dtype=TEXT)
    table.left_out |= {_REPETITION: "it only records the run"} if axis == _REPETITION else {}
    table.notes.append(f"The columns {columns[0]!r} to {columns[-1]!r} hold the target, one for each {axis}.")


def _numbered_columns(frame: pd.DataFrame, across: str | None) -> tuple[str, Series] | None:
    """The input and the columns whose names differ only in its value: `Run 1`, `4 threads`."""
    families: defaultdict[tuple[str, str], Series] = defaultdict(dict)
    for name in frame:
        for number in re.finditer(_NUMBER, name[:200]):
            before, after = name[: number.start()].casefold(), name[number.end() :].casefold()
            families[before, re.sub(_INFLECTION, "", after)][name] = re.sub(r",(?=\d{3})", "", number[0])
    found = []
    has_times = any(is_timing(name) or looks_numeric(name) for name in frame)
    versions = {name for name in frame if is_timing(name) and not says(name, names.STATISTIC_WORDS)}
    for (before, _), series in families.items():
        if across and (first := match(before.rstrip("._ ") or None, frame)):  # as in `time`, `time.1`
            series = {first: "0"} | series
        plural = max(series, key=lambda name: parse(series[name])[0])
        label = " ".join(plural.rsplit(re.findall(_NUMBER, plural)[-1], 1))
        is_rate = has_times and names.rate_unit(label)
        is_result = is_rate or is_speedup(label) or says(label, names.SPREAD_WORDS)
        # In `v1`, `phase 2` and `fp32`, the number may be part of a name, and count nothing.
        stem = "".join([word for word in words(before) if word not in _FILLER][-1:])
        counts = not stem or "=" in before or is_count(stem + "s") or is_count(stem) or stem in _COUNTED
        is_named = across not in (None, "version") and len(stem) > 1 and str(across).lower().startswith(stem)
        are_names = (across or versions - {*series}) and not (counts or is_named)
        if len(series) > 1 and not (is_result or are_names or _PERCENTILES.issuperset(series.values())):
            axis = across or _axis(label, series, frame.iloc[:, 0])
            found += [(axis, series)] if axis else []
    if len(found) > 1:
        starts = " and ".join(repr(next(iter(series))) for _, series in found[:3])
        raise UserError(
            f"several series of times start at {starts}. Save each to a file, or set data.target."
        )
    return next(iter(found), None)


def _axis(label: str, series: Series, first: pd.Series) -> str | None:
    """What the numbers count, from the text around them. None if the columns are not evidently times."""
    if assigned := re.search(r"(\w+) ?= ", label):
        return assigned[1]
    bare = re.sub(r"[\w/]+", lambda word: "" if is_unit(word[0]) else word[0], label)
    rest = [word for word in words(bare) if word not in _FILLER]
    if not names.REPETITION_WORDS.issuperset(rest):
        axis = "_".join(rest)
        return axis if is_count(axis) or axis in ("n", "size") or is_timing(label) else None
    are_counted = any(all(text == str(n) for n, text in enumerate(series.values(), at)) for at in (0, 1))
    if rest or (are_counted and (words(label) or "#" in label) and "@" not in label):
        return _REPETITION
    if corner := re.fullmatch(r".+?\s*[/\\]\s*(.{2,}|[a-zA-Z])", str(first.name)):
        return corner[1]
    if is_count(str(first.name)) and not any(looks_numeric(as_text(cell)) for cell in first.iloc[:100]):
        return str(first.name)  # `threads` heads the numbers to its right, since names stand below it
    raise UserError(
        f"the columns {', '.join(list(series)[:4])} seem to be times for several values of one input. "
        "Name it, as in data.across=processors (or data.across=repetition)."
    )


def _named_columns(frame: pd.DataFrame, settings: ReadSettings) -> tuple[str, Series]:
    """On request, a column for each category: `size,openblas,mkl`."""

    def is_input(name: str) -> bool:
        cells = frame[name].map(as_text)
        is_design = cells.str.isdecimal().all() and 2 * cells.nunique() <= len(cells)
        return bool(is_count(name) or is_design or not cells.str.match(r"[.\d]").any())

    if settings.across is None:
        return "", {}
    leading = settings.inputs or [frame.columns[0], *takewhile(is_input, frame.columns[1:-2])]
    others = [match(name, frame) for name in [*leading, *settings.exclude]]
    columns = [name for name in frame if name not in others and not says(name, names.SPREAD_WORDS)]
    for keep in (
        lambda name: not says(name, names.AVERAGE_WORDS) and not is_speedup(name),
        is_timing,
        lambda name: not quantity_named(name),
    ):
        columns = several if len(several := list(filter(keep, columns))) > 1 else columns
    return settings.across, {name: re.sub(r"\s*[(\[].*", "", name) or name for name in columns}


def _name_of_cells(table: FileTable, corner: str, columns: list[str]) -> str:
    """A name that says of the cells what the header and the titles do."""
    named = [name for name in columns if not name.startswith("unnamed")]
    stated = {names.other_unit([name]) if quantity_named(name) else names.time_unit(name) for name in named}
    if len(stated) > 1:
        raise UserError(f"{', '.join(columns)} have different units. Choose one with data.target.")
    if is_speedup(corner) or (names.rate_unit(corner) and len(words(corner)) < 4):
        table.titles.append(corner)
    if isinstance(unit := next(iter(stated), None), str):
        table.units[WIDE_CELLS] = unit
    elif unit:
        return f"{TIME} ({spelling_of(unit)})"
    asides = {"".join(re.findall(r"[(\[].*", name)) for name in named}
    if not unit and len(asides) == 1 and any(map(is_timing, named)):
        return f"{TIME} {asides.pop()}".strip()  # which may be a unit that cannot be read
    is_timed = any(says(text, names.TIMING_WORDS) for text in [*table.titles, corner, *named])
    return TIME if is_timed and not (unit or names.other_unit(table.titles)) else WIDE_CELLS


def _skip_other_figures(table: FileTable, series: Series) -> None:
    """Rows of speed-ups and efficiencies, and rows labelled `GFLOPS` beside those labelled `Time (ms)`."""
    if len(series) > 2 and len(table.frame) <= 1000:
        # These need no label: they start at 1, 100 or the count, and undo an earlier row.
        values = _cells_and_numbers(table.frame[list(series)])[1]
        counts = np.array([parse(count)[0] for count in series.values()])
        derived = np.zeros(len(values), bool)
        for at, row in enumerate(values):
            starts_so = row[0] in (1, 100) or max(1, counts[0] / 2) < row[0] <= counts[0]
            if starts_so and np.ptp(row) > 0.05 * row[0]:
                serial = values[:at] * row * (1 if row.max() > 1.2 * row[0] else counts)
                derived[at] = np.isclose(serial, serial[:, :1], rtol=0.03, atol=0).all(axis=1).any()
        table.skip(derived, "the speed-ups of an earlier row")
    for name in table.frame.drop(columns=list(series)).select_dtypes(TEXT):
        labels = table.frame[name].dropna().unique()[:50]
        units = {label: next(filter(seconds_per, names.units_stated(label)), None) for label in labels}
        if (any(units.values()) or any(map(is_plain_time, labels))) and not match("unit", table.frame):
            table.skip(table.frame[name].isin([*filter(names.is_quantity, labels)]), f"its {name} is no time")
            table.frame["unit"] = table.frame[name].map(units).fillna(table.unit or "s").astype(TEXT)
            table.left_out |= {name: "the name of the target"} if table.frame[name].nunique() == 1 else {}
