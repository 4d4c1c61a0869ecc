"""`train`: from measurements to a run folder."""

import shlex
from pathlib import Path

from mlperf_predict.api.train import make_run
from mlperf_predict.messages import say
from mlperf_predict.report.score_tables import score_table
from mlperf_predict.report.terminal import show
from mlperf_predict.runs.folders import choose_folder
from mlperf_predict.runs.train_settings import TrainSettings as Config


def run(config: Config) -> None:
    out = choose_folder(config.out, config.model.name)
    show(score_table([make_run(config, out)]))
    say_where(out)


def say_where(out: Path) -> None:
    folder = shlex.quote(str(out))
    say(f"Saved in {out}", style="bold")
    say(f"  How far to trust it:  mlperf-predict evaluate run={folder}")
    say(f"  Training curves:      tensorboard --logdir {folder}")
