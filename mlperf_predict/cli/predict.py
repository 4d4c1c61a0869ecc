"""`predict`: the time at new points."""

from dataclasses import dataclass

from mlperf_predict.report.terminal import show
from mlperf_predict.runs.folders import find_runs
from mlperf_predict.runs.prediction import PredictSettings, prediction_table


@dataclass
class Config(PredictSettings):
    run: str | None = None


def run(config: Config) -> None:
    show(prediction_table(find_runs(config.run, model_is_enough=True), config))
