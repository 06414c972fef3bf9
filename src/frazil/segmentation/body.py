"""The molecule on a working grid of its own, so that every later step sees the same sampling."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy import ndimage

from frazil.data import Flags, Index, Map, Real
from frazil.data.regions import Box, bounds
from frazil.maps.resample import along_axes

MARGIN_ANGSTROMS = 3.0
"""Regions reach this far beyond the contour, so density that the level breaks up still has neighbours."""

ALL_NEIGHBOURS = np.ones((3, 3, 3), bool)
_PIXEL_ANGSTROMS, _MOST_VOXELS = 2.0, 160**3
_PADDING_ANGSTROMS = 12.0
_SPECK_ANGSTROMS3 = 150.0
_DUST_SHARE = 0.03
_SINC_LOBES = 6


@lru_cache(maxsize=64)
def gaussian_matrix(deviation_voxels: float, size: int) -> Real:
    steps = np.subtract.outer(np.arange(size), np.arange(size)) / deviation_voxels
    return np.exp(-np.minimum(steps**2, 16) / 2) * (np.abs(steps) < 4) / (deviation_voxels * np.sqrt(2 * np.pi))


def gaussian_blur(values: Real, deviation_voxels: float) -> Real:
    """With 0 beyond the box. As matrix products, a wide blur costs no more than a narrow one."""
    return along_axes(values, (gaussian_matrix(deviation_voxels, size) for size in values.shape))


@dataclass(frozen=True)
class Body:
    """`inside` is above the contour, and `domain` adds its margin. `corner_angstroms` is the (z, y, x) offset of
    the first voxel from the first voxel of the user's map."""

    values: Real
    pixel_angstroms: float
    corner_angstroms: Real
    inside: Flags
    domain: Flags

    def blurred(self, deviation_angstroms: float) -> Real:
        return gaussian_blur(self.contrast, deviation_angstroms / self.pixel_angstroms)

    @cached_property
    def contrast(self) -> Real:
        """The values with the solvent at 0."""
        solvent = self.values[~self.domain]
        return self.values - (solvent.mean() if solvent.size else self.values.min())


def level_enclosing(values: Real, voxels: float) -> float:
    rank = values.size - int(np.clip(round(voxels), 1, values.size))
    return float(np.partition(values, rank, axis=None)[rank])


def nearest_labelled(labels: Index) -> Index:
    """Every voxel takes the label of the nearest one that is not 0."""
    return labels[tuple(ndimage.distance_transform_edt(labels == 0, return_distances=False, return_indices=True))]


def _resampled(values: Real, box: Box, step: float) -> Real:
    """Windowed sinc interpolation, with the band limit of the coarser grid."""

    def sinc(size: int) -> Real:
        offsets = (np.arange(0, size - 0.999, step)[:, None] - np.arange(size)) * min(1, 1 / step)
        matrix = np.sinc(offsets) * np.sinc(offsets / _SINC_LOBES) * (np.abs(offsets) < _SINC_LOBES)
        return matrix / matrix.sum(axis=1, keepdims=True)

    return along_axes(values[box], map(sinc, values[box].shape))


def _without_specks(mask: Flags, pixel_angstroms: float) -> Flags:
    blobs, _ = ndimage.label(mask, ALL_NEIGHBOURS)
    sizes = np.bincount(blobs[mask])
    return (sizes >= min(max(_SPECK_ANGSTROMS3 / pixel_angstroms**3, 3), int(sizes.max())))[blobs]


def contoured(values: Real, pixel_angstroms: float, corner_angstroms: Real, voxels: float) -> Body:
    """The highest `voxels` voxels, less the dust, in a box that fits them."""
    inside = values >= level_enclosing(values, voxels)
    gaps = ndimage.distance_transform_edt(~_without_specks(inside, pixel_angstroms))
    islands, _ = ndimage.label(gaps <= max(MARGIN_ANGSTROMS / pixel_angstroms, 1))
    sizes = np.bincount(islands[inside], minlength=islands.max() + 1)
    sizes[0] = 0
    domain = (sizes >= _DUST_SHARE * sizes.max())[islands]
    box = bounds(domain, round(_PADDING_ANGSTROMS / pixel_angstroms))
    corner = corner_angstroms + pixel_angstroms * np.array([side.start for side in box])
    return Body(np.ascontiguousarray(values[box]), pixel_angstroms, corner, (inside & domain)[box], domain[box].copy())


def body_of(density: Map, level: float, finest_angstroms: float = _PIXEL_ANGSTROMS) -> Body:
    """Resampling lowers sharp peaks, so the contour keeps its volume rather than its level."""
    given = density.pixel_angstroms
    above = density.values >= level
    box = bounds(_without_specks(above, given), int(np.ceil(_PADDING_ANGSTROMS / given)))
    pixel = max(finest_angstroms, given * (above[box].size / _MOST_VOXELS) ** (1 / 3))
    corner = given * np.array([side.start for side in box])
    values = _resampled(density.values, box, pixel / given)
    return contoured(values, pixel, corner, above[box].sum() * (given / pixel) ** 3)
