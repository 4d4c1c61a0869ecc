"""The contest among layer sizes and starts that gives method=mlp its weights."""

from itertools import count

import numpy as np
import torch
from torch import Tensor

from mlperf_predict.models.features import Features
from mlperf_predict.models.method import Training, TrainingStep
from mlperf_predict.models.networks.hardware import find_device, require_memory
from mlperf_predict.models.published import trainlm
from mlperf_predict.models.published.tansig_logsig import TansigLogsig
from mlperf_predict.models.published.trainlm import Rows

_VALIDATION_SHARE = 0.15  # MATLAB's
_CONTEST_ROWS = 2000  # the most that the rival networks see; the winner then learns from the rest
_MOST_FINAL_EPOCHS = 30


def best_network(
    sizes: list[int], features: Features, targets: np.ndarray, held_out: np.ndarray, training: Training
) -> np.ndarray:
    """The winner's weights, padded with zeros to the largest of the sizes."""
    device = find_device(training.device)
    network = TansigLogsig.of(len(features.sources) + 1, max(sizes))
    require_memory(network, len(sizes))
    inputs = np.column_stack([features.transform(training.inputs), np.ones(len(targets))])
    table = Rows(torch.tensor(inputs, device=device), torch.tensor(targets, device=device))
    generator = torch.Generator().manual_seed(training.seed)
    starts = torch.stack([network.initial_weights(size, generator) for size in sizes]).to(device)
    order = torch.randperm(len(table), generator=generator)
    marked = torch.tensor(held_out)[order]
    weights = _learn(network, starts, table[order[~marked]], table[order[marked]], _reporter(training))
    return weights.cpu().numpy()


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


def _reporter(training: Training) -> trainlm.Reporter:
    numbers, limit = count(1), trainlm.MOST_EPOCHS + _MOST_FINAL_EPOCHS
    return lambda *figures: training.on_step(TrainingStep(next(numbers), limit, *figures))
