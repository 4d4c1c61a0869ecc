"""Measure the shipped table `monte_carlo`: the emulated study, in shuffled rounds, with the CPU's speed.

    python bench/workloads/monte_carlo_table.py runs.csv TABLE.csv

`runs.csv` holds the runs as they are made, so that the same command goes on after a stop.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from mlperf_predict.measure.campaign import Campaign
from mlperf_predict.measure.job import Job, Outcome
from mlperf_predict.measure.launchers.launcher import Launcher, make_launcher
from mlperf_predict.measure.study import Study, read_workload

PROBLEM = ("trials", "variates", "strikes")
RECORDED = ("price", "standard_error", "oversubscribed")
COMMAND = (
    "{python} {workloads}/monte_carlo.py --speed --trials {trials} --variates {variates} --strikes {strikes}"
)


def share_launches(launcher: Launcher) -> Launcher:
    """A launch costs ten times as much as a run, so a round's runs on one link and rank count share one."""
    run_each = launcher.run

    def run(jobs: Iterable[Job]) -> Iterator[Outcome]:
        launches: dict[tuple[int, int | None, int | None], list[Job]] = defaultdict(list)
        for job in jobs:
            if "--trials" not in job.argv:  # a probe
                yield from run_each([job])
                continue
            launches[job.repetition, job.point.get("link_mbit"), job.ranks].append(job)
        merged = (_as_one(batch) for batch in launches.values())
        for batch, outcome in zip(launches.values(), run_each(merged), strict=True):
            lines = [""] * len(batch) if outcome.failure else outcome.stdout.splitlines()
            for job, line in zip(batch, lines, strict=True):
                yield replace(outcome, job=job, stdout=line, wall_time=outcome.wall_time / len(batch))

    launcher.run = run  # type: ignore[method-assign]
    return launcher


def _as_one(batch: list[Job]) -> Job:
    lists = [word for name in PROBLEM for word in (f"--{name}", *(str(job.point[name]) for job in batch))]
    return replace(batch[0], argv=[*batch[0].argv[:3], *lists])


def condense(runs: pd.DataFrame, inputs: list[str]) -> pd.DataFrame:
    """Two rows a configuration: the means of its odd and of its even rounds.

    The speed varies far more than the time at a given speed. The median of single runs would therefore be
    the one run at the median speed, with all of its noise, whereas means average that noise away.
    """
    runs = runs.assign(pace=1 / runs["cpu_speed"], repetition=2 - runs["repetition"] % 2)
    # A disturbance only ever lengthens communication, which needs no speed: there the median is better.
    how = {"comp_time": "mean", "pace": "mean", "comm_time": "median"} | dict.fromkeys(RECORDED, "first")
    rows = runs.groupby([*inputs, "repetition"], sort=False).agg(how)
    rows = rows.reset_index().assign(time=lambda rows: rows["comp_time"] + rows["comm_time"])
    # A configuration has one value of each input, so its speed is a median over its rows, as its time is.
    rows["cpu_speed"] = 1 / rows.groupby(["processors", *PROBLEM])["pace"].transform("median")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", type=Path)
    parser.add_argument("table", type=Path)
    parser.add_argument("--rounds", type=int, default=8)
    arguments = parser.parse_args()

    keys = read_workload("monte_carlo", "emulated")
    inputs = Study.parse(keys).inputs
    units = keys.pop("units")
    del keys["probes"]["cpu_speed"]  # the program prints it for each run
    study = Study.parse(keys | {"command": COMMAND, "repetitions": arguments.rounds})
    launcher = share_launches(make_launcher("emulated"))
    campaign = Campaign(study, launcher, arguments.runs)
    with campaign.opened(extend=True):
        campaign.make(campaign.pending(study.points()))
    if campaign.failures:
        raise SystemExit(f"{len(campaign.failures)} runs failed; the first at {campaign.failures[0]}")

    record = campaign.provenance
    rows = condense(pd.read_csv(arguments.runs), ["link_mbit", *study.inputs])
    columns = ["link_mbit", *inputs, *record.times, "repetition", *RECORDED]
    rows.round({"cpu_speed": 1})[columns].to_csv(arguments.table, index=False, float_format="%.6g")
    replace(
        record,
        inputs=inputs,
        derived=record.derived | {"cpu_speed": f"{rows['cpu_speed'].median():.0f}"},  # unless a user knows it
        command=f"python monte_carlo_table.py runs.csv {arguments.table.name} --rounds {arguments.rounds}",
        study=record.study | {"units": units},
    ).save_beside(arguments.table)


if __name__ == "__main__":
    main()
