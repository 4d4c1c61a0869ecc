"""Many small groups of measurements, each described by a mixture of short laws.

Every group gets every form of law under every kernel, and keeps its most probable hypotheses. Each gives a
Student-t distribution of ln t: its law, corrected by kriging of its residuals. A prediction is the median of
their mixture, in which each counts by its posterior probability.

Measurements stray from a law by a Gaussian process, after Kennedy and O'Hagan's model discrepancy. Along each
input it is a random walk in ln x that starts from the largest measured value. So beyond the data a prediction
sets out from the last measurement, wherever the law passes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from mlperf_predict.design.measured_space import FEWEST_FOR_A_TREND
from mlperf_predict.models.laws.engine import ABSENT, LEVEL_SCALE, Batch, Hypotheses, features

# A term along the axis of scale: the mean and deviation of its exponent, and the power of its logarithm.
_TERMS = {
    "constant": (0, 0, 0),
    "flat": (0, 0, 0),  # unlike a constant, it depends on the other inputs
    "log": (0, 0, 1),
    "power": (0, 0.45, 0),
    "any power": (0.5, 2.0, 0),  # a heavy tail for that prior
    "rising": (0.8, 0.6, 0),  # an overhead
    "rising log": (0.8, 0.6, 1),
    "steep": (2.0, 0.8, 0),  # work along a size, or a scaling bug
    "falling": (-1.0, 0.2, 0),  # work that is shared out
}
# The prior probability of each form of law. Those with a constant need several inputs.
_FORMS = {
    ("flat",): 0.15,
    ("power",): 0.3,
    ("log",): 0.05,
    ("flat", "log"): 0.15,
    ("flat", "rising"): 0.1,
    ("flat", "rising log"): 0.03,
    ("any power",): 0.04,
    ("flat", "steep"): 0.01,
    ("falling",): 0.05,
    ("flat", "falling"): 0.1,
    ("falling", "rising"): 0.05,
    ("constant",): 0.1,
    ("constant", "power"): 0.1,
    ("constant", "flat", "rising"): 0.05,
}
# Prior deviations: of the other inputs' exponents, of a term's size, and of a label's effect.
_OTHER_INPUTS, _TERM_SCALE, LABEL_SCALE = 1.2, 1.5, 1.0
_ROUND = {1: 0.6, 1 / 2: 0.25, 1 / 3: 0.1, 1 / 4: 0.07}  # step: width, for `Batch.rounded`
_ROUND_SHARE = 0.65  # of laws, whose exponents are all round
_LEAST_NOISE = 0.005  # of a configuration's median
_TEMPERING = 0.75
KEPT = 10  # hypotheses per group

# Kernel 0 is zero: there the law holds. The others have a smoothness and a settling. With a smoothness, it is
# the slope that wanders and forgets over that distance, so the latest trend carries on for a while. With
# settling s, the walk is e^s times as fast at the smallest value as at the largest: small runs often differ.
_KERNELS, _KERNEL_PRIOR = ((0, 0), (0, 4), (0.3, 3)), (0.2, 0.3, 0.3, 0.2)
_INTERACTION = 2.0  # how far the discrepancy along one input depends on the others
# Beyond the data the error grows whatever the fit was like: with the distance, and with its square root.
_DRIFT, _WALK = 0.05, 0.1
_BLIND_DRIFT = 0.5  # along an input with too few values to show a trend

_PIECE = 512  # points of one group that share a solve
_NUMBERS = 700_000  # in the largest array, which bounds memory


@dataclass(frozen=True)
class Sample:
    """One row per configuration, with a group's rows together. The first input is the axis of scale."""

    starts: np.ndarray  # each group's first row, and the end of the last
    inputs: np.ndarray  # ln x
    labels: np.ndarray  # one-hot
    log_time: np.ndarray  # the median of a configuration's runs
    weight: np.ndarray  # its number of runs, over the mean number in its group
    run_noise: np.ndarray  # per group: the scatter of repetitions
    median_noise: np.ndarray  # per group: the standard error of a median of weight 1

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    def parts(self) -> list[np.ndarray]:
        """The groups that can be fitted together."""
        weights = 3 * self.inputs.shape[1] + self.labels.shape[1]
        return list(_alike([self.sizes], len(_FORMS) * len(_KERNEL_PRIOR) * (self.sizes + weights) ** 2))

    def of(self, groups: np.ndarray) -> "Part":
        rows = self.starts[groups, None] + np.arange(self.sizes[groups[0]])
        own = self.inputs[rows], self.labels[rows], self.log_time[rows], self.weight[rows]
        return Part(groups, *own, self.run_noise[groups], self.median_noise[groups])

    def quantiles(
        self, laws: Hypotheses, group: np.ndarray, inputs: np.ndarray, labels: np.ndarray, levels: np.ndarray
    ) -> np.ndarray:
        """Of ln t for one more run at each point: levels by points."""
        order = np.argsort(group, kind="stable")
        place_in_group = np.arange(len(group)) - np.searchsorted(group[order], group[order])
        starts = np.flatnonzero(place_in_group % _PIECE == 0)
        counts, owners = np.diff(starts, append=len(group)), group[order[starts]]
        sizes, answers = self.sizes[owners], np.empty((len(levels), len(group)))
        cost = KEPT * (sizes + laws.free().sum()) * (sizes + counts)
        for pieces in _alike([sizes, np.ceil(np.log2(counts))], cost):
            # A shorter piece repeats its last point.
            steps = np.arange(counts[pieces].max()).clip(max=counts[pieces, None] - 1)
            rows = order[starts[pieces, None] + steps]
            own = laws[KEPT * owners[pieces, None] + np.arange(KEPT)]
            mean, deviation = self.of(owners[pieces]).predict(own, inputs[rows], labels[rows])
            odds = np.exp(own.log_posterior - own.log_posterior.max(axis=1, keepdims=True))
            shares = (odds / odds.sum(axis=1, keepdims=True))[..., None]
            answers[:, rows] = [_quantile(mean, deviation, shares, level) for level in levels]
        return answers


@dataclass(frozen=True)
class Part:
    """Groups of one size. The fields are those of `Sample`, with a first axis that goes over the groups."""

    groups: np.ndarray
    inputs: np.ndarray
    labels: np.ndarray
    log_time: np.ndarray
    weight: np.ndarray
    run_noise: np.ndarray
    median_noise: np.ndarray

    @property
    def top(self) -> np.ndarray:
        return self.inputs.max(axis=1, keepdims=True)

    @property
    def shows_trend(self) -> np.ndarray:
        """Groups by inputs."""
        return 1 + (np.diff(np.sort(self.inputs, axis=1), axis=1) > 0).sum(axis=1) >= FEWEST_FOR_A_TREND

    def fit(self) -> tuple[Hypotheses, np.ndarray]:
        """The hypotheses to keep, and each group's scatter about its best law without a discrepancy.

        A group's first hypothesis is the best with round exponents, which is the one to write down.
        """
        points, noise = features(self.inputs, self.labels, self.top), self.median_noise.clip(min=_LEAST_NOISE)
        kernels = self._covariances(self.inputs, self.labels)
        batch = Batch(points, self.log_time, self.weight, noise, _TEMPERING, kernels)
        every = batch.fit(self._hypotheses(), rounds=2)
        scatter = self._scatter(every[every.kernel == 0].best(1), points)
        free = batch.fit(every.best(2 * KEPT), rounds=1).best(KEPT)
        round_ones = batch.fit(batch.rounded(free, self.inputs.shape[-1], _ROUND), rounds=2).best(KEPT)
        round_ones.log_prior[:] += np.log(_ROUND_SHARE / (1 - _ROUND_SHARE))
        others = Hypotheses.joined([free, round_ones[np.arange(len(free.group)) % KEPT > 0]])
        kept = Hypotheses.joined([round_ones[::KEPT], others.best(KEPT - 1)])
        return replace(kept, group=self.groups[kept.group]), scatter

    def predict(
        self, laws: Hypotheses, inputs: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and deviation of ln t under each hypothesis: groups by hypotheses by points.

        Rasmussen and Williams, section 2.7, with the law's slopes as the basis functions.
        """
        free, chosen = laws.free(), (np.arange(len(inputs))[:, None], laws.kernel)
        noise, size = np.moveaxis(laws.variances[..., None], -2, 0)
        fitted, basis = laws.linearised(features(self.inputs, self.labels, self.top)[:, None], free)
        law, new_basis = laws.linearised(features(inputs, labels, self.top)[:, None], free)
        among = size[..., None] * self._covariances(self.inputs, self.labels)[chosen] + basis.mT @ basis
        across = size[..., None] * self._covariances(inputs, labels)[chosen] + basis.mT @ new_basis
        np.einsum("ghnn->ghn", among)[:] += noise / self.weight[:, None]
        gain, scores = np.linalg.solve(among, across), laws.scores(free)[..., None, :]
        residuals = (self.log_time[:, None] - fitted)[..., None, :] + scores @ basis
        mean = law + (residuals @ gain - scores @ new_basis)[..., 0, :]

        offsets, span = inputs - self.top, np.ptp(self.inputs, axis=1, keepdims=True)
        prior = size * _kernels(offsets, offsets, labels.sum(axis=-1), span)[chosen]
        variance = np.maximum(prior + (new_basis**2).sum(axis=-2) - (gain * across).sum(axis=-2), 0)
        # A single run has its own noise, and whatever else moved the medians off the curve.
        variance += self.run_noise[:, None, None] ** 2
        variance += (noise - self.median_noise[:, None, None] ** 2).clip(min=0)
        beyond, rate = offsets - offsets.clip(-span, 0), np.where(self.shows_trend, _DRIFT, _BLIND_DRIFT)
        drift = ((rate[:, None] * beyond) ** 2 + _WALK**2 * np.abs(beyond)).sum(axis=-1)
        return mean, np.sqrt(variance + drift[:, None])

    def _scatter(self, laws: Hypotheses, points: np.ndarray) -> np.ndarray:
        """Each group's standard deviation about its law. One weight is redundant, and counts for the form."""
        residuals = self.log_time - laws.linearised(points, laws.free())[0]
        freedom = residuals.shape[1] - (laws.scale > 0).sum(axis=(1, 2))
        return np.sqrt((residuals**2).sum(axis=1) / np.maximum(freedom, 0.5))

    def _hypotheses(self) -> Hypotheses:
        """Every form under every kernel for every group, at its prior mean."""
        inputs = self.inputs.shape[-1]
        forms = [terms for terms in _FORMS if inputs > 1 or "constant" not in terms]
        shape = len(forms), 1 + max(map(len, forms)), 1 + 2 * inputs + self.labels.shape[-1]
        mean, scale = np.zeros(shape), np.zeros(shape)
        mean[:, 1:, 0], scale[:, 0, 0], scale[:, 0, 1 + 2 * inputs :] = ABSENT, LEVEL_SCALE, LABEL_SCALE
        for place, terms in enumerate(forms):
            for row, kind in enumerate(terms, start=1):
                exponent, deviation, logs = _TERMS[kind]
                mean[place, row, [0, 1, 1 + inputs]] = 0, exponent, logs
                scale[place, row, :2] = _TERM_SCALE * (2 if kind == "steep" else 1), deviation
                scale[place, row, 2 : 1 + inputs] = 0 if kind == "constant" else _OTHER_INPUTS
        prior = np.outer([_FORMS[terms] for terms in forms], _KERNEL_PRIOR)
        group, form, kernel = np.indices((len(self.groups), *prior.shape)).reshape(3, -1)
        mean = mean[form]
        mean[:, 0, 0] = np.average(self.log_time, axis=1, weights=self.weight)[group]
        # With too few values along the axis, a group stays where it was last measured.
        is_possible = self.shows_trend[group, 0] | ((form == 0) & (kernel <= 1))
        log_prior = np.where(is_possible, np.log(prior[form, kernel]), -1e9)
        return Hypotheses.unfitted(mean, mean, scale[form], group, kernel, log_prior)

    def _covariances(self, inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Groups by kernels by measured points by these points."""
        own, others = (self.inputs - self.top)[:, :, None], (inputs - self.top)[:, None]
        return _kernels(own, others, self.labels @ labels.mT, np.ptp(self.inputs, axis=1)[:, None, None])


def _kernels(left: np.ndarray, right: np.ndarray, same_labels: np.ndarray, span: np.ndarray) -> np.ndarray:
    """The discrepancy's covariance between offsets from the top, with the kernels along axis 1."""
    kernels = [np.zeros(same_labels.shape)]
    for smoothness, settling in _KERNELS:
        u, v = _warp(left, span, settling), _warp(right, span, settling)
        walks = (_variogram(u, smoothness) + _variogram(v, smoothness) - _variogram(u - v, smoothness)) / 2
        product = (1 + _INTERACTION * walks).prod(axis=-1) * (1 + _INTERACTION * same_labels)
        kernels.append((product - 1) / _INTERACTION)
    return np.stack(kernels, axis=1)


def _warp(offsets: np.ndarray, span: np.ndarray, settling: float) -> np.ndarray:
    """Stretch the axis where the walk is faster."""
    if not settling:
        return offsets
    rate, inside = settling / np.maximum(span, 1e-9), np.clip(offsets, -span, 0)
    beyond = offsets - inside
    return np.where(beyond < 0, np.exp(settling), 1) * beyond - np.expm1(-rate * inside) / rate


def _variogram(distance: np.ndarray, smoothness: float) -> np.ndarray:
    """The variance of the walk's change over a distance."""
    if not smoothness:
        return np.abs(distance)
    steps = np.abs(distance) / smoothness
    return 2 * smoothness**2 * (steps + np.expm1(-steps))


def _quantile(mean: np.ndarray, scale: np.ndarray, shares: np.ndarray, probability: float) -> np.ndarray:
    """Of a mixture, along axis 1, of Student-t distributions with four degrees of freedom, by bisection."""
    own = mean + stdtrit(4, probability) * scale
    low, high = own.min(axis=1), own.max(axis=1)
    for _ in range(36):
        middle = (low + high) / 2
        gap = middle[:, None] - mean
        sine = gap / np.sqrt(gap * gap + 4 * scale * scale)
        short = (shares * sine * (3 - sine * sine)).sum(axis=1) < 4 * probability - 2
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return (low + high) / 2


def _alike(keys: list[np.ndarray], cost: np.ndarray) -> Iterator[np.ndarray]:
    """The positions of items with the same keys, so few at a time that their costs stay within bounds."""
    for items in pd.Series(cost).groupby(keys).indices.values():
        yield from np.array_split(items, min(len(items), 1 + cost[items].sum() // _NUMBERS))
