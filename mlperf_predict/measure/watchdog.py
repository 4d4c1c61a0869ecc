"""End every process of a run, even when the collector itself is killed.

Run as a script, this file waits on a pipe from the collector. The pipe closes however the collector dies,
`kill -9` included, and the run in progress is then ended, so that it cannot slow the runs that follow.
"""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

GRACE_SECONDS = 2.0  # between asking and killing: mpiexec needs it to end its ranks on other hosts


def end_run(mark: str, group: int | None = None) -> None:
    """End a run's process group, and whatever left the group but inherited the variable `mark`.

    Ranks do leave it: MPICH gives each a session of its own, and Open MPI a group.
    """
    deadline = time.monotonic() + GRACE_SECONDS
    try:
        if group:
            with suppress(psutil.Error):  # the leader has ended, as it does when all goes well
                leader = psutil.Process(group)
                _signal(mark, group, signal.SIGTERM)
                while leader.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                    time.sleep(0.02)
    finally:
        _signal(mark, group, signal.SIGKILL)


def _signal(mark: str, group: int | None, number: signal.Signals) -> None:
    if group:
        with suppress(OSError):
            os.killpg(group, number)
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if _has_variable(pid, mark):
                os.kill(pid, number)


def _has_variable(pid: int, name: str) -> bool:
    if sys.platform == "linux":  # psutil is much slower, and a login node has thousands of processes
        return name.encode() in Path(f"/proc/{pid}/environ").read_bytes()
    return name in psutil.Process(pid).environ()


if __name__ == "__main__":
    print("ready", flush=True)
    # Each line names the run in progress: nothing, or its mark, or its mark and its group.
    if running := ["", *sys.stdin][-1].split():
        end_run(running[0], *map(int, running[1:]))
