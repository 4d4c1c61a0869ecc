"""report.html: one file that opens offline, with its figures also as files and in TensorBoard."""

from base64 import b64encode
from dataclasses import astuple
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from pandas.api.types import is_numeric_dtype

from mlperf_predict import __version__
from mlperf_predict.atomic import write_atomically
from mlperf_predict.explain.explanation import Explanation, ScoredLaw, explain
from mlperf_predict.explain.exponents import Exponents
from mlperf_predict.explain.law_notation import as_latex, as_python, as_text, coefficient_table
from mlperf_predict.messages import Advance, format_cell
from mlperf_predict.report.gallery import Gallery, draw_gallery
from mlperf_predict.report.tables import side_by_side, trial_rows
from mlperf_predict.report.tensorboard import log_figures
from mlperf_predict.report.verdict import findings, headline
from mlperf_predict.report.wording import time_name, value_of
from mlperf_predict.runs.evaluation import Evaluation
from mlperf_predict.runs.trained_run import TrainedRun
from mlperf_predict.table.summary import describe_skipped

PAGE = "report.html"
FIGURES = "figures"
_MOST_OUTLIERS = 10
_MOST_LABELS = 8


def write_report(
    run: TrainedRun,
    evaluation: Evaluation,
    cache: Path | None = None,
    advance: Advance = lambda done, total: None,
) -> Path:
    """Write into the run's folder, and return the page. `cache` keeps the fits that figures need."""
    explanation = explain(run)
    gallery = draw_gallery(run, evaluation, explanation, cache, advance)
    images = {picture.name: picture.png for pictures in gallery.values() for picture in pictures}
    for name, png in images.items():
        write_atomically(run.folder / FIGURES / f"{name}.png", png)
    log_figures(images, run.folder)
    write_atomically(run.folder / PAGE, _render(run, evaluation, explanation, gallery))
    return run.folder / PAGE


def _render(run: TrainedRun, evaluation: Evaluation, explanation: Explanation, gallery: Gallery) -> str:
    environment = Environment(
        loader=PackageLoader("mlperf_predict.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"cell": format_cell, "base64": lambda data: b64encode(data).decode()}
    return environment.get_template(PAGE).render(
        version=__version__,
        run=run,
        name=run.folder.resolve().name,
        subject=time_name(run),
        evaluation=evaluation,
        headline=headline(evaluation),
        findings=findings(run, evaluation),
        scores=_scores(evaluation),
        gallery=gallery,
        exponents=_exponents(run, explanation),
        law=_law(explanation.law),
        coefficients=run.predictor.coefficients(),
        outliers=_outliers(run, evaluation),
        inputs=_inputs(run),
        notes=[*run.measurements.notes, *describe_skipped(run.measurements.skipped)],
    )


def _scores(evaluation: Evaluation) -> pd.DataFrame:
    own = evaluation.trial
    columns = {own.method: trial_rows(own)}
    columns |= {baseline.method: trial_rows(baseline) for baseline in evaluation.baselines}
    if evaluation.scale_out:
        columns["scale-out"] = trial_rows(evaluation.scale_out.trial)
    return side_by_side(columns)


def _exponents(run: TrainedRun, explanation: Explanation) -> pd.DataFrame:
    def stretch(along: Exponents, which: int) -> str:
        start, end, exponent = astuple(along.stretches[which])
        return f"{exponent:z.2f} ({value_of(run, along.input, start)} to {value_of(run, along.input, end)})"

    rows = [[e.input, f"{e.typical:z.2f}", stretch(e, 0), stretch(e, -1)] for e in explanation.exponents]
    return pd.DataFrame(rows, columns=["input", "typical k", "at the small end", "at the large end"])


def _law(scored: ScoredLaw) -> dict[str, Any]:
    law = scored.law
    written = {"text": as_text(law), "python": as_python(law), "latex": as_latex(law)}
    return written | {"fits": scored.fits, "verdict": scored.verdict, "cases": coefficient_table(law)}


def _outliers(run: TrainedRun, evaluation: Evaluation) -> pd.DataFrame:
    inputs = run.measurements.frame[run.measurements.inputs]
    shown = [name for name in inputs if name not in run.provenance.derived and inputs[name].nunique() > 1]
    rows = [
        [outlier.row + 1, *(inputs[name].iloc[outlier.row] for name in shown), outlier.time, outlier.expected]
        for outlier in evaluation.checks.outliers[:_MOST_OUTLIERS]
    ]
    return pd.DataFrame(rows, columns=["row", *shown, "time (s)", "expected (s)"])


def _inputs(run: TrainedRun) -> pd.DataFrame:
    roles = {name: role for role, name in run.roles.items()}
    rows = []
    for name in run.measurements.inputs:
        column = run.configurations[name]
        values = sorted(column.unique()) if is_numeric_dtype(column) else list(column.unique())
        if len(values) <= _MOST_LABELS:
            measured = ", ".join(value_of(run, name, value) for value in values)
        elif is_numeric_dtype(column):
            measured = f"{value_of(run, name, values[0])} to {value_of(run, name, values[-1])}"
        else:
            measured = ", ".join([*map(str, values[:_MOST_LABELS]), "…"])
        rows.append([name, len(values), measured, roles.get(name, "")])
    return pd.DataFrame(rows, columns=["input", "values", "measured at", "role"])
