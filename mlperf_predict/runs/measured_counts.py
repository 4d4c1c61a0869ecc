"""The counts of a profile as inputs of the communication model, as in Yavuz's paper.

This is for tables that were measured on several links. For any other, on_cluster.py prices the counts.
A count is a result, unknown at a new point. So each gets a short law, fitted to the same rows as the model,
by which the model fills the count in.
"""

from collections.abc import Mapping
from dataclasses import replace
from keyword import iskeyword

import numpy as np
import pandas as pd

from mlperf_predict.models.laws.law import Notation
from mlperf_predict.models.laws.search import fit_law
from mlperf_predict.table.formulas import add_derived
from mlperf_predict.table.measurements import Measurements

COUNTS = ("mpi_calls", "mpi_bytes")

_MOST_RANK_COUNTS = 20  # with a law of their own: each lengthens the formula
_NOISE = 1e-4  # counts are all but exact


def with_counts(measurements: Measurements, roles: Mapping[str, str]) -> Measurements:
    """A profiled table of communication on several links, with its counts as derived inputs."""
    runs, inputs, processors = measurements.frame, measurements.inputs, roles.get("processors", "")
    if measurements.target != "comm_time" or (link := roles.get("link")) not in inputs:
        return measurements
    points = runs[[name for name in inputs if name.isidentifier() and not iskeyword(name) and name != link]]
    counts = runs.reindex(columns=list(COUNTS)).apply(pd.to_numeric, errors="coerce")
    if counts.isna().any(axis=None) or set(COUNTS) & set(inputs) or processors not in points:
        return measurements
    laws = {name: _formula(points, counts[name], processors) for name in COUNTS}
    stopped, provenance = measurements.lower_bounds, measurements.provenance
    return replace(
        measurements,
        frame=add_derived(runs, laws),  # as at a new point, so that a law's bias cancels
        lower_bounds=add_derived(stopped, laws) if len(stopped) else stopped,
        inputs=[*inputs, *laws],
        provenance=replace(provenance, derived=provenance.derived | laws),
    )


def _formula(points: pd.DataFrame, counts: pd.Series, processors: str) -> str:
    """At least 1, so that it has a logarithm.

    How a program divides its work changes by leaps with the ranks. So a rank count that was measured at every
    value of the other inputs has a law of its own, and one law of all but one rank serves the rest.
    """
    table = counts.clip(lower=1).groupby([points[name] for name in points], observed=True).median()
    points, counts = table.index.to_frame(index=False), table.reset_index(drop=True)
    ranks, others = points[processors], points.drop(columns=processors)
    several = (ranks > 1) | (ranks.max() <= 1)
    law = _law(points[several], counts[several])
    for level in sorted(ranks.unique().tolist())[:_MOST_RANK_COUNTS]:
        if level == 1 or others[ranks == level].nunique().equals(others.nunique()):
            own = _law(others[ranks == level], counts[ranks == level])
            law = f"{own} if {processors} == {level} else {law}"
    return f"max(round({law}), 1)"


def _law(points: pd.DataFrame, counts: pd.Series) -> str:
    """A short law or the square of one, whichever fits better. A halo's bytes go as (size + width)^2."""
    laws = {power: fit_law(points, counts ** (1 / power), _NOISE) for power in (1, 2)}
    power = min(laws, key=lambda power: np.log(laws[power].predict(points) ** power / counts).std())
    law = laws[power]
    text = Notation().sum(law.terms, map(str, law.coefficients))
    for case, own in law.cases.items():
        tests = " and ".join(f"{name} == {label!r}" for name, label in zip(law.categories, case, strict=True))
        text = f"{Notation().sum(law.terms, map(str, own))} if {tests} else {text}"
    return f"({text})**{power}"
