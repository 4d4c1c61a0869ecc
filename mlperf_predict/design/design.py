"""All that can be said of how a table was measured. `train` works it out once, and it is saved.

Columns' names are read only while it is worked out. From then on the roles say which column is what.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from mlperf_predict.design.dependent_inputs import find_dependent_inputs
from mlperf_predict.design.inputs import Input, as_numbers, is_outside, require_positive
from mlperf_predict.design.machines import find_links, find_machine_columns
from mlperf_predict.design.measured_space import MeasuredSpace
from mlperf_predict.design.scaling import ScalingMode, find_scaling
from mlperf_predict.design.support import Support
from mlperf_predict.design.work import Work, find_work
from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.table import roles as counts
from mlperf_predict.table.call_paths import SEPARATOR, is_inclusive
from mlperf_predict.table.configurations import medians, number_configurations
from mlperf_predict.table.formulas import Formula
from mlperf_predict.table.measurements import Measurements
from mlperf_predict.table.names import match, words

_AXIS_ROLES = ("processors", "nodes", "message_bytes", "threads")  # what people most often ask beyond
_MEMORY_OWNERS = {"node": {"node", "host"}, "job": {"total", "job", "sum", "aggregate"}}
_PARTS = {
    *("region", "callpath", "path", "function", "func", "routine", "subroutine", "symbol", "kernel", "loop"),
    *("phase", "stage", "timer", "section", "scope", "component", "module", "part"),
}
_ALTERNATIVES = {
    *("machine", "system", "cluster", "site", "host", "partition", "device", "link", "compiler", "version"),
    *("job", "app", "application", "program", "code", "benchmark", "command", "solver", "algorithm", "case"),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Design(MeasuredSpace):
    roles: dict[str, str]  # role: column
    links: dict[str, int] = field(default_factory=dict)  # an interconnect's rate or latency: its usual power
    work: Work | None = None  # if the size and the count rose together, though not in lockstep
    # What only a run's table can say; `of_table` adds it.
    scaling: ScalingMode | None = None  # None if the workers never vary, or the target has no speed-up
    study_values: dict[str, list[Any]] = field(default_factory=dict)  # of each axis of the study
    order: str | None = None  # the column that orders a history
    regions: str | None = None  # `by`, if its values are the parts of one run
    may_be_regions: bool = False  # the table leaves open whether they are
    adds_up: bool = True  # the target of a whole is the sum of its parts'; not so a rate or an inclusive time
    memory_of: str | None = None  # node or job, if the target's name says so

    @classmethod
    def of(
        cls,
        runs: pd.DataFrame,
        times: np.ndarray,
        roles: Mapping[str, str | None],
        derived: Mapping[str, str],
        by: str | None = None,
        proportional: Sequence[str] = (),
    ) -> Self:
        """From the inputs and the time of each run. Roles that are not given are guessed."""
        if by is not None and by not in runs:
            raise UserError(f"by={by} is no input. {did_you_mean(by, runs)}")
        inputs = [Input.of(runs[name], name == by) for name in runs]
        conformed = pd.DataFrame(
            {known.name: known.conform(runs[known.name]) for known in inputs}, runs.index
        )
        configuration, first_run = number_configurations(conformed)
        design = cls(
            inputs=inputs,
            measured=runs.iloc[first_run].reset_index(drop=True),
            derived={name: str(text) for name, text in derived.items()},
            dependent={},
            constraints=[],
            by=by,
            roles=_counting(counts.guess_roles(runs, roles), inputs),
            proportional=sorted({proportional_input(name, runs) for name in proportional}),
        )
        # Groups are fitted apart, so only the other inputs can be confounded.
        names = [name for name in design.chosen if name != by]
        distinct = design.measured[names].drop_duplicates()
        design = replace(design, dependent=find_dependent_inputs(distinct, (), design.resources))
        machine = find_machine_columns(design, design.resources, design.roles)
        # Among a few machines, some property nearly always seems to follow from the others.
        dependent = {
            name: each
            for name, each in design.dependent.items()
            if name not in machine or len(each.determinants) == 1
        }
        links = find_links(runs, times, design.roles)
        design = replace(design, dependent=dependent, machine=machine, links=links)
        names = [name for name in design.chosen if name not in design.amounts]
        points = conformed.iloc[first_run][names].reset_index(drop=True)
        typical = medians(times, configuration)
        design = replace(design, support=Support.fit(points, typical, dependent, design.resources, by))
        if by is not None:
            return design
        others = (*design.resources, *machine, *(name for name, each in dependent.items() if each.relation))
        sizes = [name for name in names if design[name].is_number and name not in others]
        count = next((name for name in design.resources if name in points and design[name].is_number), None)
        return replace(design, work=find_work(points, typical, sizes, count)) if count else design

    def of_table(self, measurements: Measurements, scaling: str | None, regions: bool | None) -> Self:
        """With what the target and the study say. `scaling` and `regions` are the user's word, if any."""
        if regions is None:
            regions = _are_regions(measurements)
        known, said = {*self.names, *self.computable}, set(words(measurements.target))
        study, by = measurements.provenance, self.by if regions else None
        return replace(
            self,
            constraints=[text for text in study.constraints if known.issuperset(Formula(text).names)],
            study_values=study.space,
            order=measurements.order,
            regions=by,
            may_be_regions=regions is None,
            adds_up=measurements.quantity.kind != "rate" and not is_inclusive(measurements.target),
            scaling=find_scaling(measurements, self.roles, scaling, by),
            memory_of=next((owner for owner, names in _MEMORY_OWNERS.items() if said & names), None),
        )

    def with_roles(self, given: Mapping[str, str | None]) -> Self:
        """Under the roles that a question gives. None takes a role away."""
        taken = {match(name, self.names) for name in given.values()}
        kept = {role: name for role, name in self.roles.items() if name not in taken}
        roles = counts.guess_roles(self.names, {**dict.fromkeys(counts.USUAL_NAMES), **kept, **given})
        return replace(self, roles=_counting(roles, self.inputs))

    def of_whole_runs(self) -> Self:
        """Without the input `by`, for questions about the sum of all regions."""
        return replace(
            self,
            inputs=[known for known in self.inputs if known.name != self.by],
            measured=self.measured.drop(columns=self.by).drop_duplicates(ignore_index=True),
            by=None,
            support=self.support.without(self.by),
        )

    @cached_property
    def resources(self) -> list[str]:
        """The inputs that say how much of a machine a run asks for."""
        return counts.resource_columns(self.names, self.roles)

    @cached_property
    def axes(self) -> list[str]:
        """The numbers to scale along, best first: counts by their roles, then those that span the most."""
        numbers = [name for name in self.varying if self[name].is_number]
        by_role = [self.roles[role] for role in _AXIS_ROLES if self.roles.get(role) in numbers]
        others = [name for name in numbers if name not in (*self.derived, *by_role)]
        return by_role + sorted(others, key=lambda name: -_decades(self.measured[name]))

    @property
    def axis(self) -> str | None:
        return self.axes[0] if self.axes else None

    def usual_values(self, name: str) -> list[Any]:
        """The measured values of an input, and the other numbers that its study lists."""
        listed = self.study_values.get(name, []) if self[name].is_number else []
        return sorted(
            {*self.measured[name].tolist(), *(each for each in listed if not isinstance(each, str))}
        )

    def cores(self, points: pd.DataFrame) -> np.ndarray | None:
        """The cores that each point's run occupies. Like the counts below, None if the table does not say."""
        return counts.cores(points, self.roles) if counts.tells_cores(self.roles) else None

    def nodes(self, points: pd.DataFrame) -> np.ndarray | None:
        return counts.nodes(points, self.roles)

    def ranks(self, points: pd.DataFrame) -> np.ndarray | None:
        return counts.ranks(points, self.roles)

    def gpus(self, points: pd.DataFrame) -> np.ndarray | None:
        return counts.gpus(points, self.roles)

    def workers(self, points: pd.DataFrame) -> np.ndarray:
        """What speed-up is measured against."""
        return counts.workers(points, self.roles, self.worker)

    @cached_property
    def worker(self) -> str:
        """What `workers` counts: GPU, core or node."""
        return counts.worker(self.examples, self.roles)

    def require_answerable(self, points: pd.DataFrame) -> None:
        """Refuse the complete points of which the table can say nothing."""
        for known in (known for known in self.inputs if known.is_number):
            values = as_numbers(points[known.name])
            require_positive(known.name, known.low, values)
            is_fixed = known.name in self.constants and known.name not in self.proportional
            if is_fixed and (changed := is_outside(values, known.low, known.high)).any():
                may_scale = known.low > 0 and known.name not in self.resources
                declare = _DECLARE.format(name=known.name) if may_scale else ""
                raise UserError(
                    f"{known.name} was {known.low:.10g} in every measured run, so the table cannot tell what "
                    f"happens at {values[changed][0]:.10g}. Measure at another value of it.{declare}"
                )


_DECLARE = " Or, if the target grows in proportion to it, train with proportional=[{name}]."


def _counting(roles: dict[str, str], inputs: Sequence[Input]) -> dict[str, str]:
    """A run may do without GPUs. Any other count of 0 is a switch, such as threads=0 for "automatic"."""
    switches = {known.name for known in inputs if known.is_number and known.low <= 0}
    positive = {*counts.RESOURCES, "cores"} - {"gpus"}
    return {role: name for role, name in roles.items() if role not in positive or name not in switches}


def proportional_input(name: str, runs: pd.DataFrame) -> str:
    numbers = [column for column, values in runs.select_dtypes("number").items() if values.min() > 0]
    if (found := match(name, numbers)) is None:
        raise UserError(
            f"proportional names {name!r}, which is no input with positive numbers. "
            f"{did_you_mean(name, numbers)} If the table lacks it, add it with data.constants.{name}=VALUE."
        )
    return found


def _decades(values: pd.Series) -> float:
    positive = values[values > 0].astype(float)
    return float(np.log10(positive.max() / positive.min())) if len(positive) else 0.0


def _are_regions(measurements: Measurements) -> bool | None:
    """Whether the values of `by` are the parts of one run. None if the table leaves that open."""
    if (by := measurements.by) is None:
        return False
    values, name = measurements.frame[by], {word.removesuffix("s") for word in words(by)}
    if name & _PARTS or any(SEPARATOR in str(value) for value in values.unique()):
        return True
    return False if name & _ALTERNATIVES or values.dtype.kind in "biuf" else None
