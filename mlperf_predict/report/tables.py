"""Scores as labelled rows, in the order of Yavuz's Table 2."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from mlperf_predict.runs.evaluation import Evaluation
from mlperf_predict.runs.metrics import LEVEL, Trial
from mlperf_predict.runs.trained_run import TrainedRun

Rows = dict[str, Any]  # label: value


def score_rows(run: TrainedRun) -> Rows:
    folds = run.trial.scores.folds
    return {
        "Method": run.recipe.method,
        "Times are": run.provenance.kind,
        "Tested by": "held-out set" if folds == 1 else f"{folds}-fold cross-validation",
        **trial_rows(run.trial),
    }


def trial_rows(trial: Trial) -> Rows:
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


def evaluation_rows(evaluation: Evaluation) -> Rows:
    rows: Rows = {
        f"Baseline {trial.method}: average error (%)": trial.scores.average_error_percent
        for trial in evaluation.baselines
    }
    noise = evaluation.checks.noise_percent
    rows["Repetition noise (%)"] = "no repetitions" if noise is None else noise
    if check := evaluation.scale_out:
        rows |= {
            "Scale-out: along": check.axis,
            "Scale-out: trained up to": check.cut,
            "Scale-out: tested up to": check.reach,
            "Scale-out: average error (%)": check.trial.scores.average_error_percent,
            "Scale-out: inside the interval (%)": check.trial.scores.coverage_percent,
        }
    test = evaluation.checks.runs_test
    rows["Outliers (runs)"] = len(evaluation.checks.outliers)
    rows["Drift (runs test)"] = "not tested" if test is None else "found" if test.drifts else "none found"
    return rows


def coefficient_rows(run: TrainedRun) -> Rows:
    """Those of the saved model, which has learnt from every row. A network has none."""
    return {
        f"Coefficient: {name}{f' ({unit})' if unit else ''}": value
        for name, value, unit in run.predictor.coefficients().itertuples(index=False)
    }


def headings(runs: Sequence[TrainedRun]) -> list[str]:
    """The shortest names that tell the runs apart."""
    choices = [run.recipe.model for run in runs], [run.folder.name for run in runs]
    numbered = [f"{number}: {run.folder}" for number, run in enumerate(runs, start=1)]
    return next((names for names in choices if len(set(names)) == len(runs)), numbered)


def side_by_side(columns: Mapping[str, Rows]) -> pd.DataFrame:
    """A column a run."""
    labels = dict.fromkeys(label for rows in columns.values() for label in rows)
    lines = [[label, *(rows.get(label) for rows in columns.values())] for label in labels]
    return pd.DataFrame(lines, columns=["metric", *columns], dtype=object)


def run_by_run(runs: Sequence[TrainedRun]) -> pd.DataFrame:
    """A line a run, for a sweep."""
    shown = "Times are", "Test MSE", "Average error (%)", "Standard deviation (%)"
    return pd.DataFrame({"run": run.folder.name} | {k: score_rows(run)[k] for k in shown} for run in runs)
