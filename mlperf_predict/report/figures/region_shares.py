"""How a program's time is shared among its regions, at the measured scale and beyond it."""

from collections import defaultdict

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from mlperf_predict.messages import format_cell
from mlperf_predict.questions.regions import Regions
from mlperf_predict.report.figures.chart import COLOURS, INK, SHADE, WIDTH, Chart, key, scale
from mlperf_predict.report.wording import path_endings, shortened
from mlperf_predict.table.call_paths import functions_of

_STEPS = 24
_OTHERS = "#c8c8c8"
_NARROWEST = 0.003  # of the total: a narrower box is not drawn
_DEEPEST = 14
_LETTERS = 13 * WIDTH  # that fit across the figure


def shares_with_scale(regions: Regions) -> Chart:
    first, last = min(regions.scales[0], regions.scale), max(regions.scales[-1], regions.scale)
    scales = np.geomspace(first, last, _STEPS)
    scales = scales if (regions.scales % 1).any() else np.unique(scales.round())
    times = regions.times(pd.DataFrame([regions.point(each) for each in scales]))
    shares, colours = 100 * times.div(times.sum(axis="columns"), axis="index"), _colours(regions)
    layers = [*(shares[name] for name in colours), shares.drop(columns=list(colours)).sum(axis="columns")]

    caption = (
        "Each region's predicted share, without its callees. To the right of the dashed line nothing was "
        "measured, and the shares are as uncertain as the times."
    )
    (axes,) = (figure := Chart("How the regions' shares shift with scale", caption, 3.2)).axes
    axes.stackplot(scales, *layers, colors=[*colours.values(), _OTHERS], edgecolor="white", linewidth=0.4)
    axes.axvline(regions.base[regions.axis], color=INK, linestyle="--", linewidth=1)
    scale(axes, "x", regions.axis, scales, base=2)
    axes.set(xlim=(first, last), ylim=(0, 100), ylabel="share of the total (%)")
    axes.grid(False)
    if len(regions.names) > len(colours):
        figure.keys[f"{len(regions.names) - len(colours):,} others"] = Patch(color=_OTHERS)
    for ending, colour in reversed(list(zip(path_endings(colours), colours.values(), strict=True))):
        figure.keys[ending] = Patch(color=colour)
    figure.keys["largest measured"] = key(linestyle="--", linewidth=1)
    return figure.with_legend(regions.by)


def call_trees(regions: Regions) -> Chart:
    trees = {
        ("measured", regions.base[regions.axis]): regions.measured,
        ("predicted", regions.scale): regions.predicted(regions.scale),
    }
    boxes = [_boxes(times) for times in trees.values()]
    depth = max(len(path) for each in boxes for path in each)
    caption = (
        "A box is as wide as its region's share with its callees, which hang below it. "
        "The colours are those of the regions with the largest shares of their own."
    )
    figure = Chart("The call tree, measured and predicted", caption, 0.8 + 0.44 * depth, 2)
    colours = {tuple(functions_of(name)): colour for name, colour in _colours(regions).items()}
    for axes, own, ((kind, at), times) in zip(figure.axes, boxes, trees.items(), strict=True):
        _draw_tree(axes, own, colours, depth)
        total = f"{format_cell(times.sum())} {regions.application.quantity.unit}"
        axes.set_title(f"{kind} at {shortened(regions.axis, 40)} = {format_cell(at)}: {total}")
    return figure


def _colours(regions: Regions) -> dict[str, str]:
    """For the regions with the largest share at either scale."""
    both = pd.DataFrame([regions.measured, regions.predicted(regions.scale)])
    largest = both.div(both.sum(axis="columns"), axis="index").max().nlargest(len(COLOURS))
    return dict(zip(largest.index, COLOURS, strict=False))


def _boxes(times: pd.Series) -> dict[tuple[str, ...], tuple[float, float]]:
    """Each call path's left edge and width. The order is by name, so that it is the same at both scales."""
    widths: defaultdict[tuple[str, ...], float] = defaultdict(float)
    for name, share in (times / times.sum()).items():
        path = tuple(functions_of(str(name))[:_DEEPEST])
        for depth in range(1, len(path) + 1):
            widths[path[:depth]] += share
    boxes, narrowest = {}, min(_NARROWEST, times.max() / times.sum())
    next_edge: dict[tuple[str, ...], float] = {(): 0.0}
    for path, width in sorted(widths.items()):
        next_edge[path] = left = next_edge[path[:-1]]
        next_edge[path[:-1]] += width
        if width >= narrowest:
            boxes[path] = left, width
    return boxes


def _draw_tree(
    axes: Axes,
    boxes: dict[tuple[str, ...], tuple[float, float]],
    colours: dict[tuple[str, ...], str],
    depth: int,
) -> None:
    lefts, widths = zip(*boxes.values(), strict=True)
    fills = [(colours[path], 0.6) if path in colours else SHADE for path in boxes]
    axes.barh([len(path) for path in boxes], widths, 0.92, lefts, color=fills, edgecolor="white")
    for path, (left, width) in boxes.items():
        if (room := int(width * _LETTERS)) >= 5:
            axes.text(left + 0.004, len(path), shortened(path[-1], room), va="center", fontsize=7.5)
    axes.set(xlim=(0, 1), ylim=(depth + 0.5, 0.5))
    axes.set_axis_off()
