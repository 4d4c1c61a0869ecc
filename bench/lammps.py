"""LAMMPS predicted beyond its table, beside what was then measured. The figures of docs/profiling.md.

python bench/lammps.py
"""

import numpy as np
import pandas as pd

from mlperf_predict import train
from mlperf_predict.resources import WORKLOADS

FOLDER = WORKLOADS / "lammps"
AXES = ["processors", "cells", "link_mbit"]
PARTS = ["comp_time", "comm_time"]


def crossover(links: np.ndarray, comp: np.ndarray, comm: np.ndarray) -> float:
    """The rate of the link below which communication takes longer than computation."""
    return float(np.exp(np.interp(0, np.log(comp / comm), np.log(links))))


def main() -> None:
    comp, comm, total = (train(FOLDER / "lammps.csv", model=model) for model in ("comp", "comm", "auto"))
    truth = pd.read_csv(FOLDER / "beyond.csv").groupby(AXES, as_index=False)[[*PARTS, "time"]].median()
    answers = [run.predict(truth[AXES])[["predicted", "low", "high"]] for run in (comp, comm, total)]
    two, one = answers[0] + answers[1], answers[2]
    for row, measured in truth.iterrows():
        cells = [
            *(f"{measured[axis]:g}" for axis in AXES),
            *(f"{answers[k]['predicted'][row]:.2f} / {measured[part]:.2f}" for k, part in enumerate(PARTS)),
            f"{measured['time']:.2f}",
            *("{:.2f} ({:.1f} to {:.1f})".format(*answer.loc[row]) for answer in (two, one)),
        ]
        print(f"| {' | '.join(cells)} |")
    for name, answer in {"Two networks": two, "One network": one}.items():
        errors = answer["predicted"] / truth["time"] - 1
        inside = truth["time"].between(answer["low"], answer["high"]).sum()
        print(f"{name}: mean error {errors.abs().mean():.1%}, bias {errors.mean():+.1%}, {inside} inside")
    links = np.geomspace(50, 1000, 60)
    for size, rows in truth[truth["processors"] == 2].groupby("cells"):
        points = pd.DataFrame({"processors": 2, "cells": size, "link_mbit": links})
        predicted = crossover(links, *(run.predict(points)["predicted"].to_numpy() for run in (comp, comm)))
        _, offset = np.polyfit(np.log(rows["comp_time"] / rows["comm_time"]), np.log(rows["link_mbit"]), 1)
        print(f"Crossover at {size} cells: predicted {predicted:.0f} Mbit/s, measured {np.exp(offset):.0f}")


if __name__ == "__main__":
    main()
