"""Do a profile's counts help to predict its communication time? The figures of docs/profiling.md.

python bench/counts.py
"""

import numpy as np
import pandas as pd

from mlperf_predict.models.model import Model
from mlperf_predict.resources import WORKLOADS
from mlperf_predict.runs.measured_counts import COUNTS, fit_law
from mlperf_predict.table.formulas import add_derived

AXES = ["processors", "cells", "link_mbit"]


def score(runs: pd.DataFrame, test: pd.DataFrame, counts: tuple[str, ...]) -> str:
    """The mean error on the medians of several ranks, and how many of them the 90% intervals hold."""
    laws = {name: fit_law(runs[AXES], runs[name], "processors") for name in counts}
    model = Model(derived=laws).fit(add_derived(runs[AXES], laws), runs["comm_time"])
    truth = test[test["processors"] > 1].groupby(AXES, as_index=False)["comm_time"].median()
    measured, (predicted, low, high) = truth["comm_time"], model.predict_with_interval(truth[AXES])
    error = np.mean(abs(predicted / measured - 1))
    return f"{error:.1%} ({measured.between(low, high).sum()}/{len(truth)})"


def main() -> None:
    table, beyond = (pd.read_csv(WORKLOADS / "lammps" / name) for name in ("lammps.csv", "beyond.csv"))
    for ranks, runs in {"1, 2, 4": table, "2, 4": table[table["processors"] > 1]}.items():
        held_out = {
            "every fifth point": runs.groupby(AXES).ngroup() % 5 == 2,
            "the largest size": runs["cells"] == runs["cells"].max(),
            "the slowest link": runs["link_mbit"] == runs["link_mbit"].min(),
        }
        splits = {name: (runs[~test], runs[test]) for name, test in held_out.items()} | {
            "`beyond.csv`": (runs, beyond)
        }
        for name, (known, test) in splits.items():
            print(f"| {ranks} | {name} | {score(known, test, ())} | {score(known, test, COUNTS)} |")


if __name__ == "__main__":
    main()
