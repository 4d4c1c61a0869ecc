"""How fast a prediction may grow beyond the measurements.

A step near the end of an axis looks like a steep power law, which would explode further on. So growth
faster than linear is believed only as far as the last stretch of the measurements has kept it up.
"""

from collections.abc import Callable

import numpy as np

_STRETCH = 0.35  # of the measured range


def restrained(
    outputs: Callable[[np.ndarray], np.ndarray], normalised: np.ndarray, spans: np.ndarray, leeway: float
) -> np.ndarray:
    """`outputs` at the points, whose first columns are numbers with these spans in ln units.

    `leeway` is the exponent allowed on top of the limit.
    """
    result = outputs(normalised)
    excess = beyond(normalised[:, : len(spans)])
    if not (outside := excess.any(axis=1)).any():
        return result
    edge, excess = normalised[outside], excess[outside]
    edge[:, : len(spans)] -= excess
    back = _STRETCH * excess / np.abs(excess).max(axis=1, keepdims=True)
    inner = edge.copy()
    inner[:, : len(spans)] -= back
    at_edge = outputs(edge)
    sustained = (at_edge - outputs(inner)) / (np.abs(back) @ spans)[:, None]
    limit = at_edge + (np.maximum(sustained, 1) + leeway) * (np.abs(excess) @ spans)[:, None]
    result[outside] = np.minimum(result[outside], limit)
    return result


def beyond(shares: np.ndarray) -> np.ndarray:
    """How far normalised numbers lie above 1 or below 0."""
    return shares - shares.clip(0, 1)
