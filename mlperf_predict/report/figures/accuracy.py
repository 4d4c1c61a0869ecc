"""How near the model comes, what it has learnt, and whether the runs behind it were steady."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mlperf_predict.design.slices import Setting, evenly, fullest_first, rows_at
from mlperf_predict.messages import format_cell
from mlperf_predict.models.levels import History, at_present_level, labels_of
from mlperf_predict.models.published.datta import variable_columns
from mlperf_predict.questions.contributions import SMALLEST_SHARE, Contributions
from mlperf_predict.report import wording
from mlperf_predict.report.figures import chart
from mlperf_predict.report.figures.chart import BLUE, GREY, INK, VERMILION, Chart, dots, key, scale, series
from mlperf_predict.report.wording import percent, shortened, target_name
from mlperf_predict.runs.evaluation import Evaluation
from mlperf_predict.runs.metrics import Trial
from mlperf_predict.runs.trained_run import TrainedRun
from mlperf_predict.table.checks import DataChecks
from mlperf_predict.table.configurations import medians, number_configurations
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.splits import RUNS_ON_A_NEW_MACHINE

_NEGLIGIBLE = 1e-7  # percent; an exact fit still needs a place on a logarithmic axis
_MOST_INPUTS, _MOST_PAIRS = 12, 5
_FEWEST_RUNS = 10  # in which a reader could see drift
_MOST_BENCHMARKS, _MOST_CONFIGURATIONS = 24, 12
_DATTAS_PAIRS = ("np", "nt", "pt", "tm")  # of variables, in the paper's Figures 1 to 4


def predicted_against_measured(run: TrainedRun) -> Chart:
    caption = (
        "Each point is the median of one configuration's runs. The model did not see the test runs. "
        "Above zero, it predicts too much."
    )
    figure, rows = Chart("Predicted against measured", caption, 3.2, 1, 2), _judged(run.trial)
    (times, errors), span = figure.axes, rows[["measured", "predicted"]].to_numpy().ravel()
    _draw_trial(figure, times, rows, rows["measured"], rows["predicted"])
    _draw_trial(figure, errors, rows, rows["measured"], rows["error"])
    (figure.keys["exact"],) = times.plot(*[[span.min(), span.max()]] * 2, color=INK, linewidth=0.8)
    for axes in figure.axes:
        scale(axes, "x", wording.with_unit(run, f"{run.provenance.kind} {target_name(run)}"), span, most=5)
    scale(times, "y", wording.with_unit(run, f"predicted {target_name(run)}"), span, most=5)
    chart.signed_scale(errors, "error of the prediction (%)", rows["error"])
    return figure.with_legend()


def errors_by_model(run: TrainedRun, evaluation: Evaluation) -> Chart:
    trials = {trial.method: trial for trial in (run.trial, *evaluation.baselines)}
    caption = "Every method was trained and tested on the same configurations."
    if check := evaluation.scale_out:
        trials[f"{run.trial.method}, scale-out check"] = check.trial
        caption += f" Only the scale-out check differs: it tests at the largest values of {check.axis}."
    return _error_strips("Relative errors by model", caption, run, trials)


def errors_on_new_machines(run: TrainedRun, evaluation: Evaluation) -> Chart | None:
    if (check := evaluation.new_machine) is None:
        return None
    caption = (
        f"For each {check.column} in turn, the model learnt from all the others and from only "
        f"{RUNS_ON_A_NEW_MACHINE} small configurations of this one, and was tested on its others."
    )
    return _error_strips("Relative errors on a new machine", caption, run, check.trials)


def dattas_figures(run: TrainedRun, evaluation: Evaluation) -> Iterator[tuple[str, Chart]]:
    """Those of the variables that a table of messages has, after their names."""
    columns = variable_columns({role: name for role, name in run.roles.items() if name in run.design.axes})
    for pair in (pair for pair in _DATTAS_PAIRS if set(pair) <= columns.keys()):
        yield f"time-over-{'-and-'.join(pair)}", _time_over(run, [columns[letter] for letter in pair])
    if "m" in columns:
        yield "errors-against-message-size", _errors_against_size(run, evaluation, columns["m"])


def _errors_against_size(run: TrainedRun, evaluation: Evaluation, size: str) -> Chart:
    caption = (
        f"Errors on {run.provenance.kind} times; above zero, a model predicts too long. The averages are "
        "over test configurations. Each model has a vertical scale of its own."
    )
    trials, directions = [*evaluation.baselines, run.trial], _directions(run)
    shape = 0.8 + 1.5 * len(trials), len(trials), len(directions)
    figure = Chart("Relative error against message size", caption, *shape, sharex=True, sharey="row")
    for trial, panels in zip(trials, np.array(figure.axes).reshape(shape[1:]), strict=True):
        judged = _judged(trial)
        for axes, (name, direction) in zip(panels, directions.items(), strict=True):
            rows = judged[judged["row"].isin(rows_at(run.configurations, direction).index)]
            _draw_trial(figure, axes, rows, run.configurations[size].to_numpy()[rows["row"]], rows["error"])
            average = percent(rows["error"][rows["part"] == "test"].abs().mean())
            axes.set_title(f"{trial.method}{name and f', {name}'}: average error {average}")
            chart.input_scale(axes, run, size, run.configurations[size], most=9 // len(directions))
            chart.signed_scale(axes, "error (%)", judged["error"])
            axes.label_outer()
    return figure.with_legend()


def _time_over(run: TrainedRun, pair: list[str]) -> Chart:
    """A surface of Datta's study, cut into lines: the input with more values runs along the axis."""
    table, directions = run.configurations, _directions(run)
    family, axis = sorted(pair, key=lambda name: table[name].nunique())
    others = [name for name in run.design.chosen if name not in (*pair, run.roles.get("direction"))]
    held, caption = fullest_first(table, others)[0], f"Medians of {run.provenance.kind} runs"
    caption += f", with {wording.setting_of(run, held)}." if held else "."
    figure = Chart(f"Time over {' and '.join(pair)}", caption, 2.6, 1, len(directions), sharey=True)
    plane = rows_at(table, held)
    for axes, (name, direction) in zip(figure.axes, directions.items(), strict=True):
        for place, value in enumerate(evenly(np.unique(plane[family]), 4)):
            line = rows_at(plane, {family: value} | direction).groupby(axis)[TIME].median()
            figure.keys[wording.value_of(run, family, value)] = axes.plot(line, lw=1.2, **series(place))[0]
        axes.set_title(name)
        chart.input_scale(axes, run, axis, plane[axis], most=9 // len(directions))
        chart.target_scale(axes, wording.target_label(run), plane[TIME])
        axes.label_outer()
    return figure.with_legend(family)


def training_curves(run: TrainedRun) -> Chart | None:
    if len(run.history) < 2:
        return None
    steps = pd.DataFrame(run.history).set_index("iteration")
    errors = steps[["train_error", "validation_error"]].astype(float).dropna(axis="columns", how="all")
    caption = "The optimiser's steps for the model that was scored. Each method has its own scale of errors."
    figure = Chart("Error during training", caption, 2.8, 1, 2 if steps["damping"].any() else 1)
    for name, label, colour in zip(errors, ("training", "validation"), (BLUE, VERMILION), strict=False):
        (figure.keys[label],) = figure.axes[0].plot(errors[name], color=colour)
    scale(figure.axes[0], "y", "mean squared error", errors)
    for axes in figure.axes[1:]:  # only Levenberg-Marquardt is damped
        axes.plot(steps["damping"], color=INK, linewidth=1)
        scale(axes, "y", "damping", steps["damping"])
    for axes in figure.axes:
        axes.set_xlabel("iteration")
        axes.locator_params("x", integer=True, nbins=6)
    return figure.with_legend()


def contributions(run: TrainedRun, found: Contributions) -> Chart | None:
    if len(found.inputs) < 2 or not any(item.share for item in found.inputs):
        return None
    bars = [(item.label, item.share, BLUE) for item in found.inputs[:_MOST_INPUTS]]
    others = [(" and ".join(pair.inputs), pair.share, VERMILION) for pair in found.pairs[:_MOST_PAIRS]]
    others.append(("all the rest", 1 - sum(share for _, share, _ in bars + others), GREY))
    labels, shares, colours = zip(*bars, *(bar for bar in others if bar[1] >= SMALLEST_SHARE), strict=True)
    caption = (
        "A longer bar means that the input changes the prediction more, within the measured range. "
        "The bar of a pair is what the two inputs add by acting together."
    )
    figure = Chart(f"What the {target_name(run)} depends on", caption, 0.7 + 0.26 * len(labels))
    axes = _listing(figure, labels)
    drawn = axes.barh(range(len(labels)), 100 * np.array(shares), height=0.7, color=colours)
    axes.bar_label(drawn, fmt="{:.1f}%", padding=3)
    axes.set(xlim=(0, 112 * max(shares)), xlabel=f"share of the variation in {target_name(run)} (%)")
    return figure


def runs_in_order(run: TrainedRun, checks: DataChecks) -> Chart | None:
    if checks.rows < _FEWEST_RUNS and not checks.outliers:
        return None
    frame = at_present_level(run.measurements).frame
    configuration, _ = number_configurations(inputs := frame[run.measurements.inputs])
    # Repetitions are the better yardstick, since a model's own misfit can look like drift.
    if np.median(np.bincount(configuration)) > 1:
        yardstick, expected = "its repetitions", medians(frame[TIME], configuration)[configuration]
    else:
        yardstick, expected = "the prediction", run.predictor.predict(inputs)
    deviation = pd.Series(100 * (frame[TIME].to_numpy() / expected - 1), range(1, len(frame) + 1))
    caption = (
        f"Each run is compared with {yardstick}. "
        "If the rows are in the order of measurement, long stretches on one side of zero show drift."
    )
    (axes,) = (figure := Chart("Runs in their order", caption, 2.7)).axes
    figure.keys[f"{run.provenance.kind} run"] = dots(axes, deviation.index, deviation, color=BLUE)
    if (window := len(frame) // 10) >= 5:
        trend = deviation.rolling(window, center=True, min_periods=window // 2).median()
        (figure.keys["running median"],) = axes.plot(trend, color=INK)
    if len(far := deviation.iloc[[outlier.row for outlier in checks.outliers]]):
        figure.keys["outlier"] = dots(axes, far.index, far, marker="X", markersize=6, color=VERMILION)
    chart.signed_scale(axes, "above the expected (%)", deviation)
    axes.set_xlabel("row of the table")
    axes.locator_params("x", integer=True)
    return figure.with_legend()


def benchmarks_over_commits(run: TrainedRun, history: History) -> Chart:
    runs, frame, labels = history.runs, run.measurements.frame, labels_of(run.measurements)
    ranked = runs["shift"].abs().groupby(runs["benchmark"]).max().sort_values(ascending=False)
    shown, commits = sorted(ranked.index[:_MOST_BENCHMARKS]), frame[run.measurements.order].unique()
    caption = "Dots are runs, oldest first, with a colour per configuration. Lines are their levels."
    if len(ranked) > len(shown):
        caption += f" Of {len(ranked):,} benchmarks, the {len(shown)} that changed most are shown."
    rows, ticks = -(-len(shown) // 2), evenly(np.arange(len(commits)), 3)
    figure = Chart("History", caption, 0.6 + 1.5 * rows, rows, min(len(shown), 2))
    for axes, benchmark in zip(figure.axes, shown, strict=False):
        own = runs[runs["benchmark"] == benchmark]
        own = own[own["configuration"].isin(own["configuration"].value_counts().index[:_MOST_CONFIGURATIONS])]
        for number, (_, each) in enumerate(own.groupby("configuration")):
            dots(axes, each["step"], np.exp(each["value"]), markersize=2.5, **series(number))
            level = (each["value"] + each["shift"]).median() - each["shift"]
            axes.step(each["step"], np.exp(level), where="post", color=INK, linewidth=0.8)
        scale(axes, "y", "", np.exp(own["value"]), most=4)
        axes.set_xticks(ticks, [shortened(format_cell(commits[tick])[:10], 10) for tick in ticks])
        axes.set_title(shortened(format_cell(frame.loc[own.index[0], labels].tolist()), 50), size=7.5)
    for axes in figure.axes[len(shown) :]:
        axes.remove()
    figure.supxlabel(shortened(str(run.measurements.order), 44), fontsize=9)
    figure.supylabel(wording.target_label(run), fontsize=9)
    return figure


def _judged(trial: Trial) -> pd.DataFrame:
    """Its predictions, with their `error` in percent. Under cross-validation every row is a test."""
    rows = trial.predictions if trial.scores.folds == 1 else trial.test.reset_index()
    return rows.assign(error=100 * (rows["predicted"] / rows["measured"] - 1))


def _draw_trial(figure: Chart, axes: Axes, rows: pd.DataFrame, x: pd.Series, y: pd.Series) -> None:
    is_test = (rows["part"] == "test").to_numpy()
    figure.keys["test"] = dots(axes, x[is_test], y[is_test], color=BLUE, zorder=3)
    if not is_test.all():
        figure.keys["trained on"] = dots(axes, x[~is_test], y[~is_test], hollow=True, color=GREY)


def _error_strips(title: str, caption: str, run: TrainedRun, trials: dict[str, Trial]) -> Chart:
    tests = (_judged(trial).query("part == 'test'") for trial in trials.values())
    errors = [rows["error"].abs().clip(lower=_NEGLIGIBLE) for rows in tests]
    figure = Chart(title, caption, 1.1 + 0.45 * len(trials))
    axes = _listing(figure, [f"{name}: {percent(e.mean())}" for name, e in zip(trials, errors, strict=True)])
    figure.keys["a test configuration"] = key(BLUE, marker="o", linestyle="")
    for place, (trial, error) in enumerate(zip(trials.values(), errors, strict=True)):
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(error))
        dots(axes, error, place + jitter, color=BLUE if trial.method == run.trial.method else GREY)
        (figure.keys["average"],) = axes.plot(error.mean(), place, "|", color=VERMILION, ms=14, mew=2.5)
    scale(axes, "x", f"size of the error in {wording.of_kind(run, target_name(run))} (%)", pd.concat(errors))
    return figure.with_legend()


def _listing(figure: Chart, labels: list[str] | tuple[str, ...]) -> Axes:
    """Its axes, with a row for each label from the top down."""
    (axes,) = figure.axes
    axes.set_yticks(range(len(labels)), [shortened(label, 44) for label in labels])
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.grid(False, axis="y")
    return axes


def _directions(run: TrainedRun) -> dict[str, Setting]:
    """A table of messages has a panel for one-way and one for two-way traffic."""
    name = run.roles.get("direction", "")
    values = sorted(run.configurations[name].unique()) if name else []
    panels = {shortened(wording.value_of(run, name, value), 16): {name: value} for value in values}
    return panels if 0 < len(panels) <= 3 else {"": {}}
