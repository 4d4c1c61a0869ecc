"""From a table to an ensemble, step by step."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax
from threadpoolctl import threadpool_limits
from torch import Tensor

from mlperf_predict.models.ensemble.committee import Columns, Committee, Family
from mlperf_predict.models.ensemble.estimator import LONG_TABLE, Ensemble, Settings, rare_label_factor
from mlperf_predict.models.ensemble.extrapolation import Extrapolation
from mlperf_predict.models.ensemble.kriging import Coordinates, Kriging
from mlperf_predict.models.ensemble.training.kriging_fit import Process
from mlperf_predict.models.ensemble.training.regularisation import Observer, ScalingNetwork
from mlperf_predict.models.ensemble.training.stages import Stages
from mlperf_predict.models.features import Features, Points
from mlperf_predict.models.method import Training, TrainingStep
from mlperf_predict.models.networks.network import find_device
from mlperf_predict.models.noise import ErrorScale
from mlperf_predict.models.registry import EnsembleOptions, read_options
from mlperf_predict.optim.levenberg_marquardt import Iteration
from mlperf_predict.table.roles import resource_columns

_MOST_LABELS = 48  # a category with more gets an offset per label, and no weights
_MOST_WEIGHTS = 400  # tanh units are given up to stay near this, as a step costs its cube
_FEWEST_TANH_UNITS = 2
_LEAST_WEIGHT = 0.01  # a network with less would cost time and change nothing
_UNSEEN_DISAGREEMENT = 1.5  # networks differ so much more at a new point than at a fitted row
_LABEL_VARIANCE_ROWS = 3.0  # a label with at most so many rows has twice the variance
_KERNEL_ROWS = 640  # the likelihood costs their cube
_WORTHWHILE = 0.98  # kriging must cut the held-out error to this share to earn its time,
_WORTHWHILE_ROWS = 200  # where there are rows enough to tell
_OFFSET_RIDGE = 0.01  # leaves to the offsets what labels and numbers explain equally well
_OFFSET_SWEEPS = 20


@dataclass(frozen=True)
class _Networks:
    """The committee, and a value for each row."""

    committee: Committee
    held_out_errors: np.ndarray  # of the networks that did not fit the row
    fold_residuals: np.ndarray  # (rows, networks), while each network held some rows out
    fold_weights: np.ndarray  # (rows, networks): shares of 1, among the networks that held the row out
    law_residuals: np.ndarray  # of the family without tanh units
    robust_weights: np.ndarray  # of its best network


@torch.inference_mode()
def train(training: Training, settings: Settings) -> Ensemble:
    inputs, log_times = training.inputs, np.log(training.times)
    features = Features.fit(inputs, log=True)
    settings = settings.for_table(len(inputs), len(features.numbers))
    points, labels = features.encode(inputs), features.label_counts
    # Too many labels for weights of their own, or a label a row, which leaves nothing for weights to learn.
    is_crowded = [size > _MOST_LABELS or size >= len(inputs) for size in labels]
    columns = Columns(features.span, np.where(is_crowded, 0, labels).astype(int).tolist())
    offsets = label_offsets(points, labels, log_times)
    targets = log_times - log_times.mean() - sum(map(np.take, offsets, points.labels.T))

    random, device = np.random.default_rng(training.seed), find_device(training.device)
    counts = [np.bincount(codes, minlength=size) for codes, size in zip(points.labels.T, labels, strict=True)]
    observer, options = _reporter(training, settings), read_options("ensemble", training.options)
    stages = Stages(columns, points, targets, random, device, observer, settings)
    with _one_thread() if len(inputs) <= LONG_TABLE else nullcontext():
        networks = _train_networks(stages, options)
        fitted, disagreement = networks.committee.average(points)
        kriging, errors = _krige(stages, networks, targets - fitted, inputs, features)
    # A row's part in its own label's offset was not held out.
    for codes in points.labels.T[is_crowded]:
        errors /= 1 - 1 / np.bincount(codes)[codes].clip(min=2)

    tested, expected = training.testable, np.ones(len(inputs))
    error_scale = ErrorScale.fit(features, inputs[tested], errors[tested])
    expected[tested] = error_scale.left_out(inputs[tested], errors[tested])
    label_variances = [(_LABEL_VARIANCE_ROWS / rows.clip(min=1)).clip(max=1) for rows in counts]
    spread = np.hypot(expected, _UNSEEN_DISAGREEMENT * disagreement) * rare_label_factor(
        label_variances, points
    )
    is_resource = np.isin(features.numbers, resource_columns(inputs.columns, training.roles))
    misfit = float(np.abs(targets - fitted).mean())
    extrapolation = None
    if features.numbers:
        extrapolation = Extrapolation.fit(points.numbers, features.span, is_resource, misfit)
    return Ensemble(
        features,
        float(log_times.mean()),
        offsets,
        networks.committee,
        kriging,
        extrapolation,
        error_scale,
        label_variances,
        np.stack([log_times - errors, spread]),
    )


def _shape(columns: int, options: EnsembleOptions, settings: Settings) -> tuple[list[int], int]:
    """The number of terms of each law, and the number of tanh units."""
    terms = settings.terms
    affordable = max(_FEWEST_TANH_UNITS, _MOST_WEIGHTS // columns - max(terms))
    units = min(settings.tanh_units, affordable) if options.hidden is None else options.hidden
    networks = options.networks or 2 * len(terms)
    ScalingNetwork.of(columns, max(terms), units).require_memory(networks)
    return np.resize(terms, networks // 2 if units else networks).tolist(), units


def _train_networks(plain: Stages, options: EnsembleOptions) -> _Networks:
    """Each law that the search finds is grown twice: with extra columns, and with tanh units."""
    settings, rows = plain.settings, len(plain.targets)
    terms, units = _shape(len(plain.columns.groups) + 1, options, settings)
    folds = min(rows, len(terms))
    seen = plain.random.permutation(rows) % folds != np.arange(len(terms))[:, None] % folds
    laws = plain.search(terms, seen)
    extended = replace(plain, columns=plain.extra_columns(*laws))
    batches = [(extended, *extended.add_columns(*laws))]
    if units:
        batches.append((plain, *plain.add_tanh_units(*laws, units)))

    families, fold_outputs, evidence, finished = [], [], [], []
    for stages, network, members in batches:
        fold_outputs.append(stages.family(network, members).outputs(plain.points))
        finished.append(stages.add_held_out_rows(network, members))
        families.append(stages.family(network, finished[-1]))
        evidence.append(finished[-1].evidence.cpu().numpy() / rows)
    within = softmax(settings.evidence_rows * np.array(evidence), axis=1)
    weights = within * softmax(settings.family_evidence_rows * np.max(evidence, axis=1, keepdims=True))

    residuals = (plain.targets - np.vstack(fold_outputs)).T
    shares = ~np.tile(seen.T, len(families)) * (weights.ravel() + 1e-12)
    shares /= shares.sum(axis=1, keepdims=True)
    return _Networks(
        _committee(families, weights),
        (residuals * shares).sum(axis=1),
        residuals,
        shares,
        plain.targets - Committee(families[:1], within[0]).average(plain.points)[0],
        finished[0].robust_weights[finished[0].best].cpu().numpy(),
    )


def _committee(families: list[Family], weights: np.ndarray) -> Committee:
    kept = weights >= _LEAST_WEIGHT
    families = [
        Family(family.columns, np.ascontiguousarray(family.layer[:, these]), family.heights[:, these])
        for family, these in zip(families, kept, strict=True)
        if these.any()
    ]
    return Committee(families, weights[kept] / weights[kept].sum())


def _krige(
    stages: Stages, networks: _Networks, residuals: np.ndarray, inputs: pd.DataFrame, features: Features
) -> tuple[Kriging | None, np.ndarray]:
    """The kriging of the residuals, if it is worth having, and the held-out errors with it."""
    labels = features.label_counts
    counts = [axis for axis, name in enumerate(features.numbers) if _is_partly_round(inputs[name].unique())]
    coordinates = Coordinates(counts, features.low[counts], features.span[counts])
    places = coordinates.of(stages.points)
    # The kernel learns from the laws, since tanh units take up some of the structure that it describes.
    # But where some networks took a short regime for outliers, the committee leaves more than the laws do.
    left = max(networks.law_residuals, residuals, key=lambda errors: networks.robust_weights @ errors**2)
    sample = stages.random.permutation(len(places))[:_KERNEL_ROWS]
    # A row that is fourfold off, and that the best law all but ignored, is an outlier from the start.
    is_outlier = (networks.robust_weights < 0.02) & (np.abs(left) > 1.4)
    weights = np.where(is_outlier, networks.robust_weights, 1)
    process = Process.fit(places[sample], left[sample], weights[sample], len(counts), labels, stages.settings)
    tree, left_out = process.condition(places, residuals, networks.fold_residuals)
    errors = (left_out * networks.fold_weights).sum(axis=1)
    gain = np.abs(errors).sum() / (np.abs(networks.held_out_errors).sum() + 1e-12)
    if len(places) > _WORTHWHILE_ROWS and gain > _WORTHWHILE:
        return None, networks.held_out_errors
    return Kriging(coordinates, process.kernel, tree), errors


def _is_partly_round(values: np.ndarray) -> bool:
    is_whole = values.min() > 0 and (values % 1 == 0).all()
    return bool(is_whole and 1 < (np.log2(values) % 1 == 0).sum() < len(values))


def _reporter(training: Training, settings: Settings) -> Observer:
    """Reports the middle network of whichever batch is in training."""
    numbers = count(1)
    stages = settings.search_rounds, settings.law_rounds, settings.tanh_rounds, *2 * [settings.last_rounds]
    limit = settings.steps_per_round * sum(most for _, most in stages)

    def observe(iteration: Iteration, squares: Tensor, seen: Tensor) -> None:
        errors = [(squares * rows).sum(1) / rows.sum(1) for rows in (seen, 1 - seen)]
        figures = torch.stack([*errors, iteration.damping, iteration.gradient_norm])
        fitted, held_out, *rest = figures.nanmedian(1).values.tolist()
        training.on_step(
            TrainingStep(next(numbers), limit, fitted, None if np.isnan(held_out) else held_out, *rest)
        )

    return observe


@contextmanager
def _one_thread() -> Iterator[None]:
    """On small matrices further threads only spin."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(threads)


def label_offsets(points: Points, labels: list[int], targets: np.ndarray) -> list[np.ndarray]:
    """Fixed effects beside a parabola along each number, which all labels share.

    By the Frisch-Waugh-Lovell theorem the parabola can be fitted to what is left once the labels' means are
    out of every column. So a thousand labels need no large matrix.
    """
    centred = 2 * points.numbers - 1
    left = np.column_stack([centred, centred**2, targets])
    left -= left.mean(axis=0)
    means = [np.zeros((count, left.shape[1])) for count in labels]
    for _ in range(_OFFSET_SWEEPS):
        for mean, codes in zip(means, points.labels.T, strict=True):
            sums = np.column_stack([np.bincount(codes, column, len(mean)) for column in left.T])
            step = sums / np.bincount(codes, minlength=len(mean)).clip(min=1)[:, None]
            mean += step
            left -= step[codes]
    basis = left[:, :-1]
    slopes = np.linalg.solve(basis.T @ basis + _OFFSET_RIDGE * np.eye(basis.shape[1]), basis.T @ left[:, -1])
    return [mean[:, -1] - mean[:, :-1] @ slopes for mean in means]
