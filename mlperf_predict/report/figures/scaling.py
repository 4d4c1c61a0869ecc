"""Time along an input, and what follows from it: speed-up, efficiency and the share of communication."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from mlperf_predict.explain.curves import Curve, Scaling
from mlperf_predict.models.model import Model
from mlperf_predict.report.figures.canvas import (
    BLUE,
    GREY,
    INK,
    SHADE,
    Entries,
    Picture,
    dots,
    key,
    legend,
    panels,
    series,
)
from mlperf_predict.report.figures.scales import input_scale, scale
from mlperf_predict.report.wording import setting_of, shortened, target_label, target_name, value_of
from mlperf_predict.runs.metrics import LEVEL
from mlperf_predict.runs.parts import PARTS, measured_part
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.slices import Setting, Slices

_BAND_ROOM = 3  # a band may stretch the time axis by this factor, and is cut off beyond


def scaling_curves(scaling: Scaling, number: int) -> Picture:
    run, axis, slices = scaling.run, scaling.axis, scaling.slices()
    figure, (axes,) = panels(3.2)
    curves = [scaling.curve(setting) for setting in slices.settings]
    runs = []
    for place, (setting, curve) in enumerate(zip(slices.settings, curves, strict=True)):
        _draw(axes, curve, series(place)["color"])
        runs.append(scaling.carried_to(setting, slices.family) if slices.sparse else scaling.runs_at(setting))
        dots(axes, runs[-1][axis], runs[-1][TIME], hollow=slices.sparse, zorder=3, **series(place))
    entries = _family_entries(scaling, slices)
    caption = (
        _held_fixed(scaling, slices.fixed) + "The curves are the saved model's, which has seen every run."
    )
    if slices.sparse:
        label = f"{run.provenance.kind},\nrescaled"
        entries.append((key(marker="o", linestyle="", markerfacecolor="none", markeredgewidth=0.7), label))
        caption += (
            " Few runs share a setting, so each configuration's time is rescaled to its curve's setting by "
            "the ratio of the two predictions. Its distance from the curve is its own error."
        )
    else:
        entries.append((key(marker="o", linestyle="", markeredgewidth=0), f"{run.provenance.kind} run"))
    scale(axes, "y", target_label(run), _extent(curves, [own[TIME] for own in runs]))
    _along(axes, scaling, curves, most=8)
    legend(figure, entries + _curve_entries(curves), _family_title(slices))
    return Picture.of(figure, f"scaling-{number}", f"{target_name(run).capitalize()} along {axis}", caption)


def speed_up(scaling: Scaling, parts: Sequence[Model]) -> Picture:
    """Of the run's own time, or of the sum of `parts`."""
    run, axis, slices = scaling.run, scaling.axis, scaling.slices()
    times = sum(measured_part(run, part) for part in PARTS) if parts else run.measurements.frame[TIME]
    figure, (gain, efficiency) = panels(3.2, columns=2)
    gains, efficiencies, measured_gains, measured_efficiencies = [], [], [], []
    for place, setting in enumerate(slices.settings):
        curve, own = scaling.curve(setting, parts), scaling.runs_at(setting)
        medians = pd.Series(times).loc[own.index].groupby(own[axis]).median().dropna()
        base, counts = curve.time[0], medians.index.to_numpy(dtype=float)
        gains.append(replace(curve, time=base / curve.time, low=base / curve.high, high=base / curve.low))
        efficiencies.append(_times(gains[-1], 100 * curve.x[0] / curve.x))
        measured_gains.append(base / medians.to_numpy())
        measured_efficiencies.append(100 * measured_gains[-1] * curve.x[0] / counts)
        for axes, line, points in (
            (gain, gains, measured_gains),
            (efficiency, efficiencies, measured_efficiencies),
        ):
            _draw(axes, line[-1], series(place)["color"])
            dots(axes, counts, points[-1], zorder=3, **series(place))
    x = max((curve.x for curve in gains), key=len)
    (ideal,) = gain.plot(x, x / x[0], color=INK, linewidth=0.8, linestyle=":")
    efficiency.axhline(100, color=INK, linewidth=0.8, linestyle=":")
    prefix = target_label(run).removesuffix(f"{target_name(run)} (s)")
    reach = [1, scaling.measured_values[-1] / x[0]]
    scale(gain, "y", f"{prefix}speed-up (times)", _extent(gains, [*measured_gains, reach]))
    best = max(100, *(curve.time.max() for curve in efficiencies), *np.concatenate(measured_efficiencies))
    efficiency.set(ylim=(0, 1.1 * best), ylabel=f"{prefix}parallel efficiency (%)")
    for axes in gain, efficiency:
        _along(axes, scaling, gains, most=6)
    entries = [*_family_entries(scaling, slices), (ideal, "ideal"), *_curve_entries(gains)]
    legend(figure, entries, _family_title(slices))
    caption = _held_fixed(scaling, slices.fixed) + (
        f"Of {'computation and communication together' if parts else f'the {target_name(run)}'}, against the "
        f"predicted time at {setting_of(run, {axis: x[0]})}. Any markers are medians of runs. This takes "
        "the problem to stay the same. If an input is a size for each process, a flat speed-up of 1 is ideal."
    )
    return Picture.of(figure, "speed-up", f"Speed-up and efficiency along {axis}", caption)


def computation_against_communication(scaling: Scaling, parts: Sequence[Model]) -> Picture:
    run, axis, setting = scaling.run, scaling.axis, scaling.slices().main
    figure, (seconds, share) = panels(3.2, columns=2)
    own = scaling.runs_at(setting)
    curves = [scaling.curve(setting, [part]) for part in parts]
    comp, comm = (measured_part(run, part) for part in PARTS)
    entries: Entries = []
    shown = []
    for place, (curve, times, label) in enumerate(
        zip(curves, (comp, comm), ("computation", "communication"), strict=True)
    ):
        shown.append(spent := times.loc[own.index].where(times > 0).dropna())
        _draw(seconds, curve, series(place)["color"])
        dots(seconds, own[axis].loc[spent.index], spent, zorder=3, **series(place))
        entries.append((key(**series(place)), label))
    scale(seconds, "y", target_label(run, "time"), _extent(curves, shown))

    shares = 100 * comm / (comp + comm)
    entries.append((dots(share, run.measurements.frame[axis], shares, hollow=True, color=GREY), "any run"))
    predicted = 100 * curves[1].time / (curves[0].time + curves[1].time)
    _draw(share, replace(curves[1], time=predicted, low=predicted, high=predicted), series(1)["color"])
    dots(share, own[axis], shares.loc[own.index], zorder=3, **series(1))
    share.axhline(50, color=INK, linewidth=0.8, linestyle=":")
    share.set(ylim=(-3, 103), ylabel="share of communication (%)")
    for axes in seconds, share:
        _along(axes, scaling, curves, most=6)
    legend(figure, entries + _curve_entries(curves)[1:], below=True)

    ahead = curves[1].x[predicted >= 50]
    finding = "Computation stays ahead all along."
    if len(ahead):
        when = "already" if ahead[0] == curves[1].x[0] else "first"
        finding = f"Communication {when} takes longer at {setting_of(run, {axis: ahead[0]})}"
        finding += ", which is extrapolated." if curves[1].extrapolated[predicted >= 50][0] else "."
    caption = _held_fixed(scaling, setting) + finding
    return Picture.of(figure, "computation-and-communication", f"The two parts along {axis}", caption)


def _draw(axes: Axes, curve: Curve, colour: str) -> None:
    axes.fill_between(curve.x, curve.low, curve.high, color=colour, alpha=0.16, linewidth=0)
    # A stretch is dashed if either of its ends is extrapolated.
    dashed = np.convolve(curve.extrapolated, np.ones(3))[1:-1] > 0
    axes.plot(curve.x, np.where(curve.extrapolated, np.nan, curve.time), color=colour)
    axes.plot(curve.x, np.where(dashed, curve.time, np.nan), color=colour, linestyle="--")


def _along(axes: Axes, scaling: Scaling, curves: Sequence[Curve], most: int) -> None:
    x = np.concatenate([curve.x for curve in curves])
    input_scale(axes, scaling.run, scaling.axis, x, most)
    if x.max() > (largest := scaling.measured_values[-1]):
        axes.axvspan(largest, axes.get_xlim()[1], color=SHADE, zorder=0, linewidth=0)


def _extent(curves: Sequence[Curve], points: Sequence[Sequence[float] | np.ndarray]) -> np.ndarray:
    values = np.concatenate([*(curve.time for curve in curves), *points])
    bands = np.concatenate([bound for curve in curves for bound in (curve.low, curve.high)])
    return np.append(values, bands.clip(values.min() / _BAND_ROOM, values.max() * _BAND_ROOM))


def _times(curve: Curve, factor: np.ndarray) -> Curve:
    return replace(curve, time=curve.time * factor, low=curve.low * factor, high=curve.high * factor)


def _family_title(slices: Slices) -> str | None:
    return slices.family and shortened(slices.family, 24)


def _family_entries(scaling: Scaling, slices: Slices) -> Entries:
    if slices.family is None:
        return []
    values = [value_of(scaling.run, slices.family, setting[slices.family]) for setting in slices.settings]
    entries: Entries = [(key(**series(place)), shortened(value, 22)) for place, value in enumerate(values)]
    return [*entries, (key(linestyle=""), "")]


def _curve_entries(curves: Sequence[Curve]) -> Entries:
    entries: Entries = [(key(), "predicted"), (Patch(color=BLUE, alpha=0.2, lw=0), f"{LEVEL:.0%} interval")]
    if any(curve.extrapolated.any() for curve in curves):
        entries.append(((Patch(color=SHADE), key(linestyle="--")), "extrapolated"))
    return entries


def _held_fixed(scaling: Scaling, fixed: Setting) -> str:
    return f"With {setting_of(scaling.run, fixed)}. " if fixed else ""
