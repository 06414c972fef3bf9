"""The same density on another grid."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from frazil.data import Map, Real


def along_axes(values: Real, matrices: Iterable[Real]) -> Real:
    """Each axis multiplied by its (new, old) matrix."""
    for matrix in matrices:  # Each product moves the next axis to the front.
        values = np.tensordot(values, np.asarray(matrix, np.float32, like=values), axes=(0, 1))
    return values


def _along_each_axis(values: Real, matrix: Real) -> Real:
    return along_axes(values, [np.ones((1, 1)) if len(values) == 1 else matrix, matrix, matrix])


@lru_cache(maxsize=8)
def _periodic_sinc(old: int, new: int) -> Real:
    frequencies = np.arange(1, (min(old, new) + 1) // 2)
    phases = [2j * np.pi * np.outer((np.arange(size) - size // 2) / size, frequencies) for size in (new, old)]
    return (1 + 2 * (np.exp(phases[0]) @ np.exp(-phases[1]).T).real) / new


def resize(values: Real, size: int) -> Real:
    """The same box and the same Fourier values on `size` voxels, so the sum of the voxels is kept."""
    if size == values.shape[-1]:
        return values
    return _along_each_axis(values, _periodic_sinc(values.shape[-1], size))


def linear_resize(values: Real, size: int) -> Real:
    """The same box and the same voxel values on `size` voxels, with no ringing."""
    old = values.shape[-1]
    wanted = np.clip((np.arange(size) - size // 2) * old / size + old // 2, 0, old - 1)
    return _along_each_axis(values, np.maximum(1 - np.abs(wanted[:, None] - np.arange(old)), 0))


def regrid(density: Map, box: int, pixel_angstroms: float, offset_angstroms: Real | None = None) -> Real:
    """The same voxel values on a cube of any size and spacing, by band-limited interpolation.

    The map's centre goes on the cube's, or an offset (x, y, z) away from it.
    """
    step = pixel_angstroms / density.pixel_angstroms
    if density.values.shape == (box,) * 3 and abs(step - 1) < 1e-5 and offset_angstroms is None:
        return density.values
    band = min(1, 1 / step)
    wanted = (np.arange(box) - box // 2) * step
    moves = np.zeros(3) if offset_angstroms is None else offset_angstroms[::-1] / density.pixel_angstroms
    offsets = [
        wanted[:, None] - move - (np.arange(size) - size // 2)
        for size, move in zip(density.values.shape, moves, strict=True)
    ]
    return along_axes(density.values, [band * np.sinc(band * offset) for offset in offsets])


def mirror(values: Real, axes: tuple[int, ...]) -> Real:
    """Negate coordinates about the centre voxel."""
    return np.roll(np.flip(values, axes), [1 - values.shape[axis] % 2 for axis in axes], axes)


def blur(values: Real, deviation_boxes: float, size: int) -> Real:
    """A wide Gaussian blur, on `size` voxels. It goes by way of a grid just fine enough for the result."""
    coarse = np.linspace(-0.5, 0.5, int(1.5 / deviation_boxes) + 2)
    down, up = (np.subtract.outer(coarse, (np.arange(n) - n // 2) / n) for n in (values.shape[-1], size))
    for offsets in (down, up.T):
        matrix = np.exp(-np.minimum((offsets / deviation_boxes) ** 2, 20))  # Smaller weights would be denormal.
        values = _along_each_axis(values, matrix / matrix.sum(axis=1, keepdims=True))
    return values
