"""Measure points of a study into a table, going on from whatever the table already holds."""

import os
import random
import shutil
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.measure.axes import identity
from mlperf_predict.measure.continuity import check_continues, doubts, provenance_of
from mlperf_predict.measure.design import Point, complete, describe
from mlperf_predict.measure.journal import Journal
from mlperf_predict.measure.launchers.launcher import Job, Launcher, Outcome
from mlperf_predict.measure.study import PROCESSORS, REPETITION, Study
from mlperf_predict.measure.templates import fill
from mlperf_predict.measure.timing import BadRun, Timing, check_world, is_number, json_records, timings
from mlperf_predict.table.provenance import Provenance


@dataclass
class Tally:
    """Of the runs that one call of `measure` was asked for."""

    wanted: int
    earlier: int  # already in the table
    measured: int = 0
    failures: list[str] = field(default_factory=list)
    core_seconds: float = 0.0  # by the wall clock; failed runs count, and warm-ups as long as their run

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
        launcher.workspace = self.journal.table.absolute().with_name(f"{self.journal.table.name}.jobs")
        self.doubts: list[str] = []  # whether new rows will be like the table's old ones
        self._probed: dict[tuple[str, ...], Any] = {}  # by the probe's name and its `per` values

    def load(self) -> None:
        """Learn what is done already, and refuse a table of another study. Changes nothing on disk."""
        table = self.journal.table
        recorded = Provenance.beside(table) if table.exists() and table.stat().st_size else None
        if table.exists() and table.stat().st_size and not (recorded and recorded.study):
            raise UserError(
                f"{table} exists, and no {Provenance.path_beside(table).name} says that collect made it. "
                "Choose another out=, or move it away."
            )
        self.journal.load()
        if recorded and self.journal.rows:
            programs = [(self.directory or Path()) / fill(word, {}) for word in self.study.command[:2]]
            self.doubts = doubts(table, recorded, self.provenance, programs)
            self.provenance = check_continues(table, recorded, self.provenance, self.extend)
            for name in (*self.study.space, *self.study.probes, REPETITION):
                if name not in self.journal.columns:
                    raise UserError(
                        f"{table} has lost its column {name!r}. Restore it, or choose another out=."
                    )
        for row in self.journal.rows:
            self._probed |= {self._probe_key(name, row): row[name] for name in self.study.probes}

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
        return list(self._schedule(self._complete(points))[0].values())

    def measure(self, points: pd.DataFrame, on_progress: Callable[[Tally], None] = lambda _: None) -> Tally:
        """Bring every one of `points`, which has a column an axis, up to the study's repetitions."""
        completed = self._complete(points)
        jobs, repetitions = self._schedule(completed)
        wanted = len(completed) * self.study.repetitions
        tally = Tally(wanted, earlier=wanted - len(jobs))
        on_progress(tally)
        if jobs:
            self._check_program()
            self._probe(list(jobs.values()))
        with closing(self._run(jobs.values())) as outcomes:
            for outcome in outcomes:
                job = jobs[outcome.job.key]
                tally.core_seconds += outcome.wall_time * job.cores * (1 + job.warmup)
                try:
                    self._record(
                        job, repetitions[job.key], timings(outcome, self.study.time, self.study.unit)
                    )
                    tally.measured += 1
                except BadRun as reason:
                    point = describe({axis: job.point[axis] for axis in self.study.space})
                    self.journal.add_failure(
                        outcome, f"{point} repetition={repetitions[job.key]}", str(reason)
                    )
                    tally.failures.append(f"{point}: {reason}{_last_words(outcome)}")
                on_progress(tally)
        return tally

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

    def _schedule(self, points: list[Point]) -> tuple[dict[str, Job], dict[str, int]]:
        """Round after round, each shuffled anew: drift then hits all points alike, and so does a stop."""
        study = self.study
        done = {identity(row[name] for name in (*study.space, REPETITION)) for row in self.journal.rows}
        shuffler, cold = random.Random(study.seed), set(range(len(points)))
        jobs, repetitions = {}, {}
        for repetition in range(1, study.repetitions + 1):
            for index in shuffler.sample(range(len(points)), len(points)):
                point = points[index]
                run = identity([*(point[axis] for axis in study.space), repetition])
                if run not in done:
                    job = self._job(run, study.command, point, point | {REPETITION: repetition})
                    jobs[job.key] = replace(job, warmup=study.warmup if index in cold else 0)
                    repetitions[job.key] = repetition
                    cold.discard(index)
        return jobs, repetitions

    def _job(self, run: Sequence[str], command: list[str], point: Mapping[str, Any], values: Point) -> Job:
        argv = [fill(word, values) for word in command]
        environment = {name: fill(text, values) for name, text in self.study.environment.items()}
        key = sha256(repr((run, argv, environment)).encode()).hexdigest()[:16]
        return Job(key, argv, point, point.get(PROCESSORS), environment, self.study.timeout, self.directory)

    def _check_program(self) -> None:
        """One message now is better than a failure at every point."""
        program = fill(self.study.command[0], {})
        if "{" in program or not self.launcher.runs_here:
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

    def _probe_key(self, name: str, point: Mapping[str, Any]) -> tuple[str, ...]:
        return identity([name, *(point[axis] for axis in self.study.probes[name].per)])

    def _probe(self, jobs: list[Job]) -> None:
        probes: dict[tuple[str, ...], Job] = {}
        for job in jobs:
            for name, probe in self.study.probes.items():
                if (key := self._probe_key(name, job.point)) not in self._probed and key not in probes:
                    per = {axis: job.point[axis] for axis in probe.per}
                    made = self._job(key, probe.command, per, {**job.point, REPETITION: 1})
                    probes[key] = replace(made, ranks=probe.processors)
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

    def _record(self, job: Job, repetition: int, results: list[Timing]) -> None:
        first = results[0]
        if not self.journal.rows:
            machine = self.provenance.machine | {"clock": _clock(first)}
            self.provenance = replace(self.provenance, times=list(first.times), machine=machine)
            self.provenance.save_beside(self.journal.table)
        expected = self.provenance.times, self.provenance.machine.get("clock")
        probed = {name: self._probed[self._probe_key(name, job.point)] for name in self.study.probes}
        rows = []
        for result in results:
            if set(result.times) != set(expected[0]) or _clock(result) != expected[1]:
                raise BadRun(
                    f"gave {', '.join(result.times)} by the {_clock(result)} clock, "
                    f"but the table holds {', '.join(expected[0])} by the {expected[1]} clock"
                )
            row = {**job.point, **probed, **result.times, REPETITION: repetition}
            rows.append(row | {name: value for name, value in result.others.items() if name not in row})
        self.journal.add(rows)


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
