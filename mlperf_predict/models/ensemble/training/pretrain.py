"""Trains the curve prior on generated curves. This rebuilds curve_prior.safetensors in about a minute:

    python -m mlperf_predict.models.ensemble.training.pretrain

A curve is a sum of the usual terms, each present or not and of random weight, times what no formula has: a
random walk of the level, one of the slope, steps and noise. The numbers here are our prior on programs. They
are round, since real curves (docs/benchmarks.md names them) gave no more than the direction of each.
"""

from dataclasses import dataclass

import numpy as np
import torch
from safetensors.numpy import save_file
from torch import Tensor, nn

from mlperf_predict.models.ensemble.extrapolation import POINTS, SHIPPED, CurvePrior, describe

_OCTAVE = np.log(2)
_AHEAD = np.log([2**0.5, 2, 4, 8, 16, 64])
_UNITS = 64
_BATCH = 512
_PASSES = 8  # over the curves, which are cheaper to read again than to generate


@dataclass(frozen=True)
class Curves:
    """One row per curve. Distances are in ln units from the last known point."""

    behind: np.ndarray  # of the known points, the last one first; a short curve repeats its first point
    known: np.ndarray  # their ln(time)
    is_resource: np.ndarray  # whether the axis is known to count processors or the like
    is_downward: np.ndarray  # whether the points ahead have smaller values
    change: np.ndarray  # of ln(time), at each distance ahead


class Generator:
    def __init__(self, count: int, random: np.random.Generator) -> None:
        self._random, self._column = random, (count, 1)

    def curves(self, points: int, ahead: np.ndarray) -> Curves:
        behind = self._spacing(points)
        way = np.hstack([-behind[:, ::-1], np.tile(ahead, (len(behind), 1))])
        is_resource, is_downward = self._chance(0.62), self._chance(0.12)
        # ln of the input, over its largest measured value and over the value where parallelism starts.
        x = np.where(is_downward, way[:, :1] - way, way)
        start = way[:, :1] - 2 * is_downward - self._chance(0.5) * self._random.exponential(1, self._column)
        logarithm = np.logaddexp(0, 3 * (x - start)) / np.logaddexp(0, -3 * start)

        is_parallel = is_resource | self._chance(0.12)  # a name does not always tell
        kind = np.where(is_parallel, self._random.choice(3, self._column, p=[0.6, 0.25, 0.15]), 3)
        laws = self._strong(x, logarithm), self._weak(x, logarithm), self._collective(x, logarithm)
        log_time = np.log(np.choose(kind, [*laws, self._size(x)]))

        is_exact = self._chance(0.06)
        roughness = np.minimum(0.05 * self._lognormal(0, 1) * np.where(kind == 1, 0.7, 1), 0.3)
        roughness *= np.where(is_exact, 0.02, 1)
        steps = self._steps(way, roughness) * np.where(is_downward, -1, 1)
        # One node needs no network, which a strong-scaling curve hardly shows.
        has_jump = is_parallel & ~is_downward & self._chance(np.where(kind == 0, 0.1, 0.4))
        jump = self._random.exponential(1, self._column) * np.where(kind == 0, self._normal(0, 0.3), 0.5)
        log_time += ~is_exact * (steps - (way == way[:, :1]) * has_jump * jump)
        log_time += roughness * (self._walks(way) + self._noise(way))

        known = log_time[:, :points][:, ::-1]
        return Curves(
            behind, known, is_resource[:, 0], is_downward[:, 0], log_time[:, points:] - known[:, :1]
        )

    def _spacing(self, points: int) -> np.ndarray:
        """Mostly doublings, sometimes uneven, sometimes 1, 2, 3 and so on."""
        count = self._random.choice(np.arange(2, 8), self._column, p=[0.03, 0.07, 0.3, 0.2, 0.15, 0.25])
        octaves = self._random.choice([0.3, 0.5, 1, 2, 3], self._column, p=[0.08, 0.12, 0.62, 0.13, 0.05])
        left = count - np.arange(points - 1)
        gaps = _OCTAVE * octaves * np.exp(self._random.normal(0, 0.4, left.shape) * self._chance(0.35))
        gaps = np.where(self._chance(0.1), np.log(np.maximum(left, 2) / np.maximum(left - 1, 1)), gaps)
        return np.pad((gaps * (left > 1)).cumsum(axis=1), ((0, 0), (1, 0)))

    def _strong(self, x: np.ndarray, logarithm: np.ndarray) -> np.ndarray:
        """Work that is shared out, and overheads that overtake it somewhere near the largest run."""

        def overhead(chance: float, exponent: np.ndarray | float, later: float = 0) -> np.ndarray:
            crossover = self._normal(0.9 + later, 1.3)
            return self._chance(chance) * np.exp(exponent * (x - crossover) - crossover)

        work = np.exp(-x * np.where(self._chance(0.35), 1, self._uniform(0.7, 1.12)))
        growth = np.where(self._chance(0.3), self._uniform(1.3, 3), self._uniform(0.3, 0.8))
        serial, tree = overhead(0.65, 0), overhead(0.35, 0, 0.3) * logarithm
        contention = overhead(0.55, np.where(self._chance(0.5), 1, growth), 0.5)
        halo = overhead(0.55, -self._random.choice([1 / 3, 1 / 2, 2 / 3], self._column))
        return work + serial + tree + contention + halo

    def _weak(self, x: np.ndarray, logarithm: np.ndarray) -> np.ndarray:
        tree = self._chance(0.8) * self._lognormal(-1.5, 1.2) * logarithm
        contention = self._chance(0.2) * self._lognormal(-3, 1.5) * np.exp(self._uniform(0.5, 1) * x)
        shared = self._chance(0.25) * self._lognormal(0, 1) * np.exp(x.min(axis=1, keepdims=True) - x)
        return 1 + tree + contention + shared

    def _collective(self, x: np.ndarray, logarithm: np.ndarray) -> np.ndarray:
        exponent = np.where(self._chance(0.6), 1, self._uniform(0.3, 1.3))
        latency = self._chance(0.6) * self._lognormal(-2, 1.5) + self._chance(0.7) * logarithm
        return latency + self._lognormal(0, 2) * np.exp(exponent * x)

    def _size(self, x: np.ndarray) -> np.ndarray:
        """A power of the size, perhaps times its logarithm, and a fixed cost, a lower or a higher power."""
        round_power = self._random.choice([0.5, 1.5, 2, 3], self._column, p=[0.1, 0.2, 0.35, 0.35])
        power = np.where(
            self._chance(0.8), 1, np.where(self._chance(0.5), round_power, self._uniform(0.2, 2))
        )
        main = np.exp(power * x) * np.where(self._chance(0.15), 1 + np.maximum(x, -9) / 10, 1)
        fixed = self._chance(0.8) * self._lognormal(-2.6, 2.5) ** power
        lower = self._chance(0.2) * self._lognormal(-1, 1.5) * np.exp(self._uniform(0.2, 0.7) * power * x)
        higher = self._chance(0.05) * self._lognormal(-2, 2) * np.exp((power + self._uniform(0.5, 1.5)) * x)
        return main + fixed + lower + higher

    def _walks(self, way: np.ndarray) -> np.ndarray:
        """Of the level, and of a slope that fades. The way ahead may be rougher, or smoother."""
        gaps = np.diff(way, axis=1, prepend=way[:, :1])
        scale = np.sqrt(gaps) * np.where(way > 0, self._lognormal(0, 0.5), 1)
        shifts, slopes = (size * self._lognormal(0, 0.6) * scale * self._heavy(way) for size in (0.8, 0.55))
        for point in range(1, way.shape[1]):
            slopes[:, point] += slopes[:, point - 1] * np.exp(-gaps[:, point])
        return (shifts + slopes * gaps).cumsum(axis=1)

    def _steps(self, way: np.ndarray, roughness: np.ndarray) -> np.ndarray:
        """A cache that overflows, or a second switch: mostly to the slow side."""
        occurs = self._random.random(way.shape) < 0.08 * np.diff(way, axis=1, prepend=way[:, :1])
        sign = np.where(self._random.random(way.shape) < 0.8, 1, -1)
        return (occurs * sign * self._random.exponential(0.1 + 3 * roughness, way.shape)).cumsum(axis=1)

    def _noise(self, way: np.ndarray) -> np.ndarray:
        stalls = (self._random.random(way.shape) < 0.03) * self._random.exponential(8, way.shape)
        noise = self._lognormal(0, 0.6) * (0.9 * self._heavy(way) + stalls)
        return np.where(way == way[:, :1], noise[:, :1], noise)

    def _heavy(self, like: np.ndarray) -> np.ndarray:
        return self._random.standard_t(4, like.shape)

    def _chance(self, probability: float | np.ndarray) -> np.ndarray:
        return self._random.random(self._column) < probability

    def _uniform(self, low: float, high: float) -> np.ndarray:
        return self._random.uniform(low, high, self._column)

    def _normal(self, mean: float, deviation: float) -> np.ndarray:
        return self._random.normal(mean, deviation, self._column)

    def _lognormal(self, mean: float, deviation: float) -> np.ndarray:
        return np.exp(self._normal(mean, deviation))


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
