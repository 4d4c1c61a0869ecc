"""Fit many short laws at once, round their exponents, and weigh each by its evidence.

A point is a row of features f = (1, ln x, ln log2 x, labels), and a law is a matrix of weights:

    ln t = w_0 . f + ln sum_k exp(w_k . f)

So w_0 is a factor on the whole law, and each further row is a term. Each weight has a normal prior. A scale
of zero fixes the weight, which is how a law gets its form.

The residuals are noise plus a Gaussian process, the discrepancy. Rotating them to its kernel's eigenvectors
makes their covariance diagonal, whatever the sizes of the two. Weights and sizes are fitted in turn.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from mlperf_predict.models.laws.law import Factor, Law, Term

ABSENT = -300.0  # ln of the size of a term that a law does not have
LEVEL_SCALE = 10.0  # of the factor on the whole law: next to no prior

_SMALLEST_LOG = 0.01  # stands in for log2(x) where that is not positive
_STEPS = 10  # of the weights in one round
_SETTLED = 1e-3  # as a share of the cost: a step that promises less is the last
_FIRST_VARIANCES = (0.05**2, 0.1**2)  # of the noise and of the discrepancy, as are the next two
_PRIOR_FREEDOM = np.array([1.5, 1.0])  # how many observations the prior on each variance counts as
_DISCREPANCY = 0.05  # its usual size, in ln(time)
_LARGEST_EXPONENT = 6


def features(inputs: np.ndarray, labels: np.ndarray, top: np.ndarray) -> np.ndarray:
    """From ln x and one-hot labels. The logarithms start from `top`, the largest measured ln x."""
    logs = _log_log(inputs) - _log_log(top)
    return np.concatenate([np.ones((*inputs.shape[:-1], 1)), inputs - top, logs, labels], axis=-1)


def _log_log(inputs: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(inputs / np.log(2), _SMALLEST_LOG))


def as_law(weights: np.ndarray, labels: np.ndarray, top: np.ndarray, numbers: Sequence[Factor]) -> Law:
    """One law with round exponents, for a point with these labels."""
    at_one = np.concatenate([[1], -top, -_log_log(top), labels])  # the features where x and log2(x) are 1
    terms: dict[Term, float] = {}
    for row in weights[1:][weights[1:, 0] > ABSENT / 2]:
        factors = (
            replace(number, power=round(power * 12) / 12, logs=round(logs))
            for number, power, logs in zip(numbers, row[1:], row[1 + len(top) :], strict=False)
        )
        term = tuple(sorted(factor for factor in factors if factor.power or factor.logs))
        terms[term] = terms.get(term, 0.0) + float(np.exp((weights[0] + row) @ at_one))
    return Law(tuple(sorted(terms)), tuple(terms[term] for term in sorted(terms)))


@dataclass(frozen=True)
class Hypotheses:
    """Laws, each for one group of measurements and with one kernel for its discrepancy."""

    weights: np.ndarray  # like the next two: hypotheses by rows by features
    mean: np.ndarray  # of the prior
    scale: np.ndarray
    group: np.ndarray
    kernel: np.ndarray
    log_prior: np.ndarray
    log_evidence: np.ndarray
    variances: np.ndarray  # of the noise and of the discrepancy

    @classmethod
    def unfitted(cls, start: np.ndarray, *prior: np.ndarray) -> Self:
        """`prior` has the fields from `mean` to `log_prior`."""
        evidence, variances = np.zeros(len(start)), np.tile(_FIRST_VARIANCES, (len(start), 1))
        return cls(*[start.copy(), *prior, evidence, variances])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """In the order of the groups."""
        whole = cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])})
        return whole[np.argsort(whole.group, kind="stable")]

    def __getitem__(self, index: Any) -> Self:
        return type(self)(**{name: array[index] for name, array in vars(self).items()})

    @property
    def log_posterior(self) -> np.ndarray:
        return self.log_prior + self.log_evidence

    def best(self, count: int) -> Self:
        """Each group's most probable, the best first. All groups have equally many."""
        order = np.lexsort([-self.log_posterior, self.group])
        return self[order.reshape(self.group.max() + 1, -1)[:, :count].ravel()]

    def free(self) -> np.ndarray:
        """Marks the weights that any of the laws fits: rows by features."""
        return self.scale.reshape(-1, *self.scale.shape[-2:]).max(axis=0) > 0

    def scores(self, free: np.ndarray) -> np.ndarray:
        """How many prior deviations those weights lie from their means."""
        return (self.weights - self.mean)[..., free] / np.maximum(self.scale[..., free], 1e-300)

    def linearised(self, points: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """ln t at these features, and its slope in each score: scores by points."""
        shares = self.weights @ points.mT
        whole, terms = shares[..., :1, :], shares[..., 1:, :]
        largest = terms.max(axis=-2, keepdims=True)
        np.exp(np.maximum(terms - largest, -100), out=terms)  # subnormal numbers are slow
        total = terms.sum(axis=-2, keepdims=True)
        log_time = whole + largest + np.log(total)
        whole[:], terms[:] = 1, terms / total
        row, feature = np.nonzero(free)
        slopes = shares[..., row, :] * points.mT[..., feature, :] * self.scale[..., free, None]
        return log_time[..., 0, :], slopes


@dataclass(frozen=True)
class Batch:
    """Groups of equally many configurations. The first axis of each array goes over the groups."""

    points: np.ndarray  # their features
    log_time: np.ndarray
    weight: np.ndarray  # of each configuration, about 1
    noise: np.ndarray  # the deviation to expect of one with weight 1
    tempering: float  # the power of the evidence: no law is true, so none should win outright
    kernels: np.ndarray | None = None  # groups by kernels by points by points; None for no discrepancy

    def fit(self, laws: Hypotheses, rounds: int) -> Hypotheses:
        free = laws.free()
        for _ in range(rounds):
            laws = self._weigh(self._descend(laws, free), free)
        return laws

    def rounded(self, laws: Hypotheses, inputs: int, widths: dict[float, float]) -> Hypotheses:
        """Each law with its likeliest round exponents fixed, to be fitted again. See `_round_values`.

        The clearest exponent is fixed first, and the other weights follow as their posterior says.
        """
        free, (values, log_width) = laws.free(), _round_values(widths)
        weights, mean, scale = (each[:, free] for each in (laws.weights, laws.mean, laws.scale))
        hessian = _hessian(self._rotated(laws, free)[1], self._variance(laws))
        # The covariance is root @ root.T. Updated in that form, it stays positive even for exact data.
        root = np.linalg.inv(np.linalg.cholesky(hessian * self.tempering)).mT * scale[..., None]
        is_exponent = np.isin(np.nonzero(free)[1], 1 + np.arange(inputs))
        waiting, laws = (scale > 0) & is_exponent, deepcopy(laws)
        while len(rows := np.flatnonzero(waiting.any(axis=1))):
            # The log odds of each round value: laws by weights by values.
            variances = np.maximum(np.einsum("hpq,hpq->hp", root, root), 1e-18)
            odds = log_width - (values - weights[rows, :, None]) ** 2 / (2 * variances[rows, :, None])
            rivals = np.exp(odds - odds.max(axis=2, keepdims=True)).sum(axis=2)
            column = np.argmin(np.where(waiting[rows], rivals, np.inf), axis=1)
            chosen, best = (rows, column), odds[np.arange(len(rows)), column].argmax(axis=1)
            # The prior probability of the value is the prior's density times the value's width.
            score = (values[best] - mean[chosen]) / scale[chosen]
            log_density = -(score**2 + np.log(2 * np.pi * scale[chosen] ** 2)) / 2
            laws.log_prior[rows] += np.minimum(log_width[best] + log_density, 0)
            # Condition the normal posterior on it.
            gain = np.einsum("hpq,hq->hp", root[rows], root[chosen]) / variances[chosen][:, None]
            weights[rows] += gain * (values[best] - weights[chosen])[:, None]
            root[rows] -= gain[:, :, None] * root[chosen][:, None]
            mean[chosen], scale[chosen], waiting[chosen] = values[best], 0, False
        laws.weights[:, free] = np.where(scale > 0, weights, mean)
        laws.mean[:, free], laws.scale[:, free] = mean, scale
        return laws

    def _descend(self, laws: Hypotheses, free: np.ndarray) -> Hypotheses:
        """Levenberg-Marquardt steps. A few weights need no torch, whose import takes longer than they do."""
        laws, count, size = deepcopy(laws), len(laws.group), free.sum()
        cost, damping = np.full(count, np.inf), np.full(count, 1e-2)
        hessian, gradient = np.zeros((count, size, size)), np.zeros((count, size))
        active, trial = np.arange(count), laws
        for _ in range(_STEPS):
            residuals, slopes = self._rotated(trial, free)
            variance, scores = self._variance(trial), trial.scores(free)
            new_cost = (residuals**2 / variance).sum(axis=1) + (scores**2).sum(axis=1)
            better = new_cost < cost[active]
            moved = active[better]
            laws.weights[moved], cost[moved] = trial.weights[better], new_cost[better]
            hessian[moved] = _hessian(slopes[better], variance[better])
            gradient[moved] = (np.einsum("hpn,hn->hp", slopes, residuals / variance) + scores)[better]
            raised = np.maximum(damping[active] * 10, 0.01 / variance.mean(axis=1))
            damping[active] = np.where(better, damping[active] / 3, raised)

            scale = laws.scale[active][:, free]
            damped = hessian[active] + np.eye(size) * (damping[active, None] * scale**2)[:, None]
            step = np.linalg.solve(damped, gradient[active, :, None])[..., 0]
            goes_on = (step * gradient[active]).sum(axis=1) > _SETTLED * cost[active]
            if not len(active := active[goes_on]):
                break
            trial = laws[active]
            trial.weights[:, free] -= (step * scale)[goes_on]
        return laws

    def _weigh(self, laws: Hypotheses, free: np.ndarray) -> Hypotheses:
        """The variances of greatest evidence (MacKay's fixed point), and that evidence (Laplace's)."""
        (residuals, slopes), variance = self._rotated(laws, free), self._variance(laws)
        expected = np.column_stack([self.noise[laws.group], np.full(len(residuals), _DISCREPANCY)])
        prior_squares = _PRIOR_FREEDOM * expected**2  # each variance has an inverse chi-squared prior
        leverage = (np.linalg.solve(_hessian(slopes, variance), slopes) * slopes).sum(axis=1) / variance
        for _ in range(4):
            of_noise = laws.variances[:, :1] / variance
            shares = np.stack([of_noise, 1 - of_noise], axis=1)
            freedom = _PRIOR_FREEDOM + np.maximum(np.einsum("hvn,hn->hv", shares, 1 - leverage), 0)
            squares = laws.variances * np.einsum("hvn,hn->hv", shares, residuals**2 / variance)
            laws = replace(laws, variances=(squares + prior_squares) / freedom)
            variance = self._variance(laws)

        misfit = (residuals**2 / variance + np.log(variance)).sum(axis=1)
        occam = (laws.scores(free) ** 2).sum(axis=1) + np.linalg.slogdet(_hessian(slopes, variance))[1]
        ratio = prior_squares / (2 * laws.variances)
        of_variances = (_PRIOR_FREEDOM / 2 * np.log(ratio) - ratio - np.log(freedom) / 2).sum(axis=1)
        return replace(laws, log_evidence=self.tempering * (of_variances - (misfit + occam) / 2))

    def _rotated(self, laws: Hypotheses, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The residuals and their slopes, weighted and made independent."""
        log_time, slopes = laws.linearised(self.points[laws.group], free)
        rows = np.concatenate([(log_time - self.log_time[laws.group])[:, None], slopes], axis=1)
        rows *= np.sqrt(self.weight)[laws.group, None]
        if self.kernels is not None:
            rows = rows @ self._spectrum.eigenvectors[laws.group, laws.kernel]
        return rows[:, 0], rows[:, 1:]

    def _variance(self, laws: Hypotheses) -> np.ndarray:
        """Of each rotated residual."""
        if self.kernels is None:
            return laws.variances[:, :1] * np.ones(self.weight.shape[1])
        eigenvalues = self._spectrum.eigenvalues[laws.group, laws.kernel].clip(min=0)
        return laws.variances[:, :1] + laws.variances[:, 1:] * eigenvalues

    @cached_property
    def _spectrum(self) -> Any:
        root = np.sqrt(self.weight)[:, None]
        return np.linalg.eigh(root[..., None] * self.kernels * root[..., None, :])


def _hessian(slopes: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """In the scores, whose prior adds the identity."""
    return (slopes / variance[:, None]) @ slopes.mT + np.eye(slopes.shape[1])


def _round_values(widths: dict[float, float]) -> tuple[np.ndarray, np.ndarray]:
    """The round exponents, and ln of the width on the number line that each stands for.

    `widths` has a width for the multiples of each step, such as 1/2. The first step that fits counts.
    """
    twelfths = np.arange(-12 * _LARGEST_EXPONENT, 12 * _LARGEST_EXPONENT + 1)
    steps = [twelfths % round(12 * step) == 0 if step else twelfths == 0 for step in widths]
    width = np.select(steps, list(widths.values()))
    return twelfths[width > 0] / 12, np.log(width[width > 0])
