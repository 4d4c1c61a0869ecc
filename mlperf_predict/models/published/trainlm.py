"""Training as MATLAB's trainlm does it, with its default settings, for a batch of rival networks."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from mlperf_predict.models.networks.network import Network
from mlperf_predict.models.networks.network_problem import NetworkProblem
from mlperf_predict.optim.damping import Tenfold
from mlperf_predict.optim.levenberg_marquardt import Iteration, minimise
from mlperf_predict.optim.stopping import Stopping

MOST_EPOCHS = 1000
_PATIENCE = 6  # epochs without a better validation error
_LEAST_GRADIENT = 1e-7  # of the mean square, which is twice the optimiser's cost
_MOST_DAMPING = 1e10

# Given the training error, validation error, damping and gradient norm of the network in the lead.
Reporter = Callable[[float, float | None, float, float], None]


@dataclass(frozen=True)
class Rows:
    inputs: Tensor
    targets: Tensor

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: Tensor | slice) -> "Rows":
        return Rows(self.inputs[index], self.targets[index])

    def mean_square(self, network: Network, weights: Tensor) -> Tensor:
        return (network.output(weights, self.inputs) - self.targets).square().mean(1)

    def problem(self, network: Network, batch: int) -> NetworkProblem:
        shares = self.targets.new_full((batch, len(self)), 1 / len(self))
        return NetworkProblem(network, self.inputs, self.targets, shares)


def train(
    network: Network, starts: Tensor, rows: Rows, validation: Rows | None, epochs: int, report: Reporter
) -> tuple[Tensor, int]:
    """The best weights that any of the starts reached, and the epoch that gave them.

    The validation rows are the judge. Without them, the training rows are.
    """
    judge = rows if validation is None else validation
    best_weights, best_error = starts.clone(), judge.mean_square(network, starts)
    best_epoch = torch.zeros_like(best_error, dtype=torch.long)

    def watch(epoch: Iteration, weights: Tensor) -> Tensor:
        error = 2 * epoch.cost if validation is None else validation.mean_square(network, weights)
        better = error < best_error
        torch.where(better[:, None], weights, best_weights, out=best_weights)
        torch.where(better, error, best_error, out=best_error)
        best_epoch.masked_fill_(better, epoch.number)

        figures = torch.stack([2 * epoch.cost, error, epoch.damping, 2 * epoch.gradient_norm])
        fitted, held_out, damping, gradient_norm = figures[:, best_error.argmin()].tolist()
        report(fitted, None if validation is None else held_out, damping, gradient_norm)
        return epoch.number - best_epoch >= _PATIENCE

    stopping = Stopping(epochs, gradient=_LEAST_GRADIENT / 2, decrease=0, damping=_MOST_DAMPING)
    minimise(rows.problem(network, len(starts)), starts, stopping, rule=Tenfold(), watch=watch)
    winner = int(best_error.argmin())
    return best_weights[winner], int(best_epoch[winner])
