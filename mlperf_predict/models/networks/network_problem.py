"""Fitting a batch of networks to one table, as a problem for the optimiser."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from mlperf_predict.models.networks.gram import normal_equations
from mlperf_predict.models.networks.network import Network
from mlperf_predict.optim.linearisation import Linearisation, NormalEquations, RoughThenExact, RowEquations

_FEW_ROWS = 0.6  # as a share of the weights; below it the n x n system is the faster


@dataclass(frozen=True)
class Prior:
    """An independent Gaussian on each weight. Both are (B, P); a precision of zero leaves a weight free."""

    mean: Tensor
    precision: Tensor

    def offset_and_precision(self, weights: Tensor, members: Tensor) -> tuple[Tensor, Tensor]:
        return weights - self.mean.index_select(0, members), self.precision.index_select(0, members)


@dataclass
class NetworkProblem:
    """Each network's cost is (sum of row weight x residual^2 + sum of precision x (weight - mean)^2) / 2."""

    network: Network
    inputs: Tensor  # (n, I)
    targets: Tensor  # (n,)
    row_weights: Tensor  # (B, n); zero holds a row out
    prior: Prior | None = None
    # Once float32 has proved too coarse for a problem, trying it again would only waste time.
    _needs_float64: bool = field(default=False, init=False, repr=False)

    def __post_init__(self) -> None:
        self.inputs = self.inputs.T.contiguous().T  # every product reads an input's rows in a run
        self._roots = self.row_weights.sqrt()
        self._rough_inputs, self._rough_roots = self.inputs.float(), self._roots.float()
        # The optimiser linearises where it last asked for the cost, so the residuals are kept from there.
        self._last_weights = self.inputs.new_full((len(self.row_weights), self.network.size), torch.nan)
        self._last_residuals = torch.empty_like(self.row_weights)

    def residuals(self, weights: Tensor) -> Tensor:
        """Output less target on every row, unweighted: (B, n)."""
        return self.network.output(weights, self.inputs) - self.targets

    def gram(self, weights: Tensor) -> Tensor:
        """The data's J'WJ, without the prior: (B, P, P)."""
        return normal_equations(
            self.network, weights, self.inputs, torch.zeros_like(self._roots), self._roots
        )[0]

    def cost(self, x: Tensor, members: Tensor) -> Tensor:
        residuals = self.residuals(x)
        self._last_weights.index_copy_(0, members, x)
        self._last_residuals.index_copy_(0, members, residuals)
        squares = residuals.square_().mul_(self.row_weights.index_select(0, members)).sum(1)
        if self.prior is not None:
            offset, precision = self.prior.offset_and_precision(x, members)
            squares += offset.square_().mul_(precision).sum(1)
        return squares.mul_(0.5)

    def linearise(self, x: Tensor, members: Tensor) -> Linearisation:
        if self.prior is None:
            precision = prior_gradient = torch.zeros_like(x)
        else:
            offset, precision = self.prior.offset_and_precision(x, members)
            prior_gradient = precision * offset

        if len(self.inputs) < _FEW_ROWS * self.network.size:
            output, jacobian = self.network.jacobian(x, self.inputs)
            root = self._roots.index_select(0, members)
            return RowEquations(
                jacobian.mul_(root[:, :, None]), (output - self.targets) * root, prior_gradient, precision
            )

        is_known = torch.equal(self._last_weights.index_select(0, members), x)
        residuals = self._last_residuals.index_select(0, members) if is_known else self.residuals(x)

        def equations(inputs: Tensor, roots: Tensor) -> NormalEquations:
            gram, gradient = normal_equations(
                self.network, x.to(inputs), inputs, residuals.to(inputs), roots.index_select(0, members)
            )
            return NormalEquations(gram, prior_gradient + gradient, precision)

        def exact() -> NormalEquations:
            self._needs_float64 = True
            return equations(self.inputs, self._roots)

        if self._needs_float64:
            return exact()
        return RoughThenExact(equations(self._rough_inputs, self._rough_roots), exact)
