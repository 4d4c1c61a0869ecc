"""What the four models share: which column is which variable, and a fit for each kind of traffic."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.models.distance import Distance
from mlperf_predict.models.method import Coefficient, Estimate, Method, Training
from mlperf_predict.models.published.baselines import FLOOR

MB = 1e6  # bytes
MICROSECONDS = 1e6  # a second

Variables = Mapping[str, np.ndarray]  # m, and those of n, p and t that vary
Weights = Mapping[str, float]


@dataclass(frozen=True)
class Traffic:
    """The fit for one direction and, if the table has categories, one label of each."""

    key: dict[str, Any]  # column: the value that its rows share
    ranges: dict[str, list[float]]  # variable: its smallest and largest measured value
    weights: Weights


@dataclass(frozen=True)
class TrafficModel(Method):
    columns: dict[str, str]  # variable: column
    direction: str | None
    kinds: list[Traffic]
    shortest: float
    distance: Distance
    floor: float = FLOOR

    @staticmethod
    @abstractmethod
    def solve(variables: Variables, times: np.ndarray) -> Weights: ...

    @staticmethod
    @abstractmethod
    def time(weights: Weights, variables: Variables) -> np.ndarray: ...

    @abstractmethod
    def describe(self, kind: Traffic) -> list[Coefficient]: ...

    @classmethod
    def fit(cls, training: Training) -> Self:
        inputs = training.inputs
        columns = _find_variables(training)
        direction = training.roles.get("direction")
        apart = [name for name in inputs if name == direction or inputs[name].dtype == "category"]
        kinds = []
        for values, rows in inputs.groupby(apart, observed=True) if apart else [((), inputs)]:
            variables = {v: x for v, x in _read(rows, columns).items() if v == "m" or np.ptp(x) > 0}
            ranges = {v: [float(x.min()), float(x.max())] for v, x in variables.items()}
            weights = cls.solve(variables, training.times[inputs.index.get_indexer(rows.index)])
            kinds.append(Traffic(dict(zip(apart, values, strict=True)), ranges, weights))
        return cls(columns, direction, kinds, float(training.times.min()), Distance.fit(inputs))

    def estimate(self, points: pd.DataFrame) -> Estimate:
        variables = _read(points, self.columns)
        log_time = np.empty(len(points))
        unmatched = np.ones(len(points), dtype=bool)
        for kind in self.kinds:
            rows = np.ones(len(points), dtype=bool)
            for name, value in kind.key.items():
                rows &= (points[name] == value).to_numpy()
            log_time[rows] = self._log_time(kind, variables, rows)
            unmatched &= ~rows
        # Labels that were measured, but never together, get the average of all kinds.
        log_time[unmatched] = np.mean([self._log_time(k, variables, unmatched) for k in self.kinds], axis=0)
        return Estimate(log_time, self.distance.spread(points))

    def coefficients(self) -> list[Coefficient]:
        return [
            replace(coefficient, name=self._prefix(kind) + coefficient.name)
            for kind in self.kinds
            for coefficient in self.describe(kind)
        ]

    def state(self) -> dict[str, Any]:
        return {**vars(self), "kinds": [asdict(k) for k in self.kinds], "distance": self.distance.state()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        kinds = [Traffic(**kind) for kind in state["kinds"]]
        return cls(**{**state, "kinds": kinds, "distance": Distance.from_state(state["distance"])})

    def lone_message_time(self, kind: Traffic, megabytes: float) -> float:
        """With the fewest nodes, processes and threads that were measured."""
        point = {variable: low for variable, (low, _) in kind.ranges.items()} | {"m": megabytes}
        return self.time(kind.weights, {v: np.array([value]) for v, value in point.items()}).item()

    def latency_and_bandwidth(self, kind: Traffic) -> list[Coefficient]:
        """Of a model that is a straight line in m."""
        latency = self.lone_message_time(kind, 0)
        slope = self.lone_message_time(kind, 1) - latency
        bandwidth = [Coefficient("bandwidth", 1 / slope, "MB/s")] if slope > 0 else []
        return [Coefficient("latency", latency * MICROSECONDS, "µs"), *bandwidth]

    def _log_time(self, kind: Traffic, variables: Variables, rows: np.ndarray) -> np.ndarray:
        time = self.time(kind.weights, {variable: variables[variable][rows] for variable in kind.ranges})
        return np.log(np.maximum(time, self.floor * self.shortest))

    def _prefix(self, kind: Traffic) -> str:
        directions = {0: "one-way", 1: "two-way"}
        is_switch = all(other.key.get(self.direction or "") in directions for other in self.kinds)
        parts = [
            directions[value] if is_switch and name == self.direction else f"{name} = {value}"
            for name, value in kind.key.items()
        ]
        return ", ".join(parts) + ": " if parts else ""


def regress(terms: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Least squares on columns of very different sizes, some of which may say the same."""
    sizes = np.linalg.norm(terms, axis=0)
    sizes[sizes == 0] = 1
    return np.linalg.lstsq(terms / sizes, target, rcond=1e-12)[0] / sizes


def variable_columns(roles: Mapping[str, str]) -> dict[str, str]:
    """The column of each of n, p, t and m that has one."""
    columns = {
        "n": roles.get("nodes"),
        "p": roles.get("ppn", roles.get("processors")),
        "t": roles.get("threads"),
        "m": roles.get("message_bytes"),
    }
    return {variable: name for variable, name in columns.items() if name is not None}


def _find_variables(training: Training) -> dict[str, str]:
    numbers = list(training.inputs.select_dtypes("number"))
    roles = {role: name for role, name in training.roles.items() if name in numbers}
    if "message_bytes" not in roles:
        raise UserError(
            "This method models message times, but no input that varies is known to be the message size. "
            f"Set the role message_bytes to its column (the numeric inputs: {', '.join(numbers) or 'none'}), "
            "or use method=ensemble."
        )
    return variable_columns(roles)


def _read(points: pd.DataFrame, columns: Mapping[str, str]) -> Variables:
    return {v: points[name].to_numpy() / (MB if v == "m" else 1) for v, name in columns.items()}
