"""A hypothesis about a group: a law, a kernel for the discrepancy, and the sizes of it and of the noise."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from mlperf_predict.models.by_group.laws import Laws


@dataclass(frozen=True)
class Hypotheses(Laws):
    kernel: np.ndarray
    variances: np.ndarray  # of the noise and of the discrepancy
    freedom: np.ndarray  # how many observations each of the two rests on
    log_prior: np.ndarray
    log_evidence: np.ndarray

    @property
    def log_posterior(self) -> np.ndarray:
        return self.log_prior + self.log_evidence

    def reshape(self, *shape: int) -> Self:
        """With other leading axes."""
        leading = self.kernel.ndim
        return type(self)(*(array.reshape(*shape, *array.shape[leading:]) for array in self._arrays()))

    def best(self, count: int) -> Self:
        """From groups by hypotheses, each group's most probable, the best first."""
        order = np.argsort(-self.log_posterior, axis=1, kind="stable")[:, :count]
        return self[np.arange(len(order))[:, None], order]

    @classmethod
    def concatenate(cls, parts: Sequence[Self], axis: int = 0) -> Self:
        return cls(*(np.concatenate(each, axis) for each in zip(*map(cls._arrays, parts), strict=True)))

    def _arrays(self) -> list[np.ndarray]:
        return [getattr(self, each.name) for each in fields(self)]
