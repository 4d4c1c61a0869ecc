"""Each label's overall offset in ln(time), from which its weights in the networks start."""

import numpy as np

from mlperf_predict.models.ensemble.encoding import Points

_SWEEPS = 20


def label_offsets(points: Points, labels: list[int], targets: np.ndarray, ridge: float) -> list[np.ndarray]:
    """Fixed effects beside a parabola along each number, which all labels share.

    By the Frisch-Waugh-Lovell theorem the parabola can be fitted to what is left once the labels' means are
    out of every column. So a thousand labels need no large matrix.
    """
    centred = 2 * points.numbers - 1
    left = np.column_stack([centred, centred**2, targets])
    left -= left.mean(axis=0)
    means = [np.zeros((count, left.shape[1])) for count in labels]
    for _ in range(_SWEEPS):
        for mean, codes in zip(means, points.labels.T, strict=True):
            sums = np.column_stack([np.bincount(codes, column, len(mean)) for column in left.T])
            step = sums / np.bincount(codes, minlength=len(mean)).clip(min=1)[:, None]
            mean += step
            left -= step[codes]
    basis = left[:, :-1]
    slopes = np.linalg.solve(basis.T @ basis + ridge * np.eye(basis.shape[1]), basis.T @ left[:, -1])
    return [mean[:, -1] - mean[:, :-1] @ slopes for mean in means]
