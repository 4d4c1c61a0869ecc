"""From a table to a panel of networks, and the errors on the rows that they held out."""

from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from mlperf_predict.models.ensemble.coordinates import Coordinates
from mlperf_predict.models.ensemble.design import Design, Kind
from mlperf_predict.models.ensemble.evidence import ROUND, Observer
from mlperf_predict.models.ensemble.family import LONG_TABLE, Family
from mlperf_predict.models.ensemble.members import (
    BEND_ROUNDS,
    LAST_ROUNDS,
    LAW_ROUNDS,
    SEARCH_ROUNDS,
    Nursery,
)
from mlperf_predict.models.ensemble.panel import Panel
from mlperf_predict.models.ensemble.scaling_network import ScalingNetwork
from mlperf_predict.models.features import Features
from mlperf_predict.models.method import Training, TrainingStep
from mlperf_predict.models.networks.hardware import find_device, require_memory
from mlperf_predict.optim.levenberg_marquardt import Iteration

_EXTRAS = [{Kind.CROSSING}, {Kind.CROSSING, Kind.LOGARITHM}, {Kind.STEP}, {Kind.CROSSING, Kind.STEP}]
_MOST_WEIGHTS = 400  # tanh units are given up to stay near this
# Neighbouring rows are not independent, so the evidence of a whole table would leave one network
# all the votes. It counts as that of this many rows, and fewer still between the families.
_WITNESSES = 2.0
_FAMILY_WITNESSES = 0.7
_CLEAN_FIT = 0.06  # root mean square error in ln(time) under which a law is believed beyond the data


@dataclass(frozen=True)
class _Size:
    terms: tuple[int, ...]  # of each law
    bends: int

    @classmethod
    def for_table(cls, rows: int, columns: int) -> "_Size":
        """A long table pins its networks down, so it takes fewer and larger ones."""
        terms, bends = ((3, 2, 1) * 4, 8) if rows <= LONG_TABLE else ((3, 3, 2, 3), 16)
        return cls(terms, max(2, min(bends, _MOST_WEIGHTS // columns - max(terms))))


@torch.no_grad()
def train_panel(training: Training) -> tuple[Panel, np.ndarray]:
    """Each law that the search finds is grown twice: with extra columns, and with tanh units."""
    device, random = find_device(training.device), np.random.default_rng(training.seed)
    log_times = np.log(training.times)
    features = Features.fit(training.inputs, log=True)
    columns = len(features.sources) + 1
    size = _Size.for_table(len(log_times), columns)
    require_memory(ScalingNetwork.of(columns, max(size.terms), size.bends), 2 * len(size.terms))
    normalised, observe = features.transform(training.inputs), _reporter(training)
    coordinates = Coordinates.fit(training.inputs, features)
    places = torch.from_numpy(coordinates.locate(training.inputs))

    def nursery(design: Design) -> Nursery:
        return Nursery(
            design, design.matrix(normalised), log_times - log_times.mean(), random, device, observe
        )

    bending, seen = nursery(Design(features)), _folds(len(log_times), len(size.terms), random)
    found = bending.search(size.terms, seen)
    enriching = nursery(Design.with_extras(features, normalised, bending.steps(*found)))
    extras = [_EXTRAS[member % len(_EXTRAS)] for member in range(len(size.terms))]
    laws, law_record = Family.finish(enriching, *enriching.enrich(*found, extras), places, coordinates.axes)
    bent, bent_record = Family.finish(bending, *bending.bend(*found, size.bends), places, coordinates.axes)

    votes = _votes(np.array([law_record.evidence, bent_record.evidence]))
    misfit = np.sqrt(((laws.outputs(normalised) - enriching.targets[:, None]) ** 2).mean(axis=0)).min()
    leeway = 2 * max(0.0, 1 - float(misfit) / _CLEAN_FIT)
    panel = Panel([laws, bent], coordinates, votes, float(log_times.mean()), leeway)

    say = ~np.vstack([seen, seen]).T * (votes + 1e-12)
    errors = np.hstack([law_record.errors, bent_record.errors])
    return panel, (errors * say).sum(axis=1) / say.sum(axis=1)


def _votes(evidence: np.ndarray) -> np.ndarray:
    """From each network's evidence for a row, as (families, networks)."""
    best = evidence.max(axis=1, keepdims=True)
    within = softmax(_WITNESSES * evidence, axis=1)
    return (within * softmax(_FAMILY_WITNESSES * best)).ravel()


def _folds(rows: int, members: int, random: np.random.Generator) -> np.ndarray:
    """Which rows each member fits. Every row is held out by at least one."""
    folds = min(rows, members)
    return random.permutation(rows) % folds != np.arange(members)[:, None] % folds


def _reporter(training: Training) -> Observer:
    """Reports the middle network of whichever batch is in training."""
    numbers = count(1)
    limit = ROUND.iterations * (
        SEARCH_ROUNDS.most + LAW_ROUNDS.most + BEND_ROUNDS.most + 2 * LAST_ROUNDS.most
    )

    def observe(iteration: Iteration, squares: Tensor, seen: Tensor) -> None:
        errors = [(squares * rows).sum(1) / rows.sum(1) for rows in (seen, 1 - seen)]
        figures = torch.stack([*errors, iteration.damping, iteration.gradient_norm])
        fitted, held_out, *rest = figures.nanmedian(1).values.tolist()
        training.on_step(
            TrainingStep(next(numbers), limit, fitted, None if np.isnan(held_out) else held_out, *rest)
        )

    return observe
