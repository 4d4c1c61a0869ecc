"""How near the model comes: against measurements, against other methods, and while it learns."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mlperf_predict.report.figures.canvas import (
    BLUE,
    GREY,
    INK,
    VERMILION,
    Entries,
    Look,
    Picture,
    dots,
    key,
    legend,
    panels,
    relative_error,
)
from mlperf_predict.report.figures.scales import scale, signed_scale
from mlperf_predict.report.wording import of_kind, percent, shortened, target_name, with_unit
from mlperf_predict.runs.evaluation import Evaluation
from mlperf_predict.runs.metrics import Trial
from mlperf_predict.runs.trained_run import TrainedRun
from mlperf_predict.table.splits import RUNS_ON_A_NEW_MACHINE

_NEGLIGIBLE = 1e-7  # percent; an exact fit still needs a place on a logarithmic axis


def predicted_against_measured(run: TrainedRun) -> Picture:
    lines = run.trial.predictions
    groups: list[tuple[pd.DataFrame, str, Look]] = [(run.trial.test, "test", {"color": BLUE})]
    if run.trial.scores.folds == 1:
        groups.insert(0, (lines[lines["part"] != "test"], "trained on", {"color": GREY, "hollow": True}))
    figure, (times, errors) = panels(3.2, columns=2)
    entries: Entries = []
    for group, label, look in groups:
        entries.append((dots(times, group["measured"], group["predicted"], **look), label))
        dots(errors, group["measured"], relative_error(group), **look)
    span = lines[["measured", "predicted"]].to_numpy().ravel()
    (diagonal,) = times.plot(*[[span.min(), span.max()]] * 2, color=INK, linewidth=0.8)
    measured = with_unit(run, f"{run.provenance.kind} {target_name(run)}")
    scale(times, "x", measured, span, most=5)
    scale(times, "y", with_unit(run, f"predicted {target_name(run)}"), span, most=5)
    scale(errors, "x", measured, lines["measured"], most=5)
    shown = np.concatenate([relative_error(group) for group, _, _ in groups])
    signed_scale(errors, "error of the prediction (%)", shown)
    legend(figure, [*entries[::-1], (diagonal, "exact")], below=True)
    kept = "The latest runs of the" if run.trial.tests_repetitions else "The"
    caption = (
        f"A point is a configuration, with the median of its runs. {kept} {run.trial.scores.test_rows:,} "
        "test configurations were kept from the model that predicted them. Above zero, it predicts too much."
    )
    return Picture("predicted-against-measured", "Predicted against measured", caption, figure)


def errors_by_model(run: TrainedRun, evaluation: Evaluation) -> Picture:
    trials: list[tuple[str, Trial]] = [(t.method, t) for t in (run.trial, *evaluation.baselines)]
    if evaluation.scale_out:
        trials.append((f"{run.trial.method},\nscale-out check", evaluation.scale_out.trial))
    caption = "Every method learnt from the same configurations, and was tested on the same others."
    if evaluation.scale_out:
        caption += (
            f" The scale-out check has its own: it tests at the large end of {evaluation.scale_out.axis}."
        )
    return Picture(
        "errors-by-model", "Relative errors by model", caption, _error_strips(run, trials, "method")
    )


def errors_on_new_machines(run: TrainedRun, evaluation: Evaluation) -> Picture | None:
    if (check := evaluation.new_machine) is None:
        return None
    trials = [(shortened(name, 28), trial) for name, trial in check.trials.items()]
    caption = (
        f"For each {check.column} in turn, the model learnt from all the others and from only "
        f"{RUNS_ON_A_NEW_MACHINE} small configurations of this one, and was tested on its others."
    )
    figure = _error_strips(run, trials, shortened(check.column, 24))
    return Picture("errors-on-new-machines", "Relative errors on a new machine", caption, figure)


def _error_strips(run: TrainedRun, trials: list[tuple[str, Trial]], heading: str) -> Figure:
    figure, (axes,) = panels(1.1 + 0.45 * len(trials))
    errors = [relative_error(trial.test).abs().clip(lower=_NEGLIGIBLE) for _, trial in trials]
    for place, ((_, trial), error) in enumerate(zip(trials, errors, strict=True)):
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(error))
        dots(axes, error, place + jitter, color=BLUE if trial.method == run.trial.method else GREY)
        axes.plot([error.mean()] * 2, [place - 0.38, place + 0.38], color=VERMILION, linewidth=2.5)
    scale(axes, "x", f"size of the error in {of_kind(run, target_name(run))} (%)", np.concatenate(errors))
    axes.set_yticks(range(len(trials)), [label for label, _ in trials])
    axes.set(ylim=(len(trials) - 0.5, -0.5), ylabel=heading)
    axes.grid(False, axis="y")
    averages = axes.secondary_yaxis("right")
    averages.set_yticks(range(len(trials)), [percent(t.scores.average_error_percent) for _, t in trials])
    averages.tick_params(length=0)
    averages.spines["right"].set_visible(False)
    averages.set_ylabel("average error")
    entries: Entries = [
        (key(marker="o", linestyle="", color=BLUE), "a test configuration"),
        (key(marker="|", markersize=10, markeredgewidth=2.5, linestyle="", color=VERMILION), "average"),
    ]
    legend(figure, entries, below=True)
    return figure


def training_curves(run: TrainedRun) -> Picture | None:
    if len(run.history) < 2:
        return None
    figure, (errors, damping) = panels(2.8, columns=2, width_ratios=[3, 2])
    steps = [step.iteration for step in run.history]
    entries: Entries = []
    values = []
    for label, attribute, colour, stroke in (
        ("training", "train_error", BLUE, "-"),
        ("validation", "validation_error", VERMILION, "--"),
    ):
        curve = np.array([getattr(step, attribute) for step in run.history], dtype=float)
        if np.isfinite(curve).any():
            entries.append((errors.plot(steps, curve, stroke, color=colour)[0], label))
            values.append(curve)
    dampings = [step.damping for step in run.history]
    damping.plot(steps, dampings, color=INK, linewidth=1)
    scale(errors, "y", "mean squared error (no unit)", np.concatenate(values))
    scale(damping, "y", "damping (no unit)", dampings)
    for axes in errors, damping:
        axes.set_xlabel("iteration")
        axes.locator_params("x", integer=True, nbins=6)
    legend(figure, entries, below=True)
    caption = (
        "The Levenberg-Marquardt iterations of the model that was scored. Errors are on the normalised scale "
        "that the method fits, so they do not compare between methods."
    )
    return Picture("training", "Error during training", caption, figure)
