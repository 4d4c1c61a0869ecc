"""Why a program takes as long as it does: contributions, scaling exponents and a short law."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from mlperf_predict.design.design import Design
from mlperf_predict.design.measured_space import FEWEST_FOR_A_TREND
from mlperf_predict.design.slices import rows_among
from mlperf_predict.errors import UserError
from mlperf_predict.models.laws.law import Law
from mlperf_predict.models.laws.search import fit_law
from mlperf_predict.models.model import Model
from mlperf_predict.questions.contributions import Contributions, find_contributions, find_exponents
from mlperf_predict.runs.application import Application
from mlperf_predict.runs.metrics import error_percent
from mlperf_predict.runs.trained_run import TrainedRun
from mlperf_predict.runs.values import Values, read_values
from mlperf_predict.table.measurements import TIME

_GOOD_ERROR = 10  # percent
# On a noisy table a law still fits if it comes this near to the full predictor, up to a limit.
_NEAR_THE_PREDICTOR = 1.5
_WORST_ERROR = 25


@dataclass(kw_only=True)
class ExplainSettings:
    at: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Effects:
    """What the model says of its inputs, over the measured configurations."""

    contributions: Contributions
    exponents: pd.DataFrame  # see `find_exponents`
    design: Design  # of those configurations, with the properties of a machine as one label
    machine: list[str]  # those properties


@dataclass(frozen=True)
class ScoredLaw:
    """The law found on all rows. Its error is that of the same search without the test rows."""

    law: Law
    error_percent: float  # NaN if none of the rows was held out
    predictor_error_percent: float  # on the same test rows
    is_of_a_group: bool  # the one that `hotspots` shows

    @property
    def is_shown(self) -> bool:
        near = min(_NEAR_THE_PREDICTOR * self.predictor_error_percent, _WORST_ERROR)
        return self.is_of_a_group or self.error_percent <= max(_GOOD_ERROR, near)


@dataclass(frozen=True)
class Explanation:
    effects: Effects
    law: ScoredLaw


def explain(application: Application, settings: ExplainSettings) -> Explanation:
    """Of the configurations that have the values in `at`."""
    run = application.run
    at = read_values("at", settings.at, run.configurations[run.measurements.inputs])
    if at and (count := len(rows_among(run.configurations, at))) < FEWEST_FOR_A_TREND:
        raise UserError(
            f"Only {count} measured configurations have these values of at, which is too few to explain. "
            "Fix fewer inputs, or give values that were measured."
        )
    return Explanation(find_effects(application, at), score_law(run, at))


def find_effects(application: Application, at: Values | None = None) -> Effects:
    design = application.design
    rows = rows_among(design.measured, at or {})
    # The model is asked about measured machines alone, never about one's clock with another's memory.
    machine = [name for name in design.machine if rows[name].nunique() > 1]
    machine, label = machine if len(machine) > 1 else [], ", ".join(machine)
    machines = pd.DataFrame()
    if machine:
        rows = rows.assign(**{label: "machine " + rows.groupby(machine).ngroup().astype(str)})
        machines, rows = rows.groupby(label)[machine].first(), rows.drop(columns=machine)
    if at or machine:
        roles, by = application.run.recipe.roles_among(rows.columns), design.by
        narrowed = Design.of(rows.reset_index(drop=True), np.ones(len(rows)), roles, design.derived, by)
        design = replace(narrowed, constraints=[] if machine else design.constraints)

    def predict(points: pd.DataFrame) -> np.ndarray:
        points = points.join(machines, on=label) if machine else points
        return application.forecast(points[application.design.names]).predicted

    # A step along a number must not change a label too, as from one machine to another.
    labels = [name for name in design.chosen if not design[name].is_number]
    exponents = find_exponents(predict, design.freeing(labels))
    exponents = exponents[~exponents["input"].isin(design.machine)]
    return Effects(find_contributions(predict, design), exponents, design, machine)


def score_law(run: TrainedRun, at: Values | None = None) -> ScoredLaw:
    table, inputs = rows_among(run.configurations, at or {}), run.measurements.inputs
    is_one_group = run.design.by is not None and table[run.design.by].nunique() == 1
    own = _law_of_group(run.predictor, table[inputs]) if is_one_group else None
    is_rate = run.measurements.quantity.kind == "rate"

    def search(rows: pd.DataFrame) -> Law:
        if own:
            model = run.recipe.fit(replace(run.measurements, frame=rows, lower_bounds=pd.DataFrame()))
            if law := _law_of_group(model, rows[inputs]):
                return law
        # Costs add up, and so the terms of a rate's law do in its reciprocal.
        law = fit_law(rows[inputs], rows[TIME] ** (-1.0 if is_rate else 1))
        return replace(law, reciprocal=is_rate)

    held_out = []
    for fold in [] if run.trial.tests_repetitions else run.trial.folds:
        test = table[table.index.isin(fold.test)]
        seen = table[table.index.isin([*fold.train, *fold.validation])]
        if len(test) and len(seen) >= (FEWEST_FOR_A_TREND if own else 1):
            held_out.append(pd.Series(search(seen).predict(test), test.index))
    errors = [np.nan, np.nan]
    if held_out:
        by_law = pd.concat(held_out)
        measured, by_model = table[TIME][by_law.index], run.trial.test["predicted"][by_law.index]
        errors = [
            float(error_percent(measured.to_numpy(), each.to_numpy()).mean()) for each in (by_law, by_model)
        ]
    law = replace(own or search(table), target=run.measurements.label)
    return ScoredLaw(law, errors[0], errors[1], is_of_a_group=own is not None)


def _law_of_group(model: Model, points: pd.DataFrame) -> Law | None:
    """The model's own law of the one group that these points are in, with a case for each of their labels."""
    categories = [name for name in points if not model.design[name].is_number and points[name].nunique() > 1]
    points = points.drop_duplicates(categories).sort_values(categories) if categories else points[:1]
    laws = model.groups.laws(points, model.design) if model.groups else [None]
    if not laws[0] or not categories:
        return laws[0]
    cases = points[categories].itertuples(index=False, name=None)
    coefficients = {case: law.coefficients for case, law in zip(cases, laws, strict=True) if law}
    return replace(laws[0], categories=tuple(categories), cases=coefficients)
