"""method=mlp: the recipe of Yavuz's paper, as published.

Inputs and time are min-max normalised by the training rows. A tansig layer and a logsig output are
fitted to the mean square error by Levenberg-Marquardt, which stops early on validation rows. The paper
gives no layer size, so a few sizes are trained side by side and the validation rows choose.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.models.distance import Distance
from mlperf_predict.models.features import Features
from mlperf_predict.models.method import Estimate, Method, Training

_SIZES = (3, 6, 10, 15)
_STARTS_A_SIZE = 2


@dataclass(frozen=True)
class PublishedNetwork(Method):
    """Its output cannot leave the range of the training times, so it is always positive."""

    features: Features
    units: int
    weights: np.ndarray
    shortest: float
    span: float
    distance: Distance

    @classmethod
    def fit(cls, training: Training) -> Self:
        from mlperf_predict.models.published.mlp_training import best_network  # only training needs torch

        sizes = _sizes(training.options) * _STARTS_A_SIZE
        held_out = np.zeros(len(training.times), bool) if training.validation is None else training.validation
        features = Features.fit(training.inputs[~held_out], log=False)
        shortest, span = float(training.times[~held_out].min()), float(np.ptp(training.times[~held_out]))
        targets = (training.times - shortest) / (span or shortest)
        weights = best_network(sizes, features, targets, held_out, training)
        return cls(features, max(sizes), weights, shortest, span, Distance.fit(training.inputs))

    def estimate(self, points: pd.DataFrame) -> Estimate:
        layer, outgoing, bias = np.split(self.weights, [-self.units - 1, -1])
        layer = layer.reshape(-1, self.units)
        hidden = np.tanh(self.features.transform(points) @ layer[:-1] + layer[-1])
        output = 1 / (1 + np.exp(-(hidden @ outgoing + bias).clip(min=-700)))
        return Estimate(np.log(self.shortest + self.span * output), self.distance.spread(points))

    def state(self) -> dict[str, Any]:
        return {**vars(self), "features": self.features.state(), "distance": self.distance.state()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        features, distance = Features.from_state(state["features"]), Distance.from_state(state["distance"])
        return cls(features, state["units"], state["weights"], state["shortest"], state["span"], distance)


def _sizes(options: Mapping[str, Any]) -> list[int]:
    hidden = options.get("hidden")
    sizes = _SIZES if hidden is None else np.ravel(hidden).tolist()
    if not sizes or not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise UserError(
            f"hidden is {hidden!r}. Give a number of units from 1 upward, or a list to choose from."
        )
    return list(sizes)
