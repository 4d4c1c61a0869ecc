"""What a run that was stopped says of its time.

It is stopped by the wall clock, while the program may time only a part of its run. The table's longest
finished run is the most like it, and shows how large that part is.
"""

from dataclasses import replace

import pandas as pd

from mlperf_predict.measure.saved_table import Row
from mlperf_predict.measure.study import STOPPED_AFTER
from mlperf_predict.table.provenance import Provenance

_LONGEST_RUN = "longest_run"  # its key in the record of the machine
_LEAST_SHARE = 0.5  # below this, a run has more likely outlasted its limit in the part that is not timed


def stopped_after(row: Row) -> float:
    """Seconds by the wall clock, or 0 for a run that finished."""
    seconds = pd.to_numeric(row.get(STOPPED_AFTER) or 0, "coerce")
    return float(seconds) if seconds > 0 else 0.0


def with_finished_run(provenance: Provenance, time: float, wall_time: float) -> Provenance | None:
    """The record with this run as the longest, or None if it is not."""
    if wall_time <= provenance.machine.get(_LONGEST_RUN, {}).get("wall_time", 0):
        return None
    longest = {"time": time, "wall_time": wall_time}
    return replace(provenance, machine=provenance.machine | {_LONGEST_RUN: longest})


def lower_bound(seconds: float, provenance: Provenance) -> float | str:
    """Of the `time` of a run that was stopped after `seconds`. Empty if nothing can be said."""
    if not (longest := provenance.machine.get(_LONGEST_RUN)):
        return seconds if provenance.machine.get("clock", "wall") == "wall" else ""
    share = min(longest["time"] / longest["wall_time"], 1.0)
    return seconds * share if share >= _LEAST_SHARE else ""
