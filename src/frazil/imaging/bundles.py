"""Projection and backprojection of many maps at the same poses.

Eight maps are interleaved, so that a voxel of all eight fills one cache line and a sample of all eight costs little
more than one of a single map. Slices are (images, pixels, real and imaginary, maps).
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy import float32 as f32

from frazil.compute.jit import kernel, per_sample, stack_array
from frazil.compute.lanes import LANES, gather_lanes, prefetch, scatter_lanes
from frazil.data import Real
from frazil.imaging.backprojection import Backprojection, in_bands
from frazil.imaging.grid import Grid
from frazil.imaging.plane import Plane
from frazil.imaging.projection import Projector
from frazil.imaging.trilinear import BLOCK, Axes, in_plane, locate, scaled_axes

_LINE_BYTES = 64
_AHEAD = 12  # Samples between asking for a voxel and using it.


def _empty_bundle(grid: Grid) -> Real:
    """Zeros, (z, y, x, real and imaginary, LANES), with each voxel on a cache line of its own."""
    size = math.prod(grid.shape) * 2 * LANES
    memory = np.zeros(size + _LINE_BYTES, f32)
    return memory[-memory.ctypes.data % _LINE_BYTES // memory.itemsize :][:size].reshape(*grid.shape, 2, LANES)


@per_sample
def _locate_block(axes: Axes, kx: Real, ky: Real, shape: tuple[int, ...], cells: Real, fractions: Real) -> None:
    for j in range(len(kx)):
        x, y, z = in_plane(axes, kx[j], ky[j])
        cells[j], fractions[0, j], fractions[1, j], fractions[2, j], fractions[3, j] = locate(x, y, z, shape)


@per_sample
def _corners(cell: int, shape: tuple[int, ...], stride: int, offset: int) -> tuple[np.intp, ...]:
    near, row, section = stride * np.intp(cell) + offset, stride * shape[2], stride * shape[1] * shape[2]
    far = near + section
    return near, near + stride, near + row, near + row + stride, far, far + stride, far + row, far + row + stride


@per_sample
def _shares(fx: f32, fy: f32, fz: f32) -> tuple[f32, ...]:
    gx, gy, gz = f32(1) - fx, f32(1) - fy, f32(1) - fz
    a, b, c, d = gz * gy, gz * fy, fz * gy, fz * fy
    return a * gx, a * fx, b * gx, b * fx, c * gx, c * fx, d * gx, d * fx


@kernel
def _slice(bundle: Real, scale: f32, rotations: Real, kx: Real, ky: Real, gains: Real, out: Real, lane: int) -> None:
    shape, width = bundle.shape[:3], out.shape[3]
    cells, fractions = stack_array(1, BLOCK, np.int32)[0], stack_array(4, BLOCK, f32)
    for image in range(len(rotations)):
        axes = scaled_axes(rotations[image], scale)
        for start in range(0, len(kx), BLOCK):
            xs = kx[start : start + BLOCK]
            _locate_block(axes, xs, ky[start:], shape, cells, fractions)
            for j in range(len(xs)):
                prefetch(bundle, _corners(cells[min(j + _AHEAD, len(xs) - 1)], shape, 2 * LANES, 0))
                shares, gain = _shares(fractions[0, j], fractions[1, j], fractions[2, j]), gains[image, start + j]
                at = 2 * width * (image * len(kx) + start + j) + lane
                real, imaginary = _corners(cells[j], shape, 2 * LANES, 0), _corners(cells[j], shape, 2 * LANES, LANES)
                gather_lanes(out, at, gain, bundle, real, shares)
                gather_lanes(out, at + width, gain * fractions[3, j], bundle, imaginary, shares)


@kernel
def _spread(
    sums: tuple[Real, Real], scale: f32, rotations: Real, band: tuple[Real, Real, int], seen: tuple[Real, Real, int]
) -> None:
    """`band` is kx up to its last pixel, ky, and its first pixel. The first bundle also sums the weights."""
    (bundle, weights), (kx, ky, first), (spectra, gains, lane) = sums, band, seen
    shape, width = bundle.shape[:3], spectra.shape[3]
    cells, fractions = stack_array(1, BLOCK, np.int32)[0], stack_array(4, BLOCK, f32)
    for image in range(len(rotations)):
        axes = scaled_axes(rotations[image], scale)
        for start in range(first, len(kx), BLOCK):
            xs = kx[start : start + BLOCK]
            _locate_block(axes, xs, ky[start:], shape, cells, fractions)
            for j in range(len(xs)):
                prefetch(bundle, _corners(cells[min(j + _AHEAD, len(xs) - 1)], shape, 2 * LANES, 0))
                shares, gain = _shares(fractions[0, j], fractions[1, j], fractions[2, j]), gains[image, start + j]
                at = 2 * width * (image * spectra.shape[1] + start + j) + lane
                scatter_lanes(spectra, at, gain, bundle, _corners(cells[j], shape, 2 * LANES, 0), shares)
                signed = gain * fractions[3, j]
                scatter_lanes(spectra, at + width, signed, bundle, _corners(cells[j], shape, 2 * LANES, LANES), shares)
                if lane == 0:
                    voxels = _corners(cells[j], shape, 1, 0)
                    for corner in range(8):
                        weights[np.uintp(voxels[corner])] += gain * gain * shares[corner]


@kernel
def _interleave(volumes: Real, bundle: Real) -> None:
    """(maps, voxels, 2) -> (voxels, 2, LANES)."""
    for start in range(0, len(bundle), BLOCK):
        for lane in range(len(volumes)):
            source, target = volumes[lane, start : start + BLOCK], bundle[start:]
            for voxel in range(len(source)):
                target[voxel, 0, lane], target[voxel, 1, lane] = source[voxel, 0], source[voxel, 1]


class Bundle:
    """The transforms of up to LANES maps. Unused lanes are zero."""

    def __init__(self, maps: Real, oversampling: float) -> None:
        projector = Projector(maps, oversampling)
        self.grid, self.voxels = projector.grid, _empty_bundle(projector.grid)
        _interleave(projector.volumes.view(f32).reshape(len(maps), -1, 2), self.voxels.reshape(-1, 2, LANES))


def bundled(maps: Real, oversampling: float) -> list[Bundle]:
    return [Bundle(maps[start : start + LANES], oversampling) for start in range(0, len(maps), LANES)]


def bundle_slices(bundles: Sequence[Bundle], rotations: Real, plane: Plane, transfer: Real) -> Real:
    """`Projector.slices` of every map, times the `transfer` (images, pixels)."""
    out = np.empty((len(rotations), len(plane), 2, LANES * len(bundles)), f32)
    for place, bundle in enumerate(bundles):
        bundle.grid.check_holds(plane)
        scale = f32(bundle.grid.oversampling)
        _slice(bundle.voxels, scale, rotations, plane.kx, plane.ky, transfer, out, LANES * place)
    return out


class BundleSums:
    """A `Backprojection` for each of many stacks of centred images that share their rotations and transfer."""

    def __init__(self, grid: Grid, plane: Plane, stacks: int) -> None:
        grid.check_holds(plane)
        self.grid, self.plane = grid, plane
        self._bundles = [_empty_bundle(grid) for _ in range(0, stacks, LANES)]
        self._weights = np.zeros(math.prod(grid.shape), f32)

    def add(self, batches: Sequence[tuple[Real, Real, Real]]) -> None:
        """Each batch is rotations, spectra with a whole number of bundles, and the transfer."""

        def add_band(first: int, stop: int) -> None:
            band, scale = (self.plane.kx[:stop], self.plane.ky, first), f32(self.grid.oversampling)
            for place, bundle in enumerate(self._bundles):
                for rotations, spectra, transfer in batches:
                    _spread((bundle, self._weights), scale, rotations, band, (spectra, transfer, LANES * place))

        in_bands(self.grid, self.plane, add_band)

    def of_stack(self, stack: int) -> Backprojection:
        """The sums of one stack, yet to be completed."""
        single, bundle = Backprojection(self.grid, self.plane.last_shell, 1, 1), self._bundles[stack // LANES]
        for part, values in enumerate((*np.moveaxis(bundle[..., stack % LANES], 3, 0), self._weights)):
            single.sums[0, 0, ..., part] = values.reshape(self.grid.shape)
        return single
