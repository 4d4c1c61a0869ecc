"""Find the inputs of a table that others determine, as an operation count follows the problem size."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

_UNEXPLAINED = 0.04  # of a follower's standard deviation, in logarithms
_RANK_CORRELATION = 0.98
_SCATTER = 0.2  # among a follower's values at one value of its leader
_SPARE_ROWS = 3  # beyond a rule's own parameters, or any table would obey it
_COINCIDENCE = 6  # nats: chance alone makes an input look determined once in e^6 tables
_MAX_LEVELS = 50


@dataclass(frozen=True)
class Follower:
    leaders: tuple[str, ...]
    values_at: Callable[[pd.DataFrame], np.ndarray]
    whole: bool = False  # a count, so a point at which it comes out as a fraction cannot exist


def find_followers(table: pd.DataFrame, keep_free: Collection[str] = ()) -> dict[str, Follower]:
    """The followers among inputs that all vary, in an order in which they can be computed."""
    # What is computed from other inputs tends to be a number, to have more values, and to stand later.
    candidates = [name for name in table if name not in keep_free]
    candidates = sorted(candidates, key=lambda name: (is_numeric_dtype(table[name]), table[name].nunique()))[
        ::-1
    ]
    followers: dict[str, Follower] = {}
    for rule in (_power_law, _lookup):
        for name in candidates:
            others = table.drop(columns=[name, *followers])
            if name not in followers and (follower := rule(table[name], others)):
                followers[name] = follower
    return dict(reversed(followers.items()))


def _is_positive(values: pd.Series) -> bool:
    return is_numeric_dtype(values) and values.min() > 0


def _power_law(values: pd.Series, others: pd.DataFrame) -> Follower | None:
    """A product of powers of other numbers, and of a factor for each value of a category."""
    if not _is_positive(values):
        return None
    target = np.log(values.to_numpy(dtype=float))
    levels = {name: others[name].unique() for name in others if not _is_positive(others[name])}

    def design(points: pd.DataFrame, leaders: list[str]) -> np.ndarray:
        columns = [np.ones(len(points))]
        for name in leaders:
            if name in levels:
                columns += [(points[name] == level).to_numpy(dtype=float) for level in levels[name][1:]]
            else:
                columns.append(np.log(points[name].to_numpy(dtype=float)))
        return np.column_stack(columns)

    def fit(leaders: list[str]) -> tuple[np.ndarray, float]:
        matrix = design(others, leaders)
        weights, _, rank, _ = np.linalg.lstsq(matrix, target)
        spare = len(target) - rank
        error = np.sqrt(((matrix @ weights - target) ** 2).sum() / spare) if spare >= _SPARE_ROWS else np.inf
        return weights, error / target.std()

    leaders = [name for name in others if len(levels.get(name, ())) <= _MAX_LEVELS]
    if (error := fit(leaders)[1]) > _UNEXPLAINED:
        return None
    for name in leaders[::-1]:
        fewer = [other for other in leaders if other != name]
        if fit(fewer)[1] <= min(1.5 * error + 1e-6, _UNEXPLAINED):
            leaders = fewer
    weights, error = fit(leaders)
    tolerance = 3 * error * target.std() + 1e-6
    whole = bool((values % 1 == 0).all())

    def values_at(points: pd.DataFrame) -> np.ndarray:
        result = np.exp(design(points, leaders) @ weights)
        return np.where(whole & np.isclose(np.rint(result), result, rtol=tolerance), np.rint(result), result)

    return Follower(tuple(leaders), values_at, whole)


def _lookup(values: pd.Series, others: pd.DataFrame) -> Follower | None:
    """A function of one other input: one value for each of its values, or rising or falling with it."""
    for name in others:
        leader = others[name]
        groups = values.groupby(leader, observed=True)
        repeats = len(values) - groups.ngroups
        determined = groups.nunique().max() == 1 and repeats * np.log(values.nunique()) >= _COINCIDENCE
        if is_numeric_dtype(values) and is_numeric_dtype(leader) and len(values) > _SPARE_ROWS:
            in_step = abs(leader.rank().corr(values.rank())) >= _RANK_CORRELATION
            if determined or (in_step and np.allclose(values, groups.transform("median"), rtol=_SCATTER)):
                return _interpolated(name, groups.median())
        elif determined:
            return _nearest(name, groups.first())
    return None


def _interpolated(leader: str, known: pd.Series) -> Follower:
    x, y = known.index.to_numpy(dtype=float), known.to_numpy(dtype=float)

    def values_at(points: pd.DataFrame) -> np.ndarray:
        at = points[leader].to_numpy(dtype=float)
        inside = np.interp(at, x, y)
        if min(x.min(), y.min(), at.min(initial=1)) <= 0:
            return inside
        overall_exponent = np.log(y[-1] / y[0]) / np.log(x[-1] / x[0])
        return inside * (at / at.clip(x[0], x[-1])) ** overall_exponent

    return Follower((leader,), values_at)


def _nearest(leader: str, known: pd.Series) -> Follower:
    method = "nearest" if is_numeric_dtype(known.index) else None
    return Follower((leader,), lambda points: known.reindex(points[leader], method=method).to_numpy())
