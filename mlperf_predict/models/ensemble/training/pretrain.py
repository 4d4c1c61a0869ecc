"""Rebuilds curve_prior.safetensors, in about a minute:

python -m mlperf_predict.models.ensemble.training.pretrain
"""

import numpy as np
import torch
from safetensors.numpy import save_file
from torch import Tensor, nn

from mlperf_predict.models.ensemble.curve_prior import POINTS, SHIPPED, CurvePrior, describe
from mlperf_predict.models.ensemble.training.synthetic_curves import Generator

_AHEAD = np.log([2**0.5, 2, 4, 8, 16, 64])
_UNITS = 64
_BATCH = 512
_PASSES = 8  # over the curves, which are cheaper to read again than to generate


def pretrain(steps: int = 20_000, seed: int = 0) -> CurvePrior:
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    batches = [_batch(random) for _ in range(steps // _PASSES)]
    sizes = [batches[0][0].shape[1], _UNITS, _UNITS, 3 * len(_AHEAD)]
    layers = [nn.Linear(sizes[layer], sizes[layer + 1]) for layer in range(3)]
    network = nn.Sequential(layers[0], nn.SiLU(), layers[1], nn.SiLU(), layers[2])
    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=steps, pct_start=0.1)
    for step in range(steps):
        inputs, slope, change = batches[step % len(batches)]
        optimiser.zero_grad()
        _loss(network(inputs).view(_BATCH, 3, -1), slope, change).backward()
        optimiser.step()
        schedule.step()
    arrays = {"ahead": _AHEAD}
    for number, layer in enumerate(layers):
        arrays[f"weight{number}"] = layer.weight.detach().T.contiguous().numpy()
        arrays[f"bias{number}"] = layer.bias.detach().numpy()
    return CurvePrior(arrays)


def _batch(random: np.random.Generator) -> list[Tensor]:
    curves = Generator(_BATCH, random).curves(POINTS, _AHEAD)
    described = describe(curves.behind, curves.known, curves.is_resource, curves.is_downward)
    return [torch.tensor(values, dtype=torch.float32) for values in (*described, curves.change)]


def _loss(outputs: Tensor, slope: Tensor, change: Tensor) -> Tensor:
    """Pinball loss, over the interval's width: that moves no quantile, and makes smooth curves count."""
    error = change - (slope[:, None] + outputs[:, 0]) * change.new_tensor(_AHEAD)
    below, above = outputs[:, 1].exp(), outputs[:, 2].exp()

    def pinball(excess: Tensor, level: float) -> Tensor:
        return torch.maximum(level * excess, (level - 1) * excess)

    tails = pinball(error.detach() + below, 0.05) + pinball(error.detach() - above, 0.95)
    return ((pinball(error, 0.5) + 2 * tails) / (0.1 + below + above).detach()).mean()


if __name__ == "__main__":
    torch.set_num_threads(1)
    save_file(dict(pretrain().arrays), SHIPPED)
