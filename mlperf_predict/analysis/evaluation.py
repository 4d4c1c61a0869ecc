"""How far a run can be trusted."""

from dataclasses import dataclass

from mlperf_predict.analysis.metrics import Trial
from mlperf_predict.data.checks import DataChecks


@dataclass(frozen=True)
class ScaleOut:
    """The run's method, trained where `axis` is at most `cut` and tested beyond."""

    axis: str
    cut: float
    reach: float  # the largest value tested
    trial: Trial


@dataclass(frozen=True)
class Evaluation:
    trial: Trial  # the run's own: `trial.scores` has Table 2 and the intervals' coverage
    baselines: list[Trial]  # other methods on the same split
    unfit: dict[str, str]  # baseline: why it could not be fitted
    scale_out: ScaleOut | None  # None if no input has enough distinct values
    noise_percent: float | None  # how far a repetition lies from its fellows; None without repetitions
    checks: DataChecks
    kind: str  # measured, emulated or simulated
