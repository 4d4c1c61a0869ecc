"""Decide what each column of text holds: numbers, truth values or categories."""

import re
import unicodedata
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.io.parsing.cells import (
    AMBIGUOUS,
    NO_NUMBER,
    duration,
    looks_numeric,
    plain_numbers,
    split_quantity,
    to_float,
    without_asides,
)
from mlperf_predict.table.names import is_timing, says, time_unit, words
from mlperf_predict.table.safe_csv import unguard
from mlperf_predict.table.units import SECONDS, multiple
from mlperf_predict.table.vocabulary import vocabulary

_BYTE_WORDS = vocabulary("bytes byte message msg memory mem buffer")
_HEADER_UNIT = re.compile(r"[(\[](\w+)[)\]]")
_REMARK = r" \([^()]*\)$"
_SAMPLE = 1_000
_DECIMAL_SETTING = "Set data.decimal=point if {0} means {1}, or data.decimal=comma if it means {2}."


@dataclass
class ColumnReader:
    """Reads the columns of one table, which share a decimal mark."""

    cells: pd.DataFrame
    delimiter: str = ""
    decimal: str | None = None
    unit: Fraction | None = None  # of times that state none
    notes: list[str] = field(default_factory=list)
    in_seconds: set[str] = field(default_factory=set)  # columns whose cells gave the unit

    def read(self, name: str, holds_times: bool = False) -> pd.Series:
        text = self.cells[name]
        if isinstance(text.dtype, pd.CategoricalDtype):
            return text.astype(object).fillna("").astype(str)
        if text.dtype.kind == "f":
            return text
        text = text.fillna("")
        plain = plain_numbers(text)
        is_version = says(name, vocabulary("version release"))
        if plain is not None and is_version and plain.nunique() < text.nunique():
            return text.astype(str)  # 1.10 is not 1.1
        if plain is not None and self._decimal_mark(name, text) == ".":
            return plain
        may_have_commas = plain is None and any(map(looks_numeric, text.iloc[:100]))
        if may_have_commas and not text.str.contains(".", regex=False).any():
            plain = plain_numbers(text.str.replace(",", ".", regex=False))
            if plain is not None and self._decimal_mark(name, text) == ",":
                return plain
        holds_times = holds_times or is_timing(name) or name.casefold() in ("real", "user", "sys", "wall")
        if holds_times:
            text = without_asides(text)
        elif _has_remarks(text):
            text = text.str.replace(_REMARK, "", regex=True)
        codes, distinct = text.factorize()
        values = self._numbers(name, text, distinct.tolist(), np.bincount(codes), holds_times)
        if values is None:
            values = self._categories(name, distinct.tolist(), np.bincount(codes))
        return pd.Series(values[codes], index=text.index)

    def _numbers(
        self, name: str, text: pd.Series, distinct: list[str], counts: np.ndarray, timing: bool
    ) -> np.ndarray | None:
        """The value of each distinct cell, or None if the column is one of categories."""
        if not any(map(looks_numeric, distinct[:_SAMPLE])):
            return np.full(len(distinct), np.nan) if all(map(NO_NUMBER.fullmatch, distinct)) else None
        if not timing and not _mostly_numbers(distinct[:_SAMPLE], counts[:_SAMPLE]):
            return None
        decimal = self._decimal_mark(name, text)
        quantities = [split_quantity(cell) or ("", "?") for cell in distinct]
        numbers = np.array([to_float(digits, decimal) for digits, _ in quantities])
        units = [unit for _, unit in quantities]
        stated = set(units) - {"", "?"}
        if timing or (stated and {unit.casefold() for unit in stated} <= SECONDS.keys() - {"m", "d"}):
            bare = np.where([not unit for unit in units], numbers, np.nan)
            return self._times(name, distinct, bare, decimal)
        values = numbers * self._multiples(name, numbers, units)
        return values if np.isfinite(values).sum() * 2 >= sum(map(looks_numeric, distinct)) else None

    def _times(self, name: str, distinct: list[str], bare: np.ndarray, decimal: str) -> np.ndarray:
        unit = time_unit(name)
        stated = np.array([duration(cell, decimal, unit or Fraction(1)) for cell in distinct], dtype=float)
        examples = [cell for cell, value in zip(distinct, stated, strict=True) if np.isfinite(value)]
        if short := next((cell for cell in examples if re.fullmatch(r"\d+:\d\d", cell)), None):
            if unit == SECONDS["h"] or re.search(r"(?i)h:mm(?!:)", name):
                stated *= [60 if re.fullmatch(r"\d+:\d\d", cell) else 1 for cell in distinct]
            else:
                self.notes.append(f"In {name!r}, {short} is read as minutes and seconds.")
        if unit or not examples:
            return np.where(np.isfinite(stated), stated, bare)
        odd = next((cell for cell in examples if not re.search(r"[\d)] ?(s|sec|seconds?)\**$|:", cell)), None)
        if odd and self.unit is None and (bare > 0).any():
            raise UserError(
                f"{name!r} mixes times such as {odd!r} with bare numbers. Give their unit: data.unit."
            )
        self.in_seconds.add(name)
        return np.where(np.isfinite(stated), stated, bare * float(self.unit or 1))

    def _multiples(self, name: str, numbers: np.ndarray, units: list[str]) -> np.ndarray:
        """What each cell's unit multiplies by, in the header's unit if it has one."""
        open_units = [unit for unit in units if re.fullmatch(r"(?i)[kmgt]b?", unit)]
        written = numbers[np.isfinite(numbers) & (numbers != 0)]
        # 64K and 512K count in 1024s, 10K and 500K in 1000s; beside KiB, kB is meant strictly.
        binary = says(name, _BYTE_WORDS) or (
            not (written % 5 == 0).any() and ((written % 2 == 0).any() or "size" in words(name))
        )
        strict = any("i" in unit for unit in units)
        factors = {
            unit: multiple(unit, binary and not (unit == "kB" or (strict and len(unit) == 2))) or np.nan
            for unit in set(units)
        }
        if open_units:
            self.notes.append(f"In {name!r}, {open_units[0]} is read as {factors[open_units[0]]:,}.")
        bracketed = _HEADER_UNIT.search(name)
        header = (factors.get(bracketed[1]) or multiple(bracketed[1], binary) or 1) if bracketed else 1
        return np.array([1.0 if unit in ("", "%") else factors[unit] / header for unit in units])

    def _categories(self, name: str, distinct: list[str], counts: np.ndarray) -> np.ndarray:
        if {cell.casefold() for cell in distinct} <= {"true", "false"}:
            return np.array([cell.casefold() == "true" for cell in distinct])
        cells = [unguard(cell) for cell in distinct]
        if len(cells) > _SAMPLE:
            return np.array(cells, dtype=object)
        usual: dict[str, str] = {}
        for position in np.argsort(-counts, kind="stable"):
            cell = cells[position]
            # Only plain words: -N and -n are different options.
            key = unicodedata.normalize("NFKC", cell).casefold() if re.fullmatch(r"\w[\w ]+", cell) else cell
            cells[position] = usual.setdefault(key, cell)
            if cells[position] != cell:
                self.notes.append(f"In {name!r}, {cell!r} is read as {cells[position]!r}.")
        if 2 * sum(map(looks_numeric, cells)) > len(cells):
            odd = next((cell for cell in cells if cell and not looks_numeric(cell)), cells[0])
            self.notes.append(f"{name!r} is read as categories, not numbers, because it holds {odd!r}.")
        return np.array(cells, dtype=object)

    def _decimal_mark(self, name: str, text: pd.Series) -> str:
        """From the setting, the column itself or the other columns; an error where nothing settles it."""
        if self.decimal:
            return self.decimal
        if text.str.isdecimal().all():
            return "."
        own = _marks(text)
        doubtful = text.iloc[:0] if len(own) == 1 else text[text.str.fullmatch(AMBIGUOUS)]
        if len(own) > 1:
            raise UserError(
                f"{name!r} mixes decimal points and decimal commas. Mend it, or set data.decimal."
            )
        if doubtful.empty:
            return own.pop() if own else "."
        others = {mark for _, each in self.cells.items() if each.dtype == text.dtype for mark in _marks(each)}
        has_comma = doubtful.str.contains(",", regex=False).any()
        if others == {"."} or (others == {","} and (has_comma or self.delimiter != ",")):
            return others.pop()
        # 1.234 is what programs write, unless semicolons and whole numbers suggest a European sheet.
        grouped = doubtful.str.endswith("000").all() or text.str.fullmatch(r"[1-9]\d{0,2}").any()
        if not has_comma and "," not in others and not (self.delimiter == ";" and grouped):
            return "."
        example = doubtful.iloc[0]
        digits = re.sub(r"[^\d.,]", "", example)
        raise UserError(
            f"{name!r} in line {doubtful.index[0]} is ambiguous. "
            + _DECIMAL_SETTING.format(example, f"{to_float(digits, '.'):g}", f"{to_float(digits, ','):g}")
        )


def read_number(cell: str, measured: pd.Series) -> float:
    """One more cell of a column, such as `1e6`, `64K` or `10ms`. NaN if it is no number."""
    name = str(measured.name)
    digits, unit = split_quantity(cell) or ("", "?")
    if unit and (factor := multiple(unit, binary=False)):
        # The measured values show whether this column counts in 1000s or in 1024s.
        large = measured[measured >= 1000]
        lead = (large % 1024 == 0).sum() - (large % 1000 == 0).sum()
        if lead and not _HEADER_UNIT.search(name) and not (unit == "m" and is_timing(name)):
            return to_float(digits, ".") * ((lead > 0 and multiple(unit, binary=True)) or factor)
    read = ColumnReader(pd.DataFrame({name: [cell]}), decimal=".").read(name)
    return float(read.iloc[0]) if read.dtype.kind == "f" else np.nan


def _has_remarks(text: pd.Series) -> bool:
    """As in `1 (serial)` among plain counts, if the numbers alone tell the cells apart."""
    if not any(map(str.isdecimal, text.iloc[:100])):
        return False
    bare = [re.sub(_REMARK, "", cell) for cell in text.unique()]
    return all(map(str.isdecimal, bare)) and len(set(bare)) == len(bare)


def _marks(text: pd.Series) -> set[str]:
    """The decimal marks that a column's numbers prove."""
    sample = [*text.iloc[:_SAMPLE].tolist(), *text.iloc[_SAMPLE :: len(text) // _SAMPLE + 1].tolist()]
    marks: set[str] = set()
    for cell in {cell for cell in sample if isinstance(cell, str) and ("." in cell or "," in cell)}:
        if looks_numeric(cell) and (quantity := split_quantity(cell)):
            fitting = [mark for mark in ".," if np.isfinite(to_float(quantity[0], mark))]
            marks |= set(fitting) if len(fitting) == 1 else set()
    return marks


def _mostly_numbers(distinct: list[str], counts: np.ndarray) -> bool:
    """A stray word among numbers is a slip; one that recurs, such as `auto`, makes them categories."""
    numeric = np.array([looks_numeric(cell) for cell in distinct])
    odd = ~numeric & np.array([not NO_NUMBER.fullmatch(cell) for cell in distinct])
    return bool(3 * counts[odd].sum() <= counts[numeric].sum() and (counts[odd] == 1).all())
