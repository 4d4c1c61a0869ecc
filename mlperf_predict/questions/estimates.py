"""The figures that every question gives of a point: its target, its speed-up, and what a run there costs.

A band is a table with a row per point, and the columns `measured` (the median of the runs, or NaN),
`predicted`, `low` and `high`. Times, speed-ups and costs are all bands.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import permutations
from typing import Any, Self

import numpy as np
import pandas as pd

from mlperf_predict.design.design import Design
from mlperf_predict.design.scaling import ScalingMode
from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.messages import format_cell
from mlperf_predict.models.forecast import Forecast
from mlperf_predict.runs.application import Application
from mlperf_predict.runs.on_cluster import OnCluster

_DRAWS = 500  # for the interval of a speed-up


def band(forecast: Forecast, measured: Any, level: float) -> pd.DataFrame:
    low, high = forecast.interval(level)
    return pd.DataFrame({"measured": measured, "predicted": forecast.predicted, "low": low, "high": high})


def typical(target: pd.DataFrame) -> np.ndarray:
    """A reviewer will work the figures out again from the measurements, so those come first."""
    return target["measured"].fillna(target["predicted"]).to_numpy()


def speed_up(
    scaling: ScalingMode, forecast: Forecast, target: pd.DataFrame, base: np.ndarray, ratio: Any, level: float
) -> pd.DataFrame:
    """Of each point against the one at position `base`, of whose workers it has `ratio` times as many."""
    gains = target.apply(scaling.speed_up, args=(typical(target)[base], ratio))
    # A measured base is a known number, so the target's quantiles give exact ones of the speed-up.
    gains[["low", "high"]] = np.sort(gains[["low", "high"]])
    for predicted_base in np.intersect1d(base, np.flatnonzero(target["measured"].isna())):
        draws = forecast[line := np.flatnonzero(base == predicted_base)].draws(_DRAWS)
        drawn = scaling.speed_up(draws, draws[:, line == predicted_base], ratio[line])
        gains.iloc[line, 2:] = np.quantile(drawn, [(1 - level) / 2, (1 + level) / 2], axis=0).T
    return gains


def nodes_of(application: Application, points: pd.DataFrame) -> np.ndarray | None:
    return (application if isinstance(application, OnCluster) else application.design).nodes(points)


@dataclass(frozen=True)
class Price:
    """Of an hour of what is charged for."""

    inputs: list[str]  # those that tell machines apart; none if one price holds for all
    amounts: dict[str, float]  # by the values of `inputs`, joined by dots

    @classmethod
    def read(cls, written: Any, design: Design) -> Self | None:
        """A number, or numbers under the values of one or two inputs."""
        if written is None or not (amounts := dict(_amounts(written))):
            return None
        names = sorted(design.names, key=lambda name: design[name].is_number)
        labels: set[str] = set()
        for inputs in (list(each) for count in range(3) for each in permutations(names, count)):
            machines = set(_joined(design.measured[inputs].drop_duplicates()))
            if machines >= amounts.keys():
                return cls(inputs, amounts)
            if inputs and not any(design[name].is_number for name in inputs):
                labels |= machines
        key = min(amounts.keys() - labels or amounts)
        hint = did_you_mean(key, sorted(labels)) if labels else "Give one price, as in price=0.5."
        raise UserError(f"price must name measured values of one input, and price.{key} does not. {hint}")

    def machines(self, points: pd.DataFrame) -> list[str]:
        return _joined(points[self.inputs])

    def at(self, points: pd.DataFrame) -> np.ndarray:
        """NaN for a machine that has none."""
        return np.array([self.amounts.get(machine, np.nan) for machine in self.machines(points)])


@dataclass(frozen=True)
class Rates:
    """What one second of each point's run comes to."""

    per_second: pd.DataFrame  # those of core_hours, gpu_hours, node_hours and cost that are known
    hours: str | None  # those that a centre charges for; None if the table counts nothing
    charged: str | None  # `cost` if there is a price, or else `hours`


def rates(application: Application, points: pd.DataFrame, price: Price | None) -> Rates:
    design = application.design
    counts = {"core": design.cores(points), "gpu": design.gpus(points), "node": nodes_of(application, points)}
    known = {f"{unit}_hours": count / 3600 for unit, count in counts.items() if count is not None}
    # A run without GPUs is not free, so GPU-hours are charged only if every run has some.
    hours = next((name for name in reversed(known) if known[name].all()), None)
    if price is None:
        return Rates(pd.DataFrame(known, range(len(points))), hours, hours)
    if hours is None:
        raise UserError(
            "price is per node-hour or core-hour, but no input counts nodes or cores. "
            "Name the one that does, as in roles.nodes=NAME."
        )
    return Rates(pd.DataFrame(known | {"cost": known[hours] * price.at(points)}), hours, "cost")


def _amounts(written: Any, *path: str) -> Iterator[tuple[str, float]]:
    if isinstance(written, Mapping):
        for name, item in written.items():
            yield from _amounts(item, *path, str(name))
    elif isinstance(written, bool) or not isinstance(written, int | float) or not 0 < written < math.inf:
        key = ".".join(["price", *path])
        raise UserError(f"{key} is {written!r}. Give a positive number without a currency, as in {key}=0.5.")
    else:
        yield ".".join(path).casefold(), float(written)


def _joined(machines: pd.DataFrame) -> list[str]:
    return [".".join(map(format_cell, row)).casefold() for row in machines.to_numpy(dtype=object)]
