"""The prior on an eigenvolume: a spectrum from its half sets, and an envelope, since most change is local."""

import numpy as np

from frazil.data import Real
from frazil.maps import fourier
from frazil.maps.half_maps import half_ssnr
from frazil.maps.resample import blur

_LEVELS = np.array([0.0, 0.1, 0.4, 1.5, 5.0, 15.0, 50.0])
_WINDOW_WAVELENGTHS = 0.7
_LEAST_LEVEL = 0.03


def smooth_ssnr(curve: Real) -> Real:
    """`half_ssnr` of an FSC that is smoothed over neighbouring shells."""
    return half_ssnr(np.convolve(np.pad(curve[1:], (2, 1), "edge"), [0.25, 0.5, 0.25], "valid"))


def _relative_power(values: Real, ssnr: Real, mask: Real) -> Real:
    """The signal's power around each voxel, over its mean in the mask."""
    spectrum, shells = fourier.transform(values * mask), np.arange(len(ssnr))
    voxels, signal_share = shells**2, ssnr / (1 + ssnr)
    # Every shell is brought to the same power, and then counts as far as it is signal.
    gains = np.sqrt(signal_share * voxels / (fourier.cross_power(spectrum, spectrum)[shells] + 1e-30))
    detail = fourier.inverse(fourier.filtered(spectrum, gains / gains.max()))
    typical_shell = np.average(shells, weights=signal_share * voxels)
    power = blur(detail * detail, _WINDOW_WAVELENGTHS / typical_shell, len(values))
    signal = np.average(signal_share, weights=signal_share * voxels)
    relative = power * np.square(mask).sum() / (power.sum() + 1e-30)
    return np.maximum(1 + (relative - 1) / max(signal, 0.1), _LEAST_LEVEL)


def denoised(values: Real, ssnr: Real, mask: Real) -> Real:
    """A Wiener filter for each place, by interpolation between the filters for a few levels of signal."""
    places = np.interp(_relative_power(values, ssnr, mask), _LEVELS, np.arange(len(_LEVELS))).astype(np.float32)
    spectrum, result = fourier.transform(values), np.zeros_like(values)
    for place, level in enumerate(_LEVELS[1:], 1):
        filtered = fourier.inverse(fourier.filtered(spectrum, level * ssnr / (1 + level * ssnr)))
        result += np.maximum(1 - np.abs(places - place), 0) * filtered
    return result * mask
