"""Where a history's times changed for good, and its runs as they would be today. All is in ln(time).

Changes are found by binary segmentation, of all benchmarks at once. A running median of three comes first,
so a level needs two runs and a lone straggler is none. A short history of jobs has a test of its own.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from mlperf_predict.table.configurations import number_configurations
from mlperf_predict.table.measurements import TIME, Measurements

_FEWEST_STEPS = 6  # of a series in which a change can be told from noise
_SURE = 5.0  # standard errors, in a long series; the best of many splits reaches 4 by chance
_QUIETEST = 0.01  # smaller noise would only turn up changes that nobody cares about
_MEDIAN_JUMP = 0.954  # between two normal draws, in standard deviations
_SHORT = 24  # steps, in which most configurations have run only a few times
_SURE_IF_SHORT = 11.0  # twice the log of a likelihood ratio, which one split in 2,000 reaches by chance
_LEAST_EXPLAINED = 0.7  # of the variance; a lone straggler explains at most two thirds
_WELL_SHOWN = 15  # an improvement must hold for most of this many latest steps
_SMALLEST_LISTED = 0.03
_CHANGE = "change (%)"


@dataclass(frozen=True)
class History:
    measurements: Measurements
    # Each run's `step`, `benchmark` and `configuration`, its `value`, and its `shift` to the present level.
    # That is the sum of its `benchmark_shift` and its `configuration_shift`.
    runs: pd.DataFrame

    @classmethod
    def of(cls, known: Measurements, step: np.ndarray | None = None, cautious: bool = False) -> Self:
        """A benchmark's configurations may change together, and then each by itself."""
        frame, sign = known.frame, known.quantity.worse
        step = number_configurations(frame[[known.order]])[0] if step is None else step
        runs = pd.DataFrame({"step": step, "value": np.log(frame[TIME].astype(float)), "shift": 0.0})
        series = {"benchmark": labels_of(known), "configuration": known.inputs}
        runs = runs.assign(**{key: number_configurations(frame[names])[0] for key, names in series.items()})
        runs[["benchmark_shift", "configuration_shift"]] = 0.0
        for key in series if runs["configuration"].max() > runs["benchmark"].max() else ["benchmark"]:
            levels = _levels(runs.assign(series=runs[key], value=sign * (runs["value"] + runs["shift"])))
            shifts = _to_present(levels, cautious).reindex(pd.MultiIndex.from_frame(runs[[key, "step"]]))
            runs[f"{key}_shift"] = sign * shifts.to_numpy()
            runs["shift"] += runs[f"{key}_shift"]
        return cls(known, runs)

    def changes(self) -> pd.DataFrame:
        """The latest first: the commit, the inputs that changed level there, and the change in percent."""
        known, found = self.measurements, []
        for key, names in ("benchmark", labels_of(known)), ("configuration", known.inputs):
            change = -self.runs[f"{key}_shift"].groupby(self.runs[key]).diff()
            rows = known.frame.loc[change.abs() > _SMALLEST_LISTED, [known.order, *names]].astype(object)
            found.append(rows.join((100 * np.expm1(change)).round(1).rename(_CHANGE)))
        table = pd.concat(found).reindex(columns=[known.order, *known.inputs, _CHANGE])
        return table.dropna(axis="columns", how="all").sort_index(ascending=False)


def labels_of(known: Measurements) -> list[str]:
    """The inputs that name a benchmark or a job, which may have run at several sizes and counts."""
    return [name for name in known.inputs if name == known.by or not is_numeric_dtype(known.frame[name])]


def at_present_level(measurements: Measurements) -> Measurements:
    """Earlier runs are scaled to their benchmark's latest level. An improvement must be well shown."""
    frame, stopped, order = measurements.frame, measurements.lower_bounds, measurements.order
    if order is None or order not in frame:
        return measurements
    runs = pd.concat([frame, stopped] if order in stopped else [frame], ignore_index=True)
    # Dates and build numbers also place the runs that were stopped. A commit does so only if others finished.
    is_sorted, is_finished = frame[order].is_monotonic_increasing, runs.index < len(frame)
    step = runs[order].factorize(is_sorted, use_na_sentinel=False)[0]
    # A run that was stopped shows a slow-down if it had passed its usual time, and otherwise nothing.
    configuration, _ = number_configurations(runs[measurements.inputs])
    usual = runs[TIME].where(is_finished).groupby(configuration).transform("median")
    used = is_finished | ((is_sorted | runs[order].isin(frame[order])) & (runs[TIME] > usual))
    shift = History.of(replace(measurements, frame=runs[used]), step[used], cautious=True).runs["shift"]
    factor = np.exp(shift.reindex(runs.index, fill_value=0).to_numpy())
    if order in stopped:  # an old bound falls with its level, and is no bound on a level that rose
        stopped = stopped.assign(**{TIME: stopped[TIME] * factor[~is_finished].clip(max=1)})
    finished = frame.assign(**{TIME: frame[TIME] * factor[is_finished]})
    return replace(measurements, frame=finished, lower_bounds=stopped) if shift.any() else measurements


def _to_present(levels: pd.Series, cautious: bool) -> pd.Series:
    """Caution keeps an improvement out until it is well shown, and keeps a short slow spell in."""
    present = levels.groupby("series").transform("last")
    if not cautious:
        return present - levels
    latest = levels.groupby("series").tail(_WELL_SHOWN).groupby("series").quantile(0.5, "higher")
    shift = np.maximum(present, latest.reindex(levels.index, level="series")) - levels
    is_short = 2 * levels.groupby(["series", levels]).transform("size") < _WELL_SHOWN
    return shift.mask((shift < 0) & is_short, 0)


def _levels(runs: pd.DataFrame) -> pd.Series:
    """For each series and step. Each configuration has an offset of its own from its series' level."""
    cells = runs.groupby(["series", "configuration", "step"], as_index=False)["value"].median()
    own = cells.groupby("configuration")["value"]
    values = cells["value"].where(own.transform("size") > 1)  # a lone run shows only its offset
    # Successive runs of a configuration show the noise, whatever the levels. Few of them may understate it.
    jumps = own.diff().abs().groupby(cells["series"])
    noise = (jumps.median() / _MEDIAN_JUMP).clip(lower=_QUIETEST) * (1 + 4 / jumps.count())
    points = (values - own.transform("mean")).groupby([cells["series"], cells["step"]]).median()
    known = points[points.notna() & (points.groupby("series").transform("count") >= _FEWEST_STEPS)]
    series = known.index.get_level_values("series").to_numpy()
    splits = pd.Series(_splits(known.to_numpy() / noise[series].to_numpy(), series), known.index)
    starts = splits.reindex(points.index, fill_value=False)
    starts |= points.index.isin(_slow_downs(cells[values.notna() & cells["series"].isin(_unsplit(splits))]))
    if not starts.any():
        return pd.Series(0.0, points.index)
    starts |= points.groupby("series").cumcount() == 0
    segment = cells.join(starts.cumsum().rename("segment"), on=["series", "step"])["segment"]

    level = pd.Series(0.0, cells.index)
    for _ in range(6):  # Tukey's median polish
        offset = (values - level).groupby(cells["configuration"]).transform("median")
        level = (values - offset).groupby(segment).transform("median").fillna(0)
    return level.groupby([cells["series"], cells["step"]]).first()


def _unsplit(splits: pd.Series) -> pd.Index:
    series = splits.groupby("series").agg(["any", "size"])
    return series.index[~series["any"] & (series["size"] <= _SHORT)]


def _slow_downs(cells: pd.DataFrame) -> list[tuple[int, int]]:
    """The series and the step of each, by least squares with an offset per configuration.

    With few runs per configuration, a change passes for noise and for offsets unless all are fitted at once.
    """
    cells = cells[cells.groupby("series")["configuration"].transform("nunique") > 1]
    if cells.empty:
        return []
    series, age = cells["series"], cells.groupby("series")["step"].rank(method="dense", ascending=False)
    is_late = pd.DataFrame({steps: age <= steps for steps in range(2, _SHORT - 1)}, dtype=float)
    late, values = (
        x - x.groupby(cells["configuration"]).transform("mean") for x in (is_late, cells["value"])
    )
    rise = late.mul(values, axis=0).groupby(series).sum().clip(lower=0)
    variance = (values**2 + _QUIETEST**2).groupby(series).sum()
    counts = cells.groupby("series")[["step", "configuration"]].nunique()
    rise = rise.where((late > 0).groupby(series).sum() > 1, 0)  # two late runs must have earlier ones
    explained = (rise**2 / (late**2).groupby(series).sum()).div(variance, axis=0).fillna(0)
    best, freedom = explained.max(axis=1), counts["step"] - counts["configuration"] - 1.5
    is_sure = (best > _LEAST_EXPLAINED) & (-freedom * np.log1p(-best) > _SURE_IF_SHORT)
    first = cells[age == series.map(explained.idxmax(axis=1)[is_sure])]
    return list(zip(first["series"], first["step"], strict=True))


def _splits(values: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Whether a new level starts at each value. The values are in units of their series' noise."""
    place, is_first = np.arange(len(values)), np.diff(series, prepend=-1) != 0
    middle = place + is_first - np.roll(is_first, -1)  # a series' ends take their neighbour's median
    sums = np.append(0, np.median([values[middle + side] for side in (-1, 0, 1)], axis=0).cumsum())
    starts = is_first.copy()
    while starts.any():
        first, segment = np.flatnonzero(starts), starts.cumsum() - 1
        start, end = first[segment], np.append(first[1:], len(values))[segment]
        left, right = (place - start).clip(min=1), end - place
        change = (sums[end] - sums[place]) / right - (sums[place] - sums[start]) / left
        score = np.where(np.minimum(left, right) > 1, np.abs(change) / np.sqrt(1 / left + 1 / right), 0)
        best = pd.Series(score).groupby(segment).idxmax().to_numpy()
        if not len(best := best[score[best] > _SURE]):
            break
        starts[best] = True
    return starts & ~is_first
