"""What `probe` does: describe a cluster, by measuring it or from the output of OSU or IMB."""

from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from mlperf_predict.atomic import write_atomically
from mlperf_predict.errors import UserError
from mlperf_predict.io.read_settings import ReadSettings
from mlperf_predict.io.reading import load_measurements
from mlperf_predict.measure.cluster import Cluster
from mlperf_predict.measure.job import Job
from mlperf_predict.measure.launchers.launcher import Launcher, make_launcher
from mlperf_predict.measure.profiler.library import build, matching_compiler
from mlperf_predict.measure.schema import Positive, checked
from mlperf_predict.measure.timing import json_records
from mlperf_predict.messages import say
from mlperf_predict.table.measurements import TIME

_TESTS = 100  # of the shortest length that would fit into the whole probe; most run for longer
_PING_PONGS = ("latency", "pingpong")
_STREAMS = ("bw", "bibw", "pingping", "uniband", "biband")
_SHORT, _LONG = 64, 2**16  # bytes of a message whose time is all latency, and of one that shows the rate


@dataclass(kw_only=True)
class ProbeSettings:
    """conf/probe.yaml explains them."""

    launcher: dict[str, Any] = field(default_factory=dict)
    out: str | None = None
    nodes: int | None = None
    cores_per_node: int | None = None
    seconds: float
    data: ReadSettings


def probe(settings: ProbeSettings) -> str:
    """Write the description, and return its text."""
    if not settings.out:
        raise UserError("Name the file to write: add out=cluster.yaml.")
    out = Path(settings.out).expanduser().absolute()
    if out.exists():
        raise UserError(f"{out} exists already. Remove it, or name another file with out=.")
    for key in ("nodes", "cores_per_node", "seconds"):
        checked(Positive | None, getattr(settings, key), key)
    if settings.data.path:
        figures, origin = _from_benchmarks(settings.data), "Read from a benchmark's output."
    else:
        figures, origin = _measure(settings, out.parent)
    rounded: dict[str, Any] = {key: float(f"{value:.3g}") for key, value in figures.items() if value}
    rounded["cores_per_node"] = settings.cores_per_node or int(figures.get("cores_per_node", 0)) or None
    text = Cluster(**rounded).as_yaml(origin)
    write_atomically(out, text)
    return text


def _measure(settings: ProbeSettings, home: Path) -> tuple[dict[str, float], str]:
    launcher = make_launcher(**settings.launcher)
    nodes = settings.nodes or (1 if launcher.name == "local" and "hostfile" not in launcher.conditions else 2)
    if launcher.kind == "simulated":
        raise UserError("A simulated cluster has a description already: launcher.cluster. Use that file.")
    home.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(None, ".probe-", home, True) as name:  # by the user's files, which the nodes see
        folder, builder = Path(name), Job("build")
        launcher.workspace = folder / "jobs"
        build(builder, matching_compiler(None, builder)[0], "probe.c", folder / "probe")
        # Emulated nodes share this machine's cores.
        cores = settings.cores_per_node or (1 if launcher.kind == "emulated" else None)
        cores = cores or int(_run(launcher, folder, 1, 1, 0)["cores_per_node"])
        layout = f"{nodes} node{'s' * (nodes > 1)} with {cores} rank{'s' * (cores > 1)} per node"
        say(f"Measuring {layout}.")
        figures = _run(launcher, folder, nodes, cores, settings.seconds / _TESTS)
    if nodes == 1:
        say("One node has no link to measure. For that, use launcher=slurm or launcher.hostfile.")
    return figures | {"cores_per_node": cores}, f"Probed on {layout} ({launcher.kind})."


def _run(launcher: Launcher, folder: Path, nodes: int, cores: int, seconds: float) -> dict[str, float]:
    """The median of each figure over the program's trials."""
    argv = [str(folder / "probe"), str(cores), str(seconds)]
    point = {"nodes": nodes, "ppn": cores}
    job = Job(f"probe-{nodes}-{cores}", argv, point, nodes * cores, timeout=300 + 10 * _TESTS * seconds)
    launcher.check(job)
    (outcome,) = launcher.run([job])
    trials = pd.DataFrame(json_records(outcome.stdout))
    if outcome.failure or trials.empty:
        raise UserError(
            f"The probe failed ({outcome.complaint}). Check that every node sees {folder.parent}."
        )
    # Whether two long messages queue is a race, which some trials win. At worst they take turns.
    worst = trials["two_way_share"].min()
    return trials.median().to_dict() | {"two_way_share": worst and min(max(worst, 0.5), 1)}


def _from_benchmarks(data: ReadSettings) -> dict[str, float]:
    runs = load_measurements(data).frame.reindex(columns=["benchmark", "processors", "message_bytes", TIME])
    name = runs["benchmark"].astype(str).str.casefold()
    pairs = runs[name.isin([*_PING_PONGS, *_STREAMS]) & ~(runs["processors"] > 2)]
    times = pairs.groupby([name, "message_bytes"])[TIME].median().reset_index()
    short = times[times["benchmark"].isin(_PING_PONGS) & (times["message_bytes"] <= _SHORT)]
    long = times[times["message_bytes"] >= _LONG]
    if short.empty and long.empty:
        raise UserError(
            "These files have no message times of two ranks. Give the output of osu_latency, osu_bw or "
            "IMB's PingPong, run with one rank on each of two nodes."
        )
    figures = {
        "link_mbit": (8e-6 * long["message_bytes"] / long[TIME]).max(),
        "latency_us": 1e6 * short[TIME].median(),
    }
    return {key: value for key, value in figures.items() if pd.notna(value)}
