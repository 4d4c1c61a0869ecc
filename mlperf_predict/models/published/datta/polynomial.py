"""Models that are a weighted sum of products of the variables. A term is spelt by its letters: "mpt"."""

import numpy as np

from mlperf_predict.models.method import Coefficient
from mlperf_predict.models.published.datta.traffic import (
    MICROSECONDS,
    Traffic,
    TrafficModel,
    Variables,
    Weights,
)


def term_values(terms: list[str], variables: Variables) -> np.ndarray:
    ones = np.ones_like(variables["m"])
    return np.column_stack([np.prod([ones, *(variables[v] for v in term)], axis=0) for term in terms])


class Polynomial(TrafficModel):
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
