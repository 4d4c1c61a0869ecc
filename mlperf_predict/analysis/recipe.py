"""The choices that decide a run."""

from dataclasses import dataclass, field
from typing import Any

from mlperf_predict.data.measurements import Measurements
from mlperf_predict.data.roles import USUAL_NAMES
from mlperf_predict.data.splits import SplitSettings
from mlperf_predict.models.predictor import Predictor


@dataclass(frozen=True)
class Recipe:
    model: str = "auto"  # what is predicted: comp, comm, network, or a table's own time
    method: str = "ensemble"
    seed: int = 0
    device: str = "cpu"
    options: dict[str, Any] = field(default_factory=dict)  # the method's own settings
    roles: dict[str, str] = field(default_factory=dict)  # role: column
    split: SplitSettings = field(default_factory=SplitSettings)

    def predictor(self, measurements: Measurements) -> Predictor:
        """A new, unfitted predictor for `measurements`."""
        return Predictor(
            method=self.method,
            seed=self.seed,
            device=self.device,
            derived=measurements.provenance.derived,
            roles=dict.fromkeys(USUAL_NAMES) | self.roles,  # so that a role left empty is not guessed again
            options=self.options,
        )
