"""Which columns of a wide table hold its times, and the input whose values head them."""

import re
from collections import defaultdict
from itertools import takewhile

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.layout.evidence import has_levels
from mlperf_predict.io.parsing.cells import looks_numeric, number_in
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.readers.raw_table import as_text
from mlperf_predict.table.names import is_rate, is_speedup, is_timing, match, quantity_named, says, words
from mlperf_predict.table.roles import guess_roles
from mlperf_predict.table.units import SECONDS, is_unit
from mlperf_predict.table.vocabulary import REPETITION_WORDS, SPREAD_WORDS, STATISTIC_WORDS, TIME_WORDS

REPETITION = "repetition"
_FILLER = re.compile(r"t|in|with|on|for|at|wall|total|mpi|st|nd|rd|th|no|mean|avg|average|median")
_VERSION = re.compile(r"v|ver|version|o|fp|float|int|gcc|clang|cuda|python|java|jdk|sse|avx")
_NUMBER = r"\d+(?:,\d{3})*(?:[.,]\d+)?(?: ?[KMG]i?B?\b)?"
# `1 thread` stands beside `2 threads`, and `1st run` beside `2nd run`.
_INFLECTION = r"^(st|nd|rd|th)\b|(?<=[a-z]{3})(?<!s)e?s\b|(?<=ss)es\b|(?<=[a-z]{2})e\b"
_PERCENTILES = {"25", "50", "75", "90", "95", "99", "99.9"}


def numbered_columns(frame: pd.DataFrame, across: str | None) -> tuple[str, dict[str, str]] | None:
    """The axis, and its value for each column, where names differ only in a number: `Run 1`, `4 threads`."""
    families: defaultdict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name in frame:
        for number in re.finditer(_NUMBER, name[:200]):
            before, after = name[: number.start()].casefold(), name[number.end() :].casefold()
            families[before, re.sub(_INFLECTION, "", after)][name] = re.sub(r",(?=\d{3})", "", number[0])
    found = []
    has_times = any(is_timing(name) or looks_numeric(name) for name in frame)
    versions = {name for name in frame if is_timing(name) and not says(name, STATISTIC_WORDS)}
    for values in families.values():
        plural = max(values, key=lambda name: number_in(values[name]))
        label = " ".join(plural.rsplit(re.findall(_NUMBER, plural)[-1], 1))
        is_result = is_speedup(label) or says(label, SPREAD_WORDS) or (is_rate(label) and has_times)
        are_names = (across or versions.difference(values)) and _are_names(values, across or "")
        if len(values) > 1 and not (is_result or are_names or _PERCENTILES.issuperset(values.values())):
            axis = across or _axis(label, values, frame.iloc[:, 0])
            found += [(axis, values)] if axis else []
    if len(found) > 1:
        starts = " and ".join(repr(next(iter(values))) for _, values in found[:3])
        raise UserError(
            f"several series of times start at {starts}. Save each to a file, or set data.target."
        )
    return found[0] if found else None


def named_columns(frame: pd.DataFrame, settings: ReadSettings) -> tuple[str, dict[str, str]]:
    """On request, a column for each category: `size,openblas,mkl`."""
    if settings.across is None:
        return "", {}
    names = list(frame)
    leading = [names[0], *takewhile(lambda name: _is_input(name, frame[name].map(as_text)), names[1:-2])]
    others = [match(name, names) for name in [*(settings.inputs or leading), *settings.exclude]]
    series = [name for name in names if name not in others and not says(name, SPREAD_WORDS)]
    series = (
        [name for name in series if is_timing(name)]
        or [name for name in series if not quantity_named(name)]
        or [name for name in series if not is_speedup(name)]
    )
    return settings.across, {name: re.sub(r"\s*[(\[].*", "", name) or name for name in series}


def _is_input(name: str, cells: pd.Series) -> bool:
    """A count of processes, names, or a few whole numbers that recur."""
    is_design = cells.str.isdecimal().all() and has_levels(cells)
    return bool(guess_roles([name]) or is_design or not cells.str.match(r"[.\d]").any())


def _telling_words(text: str) -> list[str]:
    return [word for word in words(text) if not (_FILLER.fullmatch(word) or word in {*TIME_WORDS, *SECONDS})]


def _are_names(values: dict[str, str], across: str) -> bool:
    """Whether the numbers are parts of names, as in `v1`, `phase 2` and `fp32`, and count nothing."""
    name, number = next(iter(values.items()))
    lead = name.partition(number)[0]
    stem = "".join(_telling_words(lead)[-1:])
    if not stem or "=" in lead or guess_roles([stem, stem + "s"]):
        return False
    numbers = [*map(number_in, values.values())]
    is_listed = numbers[0] <= 1 and all(np.diff(numbers[1:] if numbers[0] == 0 else numbers) == 1)
    is_axis = stem in REPETITION_WORDS | {"n", "size"} or across.casefold().startswith(stem)
    return bool(_VERSION.fullmatch(stem)) or (is_listed and not is_axis)


def _axis(label: str, values: dict[str, str], first: pd.Series) -> str | None:
    """What the numbers count, from the text around them. None if the columns are not evidently times."""
    if assigned := re.search(r"(\w+) ?= ", label):
        return assigned[1]
    rest = _telling_words(re.sub(r"[\w/]+", lambda word: "" if is_unit(word[0]) else word[0], label))
    if rest and not REPETITION_WORDS.issuperset(rest):
        axis = "_".join(rest)
        return axis if guess_roles([axis]) or axis in ("n", "size") or is_timing(label) else None
    are_counted = any(all(text == str(n) for n, text in enumerate(values.values(), at)) for at in (0, 1))
    if rest or (are_counted and words(label) and "@" not in label):
        return REPETITION
    if corner := re.fullmatch(r".+?\s*[/\\]\s*(.{2,}|[a-zA-Z])", str(first.name)):
        return corner[1]
    if guess_roles([str(first.name)]) and not first.iloc[:100].map(as_text).map(looks_numeric).any():
        return str(first.name)  # `threads` heads the numbers to its right, since names stand below it
    raise UserError(
        f"the columns {', '.join(list(values)[:4])} seem to be times for several values of one input. "
        "Name it, as in data.across=processors (or data.across=repetition)."
    )
