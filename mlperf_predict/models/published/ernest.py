"""method=ernest: time = a + b / p + c ln p + d p, with no coefficient negative, fitted on relative error.

The formula is that of Venkataraman et al., "Ernest" (NSDI 2016), whose parallel term grows with the size
of the data. Here the size is w, a power law of all other numeric inputs, and each term may come with and
without it. Each combination of labels has its own curve; one with few runs scales the curve of them all.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.models.features import Distance, Features
from mlperf_predict.models.method import Coefficient, Estimate, Method, Training
from mlperf_predict.models.published.baselines import FLOOR

_TERMS = ("serial", "parallel (1/p)", "tree (ln p)", "linear (p)")
_COUNT_ROLES = (["processors"], ["nodes", "ppn"], ["threads"])  # p is the product of the first that vary
_FEWEST_COUNTS = 3  # for a curve of its own
_STEEPER = (0.5, 4)  # w's exponents over those of one power law, which the terms without w flatten


@dataclass(frozen=True)
class Ernest(Method):
    counts: list[str]
    others: Features
    exponents: np.ndarray  # of w, in the normalised numbers
    label_factors: np.ndarray  # as logarithms
    groups: np.ndarray  # (curves, categories): the labels' codes
    weights: np.ndarray  # (curves + 1, terms); the last curve is that of all rows
    floor: float
    distance: Distance

    @classmethod
    def fit(cls, training: Training) -> Self:
        from scipy.optimize import minimize_scalar  # slow to import, and only training needs it

        inputs, times, counts = training.inputs, training.times, _count_columns(training)
        others = Features.fit(inputs.drop(columns=counts), log=True)
        p = _count(inputs, counts)
        matrix = np.column_stack([np.log(p), others.transform(inputs)])
        plane = np.linalg.lstsq(matrix - matrix.mean(axis=0), np.log(times), rcond=1e-10)[0]
        exponents, label_factors = np.split(plane[1:], [len(others.numbers)])
        groups, group = np.unique(others.encode(inputs).labels, axis=0, return_inverse=True)
        is_long = pd.Series(p).groupby(group).nunique().to_numpy() >= _FEWEST_COUNTS
        own = np.flatnonzero(is_long & (len(groups) > 1))
        floor, distance = FLOOR * times.min(), Distance.fit(inputs)
        start = cls(counts, others, exponents, label_factors, groups[own], np.empty(0), floor, distance)

        def solve(steeper: float) -> tuple[float, Self]:
            model = replace(start, exponents=steeper * exponents)
            relative = model._terms(inputs) / times[:, None]
            weights = np.array([*(_non_negative(relative[group == g]) for g in own), _non_negative(relative)])
            errors = (relative * weights[model._curves(inputs)]).sum(axis=1) - 1
            return errors @ errors, replace(model, weights=weights)

        if not others.numbers:
            return solve(1)[1]
        return solve(minimize_scalar(lambda steeper: solve(steeper)[0], bounds=_STEEPER).x)[1]

    def estimate(self, points: pd.DataFrame) -> Estimate:
        time = (self._terms(points) * self.weights[self._curves(points)]).sum(axis=1)
        return Estimate(np.log(np.maximum(time, self.floor)), self.distance.spread(points))

    def coefficients(self) -> list[Coefficient]:
        """w is 1 where each of its inputs has its largest measured value."""
        exponents = zip(self.others.numbers, (self.exponents / self.others.span).tolist(), strict=True)
        found = [Coefficient(f"w: {name}", exponent, "exponent") for name, exponent in exponents]
        terms = [*_TERMS, *(f"{term} x w" for term in _TERMS if self.others.numbers)]
        labels = [f"{name} = {label}" for name, known in self.others.categories.items() for label in known]
        sizes = self.others.label_counts
        for places, weights in zip(self.groups + np.cumsum([0, *sizes])[:-1], self.weights, strict=False):
            prefix = ", ".join(labels[place] for place in places)
            factor = np.exp(self.label_factors[places].sum())
            found += [
                Coefficient(f"{prefix}: {t}", factor * w, "s") for t, w in zip(terms, weights, strict=True)
            ]
        if len(self.groups) < np.prod(sizes):
            found += [Coefficient(t, w, "s") for t, w in zip(terms, self.weights[-1], strict=True)]
            factors = zip(labels, np.exp(self.label_factors), strict=True)
            found += [Coefficient(label, factor, "factor") for label, factor in factors]
        return found

    def _terms(self, points: pd.DataFrame) -> np.ndarray:
        p = _count(points, self.counts)
        terms = np.column_stack([np.ones_like(p), 1 / p, np.log(p), p])
        numbers, labels = np.hsplit(self.others.transform(points), [len(self.exponents)])
        if self.others.numbers:
            terms = np.hstack([terms, terms * np.exp((numbers - 1) @ self.exponents)[:, None]])
        return terms * np.exp(labels @ self.label_factors)[:, None]

    def _curves(self, points: pd.DataFrame) -> np.ndarray:
        """Each point's row of `weights`."""
        if not len(self.groups):
            return np.full(len(points), -1)
        asked = pd.MultiIndex.from_arrays(self.others.encode(points).labels.T)
        return pd.MultiIndex.from_arrays(self.groups.T).get_indexer(asked)


def _count_columns(training: Training) -> list[str]:
    numbers = [name for name, column in training.inputs.select_dtypes("number").items() if column.min() > 0]
    for roles in _COUNT_ROLES:
        if columns := [training.roles[role] for role in roles if training.roles.get(role) in numbers]:
            return columns
    raise UserError(
        "Ernest's formula needs a count of processors or nodes that varies, and no input is known as one. "
        f"Set the role processors to its column (the positive inputs: {', '.join(numbers) or 'none'}), "
        "or use method=ensemble."
    )


def _count(points: pd.DataFrame, columns: list[str]) -> np.ndarray:
    return points[columns].to_numpy(dtype=float).prod(axis=1).clip(min=1e-9)


def _non_negative(relative_terms: np.ndarray) -> np.ndarray:
    """The weights that bring each row's sum closest to 1."""
    from scipy.optimize import nnls

    sizes = np.linalg.norm(relative_terms, axis=0).clip(min=1e-300)
    return nnls(relative_terms / sizes, np.ones(len(relative_terms)), maxiter=1000)[0] / sizes
