"""`train -m`: a run for each combination of settings, side by side in one folder."""

import logging
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import cycle
from pathlib import Path

import hydra
from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from joblib import cpu_count, effective_n_jobs
from omegaconf import DictConfig, OmegaConf
from submitit.core.utils import FailedSubmissionError, UncompletedJobError
from threadpoolctl import threadpool_limits

from mlperf_predict.api.train import make_run
from mlperf_predict.cli.command_line import Request, quoted
from mlperf_predict.config import complete, plain_errors
from mlperf_predict.errors import UserError
from mlperf_predict.messages import say
from mlperf_predict.report.score_tables import run_by_run
from mlperf_predict.report.terminal import show
from mlperf_predict.report.training import say_where
from mlperf_predict.resources import CONF
from mlperf_predict.runs.folders import choose_folder, find_runs, require_free

# Hydra would log to standard output, and make a folder of its own for each job.
_QUIET = [
    "hydra/hydra_logging=none",
    "hydra/job_logging=none",
    "hydra.output_subdir=null",
    "hydra.sweep.subdir=.",
]


def sweep(request: Request) -> None:
    out = choose_folder(request.values.get("out"), "sweep")
    require_free(out)
    if "hydra/launcher=submitit_slurm" in request.overrides and not shutil.which("srun"):
        raise UserError(
            "Slurm's srun is not on the PATH. To sweep on this machine, use hydra/launcher=joblib."
        )
    folder = out.resolve()
    say(f"Sweeping into {out}")

    def job(composed: DictConfig) -> None:
        _train_one(request, composed, folder)

    argv = ["train", "--multirun", *_QUIET, f"hydra.sweep.dir={quoted(str(folder))}", *request.overrides]
    logging.getLogger("submitit").setLevel(logging.ERROR)  # its warnings go to standard output
    try:
        with plain_errors(), _started_with(argv):
            hydra.main(str(CONF), request.command, version_base="1.3")(job)()
    except (FailedSubmissionError, UncompletedJobError) as error:
        raise UserError(f"A job did not finish; check the hydra.launcher settings. {error}") from error
    show(run_by_run(find_runs(str(out))), "Errors on configurations that each model never saw")
    say_where(out)


def job_threads(launcher: DictConfig) -> int | None:
    """Each job's share of the cores. None where jobs run one after another."""
    if "n_jobs" in launcher:  # joblib
        return max(1, cpu_count() // effective_n_jobs(launcher.n_jobs))
    if "cpus_per_task" in launcher:  # submitit
        return launcher.cpus_per_task or 1
    return None


@contextmanager
def _started_with(argv: list[str]) -> Iterator[None]:
    """Hydra sweeps only over the process's own arguments, and prints tracebacks unless told to raise."""
    own, sys.argv = sys.argv, argv
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        yield
    finally:
        sys.argv = own


def _train_one(request: Request, composed: DictConfig, folder: Path) -> None:
    import torch

    settings = HydraConfig.get()
    name = _job_name(settings.job.num, list(settings.overrides.task))
    threads = job_threads(settings.launcher)
    if threads is not None:
        torch.set_num_threads(threads)
    # submitit's local launcher starts every job at once, so they take turns here.
    all_at_once = settings.runtime.choices["hydra/launcher"] == "submitit_local"
    turn = (
        _one_of(max(1, cpu_count() // (threads or 1)), folder / ".submitit") if all_at_once else nullcontext()
    )
    with turn, threadpool_limits(threads):
        say(f"Run {name}", style="bold")
        make_run(complete(request.schema, OmegaConf.to_container(composed), request.values), folder / name)


def _job_name(number: int, overrides: list[str]) -> str:
    """Such as `3_comm_mlp_seed-1`, which is also the run's label in TensorBoard."""
    choices = [override.partition("=")[2] for override in overrides if not override.startswith("+")]
    values = [override for override in overrides if override.startswith("+")]
    words = [re.sub(r"[^\w.]+", "-", word)[-40:].strip("-") for word in (str(number), *choices, *values)]
    return "_".join(words)[:120]


@contextmanager
def _one_of(slots: int, folder: Path) -> Iterator[None]:
    for slot in cycle(range(slots)):
        with suppress(Timeout):
            turn = FileLock(folder / f"slot-{slot}").acquire(timeout=0.1)
            break
    with turn:
        yield
