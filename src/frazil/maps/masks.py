"""Soft masks, and the extent of a particle."""

import numpy as np
from scipy import ndimage

from frazil.data import Map, Real
from frazil.maps.fourier import low_pass
from frazil.maps.resample import linear_resize, resize

_ENVELOPE_ANGSTROMS = 15.0


def distances(shape: tuple[int, ...]) -> Real:
    """From the centre, in voxels."""
    z, y, x = (np.arange(size, dtype=np.float32) - size // 2 for size in shape)
    return np.sqrt(z[:, None, None] ** 2 + y[:, None] ** 2 + x**2)


def soft_edge(outside: Real, width: float) -> Real:
    """1 where `outside` is at most 0, and a raised cosine down to 0 at `width`."""
    return (1 + np.cos(np.float32(np.pi) * np.clip(outside / np.float32(width), 0, 1))) / 2


def sphere_mask(shape: tuple[int, ...], diameter_boxes: float) -> Real:
    """The edge lies outside the diameter where the box leaves room for it."""
    size = shape[-1]
    width = max(0.05 * diameter_boxes * size, 2.0)
    return soft_edge(distances(shape) - np.float32(min(diameter_boxes * size / 2, (size - width) / 2)), width)


def solvent_level(values: Real) -> float:
    """The median of the map's outermost spherical layer."""
    radius, size = distances(values.shape), values.shape[-1]
    return float(np.median(values[(radius > size / 2 - 1.5) & (radius < size / 2)]))


def _typical_density(above: Real) -> float:
    """The mean density, weighted by its square: that of the molecule, whatever share of the box it fills."""
    values = above.astype(float)
    return float((values**3).sum() / max((values**2).sum(), 1e-300))


def diameter_boxes(blurred: Real) -> float:
    """The width of the centred sphere that holds a smooth map's density, with a margin for its faint parts."""
    above = np.maximum(blurred - solvent_level(blurred), 0)
    reach = np.quantile(distances(blurred.shape)[above > 0.25 * _typical_density(above)], 0.999)
    return min(2.15 * float(reach) / blurred.shape[-1], 1.0)


def envelope_mask(density: Map, resolution_angstroms: float) -> Real:
    """A soft mask around the molecule. It is drawn from detail well coarser than the resolution, so not from noise."""
    smooth_angstroms = max(_ENVELOPE_ANGSTROMS, 1.5 * resolution_angstroms)
    size = min(density.box, max(int(5 * density.box_angstroms / smooth_angstroms), 32))
    blurred = low_pass(resize(density.values, size), 1.2 * density.box_angstroms / smooth_angstroms)
    blurred -= solvent_level(blurred)
    radius = distances(blurred.shape)
    noise = 1.48 * np.median(np.abs(blurred[(radius > 0.45 * size) & (radius < size / 2)]))
    above = np.maximum(blurred, 0)
    level = max(0.3 * _typical_density(above), 3 * noise)
    blobs, count = ndimage.label((blurred > level) & (radius < size / 2))
    masses = np.bincount(blobs.ravel(), above.ravel())[1:]
    if not count or masses.sum() < 0.2 * above[radius < size / 2].sum():
        return sphere_mask(density.values.shape, 0.9)
    molecule = np.append(False, masses > 0.02 * masses.max())[blobs]
    outside_angstroms = ndimage.distance_transform_edt(~molecule).astype(np.float32) * (density.box_angstroms / size)
    outside_angstroms = linear_resize(outside_angstroms, density.box)
    return soft_edge(outside_angstroms - smooth_angstroms / 3, max(smooth_angstroms, 5 * density.pixel_angstroms))
