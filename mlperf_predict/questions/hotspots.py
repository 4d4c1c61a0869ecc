"""Which regions of a program will take the time at a larger scale."""

import glob
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd

from mlperf_predict.design.scaling import STRONG, WEAK
from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.models.laws.law import Law, Term
from mlperf_predict.questions.regions import Point, Regions
from mlperf_predict.runs.application import Application
from mlperf_predict.runs.parts import COMPUTATION
from mlperf_predict.table.call_paths import SEPARATOR, functions_of

_TOLERANCE = 1.1  # on the growth that the kind of scaling allows
_MOST_TERMS = 3  # of the law of a sum of regions
_MOST_SETTINGS = 6  # values of one held input, at which the top region is looked up

Fold = Callable[[Any], Any]  # adds up the rows of the regions that share a row of the answer


@dataclass(kw_only=True)
class HotspotsSettings:
    at: dict[str, Any] = field(default_factory=dict)
    level: float
    match: str | None = None
    fold: str | None = None
    depth: int | None = None


@dataclass(frozen=True)
class Total:
    predicted: float
    low: float
    high: float


@dataclass(frozen=True)
class Hotspots:
    """Each Series has a value for each region, or for each row that regions were folded into."""

    regions: Regions
    settings: HotspotsSettings
    total: Total | None  # of all regions, if they add up
    predicted: pd.Series  # the longest first
    low: pd.Series
    high: pd.Series
    chance_top: pd.Series  # of being the longest
    measured: pd.Series  # at `regions.base`
    scales_badly: pd.Series | None  # NA where that depends on a kind of scaling that is not known
    has_few_points: pd.Series
    laws: pd.Series  # of `Law`, or of None
    other_tops: list[tuple[Point, str]]  # changes to the held inputs under which another row is the longest


def hotspots(application: Application, settings: HotspotsSettings) -> Hotspots:
    return rank_regions(Regions.of(application, settings.at), settings)


def rank_regions(regions: Regions, settings: HotspotsSettings) -> Hotspots:
    if not regions.add_up and (settings.fold or settings.depth):
        raise UserError(f"The values of {regions.by} do not add up here, so leave out fold and depth.")
    labels, points = _labels(regions.names, settings), pd.DataFrame([regions.asked])

    def folded(values: Any) -> Any:
        """From a row for each region."""
        return values.loc[labels.index].groupby(labels).sum()

    forecast = regions.forecast(points)
    each = pd.Series(forecast.predicted, regions.names)
    predicted = folded(each).sort_values(ascending=False)
    draws = folded(pd.DataFrame(regions.draws(regions.asked).T, regions.names))
    exact = folded(pd.DataFrame(np.transpose(forecast.interval(settings.level)), regions.names))
    bounds = draws.quantile([(1 - settings.level) / 2, (1 + settings.level) / 2], axis=1).T
    # Draws only come near the intervals that `predict` gives, for one region or for all of them.
    members = labels.value_counts()[bounds.index].to_numpy()
    is_modelled = bounds.index == COMPUTATION if regions.are_calls else members == 1
    bounds[is_modelled] = exact[is_modelled].to_numpy()
    total = None
    if regions.add_up:
        whole = regions.application.forecast(points)
        total = Total(*(float(value[0]) for value in (whole.predicted, *whole.interval(settings.level))))
        bounds[members == len(each)] = total.low, total.high

    groups, design = regions.model.groups, regions.model.design
    assert groups is not None
    laws = pd.Series(groups.laws(regions.rows(points), design), regions.names, dtype=object)
    lacks_trend = each.index.isin(groups.without_trend(design))
    return Hotspots(
        regions,
        settings,
        total,
        predicted,
        low=np.minimum(bounds.iloc[:, 0], folded(each)),
        high=np.maximum(bounds.iloc[:, 1], folded(each)),
        chance_top=draws.idxmax().value_counts(normalize=True).reindex(predicted.index, fill_value=0.0),
        measured=folded(regions.measured),
        scales_badly=_scales_badly(regions, folded),
        has_few_points=folded(each * lacks_trend) > folded(each) / 2,
        laws=laws[labels.index].groupby(labels).agg(lambda own: _law_of_sum(list(own), points)),
        other_tops=_other_tops(regions, folded, predicted.index[0]),
    )


def _scales_badly(regions: Regions, folded: Fold) -> pd.Series | None:
    """Whether a row grows faster than the kind of scaling allows, from the largest measured run on."""
    if not (mode := regions.design.scaling) or mode.is_rate or regions.axis not in regions.design.resources:
        return None
    start = max(regions.base[regions.axis], 2)
    end = max(regions.scale, 2 * start)
    before, after = folded(regions.predicted(start)), folded(regions.predicted(end))
    allowed = before * np.log(end) / np.log(start) * _TOLERANCE  # collectives need a logarithm
    verdicts = {WEAK: after > allowed, STRONG: after > allowed * start / end}
    if mode.kind:
        return verdicts[mode.kind]
    return verdicts[WEAK].astype("boolean").where(verdicts[WEAK] == verdicts[STRONG])


def _other_tops(regions: Regions, folded: Fold, top: str) -> list[tuple[Point, str]]:
    """For each held input, the first measured value at which the longest row is another."""
    design, found = regions.design, []
    held = [name for name in design.free if name != regions.axis and name in regions.settings]
    blocks = [[name] for name in held if name not in design.machine]
    for block in blocks + [design.machine] * bool(set(held) & set(design.machine)):
        values = design.measured[block].drop_duplicates().sort_values(block)
        values = values.iloc[np.linspace(0, len(values) - 1, min(len(values), _MOST_SETTINGS)).astype(int)]
        changes = values.to_dict("records")
        points = pd.DataFrame([regions.moved(regions.asked, change) for change in changes])
        tops = zip(changes, folded(regions.times(points).T).idxmax(), design.allows(points), strict=True)
        found += [(change, name) for change, name, can_run in tops if can_run and name != top][:1]
    return found


def _law_of_sum(laws: list[Law | None], point: pd.DataFrame) -> Law | None:
    """With only the terms that are largest at the point, if there are many."""
    terms: Counter[Term] = Counter()
    for law in laws:
        if law is None or len(laws) == 1:
            return law
        terms.update(dict(zip(law.terms, law.coefficients, strict=True)))
    sizes = Law(tuple(terms), tuple(terms.values())).sizes(point)[0]
    kept = sorted(list(terms)[place] for place in np.argsort(-sizes)[:_MOST_TERMS])
    is_trend = len(kept) < len(terms) or any(law and law.is_trend for law in laws)
    return Law(tuple(kept), tuple(terms[term] for term in kept), is_trend=is_trend)


def _labels(names: list[str], settings: HotspotsSettings) -> pd.Series:
    """The row that each region goes into, for those that match."""
    if settings.fold not in (None, "function"):
        raise UserError(f"fold is {settings.fold!r}. Give fold=function, or depth=N to fold by depth.")
    if settings.depth is not None and settings.depth < 1:
        raise UserError(f"depth is {settings.depth}. Give 1 for the outermost functions, or more.")
    chosen = names
    if settings.match is not None:
        pattern = "*".join(map(glob.escape, f"*{settings.match}*".casefold().split("*")))
        chosen = [name for name in names if fnmatchcase(name.casefold(), pattern)]
        if not chosen:
            functions = {function for name in names for function in functions_of(name)}
            raise UserError(
                f"No call path holds {settings.match!r}. {did_you_mean(settings.match, sorted(functions))}"
            )
    paths = (functions_of(name)[: settings.depth] for name in chosen)
    return pd.Series([path[-1] if settings.fold else SEPARATOR.join(path) for path in paths], chosen)
