"""Draws exponents toward round numbers, as far as the data allow."""

from torch import Tensor


def revise_prior(
    exponent: Tensor, variance: Tensor, mean: Tensor, precision: Tensor, mixture: Tensor
) -> tuple[Tensor, Tensor]:
    """The mean and precision of the Gaussian prior that best stands in for a mixture of Gaussians.

    One step of expectation propagation (Minka 2001): take the present prior out of the fitted exponent and
    its variance, which leaves the cavity distribution; multiply that by the mixture; match the moments.
    """
    cavity_variance = 1 / (1 / variance - precision).clamp(min=1e-3)
    cavity_mean = (exponent / variance - precision * mean) * cavity_variance
    centres, deviations, probabilities = mixture.T

    said, unsure = cavity_mean[..., None], cavity_variance[..., None]
    total = unsure + deviations**2
    posterior = (probabilities.log() - total.log() / 2 - (said - centres) ** 2 / total / 2).softmax(-1)
    means = (said * deviations**2 + centres * unsure) / total
    tilted_mean = (posterior * means).sum(-1)
    variances = deviations**2 * unsure / total + (means - tilted_mean[..., None]) ** 2
    tilted_variance = (posterior * variances).sum(-1)

    precision = (1 / tilted_variance - 1 / cavity_variance).clamp(
        deviations.max() ** -2, deviations.min() ** -2
    )
    return tilted_mean + (tilted_mean - cavity_mean) / (cavity_variance * precision), precision
