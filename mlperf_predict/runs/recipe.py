"""The choices that decide a run, and one fit by them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from mlperf_predict.config import configure
from mlperf_predict.models.by_group.model import ByGroup
from mlperf_predict.models.method import TrainingStep
from mlperf_predict.models.model import Model
from mlperf_predict.runs.measured_counts import with_counts
from mlperf_predict.runs.train_settings import TrainSettings
from mlperf_predict.table.checks import check_measurements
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
    drop_outliers: bool = False  # a run of format 1 dropped them from its table instead
    scaling: str | None = None  # weak or strong; None in a run of format 1
    by: str | None = None  # the input for each of whose values there is a model

    @classmethod
    def default(cls, **changes: Any) -> Self:
        """The recipe of conf/train.yaml."""
        usual = _usual_settings()
        return replace(
            cls(usual.model.name, usual.method.name, usual.seed, usual.device, usual.split), **changes
        )

    def predictor(self, measurements: Measurements) -> Model:
        """A new, unfitted predictor for `measurements`."""
        return (partial(ByGroup, self.by) if self.by else Model)(
            method=self.method,
            seed=self.seed,
            device=self.device,
            derived=measurements.provenance.derived,
            roles=dict.fromkeys(USUAL_NAMES) | self.roles,  # so that a role left empty is not guessed again
            options=self.options,
        )

    def fit(
        self,
        measurements: Measurements,
        validation: np.ndarray | None = None,
        on_step: Callable[[TrainingStep], None] | None = None,
    ) -> Model:
        """All that is chosen from the data is chosen here, so that test rows have no say in it."""
        measurements = with_counts(measurements, self.roles.get("processors"))
        kept = _inliers(measurements) if self.drop_outliers else np.ones(len(measurements.frame), dtype=bool)
        runs, stopped, inputs = measurements.frame[kept], measurements.lower_bounds, measurements.inputs
        return self.predictor(measurements).fit(
            runs[inputs],
            runs[TIME],
            validation=None if validation is None else validation[kept],
            lower_bounds=(stopped[inputs], stopped[TIME]) if len(stopped) else None,
            on_step=on_step,
        )


@cache
def _usual_settings() -> TrainSettings:
    return configure("train", TrainSettings, {})


def _inliers(measurements: Measurements) -> np.ndarray:
    """The runs that pass the outlier screen, and those without which a category would be unknown."""
    kept = np.ones(len(measurements.frame), dtype=bool)
    kept[[outlier.row for outlier in check_measurements(measurements).outliers]] = False
    for _, values in measurements.frame[measurements.inputs].items():
        if not pd.api.types.is_numeric_dtype(values):
            kept |= ~values.isin(values[kept]).to_numpy()
    return kept
