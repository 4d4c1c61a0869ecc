"""The time that a program's signature and a cluster's give together.

As in Datta's model, a message costs a latency plus its bytes over the rate that its node's ranks share.
Every term is a forecast of the program, divided by a speed of the cluster. So faster is never slower.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.measure.cluster import Cluster
from mlperf_predict.models.forecast import Forecast
from mlperf_predict.models.model import Model
from mlperf_predict.runs.application import Application
from mlperf_predict.runs.parts import PARTS
from mlperf_predict.runs.traffic import BYTES, MESSAGES, ROUNDS, TRAFFIC, Signature

# The errors of the method, as sides of 90% intervals in ln units. bench/cluster.py measures what they hold.
_COMPUTATION_ERROR, _BANDWIDTH_ERROR, _LATENCY_ERROR = 0.15, 0.2, 0.7
_CLOCK_ERROR = 0.5  # cores of one clock differ in the work that they do per cycle
_LONG_MESSAGE = 2**16  # bytes from which MPI libraries ask the receiver before they send
_USUAL_TWO_WAY_SHARE = 0.8
_SHARED_MEMORY_MBIT, _SHARED_MEMORY_LATENCY_US = 20_000, 1.0  # at the least; a profile may have crossed nodes
_CORE = ("core_gflops", "clock_mhz", "core_memory_gbs")


@dataclass(frozen=True)
class Limits:
    """At each point."""

    limited_by: list[str]  # computation, waiting, bandwidth or latency: whichever takes the most time
    # The share of the time that is saved if `speed` or `link` is doubled, or `latency` is halved.
    gains: dict[str, np.ndarray]


@dataclass(frozen=True)
class OnCluster(Application):
    """An application whose forecasts are those on another cluster."""

    cluster: Cluster  # with the profiled machine's figures for those in `assumed`
    assumed: dict[str, float]
    signature: Signature

    def measured(self, points: Any) -> np.ndarray:
        return np.full(len(self.complete(points)), np.nan)

    def nodes(self, points: pd.DataFrame) -> np.ndarray:
        ranks = np.asarray(self.design.ranks(points), dtype=float)
        return np.ceil(ranks / self._ranks_per_node(points, ranks))

    def limits(self, points: Any) -> Limits:
        seconds = {name: term.predicted for name, term in self._terms(points).items()}
        causes = pd.DataFrame({name: seconds[name] for name in ("computation", "waiting")}).assign(
            bandwidth=seconds["link"] + seconds["local bandwidth"],
            latency=seconds["latency"] + seconds["local latency"],
        )
        halved = {"speed": seconds["computation"] + seconds["waiting"]} | {
            name: seconds[name] for name in ("link", "latency")
        }
        gains = {name: part / 2 / sum(seconds.values()) for name, part in halved.items()}
        return Limits(causes.idxmax(axis="columns").tolist(), gains)

    def _job(self, points: Any, steps: Any) -> Forecast:
        """The model of the whole job is of the profiled machine, so only its start-up carries over."""
        return self.with_start_up(self.forecast(points) * steps, points)

    def _forecasts(self, models: Mapping[str, Model], points: Any) -> dict[str, Forecast]:
        others = super()._forecasts({name: models[name] for name in models if name not in PARTS}, points)
        if models.keys().isdisjoint(PARTS):
            return others
        computation, *communication = self._terms(points).values()
        return dict(zip(PARTS, (computation, reduce(add, communication)), strict=True)) | others

    def _terms(self, points: Any) -> dict[str, Forecast]:
        points = self.complete(points)
        (profiled,) = super()._forecasts({PARTS[0]: self.models[PARTS[0]]}, points).values()
        ranks = np.asarray(self.design.ranks(points), dtype=float)
        speed, doubt = self._core_speed()
        computation = (profiled * (1 / speed)).widened(np.hypot(doubt, _COMPUTATION_ERROR))
        share, side = self.signature.waiting(points, ranks)
        waiting = (computation * share).widened(side)
        return {"computation": computation, "waiting": waiting} | self._transfers(points, ranks)

    def _core_speed(self) -> tuple[float, float]:
        """Over the profiled core's, and the side of its interval."""
        if self.cluster.speed:
            return self.cluster.speed, 0.0
        figures, machine = self.cluster.figures, self.signature.machine
        ratios = {key: figures[key] / machine[key] for key in _CORE if key in figures}
        arithmetic = ratios.get("core_gflops", ratios.get("clock_mhz", 1))
        memory = ratios.get("core_memory_gbs", 1)
        # Either may bind the code, so the interval spans most of the way between them.
        side = 0.45 * abs(np.log(arithmetic / memory))
        by_clock = "clock_mhz" in ratios and "core_gflops" not in ratios
        return np.sqrt(arithmetic * memory), side + by_clock * _CLOCK_ERROR

    def _transfers(self, points: pd.DataFrame, ranks: np.ndarray) -> dict[str, Forecast]:
        signature, figures = self.signature, self.cluster.figures
        per_node = self._ranks_per_node(points, ranks)
        sent, messages, rounds = (signature.count(name, points, ranks) for name in (BYTES, MESSAGES, ROUNDS))
        load, load_side = signature.node_load(points, ranks, per_node)

        mean_size = sent.predicted / np.maximum(messages.predicted, 1)
        size = np.maximum(signature.typical_over_mean(points, ranks) * mean_size, 1)
        long_share = size**3 / (size**3 + _LONG_MESSAGE**3)  # of the bytes
        # All but the start of a long message waits for the receiver's answer, which may queue behind a
        # message that goes the other way. Messages that take turns anyway lose nothing by that.
        delay = 1 / min(figures.get("two_way_share", _USUAL_TWO_WAY_SHARE), 1) - 1
        queued = 1 + delay * long_share * size / (size + _LONG_MESSAGE)
        queued = np.maximum(queued * signature.one_way_share(points, ranks), 1)
        per_byte = 8e-6 * load * queued / (figures["link_mbit"] * figures.get("payload_share", 1))
        link_side = np.sqrt(_BANDWIDTH_ERROR**2 + load_side**2 + np.log(queued) ** 2)

        # Only the last steps of a tree cross nodes, while every round between neighbours does.
        steps = np.log(np.ceil(ranks / per_node)) / np.log(np.maximum(ranks, 2))
        crossing = (per_node < ranks) * (1 + steps) / 2
        counted = np.maximum(rounds.predicted, 1)
        answers = np.minimum(long_share * sent.predicted / size / counted, 1)
        further = np.maximum(messages.predicted / counted - 1, 0)
        per_round = (1 + answers) * (self.cluster.latency or 0) + further * figures.get("message_us", 0)
        local = sent * (8e-6 * (1 - load / per_node) / figures["local_mbit"])
        return {
            "link": (sent * per_byte).widened(link_side),
            "latency": (rounds * (1e-6 * crossing * per_round)).widened(_LATENCY_ERROR),
            "local bandwidth": local.widened(_LATENCY_ERROR),
            "local latency": rounds * (1e-6 * (1 - crossing) * figures["local_latency_us"]),
        }

    def _ranks_per_node(self, points: pd.DataFrame, ranks: np.ndarray) -> np.ndarray:
        """As many as fit, or fewer if the points spread them over more nodes."""
        threads, nodes = np.asarray(self.design.cores(points)) / ranks, self.design.nodes(points)
        spread = ranks if nodes is None else np.ceil(ranks / nodes)
        if nodes is not None and "cores_per_node" in self.assumed:
            return spread
        return np.clip(self.cluster.figures["cores_per_node"] // threads, 1, spread)


def on_cluster(application: Application, cluster: Cluster) -> Application:
    """The application as it would run there; itself if no cluster is named."""
    if not cluster:
        return application
    cluster, whole, run = cluster.read(), application.whole(), application.run
    design, models = whole.design, run.parts | whole.models
    if (link := design.roles.get("link")) in design.varying:
        raise UserError(
            f"{run.name} learnt from several links, so ask it with at.{link}=VALUE. "
            f"For cluster=, train on one of them with data.where.{link}=VALUE."
        )
    if not models.keys() >= {TRAFFIC, *PARTS} or design.ranks(design.examples) is None:
        raise UserError(
            f"cluster= needs the program's traffic, and {run.name} has none. Add `profile: mpi` to the "
            "study, collect it on several counts of `processors`, and train on the time in that table."
        )
    signature = Signature(models[TRAFFIC], run.measurements)
    machine, given = signature.machine, cluster.figures
    if not cluster.speed and not machine.keys() >= given.keys() & set(_CORE):
        raise UserError("The table does not say how fast the profiled cores were. Give cluster.speed.")
    rate, latency = machine.get("rank_mbit", _SHARED_MEMORY_MBIT), machine.get("latency_us", np.inf)
    local: dict[str, Any] = {
        "local_mbit": max(rate, _SHARED_MEMORY_MBIT),
        "local_latency_us": min(latency, _SHARED_MEMORY_LATENCY_US),
    }
    ranks, cores = _fullest_node(whole)
    profiled = {"cores_per_node": cores, "link_mbit": rate * ranks}
    if cluster.latency is None:
        profiled["latency_us"] = machine.get("latency_us", _SHARED_MEMORY_LATENCY_US)
    assumed: dict[str, Any] = {key: value for key, value in profiled.items() if key not in given}
    cluster = replace(cluster, **local | assumed | given)
    return OnCluster(whole.runs, design, {part: models[part] for part in PARTS}, cluster, assumed, signature)


def _fullest_node(application: Application) -> tuple[int, int]:
    """The most ranks and the most cores that a timed run had on one node."""
    runs, design = application.run.measurements.frame, application.design
    nodes = runs["nodes_used"].to_numpy() if "nodes_used" in runs else design.nodes(runs)
    counts = np.array([design.ranks(runs), design.cores(runs)]) / (1 if nodes is None else nodes)
    ranks, cores = np.ceil(np.nanmax(counts, axis=1))
    return int(ranks), int(cores)
