"""Runs with the same inputs are repetitions of one configuration."""

import numpy as np
import pandas as pd


def number_configurations(inputs: pd.DataFrame, *, sort: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Each run's configuration, and each configuration's first run.

    They are numbered as they first appear or, with `sort`, by their values, so that row order plays no part.
    """
    configuration = np.zeros(len(inputs), dtype=int)
    if len(inputs.columns):
        groups = inputs.groupby(list(inputs.columns), sort=sort, observed=True, dropna=False)
        configuration = groups.ngroup().to_numpy()
    return configuration, np.unique(configuration, return_index=True)[1]


def medians(values: np.ndarray | pd.Series, configuration: np.ndarray) -> np.ndarray:
    """Of each configuration's runs."""
    return pd.Series(np.asarray(values)).groupby(configuration).median().to_numpy(copy=True)
