"""Why a program takes as long as it does: contributions, scaling exponents and a short law."""

from dataclasses import dataclass

import numpy as np

from mlperf_predict.explain.contributions import Contributions, find_contributions
from mlperf_predict.explain.exponents import Exponents, find_exponents
from mlperf_predict.explain.law import Law
from mlperf_predict.explain.law_search import MAX_TERMS, find_law
from mlperf_predict.runs.metrics import error_percent
from mlperf_predict.runs.trained_run import TrainedRun
from mlperf_predict.table.input_space import InputSpace
from mlperf_predict.table.measurements import TIME

_GOOD_ERROR = 10  # percent
# On a noisy table a law still fits if it comes this near to the full predictor, up to a limit.
_NEAR_THE_PREDICTOR = 1.5
_WORST_ERROR = 25


@dataclass(frozen=True)
class ScoredLaw:
    """The law found on all rows. Its error is that of the same search without the test rows."""

    law: Law
    error_percent: float
    predictor_error_percent: float  # on the same test rows

    @property
    def fits(self) -> bool:
        near = min(_NEAR_THE_PREDICTOR * self.predictor_error_percent, _WORST_ERROR)
        return self.error_percent <= max(_GOOD_ERROR, near)

    @property
    def verdict(self) -> str:
        errors = (
            f"errs by {self.error_percent:.3g}% on average on held-out configurations, "
            f"and the full predictor by {self.predictor_error_percent:.3g}%."
        )
        if self.fits:
            return f"The law {errors}"
        return f"No short law fits. The best with up to {MAX_TERMS} terms {errors}"


@dataclass(frozen=True)
class Explanation:
    contributions: Contributions
    exponents: list[Exponents]
    law: ScoredLaw  # show its terms only if it `fits`


def explain(run: TrainedRun) -> Explanation:
    inputs = run.configurations[run.measurements.inputs]
    study = run.provenance
    space = InputSpace(inputs, study.derived, study.constraints, keep_free=study.space)
    predict = run.predictor.predict
    return Explanation(find_contributions(predict, space), find_exponents(predict, space), _score_law(run))


def _score_law(run: TrainedRun) -> ScoredLaw:
    inputs, times = run.configurations[run.measurements.inputs], run.configurations[TIME].to_numpy()
    errors = []
    for fold in run.trial.folds:
        seen = np.concatenate([fold.train, fold.validation])
        law = find_law(inputs.iloc[seen], times[seen])
        errors.append(error_percent(times[fold.test], law.predict(inputs.iloc[fold.test])))
    error = float(np.concatenate(errors).mean())
    return ScoredLaw(find_law(inputs, times), error, run.trial.scores.average_error_percent)
