"""ln(time) = ln(a sum of power laws) + a sum of tanh units.

On logarithmic inputs a linear unit is the logarithm of a power law, and its weights are the exponents.
The power laws reach beyond the data as programs do. The tanh units bend them where the data demand it.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from mlperf_predict.models.networks.network import Network, tansig

_NEGLIGIBLE = -30.0  # ln of a term's share; smaller ones would turn into slow subnormal numbers


@dataclass(frozen=True)
class ScalingNetwork(Network):
    """The first units are the terms of the sum. The rest are tanh units, with a head weight each."""

    @classmethod
    def of(cls, inputs: int, terms: int, tanh_units: int = 0) -> Self:
        return cls(inputs, terms + tanh_units, tanh_units)

    @property
    def terms(self) -> int:
        return self.units - self.head_weights

    def head(self, z: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        output, shares, bends = self._forward(z, v)
        by_unit = torch.cat(
            [shares / shares.sum(1, keepdim=True), v[:, :, None] * (1 - bends * bends)], dim=1
        )
        return output, by_unit.mT, bends.mT

    def head_output(self, z: Tensor, v: Tensor) -> Tensor:
        return self._forward(z, v)[0]

    def _forward(self, z: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        terms, bends = z.mT[:, : self.terms], tansig(z.mT[:, self.terms :])
        largest = terms.amax(1, keepdim=True)
        shares = (terms - largest).clamp(min=_NEGLIGIBLE).exp()
        output = largest + shares.sum(1, keepdim=True).log() + v[:, None] @ bends
        return output[:, 0], shares, bends
