"""From a study to its table."""

from dataclasses import asdict
from os import PathLike
from typing import Any

import pandas as pd

from mlperf_predict.config import configure
from mlperf_predict.measure.collection import CollectSettings, measure_study, pending_commands


def collect(study: str | PathLike[str] | None = None, **settings: Any) -> pd.DataFrame:
    """Measure a program as the command does, and return the whole table that `out` then holds.

    Args:
        study: The study file. `workload` or `command` may stand in for it.
        settings: Those of the command, as in `out="runs.csv"` or `launcher={"name": "slurm", "nodes": 2}`.
            With `dry_run=True` nothing is run, and the table lists the commands.
    """
    if isinstance(launcher := settings.get("launcher"), dict):
        own = {f"launcher.{key}": value for key, value in launcher.items() if key != "name"}
        settings |= {"launcher": launcher.get("name", "local"), **own}
    return collect_as_set(configure("collect", CollectSettings, {"study": study, **settings}))


def collect_as_set(settings: CollectSettings) -> pd.DataFrame:
    if settings.budget is not None or settings.goal is not None or settings.region:
        # Only this way of collecting fits models, whose imports are slow.
        from mlperf_predict.questions.suggest.adaptive_collection import collect_adaptively

        campaign = collect_adaptively(settings)
    elif settings.dry_run:
        return pd.DataFrame({"command": pending_commands(settings)})
    else:
        campaign = measure_study(settings)
    table = campaign.table()
    table.attrs["provenance"] = asdict(campaign.provenance)  # tells `train` which columns are inputs
    return table
