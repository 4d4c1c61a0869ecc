"""Each configuration's noise, from its few repetitions and from those of all the others."""

import numpy as np
from scipy.special import digamma, polygamma

QUIETEST = 1e-3  # in ln(time). Runs that agree more closely show only a clock's resolution
NORMAL_TAIL = 200  # degrees of freedom that are as good as endless
_FEWEST_VARIANCES = 4  # to tell how the noise differs between configurations
_FEWEST_FOR_A_TREND = 12


def moderated(
    squares: np.ndarray, freedom: np.ndarray, log_time: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Standard deviations, shrunk toward one another as far as they agree, and their degrees of freedom.

    This is Smyth's moderated variance (2004): s^2 = (d0 s0^2 + squares) / (d0 + freedom), with the prior's
    d0 and s0 from the moments of ln(variance). s0 follows the time, as short runs and regions are noisier.
    """
    known, squares = freedom > 0, np.maximum(squares, freedom * QUIETEST**2)
    if (count := known.sum()) < _FEWEST_VARIANCES:
        return np.full(len(known), np.sqrt(squares.sum() / freedom.sum())), np.full(len(known), freedom.sum())
    half = freedom[known] / 2
    unbiased = np.log(squares[known] / 2) - digamma(half)
    log_time = np.nan_to_num(log_time).clip(log_time[known].min(), log_time[known].max())
    terms = np.vander(log_time, 1 + (count >= _FEWEST_FOR_A_TREND))
    trend = terms @ np.linalg.lstsq(terms[known], unbiased)[0]
    scatter = ((unbiased - trend[known]) ** 2).sum() / (count - terms.shape[1])
    # Equal variances scatter too. Only what exceeds that by a standard error counts as a difference.
    by_chance = polygamma(1, half).mean()
    by_chance += np.sqrt((polygamma(3, half) + 2 * polygamma(1, half) ** 2).mean() / count)
    grid = np.geomspace(NORMAL_TAIL, 1, 200)
    prior_freedom = np.interp(scatter - by_chance, polygamma(1, grid / 2), grid)
    if prior_freedom == NORMAL_TAIL:  # the mean of squares is then the better estimate
        trend += np.log((squares * np.exp(-trend)).sum() / freedom.sum())
    prior = np.exp(trend + digamma(prior_freedom / 2) - np.log(prior_freedom / 2))
    posterior = (prior_freedom * prior + squares) / (prior_freedom + freedom)
    return np.sqrt(posterior), np.minimum(prior_freedom + freedom, freedom.sum())
