"""Run one program, time it, and leave none of its processes behind."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any
from uuid import uuid4

from mlperf_predict.measure import watchdog
from mlperf_predict.measure.job import Job, Outcome

# A program may write its real output, gigabytes of it, to standard output. Times come last.
KEPT_BYTES = 8 * 2**20


def run_process(job: Job, *argv: str | Path, timeout: float = 300, folder: Path | None = None) -> Outcome:
    """Without a shell. The job gives its variables, and its directory unless there is a `folder`."""
    mark = f"MLPERF_PREDICT_RUN_{uuid4().hex}"
    variables, folder = {**os.environ, **job.environment, mark: "1"}, folder or job.directory
    _tell_watchdog(mark)
    started = time.perf_counter()
    try:
        process = Popen(
            argv, env=variables, cwd=folder, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, start_new_session=True
        )
    except (OSError, ValueError) as error:
        return Outcome(job, f"could not start {argv[0]}: {getattr(error, 'strerror', error)}")

    # A timer, because `wait(timeout)` polls, which would add up to 50 ms to the time.
    alarm = threading.Timer(min(timeout, threading.TIMEOUT_MAX), watchdog.end_run, (mark, process.pid))
    try:
        _tell_watchdog(mark, process.pid)
        tails = _Tail(process.stdout), _Tail(process.stderr)
        alarm.start()
        status = process.wait()
        wall_time = time.perf_counter() - started
    finally:
        alarm.cancel()
        watchdog.end_run(mark, process.pid)
        process.wait()
        _tell_watchdog()
    failure = f"killed by signal {-status} ({signal.strsignal(-status)})" if status < 0 else None
    failure = f"exit status {status}" if status > 0 else failure
    if timed_out := wall_time >= timeout:
        failure = f"timed out after {timeout:g} s"
    return Outcome(job, failure, tails[0].text(), tails[1].text(), min(wall_time, timeout), timed_out)


class _Tail(threading.Thread):
    """Drains a pipe, so that the program never waits on it, and keeps the end."""

    def __init__(self, pipe: Any) -> None:
        super().__init__(daemon=True)
        self.pipe, self.kept = pipe, bytearray()
        self.start()

    def run(self) -> None:
        with self.pipe:
            while chunk := os.read(self.pipe.fileno(), 2**16):
                self.kept += chunk
                del self.kept[:-KEPT_BYTES]

    def text(self) -> str:
        # A daemon that shed both its group and its environment could hold the pipe open for ever.
        self.join(watchdog.GRACE_SECONDS)
        return bytes(self.kept).decode(errors="replace")


@cache
def _watchdog(owner: int) -> Any:
    """One for each `owner` process. It closes its output once it is ready, before anything is timed."""
    argv = [sys.executable, "-P", watchdog.__file__]
    process: Any = Popen(argv, bufsize=0, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, start_new_session=True)
    with process.stdout:
        process.stdout.readline()
    return process


def _tell_watchdog(*running: object) -> None:
    with suppress(BrokenPipeError):
        _watchdog(os.getpid()).stdin.write(f"{' '.join(map(str, running))}\n".encode())
