"""Find the inputs of a table that others determine, as an operation count follows the problem size.

This is the one place that decides whether inputs moved together.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

_UNEXPLAINED = 0.04  # of a dependent input's standard deviation, in logarithms
_IN_STEP = 0.98  # the rank correlation from which one number says nothing that another does not,
_LOOSELY_IN_STEP = 0.9  # and from which their effects are still hard to tell apart
_SCATTER = 0.2  # among a dependent input's values at one value of its determinant
_FEWEST_RANKS = 4  # fewer rows are in step too often by chance
_COINCIDENCE = 6  # nats: chance alone makes an input look determined once in e^6 tables
_MAX_LEVELS = 50
_MOST_ROWS = 2000


@dataclass(frozen=True)
class PowerRelation:
    """ln(input) = intercept + the sum of exponent x ln(number) + an offset for each level of the rest."""

    intercept: float
    exponents: dict[str, float]
    levels: dict[str, list[Any]]  # of each category, or of a number that is not always positive
    offsets: dict[str, list[float]]
    tolerance: float  # within which the measured rows keep to it

    @property
    def determinants(self) -> list[str]:
        return [*self.exponents, *self.levels]

    def log_values(self, points: pd.DataFrame) -> np.ndarray:
        total = np.full(len(points), self.intercept)
        for name, exponent in self.exponents.items():
            total += exponent * np.log(points[name].to_numpy(dtype=float))
        for name, levels in self.levels.items():
            if is_numeric_dtype(points[name]):
                total += np.interp(points[name].to_numpy(dtype=float), levels, self.offsets[name])
            else:
                total += np.take(self.offsets[name], pd.Index(levels).get_indexer(points[name]))
        return total


@dataclass(frozen=True)
class Dependence:
    """An input follows a power `relation`, or else has one of `values` for each of one input's `keys`."""

    determinants: tuple[str, ...]
    relation: PowerRelation | None = None
    keys: tuple[Any, ...] = ()
    values: tuple[Any, ...] = ()
    whole: bool = False  # a count, so a point at which it comes out as a fraction cannot exist

    def values_at(self, points: pd.DataFrame) -> np.ndarray:
        if self.relation:
            values = np.exp(self.relation.log_values(points))
            is_round = self.whole & np.isclose(np.rint(values), values, rtol=self.relation.tolerance)
            return (
                np.rint(values).astype(int) if is_round.all() else np.where(is_round, values.round(), values)
            )
        known, at = pd.Series(self.values, list(self.keys)), points[self.determinants[0]]
        if not is_numeric_dtype(known.index):
            return known.reindex(at).to_numpy()
        if not is_numeric_dtype(known):
            return known.reindex(at, method="nearest").to_numpy()
        return _interpolate(at.to_numpy(dtype=float), known.index.to_numpy(float), known.to_numpy(float))


def find_dependent_inputs(
    table: pd.DataFrame, keep_free: Collection[str] = (), rather_free: Sequence[str] = ()
) -> dict[str, Dependence]:
    """Among inputs that all vary, and in an order in which they can be computed.

    Where either of two could follow the other, the one that stands earlier in `rather_free` leads.
    """
    table = table.sample(_MOST_ROWS, random_state=0) if len(table) > _MOST_ROWS else table
    counts = table.nunique()
    # What is computed from other inputs tends to be a number, to have more values, and to stand later.
    names = sorted(counts.index[counts > 1], key=lambda name: (is_numeric_dtype(table[name]), counts[name]))
    names = [*(name for name in rather_free if name in names), *(n for n in names if n not in rather_free)]
    candidates = [name for name in reversed(names) if name not in keep_free]
    found: dict[str, Dependence] = {}
    terms = {name: term for name in table if (term := _as_term(table[name])) is not None}
    for name in candidates:
        others = {other: term for other, term in terms.items() if other not in (name, *found)}
        if _is_positive(table[name]) and (relation := _power_law(table[name], others)):
            whole = bool((table[name] % 1 == 0).all())
            found[name] = Dependence(tuple(relation.determinants), relation, whole=whole)
    in_step = move_in_step(table.select_dtypes(["number", "bool"]))
    codes = {name: pd.factorize(column)[0] for name, column in table.items()}
    for name in (name for name in candidates if name not in found):
        together = in_step.index[in_step[name]] if name in in_step and len(table) >= _FEWEST_RANKS else []
        for other in (other for other in codes if other not in (name, *found)):
            is_exact = _decides(codes[other], codes[name])
            if (is_exact or other in together) and (each := _lookup(table[name], table[other], is_exact)):
                found[name] = each
                break
    return dict(reversed(found.items()))


def move_in_step(numbers: pd.DataFrame, loosely: bool = False) -> pd.DataFrame:
    """For each two columns, whether one merely rises or falls along with the other."""
    return numbers.rank().corr().abs() >= (_LOOSELY_IN_STEP if loosely else _IN_STEP)


def _is_positive(values: pd.Series) -> bool:
    return is_numeric_dtype(values) and values.min() > 0


def _as_term(column: pd.Series) -> tuple[np.ndarray, list[Any]] | None:
    """Its columns in a regression: the logarithm, or one for each of the levels that come with it."""
    if _is_positive(column):
        return np.log(column.to_numpy(dtype=float))[:, None], []
    codes, levels = pd.factorize(column, sort=True)
    return (codes[:, None] == np.arange(len(levels)), levels.tolist()) if len(levels) <= _MAX_LEVELS else None


def _power_law(values: pd.Series, terms: dict[str, tuple[np.ndarray, list[Any]]]) -> PowerRelation | None:
    target = np.log(values.to_numpy(dtype=float))
    columns = {name: matrix for name, (matrix, _) in terms.items()}
    levels = {name: found for name, (_, found) in terms.items() if found}

    def fit(names: list[str]) -> tuple[np.ndarray, float]:
        """The weights, and the share of the deviation left: infinite unless that is too small for chance."""
        matrix = np.column_stack([np.ones(len(target)), *(columns[name] for name in names)])
        weights, _, rank, _ = np.linalg.lstsq(matrix, target)
        if (spare := len(target) - rank) == 0:
            return weights, np.inf
        left = np.sqrt(((matrix @ weights - target) ** 2).sum() / spare) / target.std()
        return weights, left if left <= min(_UNEXPLAINED, np.exp(-_COINCIDENCE / spare)) else np.inf

    names = list(columns)
    if np.isinf(left := fit(names)[1]):
        return None
    for name in names[::-1]:
        fewer = [other for other in names if other != name]
        if fit(fewer)[1] <= 1.5 * left + 1e-6:
            names = fewer
    weights, left = fit(names)
    intercept, *parts = np.split(weights, np.cumsum([1, *(columns[name].shape[1] for name in names)])[:-1])
    by_name = dict(zip(names, parts, strict=True))
    return PowerRelation(
        intercept.item(),
        exponents={name: part.item() for name, part in by_name.items() if name not in levels},
        levels={name: levels[name] for name in names if name in levels},
        offsets={name: part.tolist() for name, part in by_name.items() if name in levels},
        tolerance=float(3 * left * target.std() + 1e-6),
    )


def _decides(keys: np.ndarray, values: np.ndarray) -> bool:
    """Whether each key has one value, in too many rows for chance. Both are numbered from 0."""
    count, levels = keys.max() + 1, values.max() + 1
    return (
        len(np.unique(keys * levels + values)) == count
        and (len(keys) - count) * np.log(levels) >= _COINCIDENCE
    )


def _lookup(values: pd.Series, other: pd.Series, is_exact: bool) -> Dependence | None:
    """A function of one other input: one value for each of its values, or rising or falling with it."""
    codes, keys = pd.factorize(other, sort=True)
    known = values.groupby(codes).first() if is_exact else values.groupby(codes).median()
    if not is_exact and not np.allclose(values, known.to_numpy()[codes], rtol=_SCATTER):
        return None
    return Dependence((str(other.name),), keys=tuple(keys.tolist()), values=tuple(known.tolist()))


def _interpolate(at: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    inside = np.interp(at, x, y)
    if min(x.min(), y.min(), at.min(initial=1)) <= 0:
        return inside
    overall_exponent = np.log(y[-1] / y[0]) / np.log(x[-1] / x[0])
    return inside * (at / at.clip(x[0], x[-1])) ** overall_exponent
