"""How each input acts on the time: its share of the variation, and its scaling exponents.

The variance of ln(predicted time) over the measured region is split up. With independent inputs the
shares are Sobol's indices of first and second order. The effects of all inputs are fitted together,
so an input that merely rises along with an important one gets no credit for it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from mlperf_predict.design.measured_space import MeasuredSpace

Predict = Callable[[pd.DataFrame], np.ndarray]

SMALLEST_SHARE = 0.001  # of a pair or of the remainder, that is worth showing
_POINTS = 4000
_KNOTS = 24
_PAIR_KNOTS = 8
_PAIRED_INPUTS = 7
_RIDGE = 1e-2
_SMALLEST_STEP = 1.2  # over a shorter one, the model's ripples would pass for scaling
_MOST_STEPS = 16
_POINTS_PER_STEP = 64


@dataclass(frozen=True)
class Contribution:
    inputs: tuple[str, ...]  # a free input and those that move with it alone, or else a pair
    share: float  # of the variance of ln(time), from 0 to 1; a pair's is beyond the two own shares
    swing: float | None = None  # the time at a free input's slowest value over that at its fastest

    @property
    def label(self) -> str:
        first, *others = self.inputs
        if self.swing is None:
            return " x ".join(self.inputs)
        return f"{first} (with {', '.join(others)})" if others else first


@dataclass(frozen=True)
class Contributions:
    inputs: list[Contribution]  # the largest first
    pairs: list[Contribution]  # likewise
    remainder: float  # three or more inputs acting together; with it, all shares sum to 1


def find_contributions(predict: Predict, space: MeasuredSpace) -> Contributions:
    together = [(name, *space.companions(name)) for name in space.free]
    points = space.sample(_POINTS)
    log_time = np.log(predict(points))
    if not space.free or log_time.std() < 1e-9:
        return Contributions([Contribution(names, 0.0, 1.0) for names in together], [], 0.0)
    scale = np.sqrt(len(points)) * log_time.std()
    target = (log_time - log_time.mean()) / scale

    positions = [_position(points, name, space, target) for name in space.free]
    bases = [_hats(position, _KNOTS) for position in positions]
    additive = np.hstack(bases)
    weights = np.split(_regress(additive, target), np.cumsum([basis.shape[1] for basis in bases[:-1]]))
    effects = np.array([basis @ weight for basis, weight in zip(bases, weights, strict=True)])
    variances = effects.var(axis=1)
    shares = (target @ effects.sum(axis=0)) * variances / variances.sum()
    swings = np.exp(np.ptp(effects, axis=1) * scale)
    inputs = list(map(Contribution, together, shares.tolist(), swings.tolist()))

    gains = {}
    for i, j in combinations(sorted(np.argsort(-shares)[:_PAIRED_INPUTS]), 2):
        product = _hats(positions[i], _PAIR_KNOTS)[:, :, None] * _hats(positions[j], _PAIR_KNOTS)[:, None, :]
        design = np.hstack([additive, product.reshape(len(points), -1)])
        gains[space.free[i], space.free[j]] = max(
            target @ design @ _regress(design, target) - shares.sum(), 0
        )
    # Pairs of overlapping inputs can each claim the same variance.
    room, claimed = max(1 - shares.sum(), 0), sum(gains.values())
    granted = min(1, room / claimed) if claimed else 0
    pairs = [Contribution(names, float(gain * granted)) for names, gain in gains.items()]
    return Contributions(
        sorted(inputs, key=lambda item: -item.share),
        sorted(pairs, key=lambda item: -item.share),
        float(max(room - claimed, 0)),
    )


def _position(points: pd.DataFrame, name: str, space: MeasuredSpace, target: np.ndarray) -> np.ndarray:
    """A number's own scale; categories are lined up from the fastest to the slowest."""
    if space[name].is_number:
        return space.coordinate(points, name)
    return pd.Series(target).groupby(points[name], observed=True).transform("mean").to_numpy()


def _hats(position: np.ndarray, most: int) -> np.ndarray:
    """A basis of the piecewise linear functions of `position`; of all functions, if it has few values."""
    knots = np.unique(position)
    knots = knots[np.linspace(0, len(knots) - 1, min(len(knots), most)).round().astype(int)]
    return np.column_stack([np.interp(position, knots, peak) for peak in np.eye(len(knots))])


def _regress(design: np.ndarray, target: np.ndarray) -> np.ndarray:
    return np.linalg.solve(design.T @ design + _RIDGE * np.eye(design.shape[1]), design.T @ target)


def find_exponents(predict: Predict, space: MeasuredSpace) -> pd.DataFrame:
    """k in time ~ input^k between measured values, as a median over the other inputs' values.

    The columns are `input`, `start`, `end` and `exponent`, from each input's small end to its large end.
    Only free numbers that can move by themselves have rows. Derived inputs move with them.
    """
    others = space.measured.sample(frac=1, random_state=0).head(_POINTS_PER_STEP)[space.free]
    found = []
    for name in space.free:
        if not space[name].is_number or len(values := _steps(space.measured[name])) < 2:
            continue
        points = space.complete(
            pd.concat([others.assign(**{name: value}) for value in values], ignore_index=True)
        )
        possible = space.resembles_measured(points, [name])
        log_time = np.full(len(points), np.nan)
        if possible.any():
            log_time[possible] = np.log(predict(points[possible]))
        slopes = np.diff(log_time.reshape(len(values), -1), axis=0) / np.diff(np.log(values))[:, None]
        for start, end, slope in zip(values, values[1:], slopes, strict=False):
            if not np.isnan(slope).all():
                found.append((name, start, end, np.nanmedian(slope)))
    return pd.DataFrame(found, columns=["input", "start", "end", "exponent"])


def _steps(measured: pd.Series) -> list[float]:
    values = np.unique(measured[measured > 0].to_numpy(dtype=float)).tolist()
    if len(values) < 2:
        return values
    ratio = max(_SMALLEST_STEP, (values[-1] / values[0]) ** (1 / _MOST_STEPS))
    steps = values[:1]
    for value in values:
        if steps[-1] * ratio <= value <= values[-1] / ratio:
            steps.append(value)
    return [*steps, values[-1]]
