"""The predicted time at new points, from one run or from the runs of a program's parts."""

from collections.abc import Sequence

import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.runs.trained_run import TrainedRun
from mlperf_predict.table.measurements import TIME


def predict(runs: Sequence[TrainedRun], points: pd.DataFrame, level: float) -> pd.DataFrame:
    """The completed points, then `predicted`, `low`, `high` and `extrapolated`.

    Several runs add up, and each part gets a column. Their bounds add up too, which is exact if the parts'
    errors move together and errs on the wide side otherwise.
    """
    parts = [run.measurements.target for run in runs]
    if len(runs) > 1 and (len(set(parts)) < len(parts) or TIME in parts):
        raise UserError(
            f"These runs predict {', '.join(parts)}, which are not the parts of one total. "
            f"Name one run, as in run={runs[0].folder}, or a comp and a comm run: run=COMP,COMM."
        )
    for run in runs:
        points = run.predictor.complete(points)
    points = points.reset_index(drop=True)
    middles, lows, highs = zip(
        *(run.predictor.predict_with_interval(points, level) for run in runs), strict=True
    )
    times = {f"predicted_{part}": middle for part, middle in zip(parts, middles, strict=True)}
    outside = zip(*(run.predictor.extrapolated(points) for run in runs), strict=True)
    answers = pd.DataFrame(
        {
            **(times if len(runs) > 1 else {}),
            "predicted": sum(times.values()),
            "low": sum(lows),
            "high": sum(highs),
            "extrapolated": [", ".join(dict.fromkeys(n for names in row for n in names)) for row in outside],
        }
    )
    stale = [name for name in answers if name in points and name not in input_names(runs)]
    return pd.concat([points.drop(columns=stale), answers], axis="columns")


def input_names(runs: Sequence[TrainedRun]) -> list[str]:
    return list(dict.fromkeys(name for run in runs for name in run.measurements.inputs))
