"""Fitting networks whose residuals are correlated: generalised least squares.

Neighbours that err together then count once, and a step costs one surprise instead of tilting an exponent.
"""

from dataclasses import dataclass

from torch import Tensor

from mlperf_predict.models.network import Network
from mlperf_predict.models.network_problem import Prior
from mlperf_predict.optim.linearisation import Linearisation, NormalEquations


@dataclass(frozen=True)
class CorrelatedProblem:
    network: Network
    inputs: Tensor
    targets: Tensor
    whitener: Tensor  # makes the residuals independent, with unit variance
    prior: Prior

    def cost(self, x: Tensor, members: Tensor) -> Tensor:
        residuals = (self.network.output(x, self.inputs) - self.targets) @ self.whitener.T
        strays = self.prior.precision[members] * (x - self.prior.mean[members]) ** 2
        return (residuals.square().sum(1) + strays.sum(1)) / 2

    def linearise(self, x: Tensor, members: Tensor) -> Linearisation:
        output, jacobian = self.network.jacobian(x, self.inputs)
        columns, residuals = jacobian.mT @ self.whitener.T, (output - self.targets) @ self.whitener.T
        precision = self.prior.precision[members]
        gradient = (columns @ residuals[:, :, None])[..., 0] + precision * (x - self.prior.mean[members])
        return NormalEquations(columns @ columns.mT, gradient, precision)
