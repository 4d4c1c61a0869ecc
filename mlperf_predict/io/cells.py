"""The third step: cells become numbers, truth values or categories."""

import re
import unicodedata
from collections import Counter
from fractions import Fraction
from functools import lru_cache
from math import isfinite, nan, prod

import numpy as np
import pandas as pd
import pyarrow as pa

from mlperf_predict.errors import UserError
from mlperf_predict.io.file_table import NAME, TEXT, FileTable
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.table.names import is_timing, quantity_named, says, time_unit, vocabulary, words
from mlperf_predict.table.safe_csv import unguard
from mlperf_predict.table.units import SECONDS, bytes_in, factors_to, is_unit, multiple, scale, seconds_per

# Among numbers these mean that there is none; among text they are text like any other.
NO_NUMBER = re.compile(r"(?i)|[-?\u2013\u2014]+|n/?a|nan|null|#[\w/]+[!?]?")
_FAILURE = re.compile(r"(?i)oom|fail|timed?.?out|crash|error|killed|dnf")
SHORT_CLOCK = re.compile(r"\d+:\d\d")  # minutes and seconds, or hours and minutes
# A space or an apostrophe inside a number can only separate thousands.
_DIGITS = r"[-+]?(?:\d+(?:[ '\u2019_]\d{3})*(?:[.,]\d+)*[.,]?|[.,]\d+)(?:[eE][-+]?\d+)?"
_QUANTITY = re.compile(rf"({_DIGITS}) ?([^\d\s.,:][^\d\s]*)?")
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}(?:\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?"),
}
_AMBIGUOUS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}(?: ?[^\d.,eE]\D*)?"  # 1.234 and 1,234 fit both decimal marks
_EDGE = r"[1-9]\d{0,8}(?:,\d{3}){0,2}"
_DIMENSIONS = re.compile(rf"{_EDGE}(?: ?[xX*\u00d7] ?{_EDGE}){{1,3}}")
_POWER = re.compile(r"(?!2\D|10\D)(\d+)(?:\^[23]|[\u00b2\u00b3])")
_CLOCK = re.compile(r"(?:(\d+)(?:-| days?,? ))?(?:(\d+):)?(\d+):([0-5]\d(?:[.,]\d+)?)")
_COMPOUND = re.compile(r"(?:\d+(?:[.,]\d+)? ?(?:(?:day|hour|hr|minute|min|second|sec)s?|d|h|ms|m|s) ?){2,4}")
_SPREAD = re.compile(r"\(?([^()]+?) ?(?:\u00b1|\+/-|\+-) ?[\d.,]+(?:[eE][-+]?\d+)?\)? ?([^\W\d_]*|%)")
# A result may be a bound, and a spread, a range or a speed-up may follow it in brackets.
_ASIDE = r"^[>≥= ]*(\d[^(\[]*?)(?: ?[(\[](?:\+/-|[±x])? ?\d[^()]*[)\]])?$"
_HEADER_UNIT = re.compile(r"[(\[](\w+)[)\]]")
_LONGEST = 60
_SAMPLE = 1_000


def parse(cell: str, decimal: str = "") -> tuple[float, str]:
    """The number and the unit in `1 234,5 ms`, `**2.5 ± 0.1**`, `10^6`, `1m23s` or `01:02:03`; else NaN.

    Without a decimal mark it takes whichever fits, which is good for evidence but not for results.
    """
    if len(cell) > _LONGEST:
        return nan, ""
    if found := _QUANTITY.fullmatch(cell := _undecorated(cell)):
        digits = re.sub(r"[ '\u2019_]", "", found[1])
        readings = (_to_float(digits, mark) for mark in decimal or ".,")
        return next(filter(isfinite, readings), nan), found[2] or ""
    if clock := _CLOCK.fullmatch(cell):
        days, hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups("0"))
        if clock[1] and not clock[2]:  # Slurm's days-hours:minutes
            hours, minutes, seconds = minutes, seconds, 0
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds, "s"
    if _COMPOUND.fullmatch(cell):
        parts = re.findall(r"([\d.]+) ?([a-z]+)", cell.replace(",", "."))
        return sum(scale(float(number), SECONDS[unit]) for number, unit in parts), "s"
    return nan, ""


def _undecorated(cell: str) -> str:
    if not cell.isascii():
        raised = re.sub(r"(?<=[0-9])(?=[\u00b2\u00b3\u00b9\u2070-\u2079])", "^", cell)  # or 10³ would be 103
        cell = unicodedata.normalize("NFKC", raised).replace("\u2212", "-")
    # Emphasis, a footnote's mark, or a spread as `cargo bench` prints it.
    cell = re.sub(r" \((?:\+/-|\u00b1) ?[\d.,]+\)$", "", cell.strip("*`~\u2248\u2020 "))
    if power := re.fullmatch(r"(2|10)\^\{?(\d\d?)\}?", cell):
        return str(int(power[1]) ** int(power[2]))
    if spread := _SPREAD.fullmatch(cell):
        return spread[1] + spread[2] * (spread[1][-1].isdigit() and spread[2] != "%")
    return cell


def _to_float(digits: str, decimal: str) -> float:
    separator = "," if decimal == "." else "."
    if digits.count(decimal) > 1 or (separator in digits and not _GROUPED[decimal].fullmatch(digits)):
        return nan
    return float(digits.replace(separator, "").replace(",", "."))


@lru_cache(maxsize=2**14)  # each layout that is tried asks about the same cells
def looks_numeric(cell: str) -> bool:
    """A number, with or without a known unit, or a duration."""
    if not cell or cell[0].isalpha() or cell.isdecimal():
        return cell.isdecimal()
    number, unit = parse(cell)
    is_known = unit in ("", "%") or seconds_per(unit) or bytes_in(unit)
    return bool((isfinite(number) and is_known) or dimensions(cell))


def duration(cell: str, decimal: str, unit: Fraction) -> float | None:
    """A cell with its own unit of time (`1.5 ms`, `9 ns/op`, `1m23s`, `01:02:03`), expressed in `unit`."""
    number, stated = parse(cell, decimal)
    return scale(number, seconds / unit) if (seconds := seconds_per(stated)) else None


def dimensions(cell: str) -> list[int]:
    """Of a size such as `1920 x 1080` or `128^3`; none if the cell is something else."""
    if power := _POWER.fullmatch(cell):
        return [int(power[1])] * int(cell[-1].translate({0xB2: "2", 0xB3: "3"}))
    return [*map(int, re.findall(r"\d+", cell.replace(",", "")))] if _DIMENSIONS.fullmatch(cell) else []


def plain_numbers(text: pd.Series) -> pd.Series | None:
    """The whole column at once, if every cell is empty or a number as a program writes it."""
    try:
        cells = pa.array(text.mask(text == ""))
        cells[:100].cast(pa.float64())  # text fails here, without a pass over the rest
        return pd.Series(np.asarray(cells.cast(pa.float64()), dtype=float), index=text.index)
    except pa.ArrowInvalid:
        return None


def type_cells(table: FileTable, settings: ReadSettings) -> None:
    columns = {}
    for name in table.frame:
        known = len(table.notes)
        columns[name] = read_column(table, name, settings).array
        if table.inputs is not None and name not in (*table.inputs, table.target):
            del table.notes[known:]  # what was assumed of a column that is only passed on is noise
    table.frame = pd.DataFrame(columns, index=table.frame.index)


def read_column(table: FileTable, name: str, settings: ReadSettings) -> pd.Series:
    """The table gets a note on what was assumed, and the unit that the cells state."""
    if (text := table.frame[name]).dtype.kind == "f":
        return text
    if text.dtype == NAME:
        return text.astype(str).fillna("")
    text = text.fillna("")
    decimal = _decimal_mark(table, name, text, settings)
    plain = plain_numbers(text if decimal == "." else text.str.replace(".", "?").str.replace(",", "."))
    if plain is not None:
        is_version = says(name, vocabulary("version release")) and plain.nunique() < text.nunique()
        return text.astype(str) if is_version else plain  # 1.10 is not 1.1
    is_result = name == table.target or is_timing(name) or name.casefold() in ("real", "user", "sys", "wall")
    # Among counts, `1 (serial)` is 1, unless only the remarks tell some of them apart.
    bare = text.str.replace(_ASIDE if is_result else r"^(\d+) \([^()]*\)$", r"\1", regex=True)
    is_lossless = is_result or (text.str.isdecimal().any() and bare.nunique() == text.nunique())
    codes, found = (bare if is_lossless else text).factorize()
    cells, counts = found.tolist(), np.bincount(codes)
    if any(cells) and all(map(dimensions, filter(None, cells))):
        values = _sizes(table, name, cells)
    elif name == table.target or _are_numbers(cells[:_SAMPLE], counts, is_result):
        values = _numbers(table, name, cells, decimal, settings, is_result)
    else:
        values = _categories(table, name, cells, counts)
    return pd.Series(values).take(codes).set_axis(text.index)


def _are_numbers(cells: list[str], counts: np.ndarray, is_result: bool) -> bool:
    """A stray word among numbers is a slip; one that recurs, such as `auto`, makes them categories."""
    numeric = [at for at, cell in enumerate(cells) if looks_numeric(cell)]
    odd = [at for at, cell in enumerate(cells) if not looks_numeric(cell) and not NO_NUMBER.fullmatch(cell)]
    if is_result:
        return all(_FAILURE.match(cells[at]) for at in odd) or any(isfinite(parse(c)[0]) for c in cells)
    kinds = {bool(seconds_per(unit)) for cell in cells if (unit := parse(cell)[1]) not in ("", "m")}
    is_alike = len(kinds) < 2 and not any(map(dimensions, cells))
    return bool(is_alike and 3 * len(odd) <= counts[numeric].sum() and (counts[odd] == 1).all())


def _sizes(table: FileTable, name: str, cells: list[str]) -> np.ndarray:
    """Squares and cubes become their edges, other sizes their products. 2x8 and 4x4 stay categories."""
    sizes = {cell: tuple(dimensions(cell)) for cell in cells if cell}
    are_cubes = len({(len(size), len(set(size))) for size in sizes.values()}) == 1
    are_cubes &= all(len(set(size)) == 1 for size in sizes.values())
    values = {cell: size[0] if are_cubes else prod(size) for cell, size in sizes.items()}
    if len(set(values.values())) < len(set(sizes.values())):
        return np.array(cells, dtype=object)
    table.notes.append("In {!r}, {} is read as {:,}.".format(name, *next(iter(values.items()))))
    return np.array([values.get(cell, nan) for cell in cells], dtype=float)


def _numbers(
    table: FileTable, name: str, cells: list[str], decimal: str, settings: ReadSettings, is_result: bool
) -> np.ndarray:
    """By the units of the cells: times, the target's own quantity, or multiples such as `64K`."""
    parsed = [parse(cell, decimal) for cell in cells]
    numbers, units = np.array([number for number, _ in parsed]), [unit for _, unit in parsed]
    stated = Counter(unit for number, unit in parsed if isfinite(number))
    quantity = quantity_named(name) if name == table.target else None
    # In an input a bare `m` or `d` is no time, and in memory a bare `M` is a unit.
    if not quantity and any(seconds_per(unit) and (is_result or unit not in ("m", "d")) for unit in stated):
        return _times(table, name, cells, numbers, units, seconds_per(settings.unit or table.unit or ""))
    is_memory = quantity is not None and quantity.kind == "memory"
    own = [unit for unit in stated if is_unit(unit) or (is_memory and bytes_in(unit))]
    own = own or [unit for unit in stated if len(stated) == 1 and unit and not bytes_in(unit)]
    if is_result and own:
        table.units[name] = usual = max(sorted(own), key=stated.__getitem__)
        factors = factors_to(usual, [unit if unit in own else "" for unit in units], name)
        return np.where(np.isin(units, ["", *own]), numbers * factors, nan)
    return numbers * _multiples(table, name, numbers, units)


def _times(
    table: FileTable,
    name: str,
    cells: list[str],
    numbers: np.ndarray,
    units: list[str],
    default: Fraction | None,
) -> np.ndarray:
    """In the header's unit, or else in seconds. `default` is the unit of bare numbers, if it is known."""
    header = time_unit(name)
    lengths = {unit: seconds_per(unit) for unit in units} | {"": header or default or Fraction(1)}
    stated = [unit for unit, length in lengths.items() if unit and length]
    is_mixed = any(lengths[unit] != 1 for unit in stated) and (numbers[np.equal(units, "")] > 0).any()
    if is_mixed and not (header or default):
        raise UserError(f"{name!r} mixes times in {stated[0]} with bare numbers. Give their unit: data.unit.")
    if not header:
        table.units[name] = "s" + "".join(stated[0].partition("/")[1:])
    if lengths[""] == SECONDS["h"] or re.search(r"(?i)h:m+(?![:m])", name):
        numbers = numbers * [60 if SHORT_CLOCK.fullmatch(cell) else 1 for cell in cells]
    factors = {unit: length / (header or 1) for unit, length in lengths.items() if length}
    pairs = zip(numbers.tolist(), units, strict=True)
    return np.array([scale(number, factors[unit]) if unit in factors else nan for number, unit in pairs])


def _multiples(table: FileTable, name: str, numbers: np.ndarray, units: list[str]) -> np.ndarray:
    """What each cell's unit multiplies by, in the header's unit if it has one."""
    written = numbers[numbers > 0]
    # 64K and 512K count in 1024s, 10K and 500K in 1000s; beside KiB, MB is meant strictly.
    is_doubled = not (written % 5 == 0).any() and ((written % 2 == 0).any() or "size" in words(name))
    binary = is_doubled or says(name, vocabulary("bytes byte message msg memory mem buffer"))
    strict = {"kB", *(("KB", "MB", "GB", "TB") if any("i" in unit for unit in units) else ())}
    factors = {unit: multiple(unit, binary and unit not in strict) or nan for unit in units}
    if unit := next((unit for unit in factors if re.fullmatch(r"(?i)[kmgt]b?", unit)), None):
        table.notes.append(f"In {name!r}, {unit} is read as {factors[unit]:,}.")
    bracketed = _HEADER_UNIT.search(name)
    header = (factors.get(bracketed[1]) or multiple(bracketed[1], binary) or 1) if bracketed else 1
    return np.array([1.0 if unit in ("", "%") else factors[unit] / header for unit in units])


def _categories(table: FileTable, name: str, cells: list[str], counts: np.ndarray) -> np.ndarray:
    """Words that differ only in letter case take the usual spelling, but -N and -n are different options."""
    if {cell.casefold() for cell in cells} <= {"true", "false"}:
        return np.array([cell.casefold() == "true" for cell in cells])
    labels, usual = [*map(unguard, cells)], dict[str, str]()
    for at in np.argsort(-counts, kind="stable")[:_SAMPLE]:
        if re.fullmatch(r"\w[\w ]+", cell := labels[at]):
            labels[at] = usual.setdefault(unicodedata.normalize("NFKC", cell).casefold(), cell)
            table.notes += [f"In {name!r}, {cell!r} is read as {labels[at]!r}."] * (labels[at] != cell)
    odd = [cell for cell in labels[:_SAMPLE] if cell and not looks_numeric(cell)]
    if 0 < 2 * len(odd) < len(labels[:_SAMPLE]):
        table.notes.append(f"{name!r} is read as categories, not numbers, because it holds {odd[0]!r}.")
    return np.array(labels, dtype=object)


def _decimal_mark(table: FileTable, name: str, text: pd.Series, settings: ReadSettings) -> str:
    """From the setting, the column itself or the other columns; an error where nothing settles it."""
    if settings.decimal:
        return "," if settings.decimal in (",", "comma") else "."
    if text.str.isdecimal().all():
        return "."
    if len(own := _marks(text)) > 1:
        raise UserError(f"{name!r} mixes decimal points and decimal commas. Fix it, or set data.decimal.")
    if own or (doubtful := text[text.str.fullmatch(_AMBIGUOUS)]).empty:
        return own.pop() if own else "."
    others = {mark for _, each in table.frame.items() if each.dtype == TEXT for mark in _marks(each)}
    has_comma = doubtful.str.contains(",").any()
    if others == {"."} or (others == {","} and (has_comma or table.delimiter != ",")):
        return others.pop()
    # 1.234 is what programs write, unless semicolons and whole numbers suggest a European sheet.
    is_grouped = doubtful.str.endswith("000").all() or text.str.fullmatch(r"[1-9]\d{0,2}").any()
    if not has_comma and "," not in others and not (table.delimiter == ";" and is_grouped):
        return "."
    example = doubtful.iloc[0]
    raise UserError(
        f"{name!r} in line {doubtful.index[0]} is ambiguous. Set data.decimal=point if {example} means "
        f"{parse(example, '.')[0]:g}, or data.decimal=comma if it means {parse(example, ',')[0]:g}."
    )


def _marks(text: pd.Series) -> set[str]:
    """The decimal marks that a column's numbers prove."""
    sample = pd.concat([text.iloc[:_SAMPLE], text.iloc[_SAMPLE :: len(text) // _SAMPLE + 1]]).dropna()
    # Long runs of digits are all alike here, so few cells are left to look at.
    cells = {re.sub(r"\d{4,}", "1111", cell) for cell in sample.tolist() if "." in cell or "," in cell}
    fitting = ([m for m in ".," if isfinite(parse(cell, m)[0])] for cell in filter(looks_numeric, cells))
    return {marks[0] for marks in fitting if len(marks) == 1}


def read_number(cell: str, measured: pd.Series) -> float:
    """One more cell of a column, such as `1e6`, `64K` or `10ms`. NaN if it is no number."""
    name, (number, unit) = str(measured.name), parse(cell, ".")
    if size := dimensions(cell):  # the measured values show whether they are edges or products
        readings = [prod(size), *size[: len(set(size)) == 1]]
        return float(min(readings, key=lambda value: abs(np.log(value / max(measured.max(), 1)))))
    # They also show whether this column counts in 1000s or in 1024s.
    large = measured[measured >= 1000]
    lead = (large % 1024 == 0).sum() - (large % 1000 == 0).sum()
    if lead and (factor := multiple(unit, lead > 0)) and not (_HEADER_UNIT.search(name) or is_timing(name)):
        return number * factor
    read = read_column(FileTable(pd.DataFrame({name: [cell]}, dtype=TEXT)), name, ReadSettings(decimal="."))
    return float(read.iloc[0]) if read.dtype.kind == "f" else nan
