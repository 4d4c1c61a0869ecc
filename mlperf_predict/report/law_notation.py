"""A law written as text, Python and LaTeX. Whatever a column is called, its name stays a name."""

import keyword
import re
from collections.abc import Callable, Iterable
from string import ascii_lowercase

import pandas as pd

from mlperf_predict.messages import printable
from mlperf_predict.models.laws.law import Law, Notation
from mlperf_predict.report.tables import LATEX_ESCAPES
from mlperf_predict.table.measurements import TIME


def as_text(law: Law) -> str:
    """Such as `t = 0.8 + 3.1e-06 n^2 / p + 0.02 log2(p)`. With categories, the coefficients are letters."""

    def name(column: str) -> str:
        return column if column.isidentifier() else repr(column)

    total = _sum(law, Notation(name, " ", "{}^{}", "{}^({})"), "{:.3g}".format)
    return f"{name(symbol(law))} {'~' if law.is_trend else '='} {total}"


def as_python(law: Law) -> str:
    """The source of a function, `run_time` for a time, with an argument for each input that the law uses."""
    letters = _letters(law)
    reserved = {"log2", "COEFFICIENTS", *(letters if law.categories else ())}
    names = _identifiers(_inputs(law), reserved)

    def row(items: Iterable[str]) -> str:
        items = list(items)
        return items[0] if len(items) == 1 else f"({', '.join(items)})"

    head = ["from math import log2", ""] if any(f.logs for term in law.terms for f in term) else []
    body = ["    return " + _sum(law, Notation(names.__getitem__), "{:.6g}".format)]
    (function,) = _identifiers(["run_time" if law.target == TIME else law.target], reserved).values()
    if law.categories:
        entries = (
            f"    {row(map(repr, case))}: {row(f'{value:.6g}' for value in values)},"
            for case, values in law.cases.items()
        )
        head += ["COEFFICIENTS = {", *entries, "}", ""]
        body.insert(0, f"    {row(letters)} = COEFFICIENTS[{row(names[name] for name in law.categories)}]")
    return "\n".join([*head, f"def {function}({', '.join(names.values())}):", *body])


def as_latex(law: Law) -> str:
    """For math mode; it needs amsmath."""

    def name(column: str) -> str:
        if re.fullmatch("[A-Za-z]", column):
            return column
        return rf"\text{{{printable(column).translate(LATEX_ESCAPES)}}}"

    def number(value: float) -> str:
        digits, _, exponent = f"{value:.3g}".partition("e")
        return rf"{digits} \cdot 10^{{{int(exponent)}}}" if exponent else digits

    def over(parts: list[str]) -> str:
        return r"\frac{{{}}}{{{}}}".format(parts[0], r"\,".join(parts[1:]))

    total = _sum(law, Notation(name, r"\,", "{}^{{{}}}", "{}^{{{}}}", r"\log_2({})", over), number)
    return " ".join([name(symbol(law)), r"\sim" if law.is_trend else "=", total])


def symbol(law: Law) -> str:
    """What stands on the left."""
    return "t" if law.target == TIME and "t" not in _inputs(law) else law.target


def coefficient_table(law: Law) -> pd.DataFrame:
    """What the letters stand for: one row per case. Empty for a law without categories."""
    rows = [(*case, *values) for case, values in law.cases.items()]
    return pd.DataFrame(rows, columns=[*law.categories, *_letters(law)])


def _inputs(law: Law) -> list[str]:
    return list(dict.fromkeys([*(factor.input for term in law.terms for factor in term), *law.categories]))


def _letters(law: Law) -> list[str]:
    taken = {*_inputs(law), symbol(law)}
    return [letter for letter in ascii_lowercase if letter not in taken][: len(law.terms)]


def _sum(law: Law, notation: Notation, number: Callable[[float], str]) -> str:
    """The right-hand side."""
    total = notation.sum(law.terms, _letters(law) if law.categories else map(number, law.coefficients))
    return notation.over(["1", f"({total})"]) if law.reciprocal else total


def _identifiers(columns: Iterable[str], reserved: set[str]) -> dict[str, str]:
    names: dict[str, str] = {}
    for column in columns:
        name = re.sub(r"\W+", "_", column, flags=re.ASCII).strip("_")
        name = name if name.isidentifier() else f"x{name}"
        while keyword.iskeyword(name) or name in reserved or name in names.values():
            name += "_"
        names[column] = name
    return names
