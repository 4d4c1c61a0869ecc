"""J'J of a batch of networks, without forming J.

The Jacobian's column for the weight from input i to unit u is x_i d_u, where d_u is the output's
slope in that unit. So the entry for (i, u) and (j, w) sums (x_i x_j)(d_u d_w) over the rows, which
is symmetric in the inputs and in the units apart: (pairs of units) x (pairs of inputs) holds every
distinct entry, for a quarter of the multiplications. The head's few columns are multiplied plainly.
"""

from functools import lru_cache

import torch
from torch import Tensor


def distinct_entries(inputs: Tensor, by_unit: Tensor, by_head: Tensor) -> Tensor:
    """A row a network, from (I, n), (B, U, n) and (B, V, n). Slices of a table add up."""
    layer_layer = _pair_products(by_unit) @ _pair_products(inputs).T
    layer_head = (inputs[:, None] * by_unit[:, None]).flatten(1, 2) @ by_head.mT
    head_head = by_head @ by_head.mT
    return torch.cat([layer_layer.flatten(1), layer_head.flatten(1), head_head.flatten(1)], dim=1)


def assemble(entries: Tensor, inputs: int, units: int, head_weights: int) -> Tensor:
    """The whole matrices, (B, P, P)."""
    places = _places(inputs, units, head_weights, entries.device)
    return entries.gather(1, places.flatten().expand(len(entries), -1)).unflatten(1, places.shape)


def _pair_products(rows: Tensor) -> Tensor:
    """Each row times itself and the half of the rows that follow it in a circle, which meets every pair.

    Unlike a triangle, that is one strided multiplication with nothing to gather.
    """
    count = rows.shape[-2]
    circle = torch.cat([rows, rows[..., : count // 2, :]], dim=-2)
    return (circle.unfold(-2, count, 1).mT * rows.unsqueeze(-3)).flatten(-3, -2)


def _pair_places(count: int) -> Tensor:
    """Where `_pair_products` puts the product of rows a and b."""
    a = torch.arange(count)[:, None]
    place = (a.T - a) % count * count + a
    return torch.minimum(place, place.T)


@lru_cache(maxsize=8)
def _places(inputs: int, units: int, head_weights: int, device: torch.device) -> Tensor:
    """Where `distinct_entries` puts each entry of the matrix."""
    layer = inputs * units
    input_pairs, unit_pairs = inputs * (inputs // 2 + 1), units * (units // 2 + 1)
    layer_layer = _pair_places(units)[None, :, None, :] * input_pairs + _pair_places(inputs)[:, None, :, None]
    rest = unit_pairs * input_pairs + torch.arange((layer + head_weights) * head_weights)
    with_head = rest.view(layer + head_weights, head_weights)
    with_layer = torch.cat([layer_layer.reshape(layer, layer), with_head[:layer].T])
    return torch.cat([with_layer, with_head], dim=1).to(device)
