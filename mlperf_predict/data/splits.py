"""Which configurations a model learns from, and which it is scored on.

Everything here counts configurations, never runs, so no repetition of a test point is ever trained on.
"""

from dataclasses import dataclass
from math import ceil

import numpy as np

from mlperf_predict.errors import UserError

FEWEST_CONFIGURATIONS = 4
FEWEST_TO_HOLD_OUT = 25  # below this, a fifth is too few test points to mean much
FEWEST_TO_TRAIN = 3
FOLDS = 5


@dataclass
class SplitSettings:
    """Each size is a share of the configurations if below 1, and otherwise a count."""

    train: float | None = None  # all that is left
    validation: float = 0.1
    test: float | None = None  # a fifth, or cross-validation on a small table
    folds: int | None = None


@dataclass(frozen=True)
class Fold:
    """Row numbers in the table of configurations."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def split(count: int, settings: SplitSettings, seed: int) -> list[Fold]:
    """One fold for a held-out test set; several, which test each configuration once, to cross-validate."""
    if count < FEWEST_CONFIGURATIONS:
        raise UserError(
            f"Too few rows: the table has {count} distinct configurations, and training and testing need "
            f"at least {FEWEST_CONFIGURATIONS}. Measure more points; repetitions of a point count as one."
        )
    order = np.random.default_rng(seed).permutation(count)
    sized = settings.test is not None or settings.train is not None
    if settings.folds is None and (sized or count >= FEWEST_TO_HOLD_OUT):
        test = _size("test", 0.2 if settings.test is None else settings.test, count, round_up=True)
        return [_fold(order, order[:test], settings)]
    folds = min(FOLDS, count) if settings.folds is None else settings.folds
    if sized or not 2 <= folds <= count:
        raise UserError(
            f"split.folds must be from 2 to {count}, and goes without split.train and split.test."
        )
    return [_fold(order, test, settings) for test in np.array_split(order, folds)]


def split_at_scale(values: np.ndarray) -> Fold | None:
    """Test on the largest values, about a fifth of the rows. None if too little would be left to train on."""
    levels = np.unique(values)
    if len(levels) < 3:
        return None
    cuts = levels[1:-1]  # a trend needs two levels to learn from
    cut = min(cuts, key=lambda level: abs(np.mean(values > level) - 0.2))
    small = np.flatnonzero(values <= cut)
    return Fold(small, small[:0], np.flatnonzero(values > cut)) if len(small) >= FEWEST_TO_TRAIN else None


def _fold(order: np.ndarray, test: np.ndarray, settings: SplitSettings) -> Fold:
    rest = order[~np.isin(order, test)]
    validation = _size("validation", settings.validation, len(order))
    left = len(rest) - validation
    train = left if settings.train is None else _size("train", settings.train, len(order))
    if not len(test) or not FEWEST_TO_TRAIN <= train <= left:
        raise UserError(
            f"Cannot take {max(train, FEWEST_TO_TRAIN)} training, {validation} validation and {len(test)} "
            f"test configurations from {len(order)}; at least one must be for testing. "
            "Change split.train, split.validation or split.test, or measure more points."
        )
    return Fold(np.sort(rest[validation:][:train]), np.sort(rest[:validation]), np.sort(test))


def _size(part: str, size: float, count: int, round_up: bool = False) -> int:
    if 0 <= size < 1:
        exact = round(size * count, 9)
        return ceil(exact) if round_up else int(exact)
    if size >= 1 and float(size).is_integer():
        return int(size)
    raise UserError(f"split.{part} must be a share below 1 or a whole count, not {size}.")
