"""Keep a campaign's jobs in Slurm's queue, and judge each as it ends.

All that is known of a job lies in its folder, so a new collector picks up what an old one left.
"""

import os
import re
import shutil
import subprocess
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mlperf_predict.errors import UserError
from mlperf_predict.measure.job import Job, Outcome
from mlperf_predict.measure.launchers.slurm_job import Report
from mlperf_predict.messages import say, warn

if TYPE_CHECKING:
    from mlperf_predict.measure.launchers.slurm import Slurm

LOG = "log.out"

_FIRST_PAUSE = 5.0  # seconds between looks at the queue, which grow while nothing happens
_PATIENCE = 20  # times the longest pause, to wait for jobs that nothing will start
# These would overrule our options; SLURM_ ones may be left from an allocation in which the collector runs.
# The exceptions say where the cluster is, how its MPI starts, or who pays.
_IGNORED_VARIABLE = re.compile(
    r"(?!(SBATCH_(ACCOUNT|QOS|RESERVATION|WCKEY)|SLURM_(CONF|CONF_SERVER|CLUSTERS|JWT|MPI_TYPE|PMI\w+))$)"
    r"(SBATCH|SQUEUE|SCANCEL|SCONTROL|SINFO|SRUN|SLURM)_"
)
# The controller is busy or restarting. It may have done what was asked all the same.
_NO_ANSWER = re.compile(
    "(?i)timed out|unable to contact|zero bytes|standby|temporarily|connection re|authentication error"
)
# What sbatch says of a job that asks for too much by itself, or too little.
_TOO_LARGE = re.compile(
    r"(?i)node configuration|More processors|Node count|CPU count|QOSMin"
    r"|Max(?!Submit|Jobs)\w+Per(Job|Node|User|Account)|Grp(Cpu|Node|Mem|GRES|Billing)(Limit)?\b"
)
# Reasons for waiting that last until somebody changes the job.
_NEVER_STARTS = re.compile(
    r"Partition(Config|NodeLimit|TimeLimit)|BadConstraints|DependencyNeverSatisfied|Invalid(Account|QOS)"
    r"|(Account|QOS)NotAllowed|(QOS|Assoc)Max\w+Per(Job|Node)\w*|QOSMin\w+"
)
_USERS_LIMIT = re.compile(r"QOSMax(?!Submit|Jobs)\w+PerUser\w*")
_SHARED_LIMIT = re.compile(r"(Assoc|QOS)Grp\w+|Max\w+PerAccount\w*")
_DISTURBED = ("PREEMPTED", "NODE_FAIL", "BOOT_FAIL", "SUSPENDED", "STOPPED")
_FINAL = ("", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "OUT_OF_MEMORY", "TIMEOUT", *_DISTURBED[:3])
# The last line that Slurm writes to a job's log outlasts its own record of the job.
_LOGGED_END = re.compile(r"\*\*\* JOB .* CANCELLED AT \S+(?: DUE TO ([A-Z ]*[A-Z]))?")
_LOGGED_STATES = {"TIME LIMIT": "TIMEOUT", "PREEMPTION": "PREEMPTED", "NODE FAILURE": "NODE_FAIL"}


class RefusedError(Exception):
    """sbatch has not confirmed a job. The message is Slurm's."""


def ignored_variables() -> list[str]:
    return list(filter(_IGNORED_VARIABLE.match, os.environ))


def slurm(*argv: str) -> subprocess.CompletedProcess[str]:
    if not shutil.which(argv[0]):
        raise UserError("Slurm's commands are not here. Run this on a login node, or use launcher=local.")
    kept = {name: value for name, value in os.environ.items() if not _IGNORED_VARIABLE.match(name)}
    return subprocess.run(argv, input="", env=kept, capture_output=True, errors="replace", check=False)


class Status(NamedTuple):
    """What `squeue` says of a job; nothing, some minutes after its end. `sacct` would need a database."""

    number: str = ""
    state: str = ""  # REVOKED while another cluster of a federation runs the job
    reason: str = ""
    script: str = ""  # its name

    @property
    def is_held(self) -> bool:
        return bool(re.search(r"Held|JobHold|\bheld\b|_HOLD", f"{self.state} {self.reason}"))

    def waits_for(self, reasons: re.Pattern[str]) -> bool:
        return self.state == "PENDING" and bool(reasons.fullmatch(self.reason))


@cache
def _exceeds_shared_limit(status: Status, *cluster: str) -> bool:
    """Whether the job alone needs more than its account or its QOS may use at once.

    Slurm gives the same reason to a job that only waits for those of colleagues.
    """
    if not status.waits_for(_SHARED_LIMIT):
        return False
    job = slurm("scontrol", *cluster, "show", "job", status.number).stdout
    said = defaultdict(str, re.findall(r"(?<!\S)(?:Req)?(Account|QOS|UserId|Partition|TRES)=(\S+)", job))
    needs = {name: int(count) for name, count in re.findall(r"([^,=]+)=(\d+)(?=,|$)", said["TRES"])}
    options = [f"accounts={said['Account']}", f"qos={said['QOS']}", "flags=assoc,qos"]
    records = re.split(r"\n(?=\S)", slurm("scontrol", *cluster, "show", "assoc_mgr", *options).stdout)
    account, qos, user, queue = (re.escape(said[key]) for key in ("Account", "QOS", "UserId", "Partition"))
    association = rf"ClusterName=\S+ Account={account} UserName=({user})? Partition=({queue})? "
    heading = association if status.reason.startswith("Assoc") else rf"QOS={qos}\("
    own = "\n".join(record for record in records if re.match(heading, record))
    limits = ",".join(re.findall(r"\b(?:GrpTRES|MaxTRESPA)=(\S+)", own))  # as in cpu=64(12): 12 are in use
    return any(needs.get(name, 0) > int(most) for name, most in re.findall(r"([^,=]+)=(\d+)\(", limits))


@dataclass
class _Entry:
    job: Job
    folder: Path
    is_confirmed: bool = False  # by sbatch, to this collector
    disturbance: str | None = None  # a state in which it was seen
    repeats: int = 0
    cost: float = 0.0  # core-seconds of all its tries

    def status(self, listed: list[Status]) -> Status:
        """The files of its folder tell the job's number and its script."""
        names = {path.name.partition("_")[0] for path in self.folder.glob("*")}
        return next((status for status in listed if {status.number, status.script} & names), Status())


class JobQueue:
    def __init__(self, launcher: "Slurm") -> None:
        self.launcher = launcher
        self.unsent: deque[_Entry] = deque()
        self.sent: list[_Entry] = []
        self.told: set[str] = set()  # each reason is shown once
        self.starter_works = False

    def outcomes(self, jobs: Iterable[Job]) -> Iterator[Outcome]:
        for job in jobs:
            entry = _Entry(job, self.launcher.folder(job))
            (self.sent if entry.folder.exists() else self.unsent).append(entry)
        pause, longest, last_hope = 0.0, self.launcher.poll_seconds, time.monotonic()
        while self.unsent or self.sent:
            time.sleep(pause)
            listed, before = self._own_jobs(), list(self.sent)
            unfinished = [status for status in listed if status.state not in _FINAL]
            running = {job.number for job in unfinished if job.state != "PENDING" and not job.is_held}
            if running - {os.getenv("SLURM_JOB_ID")}:  # the collector may be a job itself
                last_hope = time.monotonic()
            yield from self._gather(listed, time.monotonic() - last_hope > _PATIENCE * longest)
            yield from self._send(bool(unfinished))
            if changed := before != self.sent:
                last_hope = time.monotonic()
            pause = min(_FIRST_PAUSE if changed else max(1.3 * pause, _FIRST_PAUSE), longest)
        with suppress(OSError):
            self.launcher.workspace.rmdir()

    def listing(self, command: str, *options: str) -> list[list[str]]:
        """A silent controller is waited for, since the jobs go on without it."""
        while (answer := slurm(command, "--all", "--noheader", *options)).returncode:
            if not _NO_ANSWER.search(said := " ".join(answer.stderr.split())):
                raise UserError(f"`{command}` fails: {said}. Once it works, the same command goes on.")
            self._tell(command, f"Slurm does not answer ({said}). Waiting for it; Ctrl-C stops.", warn)
            time.sleep(self.launcher.poll_seconds)
        return [line.strip().split("|") for line in answer.stdout.splitlines() if "|" in line]

    def _own_jobs(self) -> list[Status]:
        """Only with `--me` does the controller leave other users' jobs out; squeue applies other filters."""
        where = self.launcher.cluster or ["--federation"]
        rows = self.listing("squeue", "--me", "--states=all", *where, "--format=%i|%T|%r|%o")
        jobs = [Status(number, state, reason, Path(rest[-1]).name) for number, state, reason, *rest in rows]
        return sorted(jobs, key=lambda job: job.state == "REVOKED")

    def _send(self, has_jobs: bool) -> Iterator[Outcome]:
        """A point that is too large fails alone, and a full queue passes. Other refusals meet every job."""
        while self.unsent and len(self.sent) < self.launcher.max_queued:
            entry = self.unsent.popleft()
            try:
                (entry.folder / f"{self.launcher.submit(entry.job)}_submitted").touch()
                self.sent.append(replace(entry, is_confirmed=True))
            except RefusedError as error:
                if _NO_ANSWER.search(said := str(error)):
                    self.sent.append(replace(entry, is_confirmed=False))
                    self._tell(said, f"Slurm has not confirmed a job, so collect looks for it: {said}.")
                    return
                shutil.rmtree(entry.folder, ignore_errors=True)
                if "GrpSubmit" in said or ("MaxSubmit" in said and (has_jobs or self.sent)):
                    self.unsent.appendleft(entry)
                    self._tell(said, "Slurm takes no more jobs for now, so the rest wait here.")
                    return
                if not _TOO_LARGE.search(said):
                    raise UserError(
                        f"Slurm refuses the job: {said}. Check launcher.partition, launcher.account, "
                        "launcher.sbatch and any `gpus` of the study; the same command then goes on."
                    ) from None
                yield Outcome(entry.job, "Slurm does not take a job of this size", stderr=said)

    def _gather(self, listed: list[Status], is_stuck: bool) -> Iterator[Outcome]:
        """An error waits until every finished run is on disk, and spares the jobs that are running."""
        error, held = None, []
        for entry in list(self.sent):
            job, status = entry.job, entry.status(listed)
            # A limit on all of a user's jobs is too low for this one alone, if none has run for so long.
            is_hopeless = status.waits_for(_NEVER_STARTS) or (is_stuck and status.waits_for(_USERS_LIMIT))
            if is_hopeless or _exceeds_shared_limit(status, *self.launcher.cluster):
                slurm("scancel", *self.launcher.cluster, status.number)
                never = f"Slurm would never start job {status.number} ({status.reason})"
                yield Outcome(job, f"{never}: check its size and time limit")
            elif status.state in _FINAL or (status.state == "REVOKED" and Report.load(entry.folder, job)):
                try:
                    if outcome := self._outcome(entry, status):
                        yield replace(outcome, cost=entry.cost)
                    else:
                        self.unsent.appendleft(replace(entry, disturbance=None))
                except UserError as raised:
                    error = raised
            else:
                self._watch(entry, status)
                held += [status.number] if status.is_held else []
                continue
            self.sent.remove(entry)
            shutil.rmtree(entry.folder, ignore_errors=True)
        if error:
            slurm("scancel", "--state=PENDING", *self.launcher.cluster, f"--name={self.launcher.job_name}")
            raise error
        if is_stuck and held and len(held) == len(self.sent):
            raise UserError(
                f"Every job that is left is held. Run `scontrol release {','.join(held)}` or ask the "
                "administrator; the same command then goes on."
            )

    def _watch(self, entry: _Entry, status: Status) -> None:
        if status.state in _DISTURBED:
            entry.disturbance = status.state
        if status.is_held:
            self._tell(status.reason, f"Job {status.number} is held: {status.reason}.", warn)
        elif status.state == "PENDING" and status.reason != "None":
            self._tell(status.reason, f"Job {status.number} waits in Slurm's queue: {status.reason}.")

    def _outcome(self, entry: _Entry, status: Status) -> Outcome | None:
        """Of a job that has ended. None if it is to be run again."""
        job, title, retries = entry.job, f"Slurm job {status.number}".strip(), self.launcher.retries
        if not Report.load(entry.folder, job) and (status.number or entry.is_confirmed):
            time.sleep(min(_FIRST_PAUSE, self.launcher.poll_seconds))  # a node's file takes time to show here
        report = Report.load(entry.folder, job) or Report(job, cut_short=True)
        entry.job = replace(job, allowance=job.allowance and job.allowance - report.cost)
        entry.cost += report.cost
        log = "".join(path.read_text(errors="replace") for path in entry.folder.glob(f"*{LOG}"))
        if (state := status.state) in ("", "REVOKED"):
            state = _LOGGED_STATES.get(ending[1], "CANCELLED") if (ending := _LOGGED_END.search(log)) else ""

        if (disturbance := report.disturbance or entry.disturbance or state) in _DISTURBED:
            return self._again(entry, f"{title} was disturbed ({disturbance})", log, retries)
        if state == "TIMEOUT" and report.cut_short and report.wall_time:
            failure = f"timed out after {report.wall_time:.0f} s, at launcher.time_limit"
            return replace(report, stderr=log, failure=failure, timed_out=True)
        if (report.cut_short or report.refusal or report.error) and not entry.is_confirmed:
            return None  # it was never queued, or its cause may have been fixed since
        if report.cut_short or state not in ("COMPLETED", ""):
            doubt = "" if log or state != "FAILED" else "; do its nodes see the table's folder?"
            failure = f"{title} ended{state and f' as {state}'} with no result{doubt}"
            return Outcome(job, failure, report.stdout, report.stderr + log)
        # While no job has started its ranks, the second fault is taken for a wrong setting.
        if report.error or (report.refusal and not self.starter_works and entry.repeats >= min(retries, 1)):
            raise UserError(report.error or report.refusal)
        if report.refusal:
            return self._again(entry, f"{title} could not start its ranks", report.refusal, retries)
        self.starter_works = True
        return report

    def _again(self, entry: _Entry, cause: str, log: str, retries: int) -> Outcome | None:
        if entry.repeats >= retries:
            return Outcome(entry.job, cause, stderr=log)
        entry.repeats += 1
        say(f"{cause}, and is run again.")
        return None

    def _tell(self, reason: str, message: str, show: Callable[[str], None] = say) -> None:
        if reason not in self.told:
            self.told.add(reason)
            show(message)
