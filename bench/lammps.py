"""LAMMPS predicted beyond its table, beside what was then measured. The figures of docs/profiling.md.

python bench/lammps.py [--figure docs/figures/lammps.png]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mlperf_predict import Run, train
from mlperf_predict.resources import WORKLOADS

FOLDER = WORKLOADS / "lammps"
AXES = ["processors", "cells", "link_mbit"]
PARTS = ["comp_time", "comm_time"]


def crossover(links: np.ndarray, comp: np.ndarray, comm: np.ndarray) -> float:
    """The rate of the link below which communication takes longer than computation."""
    return float(np.exp(np.interp(0, np.log(comp / comm), np.log(links))))


def draw(parts: list[Run], beyond: pd.DataFrame, path: Path) -> None:
    """Two ranks, on the slowest link of the table and on one half as fast."""
    figure = Figure(figsize=(7.5, 3.6), layout="constrained")
    axes, cells = figure.subplots(), np.geomspace(6, 26, 40)
    for link, colour in ((100, "C1"), (200, "C0")):
        answers = [run.predict(processors=2, cells=cells, link_mbit=link) for run in parts]
        total = pd.concat(answers)[["predicted", "low", "high"]].groupby(level=0).sum()
        axes.fill_between(4 * cells**3, total["low"], total["high"], color=colour, alpha=0.15, linewidth=0)
        axes.plot(
            4 * cells**3,
            total["predicted"],
            color=colour,
            label=f"predicted at {link} Mbit/s, with 90% interval",
        )
    tables = (pd.read_csv(FOLDER / "lammps.csv"), "o", "learnt from"), (beyond, "*", "measured afterwards")
    for table, marker, label in tables:
        runs = table.query("processors == 2 and link_mbit in (100, 200)")
        colours = runs["link_mbit"].map({100: "C1", 200: "C0"})
        axes.scatter(
            4 * runs["cells"] ** 3,
            runs["time"],
            90 if marker == "*" else 20,
            colours,
            marker=marker,
            zorder=3,
        )
        axes.scatter([], [], color="grey", marker=marker, label=label)
    axes.set(
        xscale="log",
        yscale="log",
        xlabel="atoms",
        ylabel="time (s)",
        title="LAMMPS on two ranks, over emulated links",
    )
    axes.yaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figure", type=Path, help="where to draw the README's figure")
    figure = parser.parse_args().figure
    comp, comm, total = (train(FOLDER / "lammps.csv", model=model) for model in ("comp", "comm", "auto"))
    truth = pd.read_csv(FOLDER / "beyond.csv").groupby(AXES, as_index=False)[[*PARTS, "time"]].median()
    if figure:
        draw([comp, comm], truth, figure)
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
