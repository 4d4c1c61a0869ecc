"""The two ends of `make demo`. Between them, it trains and evaluates with the usual commands.

    python bench/demo.py measure FOLDER    time the Monte Carlo pricer on this machine, with real MPI
    python bench/demo.py compare FOLDER    predict a larger run that the networks never saw

A shared machine's speed drifts by tens of percent within seconds. So every configuration runs once in each
of many short, shuffled rounds, and the drift hits all of them alike. The larger run is in the same rounds.
"""

import argparse
import logging
from pathlib import Path

import pandas as pd
from scipy.stats import trim_mean
from workloads.monte_carlo_table import share_launches

from mlperf_predict import Run
from mlperf_predict.measure.campaign import Campaign
from mlperf_predict.measure.launchers.launcher import make_launcher, usable_cores
from mlperf_predict.measure.study import Study, read_workload
from mlperf_predict.messages import say

LARGER = {"processors": 2, "trials": 960, "variates": 2048, "strikes": 8000}  # four times the most trials
TRIMMED = 0.1  # of a row's runs at either end. Where the speed jumps between two levels, a median jumps too.


def measure(folder: Path) -> None:
    keys = read_workload("monte_carlo", "demo")
    # A rank without a core of its own would time the scheduler.
    study = Study.parse(keys | {"constraints": [f"processors <= {max(usable_cores(), 2)}"]})
    points = pd.concat([study.points(), pd.DataFrame([LARGER])])
    folder.mkdir(parents=True, exist_ok=True)
    say(f"Measuring {len(points)} configurations of a Monte Carlo pricer, in {study.repetitions} rounds.")
    launcher = share_launches(make_launcher("local"))
    campaign = Campaign(study, launcher, folder / "all.csv", command="make demo")
    with campaign.opened():
        campaign.make(campaign.pending(points))
    if campaign.failures:
        raise SystemExit(f"{len(campaign.failures)} runs failed; the first at {campaign.failures[0]}")
    # As in the shipped table, the odd rounds make one row and the even rounds another.
    runs = campaign.table().assign(repetition=lambda runs: 2 - runs["repetition"] % 2)
    halves = runs.groupby([*study.inputs, "repetition"])[["comp_time", "comm_time"]]
    runs = halves.agg(trim_mean, TRIMMED).reset_index().eval("time = comp_time + comm_time")
    is_larger = runs["trials"] == LARGER["trials"]
    runs[is_larger].to_csv(folder / "larger.csv", index=False)
    runs[~is_larger].to_csv(folder / "measured.csv", index=False)
    campaign.provenance.save_beside(folder / "measured.csv")


def comparison(folder: Path) -> str:
    answer = 1000 * Run.load(folder).predict(**LARGER).iloc[0][["predicted", "low", "high"]]
    measured = 1000 * pd.read_csv(folder / "larger.csv")["time"].median()
    setting = ", ".join(f"{name}={value}" for name, value in LARGER.items())
    lines = [
        f"\nA run with four times the most trials that the networks saw ({setting}):",
        f"  predicted  {answer.predicted:.1f} ms (90% interval: {answer.low:.1f} to {answer.high:.1f})",
        f"  measured   {measured:.1f} ms, so the error is {answer.predicted / measured - 1:+.1%}",
        *(f"Report: {report}" for report in sorted(folder.rglob("report.html"))),
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=["measure", "compare"])
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    if arguments.step == "measure":
        measure(arguments.folder)
    else:
        logging.disable(logging.WARNING)  # that the point lies beyond the data is the purpose here
        print(comparison(arguments.folder))
