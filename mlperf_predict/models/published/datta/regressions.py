"""The paper's two plain regressions. Neither uses n, and both are unweighted, as published."""

import numpy as np

from mlperf_predict.models.method import Coefficient
from mlperf_predict.models.published.datta.polynomial import Polynomial, term_values
from mlperf_predict.models.published.datta.traffic import (
    MB,
    MICROSECONDS,
    Traffic,
    TrafficModel,
    Variables,
    Weights,
    regress,
)


class NetworkLinear(Polynomial):
    """Eq. 4: time = b1 m p t + b2 m t + b3 p t + b4 t."""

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
