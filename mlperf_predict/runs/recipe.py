"""The choices that decide a run."""

from dataclasses import dataclass, field
from typing import Any

from mlperf_predict.models.model import Model
from mlperf_predict.table.measurements import Measurements
from mlperf_predict.table.roles import USUAL_NAMES
from mlperf_predict.table.splits import SplitSettings


@dataclass(frozen=True)
class Recipe:
    model: str = "auto"  # what is predicted: comp, comm, network, or a table's own time
    method: str = "ensemble"
    seed: int = 0
    device: str = "cpu"
    options: dict[str, Any] = field(default_factory=dict)  # the method's own settings
    roles: dict[str, str] = field(default_factory=dict)  # role: column
    split: SplitSettings = field(default_factory=SplitSettings)
    scaling: str | None = None  # weak or strong; None in a run of format 1
    by: str | None = None  # the input for each of whose values there is a model

    def predictor(self, measurements: Measurements) -> Model:
        """A new, unfitted predictor for `measurements`."""
        return Model(
            method=self.method,
            seed=self.seed,
            device=self.device,
            derived=measurements.provenance.derived,
            roles=dict.fromkeys(USUAL_NAMES) | self.roles,  # so that a role left empty is not guessed again
            options=self.options,
        )
