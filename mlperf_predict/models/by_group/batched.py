"""The groups that were fitted in one batch, asked about in terms of a table's columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from mlperf_predict.messages import Advance
from mlperf_predict.models.by_group.encoding import Encoding
from mlperf_predict.models.by_group.posterior import Posterior
from mlperf_predict.models.by_group.priors import Priors
from mlperf_predict.models.by_group.sample import binary_log

Term = tuple[tuple[str, float, int], ...]  # for each input in it: the name, its power, its logarithm's power


@dataclass(frozen=True)
class RoundLaw:
    coefficients: dict[Term, float]
    holds: bool  # within the noise. Otherwise it is a trend, scaled to pass through the largest run
    has_trend: bool  # false for a group with too few points, which just stays where it was


@dataclass(frozen=True)
class Batched:
    groups: np.ndarray  # sorted; the other fields number the groups by their places here
    encoding: Encoding
    posterior: Posterior

    @classmethod
    def fit(
        cls,
        runs: pd.DataFrame,
        group: np.ndarray,
        times: np.ndarray,
        roles: Mapping[str, str],
        priors: Priors,
        advance: Advance,
    ) -> Self:
        from mlperf_predict.models.by_group.fitting import (
            fit_groups,
        )  # here, since a prediction needs no torch

        groups, place = np.unique(group, return_inverse=True)
        encoding = Encoding.fit(runs, place, roles)
        sample = encoding.sample(runs, place, times, priors)
        return cls(groups, encoding, Posterior(sample, fit_groups(sample, priors, advance), priors))

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        return cls(state["groups"], Encoding(**state["encoding"]), Posterior.from_state(state["posterior"]))

    def quantiles(
        self, points: pd.DataFrame, group: np.ndarray, probabilities: Sequence[float]
    ) -> np.ndarray:
        place, encoding = np.searchsorted(self.groups, group), self.encoding
        return self.posterior.quantiles(
            place, encoding.inputs(points), encoding.labels(points, place), probabilities
        )

    def unseen(self, points: pd.DataFrame, group: np.ndarray) -> np.ndarray:
        """Points by categories: whether the point's group never had that label."""
        return self.encoding.unseen(points, np.searchsorted(self.groups, group))

    def without_trend(self) -> np.ndarray:
        """The groups with too few values along the axis of scale."""
        sample = self.posterior.sample
        values = pd.Series(sample.inputs[:, 0]).groupby(np.repeat(self.groups, sample.sizes)).nunique()
        too_few = values.to_numpy() < self.posterior.priors.fewest_values
        return self.groups[too_few & bool(self.encoding.numbers)]

    def laws(self, points: pd.DataFrame, group: np.ndarray) -> list[RoundLaw]:
        """Each group's most probable law with round exponents."""
        place, sample = np.searchsorted(self.groups, group), self.posterior.sample
        laws, labels = self.posterior.hypotheses[place, 0], self.encoding.labels(points, place)
        top = np.maximum.reduceat(sample.inputs, sample.starts[:-1])[place]
        sizes = laws.weights[:, 1 : laws.exponents.start]
        exponents = laws.weights[:, laws.exponents].reshape(laws.logs.shape)
        holds = laws.kernel == 0
        own_level = laws.weights[:, 0] + (laws.weights[:, laws.exponents.stop :] * labels).sum(axis=1)
        at_top = self.posterior.quantiles(place, top, labels, [0.5])[0] - np.logaddexp.reduce(sizes, axis=1)
        offsets = exponents * top[:, None] + laws.logs * np.log(binary_log(top))[:, None]
        coefficients = np.exp(np.where(holds, own_level, at_top)[:, None] + sizes - offsets.sum(axis=2))
        powers = laws.prior_mean[:, laws.exponents].reshape(laws.logs.shape)
        has_trend, present, found = ~np.isin(group, self.without_trend()), laws.present, []
        for row in range(len(group)):
            terms: dict[Term, float] = {}
            for each in np.flatnonzero(present[row]):
                factors = zip(self.encoding.numbers, powers[row, each], laws.logs[row, each], strict=False)
                term = tuple(
                    (name, float(power), int(logs)) for name, power, logs in factors if power or logs
                )
                terms[term] = terms.get(term, 0.0) + float(coefficients[row, each])
            found.append(RoundLaw(terms, bool(holds[row]), bool(has_trend[row])))
        return found
