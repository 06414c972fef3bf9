"""What each group of images has in common: a noise spectrum (Scheres's equation 10) and a scale."""

import numpy as np

from frazil.data import Index, Real
from frazil.imaging.spectra import Spectra

# A group's own values count as much as the pooled ones when they rest on this many samples.
_SAMPLES_FOR_OWN_NOISE = 100
_SCALE_DEVIATION = 0.2


def _samples(spectra: Spectra, rows: Index | slice) -> Real:
    """The number of pixels in each group and shell."""
    return np.outer(np.bincount(spectra.groups[rows], minlength=len(spectra.group_power)), spectra.plane.shell_sizes)


def _pooled_noise(sums: Real, samples: Real, otherwise: Real | float) -> Real:
    """Mean squares per group and shell, drawn towards the common spectrum where a group has few samples."""
    common = sums.sum(axis=0) / samples.sum(axis=0)
    # Without a floor, a shell that filtering has emptied would get an infinite weight.
    common = np.maximum(common, 1e-6 * common[1:].max())
    seen = samples[:, :1] > 0
    levels = (sums / common).sum(axis=1, keepdims=True) / np.maximum(samples.sum(axis=1, keepdims=True), 1)
    expected = common * np.where(levels > 1e-12, levels, 1)
    return np.where(seen, (sums + _SAMPLES_FOR_OWN_NOISE * expected) / (samples + _SAMPLES_FOR_OWN_NOISE), otherwise)


def initial_noise(spectra: Spectra) -> Real:
    """Before there is a map, all of an image's power counts as noise."""
    return _pooled_noise(spectra.group_power, _samples(spectra, slice(None)), otherwise=1.0)


def residual_noise(spectra: Spectra, rows: Index, noise_power: Real, seen: Real, cross: Real, power: Real) -> Real:
    """The mean squared residual, from |x - p|² = |x|² - 2 Re(x̄p) + |p|².

    Those three are (groups, shells): sums over `rows`, whitened by `noise_power`. Past them all power is noise.
    """
    sums, samples, fitted = spectra.group_power.copy(), _samples(spectra, slice(None)), cross.shape[1]
    # Even exact images differ from the prediction by its own errors.
    sums[:, :fitted] = np.maximum(seen - 2 * cross + power, 0.02 * seen) * noise_power[:, :fitted] / 2
    sums[:, 0] *= 2
    samples[:, :fitted] = _samples(spectra, rows)[:, :fitted]
    return _pooled_noise(sums, samples, noise_power)


def fitted_scales(scales: Real, cross: Real, power: Real) -> Real:
    """Least squares per group, under a weak prior of 1. The maps carry the common factor."""
    evidence = power[:, 1:].sum(axis=1) / scales**2
    matched = cross[:, 1:].sum(axis=1) / scales
    if matched.sum() <= 0:
        return scales
    common, prior = matched.sum() / evidence.sum(), _SCALE_DEVIATION**-2
    return np.clip((matched / common + prior) / (evidence + prior), 0.2, 5)
