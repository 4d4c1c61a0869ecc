"""`evaluate`: how far runs can be trusted."""

from dataclasses import dataclass

from mlperf_predict.api.evaluate import EvaluateSettings, judge, keep_metrics, keep_report
from mlperf_predict.messages import say
from mlperf_predict.report.score_tables import score_table
from mlperf_predict.report.terminal import show
from mlperf_predict.report.verdict import headline
from mlperf_predict.runs.folders import find_runs


@dataclass
class Config(EvaluateSettings):
    run: str | None = None


def run(config: Config) -> None:
    runs = find_runs(config.run)
    evaluations = [judge(run, config) for run in runs]
    show(score_table(runs, evaluations))
    for run, evaluation in zip(runs, evaluations, strict=True):
        say(f"{run.name}: {headline(evaluation)}", style="bold")
        keep_metrics(run, evaluation)
        keep_report(run, evaluation, config)
