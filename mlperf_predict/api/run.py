"""A trained run, with a method for each command.

Each method imports what it needs, so that a prediction waits for neither Matplotlib nor SciPy.
"""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from mlperf_predict.config import configure
from mlperf_predict.design.inputs import as_frame
from mlperf_predict.errors import UserError
from mlperf_predict.models.forecast import DRAWS
from mlperf_predict.questions.predict import predict, sample
from mlperf_predict.report.prediction import prediction_table
from mlperf_predict.runs.application import Application
from mlperf_predict.runs.folders import find_runs, require_measurements
from mlperf_predict.runs.on_cluster import on_cluster
from mlperf_predict.runs.parts import PARTS
from mlperf_predict.runs.trained_run import TrainedRun
from mlperf_predict.table.names import match

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from mlperf_predict.api.evaluate import EvaluateSettings
    from mlperf_predict.runs.evaluation import Evaluation

SETTINGS = {
    "predict": "mlperf_predict.questions.predict:PredictSettings",
    "evaluate": "mlperf_predict.api.evaluate:EvaluateSettings",
    "explain": "mlperf_predict.questions.explain:ExplainSettings",
    "hotspots": "mlperf_predict.questions.hotspots:HotspotsSettings",
    "advise": "mlperf_predict.questions.advise.advice:AdviceSettings",
    "scaling": "mlperf_predict.questions.advise.options:ScalingSettings",
    "suggest": "mlperf_predict.questions.suggest.suggestion:SuggestSettings",
    "check": "mlperf_predict.questions.check.regression:CheckSettings",
}


class Run:
    """A model with its measurements, from `train` or `Run.load`.

    The methods take their commands' settings as keywords. An input may stand by itself, so that
    `run.advise(size=4000)` is `run.advise(at={"size": 4000})`.
    """

    def __init__(self, parts: Sequence[TrainedRun], settings: Any = None) -> None:
        self._parts = list(parts)  # several add up to a total, as comp and comm do
        self._settings = settings  # a command line's, which stand in for the keywords
        self._evaluations: dict[str, list[Evaluation]] = {}

    @classmethod
    def load(cls, *paths: str | PathLike[str]) -> Self:
        """What `run=` takes: a run's folder or a model file; a comp and a comm run; by default the latest."""
        if not all(isinstance(path, str | PathLike) for path in paths):
            raise UserError("Give each run as a path of its own, as in Run.load('comp', 'comm').")
        return cls([run for path in paths or [None] for run in find_runs(path, model_is_enough=True)])

    def __repr__(self) -> str:
        return f"<Run: {'; '.join(map(_summary, self._parts))}>"

    def predict(self, points: Any = None, /, **settings: Any) -> pd.DataFrame:
        """At `points` (a DataFrame, a dict of lists or a path), or at every combination of the keywords."""
        config = self._configure("predict", settings, points)
        application = on_cluster(Application.of(self._parts), config.cluster)
        return prediction_table(application, predict(application, config))

    def sample(
        self, points: Any = None, /, draws: int = DRAWS, seed: int = 0, **settings: Any
    ) -> pd.DataFrame:
        """Joint draws of one run at each point: a row per draw, and a column per row of `predict`."""
        config = self._configure("predict", settings, points)
        application = on_cluster(Application.of(self._parts), config.cluster)
        return pd.DataFrame(sample(application, config, draws, seed))

    def evaluate(self, **settings: Any) -> pd.DataFrame:
        """The scores, beside baselines and beyond the data. A run with a folder gets its metrics.json."""
        from mlperf_predict.api.evaluate import keep_metrics
        from mlperf_predict.report.score_tables import score_table

        evaluations, _ = self._evaluate(settings)
        for run, evaluation in zip(self._runs, evaluations, strict=True):
            keep_metrics(run, evaluation)
        return score_table(self._runs, evaluations)

    def explain(self, **settings: Any) -> pd.DataFrame:
        """Each input's share of the variation, scaling exponents, and a short law."""
        from mlperf_predict.questions.explain import explain
        from mlperf_predict.report.explanation import explanation_table

        config = self._configure("explain", settings)
        return explanation_table(self._runs, [explain(Application.of([run]), config) for run in self._runs])

    def hotspots(self, **settings: Any) -> pd.DataFrame:
        """A profile's regions at the scale asked for, the longest first."""
        from mlperf_predict.questions.hotspots import hotspots
        from mlperf_predict.report.hotspots import tell_hotspots

        return tell_hotspots(hotspots(self._application, self._configure("hotspots", settings)))

    def advise(self, planned: Any = None, /, **settings: Any) -> pd.DataFrame:
        """The configuration and the wall-time to ask for, or the cost of a table of `planned` runs."""
        from mlperf_predict.questions.advise.advice import advise
        from mlperf_predict.report.advice import advice_table

        return advice_table(advise(self._application, self._configure("advise", settings, planned)))

    def scaling(self, **settings: Any) -> pd.DataFrame:
        """A row per count, also as `attrs["markdown"]` and `attrs["latex"]`. `plot=FILE` saves the plot."""
        from mlperf_predict.questions.advise.options import find_scaling
        from mlperf_predict.report.proposal import scaling_table

        config = self._configure("scaling", settings)
        return scaling_table(find_scaling(self._application, config), config.plot)

    def suggest(self, **settings: Any) -> pd.DataFrame:
        """The points that are best measured next."""
        from mlperf_predict.questions.suggest.suggestion import suggest
        from mlperf_predict.report.suggestions import suggestion_table

        return suggestion_table(suggest(self._application, self._configure("suggest", settings)))

    def check(self, new_runs: Any = None, /, **settings: Any) -> pd.DataFrame:
        """What is slower or faster than predicted in `new_runs`. `attrs["regression"]` is the verdict."""
        from mlperf_predict.questions.check.regression import check
        from mlperf_predict.report.check import check_table

        config = self._configure("check", settings, new_runs)
        return check_table(check(self._runs, config), config.markdown)

    def figures(self, **settings: Any) -> dict[str, "Figure"]:
        """The report's Matplotlib figures by name. It takes the settings of `evaluate`."""
        from mlperf_predict.report.page import Report

        run, ((evaluation,), config) = self._only_run(), self._evaluate(settings)
        return dict(Report(run, evaluation, config).charts)

    def report(self, path: str | PathLike[str] | None = None, **settings: Any) -> Path:
        """Write the HTML report, by default into the run's folder. It takes the settings of `evaluate`."""
        from mlperf_predict.api.evaluate import keep_report

        run, ((evaluation,), config) = self._only_run(), self._evaluate(settings)
        return keep_report(run, evaluation, config, None if path is None else Path(path).expanduser())

    @property
    def _runs(self) -> list[TrainedRun]:
        return require_measurements(self._parts)

    @property
    def _application(self) -> Application:
        return Application.of(self._runs)

    def _only_run(self) -> TrainedRun:
        if len(self._runs) > 1:
            raise UserError(
                f"Figures and reports show one run. Load one, as in Run.load('{self._runs[0].folder}')."
            )
        return self._runs[0]

    def _evaluate(self, settings: Mapping[str, Any]) -> tuple[list["Evaluation"], "EvaluateSettings"]:
        from mlperf_predict.api.evaluate import judge

        config = self._configure("evaluate", settings)
        key = repr((config.baselines, config.axis, config.machine))
        if key not in self._evaluations:
            self._evaluations[key] = [judge(run, config) for run in self._runs]
        return self._evaluations[key], config

    def _configure(self, command: str, keywords: Mapping[str, Any], table: Any = None) -> Any:
        if self._settings is not None:
            return self._settings
        schema = resolve_name(SETTINGS[command])
        own = {field.name for field in fields(schema)}
        inputs = (
            [name for run in self._parts for name in (run.whole or run.design).names] if "at" in own else []
        )
        if inputs and self._parts[0].measurements.quantity.per:
            inputs.append("steps")
        # Without this input there is no prediction, but `level` has a default and `cluster` a longer name.
        own -= set(inputs) if command == "predict" else {"cluster"} & set(inputs)

        def is_input(key: str) -> bool:
            """A mistyped one too, so that the error names the input that was meant."""
            mistyped = "." not in key and get_close_matches(key, inputs, cutoff=0.8)
            return key not in own and bool(match(key, inputs) or mistyped)

        config = configure(
            command, schema, {f"at.{key}" if is_input(key) else key: value for key, value in keywords.items()}
        )
        if table is not None:
            config.data.path = as_table(table)
        return config


def as_table(table: Any) -> Any:
    """Paths and DataFrames stay as they are; a dict of columns and a list of rows become a DataFrame."""
    items = table if isinstance(table, list | tuple) else [table]
    if all(isinstance(item, Mapping) for item in items):
        return as_frame(table)
    if isinstance(table, pd.DataFrame) or all(isinstance(item, str | PathLike) for item in items):
        return table
    raise UserError(f"This {type(table).__name__} is no table. Give a DataFrame, a dict or a path.")


def _summary(run: TrainedRun) -> str:
    subject = run.measurements.target if run.measurements.target in PARTS else run.measurements.label
    text = f"{subject} from {', '.join(run.measurements.inputs)}, by {run.recipe.method}"
    if run.has_measurements and not run.trial.test.empty:
        text += f", off by {run.trial.scores.average_error_percent:.3g}% on held-out rows"
    return text
