"""J'WJ and J'Wr of a batch of networks, for a third of the multiplications that J'J takes.

The Jacobian's column for the weight from input i to unit u is x_i d_u, where d_u is the output's
slope in that unit. So the entry for (i, u) and (j, w) sums (x_i x_j)(d_u d_w) over the rows, which
is symmetric in the inputs and in the units apart: (pairs of inputs) x (pairs of units) holds every
distinct entry of that block. The head's few columns, and the residuals, are multiplied plainly.
"""

from functools import lru_cache

import torch
from torch import Tensor

from mlperf_predict.models.network import Network

_TILE_VALUES = {"cpu": 2**17, "cuda": 2**27}  # of products at a time; on a CPU, about a core's own cache


def normal_equations(
    network: Network, weights: Tensor, inputs: Tensor, targets: Tensor, row_weights: Tensor
) -> tuple[Tensor, Tensor]:
    """(B, P, P) and (B, P)."""
    pairs = weights.new_zeros(len(weights), _pair_count(network.inputs), _pair_count(network.units))
    rest = weights.new_zeros(len(weights), network.head_weights + 1, network.size + 1)
    for rows in network.slices(weights, inputs):
        output, by_unit, by_head = network.slopes(weights, inputs[rows])
        root = row_weights[:, None, rows].sqrt()
        plain = torch.cat([by_head, (output - targets[rows])[:, None]], dim=1).mul_(root)
        _accumulate(pairs, rest, inputs[rows].T.contiguous(), by_unit * root, plain)

    entries = torch.cat([pairs.flatten(1), rest.flatten(1)], dim=1)
    places = _places(network.inputs, network.units, network.head_weights, weights.device)
    matrices = entries.gather(1, places.flatten().expand(len(entries), -1)).unflatten(1, places.shape)
    return matrices, rest[:, -1, :-1]


def _accumulate(pairs: Tensor, rest: Tensor, inputs: Tensor, by_unit: Tensor, plain: Tensor) -> None:
    """Add (pairs of inputs) x (pairs of units) to `pairs`, and `plain` x [J r] to `rest`.

    The products are made a tile of networks and rows at a time, and used while they are still in the cache.
    The narrow factor stands on the left, which BLAS multiplies half as fast again.
    """
    (batch, units, rows), layer = by_unit.shape, len(inputs) * by_unit.shape[1]
    room = _TILE_VALUES[inputs.device.type] // max(pairs.shape[2], rest.shape[2])
    length = min(rows, max(64, room // 8 * 8))
    group = max(1, room // length)

    input_pairs = _multiply(_shifted(inputs), inputs).flatten(0, 1).expand(batch, -1, -1)
    whole = pairs, rest, input_pairs, _shifted(by_unit), by_unit[:, None], plain
    for some_pairs, some_rest, *factors in zip(*(part.split(group) for part in whole), strict=True):
        tiles = zip(*(part.split(length, dim=-1) for part in (inputs[:, None], *factors)), strict=True)
        for x, x_pairs, shifted, slopes, others in tiles:
            some_pairs.baddbmm_(x_pairs, _multiply(shifted, slopes).flatten(1, 2).mT)
            columns = x.new_empty(len(slopes), rest.shape[2], x.shape[2])
            torch.mul(x, slopes, out=columns[:, :layer].unflatten(1, (-1, units)))
            columns[:, layer:] = others
            some_rest.baddbmm_(others, columns.mT)


def _shifted(rows: Tensor) -> Tensor:
    """The rows turned in a circle by 0, 1, ... up to half their count: (..., turns, count, n).

    Times the rows themselves, that meets every pair in one strided product, with nothing to gather.
    """
    count = rows.shape[-2]
    return torch.cat([rows, rows[..., : count // 2, :]], dim=-2).unfold(-2, count, 1).mT


def _multiply(shifted: Tensor, rows: Tensor) -> Tensor:
    """Left to itself, torch would copy the odd strides of `shifted`."""
    return torch.mul(shifted, rows, out=rows.new_empty(shifted.shape))


def _pair_count(count: int) -> int:
    return count * (count // 2 + 1)


def _pair_places(count: int) -> Tensor:
    """Where the product of rows a and b lies among those of `_shifted`."""
    a = torch.arange(count)[:, None]
    place = (a.T - a) % count * count + a
    return torch.minimum(place, place.T)


@lru_cache(maxsize=8)
def _places(inputs: int, units: int, head_weights: int, device: torch.device) -> Tensor:
    """Where each entry of the matrix lies in `pairs` and `rest`, laid end to end."""
    layer, size = inputs * units, inputs * units + head_weights
    input_pairs, unit_pairs = _pair_count(inputs), _pair_count(units)
    pairs = _pair_places(inputs)[:, None, :, None] * unit_pairs + _pair_places(units)[None, :, None, :]
    head_rows = (
        input_pairs * unit_pairs + torch.arange(head_weights)[:, None] * (size + 1) + torch.arange(size)
    )
    layer_rows = torch.cat([pairs.reshape(layer, layer), head_rows[:, :layer].T], dim=1)
    return torch.cat([layer_rows, head_rows]).to(device)
