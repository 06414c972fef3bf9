"""The map sharpened as far as its noise allows, so that its B-factor makes no difference."""

import numpy as np
from scipy import fft, ndimage

from frazil.data import Real
from frazil.segmentation.body import Body, gaussian_blur

_SHELL_PER_ANGSTROM = 0.01
_KNEE_SHELLS = slice(5, 8)
"""Finer than these shells, near 16 Å, an unblurred protein's spectrum is about flat."""
_LEAST_POWER = 0.01
"""As a share of the power at the knee. It caps the gain at 5, which matters where a mask hides the noise."""


def whitened(body: Body) -> Real:
    """A Wiener filter towards a flat spectrum, with the noise measured in the solvent."""
    shape = [fft.next_fast_len(size, real=True) for size in body.values.shape]
    axes = [fft.fftfreq(size, body.pixel_angstroms).astype(np.float32) for size in shape]
    z, y, x = np.meshgrid(axes[0], axes[1], axes[2][: shape[2] // 2 + 1], indexing="ij", sparse=True)
    radii = np.sqrt(z**2 + y**2 + x**2) / np.float32(_SHELL_PER_ANGSTROM)
    shells = np.rint(radii).astype(np.intp).ravel()
    sizes = np.bincount(shells, minlength=_KNEE_SHELLS.stop).clip(1)

    def power(window: Real) -> Real:
        spectrum = fft.rfftn(body.contrast * window, shape)
        return np.bincount(shells, np.abs(spectrum.ravel()) ** 2, len(sizes)) / sizes / (np.sum(window**2) + 1)

    molecule = gaussian_blur(ndimage.maximum_filter(body.domain, 3).astype(np.float32), 1.0)
    solvent = gaussian_blur((~ndimage.maximum_filter(body.domain, 7)).astype(np.float32), 1.0)
    total, noise = power(molecule), power(solvent)
    knee = total[_KNEE_SHELLS].mean() + 1e-30
    gains = np.sqrt(knee * np.maximum(total - noise, 0)) / (total + _LEAST_POWER * knee)
    gains[: _KNEE_SHELLS.stop - 1] = 1
    spectrum = fft.rfftn(body.contrast, shape) * np.interp(radii, np.arange(len(gains)), gains).astype(np.float32)
    return fft.irfftn(spectrum, shape)[tuple(slice(size) for size in body.values.shape)]
