"""What questions are asked of: one run, or the runs of a program's parts, which add up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, Self

import numpy as np
import pandas as pd

from mlperf_predict.design.design import Design
from mlperf_predict.design.scaling import as_set, find_scaling
from mlperf_predict.errors import UserError
from mlperf_predict.models.forecast import Forecast
from mlperf_predict.models.model import Model
from mlperf_predict.runs.parts import MEMORY, PARTS, START_UP, WALL_CLOCK, silent_runs, with_all_inputs
from mlperf_predict.runs.trained_run import TrainedRun
from mlperf_predict.table.call_paths import REGION
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.quantity import Quantity
from mlperf_predict.table.units import bytes_in

_MOST_ABSENT = 0.1  # of a sum of regions


@dataclass(frozen=True)
class Application:
    runs: list[TrainedRun]
    design: Design
    models: dict[str, Model]  # by their targets, whose sum is what is predicted

    @classmethod
    def of(cls, runs: Sequence[TrainedRun]) -> Self:
        if len(runs) == 1:
            return cls(list(runs), runs[0].design, {runs[0].measurements.target: runs[0].predictor})
        _require_one_total(runs)
        models = {run.measurements.target: run.predictor for run in runs}
        # Communication has no rows for one rank, so another part knows the table better.
        ordered = sorted(runs, key=lambda run: run.measurements.target == "comm_time")
        return cls(ordered, ordered[0].whole or ordered[0].design, models)

    @property
    def run(self) -> TrainedRun:
        """The one whose table stands for all."""
        return self.runs[0]

    @property
    def quantity(self) -> Quantity:
        return self.run.measurements.quantity

    @property
    def lone_part(self) -> str | None:
        """comp_time or comm_time, if that alone is predicted."""
        return target if len(self.models) == 1 and (target := next(iter(self.models))) in PARTS else None

    def whole(self) -> Self:
        """With the other part too, if this is one part of a table that has both."""
        if not self.lone_part or not (halves := self._halves):
            return self
        return replace(self, design=self.run.whole or self.design, models=halves)

    def of_whole_runs(self) -> Self:
        """With a design that has no input for the regions, whose forecasts are then their sums."""
        if not (self.design.regions or self.design.may_be_regions):
            return self
        self._require_sum()
        return replace(self, design=self.design.of_whole_runs())

    def recast(self, roles: Mapping[str, str | None] | None = None, scaling: str | None = None) -> Self:
        """Under the roles and the kind of scaling that a question gives."""
        design = self.design
        if roles:
            design = design.with_roles(roles)
            table = with_all_inputs(self.run.measurements)
            mode = find_scaling(table, design.roles, self.run.recipe.scaling, self.run.design.regions)
            design = replace(design, scaling=mode)
        return replace(self, design=replace(design, scaling=as_set(design.scaling, scaling)))

    def complete(self, points: Any) -> pd.DataFrame:
        """A point that names no region stands for the whole run."""
        return self.design.complete(points, without=[self.design.by] if self.design.by else [])

    def without_results(self, points: pd.DataFrame, model: Model | None = None) -> pd.DataFrame:
        """A table of runs has counts of messages too, but those are results. The model works out its own."""
        own = (model or self).design.derived.keys() - self.run.provenance.derived.keys()
        return points.drop(columns=list(own), errors="ignore")

    def forecast(self, points: Any) -> Forecast:
        return reduce(add, self.terms(points).values())

    def terms(self, points: Any) -> dict[str, Forecast]:
        """The forecasts that add up to `forecast`, by their targets."""
        return self._forecasts(self.models, points)

    def parts(self, points: Any) -> dict[str, Forecast] | None:
        """Of computation and of communication, or None if they are not known apart."""
        if not self._halves:
            return None
        parts = self.whole()._forecasts(self._halves, points)
        if REGION not in self.run.parts or self.models.keys() <= set(PARTS):
            return parts
        # As a profile's regions do, they share out what the model of the total predicts.
        factor = self.forecast(points).predicted / sum(part.predicted for part in parts.values())
        return {name: part * factor for name, part in parts.items()}

    def wall_clock(self, points: Any, steps: Any = None) -> Forecast | None:
        """Of the whole job: both parts, and the start-up where the table shows it.

        None if the table gives only a part of a job's time, or a time per step while `steps` is not known.
        """
        whole = self.whole()
        if steps is None and "steps" in self.design.roles:
            steps = self.complete(points)[self.design.roles["steps"]].to_numpy()
        if not self.quantity.is_time or whole.lone_part or (self.quantity.per and steps is None):
            return None
        return whole._job(points, steps if self.quantity.per else 1)

    def memory(self, points: Any) -> Forecast | None:
        """In bytes, whether it is the target or a job history shows it beside the time."""
        if self.quantity.kind == "memory" and (unit := bytes_in(self.quantity.unit)):
            return self.forecast(points) * unit
        return self._part(MEMORY, points)

    def measured(self, points: Any) -> np.ndarray:
        """The median of the runs at each point. NaN where there were none, or where one was stopped."""
        points, count = self._by_region(self.complete(points))
        total = np.zeros(len(points) // count)
        for target, model in self.models.items():
            medians = model.measured(self.without_results(points, model))
            medians[self._is_silent(target, model, points)] = 0
            by_region = medians.reshape(-1, count)  # a region that a run lacks took no time in it
            total += np.where(np.isnan(by_region).all(axis=1), np.nan, np.nansum(by_region, axis=1))
        return total

    def measured_wall_clock(self, points: Any) -> np.ndarray:
        """As `measured`, where the table shows a start-up too."""
        if not self.run.parts.keys() >= {START_UP, WALL_CLOCK}:
            return np.full(len(points), np.nan)
        return replace(self, models={WALL_CLOCK: self.run.parts[WALL_CLOCK]}).measured(points)

    def extrapolated(self, points: Any) -> list[list[str]]:
        points, design = self.complete(points), self.run.design
        if design.by is None or design.by in points:
            return self.design.extrapolated(points)
        found = (self.design.of_whole_runs() if self.design.by else self.design).extrapolated(points)
        # A sum is no measured one either if much of it lies in regions that did not run at that point.
        inside = np.flatnonzero([not flags for flags in found])
        rows, count = self._by_region(points.iloc[inside])
        if (is_absent := (design.reach(rows) > 1).reshape(-1, count)).any():
            times = self.forecast(rows).predicted.reshape(-1, count)
            for point in inside[(times * is_absent).sum(axis=1) > _MOST_ABSENT * times.sum(axis=1)]:
                found[point].append(design.by)
        return found

    def _job(self, points: Any, steps: Any) -> Forecast:
        total = self.forecast(points) * steps
        # The other methods have a fixed formula, which may fit each part but not their sum.
        if self.run.recipe.method == "ensemble" and (job := self._part(WALL_CLOCK, points)):
            return job * np.maximum(total.predicted / job.predicted, 1)
        return self.with_start_up(total, points)

    def with_start_up(self, total: Forecast, points: Any) -> Forecast:
        return total + start_up if (start_up := self._part(START_UP, points)) else total

    def _part(self, name: str, points: Any) -> Forecast | None:
        return self._forecasts({name: self.run.parts[name]}, points)[name] if name in self.run.parts else None

    @property
    def _halves(self) -> dict[str, Model]:
        models = self.run.parts | self.models
        return {part: models[part] for part in PARTS} if models.keys() >= set(PARTS) else {}

    def _forecasts(self, models: Mapping[str, Model], points: Any) -> dict[str, Forecast]:
        points, count = self._by_region(self.complete(points))
        # A part may lack an input's other values, as communication lacks one rank. The table decides.
        self.design.require_answerable(points)
        forecasts = {}
        for target, model in models.items():
            forecast = model.forecast(self.without_results(points, model), refuse=False)
            forecasts[target] = (forecast * ~self._is_silent(target, model, points)).summed(count)
        return forecasts

    def _by_region(self, points: pd.DataFrame) -> tuple[pd.DataFrame, int]:
        """A row for each point and region, if the points name none; and how many rows make one point."""
        design = self.run.design
        if design.by is None or design.by in points:
            return points, 1
        self._require_sum()
        names = design[design.by].categories
        return points.merge(pd.DataFrame({design.by: names}), how="cross"), len(names)

    def _require_sum(self) -> None:
        design, name = self.run.design, self.run.measurements.target
        pick = f"Pick one with at.{design.by}=NAME"
        if design.may_be_regions:
            raise UserError(
                f"The table does not say whether the values of {design.by} are parts of one run. "
                f"{pick}, or train again with regions=true or regions=false."
            )
        if not design.regions or not design.adds_up:
            raise UserError(f"{name} does not add up over the values of {design.by}. {pick}.")

    def _is_silent(self, target: str, model: Model, points: pd.DataFrame) -> np.ndarray:
        """The points on one rank, for communication that no run on one rank made."""
        table, regions = self.run.measurements, self.run.design.regions
        ranks = self.design.roles.get("processors", "")
        if ranks not in table.frame or not (is_alone := table.frame[ranks] == 1).any():
            return np.zeros(len(points), dtype=bool)
        is_silent = target == "comm_time" and model.design[ranks].low > 1 and silent_runs(table, ranks).any()
        if regions:
            is_call = points[regions].astype(str).str.contains("MPI_")
            is_silent = is_call & ~points[regions].isin(table.frame[regions][is_alone])
        return ((points[ranks] == 1) & is_silent).to_numpy()


def share_a_table(first: TrainedRun, second: TrainedRun) -> bool:
    """Whether both learnt from the same runs: each table has the other's target, with the same values."""
    tables = first.measurements, second.measurements
    targets = [table.target for table in tables]
    if TIME in targets or not all(name in table.frame for name in targets for table in tables):
        return False
    smaller, larger = sorted((pd.MultiIndex.from_frame(table.frame[targets]) for table in tables), key=len)
    return bool(smaller.isin(larger).mean() > 0.5)


def _require_one_total(runs: Sequence[TrainedRun]) -> None:
    parts = [run.measurements.target for run in runs]
    kinds = {(run.measurements.quantity.kind, run.measurements.quantity.unit) for run in runs}
    if len(set(parts)) < len(parts) or TIME in parts or len(kinds) > 1 or kinds.pop()[0] == "rate":
        raise UserError(
            f"These runs predict {', '.join(parts)}, which are not the parts of one total. "
            f"Name one run, as in run={runs[0].folder}, or a comp and a comm run: run=COMP,COMM."
        )
    for other in (run for run in runs[1:] if not share_a_table(runs[0], run)):
        raise UserError(
            f"{runs[0].name} and {other.name} learnt from different tables, so they do not add up. "
            "Train both parts on one table."
        )
    if len({(run.recipe.by, *sorted(run.recipe.proportional)) for run in runs}) > 1:
        raise UserError("These runs do not add up. Train both parts with the same proportional= and by=.")
