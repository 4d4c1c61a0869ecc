"""method=mlp: a feed-forward network, by default as Yavuz's paper describes it.

Inputs and time are min-max normalised by the training rows. A tanh layer and a sigmoid output are fitted to
the mean square error by Levenberg-Marquardt, which stops early on validation rows. The paper gives no layer
size, so a few sizes are trained side by side and the validation rows choose.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from mlperf_predict.models.features import Distance, Features
from mlperf_predict.models.method import Estimate, Method, Training
from mlperf_predict.models.published.baselines import FLOOR, PowerLaw
from mlperf_predict.models.registry import ACTIVATIONS, read_options

_ROOM = 1.5  # times the way to the power law, which may itself fall short


@dataclass(frozen=True)
class PublishedNetwork(Method):
    features: Features
    units: int  # in each hidden layer
    weights: np.ndarray  # layer after layer, each as (inputs and then the bias, units)
    shortest: float  # with `span`, the range of the training times, or of their logarithms
    span: float
    distance: Distance
    activation: str = "tanh"
    output: str = "sigmoid"
    trend: np.ndarray | None = None  # one power law's change of ln(time) across each number's range

    @classmethod
    def fit(cls, training: Training) -> Self:
        from mlperf_predict.models.published.mlp_training import best_network  # only training needs torch

        options = read_options("mlp", training.options)
        in_logs = options.normalisation == "log"
        held_out = np.zeros(len(training.times), bool) if training.validation is None else training.validation
        features = Features.fit(training.inputs[~held_out], log=in_logs)
        times = np.log(training.times) if in_logs else training.times
        shortest, span = float(times[~held_out].min()), float(np.ptp(times[~held_out]))
        targets = (times - shortest) / (span or abs(shortest) or 1)
        units, weights = best_network(options, features, targets, held_out, training)
        distance = Distance.fit(training.inputs)
        trend = PowerLaw.fit(training).weights[: len(features.numbers)]
        activations = options.activation, options.output
        return cls(features, units, weights, shortest, span, distance, *activations, trend)

    def estimate(self, points: pd.DataFrame) -> Estimate:
        inputs = self.features.transform(points)
        log_time, missed = self._log_time(inputs), np.zeros(len(points))
        if self.trend is not None:
            # A network levels off beyond the data, and times seldom do. The interval leaves room for that.
            scaled = self.distance.features.scale_numbers(points)
            excess = scaled - scaled.clip(0, 1)
            outside = excess.any(axis=1)
            followed = log_time[outside] - self._log_time(inputs[outside].clip(0, 1))
            missed[outside] = _ROOM * (excess[outside] @ self.trend - followed)
        return Estimate(log_time, self.distance.spread(points), (-missed).clip(min=0), missed.clip(min=0))

    def _log_time(self, inputs: np.ndarray) -> np.ndarray:
        first, rest = np.split(self.weights, [(inputs.shape[1] + 1) * self.units])
        first = first.reshape(-1, self.units)
        output = forward(np, inputs @ first[:-1] + first[-1], rest, self.activation, self.output)
        fitted = self.shortest + self.span * output
        if self.features.knees is None:  # not in logarithms, so a linear output may cross zero
            return np.log(np.maximum(fitted, FLOOR * self.shortest))
        return fitted


def forward(xp: Any, z: Any, weights: Any, activation: str, output: str) -> Any:
    """The output (..., rows), from the first layer's sums z (..., rows, units) and all later weights.

    `xp` is torch for training and NumPy for predicting.
    """
    units = z.shape[-1]
    signal, size = ACTIVATIONS[activation](xp, z), (units + 1) * units
    for start in range(0, weights.shape[-1] - units - 1, size):
        layer = weights[..., start : start + size].reshape(*weights.shape[:-1], units + 1, units)
        signal = ACTIVATIONS[activation](xp, signal @ layer[..., :-1, :] + layer[..., -1:, :])
    total = (signal @ weights[..., -units - 1 : -1, None])[..., 0] + weights[..., -1:]
    return total if output == "linear" else (1 + xp.tanh(total / 2)) / 2
