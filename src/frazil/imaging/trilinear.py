"""Trilinear interpolation on a `Grid` and its adjoint, for one sample.

Kernels work through blocks of samples in two or three short loops. Only the loop that touches the volume is
scalar, and it does no arithmetic to speak of, so many of its cache misses are in flight at once.
"""

import numpy as np
from numpy import float32 as f32

from frazil.compute.jit import add_scaled, copy_pair, per_sample, stack_array
from frazil.compute.lanes import prefetch
from frazil.data import Real

BLOCK = 208  # Not a power of two, or the rows of a block would evict each other from the cache.
PAIRED_BLOCK = 2 * BLOCK
_AHEAD = 16  # Samples between asking for a voxel and using it.
Triple = tuple[f32, f32, f32]
Axes = tuple[Triple, Triple, Triple]


@per_sample
def scaled_axes(rotation: Real, scale: f32) -> Axes:
    """A matrix's rows as plain numbers, which stay in registers."""
    r = rotation
    return (
        (scale * r[0, 0], scale * r[0, 1], scale * r[0, 2]),
        (scale * r[1, 0], scale * r[1, 1], scale * r[1, 2]),
        (scale * r[2, 0], scale * r[2, 1], scale * r[2, 2]),
    )


@per_sample
def locate(x: f32, y: f32, z: f32, shape: tuple[int, ...]) -> tuple[np.int32, f32, f32, f32, f32]:
    """The flat index of the cell around a point, the fractions along it, and -1 if it stands for its Friedel mate."""
    sign = f32(-1) if x < 0 else f32(1)
    x, y, z = sign * x, sign * y + f32((shape[1] - 1) // 2), sign * z + f32((shape[0] - 1) // 2)
    column, row, section = np.int32(x), np.int32(y), np.int32(z)
    index = np.int32((section * np.int32(shape[1]) + row) * np.int32(shape[2]) + column)
    return index, x - f32(column), y - f32(row), z - f32(section), sign


@per_sample
def in_plane(axes: Axes, kx: f32, ky: f32) -> Triple:
    """The point kx times the first column of `axes` plus ky times the second."""
    return axes[0][0] * kx + axes[0][1] * ky, axes[1][0] * kx + axes[1][1] * ky, axes[2][0] * kx + axes[2][1] * ky


@per_sample
def rows_of_cell(cell: np.int32, shape: tuple[int, ...], floats_per_voxel: int) -> tuple[np.intp, ...]:
    """Where the four pairs of voxels begin, in a flat array."""
    near, row = floats_per_voxel * np.intp(cell), floats_per_voxel * shape[2]
    return near, near + row, near + row * shape[1], near + row * shape[1] + row


@per_sample
def _blend(c: tuple[f32, ...], fx: f32, fy: f32, fz: f32) -> tuple[f32, f32, f32, f32]:
    dx00, dx01, dx10, dx11 = c[1] - c[0], c[3] - c[2], c[5] - c[4], c[7] - c[6]
    v00, v01, v10, v11 = c[0] + fx * dx00, c[2] + fx * dx01, c[4] + fx * dx10, c[6] + fx * dx11
    dy0, dy1 = v01 - v00, v11 - v10
    dx0, dx1 = dx00 + fy * (dx01 - dx00), dx10 + fy * (dx11 - dx10)
    v0, v1 = v00 + fy * dy0, v10 + fy * dy1
    return v0 + fz * (v1 - v0), dx0 + fz * (dx1 - dx0), dy0 + fz * (dy1 - dy0), v1 - v0


@per_sample
def interpolate(corners: Real, fractions: Real, sample: int, part: int) -> tuple[f32, f32, f32, f32]:
    """The real (`part` 0) or imaginary (1) part of the value and of its derivatives by x, y and z.

    `corners` is (8, samples x 2) and `fractions` is (x y z sign, samples).
    """
    at = 2 * sample + part
    c = corners
    values = c[0, at], c[1, at], c[2, at], c[3, at], c[4, at], c[5, at], c[6, at], c[7, at]
    value, dx, dy, dz = _blend(values, fractions[0, sample], fractions[1, sample], fractions[2, sample])
    sign = fractions[3, sample]
    # The transform of a real map has an even real part and an odd imaginary part.
    return (sign * value, dx, dy, dz) if part else (value, sign * dx, sign * dy, sign * dz)


@per_sample
def spread(sums: Real, shape: tuple[int, ...], index: np.int32, fractions: Triple, values: Triple) -> None:
    """Add (real, imaginary, weight) to a cell of the flat `sums`, which has four floats to a voxel."""
    fx, fy, fz = fractions
    re, im, weight = values
    gx, gy, gz = f32(1) - fx, f32(1) - fy, f32(1) - fz
    pair = gx * re, gx * im, gx * weight, f32(0), fx * re, fx * im, fx * weight, f32(0)
    starts = rows_of_cell(index, shape, 4)
    add_scaled(sums, starts[0], gz * gy, pair)
    add_scaled(sums, starts[1], gz * fy, pair)
    add_scaled(sums, starts[2], fz * gy, pair)
    add_scaled(sums, starts[3], fz * fy, pair)


@per_sample
def gather_block(
    volume: Real, shape: tuple[int, ...], axes: Axes, kx: Real, ky: Real, count: int, fractions: Real, corners: Real
) -> None:
    """Fetch what `interpolate` needs for up to BLOCK pixels of the slice spanned by `axes`, from a flat `volume`."""
    cells = stack_array((1, BLOCK), np.int32)[0]
    for sample in range(count):
        x, y, z = in_plane(axes, kx[sample], ky[sample])
        index, fx, fy, fz, sign = locate(x, y, z, shape)
        cells[sample] = index
        fractions[0, sample], fractions[1, sample], fractions[2, sample], fractions[3, sample] = fx, fy, fz, sign
    for sample in range(count):
        cell = cells[sample]
        prefetch(volume, rows_of_cell(cells[min(sample + _AHEAD, count - 1)], shape, 2))
        for corner in range(8):
            offset = (corner >> 2) * shape[1] * shape[2] + (corner >> 1 & 1) * shape[2] + (corner & 1)
            copy_pair(corners, corner, 2 * sample, volume, 2 * (cell + offset))
