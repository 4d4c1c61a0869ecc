"""Levenberg-Marquardt, Adam and L-BFGS on Yavuz's two networks, each at its best settings.

    python bench/optimisers.py [--data yavuz] [--seeds 3]

All three train the paper's network with ten units, on the paper's split, from the same weights, on one
thread. Each tries the settings below. The test error is that of the setting and the iteration that did best
on the validation rows. The common loss is the lowest training MSE that all three reach, and the time to it is
that of each optimiser's fastest setting. Figures are medians over the seeds, which decide split and start.
"""

import argparse
import logging
import time
from typing import Any

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from mlperf_predict import read_measurements
from mlperf_predict.config import configure
from mlperf_predict.models.method import Training, TrainingStep
from mlperf_predict.models.published.mlp import PublishedNetwork
from mlperf_predict.runs.train_settings import TrainSettings
from mlperf_predict.table.splits import split

SETTINGS: dict[str, list[dict[str, Any]]] = {
    "lm": [{"iterations": 150, "damping_decrease": 1 / f, "damping_increase": f} for f in (2.0, 10.0)],
    "adam": [{"iterations": 250, "learning_rate": rate} for rate in (0.01, 0.03, 0.1, 0.3)],
    "lbfgs": [{"iterations": 50, "history": history} for history in (10, 30, 100)],
}


def trials(model: str, data: str, seed: int) -> pd.DataFrame:
    """A row for each iteration of each setting."""
    settings = configure("train", TrainSettings, {"experiment": "yavuz", "model": model, "data": data})
    runs = read_measurements(settings.data.path, target=settings.model.target)
    table = runs.groupby(settings.model.inputs, as_index=False)["time"].median()
    inputs, times = table.drop(columns="time").astype(float), table["time"].to_numpy()
    (fold,) = split(inputs, settings.split, seed)
    known = np.concatenate([fold.train, fold.validation])

    def fit(optimizer: dict[str, Any]) -> pd.DataFrame:
        steps, start = [], time.process_time()

        def record(step: TrainingStep) -> None:
            steps.append(vars(step) | {"seconds": time.process_time() - start})

        options = {"hidden": 10, "starts": 1, "optimizer": optimizer | {"patience": 10**6}}
        marks = np.isin(known, fold.validation)
        network = PublishedNetwork.fit(
            Training(
                "mlp",
                options,
                seed,
                "cpu",
                marks,
                record,
                inputs=inputs.iloc[known],
                times=times[known],
                roles={},
            )
        )
        predicted = np.exp(network.estimate(inputs.iloc[fold.test]).log_time)
        error = 100 * np.abs(predicted / times[fold.test] - 1).mean()
        return pd.DataFrame(steps).assign(
            optimizer=optimizer["name"], test_error=error, setting=str(optimizer)
        )

    for name in SETTINGS:  # so that no import is timed
        fit({"name": name, "iterations": 1})
    return pd.concat([fit({"name": name} | each) for name in SETTINGS for each in SETTINGS[name]])


def summarise(steps: pd.DataFrame) -> pd.DataFrame:
    lowest = steps.groupby("optimizer")["train_error"].min()
    best = steps.sort_values("validation_error").groupby("optimizer").first()
    return pd.DataFrame(
        {
            "test error (%)": best["test_error"],
            "lowest training MSE": lowest,
            "CPU s to the common loss": steps[steps["train_error"] <= lowest.max()]
            .groupby("optimizer")["seconds"]
            .min(),
            "setting": best["setting"],
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", default="monte_carlo", choices=["monte_carlo", "yavuz"])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    logging.disable()
    torch.set_num_threads(1)
    threadpool_limits(1)
    for model in ("comm", "comp"):
        seeds = pd.concat([summarise(trials(model, arguments.data, seed)) for seed in range(arguments.seeds)])
        print(f"model={model}\n{seeds.to_csv(float_format='%.3g')}")
        print(seeds.groupby("optimizer").median(numeric_only=True).to_string(float_format="%.3g"), flush=True)


if __name__ == "__main__":
    main()
