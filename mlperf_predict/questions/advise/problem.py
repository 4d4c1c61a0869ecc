"""What a user asks about: the inputs that are fixed, and the configurations to choose among."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from mlperf_predict.design.design import Design
from mlperf_predict.design.scaling import STRONG, ScalingMode
from mlperf_predict.design.slices import rows_most_like
from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.measure.cluster import Cluster
from mlperf_predict.questions import candidates
from mlperf_predict.questions.estimates import Price
from mlperf_predict.runs.application import Application
from mlperf_predict.runs.on_cluster import on_cluster
from mlperf_predict.runs.values import Values, read_values, spelt_as
from mlperf_predict.table.formulas import Formula

STEPS = "steps"  # where the target is a time per step, `at` or a plan gives their number under this name
_ROUND = 50  # rounding a smaller size could change the work by over 1%
_MOST_COMPARED = 2000  # measured points, in the search for the most demanding


@dataclass(kw_only=True)
class ProblemSettings:
    at: dict[str, Any] = field(default_factory=dict)
    choose: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    roles: dict[str, str | None] = field(default_factory=dict)
    any_layout: bool
    scaling: str | None = None
    price: Any = None
    cluster: Cluster = field(default_factory=Cluster)
    probability: float  # with which a run stays within its requests, and ends by the deadline
    level: float
    memory_of: str | None = None


@dataclass(frozen=True)
class Problem:
    application: Application
    design: Design  # the application's, with the inputs free that the question sets
    points: pd.DataFrame  # complete; never empty
    settings: ProblemSettings
    price: Price | None = None
    steps: Any = None  # of a run, or of each point's, if the target is a time per step
    scaling: ScalingMode | None = None  # of the points
    given: Values = field(default_factory=dict)
    assumed: dict[str, Any] = field(default_factory=dict)  # the inputs neither given nor left to choose
    series: list[str] = field(default_factory=list)  # each of their values has a scaling curve of its own
    skips_small_counts: bool = False  # on which the problem may not fit

    @property
    def choices(self) -> list[str]:
        """The inputs that an answer should name."""
        telling = [*self.design.free, self.scaling and self.scaling.size]
        moving = [name for name in self.points if name in telling and self.points[name].nunique() > 1]
        return [name for name in self.points if name in (*self.design.resources, *moving)]

    @property
    def axis(self) -> str | None:
        """The resource of which the user listed values; or else the nodes, since whole nodes are charged."""
        listed = [name for name in self.design.resources if len(self.given.get(name, ())) > 1]
        nodes = self.design.roles.get("nodes")
        is_chosen = nodes in self.design.free and self.points[nodes].nunique() > 1
        return next(iter(listed), nodes if is_chosen else None)

    def scaled(self, scaling: ScalingMode, points: pd.DataFrame, size: Any) -> Self:
        """At these points, with a size that starts from `size` and follows the workers under `scaling`."""
        name, workers = str(scaling.size), self.design.workers(points)
        factor = scaling.size_factor(workers / workers.min())
        # An assumed size is about the largest that was measured, so none should exceed it.
        sizes = np.asarray(size) * factor / (factor.max() if name in self.assumed else 1)
        if (self.design.measured[name] % 1 == 0).all() and sizes.min() > _ROUND * scaling.dimension:
            sizes = sizes.round().astype(int)
        resized = self.design.without_stale(points, [name]).assign(**{name: sizes}).reset_index(drop=True)
        return replace(self, points=self.design.complete(resized)[self.design.names], scaling=scaling)


def pose(application: Application, settings: ProblemSettings, beyond_study: bool = False) -> Problem:
    """The resources, and the inputs in `choose`, take their usual values unless `at` gives others.

    With `beyond_study`, the values in `at` are taken even where a study's constraints rule them out.
    """
    application = whole_job(application, settings)
    at, steps = without_steps(application, settings.at)
    design, scaling = application.design, application.design.scaling
    price, given = Price.read(settings.price, design), read_values("at", at, design.measured)
    machines = price.inputs if price else []
    choose = [*spelt_as(design.names, dict.fromkeys(settings.choose)), *machines]
    named = {*choose, *(name for text in settings.constraints for name in Formula(text).names)}
    for name in sorted(named - {*design.names, *design.computable}):
        raise UserError(f"{name!r} in choose or constraints is no input. {did_you_mean(name, design.names)}")
    if scaling and scaling.size in given and not scaling.size_is_free:
        given |= _count_for_size(design, given)
    design = _freed(design, [*given, *choose], settings.constraints)

    # To choose a derived input, such as nodes * ppn, is to choose what it is derived from.
    wanted = {*design.resources, *choose}
    wanted |= {source for name in wanted & design.computable.keys() for source in design.sources(name)}
    usual = {name: design.usual_values(name) for name in design.free if name in wanted - given.keys()}
    assumed = _most_demanding(application, given, [n for n in design.free if n not in (*given, *usual)])
    as_measured = not settings.any_layout and not design.study_values  # a study states its own limits
    usual |= candidates.filling_nodes(design, given, usual) if as_measured else {}
    values = usual | {name: [value] for name, value in assumed.items()} | given
    points = (replace(design, constraints=settings.constraints) if beyond_study else design).grid(values)
    if points.empty:
        rules = "; ".join(design.constraints) or "the way in which its inputs follow from one another"
        raise UserError(f"No configuration of this problem is possible under {rules}. Change a value of at.")
    if price and (points := points[np.isfinite(price.at(points))]).empty:
        raise UserError(f"No price is given for this {' and '.join(machines)}. Add one to price.")

    # Of those, keep the ones that are known to run.
    points = candidates.preferring(points, design.allows(points), list(given))
    has_failed = candidates.always_failed(application.run.measurements, points)
    points = candidates.preferring(points, ~has_failed, list(given))
    if as_measured:
        points = candidates.like_measured(design, points, list(usual), list(given))
    offered = len(points)
    if as_measured and scaling and scaling.size in design.free and scaling.size_factor(2) == 1:
        points = candidates.large_enough(design, points, str(scaling.size), list(given))

    # No speed-up is against another problem or another machine.
    apart = *(name for name in given if len(given[name]) > 1), *machines, design.roles.get("machine")
    series = [name for name in design.free if name in apart and name not in (*design.resources, *assumed)]
    problem = Problem(application, design, points, settings, price, steps, scaling, given, assumed, series)
    return _sized(replace(problem, skips_small_counts=len(points) < offered))


def whole_job(
    application: Application, settings: ProblemSettings, columns: Collection[str] = ()
) -> Application:
    """With both parts and the sum of the regions, unless `at` or a plan's `columns` name a region."""
    application = application.whole()
    if application.design.by not in (*spelt_as(application.design.names, settings.at), *columns):
        application = application.of_whole_runs()
    return on_cluster(application.recast(settings.roles, settings.scaling), settings.cluster)


def without_steps(application: Application, at: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
    """`at` without the number of steps, and that number. Steps that varied are an input like any other."""
    name = application.design.roles.get("steps", STEPS)
    rest = spelt_as([*application.design.names, STEPS], at)
    key = name if name in rest else STEPS
    if not application.quantity.per or name in application.design.varying or key not in rest:
        return rest, None
    steps, *others = read_values("at", {key: rest.pop(key)}, pd.DataFrame({key: [0.0]}))[key]
    if others or not 0 < steps < math.inf:
        raise UserError(f"at.{key} must be one number above 0, as in at.{key}=10000.")
    return rest, steps


def _sized(problem: Problem) -> Problem:
    """With the size following the workers as the kind of scaling has it, unless the user fixed it."""
    scaling, points = problem.scaling, problem.points
    if not scaling or not (size := scaling.size) or scaling.size_factor(2) == 1:
        return problem
    if size not in problem.design.free and points[size].nunique() > 1:
        return problem
    starts_there = problem.settings.scaling and len(problem.given.get(size, ())) == 1
    if size in problem.assumed or (starts_there and size in problem.design.free):
        return problem.scaled(scaling, points, points[size])
    return replace(problem, scaling=replace(scaling, kind=STRONG, reason=f"at fixes {size}", is_certain=True))


def _freed(design: Design, names: list[str], constraints: list[str]) -> Design:
    """With these inputs and a resource free, so that the others follow them."""
    resources = set(design.resources)
    names = names if resources & set(names) else [*names, *design.resources[:1]]
    design = design.freeing(names, constraints)
    # More ranks must not turn GPUs into CPUs, say: those are two problems.
    labels = [name for name in design.dependent if not design[name].is_number]
    return design.freeing([*names, *(name for name in labels if resources & set(design.sources(name)))])


def _count_for_size(design: Design, given: Values) -> Values:
    """The count that goes with a size, where the two were only raised together. Others are unknown."""
    if given.keys() & design.resources:
        return {}
    design, count = design.freeing(given), design.resources[0]
    if count not in design.dependent or any(len(given.get(name, ())) != 1 for name in design.sources(count)):
        return {}
    point = pd.DataFrame({name: given[name] for name in design.sources(count)})
    return {count: [max(round(design.dependent[count].values_at(point)[0]), 1)]}


def _most_demanding(application: Application, given: Values, missing: list[str]) -> dict[str, Any]:
    """The `missing` values of the most demanding measured point, among those most like the `given`."""
    if not missing:
        return {}
    points = rows_most_like(application.design.measured, given)
    points = points.sample(frac=1, random_state=0).head(_MOST_COMPARED)
    row = (application.quantity.worse * application.forecast(points).predicted).argmax()
    return {name: points[name].iloc[[row]].tolist()[0] for name in missing}
