"""Networks of one size that were trained as one batch, with the correction of what they leave."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mlperf_predict.models.ensemble.correction import Correction
from mlperf_predict.models.ensemble.design import Design
from mlperf_predict.models.ensemble.evidence import Members
from mlperf_predict.models.ensemble.kernel import Kernel
from mlperf_predict.models.ensemble.members import Nursery
from mlperf_predict.models.ensemble.scaling_network import ScalingNetwork

LONG_TABLE = 2048  # rows
_WORTHWHILE = 0.98  # a long table's correction must cut the error to this share to earn its time and space
_KERNEL_ROWS = 640
_BLUNDER_TRUST = 0.02
_BLUNDER_SIZE = np.log(4)


@dataclass(frozen=True)
class Record:
    """How well the networks did."""

    errors: np.ndarray  # (n, B), while each held some rows out, and with no row correcting itself
    evidence: np.ndarray  # (B,), for each row


@dataclass(frozen=True)
class Family:
    design: Design
    network: ScalingNetwork
    weights: Tensor
    correction: Correction

    @classmethod
    def finish(
        cls,
        nursery: Nursery,
        network: ScalingNetwork,
        members: Members,
        places: Tensor,
        axes: tuple[np.ndarray, np.ndarray],
    ) -> tuple[Self, Record]:
        """Add the correction, then let every network learn from the rows that it held out."""
        inputs, targets = nursery.tensor(nursery.inputs), nursery.tensor(nursery.targets)
        seed = int(nursery.random.integers(2**32))

        def residuals(weights: Tensor) -> Tensor:
            return (targets - network.output(weights, inputs)).T.cpu()

        held_out = residuals(members.weights)
        sample = nursery.random.permutation(len(places))[:_KERNEL_ROWS]
        trust = _doubt_blunders(members, held_out)
        kernel = Kernel.fit(places[sample], held_out[sample].mean(1), trust[sample], *axes)
        _, errors = Correction.fit(kernel, places, held_out, seed)

        members = nursery.complete(network, members)
        if len(places) > LONG_TABLE and errors.abs().mean() > _WORTHWHILE * held_out.abs().mean():
            correction, errors = Correction.none(kernel, len(members.weights)), held_out
        else:
            correction, _ = Correction.fit(kernel, places, residuals(members.weights), seed)
        record = Record(errors.numpy(), members.evidence.cpu().numpy() / len(places))
        return cls(nursery.design, network, members.weights.cpu(), correction), record

    def outputs(self, normalised: np.ndarray) -> np.ndarray:
        """Of the networks alone: (points, B)."""
        return self.network.output(self.weights, torch.from_numpy(self.design.matrix(normalised))).T.numpy()

    def state(self) -> dict[str, Any]:
        return {
            "design": self.design.state(),
            "network": asdict(self.network),
            "weights": self.weights.numpy(),
            "correction": self.correction.state(),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        return cls(
            Design.from_state(state["design"]),
            ScalingNetwork(**state["network"]),
            torch.tensor(state["weights"]),
            Correction.from_state(state["correction"]),
        )


def _doubt_blunders(members: Members, residuals: Tensor) -> Tensor:
    """Row weights of 1, but for rows so far off that the correction would bend itself around them."""
    trust = members.trust[members.best].cpu()
    return trust.where((trust < _BLUNDER_TRUST) & (residuals[:, members.best].abs() > _BLUNDER_SIZE), 1.0)
