"""Scores as labelled rows, in the order of Yavuz's Table 2."""

import re
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

import pandas as pd

from mlperf_predict.report.wording import with_unit
from mlperf_predict.runs.evaluation import Evaluation
from mlperf_predict.runs.metrics import LEVEL, Trial
from mlperf_predict.runs.trained_run import TrainedRun

Rows = dict[str, Any]  # label: value


def score_table(runs: Sequence[TrainedRun], evaluations: Sequence[Evaluation] = ()) -> pd.DataFrame:
    """One column per run, under the shortest names that tell the runs apart."""
    choices = [run.recipe.model for run in runs], [run.name for run in runs]
    numbered = [f"{number}: {run.folder}" for number, run in enumerate(runs, start=1)]
    headings = next((names for names in choices if len(set(names)) == len(runs)), numbered)
    columns = {
        heading: _run_rows(run) | (_evaluation_rows(evaluation) if evaluation else {}) | coefficient_rows(run)
        for heading, run, evaluation in zip_longest(headings, runs, evaluations)
    }
    table = _side_by_side(columns)
    unseen = "runs" if any(run.trial.tests_repetitions for run in runs) else "configurations"
    table.attrs["title"] = f"Errors on {unseen} that the model never saw"
    return table


def trials_side_by_side(evaluation: Evaluation) -> pd.DataFrame:
    """One column per method and per check."""
    trials = {trial.method: trial for trial in (evaluation.trial, *evaluation.baselines)}
    checks = {"scale-out": evaluation.scale_out, "new machine": evaluation.new_machine}
    trials |= {name: check.trial for name, check in checks.items() if check}
    return _side_by_side({name: _trial_rows(trial) for name, trial in trials.items()})


def run_by_run(runs: Sequence[TrainedRun]) -> pd.DataFrame:
    """One line per run, for a sweep."""
    shown = "Times are", "Values are", "Test MSE", "Average error (%)", "Standard deviation (%)"
    return pd.DataFrame(
        {"run": run.name} | {k: v for k, v in _run_rows(run).items() if k in shown} for run in runs
    )


def coefficient_rows(run: TrainedRun, prefix: str = "Coefficient: ") -> Rows:
    """Those of the saved model, which has learnt from every row. A neural network has none."""
    quantity, rows = run.measurements.quantity, {}
    for name, value, unit in run.predictor.coefficients().itertuples(index=False):
        unit = re.sub(r"^s\b", lambda _: quantity.unit, unit).strip()
        rows[f"{prefix}{name}{unit and f' ({unit})'}"] = value
    return rows


def _run_rows(run: TrainedRun) -> Rows:
    scores, is_time, by = run.trial.scores, run.measurements.quantity.is_time, run.recipe.by
    tested_by = "held-out set" if scores.folds == 1 else f"{scores.folds}-fold cross-validation"
    if run.trial.tests_repetitions or run.trial.test.empty:
        tested_by = "each configuration's latest runs" if len(run.trial.test) else "nothing: too few runs"
    return {
        "Method": run.recipe.method,
        "Target": None if is_time else with_unit(run, run.measurements.label),
        "Times are" if is_time else "Values are": run.provenance.kind,
        "Tested by": tested_by,
        **_trial_rows(run.trial),
        "A model for each": by,
        # A profile's smallest regions are mostly noise, and decide the average.
        "Median error (%)": by and scores.median_error_percent,
    }


def _trial_rows(trial: Trial) -> Rows:
    scores = trial.scores
    return {
        "Training configurations": scores.train_rows,
        "Test configurations": scores.test_rows,
        "Validation configurations": scores.validation_rows,
        "Test MSE": scores.test_mse,
        "Training MSE": scores.train_mse,
        "Average error (%)": scores.average_error_percent,
        "Standard deviation (%)": scores.stdev_error_percent,
        f"Inside the {LEVEL:.0%} interval (%)": scores.coverage_percent,
    }


def _evaluation_rows(evaluation: Evaluation) -> Rows:
    def outcome(lead: str, trial: Trial) -> Rows:
        return {
            f"{lead}: test configurations": trial.scores.test_rows,
            f"{lead}: average error (%)": trial.scores.average_error_percent,
            f"{lead}: inside the interval (%)": trial.scores.coverage_percent,
        }

    checks, rows = evaluation.checks, Rows()
    for trial in evaluation.baselines:
        rows[f"Baseline {trial.method}: average error (%)"] = trial.scores.average_error_percent
    rows["Repetition noise (%)"] = checks.noise_percent
    if check := evaluation.scale_out:
        rows |= {"Scale-out: along": check.axis, "Scale-out: trained up to": check.cut}
        rows |= {"Scale-out: tested up to": check.reach} | outcome("Scale-out", check.trial)
    if machines := evaluation.new_machine:
        rows |= {"New machine: along": machines.column} | outcome("New machine", machines.trial)
        for name, trial in machines.trials.items():
            rows[f"New machine {name}: average error (%)"] = trial.scores.average_error_percent
    drift = checks.runs_test and ("found" if checks.runs_test.drifts else "none found")
    return rows | {"Outliers (runs)": len(checks.outliers), "Drift (runs test)": drift}


def _side_by_side(columns: Mapping[str, Rows]) -> pd.DataFrame:
    """A row that no column has a value for is left out."""
    labels = dict.fromkeys(label for rows in columns.values() for label in rows if pd.notna(rows[label]))
    lines = [[label, *(rows.get(label) for rows in columns.values())] for label in labels]
    return pd.DataFrame(lines, columns=["metric", *columns], dtype=object)
