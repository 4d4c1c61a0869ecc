"""The look that all figures share, their axes, and the step from a drawing to a file."""

import io
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, Self

import numpy as np
from matplotlib import rc_context, style
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from mlperf_predict.errors import UserError
from mlperf_predict.report.wording import in_bytes, input_label, shortened
from mlperf_predict.runs.trained_run import TrainedRun

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart. Markers differ too.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
BLUE, VERMILION = COLOURS[:2]
INK, GREY, SHADE = "#222222", "#8a8a8a", "#ececec"
WIDTH = 7.2  # inches: the text width of a printed page

_MOST_POINTS = 3000
_WIDE = 12  # the ratio of largest to smallest from which a scale is logarithmic
_TICK = "{x:z.7g}"
_FALLBACK_FONTS = {"Noto Sans CJK JP", "Droid Sans Fallback", "WenQuanYi Zen Hei", "Arial Unicode MS"}
# Each with the metadata to leave out, so that the same figure gives the same file.
_FORMATS: dict[str, Any] = {"png": {"Software": None}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}
_STYLE: dict[Any, Any] = {
    "text.usetex": False,
    "text.parse_math": False,  # a dollar sign in a column's name is a dollar sign
    "font.family": ["DejaVu Sans", *sorted(_FALLBACK_FONTS.intersection(fontManager.get_font_names()))],
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": "#e2e2e2",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "fixed",
}


@contextmanager
def house_style(reset: bool = True) -> Iterator[None]:
    """Charts are made inside this, whatever the user's matplotlibrc says."""
    with style.context(["default"] * reset), rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the caption has the name in the page's font
        yield


class Chart(Figure):
    """A figure with the words that go under it in the page."""

    def __init__(self, title: str, caption: str, height: float, *shape: int, **sharing: Any) -> None:
        """`shape` has the rows and the columns of its `axes`."""
        super().__init__(figsize=(WIDTH, height), dpi=150, layout="constrained")
        self.title, self.caption = title, caption
        self.keys: dict[str, Any] = {}  # of the legend: a sample for each label
        self.subplots(*shape, **sharing)

    def with_legend(self, title: str | None = None) -> Self:
        """Outside the plot, so that it hides nothing: beside it if it has a title, or else below."""
        place = {"loc": "outside right center"} if title else {"loc": "outside lower center", "ncols": 5}
        title = title and textwrap.fill(shortened(title, 90), 24)
        labels = [shortened(label, 40) for label in self.keys]
        self.legend(self.keys.values(), labels, title=title, alignment="left", **place)
        return self

    def subtitle(self, text: str) -> None:
        if lines := textwrap.fill(shortened(text, 330), 115):
            self.suptitle(lines, x=0.01, ha="left", size=8, color="#555555")

    def image(self, suffix: str = "png") -> bytes:
        """The content of its file."""
        file, suffix = io.BytesIO(), known_format(suffix)
        with house_style():
            if suffix == "png":  # savefig would draw it twice
                FigureCanvasAgg(self).print_png(file, metadata=_FORMATS[suffix])
            else:
                self.savefig(file, format=suffix, metadata=_FORMATS[suffix])
        return file.getvalue()

    _repr_png_ = image  # a notebook shows it without pyplot

    def draw(self, renderer: RendererBase) -> None:
        """Matplotlib makes ticks as it draws, so the style must hold wherever the chart has gone."""
        with house_style(reset=False):
            super().draw(renderer)


def known_format(suffix: str) -> str:
    if suffix.lower() not in _FORMATS:
        raise UserError(f"A figure cannot be saved as {suffix!r}. Give pdf, svg or png.")
    return suffix.lower()


def series(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "marker": "os^DvP"[number % len(COLOURS)]}


def key(color: str = INK, **look: Any) -> Line2D:
    """A sample for a legend."""
    return Line2D([], [], color=color, **look)


def dots(axes: Axes, x: Any, y: Any, hollow: bool = False, **look: Any) -> Line2D:
    """Markers that thin out and fade as they grow many."""
    x, y = np.asarray(x, dtype=float), np.asarray(y, dtype=float)
    shown = np.random.default_rng(0).permutation(np.flatnonzero(np.isfinite(y)))[:_MOST_POINTS]
    crowded = {"markersize": 2.5, "alpha": 0.5} if len(shown) > 300 else {"alpha": 0.85}
    face = {"markerfacecolor": "none", "markeredgewidth": 0.7} if hollow else {"markeredgewidth": 0}
    return axes.plot(x[shown], y[shown], **{"marker": "o", "linestyle": ""} | crowded | face | look)[0]


def scale(
    axes: Axes, side: Literal["x", "y"], label: str, values: Any, most: int = 8, base: int = 10
) -> None:
    """Fit the axis to `values`, whatever else is drawn on it. It is logarithmic if they span a wide range."""
    values = np.asarray(values, dtype=float)
    values = values[np.isfinite(values)]
    low, high, start = values.min(), values.max(), values[values > 0].min(initial=np.inf)
    axis, set_scale = getattr(axes, f"{side}axis"), getattr(axes, f"set_{side}scale")
    margin = max(high / start, 1) ** 0.04
    if low < 0 or high / start < (4 if base == 2 else _WIDE):
        pad = 0.05 * (max(high - low, 1e-3 * abs(high)) or 1)
        limits = low - pad, high + pad
        is_whole = (values % 1 == 0).all()
        axis.set_major_locator(MaxNLocator(most - 2, steps=[1, 2, 2.5, 5, 10], integer=is_whole))
    elif low == 0:
        set_scale("symlog", base=base, linthresh=start, linscale=0.12 * np.log(high / start) / np.log(base))
        limits = -0.2 * start, high * margin
        axis.get_major_locator().set_params(numticks=most - 1)
    else:
        set_scale("log")
        limits = start / margin, high * margin
        has_room = base == 10 and 3 * np.log10(high / start) < most
        axis.set_major_locator(LogLocator(base, subs=(1, 2, 5) if has_room else (1,), numticks=most + 1))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(_TICK)
    axes.set(**{f"{side}lim": limits, f"{side}label": shortened(label, 60)})


def target_scale(axes: Axes, label: str, values: Any) -> None:
    """A y axis that starts from zero if it is linear, so that a flat line looks flat."""
    scale(axes, "y", label, values)
    if axes.get_yscale() == "linear":
        axes.set_ylim(0, 1.05 * np.nanmax(values))


def input_scale(axes: Axes, run: TrainedRun, name: str, values: Any, most: int) -> None:
    """The x axis. Inputs that were measured by doubling get their ticks at powers of two."""
    measured = np.unique(run.measurements.frame[name].to_numpy(dtype=float))
    is_count = measured[0] >= 0 and measured[-1] > 1
    doubling = is_count and (np.log2(measured[measured > 0]) % 1 == 0).mean() > 0.5
    scale(axes, "x", input_label(run, name), values, most, 2 if doubling else 10)
    if name == run.roles.get("message_bytes") and doubling:
        axes.xaxis.set_major_formatter(lambda value, _: in_bytes(value))


def signed_scale(axes: Axes, label: str, percent: Any) -> None:
    """A y axis of relative errors. They cannot fall below -100%, so only large ones upward are compressed."""
    scale(axes, "y", label, [*percent, -1e-3, 1e-3], most=7)
    if (largest := max([0, *percent])) > 300:
        axes.set_yscale("symlog", linthresh=100)
        axes.yaxis.set_major_formatter(_TICK)
        axes.set_ylim(-120, 2 * largest)
    axes.axhline(0, color="black", linewidth=0.8)
