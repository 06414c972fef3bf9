"""Trilinear interpolation on a `Grid` and its adjoint, for one sample.

Kernels work through blocks of samples in two or three short loops. The loop that touches the volume
does no arithmetic to speak of, so many of its cache misses are in flight at once.
"""

import numpy as np
from numpy import float32 as f32

from frazil.compute.jit import add_scaled, per_sample, stack_array
from frazil.compute.lanes import LANES, gather_columns
from frazil.data import Index, Real

BLOCK = 26 * LANES  # Not a power of two, or the rows of a block would evict each other from the cache.
type Triple = tuple[f32, f32, f32]
type Axes = tuple[Triple, Triple, Triple]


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
def is_flat(shape: tuple[int, ...]) -> bool:
    return shape[0] == 2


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
def _bilinear(corners: Real, first: int, sample: int, fx: f32, fy: f32) -> Triple:
    near, far = corners[first, sample], corners[first + 4, sample]
    near_dx, far_dx = corners[first + 2, sample] - near, corners[first + 6, sample] - far
    value = near + fx * near_dx
    dy = far + fx * far_dx - value
    return value + fy * dy, near_dx + fy * (far_dx - near_dx), dy


@per_sample
def interpolate(corners: Real, fractions: Real, sample: int, part: int, flat: bool) -> tuple[f32, f32, f32, f32]:
    """The real (`part` 0) or imaginary (1) part of the value and of its derivatives by x, y and z.

    `corners` is (z y x part, samples) and `fractions` is (x y z sign, samples).
    """
    fx, fy, fz, sign = fractions[0, sample], fractions[1, sample], fractions[2, sample], fractions[3, sample]
    (value, dx, dy), dz = _bilinear(corners, part, sample, fx, fy), f32(0)
    if not flat:
        above, above_dx, above_dy = _bilinear(corners, part + 8, sample, fx, fy)
        dz = above - value
        value, dx, dy = value + fz * dz, dx + fz * (above_dx - dx), dy + fz * (above_dy - dy)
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
def gather_cells(source: Real, cells: Index, count: int, floats_per_voxel: int, target: Real) -> None:
    """Four floats from each of the first `count` of BLOCK `cells`, as the columns of `target`."""
    for spare in range(count, min(count + LANES, BLOCK)):
        cells[spare] = cells[0]
    for column in range(0, count, LANES):
        gather_columns(target, column, source, cells, floats_per_voxel)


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
    for row, start in enumerate(rows_of_cell(np.int32(0), shape, 2)):
        if row < 2 or not is_flat(shape):
            gather_cells(volume[start:], cells, count, 2, corners[4 * row :])
