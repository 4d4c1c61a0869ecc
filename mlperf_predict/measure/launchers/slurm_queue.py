"""Keep a campaign's jobs in Slurm's queue, and judge each as it ends.

All that is known of a submitted job lies in its folder, so a new collector picks up what an old one left.
"""

import re
import shutil
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from mlperf_predict.errors import UserError
from mlperf_predict.measure.launchers.launcher import Job, Outcome
from mlperf_predict.measure.launchers.slurm_commands import Status, slurm, statuses
from mlperf_predict.measure.launchers.slurm_job import Report
from mlperf_predict.messages import say, warn

LOG = "log.out"

_FIRST_PAUSE = 0.25  # seconds between looks at the queue; it grows while nothing happens
_FILE_SYSTEM_LAG = 5.0  # seconds that a compute node's file may take to appear here
_HELD_POLLS = 20  # of the longest pause, to wait for the release of jobs that are all held
_DISTURBED = ("PREEMPTED", "SUSPENDED", "STOPPED", "NODE_FAIL", "BOOT_FAIL")
# The last line that Slurm writes to a job's log outlasts its own record of the job.
_LOGGED_STATES = {"TIME LIMIT": "TIMEOUT", "PREEMPTION": "PREEMPTED", "NODE FAILURE": "NODE_FAIL"}


class TooLargeError(Exception):
    """No nodes can take one job. The message is Slurm's."""


@dataclass(kw_only=True)
class JobQueue:
    selection: list[str]  # the options of squeue and scancel that find our jobs
    folder: Callable[[Job], Path]
    submit: Callable[[Job], str]  # gives Slurm's id
    max_queued: int
    retries: int
    poll_seconds: float

    _unsent: deque[Job] = field(default_factory=deque)
    _sent: dict[str, Job] = field(default_factory=dict)  # by Slurm's id
    _inherited: set[str] = field(default_factory=set)  # ids of an earlier collector's jobs
    _seen_disturbed: dict[str, str] = field(default_factory=dict)  # id: state
    _repeats: Counter[str] = field(default_factory=Counter)  # by the job's key
    _reasons: set[str] = field(default_factory=set)  # for waiting, that the user has been told
    _starter_works: bool = False

    def outcomes(self, jobs: Iterable[Job]) -> Iterator[Outcome]:
        for job in jobs:
            if mark := next(self.folder(job).glob("*_submitted*"), None):
                self._sent[mark.name.partition("_")[0]] = job
            else:
                self._unsent.append(job)
        self._inherited = set(self._sent)
        pause, last_hope = _FIRST_PAUSE, time.monotonic()
        while self._unsent or self._sent:
            queue, before = statuses(self.selection, min(self.poll_seconds, 2)), set(self._sent)
            yield from self._gather(queue)
            active = {n: status for n, status in queue.items() if not (status.ended or status.never_starts)}
            self._watch(active)
            yield from self._send(self.max_queued - len(active))
            idle = before == set(self._sent)
            if not (idle and active and all(status.held for status in active.values())):
                last_hope = time.monotonic()
            elif time.monotonic() - last_hope > _HELD_POLLS * self.poll_seconds:
                raise UserError(
                    f"Every job that is left is held ({next(iter(active.values())).reason}). Run `scontrol "
                    f"release {','.join(active)}` or ask the administrator; the same command then goes on."
                )
            pause = min(pause * 1.3 if idle else _FIRST_PAUSE, self.poll_seconds)
            if self._unsent or self._sent:
                time.sleep(pause)

    def _send(self, room: int) -> Iterator[Outcome]:
        for _ in range(min(len(self._unsent), room)):
            job = self._unsent.popleft()
            try:
                number = self.submit(job)
            except TooLargeError as error:
                yield Outcome(job, "", str(error), 0.0, "Slurm has no nodes for such a job")
            else:
                (self.folder(job) / f"{number}_submitted").touch()
                self._sent[number] = job

    def _watch(self, active: dict[str, Status]) -> None:
        for number, status in active.items():
            if status.state in _DISTURBED:
                self._seen_disturbed[number] = status.state
            if (status.waits or status.held) and status.reason not in (*self._reasons, "None"):
                self._reasons.add(status.reason)
                if status.held:
                    warn(
                        f"Job {number} is held ({status.reason}), and waits for `scontrol release {number}`."
                    )
                else:
                    say(f"Job {number} waits in Slurm's queue: {status.reason}.")

    def _gather(self, queue: dict[str, Status]) -> Iterator[Outcome]:
        """An error waits until every finished run is on disk, and spares the jobs that are running."""
        error = None
        for number in list(self._sent):
            status = queue.get(number, Status())
            if status.ended or status.never_starts:
                job = self._sent.pop(number)
                try:
                    outcome = self._outcome(job, number, status)
                except UserError as raised:
                    error = raised
                else:
                    if outcome:
                        yield outcome
                    else:
                        self._unsent.appendleft(job)
                shutil.rmtree(self.folder(job), ignore_errors=True)
        if error:
            slurm("scancel", "--state=PENDING", *self.selection)
            raise error

    def _outcome(self, job: Job, number: str, status: Status) -> Outcome | None:
        """None if the job is to be run again."""
        if status.never_starts:
            slurm("scancel", *self.selection, number)
            failure = f"Slurm would never start job {number} ({status.reason}): check its size and time limit"
            return Outcome(job, "", "", 0.0, failure)
        folder = self.folder(job)
        if not Report.load(folder) and number not in self._inherited:
            time.sleep(min(_FILE_SYSTEM_LAG, self.poll_seconds))
        report = Report.load(folder) or Report(cut_short=True)
        log = "".join(path.read_text(errors="replace") for path in folder.glob(f"*{LOG}"))
        state = status.state or _logged_state(log)
        seen = (report.disturbance, self._seen_disturbed.get(number), state)

        if disturbance := next((cause for cause in seen if cause in _DISTURBED), None):
            failure = f"Slurm job {number} was disturbed ({disturbance})"
            return None if self._again(job, failure, self.retries) else Outcome(job, "", log, 0.0, failure)
        if state == "TIMEOUT" and report.cut_short and report.wall_time:
            failure = f"timed out after {report.wall_time:.0f} s, at launcher.time_limit"
            return Outcome(job, "", log, report.wall_time, failure, report.columns, timed_out=True)
        if (report.cut_short or report.refusal or report.error) and number in self._inherited:
            return None  # its cause may have been mended since
        if report.cut_short or state not in ("COMPLETED", None):
            doubt = "" if log or state != "FAILED" else "; do its nodes see the table's folder?"
            failure = f"Slurm job {number} ended{f' as {state}' if state else ''} with no result{doubt}"
            return Outcome(job, report.stdout, report.stderr + log, report.wall_time, failure)
        if report.error:
            raise UserError(report.error)
        if report.refusal:
            allowed = self.retries if self._starter_works else min(self.retries, 1)
            if self._again(job, f"Slurm job {number} could not start its ranks", allowed):
                return None
            if not self._starter_works:
                raise UserError(report.refusal)
            return Outcome(job, "", report.refusal, 0.0, "srun could not start its ranks")
        self._starter_works = True
        ending = report.failure, report.columns, report.timed_out, report.output
        return Outcome(job, report.stdout, report.stderr, report.wall_time, *ending)

    def _again(self, job: Job, cause: str, allowed: int) -> bool:
        self._repeats[job.key] += 1
        if again := self._repeats[job.key] <= allowed:
            say(f"{cause}, and is run again.")
        return again


def _logged_state(log: str) -> str | None:
    ending = re.search(r"\*\*\* JOB .* CANCELLED AT \S+ (?:DUE TO ([A-Z ]+) )?\*\*\*", log)
    return ending and _LOGGED_STATES.get(ending[1], "CANCELLED")
