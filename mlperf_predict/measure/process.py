"""Run one program, time it, and leave none of its processes behind."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO
from uuid import uuid4

from mlperf_predict.measure import watchdog

# A program may write its real output, gigabytes of it, to standard output. Times come last.
KEPT_BYTES = 8 * 2**20


@dataclass(frozen=True)
class Finished:
    stdout: str
    stderr: str
    wall_time: float
    failure: str | None = None  # None if the program exited with status 0
    timed_out: bool = False


def run_process(
    argv: Sequence[str],
    *,
    environment: Mapping[str, str] | None = None,
    timeout: float | None = None,
    directory: Path | None = None,
) -> Finished:
    """Run `argv` without a shell, with `environment` added to our own, and wait for it."""
    mark = f"MLPERF_PREDICT_RUN_{uuid4().hex}"
    _tell_watchdog(mark)
    started = time.perf_counter()
    try:
        process = subprocess.Popen(
            argv,
            env={**os.environ, **(environment or {}), mark: "1"},
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        _tell_watchdog()
        return Finished("", "", 0.0, f"could not start {argv[0]}: {getattr(error, 'strerror', error)}")

    # A timer, because `wait(timeout)` polls, which would add up to 50 ms to the time.
    alarm = threading.Timer(timeout or threading.TIMEOUT_MAX, _end, (process, mark))
    try:
        _tell_watchdog(mark, process.pid)
        stdout, stderr = _Tail(process.stdout), _Tail(process.stderr)
        alarm.start()
        status = process.wait()
        wall_time = time.perf_counter() - started
    finally:
        alarm.cancel()
        _end(process, mark)
        _tell_watchdog()
    if timeout is not None and wall_time >= timeout:
        return Finished(stdout.text(), stderr.text(), timeout, f"timed out after {timeout:g} s", True)
    return Finished(stdout.text(), stderr.text(), wall_time, _describe(status))


def _end(process: subprocess.Popen[bytes], mark: str) -> None:
    try:
        if process.poll() is None:
            watchdog.signal_run(mark, process.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                process.wait(watchdog.GRACE_SECONDS)
    finally:
        watchdog.signal_run(mark, process.pid, signal.SIGKILL)


def _describe(status: int) -> str | None:
    if status < 0:
        return f"killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exit status {status}" if status else None


class _Tail:
    """Drains a pipe, so that the program never waits on it, and keeps the end."""

    def __init__(self, pipe: IO[bytes] | None) -> None:
        self._kept = bytearray()
        self._reader = threading.Thread(target=self._drain, args=(pipe,), daemon=True)
        self._reader.start()

    def _drain(self, pipe: IO[bytes]) -> None:
        with pipe:
            while chunk := os.read(pipe.fileno(), 2**16):
                self._kept += chunk
                del self._kept[:-KEPT_BYTES]

    def text(self) -> str:
        # A daemon that shed both its group and its environment could hold the pipe open for ever.
        self._reader.join(watchdog.GRACE_SECONDS)
        return bytes(self._kept).decode(errors="replace")


@cache
def _watchdog(owner: int) -> subprocess.Popen[bytes]:
    """One for each `owner` process, started before anything is timed."""
    process = subprocess.Popen(
        [sys.executable, "-P", watchdog.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )
    assert process.stdout
    with process.stdout:
        process.stdout.readline()
    return process


def _tell_watchdog(*running: object) -> None:
    pipe = _watchdog(os.getpid()).stdin
    assert pipe
    with suppress(BrokenPipeError):
        pipe.write(f"{' '.join(map(str, running))}\n".encode())
