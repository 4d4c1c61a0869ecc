"""`suggest`: the points that are best measured next."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from mlperf_predict.messages import say
from mlperf_predict.planning.suggestion import suggest
from mlperf_predict.report.terminal import show
from mlperf_predict.runs.folders import find_runs


@dataclass
class Config:
    run: str | None = None
    space: dict[str, Any] = field(default_factory=dict)
    region: dict[str, Any] = field(default_factory=dict)
    budget: float | None = None
    count: int = 20


def run(config: Config) -> None:
    found = suggest(find_runs(config.run), config.space, config.region, config.budget, config.count)
    estimates = pd.DataFrame({"predicted": found.times, "core_seconds": found.costs})
    table = pd.concat([found.points.convert_dtypes(), estimates], axis="columns")
    show(table, "Measure these next, the best value first")
    for note in found.notes:
        say(note)
    full = "; count= allows more points" if len(table) == config.count else ""
    say(f"They should cost {found.costs.sum():.4g} of the budget's {found.budget:.4g} core-seconds{full}.")
    say("Next: add `> next.csv`, and give `collect` points=next.csv beside its study= and out=.")
