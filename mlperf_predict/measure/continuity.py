"""What a table records of its study, and whether another study may add to it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mlperf_predict.errors import UserError
from mlperf_predict.measure.launchers.launcher import Launcher
from mlperf_predict.measure.machine import describe_machine
from mlperf_predict.measure.program import is_program
from mlperf_predict.measure.study import Study
from mlperf_predict.table.provenance import Provenance

# These choose which runs are made, and leave the meaning of a row as it was.
_EXTENDABLE = {"space", "constraints", "sample", "seed", "repetitions", "warmup"}
_SLURM_OPTIONS = ("launcher.setup", "launcher.sbatch.")


def provenance_of(study: Study, launcher: Launcher, command: str) -> Provenance:
    return Provenance(
        kind=launcher.kind,
        inputs=study.inputs,
        derived=study.derived,
        constraints=study.constraints,
        space=dict(study.space),
        machine=describe_machine() | {"launcher": launcher.name} | _prefixed(launcher.conditions),
        command=command,
        study=study.as_mapping(),
    )


def check_continues(table: Path, recorded: Provenance, wanted: Provenance, extend: bool) -> Provenance:
    """The record of `table` once `wanted` goes on with it."""
    before, now = _defining(recorded), _defining(wanted)
    if _lacks_slurm_options(recorded):
        now = {key: value for key, value in now.items() if not key.startswith(_SLURM_OPTIONS)}
    changed = [key for key in now | before if (now.get(key) or None) != (before.get(key) or None)]
    if fixed := [key for key in changed if key not in _EXTENDABLE]:
        raise UserError(
            f"The study has changed since {table} was begun: {_difference(fixed[0], before, now)}. "
            "Old and new rows would not be comparable. Undo the change, or choose another out=."
        )
    if changed and not extend:
        raise UserError(
            f"The study has changed since {table} was begun: {_difference(changed[0], before, now)}. "
            "To keep its rows and measure what is new, add extend=true; or choose another out=."
        )
    machine = wanted.machine | recorded.machine
    return replace(wanted, times=recorded.times, machine=machine, command=recorded.command)


def doubts(table: Path, recorded: Provenance, wanted: Provenance, programs: list[Path]) -> list[str]:
    """Changes outside the study. They may be innocent, such as the mending of a crash, so they only warn."""
    changes = [
        f"{program.name} has changed since the last row of {table} was measured"
        for program in programs
        if is_program(program) and program.stat().st_mtime > table.stat().st_mtime
    ]
    if wanted.machine["launcher"] != "slurm" and recorded.machine.get("cpu") != wanted.machine["cpu"]:
        changes.append(f"{table} was begun on another processor, {recorded.machine.get('cpu')}")
    if _lacks_slurm_options(recorded):
        changes.append(
            f"{table} was begun by a version that let Slurm scatter ranks, and recorded neither "
            "launcher.sbatch nor launcher.setup"
        )
    return [f"{change}. If that alters the times, start again with another out=." for change in changes]


def _prefixed(settings: dict[str, Any]) -> dict[str, Any]:
    return {f"launcher.{name}": value for name, value in settings.items()}


def _lacks_slurm_options(record: Provenance) -> bool:
    return record.machine.get("launcher") == "slurm" and "launcher.setup" not in record.machine


def _defining(record: Provenance) -> dict[str, Any]:
    """A longer time-out is the usual cure for a failed run, and units only label figures: neither counts."""
    keys = {key: value for key, value in record.study.items() if key not in ("timeout", "units")}
    launcher = {key: value for key, value in record.machine.items() if key.startswith("launcher")}
    return keys | {"space's axes": sorted(record.space)} | launcher


def _difference(key: str, before: dict[str, Any], now: dict[str, Any]) -> str:
    old, new = before.get(key), now.get(key)
    if isinstance(old, dict) and isinstance(new, dict):
        name = next(name for name in (*new, *old) if old.get(name) != new.get(name))
        key, old, new = f"{key}.{name}", old.get(name), new.get(name)
    return f"{key} was {str(old)[:200]} and is now {str(new)[:200]}"
