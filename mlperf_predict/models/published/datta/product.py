"""Eq. 2, which the paper had to simplify: time = b0 + (b1 n + b2)(b3 p + b4)(b5 t + b6)(b7 m + b8).

Any factor can pass its scale to another, so those nine numbers are not unique. They are fitted as

    time = overhead + (alpha + beta m) x the product over v in n, p, t of (1 + growth_v (v - smallest v))

by least squares on ln(time), which weighs small messages equally with large ones.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mlperf_predict.models.method import Coefficient
from mlperf_predict.models.published.datta.traffic import (
    MICROSECONDS,
    Traffic,
    TrafficModel,
    Variables,
    Weights,
)

_MOST_ITERATIONS = 100  # where the counts barely matter, overhead and alpha can trade places for ever


class Product(TrafficModel):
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
            return _evaluate(weights(x), tensors).log() - log_times

        x0 = torch.tensor([start.get(name, 0.0) for name in units], dtype=torch.float64)
        return weights(least_squares(residuals, x0, max_iterations=_MOST_ITERATIONS).x.tolist())

    @staticmethod
    def time(weights: Weights, variables: Variables) -> np.ndarray:
        return _evaluate(weights, variables)

    def describe(self, kind: Traffic) -> list[Coefficient]:
        coefficients = self.latency_and_bandwidth(kind)
        if "overhead" in kind.weights:
            coefficients.append(Coefficient("overhead", kind.weights["overhead"] * MICROSECONDS, "µs"))
        return coefficients + [
            Coefficient(f"growth with {v}", 100 * kind.weights[f"growth {v}"], f"% a {unit}")
            for v, unit in (("n", "node"), ("p", "process"), ("t", "thread"))
            if v in kind.ranges
        ]


def _evaluate(weights: Mapping[str, Any], variables: Mapping[str, Any]) -> Any:
    """On tensors while fitting, and on arrays afterwards."""
    time = weights["alpha"] + weights["beta"] * variables["m"]
    for v in "npt":
        if v in variables:
            time = time * (1 + weights[f"growth {v}"] * (variables[v] - weights[f"smallest {v}"]))
    return time + weights.get("overhead", 0.0)
