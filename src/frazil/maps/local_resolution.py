"""Where the halves stop agreeing, voxel by voxel."""

import numpy as np

from frazil.compute.threads import parallel_map
from frazil.data import Map, Real
from frazil.imaging.grid import fast_even_size
from frazil.maps import fourier
from frazil.maps.fsc import GOLD_STANDARD
from frazil.maps.resample import blur, linear_resize, resize

_BAND_RATIO = 1.12
# A window this wide holds some 200 independent values of a band, so chance correlation stays below 0.143.
_WINDOW_WAVELENGTHS = 1.5
_FINEST_GAIN = 1.4


def local_resolution(first: Map, second: Map, global_radius: float) -> Real:
    """In Å: the first band whose correlation between the halves, in a Gaussian window, falls to 0.143."""
    finest = min(_FINEST_GAIN * global_radius, first.box / 2)
    coarsest = min(max(global_radius / 4, 3), finest)
    radii = np.geomspace(coarsest, finest, max(int(np.log(finest / coarsest) / np.log(_BAND_RATIO)), 1) + 1)
    size = min(first.box, max(int(finest), 8))

    def correlation(radius: float) -> Real:
        width = max((_BAND_RATIO - 1) * radius, 1.5)
        grid = min(fast_even_size(2 * (radius + width + 1)), first.box)
        spectra = [fourier.transform(resize(half.values, grid)) for half in (first, second)]
        power = sum(fourier.cross_power(spectrum, spectrum) for spectrum in spectra) + 1e-30
        # Equal power for each shell, or the band's strong inner edge would speak for all of it.
        gains = np.clip(1 - np.abs(np.arange(grid // 2 + 1) - radius) / width, 0, 1) / np.sqrt(power) * grid**3
        a, b = (fourier.inverse(fourier.filtered(spectrum, gains)) for spectrum in spectra)
        window = _WINDOW_WAVELENGTHS / radius
        return 2 * blur(a * b, window, size) / (blur(a * a + b * b, window, size) + np.float32(1e-20))

    curves = np.stack(parallel_map(correlation, radii))
    failed = np.append(curves < GOLD_STANDARD, np.ones_like(curves[:1], bool), axis=0).argmax(axis=0)
    before, after = (np.clip(failed + offset, 0, len(radii) - 1) for offset in (-1, 0))
    high, low = (np.take_along_axis(curves, index[None], axis=0)[0] for index in (before, after))
    fraction = np.clip((high - GOLD_STANDARD) / np.maximum(high - low, 1e-6), 0, 1)
    radius = radii[before] + fraction * (radii[after] - radii[before])
    return linear_resize((first.box_angstroms / radius).astype(np.float32), first.box)
