"""Projection and backprojection of many maps at the same poses.

Eight maps are interleaved, so that a voxel of all eight fills one cache line and a sample of all eight costs little
more than one of a single map. Slices are (images, pixels, real and imaginary, maps).
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy import float32 as f32

from frazil.compute import device
from frazil.compute.jit import accumulate, blocks, per_sample, portable, samples, stack_array, tasks
from frazil.compute.lanes import LANES, gather_lanes, prefetch, scatter_lanes
from frazil.data import Real
from frazil.imaging.backprojection import Backprojection, in_bands
from frazil.imaging.grid import Grid, Layout
from frazil.imaging.plane import Plane
from frazil.imaging.projection import Projector
from frazil.imaging.trilinear import BLOCK, Axes, in_plane, locate, scaled_axes

_LINE_BYTES = 64
_RUN = 448
_AHEAD = 12  # Samples between asking for a voxel and using it.


def _empty_bundle(grid: Grid) -> Real:
    """Zeros, flat for (z, y, x, real and imaginary, LANES), with each voxel on a cache line of its own."""
    size = math.prod(grid.shape) * 2 * LANES
    memory = device.zeros((size + _LINE_BYTES,), f32)
    return memory[0 if device.gpu else -memory.ctypes.data % _LINE_BYTES // memory.itemsize :][:size]


@per_sample
def _locate_block(
    axes: Axes, kx: Real, ky: Real, count: int, shape: tuple[int, ...], cells: Real, fractions: Real
) -> None:
    for j in range(count):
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


@portable
def _slice(
    bundle: Real, layout: Layout, rotations: Real, plane: tuple[Real, Real], gains: Real, out: tuple[Real, int, int]
) -> None:
    """`out` is the flat slices, their number of lanes, and the first of this bundle's."""
    (shape, scale), (kx, ky), (slices, width, lane) = layout, plane, out
    cells, fractions = stack_array((1, BLOCK), np.int32)[0], stack_array((4, BLOCK), f32)
    for image in tasks(0, len(rotations)):
        axes = scaled_axes(rotations[image], scale)
        for start in blocks(0, len(kx), BLOCK):
            count = min(len(kx) - start, BLOCK)
            _locate_block(axes, kx[start:], ky[start:], count, shape, cells, fractions)
            for j in range(count):
                prefetch(bundle, _corners(cells[min(j + _AHEAD, count - 1)], shape, 2 * LANES, 0))
                shares, gain = _shares(fractions[0, j], fractions[1, j], fractions[2, j]), gains[image, start + j]
                at = 2 * width * (image * len(kx) + start + j) + lane
                real, imaginary = _corners(cells[j], shape, 2 * LANES, 0), _corners(cells[j], shape, 2 * LANES, LANES)
                gather_lanes(slices, at, gain, bundle, real, shares)
                gather_lanes(slices, at + width, gain * fractions[3, j], bundle, imaginary, shares)


@portable
def _spread(
    sums: tuple[Real, Real],
    layout: Layout,
    rotations: Real,
    band: tuple[Real, Real, int],
    gains: Real,
    seen: tuple[Real, int, int],
) -> None:
    """The adjoint of `_slice`, in one of `in_bands`. The first bundle also sums the weights."""
    (bundle, weights), (shape, scale), (kx, ky, first), (spectra, width, lane) = sums, layout, band, seen
    cells, fractions = stack_array((1, BLOCK), np.int32)[0], stack_array((4, BLOCK), f32)
    for image in tasks(0, len(rotations)):
        axes = scaled_axes(rotations[image], scale)
        for start in blocks(first, len(kx), BLOCK):
            count = min(len(kx) - start, BLOCK)
            _locate_block(axes, kx[start:], ky[start:], count, shape, cells, fractions)
            for j in range(count):
                prefetch(bundle, _corners(cells[min(j + _AHEAD, count - 1)], shape, 2 * LANES, 0))
                shares, gain = _shares(fractions[0, j], fractions[1, j], fractions[2, j]), gains[image, start + j]
                at = 2 * width * (image * gains.shape[1] + start + j) + lane
                scatter_lanes(spectra, at, gain, bundle, _corners(cells[j], shape, 2 * LANES, 0), shares)
                signed = gain * fractions[3, j]
                scatter_lanes(spectra, at + width, signed, bundle, _corners(cells[j], shape, 2 * LANES, LANES), shares)
                if lane == 0:
                    voxels = _corners(cells[j], shape, 1, 0)
                    for corner in range(8):
                        accumulate(weights, np.uintp(voxels[corner]), gain * gain * shares[corner])


@portable
def _interleave(volumes: Real, bundle: Real) -> None:
    """(maps, floats) -> (floats, LANES)."""
    for run in tasks(0, (len(bundle) + _RUN - 1) // _RUN):
        for lane in range(len(volumes)):
            source, target = volumes[lane, run * _RUN : (run + 1) * _RUN], bundle[run * _RUN :]
            for at in samples(len(source)):
                target[at, lane] = source[at]


class Bundle:
    """The transforms of up to LANES maps, on the device. Unused lanes are zero."""

    def __init__(self, maps: Real, oversampling: float) -> None:
        projector = Projector(device.put(maps), oversampling)
        self.grid, self.voxels = projector.grid, _empty_bundle(projector.grid)
        _interleave(projector.volumes.reshape(len(maps), -1).view(f32), self.voxels.reshape(-1, LANES))


def bundled(maps: Real, oversampling: float) -> list[Bundle]:
    return [Bundle(maps[start : start + LANES], oversampling) for start in range(0, len(maps), LANES)]


def bundle_slices(bundles: Sequence[Bundle], rotations: Real, plane: Plane, transfer: Real) -> Real:
    """`Projector.slices` of every map, times the `transfer` (images, pixels)."""
    out = device.empty((len(rotations), len(plane), 2, LANES * len(bundles)), f32)
    for place, bundle in enumerate(bundles):
        bundle.grid.check_holds(plane)
        target = out.reshape(-1), out.shape[3], LANES * place
        _slice(bundle.voxels, bundle.grid.layout, rotations, (plane.kx, plane.ky), transfer, target)
    return out


class BundleSums:
    """A `Backprojection` for each of many stacks of centred images that share their rotations and transfer."""

    def __init__(self, grid: Grid, plane: Plane, stacks: int) -> None:
        grid.check_holds(plane)
        self.grid, self.plane = grid, plane
        self._bundles = [_empty_bundle(grid) for _ in range(0, stacks, LANES)]
        self._weights = device.zeros((math.prod(grid.shape),), f32)

    @property
    def arrays(self) -> list[Real]:
        return [*self._bundles, self._weights]

    def add(self, batches: Sequence[tuple[Real, Real, Real]]) -> None:
        """Each batch is rotations, spectra with a whole number of bundles, and the transfer."""
        layout = self.grid.layout

        def add_band(band: tuple[Real, Real, int]) -> None:
            for place, bundle in enumerate(self._bundles):
                for rotations, spectra, transfer in batches:
                    seen = spectra.reshape(-1), spectra.shape[3], LANES * place
                    _spread((bundle, self._weights), layout, rotations, band, transfer, seen)

        in_bands(self.grid, self.plane, add_band)

    def of_stack(self, stack: int) -> Backprojection:
        """The sums of one stack, yet to be completed."""
        single = Backprojection(self.grid, self.plane.last_shell, 1, 1)
        voxels = single.sums.reshape(-1, 4)
        voxels[:, :2], voxels[:, 2] = (
            self._bundles[stack // LANES][stack % LANES :: LANES].reshape(-1, 2),
            self._weights,
        )
        return single
