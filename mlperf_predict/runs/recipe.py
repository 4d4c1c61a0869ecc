"""The choices that decide a run, and one fit by them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from mlperf_predict.models.fit import Runs
from mlperf_predict.models.levels import at_present_level
from mlperf_predict.models.method import TrainingStep
from mlperf_predict.models.model import Model
from mlperf_predict.runs.measured_counts import with_counts
from mlperf_predict.table.measurements import TIME, Measurements
from mlperf_predict.table.roles import USUAL_NAMES
from mlperf_predict.table.splits import SplitSettings


@dataclass(frozen=True)
class Recipe:
    model: str  # what is predicted: comp, comm, network, or a table's own time
    method: str
    seed: int
    device: str
    split: SplitSettings
    options: dict[str, Any] = field(default_factory=dict)  # the method's own settings
    roles: dict[str, str] = field(default_factory=dict)  # role: column
    drop_outliers: bool = False
    scaling: str | None = None  # weak or strong, if the user said which
    by: str | None = None  # the input for each of whose values there is a model
    regions: bool | None = None  # whether those values are the parts of one run, if the user said so
    proportional: list[str] = field(default_factory=list)
    reading: dict[str, Any] = field(default_factory=dict)  # the `data.*` settings, to read new runs alike

    def roles_among(self, inputs: Collection[str]) -> dict[str, str | None]:
        """Every role, so that one that was left empty is not guessed again."""
        return {role: name if (name := self.roles.get(role)) in inputs else None for role in USUAL_NAMES}

    def fit(
        self,
        measurements: Measurements,
        validation: np.ndarray | None = None,
        on_step: Callable[[TrainingStep], None] | None = None,
    ) -> Model:
        """All that is chosen from the data is chosen here, so that test rows have no say in it."""
        measurements = with_counts(at_present_level(measurements), self.roles)
        if self.drop_outliers:
            kept = _inliers(measurements)
            measurements = replace(measurements, frame=measurements.frame[kept])
            validation = None if validation is None else validation[kept]
        inputs = measurements.inputs
        model = Model(
            method=self.method,
            seed=self.seed,
            device=self.device,
            derived=measurements.provenance.derived,
            roles=self.roles_among(inputs),
            options=self.options,
            by=self.by,
            proportional=[name for name in self.proportional if name in inputs],
        )
        return model.learn(runs_of(measurements), validation, on_step, measurements.quantity.kind)


def runs_of(measurements: Measurements) -> Runs:
    frame, stopped, inputs = measurements.frame, measurements.lower_bounds, measurements.inputs
    return Runs.of(frame[inputs], frame[TIME], (stopped[inputs], stopped[TIME]) if len(stopped) else None)


def _inliers(measurements: Measurements) -> np.ndarray:
    """The runs that pass the outlier screen, and those without which a category would be unknown."""
    from mlperf_predict.table.checks import check_measurements  # `predict` need not wait for it

    kept = np.ones(len(measurements.frame), dtype=bool)
    kept[[outlier.row for outlier in check_measurements(measurements).outliers]] = False
    for _, values in measurements.frame[measurements.inputs].items():
        if not pd.api.types.is_numeric_dtype(values):
            kept |= ~values.isin(values[kept]).to_numpy()
    return kept
