"""A cluster's signature: equal nodes, each with a full-duplex link to one switch.

`probe` writes it, `cluster=` predicts on it, and launcher=simgrid simulates it.
"""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from mlperf_predict.errors import UserError, did_you_mean
from mlperf_predict.measure.schema import Count, Positive, PositiveOrZero, Share, checked, read_keys
from mlperf_predict.resources import CONF


@dataclass
class Cluster:
    """The settings `cluster.KEY`, and the keys of a file. `cluster=FILE` is short for `cluster.file=FILE`."""

    file: str | None = None
    cores_per_node: Annotated[Count | None, "the ranks fill each node in turn"] = None
    link_mbit: Annotated[Positive | None, "Mbit/s of a node's link"] = None
    two_way_share: Annotated[Positive | None, "the share left when long messages go both ways"] = None
    latency_us: Annotated[PositiveOrZero | None, "microseconds for a short message between nodes"] = None
    message_us: Annotated[PositiveOrZero | None, "microseconds per further message of a burst"] = None
    local_mbit: Annotated[Positive | None, "Mbit/s between two ranks of one node"] = None
    local_latency_us: Annotated[PositiveOrZero | None, "the latency within a node"] = None
    speed: Annotated[Positive | None, "of a core, relative to the machine that was profiled"] = None
    clock_mhz: Annotated[Positive | None, "the clock of a core"] = None
    core_gflops: Annotated[Positive | None, "per core, in the probe's own test; not the peak"] = None
    core_memory_gbs: Annotated[Positive | None, "GB/s per core, when all cores read at once"] = None
    operations_per_cycle: Annotated[Positive | None, "for SimGrid, if there is no core_gflops"] = None
    wire_latency_us: Annotated[PositiveOrZero | None, "the wire's part of the latency"] = None
    message_cycles: Annotated[PositiveOrZero | None, "the software's part of the latency"] = None
    payload_share: Annotated[Share | None, "the share of link_mbit that is left after headers"] = None

    def __bool__(self) -> bool:
        """Whether any setting was given."""
        return bool(self.file or self.figures)

    @property
    def figures(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "file" and value is not None}

    @property
    def latency(self) -> float | None:
        """In microseconds: as given, or else the sum of its parts."""
        if self.latency_us is not None or (self.wire_latency_us is None and self.message_cycles is None):
            return self.latency_us
        return (self.wire_latency_us or 0) + (self.message_cycles or 0) / (self.clock_mhz or math.inf)

    def read(self, directory: Path = Path()) -> Self:
        """Checked, and with the file's figures for those not given here. A file is shipped, or a path."""
        shipped, figures = {file.stem: file for file in sorted((CONF / "cluster").glob("*.yaml"))}, {}
        if self.file:
            if not (path := shipped.get(self.file, directory / Path(self.file).expanduser())).is_file():
                raise UserError(
                    f"There is no cluster or file {self.file!r}. {did_you_mean(self.file, shipped)}"
                )
            figures = checked(Cluster, read_keys(path, "cluster"), str(path)).figures
        cluster = checked(Cluster, figures | self.figures | {"file": self.file}, "The cluster")
        if cluster.message_cycles and not cluster.clock_mhz:
            raise UserError("The cluster has message_cycles but no clock_mhz. Add it, or give latency_us.")
        return cluster

    def as_yaml(self, origin: str) -> str:
        meanings = {key: Cluster.__annotations__[key].__metadata__[0] for key in self.figures}
        lines = (f"{f'{key}: {value:.10g}':28}# {meanings[key]}\n" for key, value in self.figures.items())
        return f"# {origin}\n{''.join(lines)}"
