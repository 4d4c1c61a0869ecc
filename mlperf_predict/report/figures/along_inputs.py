"""The target along an input, and from it the speed-up, the efficiency and the share of communication."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from mlperf_predict.design.slices import rows_at
from mlperf_predict.messages import format_cell
from mlperf_predict.questions import estimates
from mlperf_predict.questions.advise.options import Options
from mlperf_predict.questions.curves import Curves, Lines
from mlperf_predict.report import wording
from mlperf_predict.report.figures import chart
from mlperf_predict.report.figures.chart import BLUE, INK, SHADE, Chart, dots, key, series
from mlperf_predict.runs.metrics import LEVEL
from mlperf_predict.runs.trained_run import TrainedRun
from mlperf_predict.table.measurements import TIME

_BAND_ROOM = 3  # a band may stretch the vertical axis by this factor, and is cut off beyond
_IDEAL: dict[str, Any] = {"color": INK, "linewidth": 0.8, "linestyle": ":"}
_ARROW = [(0, 0), (0, 1), (-0.3, 0.6), (0, 1), (0.3, 0.6), (0, 1)]  # upward from a limit
_STOPPED: dict[str, Any] = {"marker": _ARROW, "markersize": 16, "markeredgewidth": 0.9}


def scaling_curves(curves: Curves) -> Chart | None:
    run, axis, settings = curves.application.run, curves.axis, curves.family[1]
    if not (lines := curves.trace(settings, curves.grid())):
        return None
    title = f"{wording.capitalised(run)} along {axis}"
    figure = _chart(title, "The curves have learnt from every run.", lines, 1)
    (axes,), bounds = figure.axes, run.measurements.lower_bounds
    shown = [_draw(axes, lines.target)]
    for place, setting in enumerate(settings):
        if curves.is_sparse:
            x, times = curves.rescaled_runs(setting)
            figure.keys["rescaled"] = dots(axes, x, times, hollow=True, **series(place))
            shown.append(times)
        if len(bounds) and len(runs := rows_at(curves.controls.added_to(bounds), setting)):
            figure.keys["stopped"] = dots(axes, runs[axis], runs[TIME], **series(place) | _STOPPED)
            shown.append(runs[TIME])
    if curves.is_sparse:
        figure.caption += (
            " Few runs have exactly these settings, so hollow markers show the other runs, rescaled to them. "
            "A marker's distance from its curve is the model's error for that run."
        )
    chart.target_scale(axes, wording.target_label(run), np.concatenate(shown))
    return figure.with_legend(curves.family[0])


def speed_up(curves: Curves) -> Chart | None:
    lines, mode = curves.trace(curves.family[1], curves.grid()), curves.mode
    if not (lines and mode and (gains := lines.gains())):
        return None
    caption = f"Each curve is measured against the fewest {curves.axis} that it was run with."
    title = f"{str(mode.kind).capitalize()} scaling along {curves.axis}"
    figure = _chart(title, caption, lines, 2, start=curves.measured_values[0])
    _draw_gains(figure, curves.application.run, str(mode.kind), *gains)
    return figure.with_legend(curves.family[0])


def computation_against_communication(curves: Curves) -> Chart | None:
    if not (lines := curves.trace([curves.main], curves.grid())) or not (parts := lines.parts()):
        return None
    run, (comp, comm) = curves.application.run, parts.values()
    share, finding = (100 * comm / (comp + comm)).assign(low=np.nan, high=np.nan), "Computation stays ahead."
    for _, x, outside in share.index[share["predicted"] >= 50][:1]:
        finding = f"Communication first takes longer at {wording.setting_of(run, {curves.axis: x})}"
        finding += ", which is extrapolated." if outside else "."
    figure = _chart(f"The two parts along {curves.axis}", finding, lines, 2, is_family=False)
    seconds, percent = figure.axes
    shown = [_draw(seconds, part, place) for place, part in enumerate(parts.values())]
    chart.target_scale(seconds, wording.of_kind(run, "time (s)"), np.concatenate(shown))
    _draw(percent, share, 1)
    percent.axhline(50, **_IDEAL)
    percent.set(ylim=(-3, 103), ylabel="share of communication (%)")
    figure.keys = {name: key(**series(place)) for place, name in enumerate(parts)} | figure.keys
    del figure.keys["predicted"]
    return figure.with_legend()


@chart.house_style()
def proposal_plot(options: Options, caption: str, suffix: str) -> bytes:
    """The file that goes with the table of `scaling`: the target, the speed-up and the efficiency."""
    problem, rows, run = options.problem, options.at_each_count, options.problem.application.run
    index = pd.DataFrame({"line": options.series, "x": options.counts, "outside": options.extrapolated})
    target, level = options.target.set_axis(pd.MultiIndex.from_frame(index)), problem.settings.level
    # Powers of two often run faster, so a line through the counts between them would zigzag.
    below, above = (2 ** rounded(np.log2(options.counts)) for rounded in (np.floor, np.ceil))
    is_between = (below < above) & np.isin(below, options.counts) & np.isin(above, options.counts)
    scaling = problem.scaling if np.isfinite(options.efficiency).any() else None
    figure = Chart("", caption, 3.1, 1, 3 if scaling else 1)
    for row in np.unique(options.base) if problem.series else []:
        name = format_cell(problem.points[problem.series].iloc[row].tolist())
        figure.keys[name] = key(**series(options.series[row]))
    figure.keys |= _keys(run, target.iloc[rows], level) | {"predicted": key(marker="o", fillstyle="none")}
    on_line = ~is_between[rows]
    shown = _draw(figure.axes[0], target.iloc[rows], on_line=on_line)
    chart.target_scale(figure.axes[0], wording.target_label(run), shown)
    if scaling:
        gains = estimates.speed_up(scaling, options.forecast, target, options.base, options.ratio, level)
        _draw_gains(figure, run, str(scaling.kind), gains.iloc[rows], options.ratio[rows], on_line)
    for axes in figure.axes:
        chart.scale(axes, "x", f"{options.counted}s", options.counts[rows], most=5, base=2)
    figure.subtitle(caption)
    return figure.with_legend().image(suffix)


def _chart(
    title: str, caption: str, lines: Lines, columns: int, start: float = -np.inf, is_family: bool = True
) -> Chart:
    """With its x axes and its keys. It says what is held, since it gets passed on without its caption."""
    curves, run, figure = lines.curves, lines.curves.application.run, Chart(title, "", 3.2, 1, columns)
    family, settings = curves.family if is_family else (None, [])
    held = {name: value for name, value in curves.main.items() if name != family}
    text = f"With {wording.setting_of(run, held)}. " if held else ""
    text += f"These change along with {curves.axis}: {', '.join(lines.moving)}. " if lines.moving else ""
    figure.subtitle(text)
    if family:
        names = wording.values_of(run, family, (setting[family] for setting in settings))
        figure.keys = {name: key(**series(place)) for place, name in enumerate(names)}
        figure.keys[""] = key(linestyle="")  # a gap
        if len(names) < (measured := curves.table[family].nunique()):
            text += f"The legend has {len(names)} of {measured:,} measured values. "
    figure.caption, figure.keys = text + caption, figure.keys | _keys(run, lines.target, LEVEL)
    x, (first, last) = lines.points[curves.axis].clip(lower=start), curves.measured_values[[0, -1]]
    for axes in figure.axes:
        chart.input_scale(axes, run, curves.axis, x, most=8 if columns == 1 else 5)
        left, right = axes.get_xlim()
        axes.axvspan(left, first, color=SHADE, zorder=0, linewidth=0, visible=x.min() < first)
        axes.axvspan(last, right, color=SHADE, zorder=0, linewidth=0, visible=x.max() > last)
    return figure


def _keys(run: TrainedRun, band: pd.DataFrame, level: float) -> dict[str, object]:
    keys = {
        "predicted": key(),
        f"{run.provenance.kind} median": key(marker="o", linestyle="", markeredgewidth=0),
        f"{100 * level:g}% interval": Patch(color=BLUE, alpha=0.2, linewidth=0),
    }
    return keys | ({"extrapolated": key(linestyle="--")} if any(band.index.unique("outside")) else {})


def _draw(axes: Axes, band: pd.DataFrame, place: int = 0, on_line: Any = None) -> np.ndarray:
    """Each line of the band in its own colour, from `place` on. Returns the values to keep in view.

    `on_line` is for the rows of a table: each gets a marker, and the line passes through only these.
    """
    for _, whole in band.reset_index().groupby("line"):
        look, rows = series(place + whole["line"].iloc[0]), whole
        if on_line is not None:
            rows = whole[on_line[whole.index]]
            dots(axes, whole["x"], whole["predicted"].where(whole["measured"].isna()), hollow=True, **look)
        colour, is_outside = look["color"], rows["outside"] != ""
        axes.fill_between(rows["x"], rows["low"], rows["high"], color=colour, alpha=0.16, linewidth=0)
        axes.plot(rows["x"], rows["predicted"].mask(is_outside), color=colour)
        # A stretch is dashed if either of its ends is extrapolated.
        is_dashed = is_outside.rolling(3, min_periods=1, center=True).max() > 0
        axes.plot(rows["x"], rows["predicted"].where(is_dashed), color=colour, linestyle="--")
        dots(axes, whole["x"], whole["measured"], zorder=3, **look)
    values = band[["measured", "predicted"]].to_numpy()
    return band.to_numpy().clip(np.nanmin(values) / _BAND_ROOM, np.nanmax(values) * _BAND_ROOM).ravel()


def _draw_gains(
    figure: Chart, run: TrainedRun, kind: str, gains: pd.DataFrame, ideal: np.ndarray, on_line: Any = None
) -> None:
    """The speed-up and the efficiency, in the last two axes."""
    *_, left, right = figure.axes
    chart.scale(left, "y", wording.speed_up_label(run, kind), [*_draw(left, gains, 0, on_line), *ideal])
    _draw(right, efficiency := gains.mul(100 / ideal, axis=0), 0, on_line)
    best = np.nanmax(efficiency[["measured", "predicted"]])
    right.set(ylim=(0, 1.1 * best), ylabel=wording.of_kind(run, f"{kind}-scaling efficiency (%)"))
    for _, line in pd.Series(ideal, gains.index).groupby("line"):
        left.plot(line.index.get_level_values("x"), line, **_IDEAL)
    figure.keys["ideal"] = right.axhline(100, **_IDEAL)
