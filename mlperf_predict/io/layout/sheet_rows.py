"""What people add to a sheet or leave out of it: totals, a serial baseline, a label written once."""

import re

import numpy as np
import pandas as pd

from mlperf_predict.io.layout.evidence import has_levels
from mlperf_predict.io.parsing.cells import looks_numeric, number_in
from mlperf_predict.io.readers.raw_table import TEXT, RawTable
from mlperf_predict.table.names import is_timing
from mlperf_predict.table.roles import guess_roles

_SUMMARY = re.compile(
    r"(?:[\w .-]{1,30} )?"
    r"(?:(?P<plain>(?:sub-?)?total[es]?|gesamt|summe|итого|всего|[合总]计"
    r"|speed.?ups?|efficiency|geo.?mean|std\.? ?dev|deviation)"
    r"|sum|mean|average|avg|median|min(?:imum)?|max(?:imum)?|best|worst|overall|all|std|sd"
    r"|m[eé]dia|promedio|moyenne|mittel(?:wert)?|среднее|平均值?|durchschnitt|s[ou]mm?[ae])"
    r"(?: ?[(\[].*| \w+ ?\w*)?[.:]?",
    re.IGNORECASE,
)
_BASELINE = re.compile(
    r"(?i)\b(s[eé]q\w*|sec(uencial)?|seri(al|ell?|e)|посл\w*|串行|single|base(line)?"
    r"|ref(erence)?|cpu|(no|without).(mpi|o(pen)?mp))\b"
)
_FIRST_VERSIONS = {"naive", "Naive", "orig", "original", "Original", "scalar"}  # baselines among counts
_DITTO = ('"', "''", "\u3003", "\u201d", "^", "ditto")
_MOST_ROWS = 10_000  # longer tables are written by programs


def skip_other_rows(table: RawTable) -> None:
    """Totals, means and speed-ups, and a `Seq` among thread counts, are no runs."""
    if len(table.frame) > _MOST_ROWS:
        return
    skip_sums(table)
    text = table.frame.select_dtypes(TEXT)
    cells, reasons = text.to_numpy(dtype=object, na_value=""), [""] * len(text)
    for name, column in zip(text, cells.T, strict=True):
        labels = {cell for cell in column if cell and not looks_numeric(cell)}
        summaries = {cell: found for cell in labels if len(cell) < 60 and (found := _SUMMARY.fullmatch(cell))}
        baselines = {cell for cell in labels if _BASELINE.search(cell) and not cell[0].isdigit()}
        baselines |= {cell for cell in labels & _FIRST_VERSIONS if guess_roles([name])}
        is_numeric = labels == baselines | summaries.keys() and any(map(looks_numeric, column))
        marked = np.isin(column, list(summaries))
        for at, cell in enumerate(column if (summaries or baselines) and not is_timing(name) else []):
            if is_numeric and cell in baselines:
                reasons[at] = f"{name} is {cell!r}, a baseline and no number"
            elif marked[at] and (is_numeric or _sums_up(at, cells, marked, column, summaries[cell]["plain"])):
                reasons[at] = f"{cell!r} sums up other rows"
    table.skip(reasons)


def skip_sums(table: RawTable) -> None:
    """A total in any language: a last row with a label of its own and the exact sums of the others."""
    cells = table.frame.select_dtypes(TEXT).to_numpy(dtype=object, na_value="")
    if len(cells) < 4 or not cells.size or looks_numeric(label := cells[-1, 0]) or label in cells[:-1, 0]:
        return
    sums = np.array([[*map(number_in, column)] for column in cells.T if looks_numeric(column[-1])]).T
    if (sums % 1 > 0).any() and np.allclose(sums[:-1].sum(axis=0), sums[-1], rtol=1e-9, atol=0):
        table.skip([""] * (len(cells) - 1) + [f"{label!r} sums up other rows"])


def fill_down_labels(table: RawTable) -> None:
    """A label that heads a block of empty cells or ditto marks holds for the block."""
    is_leading, outer = True, None  # the rows in which the last such column has a label
    is_timed = any(map(is_timing, table.frame.columns[:-1]))  # or the last column may be the time
    for at, name in enumerate(table.frame.columns[: None if is_timed else -1]):
        column = table.frame[name]
        if column.dtype != TEXT or is_timing(name) or len(column) < 3:
            continue
        filled = ~column.fillna("").isin(["", *_DITTO]).to_numpy(dtype=bool)
        if filled.all() or not filled[0]:
            is_leading &= column.nunique() < 2 or not (filled[0] and looks_numeric(column.iloc[0]))
            continue
        labels, sizes = column[filled].to_numpy(), np.diff(np.flatnonzero(filled), append=len(filled))
        repeats = labels[1:] == labels[:-1]
        if outer is not None:  # a label is written again where an outer one changes
            repeats &= ~outer[filled][1:]
        if repeats.any() or (sizes > 1).mean() < 0.6:
            continue
        # Further right, numbers with gaps may be times. A name needs blocks whose other cells come again,
        # and a number needs each block to start as the first does.
        beside = table.frame.iloc[:, at + 1 if is_leading and at + 1 < table.frame.shape[1] else 0].to_numpy()
        comes_again = (pd.Series(filled.cumsum()).groupby(beside).nunique() > 1).any()
        starts_afresh = len(labels) > 1 and np.array_equal(beside == beside[0], filled)
        if looks_numeric(labels[0]) or len(labels) == 1:
            heads_blocks = is_leading or starts_afresh
        else:
            are_series = int(sizes.min()) > 1 and len(set(beside)) == len(beside)
            heads_blocks = comes_again or (at == 0 and are_series)
        if heads_blocks:
            table.frame[name], outer = column.where(filled).ffill(), filled
            table.notes.append(f"Each {name} holds for the empty cells below it.")


def _sums_up(at: int, cells: np.ndarray, marked: np.ndarray, labels: np.ndarray, plain: str | None) -> bool:
    """`sum` may also be an operation that was timed, and `total` one phase of a run among others."""
    row, others = cells[at], cells[~marked]
    if not len(others):
        return False
    if any(not cell and all(column) for cell, column in zip(row, others.T, strict=True)):
        return True
    design = [all(map(str.isdigit, column)) and has_levels(pd.Series(column)) for column in others.T]
    is_in_design = any(design) and (others == row).any(axis=0)[design].all()
    if is_in_design and (labels == labels[at]).sum() > 1:
        return False
    start = at
    while start and marked[start - 1]:
        start -= 1
    block = cells[max(np.flatnonzero(marked[:start]), default=-1) + 1 : start]
    return bool(plain) or any(_is_aggregate(row, rows) for rows in (block, others) if len(rows) > 1)


def _is_aggregate(row: np.ndarray, rows: np.ndarray) -> bool:
    """Whether the last number of the row is the sum, mean, median or an extreme of those of the rows."""
    last = max((at for at, cell in enumerate(row) if looks_numeric(cell)), default=0)
    value, *values = (number_in(cell) for cell in [row[last], *rows[:, last]])
    summaries = [summary(values) for summary in (np.sum, np.mean, np.median)]
    return value in (min(values), max(values)) or bool(np.isclose(value, summaries, rtol=0.005).any())
