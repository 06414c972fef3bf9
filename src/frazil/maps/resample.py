"""The same density on another grid."""

import numpy as np

from frazil.data import Map, Real


def _along_axes(values: Real, matrices: list[Real]) -> Real:
    for matrix in matrices:  # Each product moves the next axis to the front.
        values = np.tensordot(values, matrix.astype(np.float32), axes=(0, 1))
    return values


def _periodic_sinc(old: int, new: int) -> Real:
    frequencies = np.arange(1, (min(old, new) + 1) // 2)
    phases = [2j * np.pi * np.outer((np.arange(size) - size // 2) / size, frequencies) for size in (new, old)]
    return (1 + 2 * (np.exp(phases[0]) @ np.exp(-phases[1]).T).real) / new


def resize(values: Real, size: int) -> Real:
    """The same box and the same Fourier values on `size` voxels, so the sum of the voxels is kept."""
    if size == values.shape[-1]:
        return values
    matrix = _periodic_sinc(values.shape[-1], size)
    return _along_axes(values, [np.ones((1, 1)) if len(values) == 1 else matrix, matrix, matrix])


def regrid(density: Map, box: int, pixel_angstroms: float) -> Real:
    """The same voxel values on a cube of any size and spacing, centre on centre, by band-limited interpolation."""
    step = pixel_angstroms / density.pixel_angstroms
    if density.values.shape == (box,) * 3 and abs(step - 1) < 1e-5:
        return density.values
    band = min(1, 1 / step)
    wanted = (np.arange(box) - box // 2) * step
    offsets = [wanted[:, None] - (np.arange(size) - size // 2) for size in density.values.shape]
    return _along_axes(density.values, [band * np.sinc(band * offset) for offset in offsets])


def mirror_z(values: Real) -> Real:
    """The other hand: z becomes -z about the centre voxel."""
    return np.roll(values[::-1], 1 - len(values) % 2, axis=0)
