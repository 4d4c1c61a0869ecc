"""Slurm's own commands, run so that the user's variables cannot overrule their options."""

import os
import re
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from mlperf_predict.errors import UserError

_ATTEMPTS = 4
# SLURM_ variables are srun's options, or are left from an allocation in which the collector runs.
_OPTION_VARIABLE = re.compile(r"(SBATCH|SQUEUE|SCANCEL|SCONTROL|SINFO|SRUN|SLURM)_")
# These say where the cluster is, how its MPI starts, or who pays. None changes what a job gets.
_KEPT_VARIABLE = re.compile(
    r"SBATCH_(ACCOUNT|QOS|RESERVATION|WCKEY)|SLURM_(CONF|CONF_SERVER|CLUSTERS|JWT|MPI_TYPE|PMI\w+)"
)
_FINAL_STATES = re.compile(
    "BOOT_FAIL|CANCELLED|COMPLETED|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEMORY|PREEMPTED|REVOKED|TIMEOUT"
)
# Reasons for waiting that last until somebody changes the job. Limits for a user or a group pass.
_NEVER_STARTS = re.compile(
    r"Partition(Config|NodeLimit|TimeLimit)|BadConstraints|DependencyNeverSatisfied|Invalid(Account|QOS)"
    r"|(Account|QOS)NotAllowed|(QOS|Assoc)Max\w+Per(Job|Node)\w*|QOSMin\w+"
)


@dataclass(frozen=True)
class Status:
    """What `squeue` says of a job. Slurm forgets a job some minutes after its end."""

    state: str | None = None
    reason: str = ""

    @property
    def ended(self) -> bool:
        return self.state is None or bool(_FINAL_STATES.fullmatch(self.state))

    @property
    def waits(self) -> bool:
        return self.state == "PENDING"

    @property
    def held(self) -> bool:
        return not self.ended and bool(re.search("(?i)held|hold", f"{self.state} {self.reason}"))

    @property
    def never_starts(self) -> bool:
        return self.waits and bool(_NEVER_STARTS.fullmatch(self.reason))


def ignored_variables() -> list[str]:
    return [
        name for name in os.environ if _OPTION_VARIABLE.match(name) and not _KEPT_VARIABLE.fullmatch(name)
    ]


def slurm(*argv: str, script: str = "") -> subprocess.CompletedProcess[str]:
    if not shutil.which(argv[0]):
        raise UserError("Slurm's commands are not here. Run this on a login node, or use launcher=local.")
    ignored = ignored_variables()
    environment = {name: value for name, value in os.environ.items() if name not in ignored}
    return subprocess.run(
        argv, input=script, env=environment, capture_output=True, text=True, errors="replace", check=False
    )


def statuses(selection: Sequence[str], patience: float) -> dict[str, Status]:
    """By job id. Not from `sacct`, which needs an accounting database."""
    rows = _listing(patience, "squeue", "--states=all", *selection, "--format=%i|%T|%r")
    return {number: Status(state, reason) for number, state, reason, *_ in rows}


def nodes_by_cores(cluster: Sequence[str], partitions: str, patience: float) -> Counter[int]:
    """The nodes of each size in these partitions, or in the default one. Hardware threads do not count."""
    rows = _listing(patience, "sinfo", *cluster, "--exact", "--format=%P|%c|%X|%Y|%D")
    names = partitions.split(",")
    own = [row for row in rows if (row[0].rstrip("*") in names if partitions else row[0].endswith("*"))]
    nodes: Counter[int] = Counter()
    for _, cpus, sockets, cores, count in own or rows:
        nodes[min(int(cpus), int(sockets) * int(cores))] += int(count)
    return +nodes


def count_hosts(node_list: str) -> int:
    return len(set(slurm("scontrol", "show", "hostnames", node_list).stdout.split()))


def _listing(patience: float, command: str, *options: str) -> list[list[str]]:
    for attempt in range(_ATTEMPTS):
        time.sleep(attempt * patience)
        listing = slurm(command, "--all", "--noheader", *options)
        if listing.returncode == 0:
            return [line.strip().split("|") for line in listing.stdout.splitlines() if "|" in line]
    raise UserError(
        f"Slurm does not answer: {' '.join(listing.stderr.split())}. "
        f"Once `{command}` works, the same command picks the jobs up."
    )
