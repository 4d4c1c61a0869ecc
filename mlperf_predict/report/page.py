"""report.html: one file that opens offline, with its figures also as files and in TensorBoard."""

from base64 import b64encode
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from pandas.api.types import is_numeric_dtype

from mlperf_predict import __version__
from mlperf_predict.atomic import write_atomically
from mlperf_predict.errors import UserError
from mlperf_predict.explain.explanation import Explanation, ScoredLaw, find_explanation
from mlperf_predict.explain.law_notation import as_latex, as_python, as_text, coefficient_table
from mlperf_predict.messages import Advance, format_cell
from mlperf_predict.report.explanation_tables import exponent_table
from mlperf_predict.report.figures.canvas import FORMATS, image
from mlperf_predict.report.gallery import Gallery, chosen_slice, draw_gallery
from mlperf_predict.report.settings import ReportSettings
from mlperf_predict.report.tables import side_by_side, trial_rows
from mlperf_predict.report.verdict import findings, headline
from mlperf_predict.report.wording import target_name, value_of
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
    settings: ReportSettings | None = None,
    path: Path | None = None,
) -> Path:
    """Write the page to `path`, and return that. `cache` keeps the fits that figures need.

    With no path it is the run's own report, whose figures also go to the run's folder and to TensorBoard.
    """
    settings = settings or ReportSettings()
    for suffix in settings.figures:
        if suffix not in FORMATS:
            raise UserError(f"Figures cannot be saved as {suffix!r}. Give figures=pdf, svg or png.")
    page = path or (run.folder and run.folder / PAGE)
    if not page:
        raise UserError("This run has no folder. Give the report a path.")
    at, explanation = chosen_slice(run, settings), find_explanation(run, {})
    gallery = draw_gallery(run, evaluation, explanation, at, cache, advance)
    write_atomically(page, _render(run, evaluation, explanation, gallery))
    pictures = [picture for section in gallery.values() for picture in section]
    for picture, suffix in product(pictures, {*settings.figures, *([] if path else ["png"])}):
        content = picture.png if suffix == "png" else image(picture.figure, suffix)
        write_atomically(page.parent / FIGURES / f"{picture.name}.{suffix}", content)
    if not path:
        from mlperf_predict.report.tensorboard import log_figures  # slow to import

        log_figures({picture.name: picture.png for picture in pictures}, page.parent)
    return page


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
        name=run.folder.resolve().name if run.folder else "",
        subject=target_name(run),
        evaluation=evaluation,
        headline=headline(evaluation),
        findings=findings(run, evaluation),
        scores=_scores(evaluation),
        gallery=gallery,
        exponents=exponent_table(run, explanation),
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
