"""What to measure: a command, the space of its settings, and how to time it."""

import math
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from msgspec import Meta

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.measure import profiler
from mlperf_predict.measure.axes import Value, as_value, axis_values, has_text, spelling, whole_if_possible
from mlperf_predict.measure.job import BUILT_IN, IN_FILE, IN_WORD, NAME, REPETITION, STOPPED_AFTER, Job, fill
from mlperf_predict.measure.schema import Count, CountOrZero, as_text, check_keys, checked, listed, read_keys
from mlperf_predict.measure.timing import PARTS, SECONDS_IN, WALL_TIME, Clock, TimeSource, time_source
from mlperf_predict.resources import CONF
from mlperf_predict.table.formulas import Formula, add_derived, satisfies
from mlperf_predict.table.measurements import TIME
from mlperf_predict.table.provenance import digest

PROCESSORS = "processors"
MOST_RUNS = 1_000_000  # of one command

_RESERVED = (TIME, *PARTS, WALL_TIME, REPETITION, "oversubscribed", STOPPED_AFTER)
_LAUNCHER_INPUTS = (PROCESSORS, "nodes", "ppn", "threads", "link_mbit", "cluster")
_STARTERS = re.compile(r"(mpiexec|mpirun)(\.\w+)?|srun")
_SHELL_OPERATOR = re.compile(r"\|\|?|&&?|;|<|[12&]?>>?(&[12]|/\S+)?")
_LARGEST_TEMPLATE = 2**20  # bytes
_SOBOL_BATCH, _SOBOL_BATCHES = 2**12, 64


def _words(command: Any) -> Any:
    if not isinstance(command, str):
        return [as_text(word) for word in listed(command)]
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise UserError(f"Cannot split the command {command!r}: {error}. Fix its quotes.") from error
    for word in filter(_SHELL_OPERATOR.fullmatch, words):
        if word in command.split() and len(words) == len(command.split()):
            raise UserError(
                f"The command holds {word!r}, but commands never go through a shell. Put it in a script; or, "
                "if the program really takes that argument, quote it."
            )
    return words


def _steps(written: Any) -> list[Any]:
    """A block of lines is one command per line, as in a script."""
    commands = []
    for step in listed(written):
        lines = step.replace("\\\n", "").splitlines() if isinstance(step, str) else [step]
        commands += [_words(line) for line in lines if str(line).strip()[:1] not in ("", "#")]
    return commands


Command = Annotated[list[str], _words, Meta(min_length=1)]


@dataclass(frozen=True)
class Probe:
    """A program that measures an input, such as bandwidth, once for each value of its `per` axes."""

    command: Command
    processors: Count | None = None
    per: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Study:
    """The fields are the keys of a study file, with ranges expanded, commands split and templates read."""

    command: Command
    space: dict[str, list[Value]]
    constraints: list[str] = field(default_factory=list)
    derived: dict[str, str] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    probes: dict[str, Probe] = field(default_factory=dict)
    fresh_folder: bool = False
    templates: dict[str, str] = field(default_factory=dict)  # a file in the run's folder: its text
    links: list[str] = field(default_factory=list)
    before: Annotated[list[Command], _steps] = field(default_factory=list)
    after: Annotated[list[Command], _steps] = field(default_factory=list)
    output: str | None = None
    profile: str | None = None
    time: Annotated[TimeSource, time_source] = "auto"
    results: dict[str, str] = field(default_factory=dict)
    unit: str = "s"  # of printed times
    units: dict[str, str] = field(default_factory=dict)  # of inputs, for the axes of figures
    sample: Annotated[int, Meta(ge=1, le=MOST_RUNS)] | None = None
    seed: CountOrZero = 0
    warmup: Annotated[int, Meta(ge=0, le=10_000)] = 1
    repetitions: Annotated[int, Meta(ge=1, le=10_000)] = 3
    timeout: Annotated[float, Meta(gt=0, lt=1e9)] | None = None

    @classmethod
    def parse(cls, written: Mapping[str, Any], home: Path = Path()) -> Self:
        """Templates are looked for in `home`."""
        keys = {key: value for key, value in written.items() if value is not None}
        if not (space := keys.get("space")) or not isinstance(space, Mapping):
            raise UserError("The study has no space. Name its axes, as in `space: {size: [100, 200, 400]}`.")
        keys["space"] = {name: axis_values(name, values, "sample" in keys) for name, values in space.items()}
        templates = checked(dict[str, str], keys.get("templates", {}), "The key `templates`")
        keys["templates"] = {
            name: _template(home / Path(path).expanduser()) for name, path in templates.items()
        }
        if keys.get("output"):
            keys.setdefault("time", "json")
        if any(keys.get(key) for key in ("templates", "links", "output")):
            keys["fresh_folder"] = True
        return checked(cls, keys, "The study")

    def __post_init__(self) -> None:
        names = [*self.space, *self.derived, *self.probes]
        columns = [*names, *_RESERVED, *(profiler.COLUMNS if self.profile else ())]
        for name in names:
            if not re.fullmatch(NAME, name):
                raise UserError(f"{name!r} cannot name an input. Use a letter, then letters, digits or _.")
            if columns.count(name) > 1 or name in self.results:
                other = ", or compute it after the run under `results`" if name in self.derived else ""
                raise UserError(f"The table would have two columns named {name!r}. Rename the input{other}.")
        check_keys("A study", [self.unit], SECONDS_IN, "unit")
        check_keys("A study", [self.profile or "mpi"], ["mpi"], "profile")
        check_keys("The study", self.units, names, "input")
        _check_placeholders(
            [*self._texts, *self.templates.values()], [*self.space, *self.derived, REPETITION]
        )
        for probe in self.probes.values():
            check_keys("The study", probe.per, self.space, "axis")
            _check_placeholders(probe.command, probe.per)
        if not self.profile:
            self.clock.check(names)
        for name in filter(None, (*self.templates, self.output)):
            if Path(name).is_absolute() or ".." in Path(name).parts or not Path(name).name:
                raise UserError(f"{name!r} must be a file in the run's own folder, such as `run.txt`.")
            if name.partition("/")[0] in {Path(link).name for link in self.links}:
                raise UserError(f"Runs would share {name}, as it is under `links`. Link only what they read.")
        if PROCESSORS in names and _STARTERS.fullmatch(Path(self.command[0]).name):
            raise UserError(
                f"A study with `processors` is started as an MPI job for you, so {self.command[0]} would run "
                "once on every rank. Take it out of the command (see launcher.mpiexec), or rename the axis."
            )

    @property
    def clock(self) -> Clock:
        return Clock(self.time, self.unit, self.results)

    @property
    def inputs(self) -> list[str]:
        """What a model learns from. A probe stands in for its `per` axes, unless a formula needs them."""
        needed = {name for text in self.derived.values() for name in Formula(text).names}
        replaced = {axis for probe in self.probes.values() for axis in probe.per} - needed
        return [name for name in (*self.space, *self.derived, *self.probes) if name not in replaced]

    @property
    def words(self) -> list[str]:
        """Of all the commands of a run."""
        return [word for step in (self.command, *self.before, *self.after) for word in step]

    @property
    def _texts(self) -> list[str]:
        """All that may hold placeholders, but for the contents of the templates."""
        return [*self.words, *self.environment.values(), *self.templates, *self.links, self.output or ""]

    @cached_property
    def passed(self) -> list[str]:
        """The inputs that reach the program through a placeholder."""
        return sorted(_placeholders(self._texts, IN_WORD) | _placeholders(self.templates.values(), IN_FILE))

    @property
    def idle_axes(self) -> list[str]:
        """Those whose values would all give the same run."""
        used = {*self.passed, *_LAUNCHER_INPUTS}
        for _ in self.derived:  # a formula may use another, in any order
            used |= {name for key in used & self.derived.keys() for name in Formula(self.derived[key]).names}
        return [axis for axis, values in self.space.items() if len(values) > 1 and axis not in used]

    def points(self) -> pd.DataFrame:
        """The grid within the constraints, or the start of a Sobol sequence on it. One column per axis."""
        shape = [len(values) for values in self.space.values()]
        batches: Iterable[np.ndarray]
        if self.sample:
            from scipy.stats import qmc  # takes a second to import, and a grid does without it

            sequence = qmc.Sobol(len(shape), rng=self.seed)
            batches = ((sequence.random(_SOBOL_BATCH) * shape).astype(int).T for _ in range(_SOBOL_BATCHES))
        elif math.prod(shape) <= MOST_RUNS:
            batches = [np.indices(shape).reshape(len(shape), -1)]
        else:
            raise UserError(f"The grid has {math.prod(shape):,} points. Measure some: add `sample: 200`.")
        points = pd.DataFrame()
        for levels in batches:
            axes = zip(self.space.items(), levels, strict=True)
            batch = pd.DataFrame({axis: np.array(own, object)[at] for (axis, own), at in axes}, dtype=object)
            points = pd.concat([points, self._allowed(batch)]).drop_duplicates(ignore_index=True)
            if len(points) >= (self.sample or 0):
                break
        if points.empty:
            raise UserError(f"No point meets the constraints ({'; '.join(self.constraints)}). Loosen them.")
        return points[: self.sample]

    def complete(self, given: pd.DataFrame) -> list[dict[str, Value]]:
        """The distinct points of `given`, checked, with their derived inputs. They may lie off the grid."""
        frame = pd.DataFrame({axis: self._column(axis, given) for axis in self.space}, dtype=object)
        if len(outside := frame.drop(self._allowed(frame).index)):
            raise UserError(f"The point {self.describe(outside.iloc[0])} breaks a constraint. Remove it.")
        rows = add_derived(frame.drop_duplicates(), self.derived).to_dict("records")
        points = [row | {name: whole_if_possible(row[name]) for name in self.derived} for row in rows]
        for ranks in {point.get(PROCESSORS, 1) for point in points}:
            if not isinstance(ranks, int) or ranks < 1:
                raise UserError(f"processors must be a whole number of ranks above 0, not {ranks!r}.")
        return points

    def _column(self, axis: str, given: pd.DataFrame) -> list[Value]:
        """Spelt as in the study: a table may have turned 4 into 4.0, which a program would reject."""
        own = {spelling(value): value for value in self.space[axis]}
        if axis not in given and len(own) > 1:
            raise UserError(f"The points have no column {axis!r}, which is an axis of the study. Add it.")
        cells = given[axis].tolist() if axis in given else self.space[axis] * len(given)
        values = [own.get(spelling(cell), whole_if_possible(as_value(axis, cell))) for cell in cells]
        if has_text(values) and not has_text(own.values()):
            raise UserError(f"The axis {axis!r} holds numbers, but a point gives it text. Fix that point.")
        return values

    def _allowed(self, points: pd.DataFrame) -> pd.DataFrame:
        """Constraints on axes go first: they may exclude the very points where a formula has no value."""
        on_derived = [text for text in self.constraints if self.derived.keys() & set(Formula(text).names)]
        for text in self.constraints:
            if text not in on_derived:
                points = points[satisfies(points, [text])]
        return points[satisfies(add_derived(points, self.derived), on_derived)]

    def describe(self, point: Mapping[str, Any]) -> str:
        return " ".join(f"{axis}={point[axis]}" for axis in self.space)

    def run_key(self, values: Mapping[str, Any]) -> tuple[str, ...]:
        """Equal for a run that is wanted and for the row that records it."""
        return tuple(spelling(values[name]) for name in (*self.space, REPETITION))

    def probe_key(self, name: str, point: Mapping[str, Any]) -> tuple[str, ...]:
        return (name, *(spelling(point[axis]) for axis in self.probes[name].per))

    def job(self, point: Mapping[str, Any], repetition: int, directory: Path, folders: Path) -> Job:
        """If the run needs a folder of its own, that lies in `folders`."""
        values = {**point, REPETITION: repetition}
        filled = [self.command, self.environment, self.before, self.after]
        argv, environment, before, after = fill(filled, values)
        # The results of queued jobs are found by this key, so it must be the same in every version.
        key = digest((self.run_key(values), argv, environment))
        extras = (before, after, self.profile, self.fresh_folder, self.templates, self.links, self.output)
        key = digest((key, extras)) if any(extras) else key
        return replace(
            Job(key, argv, point, point.get(PROCESSORS), environment, self.timeout, directory),
            repetition=repetition,
            passed=self.passed,
            before=before,
            after=after,
            folder=folders / key if self.fresh_folder else None,
            templates=self.templates,
            links=self.links,
            output=self.output,
            profile=self.profile,
        )

    def probe_job(self, name: str, point: Mapping[str, Any], directory: Path) -> Job:
        probe = self.probes[name]
        argv, environment = fill([probe.command, self.environment], {**point, REPETITION: 1})
        key, own = digest((self.probe_key(name, point), argv, environment)), {a: point[a] for a in probe.per}
        return Job(key, argv, own, probe.processors, environment, self.timeout, directory)


def _placeholders(texts: Iterable[str], pattern: re.Pattern[str]) -> set[str]:
    return {match["name"] for text in texts for match in pattern.finditer(text) if match["name"]}


def _check_placeholders(texts: list[str], known: list[str]) -> None:
    """An unknown `${name}` is left for a shell, even in a command."""
    for name in sorted(_placeholders(texts, IN_FILE) - {*known, *BUILT_IN}):
        raise UserError(
            f"{{{name}}} in the study or a template is neither an axis nor a derived input. "
            f"{did_you_mean(name, [*known, *BUILT_IN])} For plain braces, write {{{{{name}}}}}."
        )


def _template(path: Path) -> str:
    """Every byte is kept, whatever the encoding, since the program reads the file and we do not."""
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_TEMPLATE + 1)
    except OSError as error:
        raise UserError(
            f"Cannot read the template {path}: {error.strerror}. Write `templates: {{NAME IN THE RUN'S "
            "FOLDER: PATH FROM THE STUDY}`."
        ) from error
    if len(content) > _LARGEST_TEMPLATE or b"\0" in content:
        raise UserError(
            f"The template {path} is binary, UTF-16, or beyond the limit of 1 MiB. Save it as UTF-8; or, if "
            "it has no placeholders, list it under `links`."
        )
    return content.decode(errors="surrogateescape")


def read_workload(name: str, launcher: str) -> dict[str, Any]:
    """A built-in study. Keys in its file for `launcher`, if it has one, replace the general ones."""
    folder = CONF / "workload"
    check_keys("The package", [name], sorted(file.stem for file in folder.glob("*.yaml")), "workload")
    keys, variant = read_keys(folder / f"{name}.yaml", "study"), folder / name / f"{launcher}.yaml"
    return keys | read_keys(variant, "study") if variant.exists() else keys
