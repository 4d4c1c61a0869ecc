"""Axes with a name, a unit, and a logarithmic scale where the values call for one."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, Formatter, MaxNLocator, NullLocator

from mlperf_predict.report.wording import in_bytes, input_label, shortened
from mlperf_predict.runs.trained_run import TrainedRun

Side = Literal["x", "y"]

_WIDE = 12  # the ratio of largest to smallest from which a scale is logarithmic
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def input_scale(axes: Axes, run: TrainedRun, name: str, values: Any, most: int = 9) -> None:
    """The x axis. Inputs that were measured by doubling get their ticks at powers of two."""
    measured = np.unique(run.configurations[name].to_numpy(dtype=float))
    values = np.unique(np.asarray(values, dtype=float))
    doubling = measured[0] >= 0 and (np.log2(measured[measured > 0]) % 1 == 0).mean() > 0.5
    scale(axes, "x", input_label(run, name), values, most, doubling=doubling and measured[-1] > 1)
    if axes.get_xscale() == "linear" and (measured % 1 == 0).all():
        few = len(values) <= most // 2
        axes.xaxis.set_major_locator(
            FixedLocator(list(values)) if few else MaxNLocator(most - 2, integer=True)
        )
    if name == run.roles.get("message_bytes") and doubling:
        axes.xaxis.set_major_formatter(lambda value, _: in_bytes(value))


def scale(
    axes: Axes,
    side: Side,
    label: str,
    values: Any,
    most: int = 8,
    doubling: bool = False,
    from_zero: bool = False,
) -> None:
    """Fit the axis to `values`, whatever else is drawn on it. `from_zero` makes a flat line look flat."""
    values = np.asarray(values, dtype=float)
    values = values[np.isfinite(values)]
    low, high, positive = values.min(), values.max(), values[values > 0]
    axis = getattr(axes, f"{side}axis")
    if low >= 0 and len(positive) and high / positive.min() >= (4 if doubling else _WIDE):
        start = positive.min()
        margin = (high / start) ** 0.04
        ticks = _log_ticks(start / margin, high * margin, most, doubling)
        if low == 0:
            getattr(axes, f"set_{side}scale")(
                "symlog", linthresh=start, linscale=0.12 * np.log10(high / start)
            )
            limits, ticks = (-0.2 * start, high * margin), [0, *ticks]
        else:
            getattr(axes, f"set_{side}scale")("log")
            limits = start / margin, high * margin
        axis.set_major_locator(FixedLocator(ticks))
        axis.set_minor_locator(NullLocator())
    else:
        pad = 0.05 * ((high - low) or abs(high) or 1)
        limits = 0 if from_zero else low - pad, high + pad
        axis.set_major_locator(MaxNLocator(most - 2, steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter(_Numbers())
    axes.set(**{f"{side}lim": limits, f"{side}label": shortened(label, 60)})


def signed_scale(axes: Axes, label: str, percent: Any) -> None:
    """A y axis of relative errors. They cannot fall below -100%, so only large ones upward are compressed."""
    percent = np.append(np.asarray(percent, dtype=float), 0)
    if percent.max() <= 300:
        scale(axes, "y", label, [*percent, -1e-3, 1e-3], most=7)
    else:
        axes.set_yscale("symlog", linthresh=100)
        axes.yaxis.set_major_locator(FixedLocator([-100, 0, *_log_ticks(100, 2 * percent.max(), 4, False)]))
        axes.yaxis.set_major_formatter(_Numbers())
        axes.set(ylim=(-120, 2 * percent.max()), ylabel=label)
    axes.axhline(0, color="black", linewidth=0.8)


def _log_ticks(low: float, high: float, most: int, doubling: bool) -> list[float]:
    base = 2.0 if doubling else 10.0
    powers = np.arange(np.floor(np.log(low) / np.log(base)), np.ceil(np.log(high) / np.log(base)) + 1)
    for multiples in ([1],) if doubling else ([1, 2, 5], [1, 3], [1]):
        ticks = [tick for tick in np.outer(base**powers, multiples).flat if low <= tick <= high]
        if len(ticks) <= most:
            return ticks
    return ticks[:: -(-len(ticks) // most)]


class _Numbers(Formatter):
    """Plain digits while they stay short, and otherwise powers of ten, for all ticks of an axis alike."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.format_ticks([x])[0]

    def format_ticks(self, values: Sequence[float]) -> list[str]:
        rounded = [float(f"{value:.9g}") for value in values]
        plain = [np.format_float_positional(value + 0, trim="-") for value in rounded]
        short = all(len(text.lstrip("-")) <= 6 for text in plain) or all(
            value % 1 == 0 and abs(value) < 1e8 and value % 1000 for value in rounded[-1:]
        )
        return [text.replace("-", "\N{MINUS SIGN}") for text in (plain if short else map(_power, rounded))]


def _power(value: float) -> str:
    if value == 0:
        return "0"
    digits, exponent = f"{value:.3e}".split("e")
    factor = f"{float(digits):g}\N{MULTIPLICATION SIGN}" if float(digits) != 1 else ""
    return f"{factor}10{str(int(exponent)).translate(_SUPERSCRIPTS)}"
