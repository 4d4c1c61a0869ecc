"""Which configurations a machine can be trusted to run.

A table does not say that a node has eight cores, but it has no run with more. So where no study states
the limits, the table's own are kept.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from mlperf_predict.design.design import Design
from mlperf_predict.runs.values import Values
from mlperf_predict.table.measurements import Measurements


def preferring(points: pd.DataFrame, good: np.ndarray, given: Sequence[str] = ()) -> pd.DataFrame:
    """The `good` points. Values of the `given` inputs were asked for, so any with no good point keep all."""
    marks = pd.Series(good, points.index)
    served = marks.groupby([points[name] for name in given]).transform("any") if given else marks.any()
    return points[marks | ~served].reset_index(drop=True)


def like_measured(design: Design, points: pd.DataFrame, chosen: list[str], given: list[str]) -> pd.DataFrame:
    """The points whose layout was run on that machine, and whose `chosen` values were run together."""
    labels = [name for name in design.varying if name in design.machine or not design[name].is_number]
    if not (seen := _layouts(design, design.measured)).columns.empty:
        for keys in [[], *([name] for name in labels)]:  # any label may name the machine
            wanted = pd.concat([_layouts(design, points), points[keys]], axis=1)
            was_run = _among(wanted, pd.concat([seen, design.measured[keys]], axis=1))
            points = preferring(points, was_run, given)
    limiting = [name for name in design.free if name in (*design.resources, *chosen, *labels)]
    for pair in combinations(limiting, 2):
        if set(pair) & set(chosen):
            points = preferring(points, design.among_measured(points, *pair), given)
    return points


def large_enough(design: Design, points: pd.DataFrame, size: str, given: list[str]) -> pd.DataFrame:
    """Large problems that were kept off the smaller counts may not fit there. Larger counts stay open."""
    counts = pd.Series(design.workers(design.measured)).groupby(design.measured[size])
    if counts.nunique().median() < 2:  # a sampled design, in which a size's count is a matter of chance
        return points
    fewest = counts.min()[::-1].cummin()[::-1]  # on which this size or a larger one was run
    no_larger = (np.searchsorted(fewest.index, points[size], side="right") - 1).clip(min=0)
    return preferring(points, design.workers(points) >= fewest.to_numpy()[no_larger], given)


def always_failed(table: Measurements, points: pd.DataFrame) -> np.ndarray:
    """Which points were tried, and crashed each time."""
    if table.failed.empty or not set(table.inputs) <= set(points):
        return np.zeros(len(points), bool)
    points, ran = points[table.inputs], pd.concat([table.frame, table.lower_bounds])
    return _among(points, table.failed[table.inputs]) & ~_among(points, ran[table.inputs])


def filling_nodes(design: Design, given: Values, usual: Values) -> Values:
    """The `usual` processors, with those that fill the `given` nodes in a measured way; or the reverse."""
    both = [design.roles.get(role, "") for role in ("nodes", "processors")]
    for known, other in both, both[::-1]:
        if known in given and other in usual and design[known].is_number and design[other].is_number:
            factors = (design.measured[other] / design.measured[known]).unique()
            counts = np.outer(given[known], factors).round(6)
            return {other: sorted({*usual[other], *counts[counts % 1 == 0].astype(int).tolist()})}
    return {}


def _layouts(design: Design, points: pd.DataFrame) -> pd.DataFrame:
    """Each resource for one node. Without nodes, only the threads of a process say anything of a machine."""
    layouts, nodes = points[design.resources].select_dtypes("number").astype(float), design.nodes(points)
    totals = [name for role in ("nodes", "processors", "gpus") if (name := design.roles.get(role)) in layouts]
    if nodes is None:
        return layouts.drop(columns=totals)
    return layouts.assign(**{str(name): (layouts[name] / nodes).round(6) for name in totals})


def _among(rows: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    return np.array(pd.MultiIndex.from_frame(rows).isin(pd.MultiIndex.from_frame(others.drop_duplicates())))
