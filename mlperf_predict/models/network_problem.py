"""Fitting a batch of networks to one table, as a problem for the optimiser."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mlperf_predict.models.gram import normal_equations
from mlperf_predict.models.network import Network
from mlperf_predict.optim.linearisation import Linearisation, NormalEquations, RowEquations

_FEW_ROWS = 0.5  # as a share of the weights; below it the n x n system is the faster


@dataclass(frozen=True)
class Prior:
    """An independent Gaussian on each weight. Both are (B, P); a precision of zero leaves a weight free."""

    mean: Tensor
    precision: Tensor


@dataclass(frozen=True)
class NetworkProblem:
    """Each network's cost is (sum of row weight x residual^2 + sum of precision x (weight - mean)^2) / 2."""

    network: Network
    inputs: Tensor  # (n, I)
    targets: Tensor  # (n,)
    row_weights: Tensor  # (B, n); zero holds a row out
    prior: Prior | None = None

    def residuals(self, weights: Tensor) -> Tensor:
        """Output less target on every row, unweighted: (B, n)."""
        return self.network.output(weights, self.inputs) - self.targets

    def gram(self, weights: Tensor) -> Tensor:
        """The data's J'WJ, without the prior: (B, P, P)."""
        return normal_equations(self.network, weights, self.inputs, self.targets, self.row_weights)[0]

    def cost(self, x: Tensor, members: Tensor) -> Tensor:
        squares = torch.linalg.vecdot(self.residuals(x).square_(), self.row_weights[members])
        if self.prior is not None:
            squares += torch.linalg.vecdot((x - self.prior.mean[members]) ** 2, self.prior.precision[members])
        return squares / 2

    def linearise(self, x: Tensor, members: Tensor) -> Linearisation:
        if self.prior is None:
            precision = pull = torch.zeros_like(x)
        else:
            precision = self.prior.precision[members]
            pull = precision * (x - self.prior.mean[members])
        if len(self.inputs) < _FEW_ROWS * self.network.size:
            output, jacobian = self.network.jacobian(x, self.inputs)
            root = self.row_weights[members].sqrt()
            return RowEquations(
                jacobian.mul_(root[:, :, None]), (output - self.targets) * root, pull, precision
            )
        matrix, gradient = normal_equations(
            self.network, x, self.inputs, self.targets, self.row_weights[members]
        )
        return NormalEquations(matrix, gradient + pull, precision)
