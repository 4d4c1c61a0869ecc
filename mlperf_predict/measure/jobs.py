"""From a study and a point to a job, with its placeholders filled in."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from mlperf_predict.measure.axes import identity
from mlperf_predict.measure.launchers.launcher import Job, Staging
from mlperf_predict.measure.study import PROCESSORS, Study
from mlperf_predict.measure.templates import REPETITION, fill

Values = Mapping[str, Any]


def run_key(study: Study, values: Values) -> tuple[str, ...]:
    """Equal for a run that is wanted and for the row that records it."""
    return identity(values[name] for name in (*study.space, REPETITION))


def probe_key(study: Study, name: str, point: Values) -> tuple[str, ...]:
    return identity([name, *(point[axis] for axis in study.probes[name].per)])


def program_job(study: Study, point: Values, repetition: int, directory: Path | None, folders: Path) -> Job:
    """If the run needs a folder of its own, that lies in `folders`."""
    values = {**point, REPETITION: repetition}
    job = _job(study, run_key(study, values), study.command, values, directory)
    before, after = ([_filled(step, values) for step in steps] for steps in (study.before, study.after))
    extras = (before, after, study.profile, study.fresh_folder, study.templates, study.links, study.output)
    key = _digest((job.key, extras)) if any(extras) else job.key
    staging = Staging(folders / key, study.templates, study.links, study.output)
    return replace(
        job,
        key=key,
        point=point,
        ranks=point.get(PROCESSORS),
        repetition=repetition,
        passed=study.passed,
        before=before,
        after=after,
        staging=staging if study.fresh_folder else None,
        profile=study.profile,
    )


def probe_job(study: Study, name: str, point: Values, directory: Path | None) -> Job:
    probe = study.probes[name]
    job = _job(study, probe_key(study, name, point), probe.command, {**point, REPETITION: 1}, directory)
    return replace(job, point={axis: point[axis] for axis in probe.per}, ranks=probe.processors)


def _job(study: Study, run: Sequence[str], command: list[str], values: Values, directory: Path | None) -> Job:
    argv = _filled(command, values)
    environment = {name: fill(text, values) for name, text in study.environment.items()}
    return Job(_digest((run, argv, environment)), argv, {}, None, environment, study.timeout, directory)


def _filled(words: list[str], values: Values) -> list[str]:
    return [fill(word, values) for word in words]


def _digest(value: object) -> str:
    return sha256(repr(value).encode()).hexdigest()[:16]
