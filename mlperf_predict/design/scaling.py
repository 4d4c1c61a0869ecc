"""Weak or strong scaling: which of them a table shows, and what speed-up and efficiency then mean.

With r times the workers of a base run, and s = base time / time:

    strong (Amdahl): the problem stays the same     speed-up s        efficiency s / r
    weak (Gustafson): it grows with the workers     speed-up s * r    efficiency s
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.table.measurements import TIME, Measurements
from mlperf_predict.table.names import words
from mlperf_predict.table.roles import resource_columns, worker, workers

WEAK, STRONG = "weak", "strong"

# Exponents k of time ~ workers^k, over the smaller counts, where strong scaling has not yet run out.
_FALLS = -0.3  # more than noise or caches could give a fixed share of work
_RISES = 0.4  # along a size
_SAME_SHARE = 0.06  # in ln(work per worker), which allows for edges that were rounded to whole numbers
_PER_WORKER = re.compile(r"\b(per (proc\w*|rank|task|core|cpu|gpu|node|worker|device|thread)|local)\b")
_SIZE = re.compile(
    r"^n$|\b(size|atoms|particles|cells|elements|points|unknowns|dofs?|grid|mesh|edge|resolution|nx|rows)\b"
)
_NO_SIZE = re.compile(
    r"\b(proc\w*|ranks|tasks|threads|cores|cpus|gpus|sockets|block|tile|chunk|batch|step|mem\w*|bandwidth|calls|steps|iter\w*)\b"
)


@dataclass(frozen=True)
class ScalingMode:
    kind: str | None  # weak or strong; None if the table cannot tell them apart
    reason: str
    assumed: bool = False
    is_certain: bool = False  # so that no setting could change it
    size: str | None = None  # the input that sets the problem's size
    dimension: int = 1  # the work grows as size^dimension
    size_per_worker: bool = False  # else the size is the whole problem's
    size_is_free: bool = True  # else it was only measured in step with the workers
    is_rate: bool = False
    counts_work: bool = False  # a rate such as GFLOP/s, which ideally grows with the workers under both kinds

    @property
    def note(self) -> str:
        """What to tell the user."""
        if self.kind is None:
            return f"It may be weak or strong scaling: {self.reason}. Give scaling=weak or scaling=strong."
        lead = f"Assuming {self.kind} scaling" if self.assumed else f"{self.kind.capitalize()} scaling"
        remedy = "" if self.is_certain else f" If it is {self._other}, give scaling={self._other}."
        return f"{lead}: {self.reason}.{remedy}"

    @property
    def other_view(self) -> Self | None:
        """The same table read the other way, if its size was varied apart from the workers."""
        return replace(self, kind=self._other) if self.kind and self.size and self.size_is_free else None

    def size_factor(self, ratio: Any) -> Any:
        """What the `size` input is multiplied by, at `ratio` times the workers. All other inputs stay."""
        if self.kind is None:
            return ratio**0
        return ratio ** (((self.kind == WEAK) - self.size_per_worker) / self.dimension if self.size else 0)

    def speed_up(self, value: Any, base: Any, ratio: Any) -> Any:
        """Of a time or a rate against its `base`, at `ratio` times the workers. Ideally that ratio.

        NaN where the kind is not known.
        """
        gain = value / base if self.is_rate else base / value
        if self.kind is None:
            return gain * np.nan
        return gain * ratio if self.kind == WEAK and not self.counts_work else gain

    def efficiency(self, value: Any, base: Any, ratio: Any) -> Any:
        """Ideally 1."""
        return self.speed_up(value, base, ratio) / ratio

    @property
    def _other(self) -> str:
        return STRONG if self.kind == WEAK else WEAK


def find_scaling(
    measurements: Measurements, roles: Mapping[str, str], given: str | None = None, regions: str | None = None
) -> ScalingMode | None:
    """The `given` kind, or the table's. None if the workers never vary, or the target has no speed-up."""
    table = _Table(measurements, roles, regions) if measurements.quantity.kind in ("time", "rate") else None
    return as_set(table.mode() if table and table.count.nunique() > 1 else None, given)


def as_set(mode: ScalingMode | None, given: str | None) -> ScalingMode | None:
    """Under the kind that the user gives, if any."""
    if given not in (None, WEAK, STRONG):
        raise UserError(f"scaling is {given!r}. Give weak or strong, or leave it out.")
    if mode is None or given is None:
        return mode
    if given == mode.kind:
        return replace(mode, assumed=False)
    reason = "as set" if mode.assumed or mode.size else f"as set, although {mode.reason}"
    # Only where the time falls at a fixed size is it certain that the size is the whole problem's.
    per_worker = given == WEAK and (mode.assumed or mode.size_per_worker)
    return replace(mode, kind=given, reason=reason, assumed=False, size_per_worker=per_worker)


def is_size(name: str, roles: Mapping[str, str]) -> bool:
    """By its role or, if it has none, by its name."""
    return name == roles.get("size") if name in roles.values() else bool(_SIZE.search(_spaced(name)))


class _Table:
    """The configurations in logarithms. A rate stands as its reciprocal, so that less is always faster."""

    def __init__(self, measurements: Measurements, roles: Mapping[str, str], regions: str | None) -> None:
        self.roles, self.is_rate = roles, measurements.quantity.kind == "rate"
        table = _whole_runs(measurements, regions)
        count = workers(table, roles, worker(table, roles))
        table = table[count > 0]
        self.resources = resource_columns(table, roles)
        self.count = pd.Series(np.log(count[count > 0]), table.index)
        self.time = np.log(table[TIME].astype(float)) * (-1 if self.is_rate else 1)
        counts = table[self.resources].select_dtypes("number")
        self.counts = np.log(counts.loc[:, (counts > 0).all() & (counts.nunique() > 1)].astype(float))
        others = table.drop(columns=[TIME, *self.resources])
        numbers = others.select_dtypes("number")
        numbers = numbers.loc[:, numbers.columns != measurements.by]  # no model lies between its values
        self.numbers = np.log(numbers.loc[:, (numbers > 0).all()].astype(float))
        self.free = self.numbers.drop(columns=list(measurements.provenance.derived), errors="ignore")
        cases = [others[name] for name in others if name not in self.numbers] or [self.count * 0]
        self.case = self.count.groupby(cases, observed=True, dropna=False).ngroup()
        counts = np.unique(self.count)
        self.few = self.count <= counts[: len(counts) // 2 + 1].max(initial=-np.inf)

    def mode(self) -> ScalingMode:
        if in_step := self._size_in_step():
            return in_step
        slope = self._exponents(self.time, self.free)[0]
        size, dimension = self._size()
        if size:  # small problems may not scale where the large ones do
            large = self.free[size] >= self.free[size][self.few].quantile(0.8, interpolation="higher")
            slope = np.fmin(slope, self._exponents(self.time, self.free, large)[0])
        mode = self._mode(STRONG, "", slope, size=size, dimension=dimension)
        shares = [name for name in self.free if self._is_per_worker(name) and not self._shrinks(name)]
        if shares and (self.is_rate or not slope < _FALLS):
            mode = mode if size in shares else replace(mode, size=shares[0], dimension=1)
            return replace(mode, kind=WEAK, reason=f"{mode.size} is for each worker", size_per_worker=True)
        if slope < _FALLS or self._falls_along_one_count():
            return replace(mode, reason="runs get faster as workers are added")
        if fixed := [name for name in self.free if self._is_size(name) and self.free[name].nunique() == 1]:
            return replace(mode, reason=f"{fixed[0]} is the same in every run")
        # Threads alone are seldom given more work each, and often fail to speed a program up.
        if list(self.counts) == [self.roles.get("threads")]:
            return replace(mode, reason="only the threads vary", assumed=True)
        return replace(mode, kind=None, reason="runs get little faster as workers are added", assumed=True)

    def _falls_along_one_count(self) -> bool:
        """More nodes may help in some layouts, while more ranks on each node do not."""
        if self.counts.shape[1] < 2:
            return False
        x, held = self.counts.iloc[:, 0], self.counts.iloc[:, 1:].join(self.free)
        lines = x.groupby([self.case, *(column for _, column in held.items())]).ngroup()
        x = x - x.groupby(lines).transform("mean")
        exponents = (x * self.time).groupby(lines).sum() / (x * x).groupby(lines).sum()
        return bool(exponents[x.groupby(lines).nunique() > 1].quantile(0.25) < _FALLS)

    def _is_size(self, name: str) -> bool:
        return self._may_be_size(name) and is_size(name, self.roles)

    def _may_be_size(self, name: str) -> bool:
        """A name is read only where no role says what the input is."""
        if name in self.roles.values():
            return name in (self.roles.get("size"), self.roles.get("message_bytes"))
        return not _NO_SIZE.search(_PER_WORKER.sub("", _spaced(name)))

    def _is_per_worker(self, name: str) -> bool:
        """`neurons_per_process`, but not `cores_per_node`."""
        return bool(_PER_WORKER.search(_spaced(name))) and self._may_be_size(name)

    def _size_in_step(self) -> ScalingMode | None:
        """A size that was raised with the workers, in one series or several, so that runs got no faster."""
        for name, dimension in product(filter(self._may_be_size, self.numbers), (1, 2, 3)):
            share = dimension * self.numbers[name] - self.count
            share -= share.groupby(self.case).transform("min")
            clusters = _clusters(share)
            series = clusters.nunique()
            most = _clusters(self.numbers[name]).nunique() / 2 if name in self.free else 1
            if series > most or share.groupby(clusters).agg(np.ptp).max() > _SAME_SHARE:
                continue
            held = self.free.drop(columns=name, errors="ignore")
            slope = self._exponents(self.time, held.assign(**{name: share}) if series > 1 else held)[0]
            if self.is_rate or slope > _FALLS:
                found = {"size": name, "dimension": dimension, "size_is_free": bool(series > 1)}
                return self._mode(WEAK, f"{name} grows with the workers", slope, **found)
        return None

    def _size(self) -> tuple[str | None, int]:
        """The input with the role, or else the one that raises the time most steeply; and its power."""
        given, message = self.roles.get("size"), self.roles.get("message_bytes")
        names = [name for name in self.free if self._may_be_size(name) and name != message]
        names = [given] if given in names else names
        slopes = pd.Series({name: self._along_size(name) for name in names}, dtype=float).fillna(0)
        if given not in slopes and not (slopes > _RISES).any():
            return None, 1
        return str(slopes.idxmax()), max(1, round(slopes.max()))

    def _along_size(self, name: str) -> float:
        """Over its larger values, where overheads hide the work least."""
        sizes = np.unique(self.free[name][self.few])
        larger = self.free[name] >= sizes[(len(sizes) - 1) // 2]
        return float(self._exponents(self.time, self.free, larger)[1 + list(self.free).index(name)])

    def _shrinks(self, name: str) -> bool:
        return bool(self._exponents(self.free[name], self.free[[]])[0] < _FALLS)

    def _exponents(self, target: pd.Series, held: pd.DataFrame, rows: Any = True) -> np.ndarray:
        """Along the workers and each of `held`, in a power law with one factor per case. NaN if unknown."""
        rows = self.few & rows
        columns = pd.concat([target, self.count, held], axis="columns", ignore_index=True)[rows]
        y, *x = (columns - columns.groupby(self.case[rows]).transform("mean")).to_numpy().T
        return np.where(np.ptp(x, axis=1) > 1e-9, np.linalg.lstsq(np.transpose(x), y)[0], np.nan)

    def _mode(self, kind: str, reason: str, slope: float, **size: Any) -> ScalingMode:
        counts_work = bool(self.is_rate and slope < _FALLS)
        return ScalingMode(kind, reason, is_rate=self.is_rate, counts_work=counts_work, **size)


def _whole_runs(measurements: Measurements, by: str | None) -> pd.DataFrame:
    """The inputs and the time of each configuration, with a profile's regions added up."""
    # Communication often grows under strong scaling too, so the computation tells more.
    if "comp_time" in (frame := measurements.frame) and measurements.quantity.is_time:
        computation = pd.to_numeric(frame["comp_time"], errors="coerce")
        if (computation > 0).all():
            measurements = replace(measurements, frame=frame.assign(**{TIME: computation}))
    table = measurements.configurations()
    if by and (inputs := [name for name in measurements.inputs if name != by]):
        table = table.groupby(inputs, observed=True, dropna=False)[TIME].sum().reset_index()
    return table[table[TIME] > 0]


def _clusters(values: pd.Series) -> pd.Series:
    """Numbers the values, giving near neighbours the same number."""
    return (values.sort_values().diff() > _SAME_SHARE).cumsum().reindex(values.index)


def _spaced(name: str) -> str:
    return " ".join(words(name.replace("/", " per ")))
