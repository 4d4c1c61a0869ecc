"""The models of Kaushik Datta, "Modelling Network Performance on the IBM SP RS/6000" (2004).

His letters are kept: n nodes, p processes per node, t threads per process, m the message size in MB.
"""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from mlperf_predict.errors import UserError
from mlperf_predict.models.features import Distance
from mlperf_predict.models.method import Coefficient, Estimate, Method, Training
from mlperf_predict.models.published.baselines import FLOOR

MB = 1e6  # bytes
MICROSECONDS = 1e6  # per second

Variables = Mapping[str, np.ndarray]  # m, and those of n, p and t that vary
Weights = Mapping[str, float]
_MOST_ITERATIONS = 100  # where the counts barely matter, overhead and alpha can trade places for ever


@dataclass(frozen=True)
class Traffic:
    """The fit for one direction and, if the table has categories, one label of each."""

    key: dict[str, Any]  # column: the value that its rows share
    ranges: dict[str, list[float]]  # variable: its smallest and largest measured value
    weights: Weights


@dataclass(frozen=True)
class TrafficModel(Method):
    """What the four models share: which column is which variable, and a fit for each kind of traffic."""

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
            coefficient._replace(name=self._prefix(kind) + coefficient.name)
            for kind in self.kinds
            for coefficient in self.describe(kind)
        ]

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


def term_values(terms: list[str], variables: Variables) -> np.ndarray:
    ones = np.ones_like(variables["m"])
    return np.column_stack([np.prod([ones, *(variables[v] for v in term)], axis=0) for term in terms])


class Polynomial(TrafficModel):
    """A weighted sum of products of the variables. A term is spelt by its letters, as in "mpt"."""

    @staticmethod
    def time(weights: Weights, variables: Variables) -> np.ndarray:
        return term_values(list(weights), variables) @ list(weights.values())

    def describe(self, kind: Traffic) -> list[Coefficient]:
        terms = [
            Coefficient(
                f"term {' '.join(term) or 1}", weight * MICROSECONDS, "µs/MB" if "m" in term else "µs"
            )
            for term, weight in kind.weights.items()
        ]
        return self.latency_and_bandwidth(kind) + terms


class NetworkLinear(Polynomial):
    """Eq. 4: time = b1 m p t + b2 m t + b3 p t + b4 t, unweighted as published."""

    @staticmethod
    def solve(variables: Variables, times: np.ndarray) -> Weights:
        spelt = ("".join(v for v in term if v in variables) for term in ("mpt", "mt", "pt", "t"))
        terms = list(dict.fromkeys(spelt))
        return dict(zip(terms, regress(term_values(terms, variables), times).tolist(), strict=True))


class NetworkLog(TrafficModel):
    """Eq. 5: ln time = b0 + b1 ln m + b2 ln p + b3 ln t."""

    @staticmethod
    def solve(variables: Variables, times: np.ndarray) -> Weights:
        used = [v for v in "mpt" if v in variables]
        logs = np.column_stack([np.ones_like(times), *(_log(variables, v) for v in used)])
        return dict(zip(["intercept", *used], regress(logs, np.log(times)).tolist(), strict=True))

    @staticmethod
    def time(weights: Weights, variables: Variables) -> np.ndarray:
        return np.exp(
            weights["intercept"] + sum(weights[v] * _log(variables, v) for v in "mpt" if v in weights)
        )

    def describe(self, kind: Traffic) -> list[Coefficient]:
        # A power law has no latency or bandwidth of its own, so they are read off at its two ends.
        smallest, largest = kind.ranges["m"]
        return [
            Coefficient("latency", self.lone_message_time(kind, smallest) * MICROSECONDS, "µs"),
            Coefficient("bandwidth", largest / self.lone_message_time(kind, largest), "MB/s"),
            Coefficient("scale", float(np.exp(kind.weights["intercept"])) * MICROSECONDS, "µs"),
            *(Coefficient(v, kind.weights[v], "exponent") for v in "mpt" if v in kind.weights),
        ]


def _log(variables: Variables, variable: str) -> np.ndarray:
    """An empty message counts as one byte, and no threads as one thread."""
    values = variables[variable]
    return np.log(np.where(values > 0, values, 1 / MB if variable == "m" else 1))


class Piecewise(Polynomial):
    """Section 4.3: a line time = alpha + beta m for each (n, p, t), with t and then p folded into it.

    Alpha and beta are each (a + b t) + (c + d t) p. As in the paper, neither depends on n. A few small
    messages fix alpha well and beta hardly at all, so each fold must trust a line only as far as its
    measurements do. That is the same as fitting all the folded terms to the measurements at once.
    """

    @staticmethod
    def solve(variables: Variables, times: np.ndarray) -> Weights:
        terms = ["", "m"]
        for variable in (v for v in "tp" if v in variables):
            terms += ["".join(sorted(term + variable)) for term in terms]
        # Dividing by the time weighs small messages equally with large ones.
        relative = term_values(terms, variables) / times[:, None]
        return dict(zip(terms, regress(relative, np.ones_like(times)).tolist(), strict=True))


class Product(TrafficModel):
    """Eq. 2, which the paper had to simplify: time = b0 + (b1 n + b2)(b3 p + b4)(b5 t + b6)(b7 m + b8).

    Any factor can pass its scale to another, so those nine numbers are not unique. They are fitted as

        time = overhead + (alpha + beta m) x the product over v in n, p, t of (1 + growth_v (v - smallest v))

    by least squares on ln(time), which weighs small messages equally with large ones.
    """

    @staticmethod
    def solve(variables: Variables, times: np.ndarray) -> Weights:
        import torch  # only training needs it

        from mlperf_predict.optim import least_squares

        counts = [v for v in "npt" if v in variables]
        smallest = {f"smallest {v}": float(variables[v].min()) for v in counts}
        # The optimiser moves each weight in a unit of about its own size, from a start with positive times.
        units = {"alpha": times.min(), "beta": times.max() / (np.abs(variables["m"]).max() or 1)}
        start = {"alpha": 1.0, "beta": float(variables["m"].min() >= 0)}
        if counts:  # without them, nothing tells the overhead from alpha
            units |= {"overhead": times.min()} | {f"growth {v}": 1 / np.ptp(variables[v]) for v in counts}
        tensors = {v: torch.tensor(values, dtype=torch.float64) for v, values in variables.items()}
        log_times = torch.tensor(np.log(times), dtype=torch.float64)

        def weights(x: Any) -> dict[str, Any]:
            return {
                name: x[place] * float(unit) for place, (name, unit) in enumerate(units.items())
            } | smallest

        def residuals(x: torch.Tensor) -> torch.Tensor:
            return Product.time(weights(x), tensors).log() - log_times

        x0 = torch.tensor([start.get(name, 0.0) for name in units], dtype=torch.float64)
        return weights(least_squares(residuals, x0, max_iterations=_MOST_ITERATIONS).x.tolist())

    @staticmethod
    def time(weights: Mapping[str, Any], variables: Mapping[str, Any]) -> Any:
        """On tensors while fitting, and on arrays afterwards."""
        time = weights["alpha"] + weights["beta"] * variables["m"]
        for v in "npt":
            if v in variables:
                time = time * (1 + weights[f"growth {v}"] * (variables[v] - weights[f"smallest {v}"]))
        return time + weights.get("overhead", 0.0)

    def describe(self, kind: Traffic) -> list[Coefficient]:
        coefficients = self.latency_and_bandwidth(kind)
        if "overhead" in kind.weights:
            coefficients.append(Coefficient("overhead", kind.weights["overhead"] * MICROSECONDS, "µs"))
        return coefficients + [
            Coefficient(f"growth with {v}", 100 * kind.weights[f"growth {v}"], f"% per {unit}")
            for v, unit in (("n", "node"), ("p", "process"), ("t", "thread"))
            if v in kind.ranges
        ]
