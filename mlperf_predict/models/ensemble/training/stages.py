"""The stages of training: a search among sums of power laws, which then gain extra columns or tanh units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy.linalg import orth
from torch import Tensor

from mlperf_predict.models.ensemble.committee import Columns, Family
from mlperf_predict.models.ensemble.estimator import Settings
from mlperf_predict.models.ensemble.training.regularisation import Members, Observer, ScalingNetwork, Trainer
from mlperf_predict.models.features import Points

_ABSENT = -300.0  # the bias of a term that a network does without
_PINNED = 1e-7  # the prior deviation of a weight that it does without

# The standard deviations of the Gaussian priors on weights, in ln units.
_DEVIATIONS = {
    "label": 0.7,  # a term may well differ twofold between machines
    "interaction": 0.08,  # labels mostly share an exponent
    "logarithm": 0.5,  # the power of a factor log x
    "step": 0.5,  # its height
}
_BIAS_DEVIATION = 3.0  # times (1 + the targets' deviation): nearly flat
_TANH_STEEPNESS = 2.0  # a unit turns about once across the measured range
_TANH_BIAS_DEVIATION = 2.0  # and may do so anywhere in it
_TANH_HEIGHT = 0.1  # of the targets' deviation: the laws do most of the work

# The cost has many local minima, and a term that matters nowhere has no gradient.
_STARTS = 3
_SEARCH_ROWS = 1024  # enough to rank starts
_START_MISFIT = 0.3  # of the targets' deviation: what one power law is expected to leave
_START_NOISE = 0.2  # likewise, for a sum of them
_START_JITTER = 0.1  # keeps equal terms, and tanh units, from staying equal

_RARE_LABEL_ROWS = 4  # so few rows are all that is known of a label, and keep their weight
_MOST_EXTENDED = 8  # numbers that get extra columns: those with the most effect
_MOST_INTERACTIONS = 64  # columns for a label's own exponent
_MOST_STEPS = 4
_STEP_ROWS = 4096  # enough to place them
_STEP_SIGNIFICANCE = 8.0  # the F statistic, high because the best of many places is taken

Batch = tuple[ScalingNetwork, Members]


@dataclass(frozen=True)
class Stages:
    """Trains networks on one table. Random numbers come from NumPy, so every device starts alike."""

    columns: Columns
    points: Points
    targets: np.ndarray  # ln(time), less its mean and the labels' offsets
    random: np.random.Generator
    device: torch.device
    observe: Observer
    settings: Settings

    def search(self, terms: Sequence[int], seen: np.ndarray) -> Batch:
        """For each number of terms, the sum of power laws with the best evidence from several starts."""
        network = ScalingNetwork.of(self._inputs.shape[1], max(terms))
        sample = np.sort(self.random.permutation(len(self.targets))[:_SEARCH_ROWS])
        rows = np.tile(seen[:, sample], (_STARTS, 1))
        first = self._start_laws(network, np.tile(terms, _STARTS), rows, sample)
        tried = self._trainer(network, sample).train(first, self.settings.search_rounds)
        winner = tried.evidence.view(_STARTS, -1).argmax(0)
        best = tried[winner * len(terms) + torch.arange(len(terms), device=self.device)]
        robust_weights = self._tensor(np.ones(seen.shape))
        robust_weights[:, sample] = best.robust_weights
        return network, replace(best, seen=self._tensor(seen), robust_weights=robust_weights)

    def extra_columns(self, network: ScalingNetwork, laws: Members) -> Columns:
        """Among them the changes of regime that the best of the laws leaves unexplained."""
        numbers, best = self.points.numbers, laws.weights[laws.best, None]
        rows = self.random.permutation(len(numbers))[:_STEP_ROWS]
        linearised = network.jacobian(best, self._tensor(self._inputs[rows]))
        output, jacobian = (part[0].cpu().numpy() for part in linearised)
        # A number's effect is the mean square of the law's slope along it.
        exponents = network.split(best)[0][0, : numbers.shape[1]].cpu().numpy()
        slopes = jacobian[:, -network.terms :] @ exponents.T
        axes = np.sort(np.argsort(-(slopes**2).mean(axis=0))[:_MOST_EXTENDED]).tolist()
        curved = [axis for axis in axes if len(np.unique(numbers[:, axis])) > 2]
        crossed = curved if sum(self.columns.labels) * len(curved) <= _MOST_INTERACTIONS else []
        return replace(
            self.columns,
            interactions=[(axis, self._half_spans[axis]) for axis in crossed],
            logarithms=curved,
            steps=find_steps(numbers[rows], axes, self.targets[rows] - output, jacobian),
        )

    def add_columns(self, plain: ScalingNetwork, laws: Members) -> Batch:
        """Give each law its own kinds of the extra columns, and train all weights."""
        network = ScalingNetwork.of(self._inputs.shape[1], plain.terms)
        added, extras = [kind for kind, _ in self.columns.groups[plain.inputs - 1 :]], self.settings.extras
        by_law = [
            [_DEVIATIONS[kind] if kind in extras[law % len(extras)] else _PINNED for kind in added]
            for law in range(len(laws.weights))
        ]
        deviation = self._tensor(np.array(by_law)).repeat_interleave(plain.terms, dim=1)

        def widen(old: Tensor, new: Tensor) -> Tensor:
            return torch.cat([old[:, : -plain.terms], new, old[:, -plain.terms :]], dim=1)

        members = replace(
            laws,
            weights=widen(laws.weights, torch.zeros_like(deviation)),
            mean=widen(laws.mean, torch.zeros_like(deviation)),
            precision=widen(laws.precision, deviation**-2),
            adaptive=widen(laws.adaptive, deviation > _PINNED),
        )
        trainer = self._trainer(network)
        return network, trainer.train(trainer.reset_robust_weights(members), self.settings.law_rounds)

    def add_tanh_units(self, plain: ScalingNetwork, laws: Members, units: int) -> Batch:
        """Each is steepest at some measured point. All weights are then trained together."""
        network, count = ScalingNetwork.of(plain.inputs, plain.terms, units), len(laws.weights)
        layer = self.random.normal(0, self._steepness, (count, plain.inputs, units))
        through = self._inputs[self.random.integers(len(self.targets), size=(count, units))].mT
        layer[:, -1] = -(layer * through)[:, :-1].sum(1)
        deviation = np.full(layer.shape, self._steepness)
        deviation[:, -1] = _TANH_BIAS_DEVIATION
        misfit = laws.variance.sqrt()[:, None].expand(-1, units)
        heights = misfit * self._tensor(self.random.normal(0, _START_JITTER, (count, units)))

        def widen(old: Tensor, new: np.ndarray, head: Tensor) -> Tensor:
            return network.join(
                torch.cat([plain.split(old)[0], self._tensor(new).to(old.dtype)], dim=2), head
            )

        members = replace(
            laws,
            weights=widen(laws.weights, layer, heights),
            mean=widen(laws.mean, np.zeros_like(layer), torch.zeros_like(misfit)),
            precision=widen(laws.precision, deviation**-2, (2 * misfit) ** -2),
            adaptive=widen(laws.adaptive, np.ones_like(layer), misfit > 0),
            robust_weights=laws.robust_weights.sqrt(),  # rows that the laws could not follow count again
            variance=laws.variance * 0.3,  # the tanh units are expected to take the rest
        )
        return network, self._trainer(network).train(members, self.settings.tanh_rounds)

    def add_held_out_rows(self, network: ScalingNetwork, members: Members) -> Members:
        """Let every network learn from all rows, which also makes their evidence comparable."""
        robust_weights = members.robust_weights.where(members.seen > 0, 1.0)
        members = replace(members, seen=torch.ones_like(members.seen), robust_weights=robust_weights)
        return self._trainer(network).train(members, self.settings.last_rounds)

    def family(self, network: ScalingNetwork, members: Members) -> Family:
        layer, heights = (part.cpu().numpy() for part in network.split(members.weights))
        return Family(self.columns, np.ascontiguousarray(layer.transpose(2, 0, 1)), heights.T)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float64, device=self.device)

    @cached_property
    def _inputs(self) -> np.ndarray:
        return self.columns.matrix(self.points).T

    @cached_property
    def _half_spans(self) -> np.ndarray:
        return self.columns.spans / 2

    @cached_property
    def _is_rare(self) -> np.ndarray:
        counts = self._inputs[:, len(self._half_spans) :][:, : sum(self.columns.labels)]
        return counts[:, counts.sum(axis=0) <= _RARE_LABEL_ROWS].sum(axis=1)

    @cached_property
    def _scale(self) -> float:
        return max(float(self.targets.std()), 1e-3)

    @cached_property
    def _steepness(self) -> float:
        return _TANH_STEEPNESS / np.sqrt(len(self._half_spans) + len(self.columns.labels))

    def _start_laws(
        self, network: ScalingNetwork, terms: np.ndarray, seen: np.ndarray, sample: np.ndarray
    ) -> Members:
        inputs, targets = self._inputs[sample], self.targets[sample]
        broadest = max(deviation for _, deviation, _ in self.settings.exponents)
        labels = [_DEVIATIONS["label"]] * sum(self.columns.labels)
        deviation = np.array([*broadest * self._half_spans, *labels, _BIAS_DEVIATION * (1 + self._scale)])
        # Each member's ridge fit of a single power law.
        weighted = inputs.T * seen[:, None] / (_START_MISFIT * self._scale) ** 2
        single = np.linalg.solve(weighted @ inputs + np.diag(deviation**-2), weighted @ targets[:, None])
        layer = np.repeat(single, network.terms, axis=2)

        # Each exponent starts from the single law's, from a round number, or from a share of the whole.
        exponents = layer[:, : len(self._half_spans)]
        whole = self.random.choice([-1, 0, 0, 1], exponents.shape) * self._half_spans[:, None]
        part = exponents * self.random.choice([0, 2], exponents.shape)
        exponents[:] = np.choose(self.random.integers(3, size=exponents.shape), [exponents, whole, part])
        exponents += self.random.normal(0, _START_JITTER, exponents.shape)
        # A term starts well under most of the rows, which leaves room for the others.
        gaps = np.where(seen[:, :, None] > 0, targets[:, None] - inputs @ layer, np.nan)
        lowest = torch.from_numpy(gaps).nanquantile(0.15, dim=1)  # NumPy's is far slower
        layer[:, -1] += lowest.numpy() - 0.3

        present = (np.arange(network.terms) < terms[:, None])[:, None]
        mean = np.zeros_like(layer)
        mean[:, -1:] = np.where(present, 0, _ABSENT)
        deviation = np.broadcast_to(deviation[:, None], layer.shape)
        return Members(
            weights=self._tensor(np.where(present, layer, mean)).flatten(1),
            mean=self._tensor(mean).flatten(1),
            precision=self._tensor(deviation**-2).flatten(1),
            adaptive=self._tensor(deviation).flatten(1) > _PINNED,
            seen=self._tensor(seen),
            robust_weights=self._tensor(np.ones(seen.shape)),
            variance=self._tensor(np.full(len(terms), (_START_NOISE * self._scale) ** 2)),
            evidence=self._tensor(np.zeros(len(terms))),
        )

    def _trainer(self, network: ScalingNetwork, rows: np.ndarray | slice = slice(None)) -> Trainer:
        return Trainer(
            network,
            self._tensor(self._inputs[rows]),
            self._tensor(self.targets[rows]),
            self._tensor(self._is_rare[rows]) > 0,
            self._tensor(self._half_spans),
            *self._groups(network),
            self.observe,
            self.settings,
        )

    def _groups(self, network: ScalingNetwork) -> tuple[Tensor, Tensor]:
        """An input's weights into the terms, its weights into the tanh units, and the head's weights."""
        columns = self.columns.groups
        distinct = list(dict.fromkeys(columns))
        place = np.array([distinct.index(column) for column in columns], dtype=int)
        numbers = len(self._half_spans)
        group = np.full((network.inputs, network.units), -1)
        group[numbers:-1, : network.terms] = place[numbers:, None]
        group[:-1, network.terms :] = len(distinct) + place[:, None]
        flat = np.append(group, np.full(network.head_weights, 2 * len(distinct)))
        deviation = [
            *(_DEVIATIONS.get(kind, 1.0) for kind, _ in distinct),  # a number's group is empty
            *[self._steepness] * len(distinct),
            _TANH_HEIGHT * self._scale,
        ]
        return self._tensor(flat[:, None] == np.arange(len(deviation))), self._tensor(np.array(deviation))


def find_steps(
    shares: np.ndarray, axes: list[int], residuals: np.ndarray, jacobian: np.ndarray
) -> list[tuple[int, float, float]]:
    """Changes of regime along these axes, such as a protocol switch, a full cache or a second node.

    They are the step after each smallest value, and then greedily those that a law cannot absorb.
    `residuals` and `jacobian` are that law's, and `shares` the normalised numbers. A step is
    an axis and the two neighbouring values that it lies between.
    """
    levels = {axis: np.unique(shares[:, axis]) for axis in axes}
    steps = [(axis, values[0], values[1]) for axis, values in levels.items() if len(values) > 3]
    # Other steps need two values on each side, or they could fit an outlier.
    open_gaps = {axis: np.arange(2, len(values) - 2) for axis, values in levels.items()}
    for _ in range(_MOST_STEPS):
        basis = orth(jacobian, rcond=1e-4)
        left = residuals - basis @ (basis.T @ residuals)
        offers = [
            (gain, axis, gap)
            for axis, gaps in open_gaps.items()
            for gain, gap in zip(_gains(shares[:, axis], levels[axis][gaps], left, basis), gaps, strict=True)
        ]
        gain, axis, gap = max(offers, default=(0.0, 0, 0))
        if gain * (len(left) - basis.shape[1] - 1) <= _STEP_SIGNIFICANCE * max(left @ left - gain, 1e-8):
            break
        steps.append((axis, levels[axis][gap], levels[axis][gap + 1]))
        open_gaps[axis] = open_gaps[axis][np.abs(open_gaps[axis] - gap) > 1]
        jacobian = np.column_stack([jacobian, shares[:, axis] <= levels[axis][gap]])
    return steps


def _gains(values: np.ndarray, cuts: np.ndarray, left: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """For each cut, the fall in squared error if the rows up to it had an offset of their own."""
    order = values.argsort()
    rows = np.searchsorted(values[order], cuts, side="right")
    novelty = rows - (basis[order].cumsum(axis=0)[rows - 1] ** 2).sum(axis=1)
    return left[order].cumsum()[rows - 1] ** 2 / np.maximum(novelty, 1e-3)
