"""How much each input, and each pair of inputs, contributes to the time.

The variance of ln(predicted time) over the measured region is split up. With independent inputs the
shares are Sobol's indices of first and second order. Where inputs overlap, they divide what they
explain in common equally (the Shapley value).
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations, permutations

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from scipy.linalg import cho_factor, cho_solve, cholesky, solve_triangular

from mlperf_predict.analysis.space import InputSpace

Predict = Callable[[pd.DataFrame], np.ndarray]

_POINTS = 4000
_KNOTS = 24
_PAIR_KNOTS = 8
_PAIRED_INPUTS = 7
_ORDERS = 24
_RIDGE = 1e-6


@dataclass(frozen=True)
class Contribution:
    input: str
    companions: tuple[str, ...]  # inputs that move with this one alone; the share is theirs together
    share: float  # of the variance of ln(time), from 0 to 1
    swing: float  # the time at this input's slowest value over that at its fastest

    @property
    def label(self) -> str:
        return f"{self.input} (with {', '.join(self.companions)})" if self.companions else self.input


@dataclass(frozen=True)
class Interaction:
    inputs: tuple[str, str]
    share: float  # what the two explain together beyond their own shares

    @property
    def label(self) -> str:
        return " x ".join(self.inputs)


@dataclass(frozen=True)
class Contributions:
    inputs: list[Contribution]  # the largest first
    pairs: list[Interaction]  # likewise
    remainder: float  # three or more inputs acting together; with it, all shares sum to 1
    recomputed: dict[str, tuple[str, ...]]  # input: the several free inputs whose shares include its effect


def find_contributions(predict: Predict, space: InputSpace) -> Contributions:
    sources = {name: space.sources(name) for name in space.measured}
    recomputed = {name: free for name, free in sources.items() if len(free) > 1}
    points = space.sample(_POINTS)
    log_time = np.log(predict(points))
    if not space.free or log_time.std() < 1e-9:
        inert = [Contribution(name, space.companions(name), 0.0, 1.0) for name in space.free]
        return Contributions(inert, [], 0.0, recomputed)
    target = (log_time - log_time.mean()) / np.sqrt(len(points)) / log_time.std()

    positions = [_position(points, name, space, target) for name in space.free]
    bases = [_hats(position, _KNOTS) for position in positions]
    shares = _shapley(bases, target)
    additive = np.hstack(bases)
    weights = np.split(_regress(additive, log_time - log_time.mean()), _block_starts(bases)[1:])
    inputs = [
        Contribution(name, space.companions(name), float(share), float(np.exp(np.ptp(basis @ weight))))
        for name, share, basis, weight in zip(space.free, shares, bases, weights, strict=True)
    ]

    gains = {}
    for i, j in combinations(sorted(np.argsort(-shares)[:_PAIRED_INPUTS]), 2):
        product = _hats(positions[i], _PAIR_KNOTS)[:, :, None] * _hats(positions[j], _PAIR_KNOTS)[:, None, :]
        design = np.hstack([additive, product.reshape(len(points), -1)])
        gains[space.free[i], space.free[j]] = max(
            target @ design @ _regress(design, target) - shares.sum(), 0
        )
    # Pairs of overlapping inputs can each claim the same variance.
    room, claimed = max(1 - shares.sum(), 0), sum(gains.values())
    scale = min(1, room / claimed) if claimed else 0
    pairs = [Interaction(names, float(gain * scale)) for names, gain in gains.items()]
    return Contributions(
        sorted(inputs, key=lambda item: -item.share),
        sorted(pairs, key=lambda item: -item.share),
        float(max(room - claimed, 0)),
        recomputed,
    )


def _position(points: pd.DataFrame, name: str, space: InputSpace, target: np.ndarray) -> np.ndarray:
    """A number's own scale; categories are lined up from the fastest to the slowest."""
    if is_numeric_dtype(points[name]):
        return space.coordinate(points, name)
    return pd.Series(target).groupby(points[name], observed=True).transform("mean").to_numpy()


def _hats(position: np.ndarray, most: int) -> np.ndarray:
    """A basis of the piecewise linear functions of `position`; of all functions, if it has few values."""
    knots = np.unique(position)
    if len(knots) > most:
        knots = knots[np.linspace(0, len(knots) - 1, most).round().astype(int)]
    return np.column_stack([np.interp(position, knots, peak) for peak in np.eye(len(knots))])


def _block_starts(bases: list[np.ndarray]) -> np.ndarray:
    return np.cumsum([0, *(basis.shape[1] for basis in bases[:-1])])


def _gram(design: np.ndarray) -> np.ndarray:
    return design.T @ design + _RIDGE * np.eye(design.shape[1])


def _regress(design: np.ndarray, target: np.ndarray) -> np.ndarray:
    return cho_solve(cho_factor(_gram(design)), design.T @ target)


def _shapley(bases: list[np.ndarray], target: np.ndarray) -> np.ndarray:
    """The variance that each basis adds to those before it, averaged over their orders."""
    design = np.hstack(bases)
    gram, moment = _gram(design), design.T @ target
    columns = np.split(np.arange(design.shape[1]), _block_starts(bases)[1:])
    if len(bases) <= 4:
        orders = [list(order) for order in permutations(range(len(bases)))]
    else:
        rng = np.random.default_rng(0)
        orders = [rng.permutation(len(bases)).tolist() for _ in range(_ORDERS)]
        orders += [order[::-1] for order in orders]
    shares = np.zeros(len(bases))
    for order in orders:
        index = np.concatenate([columns[block] for block in order])
        added = solve_triangular(cholesky(gram[np.ix_(index, index)], lower=True), moment[index], lower=True)
        shares[order] += np.add.reduceat(added**2, _block_starts([bases[block] for block in order]))
    return shares / len(orders)
