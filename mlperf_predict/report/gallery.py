"""Which figures a run gets."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from mlperf_predict.explain.curves import scalings
from mlperf_predict.explain.explanation import Explanation, find_explanation
from mlperf_predict.messages import Advance
from mlperf_predict.planning.problem import RESOURCES
from mlperf_predict.report.figures import accuracy, findings, message_times, scaling
from mlperf_predict.report.figures.canvas import Picture, house_style
from mlperf_predict.report.settings import ReportSettings
from mlperf_predict.runs.evaluation import SCALE_ROLES, Evaluation
from mlperf_predict.runs.parts import PARTS, find_parts, with_all_inputs
from mlperf_predict.runs.trained_run import TrainedRun
from mlperf_predict.runs.values import Values, read_values

Gallery = dict[str, list[Picture]]  # a section of the page: its figures
_Plan = list[tuple[str, Callable[[], Picture | None]]]  # each figure's section, and what draws it

_MOST_SCALINGS = 4
_SMALLEST_SHARE = 1e-4  # of the variation, that earns a further input its scaling curves


def figures(
    run: TrainedRun, evaluation: Evaluation, settings: ReportSettings, cache: Path | None = None
) -> dict[str, Figure]:
    """The report's figures, by the names of their files. `cache` keeps the fits that they need."""
    gallery = draw_gallery(run, evaluation, find_explanation(run, {}), chosen_slice(run, settings), cache)
    return {picture.name: picture.figure for pictures in gallery.values() for picture in pictures}


def chosen_slice(run: TrainedRun, settings: ReportSettings) -> Values:
    whole = with_all_inputs(run)
    return read_values("at", settings.at, whole.configurations[whole.measurements.inputs])


def draw_gallery(
    run: TrainedRun,
    evaluation: Evaluation,
    explanation: Explanation,
    at: Values,
    cache: Path | None,
    advance: Advance = lambda done, total: None,
) -> Gallery:
    """A section has no entry if the table or the method gives it nothing to show."""
    plan = _plan(run, evaluation, explanation, at, cache)
    gallery: Gallery = {}
    with house_style():
        for done, (section, draw) in enumerate(plan):
            advance(done, len(plan))
            if picture := draw():
                gallery.setdefault(section, []).append(picture)
    return gallery


def _plan(
    run: TrainedRun, evaluation: Evaluation, explanation: Explanation, at: Values, cache: Path | None
) -> _Plan:
    shares = {item.input: item.share for item in explanation.contributions.inputs}
    leading = [
        *([evaluation.scale_out.axis] if evaluation.scale_out else []),
        *(run.roles[role] for role in SCALE_ROLES if role in run.roles),
        *shares,
    ]
    along = scalings(run, leading, {name: at[name] for name in at if name in run.measurements.inputs})
    shown = [*along[:1], *(s for s in along[1:] if shares.get(s.axis, 1) >= _SMALLEST_SHARE)]
    return [
        ("fit", partial(accuracy.predicted_against_measured, run, evaluation)),
        *(
            ("scaling", partial(scaling.scaling_curves, s, n))
            for n, s in enumerate(shown[:_MOST_SCALINGS], 1)
        ),
        ("errors", partial(accuracy.errors_by_model, run, evaluation)),
        ("training", partial(accuracy.training_curves, run)),
        ("contributions", partial(findings.contributions, run, explanation.contributions)),
        ("checks", partial(findings.runs_in_order, run, evaluation.checks)),
        *(
            _of_messages(run, evaluation)
            if run.recipe.model == "network"
            else _of_program(run, leading, at, cache)
        ),
    ]


def _of_messages(run: TrainedRun, evaluation: Evaluation) -> _Plan:
    return [
        *(("network", partial(message_times.time_over, run, pair)) for pair in message_times.PAIRS),
        ("errors", partial(message_times.errors_against_size, run, evaluation)),
    ]


def _of_program(run: TrainedRun, leading: list[str], at: Values, cache: Path | None) -> _Plan:
    whole = with_all_inputs(run)
    along = scalings(whole, leading, at)
    parts = find_parts([whole], cache) if along else None
    resources = {run.roles.get(role) for role in RESOURCES}
    workers = [s for s in along if s.axis in resources and s.measured_values[0] > 0]
    plan: _Plan = []
    if workers:
        # Half of a program has no speed-up worth the name, if the other half is known.
        summed = parts if parts and run.measurements.target in PARTS else []
        plan.append(("speed_up", partial(scaling.speed_up, workers[0], summed)))
    if parts:
        plan.append(
            ("parts", partial(scaling.computation_against_communication, (workers or along)[0], parts))
        )
    return plan
