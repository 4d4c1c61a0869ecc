"""How measurements stray from a law: a Gaussian process, after Kennedy and O'Hagan's model discrepancy.

Along each input it is a random walk in ln x that starts from the largest measured value. So beyond the
data a prediction sets out from the last measurement, wherever the law passes.

With a smoothness of 0 the walk is Brownian. Otherwise it is the slope that wanders, as an Ornstein-Uhlenbeck
process that forgets over that distance, so the latest trend carries on for a while. With settling s, the
walk is e^s times as fast at the smallest measured value as at the largest: small runs often differ in kind.
"""

import numpy as np

from mlperf_predict.models.by_group.priors import Priors
from mlperf_predict.models.by_group.sample import Points


def covariances(left: Points, right: Points, span: np.ndarray, priors: Priors) -> np.ndarray:
    """Groups by kernels by left points by right points. Kernel 0 is zero: there the law holds."""
    same_labels = left.labels @ right.labels.mT
    return _kernels(
        left.offsets[:, :, None], right.offsets[:, None], same_labels, span[:, None, None], priors
    )


def variances(points: Points, span: np.ndarray, priors: Priors) -> np.ndarray:
    """Groups by kernels by points."""
    return _kernels(points.offsets, points.offsets, points.labels.sum(axis=-1), span[:, None], priors)


def _kernels(
    left: np.ndarray, right: np.ndarray, same_labels: np.ndarray, span: np.ndarray, priors: Priors
) -> np.ndarray:
    kernels = [np.zeros(same_labels.shape)]
    for smoothness, settling, _ in priors.kernels:
        u, v = _warp(left, span, settling), _warp(right, span, settling)
        walks = (_variogram(u, smoothness) + _variogram(v, smoothness) - _variogram(u - v, smoothness)) / 2
        product = (1 + priors.interaction * walks).prod(axis=-1) * (1 + priors.interaction * same_labels)
        kernels.append((product - 1) / priors.interaction)
    return np.stack(kernels, axis=1)


def _warp(offsets: np.ndarray, span: np.ndarray, settling: float) -> np.ndarray:
    if not settling:
        return offsets
    rate, inside = settling / np.maximum(span, 1e-9), np.clip(offsets, -span, 0)
    beyond = offsets - inside
    return np.where(beyond < 0, np.exp(settling), 1) * beyond - np.expm1(-rate * inside) / rate


def _variogram(distance: np.ndarray, smoothness: float) -> np.ndarray:
    """The variance of the walk's change over a distance."""
    if not smoothness:
        return np.abs(distance)
    steps = np.abs(distance) / smoothness
    return 2 * smoothness**2 * (steps + np.expm1(-steps))
