"""Judge a run, and keep the verdict in its folder."""

import json
from dataclasses import dataclass
from pathlib import Path

from mlperf_predict.atomic import write_atomically
from mlperf_predict.messages import progress, say, warn
from mlperf_predict.report.page import Report, ReportSettings
from mlperf_predict.runs.evaluation import Evaluation, evaluate
from mlperf_predict.runs.trained_run import TrainedRun

METRICS = "metrics.json"


@dataclass(kw_only=True)
class EvaluateSettings(ReportSettings):
    baselines: list[str] | None = None
    axis: str | None = None
    machine: str | None = None


def judge(run: TrainedRun, settings: EvaluateSettings) -> Evaluation:
    with progress(f"Baselines and checks for {run.name}") as advance:
        evaluation = evaluate(run, settings.baselines, settings.axis, settings.machine, advance)
    for name in evaluation.skipped.keys() & set(settings.baselines or ()):
        warn(f"{run.name}: {name} was skipped. {evaluation.skipped[name]}")
    for warning in evaluation.checks.warnings:
        warn(f"{run.name}: {warning}")
    return evaluation


def keep_metrics(run: TrainedRun, evaluation: Evaluation) -> None:
    if run.folder:
        record = {"model": run.recipe.model, "seed": run.recipe.seed} | evaluation.record()
        write_atomically(run.folder / METRICS, json.dumps(record, indent=1) + "\n")
        say(f"Wrote {run.folder / METRICS}")


def keep_report(
    run: TrainedRun, evaluation: Evaluation, settings: ReportSettings, path: Path | None = None
) -> Path:
    with progress(f"The report for {run.name}") as advance:
        page = Report(run, evaluation, settings).write(path, advance)
    say(f"Wrote {page}")
    return page
