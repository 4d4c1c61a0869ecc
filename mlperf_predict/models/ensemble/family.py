"""Networks of one size that were trained as one batch, with the correction of what they leave."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mlperf_predict.models.ensemble.correction import ONE_CELL_ROWS, Correction
from mlperf_predict.models.ensemble.correlated import CorrelatedProblem
from mlperf_predict.models.ensemble.design import Design
from mlperf_predict.models.ensemble.evidence import Members
from mlperf_predict.models.ensemble.kernel import Kernel
from mlperf_predict.models.ensemble.members import Nursery
from mlperf_predict.models.ensemble.scaling_network import ScalingNetwork
from mlperf_predict.models.network_problem import Prior
from mlperf_predict.optim.levenberg_marquardt import minimise
from mlperf_predict.optim.stopping import Stopping

_POLISH = Stopping(iterations=6, decrease=1e-4)


@dataclass(frozen=True)
class Record:
    """How the networks did while each still held some rows out."""

    errors: np.ndarray  # (n, B), after a correction in which the row itself took no part
    evidence: np.ndarray  # (B,), for each row seen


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
        weights = members.weights

        def residuals() -> Tensor:
            return (targets - network.output(weights, inputs)).T.cpu()

        sample, common = nursery.random.permutation(len(places))[:ONE_CELL_ROWS], residuals().mean(1)
        kernel = Kernel.fit(places[sample], common[sample], *axes)
        correction, errors = Correction.fit(kernel, places, residuals(), seed)
        # A larger table would gain little from this, as every network has seen plenty of it.
        if len(places) <= ONE_CELL_ROWS:
            whitener = kernel.whitener(places, common).to(inputs.device)
            problem = CorrelatedProblem(
                network, inputs, targets, whitener, Prior(members.mean, members.precision)
            )
            weights = minimise(problem, weights, _POLISH, damping=1.0).x
            correction, _ = Correction.fit(kernel, places, residuals(), seed)
        evidence = (members.evidence / members.seen.sum(1)).cpu().numpy()
        return cls(nursery.design, network, weights.cpu(), correction), Record(errors.numpy(), evidence)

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
