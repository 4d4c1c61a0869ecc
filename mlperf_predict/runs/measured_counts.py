"""The counts of a profiled table as inputs of the communication model, as in Yavuz's paper.

A count is a result, unknown at a new point. So each gets a law of its own: a formula, fitted to the same
rows as the model, by which the model fills the count in. docs/profiling.md measures what that gains.
"""

from dataclasses import replace
from keyword import iskeyword

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from mlperf_predict.table.formulas import add_derived
from mlperf_predict.table.measurements import Measurements

COUNTS = ("mpi_calls", "mpi_bytes")

_MOST_CASES = 20  # of rank counts, or of one input's labels: each lengthens the formula
_SHIFTS = 50  # tried for an input
_FEWEST_VALUES = 4  # three would fit some shift by chance
_GAIN = 0.2  # the share of the error that a shift may leave


def with_counts(measurements: Measurements, processors: str | None) -> Measurements:
    """A profiled table of communication times, with its counts as derived inputs. Any other, as it is."""
    runs, inputs = measurements.frame, measurements.inputs
    points = runs[[name for name in inputs if name.isidentifier() and not iskeyword(name)]]
    counts = runs.reindex(columns=list(COUNTS)).apply(pd.to_numeric, errors="coerce")
    profiled = counts.notna().all(axis=None) and counts.columns.intersection(inputs).empty
    if not (profiled and measurements.target == "comm_time" and processors and processors in points):
        return measurements
    laws = {name: fit_law(points, counts[name], processors) for name in COUNTS}
    stopped, provenance = measurements.lower_bounds, measurements.provenance
    return replace(
        measurements,
        frame=add_derived(runs, laws),  # as at a new point, so that a law's bias cancels
        lower_bounds=add_derived(stopped, laws) if len(stopped) else stopped,
        inputs=[*inputs, *laws],
        provenance=replace(provenance, derived=provenance.derived | laws),
    )


def fit_law(points: pd.DataFrame, counts: pd.Series, processors: str) -> str:
    """A formula for a count, at least 1 so that it has a logarithm.

    How a program divides its work changes by leaps with the ranks. So a rank count that was measured at every
    value of the other inputs has a power law of its own, and one law of all but one rank serves the rest.
    """
    logs, ranks = np.log(counts.clip(lower=1).astype(float)), points[processors]
    others = points.drop(columns=processors)
    several = (ranks > 1) | (ranks.max() <= 1)
    law = _power_law(points[several], logs[several], processors)
    for level in sorted(ranks.unique().tolist())[:_MOST_CASES]:
        if level == 1 or others[ranks == level].nunique().equals(others.nunique()):
            own = _power_law(others[ranks == level], logs[ranks == level], processors)
            law = f"{own} if {processors} == {level} else {law}"
    return f"max(round(exp({law})), 1)"


def _power_law(points: pd.DataFrame, logs: pd.Series, processors: str) -> str:
    """The logarithm of a product of (x + shift)^exponent over the numbers, and a factor for each label.

    A shift stands for the width of a halo, or -1 for all the ranks but one. It is kept only where it makes
    the law all but exact.
    """
    shifts = dict.fromkeys(points, 0.0)
    text, error = _least_squares(points, logs, shifts)
    for name, values in points.items():
        if _is_positive(values) and values.nunique() >= _FEWEST_VALUES:
            tried = [-1.0] if name == processors else np.linspace(0, values.median(), _SHIFTS)[1:].tolist()
            fits = {shift: _least_squares(points, logs, shifts | {name: shift}) for shift in tried}
            best = min(fits, key=lambda shift: fits[shift][1])
            if fits[best][1] < _GAIN * error - 1e-9:
                shifts[name], (text, error) = best, fits[best]
    return text


def _least_squares(points: pd.DataFrame, logs: pd.Series, shifts: dict[str, float]) -> tuple[str, float]:
    """The fitted formula, and its root mean square error."""
    terms = {"1": np.ones(len(points))}
    for name, values in points.loc[:, points.nunique() > 1].items():
        if _is_positive(values):
            for shift in (shifts[name], max(shifts[name], 0.0)):  # p - 1 comes beside p
                terms[f"log({name} + {shift:.9g})"] = np.log(values.to_numpy(dtype=float) + shift)
        else:
            for label in values.unique().tolist()[1:_MOST_CASES]:
                terms[f"({name} == {label!r})"] = (values == label).to_numpy(dtype=float)
    design = np.column_stack(list(terms.values()))
    weights = np.linalg.lstsq(design, logs)[0]
    text = " + ".join(f"{weight:.9g} * {term}" for weight, term in zip(weights, terms, strict=True))
    return text, float(np.std(design @ weights - logs))


def _is_positive(values: pd.Series) -> bool:
    return is_numeric_dtype(values) and values.min() > 0
