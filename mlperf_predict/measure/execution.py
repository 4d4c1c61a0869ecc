"""One run from end to end, on the machine that makes it: its folder, its untimed steps, the program."""

import math
import os
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from mlperf_predict.measure import profiler
from mlperf_predict.measure.job import IN_FILE, Job, Outcome, fill
from mlperf_predict.measure.process import KEPT_BYTES, run_process
from mlperf_predict.measure.program import is_program

Start = Callable[[Job, Sequence[str]], list[str]]  # puts a program's words behind mpiexec or the like
Watch = Callable[[], AbstractContextManager[object]]


def execute(job: Job, start: Start, while_running: Watch = nullcontext) -> Outcome:
    """The outcome of the run that follows the job's warm-ups, or of the first that fails."""
    started = time.monotonic()
    deadline = math.inf if job.allowance is None else started + job.allowance / job.cores

    def run(argv: Sequence[str]) -> Outcome:
        seconds = min(job.timeout or math.inf, max(deadline - time.monotonic(), 1e-3))
        return run_process(job, *argv, timeout=seconds, folder=job.folder)

    def failed_step(steps: Sequence[Sequence[str]]) -> Outcome | None:
        for argv in steps:
            if (step := run(_located(job, argv))).failure:
                return replace(step, failure=f"`{Path(argv[0]).name}`: {step.failure}", timed_out=False)
        return None

    def once() -> Outcome:
        if failed := _prepare_folder(job) or failed_step(job.before):
            return failed
        with profiler.preloaded(job) as prefix, while_running():
            outcome = run(start(job, [*prefix, *_located(job, job.argv)]))
        outcome = profiler.with_profile(outcome) if job.profile else outcome
        return outcome if outcome.failure else failed_step(job.after) or _with_output(outcome)

    for _ in range(job.warmup + 1):
        if (outcome := once()).failure:
            break
    return replace(outcome, cost=job.cores * (time.monotonic() - started))


def _prepare_folder(job: Job) -> Outcome | None:
    """The outcome, if that fails."""
    if not job.folder:
        return None
    try:
        shutil.rmtree(job.folder, ignore_errors=True)
        job.folder.mkdir(parents=True)
        for name, template in job.templates.items():
            file = job.folder / fill(name, job.values)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(fill(template, job.values, IN_FILE).encode(errors="surrogateescape"))
            if template.startswith("#!"):
                file.chmod(0o755)
        # Last, so that no template is ever written through a link into the user's own files.
        for link in job.links:
            source = (job.directory / Path(fill(link, job.values)).expanduser()).absolute()
            (job.folder / source.name).symlink_to(source.resolve(strict=True))
    except OSError as error:
        return Outcome(job, f"could not prepare its folder: {error}")
    return None


def _located(job: Job, argv: Sequence[str]) -> list[str]:
    """Programs and scripts stay where they are when the run has a folder of its own.

    Other files do not: a word may name one that the run writes, and runs must not share it.
    """
    home, own = job.directory.absolute(), job.folder
    named = [word for word in argv if os.sep in word or word.endswith((".py", ".sh"))]
    staying = [word for word in named if own and is_program(home / word) and not (own / word).exists()]
    return [str(home / word) if word in staying else word for word in argv]


def _with_output(outcome: Outcome) -> Outcome:
    job = outcome.job
    if not (job.folder and job.output):
        return outcome
    name, texts = fill(job.output, job.values), []
    paths = sorted(job.folder.glob(name)) if "*" in job.output else [job.folder / name]
    for path in filter(Path.is_file, paths):
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - KEPT_BYTES))
            texts.append(file.read().decode(errors="replace").replace("\r\n", "\n"))
    return replace(outcome, output="\n".join(texts), failure=None if texts else f"wrote no {name}")
