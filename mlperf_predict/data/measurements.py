"""The one table that every format is read into."""

from dataclasses import dataclass, field

import pandas as pd

from mlperf_predict.data.provenance import Provenance

TIME = "time"


@dataclass(frozen=True)
class SkippedRow:
    file: str
    line: int
    reason: str


@dataclass(frozen=True)
class Measurements:
    """A row a run, in the order of measurement: the inputs, `time` in seconds, and any other columns."""

    frame: pd.DataFrame
    inputs: list[str]
    target: str = TIME  # the column of the source that `time` came from
    left_out: dict[str, str] = field(default_factory=dict)  # column: why it is no input
    skipped: list[SkippedRow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what the reader assumed
    provenance: Provenance = field(default_factory=Provenance)

    def configurations(self) -> pd.DataFrame:
        """A row for each distinct set of inputs, with the median time of its runs."""
        runs = self.frame.groupby(self.inputs, sort=False, observed=True, dropna=False)
        return runs[TIME].median().reset_index()
