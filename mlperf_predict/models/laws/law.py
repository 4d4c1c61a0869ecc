"""A short law as a reader sees it: a sum of products of powers and logarithms."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from mlperf_predict.table.measurements import TIME


@dataclass(frozen=True, order=True)
class Factor:
    """x^power * log2(x)^logs, where x is the input plus `shift`."""

    input: str
    power: float = 1
    logs: int = 0
    shift: float = 0  # keeps an input that reaches zero away from it

    def __call__(self, values: Any) -> np.ndarray:
        x = np.asarray(values, dtype=float) + self.shift
        return x**self.power * np.log2(x) ** self.logs if self.logs else x**self.power


Term = tuple[Factor, ...]  # a product; the empty one is the constant term
Case = tuple[Any, ...]  # one label of each category


@dataclass(frozen=True)
class Law:
    """All cases share the terms, and each has its own coefficients."""

    terms: tuple[Term, ...]
    coefficients: tuple[float, ...]  # with categories, these serve a case that was never measured
    categories: tuple[str, ...] = ()
    cases: Mapping[Case, tuple[float, ...]] = field(default_factory=dict)
    is_trend: bool = False  # it does not fit within the noise, and passes through the largest run
    target: str = TIME
    reciprocal: bool = False  # the target is one over the sum, as a rate is

    def sizes(self, points: pd.DataFrame) -> np.ndarray:
        """The value of each term with its coefficient: points by terms."""
        cases = points[list(self.categories)].to_numpy(dtype=object)
        sizes = np.array([self.cases.get(tuple(case), self.coefficients) for case in cases], dtype=float)
        for column, term in enumerate(self.terms):
            for factor in term:
                sizes[:, column] *= factor(points[factor.input])
        return sizes

    def predict(self, points: pd.DataFrame) -> np.ndarray:
        with np.errstate(all="ignore"):  # a law may have a pole where it was not fitted
            total = np.nan_to_num(self.sizes(points).sum(axis=1)).clip(1e-100, 1e100)
        return 1 / total if self.reciprocal else total


@dataclass(frozen=True)
class Notation:
    """How to write a sum of terms. The defaults give Python, and so the formula of a derived input."""

    name: Callable[[str], str] = str  # of an input
    times: str = " * "
    power: str = "{}**{}"
    root: str = "{}**({})"  # a power that is a fraction
    log: str = "log2({})"
    over: Callable[[list[str]], str] = " / ".join  # the first of these, divided by the others

    def sum(self, terms: Iterable[Term], coefficients: Iterable[str]) -> str:
        return " + ".join(map(self._term, terms, coefficients))

    def _term(self, term: Term, coefficient: str) -> str:
        above, logs = [coefficient], []
        below: list[str] = []
        for factor in term:
            x = self.name(factor.input) + (f" + {factor.shift:.0f}" if factor.shift else "")
            if factor.power:
                side = above if factor.power > 0 else below
                side.append(self._raised(f"({x})" if factor.shift else x, abs(factor.power)))
            if factor.logs:
                logs.append(self._raised(self.log.format(x), factor.logs))
        product = self.times.join([*above, *logs])
        return self.over([product, *below]) if below else product

    def _raised(self, base: str, power: float) -> str:
        pattern = self.root if power % 1 else self.power
        return base if power == 1 else pattern.format(base, Fraction(power).limit_denominator(12))
