"""Reasons not to trust a campaign's times, each with its cause and remedy."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from mlperf_predict.measure.axes import has_text
from mlperf_predict.measure.study import PROCESSORS
from mlperf_predict.table.checks import check_measurements
from mlperf_predict.table.measurements import TIME, Measurements
from mlperf_predict.table.provenance import Provenance

# Some ten times what it takes to start a process, a few times mpiexec's start, and a hundred clock readings.
_SHORTEST_PROCESS = 0.02
_SHORTEST_MPI_JOB = 0.5
_SHORTEST_PRINTED = 1e-5
_SAME_SPAN = 0.1  # the share by which a profile's total may differ from `time` without a word


def timing_warnings(rows: Sequence[Mapping[str, Any]], provenance: Provenance) -> list[str]:
    if provenance.kind == "simulated":
        return []
    frame = pd.DataFrame(rows).astype(str)
    frame[TIME] = pd.to_numeric(frame[TIME], errors="coerce")
    frame = frame[frame[TIME] > 0].reset_index(drop=True)
    if frame.empty:
        return []
    axes = list(provenance.space)
    for axis in axes:
        if not has_text(provenance.space[axis]):
            frame[axis] = pd.to_numeric(frame[axis], errors="coerce")
    own = [_too_short(frame, provenance), _oversubscribed(frame), _other_span(frame, provenance)]
    return [*check_measurements(Measurements(frame, axes)).warnings, *filter(None, own)]


def _too_short(frame: pd.DataFrame, provenance: Provenance) -> str | None:
    if provenance.machine.get("clock") == "wall":
        shortest = _SHORTEST_MPI_JOB if PROCESSORS in frame else _SHORTEST_PROCESS
        cause = "starting the program is much of that. Use larger problems, or let it print its own time"
    else:
        shortest = _SHORTEST_PRINTED
        cause = (
            "reading the clock is part of that. Time many iterations together, or check the study's `unit`"
        )
    if short := int((frame[TIME] < shortest).sum()):
        return f"{short} of {len(frame)} runs are too short to time well, under {shortest:g} s: {cause}."
    return None


def _oversubscribed(frame: pd.DataFrame) -> str | None:
    if "oversubscribed" in frame and (crowded := int((frame["oversubscribed"] == "True").sum())):
        return (
            f"{crowded} of {len(frame)} runs had more ranks or threads than there are cores, and are marked "
            "`oversubscribed`. They took turns, so elapsed times there do not show how the program scales; "
            "CPU times do. Use a larger machine, or constrain the study."
        )
    return None


def _other_span(frame: pd.DataFrame, provenance: Provenance) -> str | None:
    if not provenance.study.get("profile"):
        return None
    parts = frame.reindex(columns=["comp_time", "comm_time"]).apply(pd.to_numeric, errors="coerce")
    if abs((ratio := (parts.sum(axis=1) / frame[TIME]).median()) - 1) > _SAME_SPAN:
        return (
            f"comp_time and comm_time span MPI_Init to MPI_Finalize, typically {ratio:.3g} times the study's "
            "own `time`. Their two models predict that span. To make the three agree, drop `time`."
        )
    return None
