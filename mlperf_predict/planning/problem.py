"""What a user asks advice about: the inputs that are fixed, and the configurations to choose among."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

import pandas as pd
from pandas.api.types import is_numeric_dtype

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.planning.candidates import allowed_grid, like_measured, space_of, usual_values
from mlperf_predict.runs.prediction import input_names
from mlperf_predict.runs.trained_run import TrainedRun
from mlperf_predict.runs.values import read_values, spelt_as
from mlperf_predict.table.formulas import Formula
from mlperf_predict.table.input_space import InputSpace
from mlperf_predict.table.roles import guess_roles

RESOURCES = ("nodes", "processors", "ppn", "threads")  # the roles that a scheduler is asked for


@dataclass(frozen=True)
class Problem:
    space: InputSpace
    roles: dict[str, str]
    points: pd.DataFrame  # complete; never empty
    assumed: dict[str, Any]  # the inputs that were neither given nor left to choose

    @property
    def resources(self) -> list[str]:
        return [self.roles[role] for role in RESOURCES if role in self.roles]

    @property
    def choices(self) -> list[str]:
        """The inputs that an answer should name."""
        return [
            name
            for name in self.points
            if name in self.resources or (name in self.space.free and self.points[name].nunique() > 1)
        ]

    @classmethod
    def pose(
        cls,
        runs: Sequence[TrainedRun],
        at: Mapping[str, Any],
        choose: Sequence[str] = (),
        constraints: Sequence[str] = (),
        roles: Mapping[str, str | None] | None = None,
    ) -> Self:
        """The resources, and the inputs in `choose`, take their usual values unless `at` gives others."""
        inputs = input_names(runs)
        at = spelt_as(inputs, at)
        known = {role: name for run in runs for role, name in run.roles.items() if name in inputs}
        known = {role: name for role, name in known.items() if name not in (roles or {}).values()}
        cast = guess_roles(inputs, {**dict.fromkeys(RESOURCES), **known, **(roles or {})})
        resources = [cast[role] for role in RESOURCES if role in cast]
        leading = [] if at.keys() & set(resources) else resources[:1]
        space = space_of(runs, [*at, *choose, *leading], constraints)
        _check_names(space, choose, constraints)

        given = read_values("at", at, space.measured)
        sources = {source for name in (*resources, *choose) for source in (name, *_own_sources(space, name))}
        chosen = [name for name in space.free if name in sources and name not in given]
        assumed = _largest_problem(runs, space, given, [n for n in space.free if n not in (*given, *chosen)])
        values = {name: usual_values(runs, space, name) for name in chosen}
        points = allowed_grid(space, values | {name: [value] for name, value in assumed.items()} | given)
        if points.empty:
            rules = "; ".join(space.constraints) or "the way in which its inputs follow from one another"
            raise UserError(
                f"No configuration of this problem is possible under {rules}. Change a value of at."
            )
        if not any(run.provenance.space for run in runs):  # a study states its own limits
            limiting = [
                n for n in space.free if n in (*resources, *chosen) or not is_numeric_dtype(points[n])
            ]
            pairs = [pair for pair in combinations(limiting, 2) if set(pair) & set(chosen)]
            points = like_measured(space, points, pairs, list(given))
        return cls(space, cast, points, assumed)


def _own_sources(space: InputSpace, name: str) -> tuple[str, ...]:
    """To choose a derived input, such as nodes * ppn, is to choose what it is derived from."""
    return space.sources(name) if name in space.derived else ()


def _check_names(space: InputSpace, choose: Sequence[str], constraints: Sequence[str]) -> None:
    used = [*(("choose", name) for name in choose), *((t, n) for t in constraints for n in Formula(t).names)]
    for where, name in used:
        if name not in space.measured and name not in space.derived:
            raise UserError(f"{name!r} in {where!r} is no input. {did_you_mean(name, space.measured)}")


def _largest_problem(
    runs: Sequence[TrainedRun], space: InputSpace, given: Mapping[str, list[Any]], missing: list[str]
) -> dict[str, Any]:
    """The `missing` values of the measured point that takes longest, among those most like the `given`."""
    if not missing:
        return {}
    points = space.measured
    for name, values in given.items():
        if (matching := points[name].isin(values)).any():
            points = points[matching]
    points = points.sample(frac=1, random_state=0).head(2000)
    times = pd.Series(sum(run.predictor.predict(points) for run in runs), points.index)
    return {name: points[name].loc[[times.idxmax()]].tolist()[0] for name in missing}
