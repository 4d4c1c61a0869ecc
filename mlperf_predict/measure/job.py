"""One run of a program: what is asked for, with its {placeholders}, and what came of it."""

import math
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mlperf_predict.errors import UserError
from mlperf_predict.measure.schema import Count, checked
from mlperf_predict.resources import WORKLOADS

REPETITION = "repetition"
STOPPED_AFTER = "stopped_after"  # the column for the seconds that a run was given before it timed out
GPU_INPUTS = ("gpus", "gpus_per_node")
BUILT_IN = {"python": sys.executable, "workloads": str(WORKLOADS)}
NAME = r"[^\W\d][\w-]*"
# Any other brace is plain text, so that JSON and awk need no escapes. In a file, `${name}` is the program's.
IN_WORD = re.compile(rf"\{{(?P<escaped>\{{{NAME}\}})\}}|\{{(?P<name>{NAME})\}}")
IN_FILE = re.compile(rf"\{{(?P<escaped>\{{{NAME}\}})\}}|(?<!\$)\{{(?P<name>{NAME})\}}")


def fill(template: Any, values: Mapping[str, Any], placeholder: re.Pattern[str] = IN_WORD) -> Any:
    """Text, or a list or a mapping of texts. A command is a list, so a value is always one argument."""
    if isinstance(template, list):
        return [fill(item, values) for item in template]
    if isinstance(template, dict):
        return {name: fill(item, values) for name, item in template.items()}
    known = {**BUILT_IN, **values}
    return placeholder.sub(lambda hit: hit["escaped"] or str(known.get(hit["name"], hit[0])), template)


@dataclass(frozen=True)
class Job:
    """One run of the program at one point."""

    key: str  # unique in a campaign, and the same when it resumes
    argv: Sequence[str] = ()  # without mpiexec
    point: Mapping[str, Any] = field(default_factory=dict)  # axes and derived inputs
    ranks: int | None = None  # None for a program that is not an MPI job
    environment: Mapping[str, str] = field(default_factory=dict)
    timeout: float | None = None
    directory: Path = Path()  # where the command's files are
    warmup: int = 0  # runs to make and discard just before this one
    repetition: int = 1
    passed: Sequence[str] = ()  # the inputs that the program is told of
    before: Sequence[Sequence[str]] = ()  # untimed commands
    after: Sequence[Sequence[str]] = ()
    folder: Path | None = None  # its own, for the next three, whose placeholders are filled in when it runs
    templates: Mapping[str, str] = field(default_factory=dict)
    links: Sequence[str] = ()
    output: str | None = None
    profile: str | None = None
    allowance: float | None = None  # core-seconds after which it is stopped, warm-ups and steps included

    @property
    def values(self) -> dict[str, Any]:
        """What its placeholders stand for."""
        return {**self.point, REPETITION: self.repetition}

    @property
    def threads(self) -> int:
        """Of each rank, as far as the study tells."""
        threads = str(self.environment.get("OMP_NUM_THREADS", self.point.get("threads", 1)))
        return max(int(threads), 1) if threads.isdecimal() else 1

    @property
    def cores(self) -> int:
        return (self.ranks or 1) * self.threads

    def placement(self, name: str) -> int | None:
        """The input `nodes` or `ppn`. A program without ranks that is told of it gives it its own meaning."""
        if name not in self.point or (self.ranks is None and name in self.passed):
            return None
        return checked(Count, self.point[name], f"The axis {name}, which places ranks,")

    def layout(self, nodes: int | None = None, ppn: int | None = None) -> list[int]:
        """The ranks of each node by the point's `nodes` and `ppn`, or else by the arguments; or empty."""
        ranks, own_nodes, own_ppn = self.ranks, self.placement("nodes"), self.placement("ppn")
        if ranks is None:  # a script that starts its own steps, or a serial program
            return [own_ppn or 1] * (own_nodes or 1)
        if own_nodes and (own_nodes > ranks or (own_ppn and own_nodes != math.ceil(ranks / own_ppn))):
            raise UserError(
                f"{ranks} ranks cannot lie on nodes={own_nodes}{f' with ppn={own_ppn}' if own_ppn else ''}. "
                "Constrain the study with `nodes <= processors`, or let it derive `processors: nodes * ppn`."
            )
        if each := own_ppn or (not own_nodes and ppn):
            return [min(each, ranks - first) for first in range(0, ranks, each)]
        return spread(ranks, min(own_nodes or nodes or 0, ranks))


def spread(ranks: int, nodes: int) -> list[int]:
    """The ranks of each node, the fullest first."""
    return [ranks // nodes + (node < ranks % nodes) for node in range(nodes)]


@dataclass(frozen=True)
class Outcome:
    job: Job
    failure: str | None = None  # why the run does not count
    stdout: str = ""
    stderr: str = ""
    wall_time: float = 0.0
    timed_out: bool = False  # the program was still running after `wall_time`
    columns: Mapping[str, Any] = field(default_factory=dict)  # what the launcher adds to the row
    output: str | None = None  # the text of the study's output file
    cost: float = 0.0  # core-seconds of all that was done for the job

    @property
    def said(self) -> list[str]:
        """The lines of the error output that hold words."""
        return [line.strip() for line in self.stderr.splitlines() if any(map(str.isalpha, line))]

    @property
    def complaint(self) -> str:
        """The failure, with the start of the error output on the same line."""
        return f"{self.failure or 'no result'}: {' '.join(self.said)[:400].rstrip('.')}".removesuffix(": ")
