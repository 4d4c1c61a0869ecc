"""Fits that do not depend on one another, spread by joblib where there are enough of them."""

import time
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from joblib.parallel import get_active_backend

from mlperf_predict.errors import UserError
from mlperf_predict.messages import Advance
from mlperf_predict.models.model import Model

_WORTH_SPREADING = 60.0  # CPU seconds of work; each worker spends several on its imports


def run_tasks(function: Callable[..., Any], tasks: Iterable[Any], count: int, advance: Advance) -> list[Any]:
    """`function(task)` for each. A caller's `joblib.parallel_config` decides where, if there is one."""
    results: list[Any] = []
    waiting, workers, seconds = iter(tasks), get_active_backend()[1], 0.0
    for task in islice(waiting, 0 if workers else 2):  # the first pays for imports; the second tells the cost
        start = time.thread_time()
        results.append(function(task))
        seconds = time.thread_time() - start
        advance(len(results), count)
    if not workers and seconds * (count - len(results)) > _WORTH_SPREADING:
        workers = -1
    for result in Parallel(n_jobs=workers, return_as="generator")(map(delayed(function), waiting)):
        results.append(result)
        advance(len(results), count)
    return results


def fit_each(
    settings: Mapping[str, Any],
    tables: Mapping[int, tuple[pd.DataFrame, np.ndarray, np.ndarray]],
    advance: Advance,
) -> dict[int, Model]:
    """An ordinary model of each group that has the rows for one, from its inputs, times and stopped runs."""
    models = run_tasks(_fit_one, ((settings, *table) for table in tables.values()), len(tables), advance)
    fitted = {group: model for group, model in zip(tables, models, strict=True) if isinstance(model, Model)}
    if models and not fitted and settings["method"] != "ensemble":
        raise UserError(f"method={settings['method']} fits none of the groups. {models[0]}")
    return fitted


def _fit_one(task: tuple[Mapping[str, Any], pd.DataFrame, np.ndarray, np.ndarray]) -> Model | UserError:
    settings, runs, times, stopped = task
    bounds = (runs[stopped], times[stopped]) if stopped.any() else None
    try:
        return Model(**settings).fit(runs[~stopped], times[~stopped], lower_bounds=bounds)
    except UserError as refusal:
        return refusal
