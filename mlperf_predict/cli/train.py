"""`train`: from measurements to a run folder."""

import sys

from mlperf_predict.api.train import make_run
from mlperf_predict.report.score_tables import score_table
from mlperf_predict.report.terminal import show
from mlperf_predict.report.training import say_summary, say_where
from mlperf_predict.runs.evaluation import scale_out
from mlperf_predict.runs.folders import choose_folder
from mlperf_predict.runs.train_settings import TrainSettings as Config


def run(config: Config) -> None:
    out = choose_folder(config.out, config.model.name)
    trained = make_run(config, out)
    # A script reads the scores, and so does whoever repeats a paper's study. Others have them in the report.
    if not sys.stdout.isatty() or config.model.name != "auto":
        show(score_table([trained]))
    # The fits of a small table are quick now that torch is loaded, and spare `evaluate` its import.
    is_small = trained.trial.scores.folds > 1
    say_summary(trained, scale_out(trained) if is_small else None)
    say_where(out)
