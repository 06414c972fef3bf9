"""Fourier shell correlation, and the resolution that it supports."""

from dataclasses import dataclass

import numpy as np

from frazil.compute.threads import parallel_map
from frazil.data import Complex, Real
from frazil.maps import fourier

GOLD_STANDARD = 0.143
_RANDOMISE_BELOW = 0.8


def spectral_correlation(first: Complex, second: Complex) -> Real:
    """One value per shell, from 0 to N//2."""
    pairs = (first, second), (first, first), (second, second)
    cross, first_power, second_power = parallel_map(lambda pair: fourier.cross_power(*pair), pairs)
    norm = np.sqrt(first_power * second_power)
    curve = np.divide(cross, norm, out=np.zeros_like(cross), where=norm > 0)
    curve[0] = 1
    return curve


def fsc(first: Real, second: Real) -> Real:
    return spectral_correlation(fourier.transform(first), fourier.transform(second))


def crossing(curve: Real, threshold: float = GOLD_STANDARD, recovery: float = 0.5) -> float:
    """The radius, in shells and at least 1, where the curve first falls below a threshold.

    A dip, as at a zero that all CTFs share, is passed over if either of the next two shells reaches `recovery`.
    """
    padded = np.append(curve, [-1, -1, -1])
    first = int(np.argmax((padded[:-2] < threshold) & (np.maximum(padded[1:-1], padded[2:]) < recovery)))
    if first in (0, len(curve)) or curve[first - 1] < threshold:
        return max(first - 1.0, 1.0)
    return max(first - 1 + float((curve[first - 1] - threshold) / (curve[first - 1] - curve[first])), 1.0)


def last_useful_shell(curve: Real) -> int:
    """Where the signal ends for good. This is more lenient than `crossing`, and is never reported."""
    return min(int(crossing(curve, recovery=GOLD_STANDARD)) + 1, len(curve) - 1)


@dataclass(frozen=True)
class MaskedFsc:
    """`corrected` is `masked` less what the mask itself adds, which `randomised` measures (Chen et al. 2013)."""

    unmasked: Real
    masked: Real
    randomised: Real
    corrected: Real
    randomised_from_shell: int


def masked_fsc(first: Real, second: Real, mask: Real, rng: np.random.Generator) -> MaskedFsc:
    spectra = fourier.transform(first), fourier.transform(second)
    unmasked = spectral_correlation(*spectra)
    masked = fsc(first * mask, second * mask)
    start = int(np.argmax(np.append(unmasked, 0) < _RANDOMISE_BELOW))
    beyond = fourier.shells(spectra[0].shape) >= start

    def scrambled(spectrum: Complex) -> Real:
        # The phases of real noise have the symmetry that a real map needs.
        noise = fourier.transform(rng.standard_normal(first.shape, np.float32))
        return fourier.inverse(np.where(beyond, spectrum * np.sign(noise), spectrum)) * mask

    randomised = fsc(*map(scrambled, spectra))
    # A negative value is chance, and "correcting" for it would raise the claim.
    inflation = np.clip(randomised, 0, 0.999)
    corrected = np.where(np.arange(len(masked)) < start + 2, masked, (masked - inflation) / (1 - inflation))
    return MaskedFsc(unmasked, masked, randomised, np.maximum(corrected, -1), start)
