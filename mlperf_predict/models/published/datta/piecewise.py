"""Section 4.3: a line time = alpha + beta m for each (n, p, t), with t and then p folded into it.

A few small messages fix alpha well and beta hardly at all, and with p x t capped the largest p has a
single t. So each step hands on its weighted equations, reduced by QR to one for each coefficient, and
not the bare coefficients: the next step then trusts each exactly as far as the measurements do.
"""

from collections import defaultdict

import numpy as np

from mlperf_predict.models.published.datta.polynomial import Polynomial, term_values
from mlperf_predict.models.published.datta.traffic import Variables, Weights, regress

# The values of the variables not yet folded in: their equations, as rows of [terms | right-hand side].
_Fits = dict[tuple[float, ...], np.ndarray]


class Piecewise(Polynomial):
    """Alpha and beta are each (a + b t) + (c + d t) p. As in the paper, neither depends on n."""

    @staticmethod
    def solve(variables: Variables, times: np.ndarray) -> Weights:
        terms = ["", "m"]
        pending = [v for v in "npt" if v in variables]
        # Dividing by the time weighs small messages equally with large ones.
        equations = np.column_stack([term_values(terms, variables), times]) / times[:, None]
        tuples = [tuple(variables[v][row] for v in pending) for row in range(len(times))]
        fits = _fit_each(tuples, list(equations))
        for variable in reversed(pending):
            blocks = list(fits.values())
            if variable != "n":
                blocks = [_as_line(block, key[-1]) for key, block in fits.items()]
                terms += ["".join(sorted(term + variable)) for term in terms]
            fits = _fit_each([key[:-1] for key in fits], blocks)
        return dict(zip(terms, regress(fits[()][:, :-1], fits[()][:, -1]).tolist(), strict=True))


def _fit_each(keys: list[tuple[float, ...]], blocks: list[np.ndarray]) -> _Fits:
    gathered = defaultdict(list)
    for key, block in zip(keys, blocks, strict=True):
        gathered[key].append(block)
    return {key: np.asarray(np.linalg.qr(np.vstack(group), mode="r")) for key, group in gathered.items()}


def _as_line(equations: np.ndarray, value: float) -> np.ndarray:
    """The same equations, with each coefficient written as an intercept plus a slope times `value`."""
    terms, right = equations[:, :-1], equations[:, -1:]
    return np.hstack([terms, value * terms, right])
