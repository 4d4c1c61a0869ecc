"""What a run models beside its target: computation, communication, start-up, memory and kinds of MPI call."""

import re
from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from mlperf_predict.design.dependent_inputs import move_in_step
from mlperf_predict.design.design import Design
from mlperf_predict.design.machines import find_links
from mlperf_predict.design.space import with_followers
from mlperf_predict.io.columns.target import is_plain_time, rank_of
from mlperf_predict.models.model import Model
from mlperf_predict.runs.recipe import Recipe, runs_of
from mlperf_predict.runs.traffic import TRAFFIC, fit_traffic
from mlperf_predict.table.call_paths import REGION
from mlperf_predict.table.measurements import TIME, Measurements
from mlperf_predict.table.names import AVERAGE_WORDS, says, time_unit, vocabulary, work_unit
from mlperf_predict.table.quantity import Quantity
from mlperf_predict.table.roles import guess_roles

PARTS = ("comp_time", "comm_time")  # the times that add up to a total
START_UP = "start_up"  # what a job's wall clock shows beyond that total
WALL_CLOCK = "wall_clock"  # the whole job, which is often smoother than its parts
MEMORY = "memory"  # in bytes
NOT_THE_MODELS = "no input of model="  # begins the reason for leaving out an input that only other parts need
_NEGLIGIBLE = 0.01
_WALL_WORDS = vocabulary("wall walltime wallclock elapsed job")
_PHASE_WORDS = vocabulary("init initialization initialisation setup startup load read input io write output")
COMPUTATION = "computation"


def fit_parts(measurements: Measurements, recipe: Recipe, memory: Measurements | None) -> dict[str, Model]:
    """The models that a run keeps beside its own. `memory` is the same table with that as its target."""
    tables = part_tables(measurements, recipe) | ({MEMORY: memory} if memory else {})
    if not recipe.proportional and not measurements.quantity.per:  # or else only the parts can be scaled
        tables |= _whole_job(measurements, tables)
    models = {name: _fit_part(name, table, recipe) for name, table in tables.items()}
    if not recipe.by and models.keys() & set(PARTS):
        traffic = fit_traffic(with_all_inputs(measurements), recipe.roles, recipe.proportional)
        models |= {TRAFFIC: traffic} if traffic else {}
    return models


def part_tables(measurements: Measurements, recipe: Recipe) -> dict[str, Measurements]:
    """A table for each part that the columns give, other than the target itself."""
    if not measurements.quantity.is_time:
        return {}
    whole = with_all_inputs(measurements)
    seconds = {part: seconds_in(whole, part) for part in PARTS}
    if not all((times > 0).any() for times in seconds.values()):
        seconds = {}
    if seconds:  # what one rank spends in MPI says nothing of how communication grows
        seconds["comm_time"] = seconds["comm_time"].mask(silent_runs(whole, recipe.roles.get("processors")))
    if not recipe.by:
        seconds[START_UP] = _start_up(whole, _total(whole, recipe.roles.get("steps")))
    tables = {}
    for part, times in seconds.items():
        runs = whole.frame.assign(**{TIME: times})[times > 0]
        if part != whole.target and len(runs):
            table = replace(whole, frame=runs, target=part, lower_bounds=pd.DataFrame())
            tables[part] = without_links(table, recipe.roles)
    calls = None if recipe.by else as_regions(whole, recipe.roles.get("processors"))
    return tables | ({REGION: calls} if calls else {})


def whole_design(measurements: Measurements, recipe: Recipe) -> Design | None:
    """For a run of one part, the design of the total. The other part may need more inputs."""
    if measurements.target not in PARTS:
        return None
    whole = with_all_inputs(measurements)
    runs, roles, derived = runs_of(whole), recipe.roles_among(whole.inputs), whole.provenance.derived
    design = Design.of(runs.inputs, runs.times, roles, derived, recipe.by, recipe.proportional)
    return design.of_table(whole, recipe.scaling, recipe.regions)


def seconds_in(measurements: Measurements, column: str) -> pd.Series:
    """Each run's value of another timing; NaN where the table does not say."""
    return pd.to_numeric(measurements.frame.reindex(columns=[column])[column], errors="coerce").astype(float)


def silent_runs(measurements: Measurements, ranks: str | None) -> pd.Series:
    """Marks the runs on one rank, if none of them spent any time to speak of in communication."""
    is_alone = seconds_in(measurements, ranks or "") == 1
    comp, comm = (seconds_in(measurements, part)[is_alone] for part in PARTS)
    return is_alone & (comm <= _NEGLIGIBLE * comp).all()


def with_all_inputs(measurements: Measurements) -> Measurements:
    """A table of one part, with the inputs that only the other part needs, such as the bandwidth."""
    if measurements.target not in PARTS:
        return measurements
    others = [name for name, reason in measurements.left_out.items() if reason.startswith(NOT_THE_MODELS)]
    return replace(measurements, inputs=list(dict.fromkeys([*measurements.inputs, *others])))


def without_links(measurements: Measurements, roles: Mapping[str, str]) -> Measurements:
    """Computation does not depend on the interconnect, whatever the noise in a table suggests."""
    if measurements.target != "comp_time":
        return measurements
    runs = measurements.frame[measurements.inputs]
    links = list(find_links(runs, measurements.frame[TIME].to_numpy(), roles))
    in_step = move_in_step(runs.select_dtypes("number"))  # as a probed bandwidth does with the link's rate
    left_out = dict.fromkeys(in_step.index[in_step[links].any(axis="columns")], f"{NOT_THE_MODELS}comp")
    inputs = [name for name in measurements.inputs if name not in left_out]
    return replace(measurements, inputs=inputs, left_out=measurements.left_out | left_out)


def _fit_part(part: str, table: Measurements, recipe: Recipe) -> Model:
    if part == REGION:
        recipe = replace(recipe, by=table.by, method="ensemble", options={})
    if part == MEMORY:  # a job history gives it the ranks per node as a further input
        recipe = replace(recipe, roles=guess_roles(table.inputs, recipe.roles))
    if part == START_UP:  # it is small and noisy
        recipe = replace(recipe, method="log", options={})
    if part in (START_UP, MEMORY):  # more steps take no more of these
        amounts = with_followers(recipe.proportional, table.provenance.derived, {})
        table = replace(table, inputs=[name for name in table.inputs if name not in amounts])
    return recipe.fit(table)


def _total(measurements: Measurements, steps: str | None = None) -> pd.Series:
    """Each run's seconds in all its parts and steps; NaN where the table does not say."""
    columns = PARTS if measurements.target in PARTS else [TIME]
    total = sum(seconds_in(measurements, name) for name in columns)
    return total * seconds_in(measurements, steps or "") if measurements.quantity.per else total


def _whole_job(measurements: Measurements, tables: Mapping[str, Measurements]) -> dict[str, Measurements]:
    """Unless that is just the target. A run that was stopped is a lower bound on the whole job too."""
    whole, is_part = with_all_inputs(measurements), measurements.target in PARTS
    if whole.by or not (START_UP in tables or (is_part and tables.keys() & set(PARTS))):
        return {}
    times = _total(whole) + (tables[START_UP].frame[TIME] if START_UP in tables else 0)
    runs = whole.frame.assign(**{TIME: times})[times > 0]
    return {WALL_CLOCK: replace(whole, frame=runs, target=WALL_CLOCK)}


def _start_up(measurements: Measurements, total: pd.Series) -> pd.Series:
    """By the longest wall clock among the other columns, or else by the phases around a timed one.

    NaN if they mostly add nothing to the total.
    """
    others = measurements.frame.columns.drop(
        [*measurements.inputs, measurements.target, TIME], errors="ignore"
    )
    has_extremes = any(says(name, AVERAGE_WORDS | {"max"}) for name in others)
    clocks, phases = [], []
    for written in others:
        name = written if has_extremes else re.sub(r"(?i)(?<=[_ ])min$", "minutes", written)
        if rank_of(name) and not work_unit(name):
            seconds = seconds_in(measurements, written) * float(time_unit(name) or 1)
            if is_plain_time(name) or says(name, _WALL_WORDS):
                clocks.append(seconds)
            elif says(name, _PHASE_WORDS) and not is_plain_time(measurements.target):
                phases.append(seconds.fillna(0))
    rest = max(clocks, key=lambda clock: clock.sum(), default=total + sum(phases)) - total
    return rest.where((rest > 0) & ((rest > 0).sum() > rest.notna().sum() / 2))


def as_regions(measurements: Measurements, ranks: str | None = None) -> Measurements | None:
    """A row for each run and kind of call. None for a table that does not time the kinds.

    Given the column of `ranks`, calls on one rank are left out. They wait for nobody, and the leap from their
    microseconds to two ranks would pass for steep growth.
    """
    frame, inputs = measurements.frame, measurements.inputs
    names = {name: found[1] for name in frame if (found := re.fullmatch(r"(MPI_\w+)_time", name))}
    if not names or "comp_time" not in frame or REGION in inputs:
        return None
    names = {"comp_time": COMPUTATION} | names
    inputs = [name for name in inputs if name not in names]
    times = frame[list(names)].rename(columns=names).apply(pd.to_numeric, errors="coerce")
    spent = times.rename_axis(columns=REGION).stack().rename(TIME).reset_index(REGION)
    rows = frame[inputs].join(spent[spent[TIME] > 0], how="inner").reset_index(drop=True)
    if ranks in inputs:
        rows = rows[(rows[ranks] > 1) | (rows[REGION] == COMPUTATION)].reset_index(drop=True)
    return replace(
        measurements,
        frame=rows,
        inputs=[*inputs, REGION],
        target=TIME,
        quantity=Quantity(),
        lower_bounds=pd.DataFrame(),
        by=REGION,
    )
