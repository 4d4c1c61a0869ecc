"""Any method of format 1, behind today's interface."""

from collections.abc import Mapping
from typing import Any, Self

import pandas as pd

from mlperf_predict.models.format1.weighted_networks import WeightedNetworks
from mlperf_predict.models.method import Coefficient, Estimate, Method, Training
from mlperf_predict.models.registry import find_method

_FLOOR = 0.01  # of the shortest training time
_DISTANCE = {"growth_in_gaps": 2.0, "growth_outside": 8.0}


class Format1Method(Method):
    """Keeps the state as it was read, so that saving gives the same file again."""

    def __init__(self, name: str, options: Mapping[str, Any] | None, state: Mapping[str, Any]) -> None:
        self._state = dict(state)
        self._reader: WeightedNetworks | Method
        if name == "ensemble":
            self._reader = WeightedNetworks(state["panel"], state["doubt"])
        else:
            constants = {"floor": _FLOOR, "distance": state["distance"] | _DISTANCE}
            self._reader = find_method(name, options or {}).from_state(self._state | constants)

    def estimate(self, points: pd.DataFrame) -> Estimate:
        return self._reader.estimate(points)

    def coefficients(self) -> list[Coefficient]:
        return self._reader.coefficients() if isinstance(self._reader, Method) else []

    def state(self) -> dict[str, Any]:
        return self._state

    @classmethod
    def fit(cls, training: Training) -> Self:
        raise NotImplementedError("Format 1 is only read.")

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """From the whole model's state, whose settings name the method."""
        return cls(state["settings"]["method"], state["settings"]["options"], state["method"])
