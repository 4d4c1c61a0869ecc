"""report.html: one file that opens offline, with its figures also as files and in TensorBoard."""

from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from plotly.offline import get_plotlyjs

from mlperf_predict import __version__
from mlperf_predict.atomic import write_atomically
from mlperf_predict.errors import UserError
from mlperf_predict.measure.cluster import Cluster
from mlperf_predict.messages import Advance, format_cell
from mlperf_predict.models.levels import History
from mlperf_predict.questions.curves import Curves, find_curves
from mlperf_predict.questions.estimates import Price
from mlperf_predict.questions.explain import find_effects, score_law
from mlperf_predict.questions.hotspots import HotspotsSettings, rank_regions
from mlperf_predict.questions.regions import Regions
from mlperf_predict.report import verdict, wording
from mlperf_predict.report.explanation import effects_notes, exponent_table, written_law
from mlperf_predict.report.explorer import Explorer
from mlperf_predict.report.figures import accuracy, along_inputs, region_shares
from mlperf_predict.report.figures.chart import Chart, house_style, known_format
from mlperf_predict.report.hotspots import hotspots_notes, hotspots_table
from mlperf_predict.report.score_tables import coefficient_rows, trials_side_by_side
from mlperf_predict.report.tensorboard import log_figures
from mlperf_predict.runs.application import Application
from mlperf_predict.runs.evaluation import Evaluation
from mlperf_predict.runs.metrics import LEVEL
from mlperf_predict.runs.trained_run import TrainedRun
from mlperf_predict.runs.values import read_values

PAGE = "report.html"
_MOST_AXES = 4
_SMALLEST_SHARE = 1e-4  # of the variation, that earns a further input its curves
_FEWEST_COMMITS = 3


@dataclass(kw_only=True)
class ReportSettings:
    at: dict[str, Any] = field(default_factory=dict)
    figures: list[str] = field(default_factory=list)
    price: Any = None
    cluster: Cluster = field(default_factory=Cluster)


class Report:
    def __init__(self, run: TrainedRun, evaluation: Evaluation, settings: ReportSettings) -> None:
        self.run, self.evaluation, self.settings = run, evaluation, settings
        self.application = Application.of([run])
        self.at = read_values("at", settings.at, self.application.whole().design.measured)
        self.effects = find_effects(self.application)
        history = History.of(run.measurements) if run.measurements.order else None
        self.history = history if history and history.runs["step"].nunique() >= _FEWEST_COMMITS else None
        # Only a profile has regions. The groups of any other `by`, such as machines, are no parts of a total.
        self.regions = None
        with suppress(UserError):  # there are none, `at` picks some, or they were measured at one scale only
            regions = Regions.of(self.application, {name: values[-1] for name, values in self.at.items()})
            self.regions = regions if regions.add_up else None
        self.views = [view for views in self._along(self.application.whole()) for view in views]

    @cached_property
    def charts(self) -> dict[str, Chart]:
        """By the names of their files, which are never taken from a user's text."""
        with house_style():
            return {name: chart for name, chart in self._charts() if chart}

    def write(self, path: Path | None, advance: Advance) -> Path:
        """With no path it is the run's own report, whose figures also go to its folder and to TensorBoard."""
        if not (page := path or (self.run.folder and self.run.folder / PAGE)):
            raise UserError("This run has no folder. Give the report a path.")
        formats = {*map(known_format, self.settings.figures), *([] if path else ["png"])}
        price = Price.read(self.settings.price, self.application.whole().design)
        explorer, pngs = Explorer(self.views, self.settings.cluster, self.regions, price).data(), {}
        for done, (name, chart) in enumerate(self.charts.items()):
            advance(done, len(self.charts))
            pngs[name] = chart.image()
            for suffix in formats:
                content = pngs[name] if suffix == "png" else chart.image(suffix)
                write_atomically(page.parent / "figures" / f"{name}.{suffix}", content)
        write_atomically(page, self._render(pngs, explorer))
        if not path:
            log_figures(pngs, page.parent)
        return page

    def _along(self, application: Application) -> list[list[Curves]]:
        """The views along the inputs that matter most."""
        shares = {item.inputs[0]: item.share for item in self.effects.contributions.inputs}
        tested = [check.axis] if (check := self.evaluation.scale_out) else []
        leading = [*tested, *application.design.axes[:1], *application.design.resources, *shares]
        found = find_curves(application, leading, self.at)
        idle = [name for name, share in shares.items() if share < _SMALLEST_SHARE]
        further = [views for views in found[1:] if views[0].mode or views[0].axis not in idle]
        return [*found[:1], *further][:_MOST_AXES]

    def _charts(self) -> Iterator[tuple[str, Chart | None]]:
        run, evaluation = self.run, self.evaluation
        if not run.trial.test.empty:
            yield "predicted-against-measured", accuracy.predicted_against_measured(run)
            yield "errors-by-model", accuracy.errors_by_model(run, evaluation)
        if self.history:
            yield "history", accuracy.benchmarks_over_commits(run, self.history)
        if self.regions:
            yield "region-shares", region_shares.shares_with_scale(self.regions)
            yield "call-trees", region_shares.call_trees(self.regions)
        for number, views in enumerate(self._along(self.application), start=1):
            yield f"scaling-{number}", along_inputs.scaling_curves(views[0])
        yield "errors-on-new-machines", accuracy.errors_on_new_machines(run, evaluation)
        yield "training", accuracy.training_curves(run)
        yield "contributions", accuracy.contributions(run, self.effects.contributions)
        yield "runs-in-order", accuracy.runs_in_order(run, evaluation.checks)
        if run.recipe.model == "network":
            yield from accuracy.dattas_figures(run, evaluation)
        counting = [curves for curves in self.views if curves.mode]
        for name, curves in zip(("speed-up", "speed-up-other-view"), counting, strict=False):
            yield name, along_inputs.speed_up(curves)
        for curves in (counting or self.views)[:1]:
            yield "computation-and-communication", along_inputs.computation_against_communication(curves)

    def _render(self, pngs: dict[str, bytes], explorer: dict[str, Any] | None) -> str:
        run, evaluation = self.run, self.evaluation
        ranking = self.regions and rank_regions(self.regions, HotspotsSettings(level=LEVEL))
        return _template().render(
            version=__version__,
            run=run,
            evaluation=evaluation,
            wording=wording,
            headline=verdict.headline(run, evaluation),
            findings=verdict.findings(run, evaluation),
            scores=trials_side_by_side(evaluation),
            charts=self.charts,
            pngs={name: b64encode(png).decode() for name, png in pngs.items()},
            regions=ranking and (hotspots_table(ranking), hotspots_notes(ranking)),
            changes=self.history and self.history.changes(),
            explorer=explorer,
            scripts=_scripts() if explorer else {},
            effects_notes=effects_notes(self.effects),
            exponents=exponent_table(run, self.effects),
            law=written_law(run, score_law(run)),
            coefficients=coefficient_rows(run, ""),
        )


@cache
def _template() -> Template:
    loader = PackageLoader("mlperf_predict.report")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    pages.filters["cell"] = format_cell
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return pages.get_template(PAGE)


def _scripts() -> dict[str, str]:
    """Each under its hash: the page's policy lets no other script run."""
    texts = get_plotlyjs(), (files(__package__) / "templates" / "explorer.js").read_text("utf-8")
    return {b64encode(sha256(text.encode()).digest()).decode(): text for text in texts}
