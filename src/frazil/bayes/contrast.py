"""How strongly each image shows the molecule, and whether it shows it at all.

A particle is the prediction times a contrast of its own, plus noise. An outlier, such as junk or a particle in the
wrong pose, may have the molecule's outline but has none of its finer detail.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from frazil.data import Real

OUTLINE_CYCLES = 6.0
_OUTLINE_VARIANCE = 0.3**2
_LEAST_SHARE, _MOST_SHARE = 1e-3, 0.5
_MOST_VARIANCE = 0.3**2
_LEAST_CONTRAST = 0.1


def _log_evidence(cross: Real, power: Real, mean: float, variance: float) -> Real:
    """Over that of pure noise, with a normal contrast integrated out."""
    spread = 1 + variance * power
    return mean * (cross - mean * power / 2) + (variance * (cross - mean * power) ** 2 / spread - np.log(spread)) / 2


@dataclass(frozen=True)
class ContrastPrior:
    """The `mean` and `variance` of the particles' contrast, and the share of images that are outliers."""

    mean: float = 1.0
    variance: float = 0.0
    outlier_share: float = _LEAST_SHARE

    def judge(self, cross: Real, power: Real, outline_shell: int) -> tuple[Real, Real, Real]:
        """From each image's `Comparison` (images, shells): its relative contrast, the probability that it is a
        particle, and the sums that `learned` takes.
        """
        outline = slice(1, outline_shell + 1)
        matched, expected = cross[:, 1:].sum(axis=1), power[:, 1:].sum(axis=1)
        # Fine detail pins down five parameters of the pose, and so fits a little by chance. That is charged for.
        stiffness = power * np.arange(power.shape[1]) ** 2 + 1e-30
        narrowing = 2.5 * np.log(stiffness[:, 1:].sum(axis=1) / stiffness[:, outline].sum(axis=1))
        as_particle = _log_evidence(matched, expected, self.mean, self.variance) - narrowing
        as_outlier = _log_evidence(
            cross[:, outline].sum(axis=1),
            power[:, outline].sum(axis=1),
            self.mean,
            max(self.variance, _OUTLINE_VARIANCE),
        )
        belonging = expit(as_particle - as_outlier - logit(self.outlier_share))
        spread = 1 + self.variance * expected
        score, information = (matched - self.mean * expected) / spread, expected / spread
        terms = np.stack([np.ones_like(score), score, information, score**2, score * information, information**2])
        contrast = np.maximum(1 + self.variance * score / self.mean, _LEAST_CONTRAST)
        return contrast, belonging, terms @ belonging

    def learned(self, sums: Real, count: int) -> ContrastPrior:
        """A step of Fisher scoring for the mean and the variance, and one of EM for the share."""
        members, score, information, squared_score, mixed, squared_information = sums
        if information <= 0:
            return self
        move = score / information
        excess = squared_score - 2 * move * mixed + move**2 * squared_information - information
        mean = float(np.clip(self.mean + move, 0.5, 2))
        variance = float(np.clip(self.variance + excess / squared_information, 0, _MOST_VARIANCE * mean**2))
        return ContrastPrior(mean, variance, float(np.clip(1 - members / count, _LEAST_SHARE, _MOST_SHARE)))
