"""The network of Yavuz's paper: a layer of tansig units and one logsig output."""

from typing import Self

import torch
from torch import Tensor

from mlperf_predict.models.network import Network, tansig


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
        slope = output * (1 - output)
        by_outgoing = hidden * slope
        by_unit = torch.addcmul(slope, by_outgoing, hidden, value=-1).mul_(v[:, :-1, None])
        return output[:, 0], by_unit.mT, torch.cat([by_outgoing, slope], dim=1).mT


def _logsig_layer(hidden: Tensor, v: Tensor) -> Tensor:
    return torch.baddbmm(v[:, None, -1:], v[:, None, :-1], hidden).sigmoid_()
