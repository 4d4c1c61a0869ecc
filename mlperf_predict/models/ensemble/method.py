"""The ensemble behind the interface of a method."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from mlperf_predict.models.ensemble.doubt import Doubt
from mlperf_predict.models.ensemble.family import LONG_TABLE
from mlperf_predict.models.ensemble.panel import Panel
from mlperf_predict.models.ensemble.recipe import train_panel
from mlperf_predict.models.method import Estimate, Method, Training


@dataclass(frozen=True)
class Ensemble(Method):
    panel: Panel
    doubt: Doubt
    out_of_fold: Estimate | None = None  # needed to calibrate, and so not saved

    @classmethod
    def fit(cls, training: Training) -> Self:
        with _one_thread() if len(training.times) <= LONG_TABLE else nullcontext():
            panel, errors = train_panel(training)
            features = panel.coordinates.features
            normalised = features.transform(training.inputs)
            doubt = Doubt.fit(normalised, features.span, errors)
            spread = doubt.spread(normalised, panel.verdict(training.inputs)[1])
        return cls(panel, doubt, Estimate(np.log(training.times) - errors, spread))

    def estimate(self, points: pd.DataFrame) -> Estimate:
        log_time, dissent = self.panel.verdict(points)
        return Estimate(
            log_time, self.doubt.spread(self.panel.coordinates.features.transform(points), dissent)
        )

    def held_out(self) -> Estimate | None:
        return self.out_of_fold

    def state(self) -> dict[str, Any]:
        return {"panel": self.panel.state(), "doubt": asdict(self.doubt)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        return cls(Panel.from_state(state["panel"]), Doubt(**state["doubt"]))


@contextmanager
def _one_thread() -> Iterator[None]:
    """On small matrices further threads only spin."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(threads)
