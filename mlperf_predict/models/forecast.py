"""What a model believes of some points: their joint distribution.

Each point has its own quantiles. A Gaussian copula joins the points, so that a total, a ratio or the chance
of meeting a deadline is one array expression on `draws`. A sum of parts is a forecast too.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri, stdtrit

from mlperf_predict.errors import UserError

DRAWS = 2000
LOG_LIMIT = 230.0  # times stay within 1e-100 and 1e100, so that even their squares are finite
MOST_JOINT_POINTS = 5000  # different ones, whose correlation matrix is factorised
MOST_DRAWN = 50_000_000
TAIL_FREEDOM = 4  # of Student's t: run times have heavier tails than a normal distribution

# Draws interpolate between these quantiles, among which are those that people ask for.
_UPPER = np.array([0.55, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.925, 0.95, 0.975, 0.99, 0.995, 0.999, 0.9999])
_KNOTS = np.concatenate([1 - _UPPER[::-1], [0.5], _UPPER])
_KNOT_SCORES = ndtri(_KNOTS)
_PARTS_CORRELATION = 0.5  # between the errors of two parts of one run
_WIDEST = 30.0  # in ln units, which keeps a sum of draws finite
_NUMBERS = 1_000_000  # worked on at a time, which bounds memory


@dataclass(frozen=True)
class _Correlation:
    """How the model's errors at two points are correlated. The rest of an error is the point's own."""

    shared: float  # by all points
    near: float  # by neighbours,
    length: float  # fading over this distance in ln units,
    label: float  # and by this many lengths for each label that differs


_AMONG, _BEYOND = _Correlation(0.02, 0.5, 1.5, 1.5), _Correlation(0.15, 0.7, 4.0, 0.7)  # the measurements


@dataclass(frozen=True)
class Places:
    """Where points lie; one row per point."""

    numbers: np.ndarray  # in ln units
    labels: np.ndarray  # codes
    is_beyond: np.ndarray


# What one model says of some points, given probabilities and the rows that pick among the points. Both arrays
# are (probabilities, rows): ln(quantile / median) of one run, and the share of its square that is noise.
Offsets = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class _Terms:
    """The terms of a sum that one model gives. Each array is (terms, points)."""

    marginals: Offsets
    places: Callable[[np.ndarray], Places]  # of some rows
    rows: np.ndarray
    medians: np.ndarray
    extra_error: np.ndarray  # the side of a 90% interval, in ln units, beyond what the model knows of

    def arranged(self, move: Callable[[np.ndarray], np.ndarray]) -> Self:
        return replace(
            self, rows=move(self.rows), medians=move(self.medians), extra_error=move(self.extra_error)
        )

    def offsets(self, probabilities: np.ndarray) -> list[np.ndarray]:
        """The two arrays of `Offsets`, each as (probabilities, terms, points)."""
        offsets, noise = self.marginals(probabilities, self.rows.ravel())
        found = widen(offsets.clip(-LOG_LIMIT, LOG_LIMIT), noise, probabilities, self.extra_error.ravel())
        return [each.reshape(len(probabilities), *self.rows.shape) for each in found]

    def knots(self) -> np.ndarray:
        return np.maximum.accumulate(self.offsets(_KNOTS)[0].clip(-_WIDEST, _WIDEST))


@dataclass(frozen=True)
class Forecast:
    """The target of one run at each of some points."""

    _terms: tuple[_Terms, ...]

    __array_ufunc__ = None  # so that NumPy leaves `array * forecast` to this class

    @classmethod
    def of(cls, medians: np.ndarray, marginals: Offsets, places: Callable[[np.ndarray], Places]) -> Self:
        rows = np.arange(len(medians))[None]
        return cls((_Terms(marginals, places, rows, medians[None], np.zeros(rows.shape)),))

    def __len__(self) -> int:
        return self._terms[0].rows.shape[1]

    def __getitem__(self, points: Any) -> Self:
        """At some of the points: a slice, a mask or a list of positions."""
        return type(self)(tuple(terms.arranged(lambda values: values[:, points]) for terms in self._terms))

    def __add__(self, other: Self) -> Self:
        """Of two parts of the same runs, such as computation and communication."""
        return type(self)(self._terms + other._terms)

    def __mul__(self, factor: ArrayLike) -> Self:
        """By a number from 0 upward, or by one for each point."""
        return type(self)(tuple(replace(t, medians=t.medians * np.asarray(factor)) for t in self._terms))

    __rmul__ = __mul__

    def summed(self, count: int) -> Self:
        """With each `count` points in a row taken for the regions of one run, and added up."""

        def stack(values: np.ndarray) -> np.ndarray:
            return values.reshape(len(values), -1, count).transpose(0, 2, 1).reshape(len(values) * count, -1)

        return type(self)(tuple(terms.arranged(stack) for terms in self._terms))

    def widened(self, side: ArrayLike) -> Self:
        """With a further independent error, whose 90% interval reaches `side` ln units each way."""
        return type(self)(tuple(replace(t, extra_error=np.hypot(t.extra_error, side)) for t in self._terms))

    @cached_property
    def predicted(self) -> np.ndarray:
        """The median. For a sum it is the sum of the parts' medians, so that a table of parts adds up."""
        return np.sum([terms.medians.sum(axis=0) for terms in self._terms], axis=0)

    def quantile(self, probability: float) -> np.ndarray:
        """What a run stays under with that probability."""
        return self.quantiles([probability])[0]

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        if not isinstance(level, Real) or not 0 < float(level) < 1:
            raise UserError(f"level is {level!r}, but must lie between 0 and 1. For 90%, give 0.9.")
        low, high = self.quantiles([(1 - level) / 2, (1 + level) / 2])
        return np.minimum(low, self.predicted), np.maximum(high, self.predicted)

    def quantiles(self, probabilities: Sequence[float] | np.ndarray) -> np.ndarray:
        """(probabilities, points). A point's do not depend on which other points were asked about."""
        wanted, found = np.asarray(probabilities, dtype=float), np.empty((len(probabilities), len(self)))
        step = max(_NUMBERS // (16 if self._count == 1 else max(DRAWS, self._count * 4)), 1)
        for start in range(0, len(self), step):
            found[:, start : start + step] = self[start : start + step]._quantiles(wanted)
        return found

    def chance_below(self, limit: ArrayLike) -> np.ndarray:
        """The probability that a run stays within the limit, at each point."""
        with np.errstate(divide="ignore", invalid="ignore"):
            gaps = np.log(limit) - np.log(np.maximum.accumulate(self.quantiles(_KNOTS)))
            place, points = (gaps >= 0).sum(axis=0).clip(1, len(_KNOTS) - 1) - 1, np.arange(len(self))
            before, after = gaps[place, points], gaps[place + 1, points]
            share = np.nan_to_num(before / (before - after), nan=1).clip(0, 1)
        return ndtr(np.interp(place + share, np.arange(len(_KNOTS)), _KNOT_SCORES))

    def draws(self, count: int = DRAWS, seed: Any = 0, runs: ArrayLike = 1) -> np.ndarray:
        """(count, points): joint draws of the mean of `runs` runs at each point.

        Noise averages out over runs, while the model's error does not. With `runs=inf` only that is left.
        """
        return sum(self._drawn_terms(count, seed, runs))  # type: ignore[return-value]

    def term_draws(self, count: int = DRAWS, seed: Any = 0) -> np.ndarray:
        """(terms, count, points): the draws of each part of a sum, in the order of adding."""
        return np.array(list(self._drawn_terms(count, seed, 1)))

    @property
    def _count(self) -> int:
        return sum(len(terms.rows) for terms in self._terms)

    def _quantiles(self, probabilities: np.ndarray) -> np.ndarray:
        if self._count == 1:
            with np.errstate(over="ignore"):
                return self.predicted * np.exp(self._terms[0].offsets(probabilities)[0][:, 0])
        # Evenly spaced normal scores, the same at every point, need far fewer draws than random ones.
        scores, rng = ndtri((np.arange(DRAWS) + 0.5) / DRAWS), np.random.default_rng(0)
        totals = np.zeros((len(self), DRAWS), dtype=np.float32)
        whole = np.where(self.predicted > 0, self.predicted, 1)
        for terms in self._terms:
            for knots, medians in zip(terms.knots().transpose(1, 2, 0), terms.medians, strict=True):
                drawn = knots.astype(np.float32) @ _weights(_mixed(scores, rng.permutation(scores)))
                totals += np.exp(drawn, out=drawn) * (medians / whole).astype(np.float32)[:, None]
        totals.sort(axis=1)
        return totals[:, (probabilities * DRAWS).round(6).astype(int).clip(0, DRAWS - 1)].T * whole

    def _drawn_terms(self, count: int, seed: Any, runs: ArrayLike) -> Iterator[np.ndarray]:
        if not isinstance(count, Integral) or not 0 < int(count) * max(len(self), 1) <= MOST_DRAWN:
            raise UserError(
                f"draws is {count!r}. Give a whole number from 1, such that draws x points stays within "
                f"{MOST_DRAWN:,}."
            )
        rng, runs = np.random.default_rng(seed), np.maximum(np.asarray(runs, dtype=float), 1)
        common = rng.standard_normal((2, count, len(self)))
        for terms in self._terms:
            places = terms.places(terms.rows[0])  # on new hardware, they are those of the nearest known
            is_beyond = places.is_beyond | terms.extra_error.any(axis=0)
            root, place = _correlation_root(replace(places, is_beyond=is_beyond))
            noise = terms.offsets(np.array([0.05, 0.95]))[1].clip(max=1).mean(axis=0)
            for knots, medians, share in zip(terms.knots().swapaxes(0, 1), terms.medians, noise, strict=True):
                error, own = common if self._count == 1 else _mixed(common, rng.standard_normal(common.shape))
                scores = np.sqrt(1 - share) * (error[:, : len(root)] @ root.T)[:, place]
                offsets = _interpolate(knots, scores + np.sqrt(share / runs) * own)
                yield medians * np.exp(offsets) * _mean_over_median(knots, share) ** (1 - 1 / runs)


def tail_factor(probabilities: ArrayLike, freedom: int = TAIL_FREEDOM) -> np.ndarray:
    """Student's quantiles, in sides of a 90% interval."""
    return stdtrit(freedom, probabilities) / stdtrit(freedom, 0.95)


def widen(
    offsets: np.ndarray, noise: np.ndarray, probabilities: np.ndarray, side: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The arrays of `Offsets` with a further error, which is no noise and so never averages out."""
    if not side.any():
        return offsets, noise
    more = np.outer(tail_factor(probabilities), side)
    wide = np.hypot(more, offsets)
    return np.sign(more + offsets) * wide, noise.clip(max=1) * (offsets / np.maximum(wide, 1e-300)) ** 2


def _mixed(common: np.ndarray, own: np.ndarray) -> np.ndarray:
    return np.sqrt(_PARTS_CORRELATION) * common + np.sqrt(1 - _PARTS_CORRELATION) * own


def _between_knots(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    position = np.interp(scores, _KNOT_SCORES, np.arange(len(_KNOTS)))
    below = position.astype(int).clip(max=len(_KNOTS) - 2)
    return below, position - below


def _weights(scores: np.ndarray) -> np.ndarray:
    """(knots, scores): the matrix that interpolates at these normal scores."""
    (below, share), columns = _between_knots(scores), np.arange(len(scores))
    weights = np.zeros((len(_KNOTS), len(scores)), dtype=np.float32)
    weights[below, columns], weights[below + 1, columns] = 1 - share, share
    return weights


def _interpolate(knots: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """From (knots, points), at (draws, points) normal scores."""
    below, share = _between_knots(scores)
    return (1 - share) * np.take_along_axis(knots, below, 0) + share * np.take_along_axis(knots, below + 1, 0)


def _mean_over_median(knots: np.ndarray, noise_share: np.ndarray) -> np.ndarray:
    """Of the noise. Many runs together follow the mean time, which the slow ones raise."""
    scores = ndtri((np.arange(100) + 0.5) / 100)[:, None] * np.sqrt(noise_share)
    return np.exp(_interpolate(knots, scores)).mean(axis=0)


def _correlation_root(places: Places) -> tuple[np.ndarray, np.ndarray]:
    """The Cholesky factor for the different points, and which of them each point is."""
    _, first, place = np.unique(
        np.column_stack([places.numbers, places.labels, places.is_beyond]), True, True, axis=0
    )
    if len(first) > MOST_JOINT_POINTS:
        raise UserError(
            f"Joint draws take up to {MOST_JOINT_POINTS:,} different points, not {len(first):,}. Give fewer."
        )
    distance, others = np.zeros((2, len(first), len(first)))
    for column in places.numbers[first].T:
        distance += np.abs(column[:, None] - column)
    for column in places.labels[first].T:
        others += column[:, None] != column
    is_beyond, correlation = places.is_beyond[first], np.zeros_like(distance)
    for rule, members in (_AMONG, ~is_beyond), (_BEYOND, is_beyond):
        near = rule.near * np.exp(-distance / rule.length - rule.label * others)
        correlation += np.outer(members, members) * near
    shared = np.sqrt(np.where(is_beyond, _BEYOND.shared, _AMONG.shared))
    correlation += np.outer(shared, shared)
    np.fill_diagonal(correlation, 1)
    return np.linalg.cholesky(correlation), place
