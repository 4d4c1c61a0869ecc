"""method=mlp: the recipe of Yavuz's paper, as published.

Inputs and time are min-max normalised by the training rows. A tansig layer and a logsig output are
fitted to the mean square error by Levenberg-Marquardt, which stops early on validation rows. The paper
gives no layer size, so a few sizes are trained side by side and the validation rows choose.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mlperf_predict.errors import UserError
from mlperf_predict.models.distance import Distance
from mlperf_predict.models.features import Features
from mlperf_predict.models.method import Estimate, Method, Training, TrainingStep
from mlperf_predict.models.networks.hardware import find_device, require_memory
from mlperf_predict.models.published import trainlm
from mlperf_predict.models.published.tansig_logsig import TansigLogsig
from mlperf_predict.models.published.trainlm import Rows

_SIZES = (3, 6, 10, 15)
_STARTS_A_SIZE = 2
_VALIDATION_SHARE = 0.15  # MATLAB's
_CONTEST_ROWS = 2000  # the most that the rival networks see; the winner then learns from the rest
_MOST_FINAL_EPOCHS = 30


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
        device, sizes = find_device(training.device), _sizes(training.options) * _STARTS_A_SIZE
        held_out = np.zeros(len(training.times), bool) if training.validation is None else training.validation
        features = Features.fit(training.inputs[~held_out], log=False)
        network = TansigLogsig.of(len(features.sources) + 1, max(sizes))
        require_memory(network, len(sizes))

        shortest, span = float(training.times[~held_out].min()), float(np.ptp(training.times[~held_out]))
        targets = torch.tensor((training.times - shortest) / (span or shortest))
        table = Rows(_encode(features, training.inputs).to(device), targets.to(device))
        generator = torch.Generator().manual_seed(training.seed)
        starts = torch.stack([network.initial_weights(size, generator) for size in sizes]).to(device)
        order = torch.randperm(len(table), generator=generator)
        marked = torch.tensor(held_out)[order]
        weights = _learn(network, starts, table[order[~marked]], table[order[marked]], _reporter(training))
        return cls(
            features, network.units, weights.cpu().numpy(), shortest, span, Distance.fit(training.inputs)
        )

    def estimate(self, points: pd.DataFrame) -> Estimate:
        inputs = _encode(self.features, points)
        output = TansigLogsig.of(inputs.shape[1], self.units).output(torch.tensor(self.weights)[None], inputs)
        return Estimate(np.log(self.shortest + self.span * output[0].numpy()), self.distance.spread(points))

    def state(self) -> dict[str, Any]:
        return {**vars(self), "features": self.features.state(), "distance": self.distance.state()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        features, distance = Features.from_state(state["features"]), Distance.from_state(state["distance"])
        return cls(features, state["units"], state["weights"], state["shortest"], state["span"], distance)


def _learn(
    network: TansigLogsig, starts: Tensor, rows: Rows, validation: Rows, report: trainlm.Reporter
) -> Tensor:
    """Hold the contest of sizes and starts, then let the winner learn from any of `rows` that it missed."""
    borrowed = 0 if len(validation) else max(1, round(_VALIDATION_SHARE * len(rows)))
    judge, pupils = (rows[:borrowed], rows[borrowed:]) if borrowed else (validation, rows)
    pupils = pupils[:_CONTEST_ROWS]
    winner, epochs = trainlm.train(
        network, starts, pupils, judge[:_CONTEST_ROWS], trainlm.MOST_EPOCHS, report
    )
    if len(pupils) == len(rows):
        return winner
    # With no rows left to stop on, a network that overfitted early is given few more epochs.
    epochs = min(epochs // 2 + 3, _MOST_FINAL_EPOCHS)
    return trainlm.train(network, winner[None], rows, None if borrowed else validation, epochs, report)[0]


def _sizes(options: Mapping[str, Any]) -> list[int]:
    hidden = options.get("hidden")
    sizes = _SIZES if hidden is None else np.ravel(hidden).tolist()
    if not sizes or not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise UserError(
            f"hidden is {hidden!r}. Give a number of units from 1 upward, or a list to choose from."
        )
    return list(sizes)


def _encode(features: Features, points: pd.DataFrame) -> Tensor:
    return torch.tensor(np.column_stack([features.transform(points), np.ones(len(points))]))


def _reporter(training: Training) -> trainlm.Reporter:
    numbers, limit = count(1), trainlm.MOST_EPOCHS + _MOST_FINAL_EPOCHS
    return lambda *figures: training.on_step(TrainingStep(next(numbers), limit, *figures))
