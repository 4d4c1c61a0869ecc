"""The short law of a whole table: from one product of powers, take the best change until none is better."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mlperf_predict.models.laws.engine import ABSENT, LEVEL_SCALE, Batch, Hypotheses, as_law, features
from mlperf_predict.models.laws.law import Factor, Law

MOST_TERMS = 4
_MOST_NUMBERS = 8
_MOST_CASES = 40
_MOST_ROWS = 300
_MOST_STEPS = 8
_LOG_OF_ZERO = -100.0
_EVIDENCE_ROWS = 60  # no real table follows a law exactly, so enough rows would pay for any term
_OUTLIER = 3.0  # times the median error
_TERM_PRICE, _LOG_PRICE = 2.0, 1.5  # as minus ln of a prior probability
# See `Batch.rounded`. Odd powers are rarer than logarithms, which they imitate well but outgrow.
_ROUND = {0: 3.0, 1: 0.6, 1 / 2: 0.15, 1 / 3: 0.04, 1 / 4: 0.02}
# Prior deviations in ln(time). Terms may differ by orders of magnitude.
_TERM_SCALE, _POWER_SCALE, _LABEL_SCALE, _TERM_LABEL_SCALE = 6.0, 1.0, 3.0, 2.0


def fit_law(inputs: pd.DataFrame, values: ArrayLike, noise: float = 0.002) -> Law:
    """The best short law for these configurations, however well or badly it fits.

    `noise` is the relative error that even the true law would leave.
    """
    rows = np.random.default_rng(0).permutation(len(inputs))
    inputs, logs = inputs.iloc[rows].reset_index(drop=True), np.log(np.asarray(values, dtype=float))[rows]
    numbers, categories = _chosen_inputs(inputs, logs)
    one_hot = [pd.get_dummies(inputs[name], dtype=float) for name in categories]
    labels = np.hstack([np.empty((len(inputs), 0)), *one_hot])
    x = np.log([number(inputs[number.input]) for number in numbers]).reshape(-1, len(inputs)).T
    top, usual, searched = x.max(axis=0), labels.mean(axis=0), inputs[:_MOST_ROWS]
    points = features(x, labels, top)
    points[:, 1 + len(top) : 1 + 2 * len(top)][x == 0] = _LOG_OF_ZERO  # as in the written law, log2(1) = 0
    points, logs = points[None, :_MOST_ROWS], logs[None, :_MOST_ROWS]
    batch = Batch(points, logs, np.ones(logs.shape), np.array([noise]), min(1, _EVIDENCE_ROWS / logs.size))
    found = _search(batch, can_log=x.min(axis=0) >= 0)  # below 1 a logarithm is negative

    def with_cases(kept: list[str]) -> Law:
        """The other categories stand at their average."""
        is_kept = np.repeat(np.isin(categories, kept), [len(each.columns) for each in one_hot])
        first_rows = inputs[kept].drop_duplicates().sort_values(kept) if kept else inputs[:0]
        own = np.where(is_kept, labels, usual)
        cases = {
            tuple(case): as_law(found.weights, own[row], top, numbers).coefficients
            for row, *case in first_rows.itertuples()
        }
        return replace(as_law(found.weights, usual, top, numbers), categories=tuple(kept), cases=cases)

    law = with_cases(categories)
    for name in categories:  # one whose labels differ by less than the scatter is left out
        fewer = with_cases([other for other in law.categories if other != name])
        if np.log(fewer.predict(searched) / law.predict(searched)).var() < found.variances[0] / 2:
            law = fewer
    return law


def _search(batch: Batch, can_log: np.ndarray) -> Hypotheses:
    points, start = batch.points[0], np.zeros((1 + MOST_TERMS, batch.points.shape[-1]))
    start[0, 0], start[2:, 0] = batch.log_time.mean(), ABSENT
    laws = _ranked([start], batch, len(can_log))
    for _ in range(_MOST_STEPS):
        # Far-off rows count less, so that one wrong measurement cannot bend the law.
        errors = np.abs(laws[0].linearised(points, laws.free())[0] - batch.log_time)
        limit = _OUTLIER * np.median(errors) + 1e-3
        batch = replace(batch, weight=(limit / np.maximum(errors, limit)) ** 2)
        # A further term may only pay after a second change, so the best longer law is followed too.
        terms = (laws.weights[..., 0] > ABSENT).sum(axis=1)
        followed = laws[[0, *np.flatnonzero(terms > terms[0])[:1]]]
        starts = [each for law in followed.weights for each in _neighbours(law, points, can_log)]
        laws = _ranked(starts, batch, len(can_log))
        if np.array_equal(laws.mean[0], followed.mean[0]):
            break
    return laws[0]


def _ranked(starts: list[np.ndarray], batch: Batch, numbers: int) -> Hypotheses:
    """The best first. Each start keeps its terms and their logarithms, and its other weights are fitted."""
    weights = np.array(starts)
    widths = [1, numbers, numbers, weights.shape[-1] - 1 - 2 * numbers]
    of_term = np.repeat([_TERM_SCALE, _POWER_SCALE, 0, _TERM_LABEL_SCALE], widths)
    scale = (weights[..., :1] > ABSENT) * of_term
    scale[:, 0] = np.repeat([LEVEL_SCALE, 0, 0, _LABEL_SCALE], widths)
    mean = np.where(scale > 0, 0, weights)
    mean[:, 0, 0] = batch.log_time.mean()
    logs = weights[..., 1 + numbers : 1 + 2 * numbers].sum(axis=(1, 2))
    price = _TERM_PRICE * (weights[..., 0] > ABSENT).sum(axis=1) + _LOG_PRICE * logs
    group = kernel = np.zeros(len(starts), dtype=int)
    free = batch.fit(Hypotheses.unfitted(weights, mean, scale, group, kernel, -price), rounds=3)
    return batch.fit(batch.rounded(free, numbers, _ROUND), rounds=2).best(len(starts))


def _neighbours(law: np.ndarray, points: np.ndarray, can_log: np.ndarray) -> Iterator[np.ndarray]:
    """The law itself, with one term more or less, and with another power of one logarithm."""

    def changed(place: Any, values: ArrayLike) -> np.ndarray:
        weights = law.copy()
        weights[place] = values
        return weights

    unit, terms = np.eye(law.shape[1]), [row for row in range(1, len(law)) if law[row, 0] > ABSENT]
    powers, logs = unit[1 : 1 + len(can_log)], 1 + len(can_log) + np.flatnonzero(can_log)
    yield law
    yield from (changed(term, ABSENT * unit[0]) for term in terms if len(terms) > 1)
    for place, power in product(product(terms, logs), (0, 1, 2)):
        if power != law[place]:
            yield changed(place, power)

    # A new term starts as large as it can be while it stays below the sum of the others.
    total = np.logaddexp.reduce(law[1:] @ points.T)
    shapes = [0 * unit[0], *powers, *-powers, *unit[logs]]
    for term, shape in product(np.flatnonzero(law[:, 0] == ABSENT)[:1], shapes):
        yield changed(term, shape + unit[0] * ((total - points @ shape).min() - 0.5))


def _chosen_inputs(inputs: pd.DataFrame, logs: np.ndarray) -> tuple[list[Factor], list[str]]:
    """The most telling numbers and categories that a law can afford. A switch of 0 and 1 is a category."""
    names = [name for name in inputs if inputs[name].nunique() > 1]
    numbers = [name for name in inputs[names].select_dtypes("number") if not inputs[name].isin([0, 1]).all()]
    if len(numbers) > _MOST_NUMBERS or len(names) > len(numbers) + 1:
        from sklearn.ensemble import ExtraTreesRegressor  # slow to import, and most tables do without

        ranks = np.column_stack([pd.factorize(inputs[name].head(1000), sort=True)[0] for name in names])
        forest = ExtraTreesRegressor(20, min_samples_leaf=2, random_state=0).fit(ranks, logs[:1000])
        names = [names[column] for column in np.argsort(-forest.feature_importances_)]
    factors: list[Factor] = []
    categories: list[str] = []
    for name in names:
        if name in numbers:
            least = inputs[name].min()
            factors.append(Factor(name, shift=0 if least > 0 else float(np.ceil(1 - least))))
        elif inputs.groupby([*categories, name], observed=True).ngroups <= min(_MOST_CASES, len(inputs) / 2):
            categories.append(name)
    return factors[:_MOST_NUMBERS], categories
