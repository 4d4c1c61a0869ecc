"""End every process of a run, even when the collector itself is killed.

Run as a script, this file waits on a pipe from the collector. The pipe closes however the collector dies,
`kill -9` included, and the run in progress is then ended, so that it cannot slow the runs that follow.
"""

import os
import signal
import sys
import time
from contextlib import suppress

import psutil

GRACE_SECONDS = 2.0  # between asking and killing: mpiexec needs it to end its ranks on other hosts


def signal_run(mark: str, group: int | None, number: signal.Signals) -> None:
    """Signal a run's process group, and whatever left the group but inherited the variable `mark`.

    Ranks do leave it: MPICH gives each a session of its own, and Open MPI a group.
    """
    if group is not None:
        with suppress(OSError):
            os.killpg(group, number)
    for process in psutil.process_iter(["environ"], ad_value={}):
        if mark in process.info["environ"]:
            with suppress(psutil.Error):
                process.send_signal(number)


def _watch() -> None:
    """Each line of input names the run in progress: nothing, or its mark, or its mark and its group."""
    print("ready", flush=True)
    running: list[str] = []
    for line in sys.stdin:
        running = line.split()
    if running:
        mark, group = running[0], int(running[1]) if running[1:] else None
        signal_run(mark, group, signal.SIGTERM)
        time.sleep(GRACE_SECONDS)
        signal_run(mark, group, signal.SIGKILL)


if __name__ == "__main__":
    _watch()
