"""A signal prior that varies across the box: flat solvent, and detail only where a map has it."""

import numpy as np

from frazil.data import Real
from frazil.maps import fourier
from frazil.maps.resample import blur

_BAND_RATIO = 1.35
_WINDOW_WAVELENGTHS = 1.0
_CLEAN_FSC = 0.95


def filter_locally(values: Real, curve: Real, sphere: Real) -> Real:
    """Turn a map's Wiener filter, made for the mean signal in `sphere`, into one for the signal at each place.

    With FSC F, a band whose local power is ρ times its mean holds 1 - F of noise and the rest of signal. So its
    gain should be 1 - (1 - F) / ρ, where it was F. Only the map's own power is used: the halves stay independent.
    """
    shells = np.arange(len(curve))
    first = max(int(np.argmax(np.append(curve, 0) < _CLEAN_FSC)) - 1, 3)
    bands = int(np.log(shells[-1] / first) / np.log(_BAND_RATIO) + 0.5)
    if bands < 1:
        return values
    centres = np.geomspace(first, shells[-1], bands + 1)
    spectrum = fourier.transform(values)
    power = fourier.cross_power(spectrum, spectrum)[: len(curve)]
    result = values.copy()
    for centre, peak in zip(centres[1:], np.eye(bands + 1)[1:], strict=True):
        gains = np.interp(shells, centres, peak)
        share = np.float32(np.clip(np.average(curve, weights=power * gains**2 + 1e-30), 0.1, 1))
        band = fourier.inverse(fourier.filtered(spectrum, gains))
        local = blur(band * band, _WINDOW_WAVELENGTHS / centre, values.shape[-1]) + np.float32(1e-30)
        noise = (1 - share) * np.vdot(local, sphere) / sphere.sum()
        result += band * (np.maximum(1 - noise / local, 0) / share - 1)
    return result
