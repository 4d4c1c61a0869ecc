"""What to measure: a command, the space of its settings, and how to time it."""

import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.measure import profiler
from mlperf_predict.measure.axes import Value, axis_values
from mlperf_predict.measure.templates import (
    NAME,
    REPETITION,
    as_template,
    check_placeholders,
    placeholders,
    read_template,
    split_command,
)
from mlperf_predict.measure.timing import SECONDS_IN, TimeSource, check_results, check_time_source
from mlperf_predict.measure.written import check_keys, listed, mapping, texts, truth, whole
from mlperf_predict.table.formulas import Formula
from mlperf_predict.table.measurements import TIME

PROCESSORS = "processors"
STATUS, TIMED_OUT = "status", "timeout"  # the column and the value that mark a lower bound
STOPPED_AFTER = "stopped_after"  # the column for the seconds that such a run was given
MOST_RUNS = 1_000_000  # of one command

_MOST_REPETITIONS = 10_000  # and warm-ups
_RESERVED = (TIME, "comp_time", "comm_time", REPETITION, "oversubscribed", STOPPED_AFTER)
_LAUNCHER_INPUTS = (PROCESSORS, "nodes", "ppn", "threads", "link_mbit", "cluster")
_STARTERS = re.compile(r"(mpiexec|mpirun)(\.\w+)?|srun")


@dataclass(frozen=True)
class Probe:
    """A program that measures an input, such as bandwidth, once for each value of its `per` axes."""

    command: list[str]
    processors: int | None = None
    per: list[str] = field(default_factory=list)

    @classmethod
    def parse(cls, name: str, keys: Any, axes: Collection[str]) -> Self:
        check_keys(f"The probe {name!r}", mapping(f"probes.{name}", keys), [key.name for key in fields(cls)])
        per = texts(keys.get("per"))
        for axis in per:
            if axis not in axes:
                raise UserError(f"The probe {name!r} is per {axis!r}, no axis. {did_you_mean(axis, axes)}")
        command = split_command(keys.get("command"))
        check_placeholders(command, per)
        ranks = keys.get(PROCESSORS)
        return cls(command, None if ranks is None else whole(f"probes.{name}.processors", ranks, 1), per)


@dataclass(frozen=True)
class Study:
    """The fields are the keys of a study file, with ranges expanded, commands split and templates read."""

    command: list[str]
    space: dict[str, list[Value]]
    constraints: list[str]
    derived: dict[str, str]
    environment: dict[str, str]
    probes: dict[str, Probe]
    fresh_folder: bool
    templates: dict[str, str]  # a file in the run's folder: the text that it is made from
    links: list[str]
    before: list[list[str]]
    after: list[list[str]]
    output: str | None
    profile: str | None
    time: TimeSource
    results: dict[str, str]
    unit: str  # of printed times
    units: dict[str, str]  # of inputs, for the axes of figures
    sample: int | None
    seed: int
    warmup: int
    repetitions: int
    timeout: float | None

    @classmethod
    def parse(cls, written: Mapping[str, Any], home: Path = Path()) -> Self:
        """Templates are looked for in `home`."""
        check_keys("A study", written, [key.name for key in fields(cls)])
        keys = {key: value for key, value in written.items() if value is not None}
        command = split_command(keys.get("command"))
        space = mapping("space", keys.get("space"))
        if not space:
            raise UserError("The study has no space. Name its axes, as in `space: {size: [100, 200, 400]}`.")
        timeout, unit = keys.get("timeout"), str(keys.get("unit", "s"))
        if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < 1e9):
            raise UserError(f"timeout must be a positive number of seconds, not {timeout!r}.")
        if unit not in SECONDS_IN:
            raise UserError(f"There is no unit {unit!r}. {did_you_mean(unit, SECONDS_IN)}")
        if "profile" in keys and keys["profile"] not in profiler.MODES:
            raise UserError(
                f"There is no profile {keys['profile']!r}. {did_you_mean(keys['profile'], profiler.MODES)}"
            )
        output = _inside("output", as_template(keys["output"])) if "output" in keys else None
        staged = any(keys.get(key) for key in ("templates", "links", "output"))
        source = check_time_source(keys.get("time", "json" if output else "auto"))
        study = cls(
            command=command,
            space={name: axis_values(name, values, "sample" in keys) for name, values in space.items()},
            constraints=texts(keys.get("constraints")),
            derived=_templates("derived", keys.get("derived")),
            environment=_templates("environment", keys.get("environment")),
            probes={
                name: Probe.parse(name, probe, space)
                for name, probe in mapping("probes", keys.get("probes")).items()
            },
            fresh_folder=truth("fresh_folder", keys.get("fresh_folder", False)) or staged,
            templates={
                _inside("templates", name): read_template(home, path)
                for name, path in _templates("templates", keys.get("templates")).items()
            },
            links=[as_template(link) for link in listed(keys.get("links"))],
            before=_steps(keys.get("before")),
            after=_steps(keys.get("after")),
            output=output,
            profile=keys.get("profile"),
            time=source,
            results=_templates("results", keys.get("results")),
            unit=unit,
            units=_templates("units", keys.get("units")),
            sample=whole("sample", keys["sample"], 1, MOST_RUNS) if "sample" in keys else None,
            seed=whole("seed", keys.get("seed", 0), 0),
            warmup=whole("warmup", keys.get("warmup", 1), 0, _MOST_REPETITIONS),
            repetitions=whole("repetitions", keys.get("repetitions", 3), 1, _MOST_REPETITIONS),
            timeout=timeout,
        )
        study._check_names()
        return study

    @property
    def inputs(self) -> list[str]:
        """What a model learns from. A probe stands in for its `per` axes, unless a formula needs them."""
        needed = {name for text in self.derived.values() for name in Formula(text).names}
        replaced = {axis for probe in self.probes.values() for axis in probe.per} - needed
        return [name for name in (*self.space, *self.derived, *self.probes) if name not in replaced]

    @cached_property
    def passed(self) -> list[str]:
        """The inputs that reach the program through a placeholder."""
        return sorted(placeholders(self._texts_with_placeholders()))

    @property
    def idle_axes(self) -> list[str]:
        """Those whose values would all give the same run."""
        used = {*self.passed, *_LAUNCHER_INPUTS}
        for _ in self.derived:  # a formula may use another, in any order
            used |= {name for key in used & self.derived.keys() for name in Formula(self.derived[key]).names}
        return [axis for axis, values in self.space.items() if len(values) > 1 and axis not in used]

    def as_mapping(self) -> dict[str, Any]:
        """Plain data for the table's record, in which a checksum stands for each template."""
        checksums = {
            name: sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]
            for name, text in self.templates.items()
        }
        return asdict(self) | {"templates": checksums}

    def _texts_with_placeholders(self) -> list[str]:
        words = [word for step in (self.command, *self.before, *self.after) for word in step]
        lines = [line for text in self.templates.values() for line in text.splitlines() if "{" in line]
        files = [*self.templates, *self.links, self.output or ""]
        # In a template, `${size}` is the program's own.
        return [*words, *self.environment.values(), *(line.replace("${", "$") for line in lines), *files]

    def _check_names(self) -> None:
        names = [*self.space, *self.derived, *self.probes]
        reserved = (*_RESERVED, *(profiler.COLUMNS if self.profile else ()))
        for name in names:
            if not re.fullmatch(NAME, name):
                raise UserError(
                    f"{name!r} cannot name an input. Start with a letter; go on with letters, digits, _."
                )
            if name in reserved or names.count(name) > 1:
                other = ", or compute it after the run under `results`" if name in self.derived else ""
                raise UserError(f"The table would have two columns named {name!r}. Rename the input{other}.")
        for name in self.results.keys() & {*names, REPETITION}:
            raise UserError(f"The table would have two columns named {name!r}. Rename the result.")
        if not self.profile:
            check_results(self.results, self.time, names)
        for name in (*self.templates, self.output or ""):
            if name.partition("/")[0] in {Path(link).name for link in self.links}:
                raise UserError(f"Runs would share {name}, as it is under `links`. Link only what they read.")
        check_keys("`units`, which labels inputs,", self.units, names)
        check_placeholders(self._texts_with_placeholders(), [*self.space, *self.derived, REPETITION])
        if PROCESSORS in names and _STARTERS.fullmatch(Path(self.command[0]).name):
            raise UserError(
                f"A study with `processors` is started as an MPI job for you, so {self.command[0]} would run "
                "once on every rank. Take it out of the command (see launcher.mpiexec), or rename the axis."
            )


def _templates(key: str, written: Any) -> dict[str, str]:
    return {name: as_template(value) for name, value in mapping(key, written).items()}


def _steps(written: Any) -> list[list[str]]:
    """A block of lines is a command to a line, as in a script."""
    commands = []
    for step in listed(written):
        lines = step.replace("\\\n", "").splitlines() if isinstance(step, str) else [step]
        commands += [split_command(line) for line in lines if str(line).strip()[:1] not in ("", "#")]
    return commands


def _inside(key: str, name: str) -> str:
    if Path(name).is_absolute() or ".." in Path(name).parts or not Path(name).name:
        raise UserError(f"{key} names {name!r}. Give a file in the run's own folder, such as `run.txt`.")
    return name
