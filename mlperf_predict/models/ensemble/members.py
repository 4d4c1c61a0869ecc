"""Where the networks start: a search among sums of power laws, to which tanh units may then be added."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from mlperf_predict.models.ensemble.design import Design, Kind
from mlperf_predict.models.ensemble.evidence import Groups, Members, Observer, Rounds, Trainer
from mlperf_predict.models.ensemble.exponents import BROAD
from mlperf_predict.models.ensemble.scaling_network import ScalingNetwork
from mlperf_predict.models.ensemble.steps import Step, find_steps

SEARCH_ROUNDS = Rounds(4, 4)
LAW_ROUNDS = Rounds(4, 12)
BEND_ROUNDS = Rounds(5, 20)
LAST_ROUNDS = Rounds(2, 6)
_STARTS = 3
_SEARCH_ROWS = 1024
_STEP_ROWS = 4096
_ABSENT = -300.0  # the bias of a term that a network does without
_PINNED = 1e-7  # the prior deviation of a weight that it does without
_TYPICAL = {Kind.LABEL: 1.0, Kind.CROSSING: 0.15, Kind.LOGARITHM: 0.5, Kind.STEP: 0.5}
_BEND_STEEPNESS = 2.0
_BEND_BIAS = 2.0
_BEND_HEIGHT = 0.1  # in standard deviations of ln(time)


@dataclass(frozen=True)
class Nursery:
    """Raises networks on one table. Random numbers come from NumPy, so every device starts alike."""

    design: Design
    inputs: np.ndarray
    targets: np.ndarray  # ln(time), less its mean
    random: np.random.Generator
    device: torch.device
    observe: Observer

    def search(self, terms: Sequence[int], seen: np.ndarray) -> tuple[ScalingNetwork, Members]:
        """For each number of terms, the sum of power laws with the best evidence from several starts."""
        network = ScalingNetwork.of(self.inputs.shape[1], max(terms))
        sample = np.sort(self.random.permutation(len(self.inputs))[:_SEARCH_ROWS])
        starts = self._start_laws(
            network, np.tile(terms, _STARTS), np.tile(seen[:, sample], (_STARTS, 1)), sample
        )
        tried = self._trainer(network, sample).train(starts, SEARCH_ROUNDS)
        winner = tried.evidence.view(_STARTS, -1).argmax(0)
        best = tried[winner * len(terms) + torch.arange(len(terms), device=self.device)]
        trust = self.tensor(np.ones(seen.shape))
        trust[:, sample] = best.trust
        return network, replace(best, seen=self.tensor(seen), trust=trust)

    def enrich(
        self, plain: ScalingNetwork, laws: Members, extras: Sequence[Collection[Kind]]
    ) -> tuple[ScalingNetwork, Members]:
        """Give each law the design's extra columns of the kinds named for it, and train all weights."""
        network = ScalingNetwork.of(self.inputs.shape[1], plain.terms)
        added = [kind for kind, _ in self.design.columns[plain.inputs - 1 :]]
        deviation = self.tensor(
            np.array([[_TYPICAL[kind] if kind in kinds else _PINNED for kind in added] for kinds in extras])
        ).repeat_interleave(plain.terms, dim=1)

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
        return network, trainer.train(trainer.reopen(members), LAW_ROUNDS)

    def bend(self, plain: ScalingNetwork, laws: Members, bends: int) -> tuple[ScalingNetwork, Members]:
        """Add tanh units, each steepest at some measured point, and train all weights together."""
        network = ScalingNetwork.of(plain.inputs, plain.terms, bends)
        count = len(laws.weights)
        layer = self.random.normal(0, self._steepness, (count, plain.inputs, bends))
        through = self.inputs[self.random.integers(len(self.inputs), size=(count, bends))].mT
        layer[:, -1] = -(layer * through)[:, :-1].sum(1)
        deviation = np.full(layer.shape, self._steepness)
        deviation[:, -1] = _BEND_BIAS
        misfit = laws.variance.sqrt()[:, None].expand(-1, bends)

        def widen(old: Tensor, new: np.ndarray, head: Tensor) -> Tensor:
            return network.join(torch.cat([plain.split(old)[0], self.tensor(new).to(old.dtype)], dim=2), head)

        members = replace(
            laws,
            weights=widen(
                laws.weights, layer, misfit * self.tensor(self.random.normal(0, 0.1, (count, bends)))
            ),
            mean=widen(laws.mean, np.zeros_like(layer), torch.zeros_like(misfit)),
            precision=widen(laws.precision, deviation**-2, (2 * misfit) ** -2),
            adaptive=widen(laws.adaptive, np.ones_like(layer), misfit > 0),
            # Give the rows that the laws could not follow a second hearing.
            trust=laws.trust.sqrt(),
            variance=laws.variance * 0.3,
        )
        return network, self._trainer(network).train(members, BEND_ROUNDS)

    def complete(self, network: ScalingNetwork, members: Members) -> Members:
        """Let every network learn from the rows that it held out, which makes their evidence comparable."""
        trust, everything = members.trust.where(members.seen > 0, 1.0), torch.ones_like(members.seen)
        return self._trainer(network).train(replace(members, seen=everything, trust=trust), LAST_ROUNDS)

    def steps(self, network: ScalingNetwork, laws: Members) -> list[Step]:
        """The changes of regime that the best of the laws leaves unexplained."""
        rows = self.random.permutation(len(self.inputs))[:_STEP_ROWS]
        output, jacobian = (
            part[0].cpu().numpy()
            for part in network.jacobian(laws.weights[laws.best, None], self.tensor(self.inputs[rows]))
        )
        shares = (self.inputs[rows, : len(self.design.half_spans)] + 1) / 2
        return find_steps(shares, self.targets[rows] - output, jacobian)

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float64, device=self.device)

    @cached_property
    def _scale(self) -> float:
        return max(float(self.targets.std()), 1e-3)

    @cached_property
    def _steepness(self) -> float:
        return _BEND_STEEPNESS / np.sqrt(len(set(self.design.features.sources)))

    def _start_laws(
        self, network: ScalingNetwork, terms: np.ndarray, seen: np.ndarray, sample: np.ndarray
    ) -> Members:
        labels = [_TYPICAL[Kind.LABEL]] * (network.inputs - len(self.design.half_spans) - 1)
        deviation = np.array([*BROAD * self.design.half_spans, *labels, 3 * self._scale + 3])
        inputs, targets = self.inputs[sample], self.targets[sample]
        layer = np.repeat(self._one_law(inputs, targets, deviation, seen)[:, :, None], network.terms, axis=2)

        # Each exponent starts from the single law's, from a round number, or from a share of the whole.
        exponents = layer[:, : len(self.design.half_spans)]
        whole = self.random.choice([-1, 0, 0, 1], exponents.shape) * self.design.half_spans[:, None]
        part = exponents * self.random.choice([0, 2], exponents.shape)
        exponents[:] = np.choose(self.random.integers(3, size=exponents.shape), [exponents, whole, part])
        exponents += self.random.normal(0, 0.1, exponents.shape)
        # Each term starts just under the data, so that it matters somewhere.
        gaps = np.where(seen[:, :, None] > 0, targets[:, None] - inputs @ layer, np.nan)
        layer[:, -1] += np.nanquantile(gaps, 0.15, axis=1) - 0.3

        present = (np.arange(network.terms) < terms[:, None])[:, None]
        mean = np.zeros_like(layer)
        mean[:, -1:] = np.where(present, 0, _ABSENT)
        deviation = np.broadcast_to(deviation[:, None], layer.shape)
        return Members(
            weights=self.tensor(np.where(present, layer, mean)).flatten(1),
            mean=self.tensor(mean).flatten(1),
            precision=self.tensor(deviation**-2).flatten(1),
            adaptive=self.tensor(deviation).flatten(1) > _PINNED,
            seen=self.tensor(seen),
            trust=self.tensor(np.ones(seen.shape)),
            variance=self.tensor(np.full(len(terms), (0.2 * self._scale) ** 2)),
            evidence=self.tensor(np.zeros(len(terms))),
        )

    def _one_law(
        self, inputs: np.ndarray, targets: np.ndarray, deviation: np.ndarray, seen: np.ndarray
    ) -> np.ndarray:
        """Each member's ridge fit of a single power law."""
        weighted = inputs.T * seen[:, None] / (0.3 * self._scale) ** 2
        matrix = weighted @ inputs + np.eye(inputs.shape[1]) / deviation**2
        return np.linalg.solve(matrix, weighted @ targets[:, None])[..., 0]

    def _trainer(self, network: ScalingNetwork, rows: np.ndarray | slice = slice(None)) -> Trainer:
        inputs, targets = self.tensor(self.inputs[rows]), self.tensor(self.targets[rows])
        half_spans = self.tensor(self.design.half_spans)
        return Trainer(network, inputs, targets, half_spans, self._groups(network), self.observe)

    def _groups(self, network: ScalingNetwork) -> Groups:
        """An input's weights into the terms, its weights into the tanh units, and the head's weights."""
        columns = self.design.columns
        distinct = list(dict.fromkeys(columns))
        place = np.array([distinct.index(column) for column in columns])
        numbers = len(self.design.half_spans)
        group = np.full((network.inputs, network.units), -1)
        group[numbers:-1, : network.terms] = place[numbers:, None]
        group[:-1, network.terms :] = len(distinct) + place[:, None]
        flat = np.append(group, np.full(network.head_weights, 2 * len(distinct)))
        typical = [
            *(_TYPICAL.get(kind, 1.0) for kind, _ in distinct),
            *[self._steepness] * len(distinct),
            _BEND_HEIGHT * self._scale,
        ]
        return Groups(
            membership=self.tensor(flat[:, None] == np.arange(len(typical))),
            typical=self.tensor(np.array(typical)),
            confidence=self.tensor(np.append(np.ones(len(typical) - 1), 0.5)),
        )
