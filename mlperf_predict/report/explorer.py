"""The predictions that the page's explorer shows. They are all made here: the page holds no model."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlperf_predict.design.slices import Setting, evenly, fullest_first
from mlperf_predict.errors import UserError
from mlperf_predict.measure.cluster import Cluster
from mlperf_predict.questions.curves import Curves, Lines
from mlperf_predict.questions.estimates import Price, band, rates
from mlperf_predict.questions.regions import Regions
from mlperf_predict.report import wording
from mlperf_predict.report.figures.chart import COLOURS
from mlperf_predict.report.prediction import distinct_names
from mlperf_predict.runs.application import Application
from mlperf_predict.runs.metrics import LEVEL
from mlperf_predict.runs.on_cluster import on_cluster
from mlperf_predict.table.measurements import TIME

MOST_POINTS = 20_000  # predictions in one page
_MOST_NUMBERS, _MOST_LABELS, _MOST_REGIONS = 12, 200, 15  # values offered for one control
_STEPS = 2  # of an axis, per doubling
_TOTAL, _AS_PROFILED = "total", "as profiled"
_INTERCONNECTS = ((1, 50), (25, 10), (200, 1.5))  # Gbit/s and µs: plain and fast Ethernet, and InfiniBand

Measures = dict[str, pd.DataFrame]  # bands, by their labels


@dataclass(frozen=True)
class Explorer:
    """Each line is a setting of the inputs, on one cluster, for the total or for one of its parts."""

    views: list[Curves]  # one for each choice of axis
    cluster: Cluster  # the one that the user gave, if any
    regions: Regions | None  # every view opens on the point at which these are ranked
    price: Price | None

    def data(self) -> dict[str, Any] | None:
        """What templates/explorer.js reads."""
        opened = [curves.through(self.regions.asked) if self.regions else curves for curves in self.views]
        if not (views := [view for curves in opened if (view := self._view(curves))]):
            return None
        application, price = self.views[0].application, ""
        if self.price:
            hours = wording.unit_of_charge(rates(application, self.views[0].table, self.price).hours)
            amounts = (f"{amount:g}{name and f' on {name}'}" for name, amount in self.price.amounts.items())
            price = f"price per {hours.removesuffix('s')}: {', '.join(amounts)}"
        words = {"level": f"{LEVEL:.0%}", "kind": application.run.provenance.kind, "price": price}
        return {"views": views, "colours": [*COLOURS, "#222222", "#8c6d31"], **words}

    @cached_property
    def _clusters(self) -> dict[str, Application]:
        """By their names. A run with a profile is also predicted with some usual interconnects."""
        profiled, given = self.views[0].application, self.cluster
        settings = [Path(given.file).stem] if given.file else []
        name = ", ".join([*settings, *(f"{key} = {value:g}" for key, value in given.figures.items())])
        found = ({name: on_cluster(profiled, given)} if given else {}) | {_AS_PROFILED: profiled}
        with suppress(UserError):  # it has no profile
            for rate, latency in _INTERCONNECTS:
                usual = replace(given, link_mbit=1000 * rate, latency_us=latency)
                found[f"{rate} Gbit/s, {latency} µs"] = on_cluster(profiled, usual)
        return found

    def _view(self, curves: Curves) -> dict[str, Any] | None:
        run, axis, x = curves.application.run, curves.axis, curves.grid(_STEPS)
        layers = len(self._clusters) * (3 if curves.application.parts(curves.table[:1]) else 1)
        layers += len(self.regions.names) if self.regions else 0
        settings, complete = _settings(curves, max(MOST_POINTS // (len(self.views) * layers * len(x)), 1))
        if not (lines := curves.trace(settings, x)):
            return None
        extra = distinct_names(["part", "cluster"], curves.controls.design.names)
        flags = lines.index.unique("outside").tolist()  # each text is stored once
        stored = [
            {"setting": settings[number] | dict(zip(extra, layer, strict=True)), **line}
            for layer, measures in self._layers(lines)
            for number, line in _stored(lines, measures, x, flags)
        ]
        controls = [_control(curves, name, stored) for name in (*curves.others, *extra)]
        controls = [each for each in controls if each["name"] in curves.others or len(each["values"]) > 1]
        for line in stored:
            line["setting"] = [each["values"].index(line["setting"][each["name"]]) for each in controls]
        names, labels = [each["name"] for each in controls], list(stored[0]["measures"])
        compared = [names.index(name) for name in self._to_compare(curves, *extra) if name in names]
        label, ends = wording.input_label(run, axis), x.searchsorted(curves.measured_values[[0, -1]]).tolist()
        return {
            "name": f"{axis} ({curves.mode.kind} scaling)" if curves.mode else axis,
            "axis": {"name": axis, "label": label, "measured": ends, "anchor": curves.anchor},
            "x": x.tolist(),
            "ticks": [wording.value_of(run, axis, value) for value in x],
            "read": int(x.searchsorted(curves.at.get(axis, curves.measured_values)[-1])),
            "measures": labels,
            "cost": next((label for label in labels[1:] if "cost (" in label), None),
            "controls": controls,
            "compare": next(iter(compared), -1),
            "moving": lines.moving,
            "complete": complete,
            "flags": flags,
            "lines": stored,  # the first is shown first
        }

    def _layers(self, profiled: Lines) -> Iterator[tuple[tuple[str, str], Measures]]:
        """A part and a cluster, and what can be shown of it. A part has no speed-up or bill of its own."""
        run = profiled.curves.application.run
        for cluster, application in self._clusters.items():
            lines = profiled
            if cluster != _AS_PROFILED:
                lines = replace(profiled, curves=replace(profiled.curves, application=application))
            parts = lines.parts()
            target = "time" if parts else wording.target_name(run)
            label = wording.of_kind(run, wording.with_unit(run, target))
            yield (_TOTAL, cluster), {label: lines.target} | self._gains_and_cost(lines)
            if self.regions and lines is profiled:
                for name, each in _largest_regions(self.regions, lines):
                    parts.setdefault(name, each)
            yield from (((name, cluster), {label: each}) for name, each in parts.items())

    def _gains_and_cost(self, lines: Lines) -> Measures:
        application, mode, found = self.views[0].application, lines.curves.mode, {}
        run, quantity = application.run, application.quantity
        if mode and (gains := lines.gains()):
            found[wording.speed_up_label(run, mode.kind)] = gains[0]
            found[wording.of_kind(run, "efficiency (%)")] = gains[0].mul(100 / gains[1], axis=0)
        is_charged = quantity.is_time and run.recipe.model != "network" and not application.lone_part
        if is_charged and (rate := rates(application, lines.points, self.price)).charged:
            unit = "money" if self.price else wording.unit_of_charge(rate.hours)
            label = wording.of_kind(run, f"cost ({unit}{quantity.per and f' per {quantity.per}'})")
            found[label] = lines.target.mul(rate.per_second[rate.charged].to_numpy(), axis=0)
        return found

    def _to_compare(self, curves: Curves, part: str, cluster: str) -> list[str | None]:
        """The controls that a view may open on, the best first."""
        first = [cluster] if self.cluster else [part] if self.regions else []
        listed = [name for name in curves.others if len(curves.at.get(name, ())) > 1]
        labels = [name for name in curves.others if curves.controls.is_label(name) and name not in curves.at]
        machines = curves.controls.design.roles.get("machine"), curves.controls.machine
        best_labels = [name for name in (*machines, curves.family[0]) if name in labels]
        return [*first, *listed, *best_labels, *labels, part, curves.family[0], cluster]


def _stored(lines: Lines, measures: Measures, x: np.ndarray, flags: list[str]) -> Iterator[tuple[int, Any]]:
    """Each line's number, and its points. Their `x` and their `outside` are stored as positions."""
    run, place = lines.curves.application.run, lines.index.to_frame(index=False)
    at, outside = x.searchsorted(place["x"]), pd.Index(flags).get_indexer(place["outside"])
    written = cache(partial(wording.value_of, run))
    moving = [lines.points[name].map(partial(written, name)).to_numpy() for name in lines.moving]
    bands = {label: {k: _rounded(v) for k, v in each.items()} for label, each in measures.items()}
    for number, rows in place.groupby("line").indices.items():
        own = {label: {k: v[rows].tolist() for k, v in each.items()} for label, each in bands.items()}
        line = {"at": at[rows].tolist(), "outside": outside[rows].tolist(), "measures": own}
        yield number, line | {"moving": [values[rows].tolist() for values in moving]}


def _largest_regions(regions: Regions, lines: Lines) -> Iterator[tuple[str, pd.DataFrame]]:
    """Those that have the largest share anywhere."""
    points, count = lines.points[lines.curves.controls.design.names], len(regions.names)
    forecast, names = regions.forecast(points), distinct_names(wording.path_endings(regions.names), [_TOTAL])
    times = forecast.predicted.reshape(-1, count)
    shares = (times / times.sum(axis=1, keepdims=True).clip(min=1e-300)).max(axis=0)
    for place in np.argsort(-shares)[:_MOST_REGIONS]:
        if regions.are_calls:  # only `hotspots` has their bounds
            yield names[place], (lines.target * np.nan).assign(predicted=times[:, place])
        else:
            measured = regions.application.measured(points.assign(**{regions.by: regions.names[place]}))
            yield names[place], band(forecast[place::count], measured, LEVEL)


def _control(curves: Curves, name: str, lines: list[dict[str, Any]]) -> dict[str, Any]:
    """`sign` is 1 if a view opens on the values with the smallest target, and -1 for the largest."""
    run = curves.application.run
    values = pd.Series([line["setting"][name] for line in lines]).unique().tolist()
    # Of many labels, those that matter most stay first.
    if name in curves.others and (len(values) <= _MOST_NUMBERS or not curves.controls.is_label(name)):
        values.sort()
    sign = curves.application.quantity.worse if name in curves.others and name != run.design.regions else -1
    labels = wording.values_of(run, name, values)
    return {"name": name, "values": values, "labels": labels, "layout": name in _layout(curves), "sign": sign}


def _settings(curves: Curves, most: int) -> tuple[list[Setting], bool]:
    """Up to `most` settings of the other controls, and whether those hold all that were measured.

    The main one comes first, then those that differ from it in one control, then the best measured.
    """
    if not (others := curves.others):
        return [{}], True
    table, offered = curves.table, {name: _offered(curves, name) for name in others}

    def nearest_first(settings: pd.DataFrame, farthest: int | None = None) -> pd.DataFrame:
        distance = (settings != pd.Series(curves.main, dtype=object)[list(settings)]).sum(axis=1)
        return settings.iloc[np.argsort(distance.clip(upper=farthest), kind="stable")[: most + 1]]

    # A layout of ranks and threads suits one machine, so such controls come only in measured combinations.
    joint = [name for name in others if curves.controls.is_label(name) or name in _layout(curves)]
    joint = joint if _layout(curves) or curves.controls.machine else []
    grid = table[joint].drop_duplicates() if joint else pd.DataFrame(index=[0])
    for name in (name for name in others if name not in joint):
        grid = nearest_first(grid.merge(pd.DataFrame({name: offered[name]}), how="cross"))
    measured = pd.DataFrame([curves.main, *curves.family[1], *fullest_first(table, others, fewest=2)])
    settings = nearest_first(pd.concat([measured, grid], ignore_index=True)[others].drop_duplicates(), 2)
    complete = len(settings) <= most and all(table[name].isin(offered[name]).all() for name in others)
    return settings[:most].to_dict("records"), complete


def _offered(curves: Curves, name: str) -> list[Any]:
    """The labels that take longest, or numbers spread over the range and beyond; and those of the figures."""
    times = curves.table.groupby(name, observed=True)[TIME].max()
    is_label = curves.controls.is_label(name)
    values = times.nlargest(_MOST_LABELS).index.tolist() if is_label else evenly(times.index, _MOST_NUMBERS)
    if name in curves.controls.numbers and len(times) > 2 and values[0] > 0:
        beyond = values[0] / 2, 2 * values[-1], 4 * values[-1]
        values += [each for each in beyond if each % 1 == 0 or values[0] % 1]  # counts stay whole
    return list(dict.fromkeys([*values, *(setting[name] for setting in curves.family[1])]))


def _layout(curves: Curves) -> list[str]:
    """The other controls that say how a run is laid out on its nodes."""
    design = curves.controls.design
    per_node = {*design.resources} - {design.roles.get("nodes") or design.roles.get("processors")}
    return [name for name in curves.others if curves.controls.inputs_of(name)[0] in per_node]


def _rounded(values: pd.Series) -> np.ndarray:
    return np.array([float(f"{value:.5g}") if abs(value) < np.inf else None for value in values.tolist()])
