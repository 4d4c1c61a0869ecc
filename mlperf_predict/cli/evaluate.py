"""`evaluate`: how far runs can be trusted."""

import json
from dataclasses import dataclass

from mlperf_predict.atomic import write_atomically
from mlperf_predict.messages import progress, say, warn
from mlperf_predict.report.page import write_report
from mlperf_predict.report.tables import coefficient_rows, evaluation_rows, headings, score_rows, side_by_side
from mlperf_predict.report.terminal import show
from mlperf_predict.runs.evaluation import Evaluation, evaluate
from mlperf_predict.runs.folders import find_runs
from mlperf_predict.runs.trained_run import TrainedRun

METRICS = "metrics.json"
TRIALS = "trials"


@dataclass
class Config:
    run: str | None = None
    baselines: list[str] | None = None
    axis: str | None = None


def run(config: Config) -> None:
    runs = find_runs(config.run)
    evaluations = [_evaluate(run, config) for run in runs]
    columns = {
        heading: score_rows(run) | evaluation_rows(evaluation) | coefficient_rows(run)
        for heading, run, evaluation in zip(headings(runs), runs, evaluations, strict=True)
    }
    show(side_by_side(columns), "Errors on configurations that the model never saw")
    for run, evaluation in zip(runs, evaluations, strict=True):
        _write(run, evaluation)


def _evaluate(run: TrainedRun, config: Config) -> Evaluation:
    with progress(f"Baselines and scale-out check for {run.folder.name}") as advance:
        evaluation = evaluate(run, config.baselines, config.axis, run.folder / TRIALS, advance)
    for name, reason in evaluation.skipped.items():
        warn(f"{run.folder}: {name} was skipped. {reason}")
    for warning in evaluation.checks.warnings:
        warn(f"{run.folder}: {warning}")
    return evaluation


def _write(run: TrainedRun, evaluation: Evaluation) -> None:
    record = {"model": run.recipe.model, "seed": run.recipe.seed} | evaluation.record()
    write_atomically(run.folder / METRICS, json.dumps(record, indent=1) + "\n")
    with progress(f"The report for {run.folder.name}") as advance:
        page = write_report(run, evaluation, run.folder / TRIALS, advance)
    say(f"Wrote {run.folder / METRICS} and {page}")
