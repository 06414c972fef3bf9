"""Segments back on the user's grid, with their borders moved off the walls of the cells."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from frazil.data import Flags, Index, Map, Real
from frazil.data.regions import bounds, padded
from frazil.maps.resample import along_axes
from frazil.segmentation.body import ALL_NEIGHBOURS, MARGIN_ANGSTROMS, Body, nearest_labelled

_SMOOTHING_ANGSTROMS = 3.0
_MARGIN_WEIGHT = 0.2
_CRUMB_SHARE = 0.05


def _places(body: Body, density: Map) -> list[Real]:
    """Along each axis, where the map's voxels lie on the body's grid."""
    axes = zip(density.values.shape, body.corner_angstroms, strict=True)
    return [(np.arange(size) * density.pixel_angstroms - corner) / body.pixel_angstroms for size, corner in axes]


def nearest_at(body: Body, labels: Index, density: Map, mask: Flags) -> Index:
    """The nearest of the labels on the body's grid, for each voxel of a mask on the map's."""
    nearest, window = nearest_labelled(labels), bounds(mask)
    for axis, (places, side) in enumerate(zip(_places(body, density), window, strict=True)):
        nearest = nearest.take(np.rint(places[side]).astype(int), axis, mode="clip")
    return nearest[mask[window]]


def _interpolation(places: Real, side: slice) -> tuple[slice, Real]:
    """The run of the `places` that a side of a box reaches, and the matrix that interpolates onto them."""
    run = slice(*np.searchsorted(places, [side.start - 1, side.stop]))
    return run, np.maximum(1 - np.abs(places[run, None] - np.arange(side.start, side.stop)), 0)


def _voted(body: Body, segments: Index, density: Map, level: float) -> Index:
    """Each voxel above the level goes to the segment with the most density around it."""
    excess = np.maximum(body.values - body.values[body.inside].min(), 0)
    weights = (_MARGIN_WEIGHT + excess / (excess[body.inside].mean() + 1e-30)).astype(np.float32)
    deviation, places = max(_SMOOTHING_ANGSTROMS / body.pixel_angstroms, 1), _places(body, density)
    most, labels = np.zeros(density.values.shape, np.float32), np.zeros(density.values.shape, np.int32)
    for label, tight in enumerate(ndimage.find_objects(segments), 1):
        if tight is not None:
            box = padded(tight, int(3 * deviation) + 1, segments.shape)
            window, matrices = zip(*map(_interpolation, places, box, strict=True), strict=True)
            support = ndimage.gaussian_filter(weights[box] * (segments[box] == label), deviation, truncate=3)
            votes, near = along_axes(support, matrices), along_axes(body.domain[box], matrices) > 0
            won = (votes > most[window]) & near & (density.values[window] >= level)
            most[window][won], labels[window][won] = votes[won], label
    return labels


def _hand_over_crumbs(labels: Index) -> None:
    """A small detached part of a segment goes to the segment that it touches most."""
    for label, tight in enumerate(ndimage.find_objects(labels), 1):
        if tight is None:
            continue
        window = labels[padded(tight, 1, labels.shape)]
        parts, _ = ndimage.label(window == label, ALL_NEIGHBOURS)
        sizes = np.bincount(parts[parts > 0])
        for part, around in enumerate(ndimage.find_objects(parts), 1):
            if sizes[part] < _CRUMB_SHARE * sizes.max():
                box = padded(around, 1, parts.shape)
                crumb = parts[box] == part
                touched = window[box][ndimage.binary_dilation(crumb, ALL_NEIGHBOURS) & ~crumb]
                if touched.any():
                    window[box][crumb] = np.bincount(touched[touched > 0]).argmax()


def paint(body: Body, segments: Index, density: Map, level: float) -> Index:
    """`segments` labels the body's grid. The result has the same labels on the map's grid."""
    labels = _voted(body, segments, density, level)
    _hand_over_crumbs(labels)
    return labels


def subunit_maps(labels: Index, density: Map, level: float) -> Iterator[Map]:
    """Each segment's density in a box of its own, at its place in the map.

    The faint density around it is kept too, so that its surface at `level` is as smooth as the map's.
    """
    solvent = 0.0 if level > 0 else float(density.values.min())
    skirt = int(np.ceil(MARGIN_ANGSTROMS / density.pixel_angstroms))
    for label, tight in enumerate(ndimage.find_objects(labels), 1):
        box = padded(tight, skirt + 2, labels.shape)
        own, values = labels[box] == label, density.values[box]
        kept = own | (ndimage.maximum_filter(own, 2 * skirt + 1) & (values < level))
        x, y, z = np.add(density.origin_angstroms, [side.start * density.pixel_angstroms for side in box[::-1]])
        yield Map(np.where(kept, values, np.float32(solvent)), density.pixel_angstroms, (x, y, z))
