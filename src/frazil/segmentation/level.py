"""The contour level, when the user gives none."""

import numpy as np
from scipy import ndimage

from frazil.data import Map
from frazil.maps.resample import along_axes
from frazil.segmentation.body import gaussian_matrix, level_enclosing

ANGSTROMS3_PER_KILODALTON = 1210.0
_ENVELOPE_BLUR_ANGSTROMS, _ENVELOPE_SHARE = 3.0, 0.5
_NOISE_DEVIATIONS = 3.0


def estimate_level(density: Map, kilodaltons: float | None = None) -> float:
    """The level that encloses the molecule's volume, unless that would reach into the noise.

    Without a mass, the volume is that of the blurred map above half of its typical density.
    """
    values, pixel = density.values, density.pixel_angstroms
    step = max(int(_ENVELOPE_BLUR_ANGSTROMS / pixel), 1)
    blurs = (gaussian_matrix(_ENVELOPE_BLUR_ANGSTROMS / pixel, size)[::step] for size in values.shape)
    blurred = along_axes(values, (blur / blur.sum(axis=1, keepdims=True) for blur in blurs))
    above = np.maximum(blurred - np.median(blurred), 0).astype(float)
    typical = (above**3).sum() / max((above**2).sum(), 1e-300)
    molecule = above > _ENVELOPE_SHARE * typical
    voxels = kilodaltons * ANGSTROMS3_PER_KILODALTON / pixel**3 if kilodaltons else molecule.mean() * values.size
    solvent = values[::step, ::step, ::step][~ndimage.maximum_filter(molecule, 5)]
    floor = np.median(values[::step, ::step, ::step])
    if solvent.size:
        floor = np.median(solvent) + _NOISE_DEVIATIONS * 1.48 * np.median(np.abs(solvent - np.median(solvent)))
    # In a very noisy map, keep half of the molecule all the same. In a masked one, stay above the flat solvent.
    level = np.clip(floor, level_enclosing(values, voxels), level_enclosing(values, voxels / 2))
    return float(values.min(where=values > min(level, np.nextafter(values.max(), -np.inf)), initial=values.max()))
