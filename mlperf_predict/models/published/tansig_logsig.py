"""The network of Yavuz's paper: a layer of tansig units and one logsig output."""

from typing import Self

import torch
from torch import Tensor

from mlperf_predict.models.networks.network import Network, tansig


class TansigLogsig(Network):
    """The head's weights are the output's weight on each unit, then its bias."""

    @classmethod
    def of(cls, inputs: int, units: int) -> Self:
        return cls(inputs, units, head_weights=units + 1)

    def head_output(self, z: Tensor, v: Tensor) -> Tensor:
        return _logsig_layer(tansig(z.mT), v)[:, 0]

    def head(self, z: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        hidden = tansig(z.mT)
        output = _logsig_layer(hidden, v)
        slope = torch.addcmul(output, output, output, value=-1)  # output (1 - output), in one call
        by_outgoing = hidden * slope
        by_unit = torch.addcmul(slope, by_outgoing, hidden, value=-1).mul_(v[:, :-1, None])
        return output[:, 0], by_unit.mT, torch.cat([by_outgoing, slope], dim=1).mT

    def initial_weights(self, used_units: int, generator: torch.Generator) -> Tensor:
        """Nguyen and Widrow's start, (P,), which spreads the units' steep parts over inputs in [0, 1].

        The last input is the column of ones. Units beyond `used_units` get zeros, which give them no
        gradient, so networks of several sizes can share a batch.
        """

        def uniform(*shape: int) -> Tensor:
            return 2 * torch.rand(shape, generator=generator, dtype=torch.float64) - 1

        steepness = 0.7 * used_units ** (1 / (self.inputs - 1))
        slopes = steepness * torch.nn.functional.normalize(uniform(self.inputs - 1, used_units), dim=0)
        offsets = steepness * uniform(used_units)

        weights = torch.zeros(1, self.size, dtype=torch.float64)
        layer, v = self.split(weights)
        # The rule is for inputs in [-1, 1], which are 2 x - 1.
        layer[0, :-1, :used_units], layer[0, -1, :used_units] = 2 * slopes, offsets - slopes.sum(0)
        v[0, :used_units], v[0, -1:] = uniform(used_units) / 2, uniform(1) / 2
        return weights[0]


def _logsig_layer(hidden: Tensor, v: Tensor) -> Tensor:
    outgoing, bias = v.unsqueeze(1).tensor_split([-1], dim=2)
    return torch.baddbmm(bias, outgoing, hidden).sigmoid_()
