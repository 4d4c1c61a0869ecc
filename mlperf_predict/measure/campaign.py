"""Measure points of a study into a table, going on from whatever the table already holds."""

import io
import math
import os
import platform
import random
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.measure.axes import has_text
from mlperf_predict.measure.job import REPETITION, STOPPED_AFTER, Job, Outcome, fill
from mlperf_predict.measure.journal import Journal, Row
from mlperf_predict.measure.launchers.launcher import Launcher, usable_cores
from mlperf_predict.measure.program import is_program
from mlperf_predict.measure.study import MOST_RUNS, Study
from mlperf_predict.measure.timing import WALL_TIME, BadRun, Timing, probed_value
from mlperf_predict.messages import printable, progress, warn
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.provenance import Provenance, digest, is_digest
from mlperf_predict.upgrade.collections import with_slurm_settings

_LONGER = 1.05  # a limit this much above the time of a run that was stopped is worth another run
_LEAST_SHARE = 0.5  # if a program times less of its run, it has more likely outlasted its limit in the rest
_FAILURES_SHOWN, _FAILURES_RECORDED, _LONGEST_TEXT = 3, 1000, 1000
# Changes to these choose which runs are made, and leave the meaning of a row as it was.
_EXTENDABLE = {"space", "constraints", "sample", "seed", "repetitions", "warmup"}
# A longer time-out is the usual cure for a failed run, units only label figures, and a row says if it shared.
_FREE = {"timeout", "units", "launcher.sbatch.exclusive"}


class Campaign:
    """`with campaign.opened(): campaign.make(campaign.pending(points))`"""

    def __init__(
        self, study: Study, launcher: Launcher, out: Path, directory: Path = Path(), command: str = ""
    ) -> None:
        """Programs run in `directory`. `command` is recorded."""
        if out.is_dir():
            raise UserError(f"{out} is a folder. Name the table, as in out={out / 'runs.csv'}.")
        self.study, self.launcher, self.directory = study, launcher, directory
        self.journal = Journal(out := out.resolve() if out.is_symlink() else out)
        self.provenance = _provenance(study, launcher, command)
        self.failures: list[str] = []  # of this collector's runs
        launcher.workspace = Path(f"{out}.jobs").absolute()
        self._folders = Path(f"{out}.runs").absolute()  # holds those of the runs
        self._probed: dict[tuple[str, ...], Any] = {}  # by the probe's name and its `per` values

    @property
    def finished(self) -> list[Row]:
        return [row for row in self.journal.rows if not row.get(STOPPED_AFTER)]

    @property
    def timed_out(self) -> list[Row]:
        return [row for row in self.journal.rows if row.get(STOPPED_AFTER)]

    def table(self) -> pd.DataFrame:
        """With numbers and truth values as such. Labels stay as they are."""
        text = pd.DataFrame(self.journal.rows, columns=self.journal.columns or [TIME], dtype=object)
        labels = {axis: str for axis, values in self.study.space.items() if has_text(values)}
        file = io.StringIO(text.to_csv(index=False))
        return pd.read_csv(file, dtype=labels, keep_default_na=False, na_values="")

    def load(self, extend: bool) -> None:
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
        if not self.journal.rows:
            return
        recorded = with_slurm_settings(table, recorded, self.provenance)
        _require_same_study(table, recorded, self.provenance, extend)
        # Changes outside the study may be innocent, such as the fix of a crash, so they only warn.
        programs = filter(is_program, (self.directory / word for word in fill(self.study.command[:2], {})))
        changed = [program.name for program in programs if program.stat().st_mtime > table.stat().st_mtime]
        if self.launcher.name != "slurm" and recorded.machine.get("cpu") != self.provenance.machine["cpu"]:
            changed.append("The processor")
        for name in changed:
            warn(f"{name} has changed since {table} was measured. If that alters times, use another out=.")
        so_far = {name: getattr(recorded, name) for name in ("times", "command", "spent", "failed")}
        machine = self.provenance.machine | recorded.machine
        self.provenance = replace(self.provenance, machine=machine, **so_far)
        for row in self.journal.rows:
            self._probed |= {self.study.probe_key(name, row): row[name] for name in self.study.probes}

    @contextmanager
    def opened(self, extend: bool = False) -> Iterator[None]:
        """`extend` lets the space of a table change."""
        with self.journal.locked():
            self.load(extend)
            if self.journal.rows:
                self._save()
            yield

    def pending(self, given: pd.DataFrame) -> list[Job]:
        """The runs that the table lacks, in shuffled rounds, so that drift hits all points alike."""
        study, points = self.study, self.study.complete(self._with_probed_axes(given))
        if (runs := len(points) * study.repetitions) > MOST_RUNS:
            raise UserError(f"{runs:,} runs exceed the limit of {MOST_RUNS:,}. Add `sample`, or repeat less.")
        # The seconds that each run has had. One that finished needs no more.
        had = {study.run_key(row): float(row[STOPPED_AFTER]) for row in self.timed_out}
        had |= {study.run_key(row): math.inf for row in self.finished}
        shuffler, cold, jobs = random.Random(study.seed), set(range(len(points))), []
        for repetition in range(1, study.repetitions + 1):
            for index in shuffler.sample(range(len(points)), len(points)):
                job = study.job(points[index], repetition, self.directory, self._folders)
                if self.launcher.longest_run(job) > _LONGER * had.get(study.run_key(job.values), 0):
                    self.launcher.check(job)
                    jobs.append(replace(job, warmup=study.warmup) if index in cold else job)
                    cold.discard(index)
        return jobs

    def make(self, jobs: list[Job]) -> dict[str, float]:
        """Returns the core-seconds that each has cost, by its key."""
        costs: dict[str, float] = {}
        if jobs:
            self._check_program()
            self._probe(jobs)
        with progress("Measuring") as advance:
            for outcome in self.launcher.run(jobs):
                costs[outcome.job.key] = self._take(outcome)
                advance(len(costs), len(jobs))
        with suppress(OSError):
            self._folders.rmdir()
        return costs

    def _with_probed_axes(self, points: pd.DataFrame) -> pd.DataFrame:
        """A model knows a probe's value but not the axis behind it, so its points come with the former."""
        for name, probe in self.study.probes.items():
            if name in points and self.journal.rows and not set(probe.per) <= set(points):
                known = list({float(row[name]): row for row in self.journal.rows}.items())
                rows = [min(known, key=lambda item: abs(item[0] - float(value)))[1] for value in points[name]]
                points = points.assign(**{axis: [row[axis] for row in rows] for axis in probe.per})
        return points

    def _check_program(self) -> None:
        """One message now is better than a failure at every point."""
        program = fill(self.study.command[0], {})
        is_made = self.study.before or os.path.normpath(program) in self.study.templates
        if "{" in program or is_made or self.launcher.name == "slurm":  # whose nodes have other programs
            return
        path = (self.directory / program).absolute()
        if shutil.which(path if os.sep in program else program, path=self.study.environment.get("PATH")):
            return
        if not path.is_file():
            raise UserError(f"There is no program {program!r}. Build it, or fix the study's command.")
        remedy = f"Run `chmod +x {program}`" if os.sep in program else f"Write ./{program}"
        raise UserError(f"Cannot run {program!r}. {remedy}, or put its interpreter before it.")

    def _probe(self, jobs: list[Job]) -> None:
        """Measure the probed inputs that no row has yet."""
        wanted: dict[tuple[str, ...], Job] = {}
        for job, name in product(jobs, self.study.probes):
            if (key := self.study.probe_key(name, job.point)) not in self._probed and key not in wanted:
                wanted[key] = self.study.probe_job(name, job.point, self.directory)
        keys = {job.key: key for key, job in wanted.items()}
        for outcome in self.launcher.run(wanted.values()):
            name, *per = key = keys[outcome.job.key]
            self._save(spent=self.provenance.spent + outcome.cost)
            try:
                self._probed[key] = probed_value(name, outcome)
            except BadRun as reason:
                self.journal.add_failure(outcome, " ".join(["probe", name, *per]), str(reason))
                raise UserError(
                    f"The probe {name!r} failed: {reason}{_last_words(outcome)}. See {self.journal.failures}."
                ) from None

    def _take(self, outcome: Outcome) -> float:
        """Record it, and return its cost."""
        job, study, cost = outcome.job, self.study, outcome.cost
        probed = {name: self._probed[study.probe_key(name, job.point)] for name in study.probes}
        failed = [run for run in self.provenance.failed if study.run_key(run) != study.run_key(job.values)]
        try:
            timings = study.clock.timings(outcome)
            self._add(job, probed, self._finished(timings, outcome.wall_time))
        except BadRun as reason:
            run = f"{study.describe(job.point)} repetition={job.repetition}"
            self.journal.add_failure(outcome, run, str(reason))
            self.failures.append(f"{run}: {reason}{_last_words(outcome)}")
            if len(self.failures) <= _FAILURES_SHOWN:
                warn(f"A run failed at {self.failures[-1]}.")
            if outcome.timed_out and "status" not in job.point:
                self._save(times=self.provenance.times or [TIME])
                stop = {STOPPED_AFTER: outcome.wall_time, "status": "timeout"}
                self._add(job, probed, [({TIME: ""}, {**outcome.columns, **stop})])
            else:
                failed.append(job.values | {name: float(value) for name, value in probed.items()})
        else:
            # A simulation, or a program that stands in for one, costs the time that it reports.
            if (reported := sum(timing.times[TIME] for timing in timings)) > outcome.wall_time or not cost:
                cost = reported * job.cores * (1 + job.warmup)
            if job.folder:
                shutil.rmtree(job.folder, ignore_errors=True)
        self._save(spent=self.provenance.spent + cost, failed=failed[-_FAILURES_RECORDED:])
        return cost

    def _finished(self, timings: list[Timing], wall_time: float) -> list[tuple[Row, Row]]:
        """The times and the other columns of each row."""
        if all(row.get(STOPPED_AFTER) for row in self.journal.rows):  # the first finished run sets the clock
            first = timings[0]
            self._save(times=list(first.times), machine=self.provenance.machine | {"clock": first.clock})
        names, clock = self.provenance.times, self.provenance.machine.get("clock")
        rows: list[tuple[Row, Row]] = []
        # Where one launch gives several rows, each gets the wall clock of a launch that made only that row.
        untimed = wall_time - sum(timing.times[TIME] for timing in timings)
        for times, own_clock, others in timings:
            if set(times) != set(names) or own_clock != clock:
                raise BadRun(
                    f"gave {', '.join(times)} by the {own_clock} clock, "
                    f"but the table holds {', '.join(names)} by the {clock} clock"
                )
            launch = {WALL_TIME: times[TIME] + untimed if untimed > 0 else wall_time}
            rows.append((times, others if self.launcher.kind == "simulated" else launch | others))
        return rows

    def _add(self, job: Job, probed: Row, results: list[tuple[Row, Row]]) -> None:
        """A run's rows replace its earlier time-out, and may change the bounds of the others."""
        rows: list[Row] = []
        for times, others in results:
            row = {**job.point, **probed, **times, REPETITION: job.repetition}
            for name, value in others.items():
                if isinstance(value, str):
                    row.setdefault(printable(name), printable(value[:_LONGEST_TEXT]))
                elif isinstance(value, int | float) and value == value:  # not NaN
                    row.setdefault(printable(name), value)
            rows.append(row)
        stopped = self.timed_out if STOPPED_AFTER in self.journal.columns else []
        rows = [*(row for row in stopped if self.study.run_key(row) != self.study.run_key(job.values)), *rows]
        if any(row.get(STOPPED_AFTER) for row in rows):
            share = self._timed_share([*self.journal.rows, *rows])
            rows = [
                {**row, TIME: float(row[STOPPED_AFTER]) * share or ""} if row.get(STOPPED_AFTER) else row
                for row in rows
            ]
        self.journal.add(rows, stopped)

    def _timed_share(self, rows: list[Row]) -> float:
        """The part of a run that its program times, by the longest that finished; 0 if that is too little."""
        if self.provenance.machine.get("clock", "wall") == "wall":
            return 1.0
        clocks = pd.DataFrame(rows).reindex(columns=[WALL_TIME, TIME]).apply(pd.to_numeric, errors="coerce")
        wall_time, time = max(clocks.dropna().itertuples(index=False), default=(1.0, 0.0))
        return min(time / wall_time, 1.0) if time >= _LEAST_SHARE * wall_time > 0 else 0.0

    def _save(self, **changes: Any) -> None:
        self.provenance = replace(self.provenance, **changes)
        self.provenance.save_beside(self.journal.table)


def _last_words(outcome: Outcome) -> str:
    return f" ({outcome.said[-1][:200]})" if outcome.said else ""


def _provenance(study: Study, launcher: Launcher, command: str) -> Provenance:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"(?m)^model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    machine = {
        "cpu": model[1] if model else platform.processor() or platform.machine(),
        "cores": usable_cores(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        **launcher.record,
    }
    keys = asdict(study)
    keys["templates"] = {name: digest(text) for name, text in study.templates.items()}
    known = {name: keys[name] for name in ("derived", "constraints", "space")}
    return Provenance(launcher.kind, study.inputs, machine=machine, command=command, study=keys, **known)


def _require_same_study(table: Path, recorded: Provenance, wanted: Provenance, extend: bool) -> None:
    before, now = (
        record.study
        | {"space's axes": sorted(record.space)}
        | {key: value for key, value in record.machine.items() if key.startswith("launcher")}
        for record in (recorded, wanted)
    )
    changed = [key for key in now | before if (now.get(key) or None) != (before.get(key) or None)]
    fixed = [key for key in changed if key not in _EXTENDABLE | _FREE]
    if not (refused := fixed or [key for key in changed if key in _EXTENDABLE and not extend]):
        return
    key, old, new = refused[0], before.get(refused[0]), now.get(refused[0])
    if isinstance(old, dict) and isinstance(new, dict):
        name = next(name for name in (*new, *old) if old.get(name) != new.get(name))
        key, old, new = f"{key}.{name}", old.get(name), new.get(name)
    was = "different" if is_digest(old) or is_digest(new) else f"{old!s:.200} and is now {new!s:.200}"
    remedy = "Undo the change" if fixed else "To keep its rows and measure what is new, add extend=true"
    raise UserError(
        f"The study has changed since {table} was begun: {key} was {was}. {remedy}, or choose another out=."
    )
