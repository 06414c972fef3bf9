"""Putting a molecule's centre of mass on the centre of the box."""

import numpy as np
from scipy import fft

from frazil.data import Real
from frazil.maps.masks import distances


def centred(maps: Real) -> Real:
    """Shift each of (..., z, y, x) by its own amount. Only clearly positive density in the box's sphere counts."""
    axes, size = (-3, -2, -1), maps.shape[-1]
    mass = np.maximum(maps - 0.15 * maps.max(axis=axes, keepdims=True), 0) * (distances(maps.shape[-3:]) < size / 2)
    mass /= mass.sum(axis=axes, keepdims=True) + np.float32(1e-30)
    spectrum = fft.rfftn(maps, axes=axes)
    for axis in axes:
        length, along = maps.shape[axis], (-1, *[1] * (-1 - axis))
        offset = (mass * (np.arange(length) - length // 2).reshape(along)).sum(axis=axes, keepdims=True)
        frequencies = fft.rfftfreq(length) if axis == -1 else fft.fftfreq(length)
        spectrum *= np.exp(2j * np.pi * frequencies.reshape(along) * offset).astype(np.complex64)
    return fft.irfftn(spectrum, maps.shape[-3:], axes=axes)
