"""A program's signature: what its profiled runs say of its traffic at any size and rank count.

Counts follow short laws. Ratios have no trend to follow, so they are those of the nearest runs.
Runs with more ranks than cores teach everything but the waiting, since their counts are exact.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mlperf_predict.models.fit import Runs
from mlperf_predict.models.forecast import Forecast
from mlperf_predict.models.model import Model
from mlperf_predict.table.logarithm import log_scale
from mlperf_predict.table.measurements import Measurements
from mlperf_predict.table.roles import HARDWARE, USUAL_NAMES

TRAFFIC = "traffic"  # the name of its model among a run's parts
BYTES, MESSAGES, ROUNDS = "mpi_path_bytes", "mpi_path_messages", "mpi_path_rounds"

_RANKS, _COUNT, _NODE_BYTES = "mpi_ranks", "mpi_count", "mpi_node_bytes_"
# Where the ranks run does not change what they send.
_PLACEMENT = ("processors", "cores", "nodes", "ppn", *HARDWARE)
_NEIGHBOURHOOD = 0.25  # in ln units: a run that is further away by this much counts e times less
_SIDE = 1.645  # of a 90% interval, in standard deviations
_LEAST_WAITING = 0.002  # as a share of the computation
_UNKNOWN_WAITING = 0.05, 2.0  # a share, and the side of its interval in ln units
_LOCALITY_DRIFT = 0.15  # how far the locality may change, per ln unit beyond the runs


def fit_traffic(table: Measurements, roles: Mapping[str, str], proportional: Sequence[str]) -> Model | None:
    """One law for each count. None for a table without profiles of several ranks."""
    runs = _runs_that_send(table)
    if runs.empty:
        return None
    placement = [*(roles.get(role) for role in _PLACEMENT), *table.provenance.derived]
    inputs = [_RANKS, *(name for name in table.inputs if name not in placement)]
    counts = runs.melt(inputs, [BYTES, MESSAGES, ROUNDS], _COUNT, "mpi_value")
    own_roles = dict.fromkeys(USUAL_NAMES) | {"processors": _RANKS}
    model = Model(roles=own_roles, by=_COUNT, proportional=[name for name in proportional if name in inputs])
    return model.learn(Runs.of(counts[[*inputs, _COUNT]], counts["mpi_value"].clip(lower=1)))


@dataclass(frozen=True)
class Signature:
    """Its methods take the complete `points` and the `ranks` of each."""

    model: Model
    table: Measurements

    @cached_property
    def machine(self) -> dict[str, float]:
        """The speeds of the profiled machine when it was fullest, without their prefix `profiled_`."""
        timed = self.table.frame.filter(regex=f"^(profiled_|{_RANKS}$)").apply(pd.to_numeric, errors="coerce")
        timed = timed.dropna(thresh=2)
        fullest = timed[timed[_RANKS] == timed[_RANKS].max()].median().dropna()
        return {name.removeprefix("profiled_"): value for name, value in fullest.items()}

    def count(self, name: str, points: pd.DataFrame, ranks: np.ndarray) -> Forecast:
        """Along the critical path, if each rank had a link of its own."""
        asked = points.assign(**{_RANKS: np.maximum(ranks, 2), _COUNT: name})
        return self.model.forecast(asked[self.model.design.names], refuse=False) * (ranks > 1)

    def waiting(self, points: pd.DataFrame, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For other ranks' work, as a share of the computation; and the side of its interval."""
        runs = self._runs[self._runs.filter(["profiled_rank_mbit"]).notna().any(axis="columns")]
        if runs.empty:  # only runs with a core for each rank measure their link
            share, side = _UNKNOWN_WAITING
            return share * (ranks > 1), np.full(len(ranks), side)
        moving = (
            8e-6 * runs[BYTES] / runs["profiled_rank_mbit"]
            + 1e-6 * runs[ROUNDS] * runs["profiled_latency_us"]
        )
        shares = np.maximum((runs["comm_time"] - moving) / runs["comp_time"], runs["imbalance"])
        mean, spread, distance = self._near(runs, np.log(shares.clip(lower=_LEAST_WAITING)), points, ranks)
        return np.exp(mean) * (ranks > 1), np.hypot(_SIDE * spread, np.sqrt(distance))

    def typical_over_mean(self, points: pd.DataFrame, ranks: np.ndarray) -> np.ndarray:
        """The size of the message in which the average byte travels, over the mean size."""
        runs = self._runs
        ratios = runs["mpi_typical_bytes"].clip(lower=1) * runs[MESSAGES].clip(lower=1) / runs[BYTES]
        return np.exp(self._near(runs, np.log(ratios), points, ranks)[0])

    def one_way_share(self, points: pd.DataFrame, ranks: np.ndarray) -> np.ndarray:
        """The most bytes that a rank sends or receives, as a share of the critical path's."""
        return self._near(self._runs, self._runs[f"{_NODE_BYTES}1"] / self._runs[BYTES], points, ranks)[0]

    def node_load(
        self, points: pd.DataFrame, ranks: np.ndarray, per_node: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The bytes on the busiest node's link over those of the busiest rank; and the side of its interval.

        That is 1 in a ring, and `_all_pairs` if everyone talks to everyone. The locality is the exponent
        that places a program between the two.
        """
        runs = self._runs.assign(alone=self._runs[f"{_NODE_BYTES}1"].clip(lower=1))
        sizes = [name for name in runs if name.startswith(_NODE_BYTES) and name != f"{_NODE_BYTES}1"]
        runs = runs.melt(runs.columns.difference(sizes), sizes, "mpi_node", "mpi_value").dropna(
            subset="mpi_value"
        )
        node = runs["mpi_node"].astype(str).str.removeprefix(_NODE_BYTES).astype(float)
        runs, node = runs[runs[_RANKS] >= 2 * node], node[runs[_RANKS] >= 2 * node]
        most = np.log(np.maximum(_all_pairs(ranks, per_node), 1))
        if runs.empty:
            return np.exp(most / 2) * (per_node < ranks), most / 2
        loads = np.log((runs["mpi_value"] / runs["alone"]).clip(lower=0.01))
        apart = np.abs(np.log(per_node[:, None] / node.to_numpy()))
        localities = loads.clip(lower=0) / np.log(_all_pairs(runs[_RANKS], node))
        locality, spread, distance = self._near(runs, localities, points, ranks, apart)
        kept = self._near(runs, loads.clip(upper=0), points, ranks, apart)[0] * (per_node > 1)
        doubt = np.minimum(np.hypot(_SIDE * spread, _LOCALITY_DRIFT * distance), 0.5)
        return np.minimum(np.exp(kept + locality * most), per_node) * (per_node < ranks), doubt * most

    @cached_property
    def _runs(self) -> pd.DataFrame:
        return _runs_that_send(self.table)

    def _near(
        self,
        runs: pd.DataFrame,
        values: pd.Series,
        points: pd.DataFrame,
        ranks: np.ndarray,
        apart: Any = 0,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At each point, the mean and spread of the nearest runs' values, and the distance to the nearest."""
        design, points = self.model.design, points.assign(**{_RANKS: ranks})
        distance = np.zeros((len(points), len(runs))) + apart
        for known in (known for known in design.inputs if known.name not in (_COUNT, *design.proportional)):
            asked, measured = known.conform(points[known.name]), known.conform(runs[known.name])
            if known.is_number:
                ends = [known.low, known.high]
                distance += np.abs(log_scale(asked, ends)[:, None] - log_scale(measured, ends))
            else:
                distance += np.asarray(asked)[:, None] != np.asarray(measured)
        nearest = distance.min(axis=1)
        weights = np.exp((nearest[:, None] - distance) / _NEIGHBOURHOOD)
        weights /= weights.sum(axis=1, keepdims=True)
        mean = weights @ values.to_numpy()
        return mean, np.sqrt(np.maximum(weights @ values.to_numpy() ** 2 - mean**2, 0)), nearest


def _all_pairs(ranks: np.ndarray, per_node: np.ndarray) -> np.ndarray:
    return per_node * (ranks - per_node) / np.maximum(ranks - 1, 1)


def _runs_that_send(table: Measurements) -> pd.DataFrame:
    runs = pd.concat([each for each in (table.frame, table.oversubscribed) if len(each)], ignore_index=True)
    if not {_RANKS, BYTES, MESSAGES, ROUNDS, "mpi_typical_bytes", f"{_NODE_BYTES}1"} <= set(runs):
        return pd.DataFrame()
    results = runs.filter(regex="^(mpi_|profiled_|com[mp]_time$|imbalance$)").apply(
        pd.to_numeric, errors="coerce"
    )
    runs = runs[table.inputs].join(results.drop(columns=table.inputs, errors="ignore"))
    return runs[(runs[_RANKS] > 1) & (runs[BYTES] > 0)]
