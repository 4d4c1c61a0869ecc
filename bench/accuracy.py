"""Our default predictor beside the installable peers, on a folder of fixed tasks.

    python bench/accuracy.py TASKS [--peers none] [--json]

TASKS holds a folder for each task, with train.csv and test.csv; the target is `time`, and a task's name
says "interpolate" or "extrapolate". Scores recorded in peers.csv and gp_intervals.csv beside TASKS, if
there are any, count as well: each task is judged against the best score that any peer has on it.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import NormalDist, geometric_mean
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import ExtraTreesRegressor, VotingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, DotProduct, Matern, WhiteKernel
from sklearn.linear_model import LinearRegression
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OneHotEncoder
from threadpoolctl import threadpool_limits

from mlperf_predict import Predictor

LEVEL = 0.9
OURS, PROCESS, NETWORKS = "ours", "gaussian_process", "sklearn_mlp"

# ln(time) at the test points, and the bounds of its interval if the learner has one.
Answer = tuple[np.ndarray, tuple[np.ndarray, np.ndarray] | None]


def gaussian_process(columns: int) -> Any:
    matern = ConstantKernel() * Matern(np.ones(columns), (1e-2, 1e3), nu=1.5)
    return GaussianProcessRegressor(matern + ConstantKernel() * DotProduct() + WhiteKernel(1e-2, (1e-8, 1)))


def five_networks(columns: int) -> Any:
    settings = {"activation": "tanh", "solver": "lbfgs", "alpha": 0.03, "max_iter": 1000}
    networks = [MLPRegressor(hidden_layer_sizes=(32, 32), random_state=seed, **settings) for seed in range(5)]
    return VotingRegressor([(str(seed), network) for seed, network in enumerate(networks)])


def lightgbm(columns: int) -> Any:
    from lightgbm import LGBMRegressor

    return LGBMRegressor(
        n_estimators=1500, learning_rate=0.03, num_leaves=15, min_child_samples=3, n_jobs=1, verbose=-1
    )


PEERS: dict[str, Callable[[int], Any]] = {
    PROCESS: gaussian_process,
    NETWORKS: five_networks,
    "extra_trees": lambda columns: ExtraTreesRegressor(300, random_state=0),
    "lightgbm": lightgbm,
    "power_law": lambda columns: LinearRegression(),
}


def answer_ourselves(inputs: pd.DataFrame, times: pd.Series, points: pd.DataFrame) -> Answer:
    model = Predictor().fit(inputs, times)
    low, high = model.predict_interval(points, LEVEL)
    return np.log(model.predict(points)), (np.log(low), np.log(high))


def answer_by_peer(name: str, inputs: pd.DataFrame, times: pd.Series, points: pd.DataFrame) -> Answer:
    """Peers get log inputs in [-1, 1], one-hot categories and standardised log time."""
    has_zeros = (inputs.select_dtypes("number").min() <= 0).to_numpy()
    numbers = make_pipeline(FunctionTransformer(lambda x: np.log(x + has_zeros)), MinMaxScaler((-1, 1)))
    encoder = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (
            OneHotEncoder(sparse_output=False, handle_unknown="ignore"),
            make_column_selector(dtype_exclude="number"),
        ),
    )
    known, asked, log_times = encoder.fit_transform(inputs), encoder.transform(points), np.log(times)
    centre, scale = log_times.mean(), log_times.std()
    peer = PEERS[name](known.shape[1]).fit(known, (log_times - centre) / scale)
    if name != PROCESS:
        return centre + scale * peer.predict(asked), None
    mean, deviation = peer.predict(asked, return_std=True)
    middle, half_width = centre + scale * mean, scale * deviation * NormalDist().inv_cdf((1 + LEVEL) / 2)
    return middle, (middle - half_width, middle + half_width)


def score(task: Path, learner: str) -> dict[str, Any]:
    train, test = (pd.read_csv(task / f"{part}.csv") for part in ("train", "test"))
    question = train.drop(columns="time"), train["time"], test.drop(columns="time")
    start = time.process_time()
    predicted, bounds = answer_ourselves(*question) if learner == OURS else answer_by_peer(learner, *question)
    record: dict[str, Any] = {"task": task.name, "peer": learner, "cpu_seconds": time.process_time() - start}
    measured = np.log(test["time"].to_numpy())
    record["log_error"] = 100 * np.abs(predicted - measured).mean()
    if bounds is not None:
        low, high = bounds
        missed_by = np.maximum(low - measured, measured - high).clip(min=0)
        record["coverage"] = (missed_by == 0).mean()
        record["interval_score"] = 100 * (high - low + 2 / (1 - LEVEL) * missed_by).mean()
    return record


def compare(scores: pd.DataFrame, recorded: Path) -> pd.DataFrame:
    """A row a task."""
    ours, peers = scores[scores.peer == OURS].set_index("task"), [scores[scores.peer != OURS]]
    peers += [
        pd.read_csv(path) for name in ("peers", "gp_intervals") if (path := recorded / f"{name}.csv").exists()
    ]
    rivals = pd.concat(peers)
    best = (
        rivals.dropna(subset="log_error").sort_values("log_error").groupby("task").first().reindex(ours.index)
    )
    return pd.DataFrame(
        {
            "ours": ours.log_error,
            "best peer": best.peer,
            "its error": best.log_error,
            "ratio": ours.log_error / best.log_error,
            "coverage": ours.coverage,
            "interval ratio": ours.interval_score
            / rivals.groupby("task").interval_score.min().reindex(ours.index),
            "CPU s": ours.cpu_seconds,
        }
    )


def summarise(table: pd.DataFrame, scores: pd.DataFrame) -> None:
    for kind in ("interpolate", "extrapolate"):
        if len(tasks := table[table.index.str.contains(kind)].dropna()):
            print(
                f"{kind}: ratio {geometric_mean(tasks.ratio):.3f} (worst {tasks.ratio.max():.2f}), coverage "
                f"{tasks.coverage.mean():.1%}, interval ratio {geometric_mean(tasks['interval ratio']):.3f}"
            )
    seconds = scores.groupby("peer").cpu_seconds.sum()
    for peer, spent in seconds.drop(OURS).items():
        print(
            f"CPU time: ours {seconds[OURS]:.1f} s, {peer} {spent:.1f} s, ratio {seconds[OURS] / spent:.2f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--peers", nargs="+", choices=[*PEERS, "none"], default=list(PEERS))
    parser.add_argument("--json", action="store_true", help="print every score instead of the table")
    arguments = parser.parse_args()
    tasks = sorted(path.parent for path in arguments.tasks.rglob("train.csv"))
    if not tasks:
        parser.error(f"{arguments.tasks} holds no folder with a train.csv")

    warnings.simplefilter("ignore", ConvergenceWarning)
    Predictor().fit({"x": [1, 2, 4]}, [3, 2, 1])  # imports torch, which is no part of a fit's time
    records = []
    for task in tasks:
        print(task.name, file=sys.stderr)
        with threadpool_limits(1):
            records += [score(task, name) for name in [OURS, *arguments.peers] if name != "none"]
    scores = pd.DataFrame(records)
    if arguments.json:
        print(scores.to_json(orient="records", indent=1))
        return
    table = compare(scores, tasks[0].parents[1])
    print(table.round(2).to_string())
    summarise(table, scores)


if __name__ == "__main__":
    main()
