"""The contour level, when the user gives none."""

from functools import reduce

import numpy as np
from scipy import ndimage

from frazil.data import Map, Real
from frazil.maps.resample import along_axes
from frazil.segmentation.body import gaussian_matrix, level_enclosing

ANGSTROMS3_PER_KILODALTON = 1210.0
_ENVELOPE_BLUR_ANGSTROMS, _ENVELOPE_SHARE = 3.0, 0.5
_NOISE_DEVIATIONS = 3.0
_BINNED_SIDE, _BIN_ANGSTROMS = 100, (3.0, 5.0)
"""Only a large map gets the wider bins: a small molecule would fill too few of them."""


def _binned(values: Real, step: int) -> Real:
    """Sums over cubes of voxels."""
    for _ in range(3):
        layers = (values[start::step][: len(values) // step] for start in range(step))
        values = np.moveaxis(reduce(np.add, layers), 0, 2)
    return values


def estimate_level(density: Map, kilodaltons: float | None = None) -> float:
    """The level that encloses the molecule's volume, unless that would reach into the noise.

    Without a mass, the volume is that of the blurred map above half of its typical density.
    """
    values, pixel = density.values, density.pixel_angstroms
    bin_angstroms = np.clip(pixel * np.cbrt(values.size) / _BINNED_SIDE, *_BIN_ANGSTROMS)
    step = int(np.clip(bin_angstroms / pixel, 1, min(values.shape)))
    binned = _binned(values, step)
    # Binning has done a part of the blur.
    deviation = np.sqrt((_ENVELOPE_BLUR_ANGSTROMS / pixel) ** 2 - (step**2 - 1) / 12) / step
    blurs = (gaussian_matrix(deviation, size) for size in binned.shape)
    blurred = along_axes(binned, (blur / blur.sum(axis=1, keepdims=True) for blur in blurs))
    above = np.maximum(blurred - np.median(blurred), 0).astype(float)
    typical = (above**3).sum() / max((above**2).sum(), 1e-300)
    molecule = above > _ENVELOPE_SHARE * typical
    voxels = kilodaltons * ANGSTROMS3_PER_KILODALTON / pixel**3 if kilodaltons else molecule.sum() * step**3
    sample = values[tuple(slice(step // 2, size * step, step) for size in binned.shape)]
    solvent = sample[~ndimage.maximum_filter(molecule, 5)]
    floor = np.median(solvent if solvent.size else sample)
    if solvent.size:
        floor += _NOISE_DEVIATIONS * 1.48 * np.median(np.abs(solvent - floor))
    # In a very noisy map, keep half of the molecule all the same. In a masked one, stay above the flat solvent.
    lowest, top = level_enclosing(values, voxels), values.max()
    level = np.clip(floor, lowest, level_enclosing(values[values >= lowest], voxels / 2))
    return float(values.min(where=values > min(level, np.nextafter(top, -np.inf)), initial=top))
