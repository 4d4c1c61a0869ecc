"""What is known of exponents before any measurement: most are -1, 0 or 1, and some are anything."""

from torch import Tensor

BROAD = 0.7  # the standard deviation of an exponent that is no round number
_NARROW = 0.05
# Centre, standard deviation and probability of each part of the mixture.
_MIXTURE = [
    (0.0, BROAD, 0.3),
    (0.0, _NARROW, 0.28),
    (1.0, _NARROW, 0.175),
    (-1.0, _NARROW, 0.14),
    (0.5, _NARROW, 0.035),
    (-0.5, _NARROW, 0.028),
    (2.0, _NARROW, 0.028),
    (3.0, _NARROW, 0.014),
]


def revise_prior(
    exponent: Tensor, variance: Tensor, mean: Tensor, precision: Tensor
) -> tuple[Tensor, Tensor]:
    """The mean and precision of the Gaussian prior that best stands in for the mixture.

    One step of expectation propagation (Minka 2001): take the present prior out of the fitted exponent
    and its variance, combine what the data alone say with the mixture, and match the moments.
    """
    data_variance = 1 / (1 / variance - precision).clamp(min=1e-3)
    data_mean = (exponent / variance - precision * mean) * data_variance
    centres, deviations, probabilities = exponent.new_tensor(_MIXTURE).T

    said, doubt = data_mean[..., None], data_variance[..., None]
    total = doubt + deviations**2
    belief = (probabilities.log() - total.log() / 2 - (said - centres) ** 2 / total / 2).softmax(-1)
    means = (said * deviations**2 + centres * doubt) / total
    joint_mean = (belief * means).sum(-1)
    joint_variance = (belief * (deviations**2 * doubt / total + (means - joint_mean[..., None]) ** 2)).sum(-1)

    precision = (1 / joint_variance - 1 / data_variance).clamp(1 / BROAD**2, 1 / _NARROW**2)
    return joint_mean + (joint_mean - data_mean) / (data_variance * precision), precision
