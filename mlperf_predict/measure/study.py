"""What to measure: a command, the space of its settings, and how to time it."""

import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.measure.axes import Value, axis_values
from mlperf_predict.measure.templates import NAME, as_template, check_placeholders, split_command
from mlperf_predict.measure.timing import SECONDS_IN, TimeSource, check_time_source
from mlperf_predict.table.formulas import Formula
from mlperf_predict.table.measurements import TIME

PROCESSORS = "processors"
REPETITION = "repetition"

_RESERVED = (TIME, "comp_time", "comm_time", REPETITION, "oversubscribed")
_STARTERS = re.compile(r"(mpiexec|mpirun)(\.\w+)?|srun")


@dataclass(frozen=True)
class Probe:
    """A program that measures an input, such as bandwidth, once for each value of its `per` axes."""

    command: list[str]
    processors: int | None = None
    per: list[str] = field(default_factory=list)

    @classmethod
    def parse(cls, name: str, keys: Any, axes: Collection[str]) -> Self:
        _check_keys(
            f"The probe {name!r}", _mapping(f"probes.{name}", keys), [key.name for key in fields(cls)]
        )
        per = _texts(keys.get("per"))
        for axis in per:
            if axis not in axes:
                raise UserError(f"The probe {name!r} is per {axis!r}, no axis. {did_you_mean(axis, axes)}")
        command = split_command(keys.get("command"))
        check_placeholders(command, per)
        ranks = keys.get(PROCESSORS)
        return cls(command, None if ranks is None else _whole(f"probes.{name}.processors", ranks, 1), per)


@dataclass(frozen=True)
class Study:
    """The fields are the keys of a study file, with ranges expanded and the command split."""

    command: list[str]
    space: dict[str, list[Value]]
    constraints: list[str]
    derived: dict[str, str]
    environment: dict[str, str]
    probes: dict[str, Probe]
    time: TimeSource
    unit: str  # of printed times
    units: dict[str, str]  # of inputs, for the axes of figures
    sample: int | None
    seed: int
    warmup: int
    repetitions: int
    timeout: float | None

    @classmethod
    def parse(cls, written: Mapping[str, Any]) -> Self:
        _check_keys("A study", written, [key.name for key in fields(cls)])
        keys = {key: value for key, value in written.items() if value is not None}
        command = split_command(keys.get("command"))
        space = _mapping("space", keys.get("space"))
        if not space:
            raise UserError("The study has no space. Name its axes, as in `space: {size: [100, 200, 400]}`.")
        timeout, unit = keys.get("timeout"), str(keys.get("unit", "s"))
        if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < 1e9):
            raise UserError(f"timeout must be a positive number of seconds, not {timeout!r}.")
        if unit not in SECONDS_IN:
            raise UserError(f"There is no unit {unit!r}. {did_you_mean(unit, SECONDS_IN)}")
        study = cls(
            command=command,
            space={name: axis_values(name, values, "sample" in keys) for name, values in space.items()},
            constraints=_texts(keys.get("constraints")),
            derived=_templates("derived", keys.get("derived")),
            environment=_templates("environment", keys.get("environment")),
            probes={
                name: Probe.parse(name, probe, space)
                for name, probe in _mapping("probes", keys.get("probes")).items()
            },
            time=check_time_source(keys.get("time", "auto")),
            unit=unit,
            units=_templates("units", keys.get("units")),
            sample=_whole("sample", keys["sample"], 1) if "sample" in keys else None,
            seed=_whole("seed", keys.get("seed", 0), 0),
            warmup=_whole("warmup", keys.get("warmup", 1), 0),
            repetitions=_whole("repetitions", keys.get("repetitions", 3), 1),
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

    def as_mapping(self) -> dict[str, Any]:
        """Plain data, which `parse` reads back."""
        return asdict(self)

    def _check_names(self) -> None:
        names = [*self.space, *self.derived, *self.probes]
        for name in names:
            if not re.fullmatch(NAME, name):
                raise UserError(
                    f"{name!r} cannot name an input. Start with a letter; go on with letters, digits, _."
                )
            if name in _RESERVED or names.count(name) > 1:
                raise UserError(f"The table would have two columns named {name!r}. Rename the input.")
        _check_keys("`units`, which labels inputs,", self.units, names)
        check_placeholders(
            [*self.command, *self.environment.values()], [*self.space, *self.derived, REPETITION]
        )
        if PROCESSORS in names and _STARTERS.fullmatch(Path(self.command[0]).name):
            raise UserError(
                f"A study with `processors` is started as an MPI job for you, so {self.command[0]} would run "
                "once on every rank. Take it out of the command (see launcher.mpiexec), or rename the axis."
            )


def _check_keys(owner: str, keys: Mapping[str, Any], known: list[str]) -> None:
    for key in keys:
        if key not in known:
            raise UserError(f"{owner} has no key {key!r}. {did_you_mean(key, known)}")


def _mapping(key: str, written: Any) -> dict[str, Any]:
    if not isinstance(written, Mapping | None):
        raise UserError(f"{key} must map names to values, as in `{key}: {{name: ...}}`, not be {written!r}.")
    return {str(name): value for name, value in (written or {}).items()}


def _templates(key: str, written: Any) -> dict[str, str]:
    return {name: as_template(value) for name, value in _mapping(key, written).items()}


def _texts(written: Any) -> list[str]:
    if written is None:
        return []
    return [str(text) for text in (written if isinstance(written, list) else [written])]


def _whole(key: str, written: Any, least: int) -> int:
    if not isinstance(written, int) or written < least:
        raise UserError(f"{key} must be a whole number, {least} or more, not {written!r}.")
    return written
