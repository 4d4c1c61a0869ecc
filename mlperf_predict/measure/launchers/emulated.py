"""Run real MPI over TCP on rate-limited links, all on this machine.

Each run gets user, network, mount and process namespaces of its own, and its links are made inside them.
So it needs no root, cannot see the host's interfaces, and the kernel removes it all when the run ends.
"""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from mlperf_predict.errors import UserError
from mlperf_predict.measure.job import Job, Outcome, spread
from mlperf_predict.measure.launchers.launcher import check_placement, link_mbit
from mlperf_predict.measure.launchers.local import ThroughMpiexec, is_open_mpi
from mlperf_predict.measure.process import run_process

_UNSHARE = ["unshare", "--map-root-user", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
_MOST_NODES = 250  # they share one /24
_TWO_FRAMES = 3100  # bytes
_MPICH_OVER_TCP = {
    "MPIR_CVAR_NOLOCAL": "1",  # no shared memory
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    "FI_PROVIDER": "tcp",
    # A waiting rank naps, and leaves the core to one that has something to send.
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "1",
}
_OPEN_MPI_OVER_TCP = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "tcp,self",
    "OMPI_MCA_osc": "^sm,ucx",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    # Everyone is root in here, so two users' session folders in /tmp would collide.
    "OMPI_MCA_orte_tmpdir_base": "/dev/shm",
}
# A rank reaches Open MPI's mpiexec by TCP, so that must listen on the switch.
_OPEN_MPI_ON_NODES = {
    "OMPI_MCA_btl_tcp_if_include": "eth0",
    "PMIX_MCA_ptl_tcp_if_include": "switch",
    "PMIX_MCA_ptl_tcp_remote_connections": "1",
}
# Pacing and slow starts would make a message's time depend on the messages before it.
_STEADY_TCP = (
    "ip link set lo up; echo reno >/proc/sys/net/ipv4/tcp_congestion_control; "
    "echo 0 >/proc/sys/net/ipv4/tcp_slow_start_after_idle"
)


@dataclass(kw_only=True)
class Emulated(ThroughMpiexec):
    kind = "emulated"
    decisive = ("link_mbit",)

    link_mbit: int | float

    def run(self, jobs: Iterable[Job]) -> Iterator[Outcome]:
        jobs = list(jobs)
        if jobs and (trial := run_process(jobs[0], *self._network(jobs[0]), "true")).failure:
            raise UserError(
                f"Cannot make a private network ({trial.complaint}). launcher=emulated needs Linux with "
                "util-linux, iproute2, hostname, user namespaces (sysctl user.max_user_namespaces, and on "
                "Ubuntu kernel.apparmor_restrict_unprivileged_userns=0; in a container, --privileged) and "
                "the kernel modules sch_tbf, veth and bridge. Provide those, or use launcher=local."
            )
        yield from super().run(jobs)

    def check(self, job: Job) -> None:
        link_mbit(job, self.link_mbit)
        if (nodes := job.placement("nodes") or 1) > min(job.ranks or nodes, _MOST_NODES):
            raise UserError(f"nodes must be at most `processors`, and {_MOST_NODES}. Constrain the study.")
        check_placement(job, nodes, "Give the axes `nodes` and `ppn`, and derive `processors: nodes * ppn`.")

    def command(self, job: Job, argv: Sequence[str]) -> list[str]:
        return super().command(job, argv) if job.ranks else [*self._network(job), *argv]

    def started(self, mpiexec: str, job: Job, argv: Sequence[str]) -> list[str]:
        nodes = job.placement("nodes")
        if is_open_mpi(mpiexec):
            variables = _OPEN_MPI_OVER_TCP | (_OPEN_MPI_ON_NODES if nodes else {})
            options = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
        else:
            variables, options = {}, ["-launcher", "fork", "-hosts", "127.0.0.1"]
        command = ["env", *map("=".join, variables.items()), *self._network(job), mpiexec, *options]
        for node, ranks in enumerate(spread(job.ranks or 1, nodes or 1)):
            command += ["-n", str(ranks), *(["nsenter", *_namespaces(node)] if nodes else []), *argv, ":"]
        return command[:-1]

    def _network(self, job: Job) -> list[str]:
        """The words that put the rest of a command line into its private network."""
        rate, nodes = link_mbit(job, self.link_mbit), job.placement("nodes")
        steps = [
            'path=$PATH; PATH="$PATH:/usr/sbin:/sbin"',
            "mount -t tmpfs tmpfs /dev/shm",  # private, so that nothing kept there outlives the run
            _STEADY_TCP,
            *(_switched(nodes, rate) if nodes else _shared(rate)),
            'PATH=$path; "$@"',
        ]
        # Here and not with the starter, since a script without `processors` may call mpiexec itself.
        variables = [f"{name}={job.environment.get(name, value)}" for name, value in _MPICH_OVER_TCP.items()]
        return ["env", *variables, *_UNSHARE, "sh", "-ec", "; ".join(steps), "sh"]


def _shared(rate: float) -> list[str]:
    """One wire that carries every message in turn, as an Ethernet hub does."""
    return ["ip link set lo mtu 1500", _limit("lo", rate)]


def _switched(nodes: int, rate: float) -> list[str]:
    """Each node has its own host name, and a full-duplex link to a bridge."""
    steps = ["ip link add name switch up type bridge", "ip address add 10.0.0.254/24 dev switch"]
    for node in range(nodes):
        inside = [
            f"hostname node{node}",
            _STEADY_TCP,
            f"ip link add name eth0 up type veth peer name port{node} netns 1",
            f"ip address add 10.0.0.{node + 1}/24 dev eth0",
            _limit("eth0", rate),
        ]
        steps += [
            f"touch /dev/shm/net{node} /dev/shm/uts{node}",
            shlex.join(["unshare", *_namespaces(node), "sh", "-ec", "; ".join(inside)]),
            f"ip link set port{node} master switch up",
            # Slack here spares a second timer for each packet. It still holds many senders to the rate.
            _limit(f"port{node}", rate, least_bucket=2**16),
        ]
    return steps


def _namespaces(node: int) -> list[str]:
    return [f"--net=/dev/shm/net{node}", f"--uts=/dev/shm/uts{node}"]


def _limit(device: str, rate: float, least_bucket: int = _TWO_FRAMES) -> str:
    # What fits in the bucket passes at once, so it is as small as the kernel's timers can keep filled.
    bucket = max(least_bucket, round(rate * 1e6 / 8 * 100e-6))
    return f"tc qdisc add dev {device} root tbf rate {rate * 1e6:.0f}bit burst {bucket} limit 64mb"
