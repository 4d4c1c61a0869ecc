"""How good advice is: the regret of its picks, and how often its requests hold.

    python bench/advise.py TABLES
    python bench/advise.py TABLES --beyond time      (or memory)

For each seed the model learns the runs of a random half of a table's configurations. A problem is one
value of every input but the resources, and its options are all the configurations measured for it. In a
table without resources the numeric inputs are the options, as in tuning a kernel.

With --beyond it learns the small end of an axis, and the requests are judged by how far beyond they lie.
"""

import argparse
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from mlperf_predict import train
from mlperf_predict.questions.advise.advice import find_answers
from mlperf_predict.questions.advise.options import Options
from mlperf_predict.questions.advise.problem import Problem, ProblemSettings
from mlperf_predict.report.terminal import show
from mlperf_predict.runs.application import Application

MOST_TRAINING = 400
MOST_PROBLEMS = 30
FEWEST_OPTIONS = 3
DEADLINE = 2  # times the measured best
PROBABILITY, EFFICIENCY = 0.95, 0.7
SETTINGS = ProblemSettings(any_layout=False, probability=PROBABILITY, level=0.9)
REACHES = [1, 2, 4, 8, 16, np.inf]

Score = tuple[str, float]


def learn(runs: pd.DataFrame, inputs: list[str], method: str, seed: int = 0) -> Application:
    return train(runs[[*inputs, "time"]], method=method, seed=seed, inputs=inputs)._application


def judge(problem: Problem, times: np.ndarray, seen: np.ndarray) -> Iterator[Score]:
    """`times` are the options' measured medians, and `seen` marks those that were trained on."""
    deadline = DEADLINE * times.min()
    options = Options(problem, deadline)
    answers = find_answers(options, EFFICIENCY)
    picks = {answer.question: answer.pick for answer in answers if answer.pick is not None}
    yield "fastest_regret", times[picks["fastest"]] / times.min() - 1
    if seen.any():
        yield "best_seen_regret", times[seen].min() / times.min() - 1
    if len(options.curve) == 1:
        return
    costs, counts = times * options.rates.per_second[options.rates.charged].to_numpy(), options.counts
    yield "deadline_refused", "cheapest" not in picks
    if "cheapest" in picks:
        yield "deadline_missed", times[picks["cheapest"]] > deadline
        yield "cheapest_regret", max(costs[picks["cheapest"]] / costs[times <= deadline].min() - 1, 0)
    if "efficient" in picks:
        base = times[counts == counts.min()].min()
        limit = counts[options.efficiency_of(times, base, counts / counts.min()) >= EFFICIENCY].max()
        yield "efficient_within_2x", 0.5 <= counts[picks["efficient"]] / limit <= 2
        yield "efficient_exact", counts[picks["efficient"]] == limit


def on_a_half(runs: pd.DataFrame, inputs: list[str], method: str, seed: int) -> Iterator[Score]:
    table = (
        runs.groupby(inputs)["time"]
        .median()
        .reset_index()
        .sample(frac=1, random_state=seed, ignore_index=True)
    )
    table["seen"] = table.index < min(len(table) // 2, MOST_TRAINING)
    seen = runs[inputs].merge(table, how="left")["seen"].to_numpy()
    application = learn(runs[seen], inputs, method, seed)
    design, unseen = application.design, answerable(application, runs[~seen])
    yield (
        "wall_time_held",
        (unseen["time"] <= application.forecast(unseen[inputs]).quantile(PROBABILITY)).mean(),
    )

    choices = design.resources or [name for name in inputs if design[name].is_number]
    fixed = [name for name in inputs if name not in choices]
    groups = (
        [group for _, group in answerable(application, table).groupby(fixed, sort=False)] if fixed else []
    )
    for group in [group for group in groups if len(group) >= FEWEST_OPTIONS][:MOST_PROBLEMS]:
        problem = Problem(
            application, design, group[inputs].reset_index(drop=True), SETTINGS, scaling=design.scaling
        )
        yield from judge(problem, group["time"].to_numpy(), group["seen"].to_numpy())


def beyond(runs: pd.DataFrame, inputs: list[str], method: str, cuts: int) -> Iterator[Score]:
    """The share of runs under the 95% bound, whether or not `advise` would state it."""
    axis = next(name for name in ("nodes", "cores", "gpus", "ranks", "size", inputs[-1]) if name in inputs)
    for largest in np.unique(runs[axis])[2:-1][:cuts]:
        application = learn(runs[runs[axis] <= largest], inputs, method)
        unseen = answerable(application, runs[runs[axis] > largest])
        held = unseen["time"] <= application.forecast(unseen[inputs]).quantile(PROBABILITY)
        reach = pd.cut(application.design.reach(unseen[inputs]).round(3), REACHES)
        yield from (
            (f"held_to_{span.right:g}x", share)
            for span, share in held.groupby(reach, observed=True).mean().items()
        )


def answerable(application: Application, runs: pd.DataFrame) -> pd.DataFrame:
    """Without new labels, and new values of an input that never varied."""
    design = application.design
    names = [name for name in design.names if name in design.constants or not design[name].is_number]
    for name in names:
        runs = runs[runs[name].isin(design.measured[name])]
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "tables", type=Path, nargs="+", help="CSV tables with a `time` column, or their folder"
    )
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--method", default="ensemble")
    parser.add_argument("--beyond", choices=["time", "memory"])
    parser.add_argument("--cuts", type=int, default=3, help="of each table's axis, with --beyond")
    arguments = parser.parse_args()
    logging.getLogger("mlperf_predict").setLevel("ERROR")
    scores = []
    for file in (file for path in arguments.tables for file in sorted(path.glob("*.csv")) or [path]):
        runs = pd.read_csv(file)
        inputs = [name for name in runs if name not in ("time", "memory", "repetition")]
        if not arguments.beyond:
            found = [
                score
                for seed in range(arguments.seeds)
                for score in on_a_half(runs, inputs, arguments.method, seed)
            ]
        elif arguments.beyond in runs:
            runs = runs.assign(time=runs[arguments.beyond]).dropna(subset="time")
            found = list(beyond(runs, inputs, arguments.method, arguments.cuts))
        else:
            continue
        scores += [(file.stem, name, 100.0 * value) for name, value in found]
    table = pd.DataFrame(scores, columns=["table", "score", "percent"]).pivot_table(
        "percent", "table", "score", sort=False
    )
    table.loc["mean"] = table.mean()
    show(table.round(1).reset_index(), "Means, in percent")


if __name__ == "__main__":
    main()
