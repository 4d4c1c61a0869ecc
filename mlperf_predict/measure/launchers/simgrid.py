"""Replay a program's operation counts and messages on a cluster that SimGrid simulates.

With MLPERF_PREDICT_TRACE=RANKS, the program only prints {"trace": [the actions of each rank]}.
"""

import math
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mlperf_predict.errors import UserError
from mlperf_predict.measure.cluster import Cluster
from mlperf_predict.measure.execution import execute
from mlperf_predict.measure.job import Job, Outcome
from mlperf_predict.measure.launchers.launcher import Launcher, check_placement, link_mbit
from mlperf_predict.measure.process import run_process
from mlperf_predict.measure.timing import is_number, json_records

DATA_SHEET = ["data-sheet"]  # the command of a probe that is answered from the cluster's description

_MPI_BYTE = 6  # SimGrid's code for the data type
_OPTIONS = [
    # Latency plus size over bandwidth. SMPI's own model has factors fitted to one Gigabit cluster.
    "--cfg=network/model:CM02",
    "--cfg=network/crosstraffic:0",
    "--cfg=network/TCP-gamma:0",
    "--cfg=smpi/send-is-detached-thresh:0",  # a send returns once its message has arrived
    "--log=smpi_replay.thres:verbose",
    "--log=root.fmt:%.9r|%m%n",  # SimGrid's own reports stop at microseconds
]
# SimGrid's parser wants the declaration, the doctype and the root on lines of their own. It fetches nothing.
_PLATFORM = """<?xml version="1.0"?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<platform version="4.1">
  <cluster id="cluster" prefix="host" suffix="" radical="0-{last}" speed="{speed}f"
           bw="{bytes_per_second}Bps" lat="{latency}s" sharing_policy="SPLITDUPLEX"/>
</platform>
"""
_FINISHED_ACTION = re.compile(r"^([\d.]+)\|(\d+) (compute|send|recv) ", re.MULTILINE)


@dataclass(kw_only=True)
class SimGrid(Launcher):
    kind = "simulated"
    decisive = ("cluster", "link_mbit")

    cluster: str
    link_mbit: int | float

    def check(self, job: Job) -> None:
        if job.profile:
            raise UserError("launcher=simgrid runs no MPI, so there is nothing to profile. Drop `profile`.")
        check_placement(job, job.ranks or 1, "launcher=simgrid gives each rank a host; drop the axis.")

    def run(self, jobs: Iterable[Job]) -> Iterator[Outcome]:
        if not shutil.which("smpirun"):
            raise UserError("launcher=simgrid needs SimGrid's smpirun. On Debian: apt install libsimgrid-dev")
        for job in jobs:
            cluster = Cluster(str(job.point.get("cluster", self.cluster))).read(job.directory)
            if not cluster.clock_mhz:
                raise UserError(f"{cluster.file} gives no clock_mhz. Add it, as in `clock_mhz: 2400`.")
            rate = link_mbit(job, cluster.link_mbit or self.link_mbit)
            if list(job.argv) == DATA_SHEET:
                yield Outcome(job, columns={"cpu_speed": cluster.clock_mhz, "bandwidth": rate})
            else:
                yield _simulate(job, cluster, rate)


def platform(cluster: Cluster, hosts: int, rate: float) -> str:
    """The cluster in SimGrid's own format, with links of `rate` Mbit/s."""
    by_clock = 1e6 * (cluster.clock_mhz or 0) * (cluster.operations_per_cycle or 1)
    return _PLATFORM.format(
        last=hosts - 1,
        speed=1e9 * cluster.core_gflops if cluster.core_gflops else by_clock,
        bytes_per_second=rate * 1e6 / 8 * (cluster.payload_share or 1),
        latency=(cluster.latency or 0) * 1e-6 / 2,  # a message crosses two links
    )


def _simulate(job: Job, cluster: Cluster, rate: float) -> Outcome:
    ranks = job.ranks or 1
    tracing = replace(job, environment={**job.environment, "MLPERF_PREDICT_TRACE": str(ranks)}, warmup=0)
    traced = execute(tracing, lambda _, argv: list(argv))
    if traced.failure:
        return replace(traced, job=job, timed_out=False)  # our clock says nothing of the simulated one
    trace = next((record["trace"] for record in json_records(traced.stdout) if "trace" in record), None)
    if not (isinstance(trace, list) and len(trace) == ranks and all(isinstance(own, list) for own in trace)):
        raise UserError(
            f"launcher=simgrid replays a trace, and with MLPERF_PREDICT_TRACE={ranks} the program printed "
            f'none for {ranks} ranks. Make it print {{"trace": [...]}} as monte_carlo.py does.'
        )
    with TemporaryDirectory() as folder:
        Path(folder, "platform.xml").write_text(platform(cluster, ranks, rate))
        Path(folder, "hosts").write_text("".join(f"host{rank}\n" for rank in range(ranks)))
        Path(folder, "index").write_text("".join(f"rank{rank}\n" for rank in range(ranks)))
        for rank, actions in enumerate(trace):  # in SimGrid's time-independent format
            lines = ["init", *(_replay_line(action, ranks) for action in actions), "finalize"]
            Path(folder, f"rank{rank}").write_text("".join(f"{rank} {line}\n" for line in lines))
        command = f"smpirun -np {ranks} -platform platform.xml -hostfile hosts -replay index".split()
        replay = run_process(job, *command, *_OPTIONS, timeout=job.timeout or math.inf, folder=Path(folder))
    finished = _FINISHED_ACTION.findall(replay.stderr)
    # SimGrid reports a deadlock with exit status 0.
    if replay.failure or len(finished) != sum(map(len, trace)):
        failure = replay.failure or "the trace did not run to its end: a send or a receive lacks its match"
        return Outcome(job, failure, stderr=replay.stderr)
    return Outcome(job, wall_time=traced.wall_time + replay.wall_time, columns=_times(finished, ranks))


def _replay_line(action: Any, ranks: int) -> str:
    match action:
        case ["compute", operations] if is_number(operations) and operations >= 0:
            return f"compute {operations}"
        case ["send" | "recv" as call, int(peer), int(size)] if 0 <= peer < ranks and 0 <= size < 2**31:
            return f"{call} {peer:d} 0 {size:d} {_MPI_BYTE}"
    raise UserError(
        f"The program's trace holds {action!r}. An action is [compute, operations] or [send or recv, "
        f"a rank below {ranks}, bytes below 2 GiB]."
    )


def _times(finished: list[tuple[str, str, str]], ranks: int) -> dict[str, float]:
    """Computation is the slowest rank's, so that waiting for it is not communication."""
    clocks, computing = [0.0] * ranks, [0.0] * ranks
    for moment, rank_text, action in finished:
        rank = int(rank_text)
        if action == "compute":
            computing[rank] += float(moment) - clocks[rank]
        clocks[rank] = float(moment)
    return {"comp_time": round(max(computing), 9), "comm_time": abs(round(max(clocks) - max(computing), 9))}
