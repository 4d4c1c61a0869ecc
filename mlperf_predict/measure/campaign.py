"""Measure points of a study into a table, going on from whatever the table already holds."""

import os
import random
import shutil
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.measure.continuity import check_continues, doubts, provenance_of
from mlperf_predict.measure.design import Point, complete, describe
from mlperf_predict.measure.jobs import probe_job, probe_key, program_job, run_key
from mlperf_predict.measure.journal import Journal
from mlperf_predict.measure.launchers.launcher import Job, Launcher, Outcome
from mlperf_predict.measure.saved_table import Row
from mlperf_predict.measure.study import MOST_RUNS, STATUS, STOPPED_AFTER, TIMED_OUT, Study
from mlperf_predict.measure.templates import REPETITION, fill
from mlperf_predict.measure.time_outs import lower_bound, stopped_after, with_finished_run
from mlperf_predict.measure.timing import BadRun, Timing, check_world, is_number, json_records, timings
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.provenance import Provenance

_LONGER = 1.05  # a limit this much above the time of a run that was stopped is worth another run


@dataclass
class Tally:
    """Of the runs that one call of `measure` was asked for."""

    wanted: int
    earlier: int  # already in the table
    measured: int = 0
    failures: list[str] = field(default_factory=list)
    timed_out: int = 0  # of the failures, those that the table records
    wasted: float = 0.0  # core-seconds of the other failures, by the wall clock

    @property
    def done(self) -> int:
        return self.earlier + self.measured + len(self.failures)


class Campaign:
    """`with Campaign(study, launcher, out).opened() as campaign: campaign.measure(points)`"""

    def __init__(
        self,
        study: Study,
        launcher: Launcher,
        out: Path,
        *,
        directory: Path | None = None,
        command: str = "",
        extend: bool = False,
    ) -> None:
        """Programs run in `directory`. `command` is recorded. `extend` lets the space of a table change."""
        if out.is_dir():
            raise UserError(f"{out} is a folder. Name the table, as in out={out / 'runs.csv'}.")
        self.study, self.launcher, self.directory, self.extend = study, launcher, directory, extend
        self.journal = Journal(out.resolve() if out.is_symlink() else out)
        self.provenance = provenance_of(study, launcher, command)
        launcher.workspace = self.journal.beside("jobs").absolute()
        self._folders = self.journal.beside("runs").absolute()  # holds those of the runs
        self.doubts: list[str] = []  # whether new rows will be like the table's old ones
        self._probed: dict[tuple[str, ...], Any] = {}  # by the probe's name and its `per` values

    @property
    def finished(self) -> list[Row]:
        return [row for row in self.journal.rows if not stopped_after(row)]

    @property
    def timed_out(self) -> list[Row]:
        return [row for row in self.journal.rows if stopped_after(row)]

    def load(self) -> None:
        """Learn what is done already, and refuse a table of another study. Changes nothing on disk."""
        table = self.journal.table
        if not (table.exists() and table.stat().st_size):
            return
        if not ((recorded := Provenance.beside(table)) and recorded.study):
            raise UserError(
                f"{table} exists, and no {Provenance.path_beside(table).name} says that collect made it. "
                "Choose another out=, or move it away."
            )
        self.journal.load(recorded)
        if self.journal.rows:
            programs = [(self.directory or Path()) / fill(word, {}) for word in self.study.command[:2]]
            self.doubts = doubts(table, recorded, self.provenance, programs)
            self.provenance = check_continues(table, recorded, self.provenance, self.extend)
        for row in self.journal.rows:
            self._probed |= {probe_key(self.study, name, row): row[name] for name in self.study.probes}

    @contextmanager
    def opened(self) -> Iterator["Campaign"]:
        with self.journal.locked():
            self.load()
            self.journal.mend()
            if self.journal.rows and self.provenance != Provenance.beside(self.journal.table):
                self.provenance.save_beside(self.journal.table)
            yield self

    def pending(self, points: pd.DataFrame) -> list[Job]:
        """The runs at `points` that the table lacks, in the order in which they would be made."""
        return self._schedule(self._complete(points))

    def measure(self, points: pd.DataFrame, on_progress: Callable[[Tally], None] = lambda _: None) -> Tally:
        """Bring every one of `points`, which has a column an axis, up to the study's repetitions."""
        completed = self._complete(points)
        jobs = self._schedule(completed)
        wanted = len(completed) * self.study.repetitions
        tally = Tally(wanted, earlier=wanted - len(jobs))
        on_progress(tally)
        if jobs:
            self._check_program()
            self._probe(jobs)
        stopped = {run_key(self.study, row) for row in self.timed_out}
        with closing(self._run(jobs)) as outcomes:
            for outcome in outcomes:
                run = run_key(self.study, outcome.job.values)
                earlier = self.timed_out if run in stopped else []
                self._take(outcome, tally, [row for row in earlier if run_key(self.study, row) == run])
                on_progress(tally)
        with suppress(OSError):
            self._folders.rmdir()
        return tally

    def _take(self, outcome: Outcome, tally: Tally, replacing: list[Row]) -> None:
        job, study = outcome.job, self.study
        try:
            self._record(outcome, timings(outcome, study.time, study.unit, study.results), replacing)
        except BadRun as reason:
            point = describe({axis: job.point[axis] for axis in study.space})
            self.journal.add_failure(outcome, f"{point} repetition={job.repetition}", str(reason))
            tally.failures.append(f"{point}: {reason}{_last_words(outcome)}")
            if outcome.timed_out and STATUS not in job.point:
                self._record_time_out(outcome, replacing)
                tally.timed_out += 1
            else:
                tally.wasted += outcome.wall_time * job.cores
            return
        tally.measured += 1
        if job.staging:
            shutil.rmtree(job.staging.folder, ignore_errors=True)

    def _run(self, jobs: Collection[Job]) -> Generator[Outcome, None, None]:
        if jobs:
            yield from self.launcher.run(jobs)

    def _complete(self, points: pd.DataFrame) -> list[Point]:
        """A model knows a probe's value but not the axis behind it, so its points come with the former."""
        for name, probe in self.study.probes.items():
            if name in points and self.journal.rows and not set(probe.per) <= set(points):
                known = list({float(row[name]): row for row in self.journal.rows}.items())
                rows = [min(known, key=lambda item: abs(item[0] - float(value)))[1] for value in points[name]]
                points = points.assign(**{axis: [row[axis] for row in rows] for axis in probe.per})
        return complete(self.study, points)

    def _schedule(self, points: list[Point]) -> list[Job]:
        """Round after round, each shuffled anew: drift then hits all points alike, and so does a stop."""
        study = self.study
        if (runs := len(points) * study.repetitions) > MOST_RUNS:
            raise UserError(
                f"{runs:,} runs are beyond the limit of {MOST_RUNS:,}. Lower `repetitions`, or add `sample`."
            )
        done = {run_key(study, row) for row in self.finished}
        stopped = {run_key(study, row): stopped_after(row) for row in self.timed_out}
        shuffler, cold = random.Random(study.seed), set(range(len(points)))
        jobs = []
        for repetition in range(1, study.repetitions + 1):
            for index in shuffler.sample(range(len(points)), len(points)):
                if (run := run_key(study, points[index] | {REPETITION: repetition})) in done:
                    continue
                job = program_job(study, points[index], repetition, self.directory, self._folders)
                if self.launcher.longest_run(job) <= _LONGER * stopped.get(run, 0):
                    continue
                jobs.append(replace(job, warmup=study.warmup if index in cold else 0))
                self.launcher.check(jobs[-1])
                cold.discard(index)
        return jobs

    def _check_program(self) -> None:
        """One message now is better than a failure at every point."""
        program = fill(self.study.command[0], {})
        is_made = self.study.before or os.path.normpath(program) in self.study.templates
        if "{" in program or is_made or not self.launcher.runs_here:
            return
        path = (self.directory or Path()) / program
        if shutil.which(
            path.absolute() if os.sep in program else program, path=self.study.environment.get("PATH")
        ):
            return
        if not path.is_file():
            raise UserError(f"There is no program {program!r}. Build it, or mend the study's command.")
        remedy = f"Run `chmod +x {program}`" if os.sep in program else f"Write ./{program}"
        raise UserError(f"Cannot run {program!r}. {remedy}, or put its interpreter before it.")

    def _probe(self, jobs: list[Job]) -> None:
        probes: dict[tuple[str, ...], Job] = {}
        for job in jobs:
            for name in self.study.probes:
                if (key := probe_key(self.study, name, job.point)) not in self._probed and key not in probes:
                    probes[key] = probe_job(self.study, name, job.point, self.directory)
        keys = {job.key: key for key, job in probes.items()}
        with closing(self._run(probes.values())) as outcomes:
            for outcome in outcomes:
                key = keys[outcome.job.key]
                try:
                    self._probed[key] = _probed_value(key[0], outcome)
                except BadRun as reason:
                    self.journal.add_failure(outcome, f"probe {' '.join(key)}", str(reason))
                    raise UserError(
                        f"The probe {key[0]!r} failed: {reason}{_last_words(outcome)}. Every row needs it; "
                        f"see {self.journal.failures}, and mend it."
                    ) from None

    def _record(self, outcome: Outcome, results: list[Timing], replacing: list[Row]) -> None:
        if all(map(stopped_after, self.journal.rows)):  # the first finished run sets the clock
            machine = self.provenance.machine | {"clock": _clock(results[0])}
            self._save(replace(self.provenance, times=list(results[0].times), machine=machine))
        names, clock = self.provenance.times, self.provenance.machine.get("clock")
        for result in results:
            if set(result.times) != set(names) or _clock(result) != clock:
                raise BadRun(
                    f"gave {', '.join(result.times)} by the {_clock(result)} clock, "
                    f"but the table holds {', '.join(names)} by the {clock} clock"
                )
        rows = [self._row(outcome.job, result.times, result.others) for result in results]
        self.journal.add(rows, replacing)
        shortest = min(result.times[TIME] for result in results)
        if self.launcher.kind != "simulated" and (
            provenance := with_finished_run(self.provenance, shortest, outcome.wall_time)
        ):
            self._revise_bounds(provenance)
            self._save(provenance)

    def _revise_bounds(self, provenance: Provenance) -> None:
        if rows := self.timed_out:
            self.journal.add(
                [{**row, TIME: lower_bound(stopped_after(row), provenance)} for row in rows], rows
            )

    def _record_time_out(self, outcome: Outcome, replacing: list[Row]) -> None:
        if not self.journal.rows:
            self._save(replace(self.provenance, times=[TIME]))
        times = {TIME: lower_bound(outcome.wall_time, self.provenance)}
        others = {**outcome.columns, STOPPED_AFTER: outcome.wall_time, STATUS: TIMED_OUT}
        self.journal.add([self._row(outcome.job, times, others)], replacing)

    def _row(self, job: Job, times: Row, others: Row) -> Row:
        probed = {name: self._probed[probe_key(self.study, name, job.point)] for name in self.study.probes}
        row = {**job.point, **probed, **times, REPETITION: job.repetition}
        return row | {name: value for name, value in others.items() if name not in row}

    def _save(self, provenance: Provenance) -> None:
        self.provenance = provenance
        provenance.save_beside(self.journal.table)


def _clock(timing: Timing) -> str:
    return "program's" if timing.printed else "wall"


def _probed_value(name: str, outcome: Outcome) -> float:
    if outcome.failure:
        raise BadRun(outcome.failure)
    records = list(json_records(outcome.stdout))
    check_world(outcome, records)
    values = [record[name] for record in [*records, outcome.columns] if is_number(record.get(name))]
    if not values:
        raise BadRun(f'printed no line like {{"{name}": 1.5}}')
    return values[-1]


def _last_words(outcome: Outcome) -> str:
    lines = [line.strip() for line in outcome.stderr.splitlines() if any(map(str.isalpha, line))]
    return f" ({lines[-1][:200]})" if lines else ""
