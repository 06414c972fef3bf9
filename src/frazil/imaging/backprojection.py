"""The adjoint of projection: the numerator and denominator of Scheres's equation 9, and their quotient."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy import float32 as f32

from frazil.compute.jit import kernel, stack_array
from frazil.compute.threads import parallel_map
from frazil.data import Complex, Real
from frazil.imaging.grid import Grid
from frazil.imaging.observations import Observations
from frazil.imaging.plane import Plane
from frazil.imaging.poses import PoseArray
from frazil.imaging.symmetry import Symmetry
from frazil.imaging.trilinear import BLOCK, in_plane, locate, scaled_axes, spread
from frazil.imaging.waves import centred

_WEIGHT = 2
_CELL_DIAGONAL = math.sqrt(3)

Insertion = tuple[int, Observations, PoseArray]
"""A half set, a batch of its images, and their weighted poses."""


@kernel
def _insert(
    sums: Real, oversampling: f32, poses: PoseArray, kx: Real, ky: Real, first: int, spectra: Complex, transfer: Real
) -> None:
    """Add the pixels from `first` to the end of `kx`."""
    shape = sums.shape[1:4]
    cells, work = stack_array(1, BLOCK, np.int32)[0], stack_array(6, BLOCK, f32)
    for number in range(len(poses)):
        pose = poses[number]
        target, axes = sums[pose.class_index].reshape(-1), scaled_axes(pose.rotation, oversampling)
        shift_x, shift_y, weight = pose.shift[0], pose.shift[1], pose.weight
        for start in range(first, len(kx), BLOCK):
            xs, ys = kx[start : start + BLOCK], ky[start:]
            seen, gains = spectra[pose.image, start:], transfer[pose.image, start:]
            for j in range(len(xs)):
                x, y, z = in_plane(axes, xs[j], ys[j])
                cells[j], work[0, j], work[1, j], work[2, j], sign = locate(x, y, z, shape)
                re, im = centred(seen[j], xs[j], ys[j], shift_x, shift_y)
                gain = weight * gains[j]
                work[3, j], work[4, j], work[5, j] = gain * re, gain * im * sign, gain * gains[j]
            for j in range(len(xs)):
                fractions, values = (work[0, j], work[1, j], work[2, j]), (work[3, j], work[4, j], work[5, j])
                spread(target, shape, cells[j], fractions, values)


@kernel
def _add_turned(source: Real, rotations: Real, target: Real) -> None:
    """Insert every voxel again, as a sample, at each of its turned positions."""
    shape, flat = source.shape[:3], target.reshape(-1)
    middle = (shape[1] - 1) // 2
    for section in range(shape[0]):  # Outermost, because turns about z then stay in the cache.
        for rotation in rotations:
            turn = scaled_axes(rotation, f32(1))
            for row in range(shape[1]):
                y0, z0, line = f32(row - middle), f32(section - middle), source[section, row]
                # The outermost voxels would be spread off the grid.
                room = (middle - 0.01) ** 2 - y0 * y0 - z0 * z0
                for column in range(int(math.sqrt(room)) + 1 if room > 0 else 0):
                    if line[column, _WEIGHT] > 0:
                        x, y, z = in_plane(turn, f32(column), y0)
                        x, y, z = x + turn[0][2] * z0, y + turn[1][2] * z0, z + turn[2][2] * z0
                        index, fx, fy, fz, sign = locate(x, y, z, shape)
                        values = line[column, 0], line[column, 1] * sign, line[column, _WEIGHT]
                        spread(flat, shape, index, (fx, fy, fz), values)


@kernel
def _shell_weights(sums: Real, oversampling: float, totals: Real) -> None:
    """Add each voxel's (weight, 1) to its shell's row of `totals`."""
    middle_z, middle_y = (sums.shape[0] - 1) // 2, (sums.shape[1] - 1) // 2
    for section in range(sums.shape[0] - 1):
        for row in range(sums.shape[1] - 1):
            offset = (section - middle_z) ** 2 + (row - middle_y) ** 2
            for column in range(sums.shape[2]):
                shell = int(math.sqrt(f32(offset + column * column)) / oversampling + 0.5)
                if shell >= len(totals):
                    break
                totals[shell, 0] += sums[section, row, column, _WEIGHT]
                totals[shell, 1] += 1


@kernel
def _divide(sums: Real, shares: Real, precisions: Real, oversampling: float, spectrum: Complex) -> None:
    """Mix (halves, z, y, x, 4) by `shares` (halves, shells), and divide data by weight plus the shell's precision."""
    middle_z, middle_y = (sums.shape[1] - 1) // 2, (sums.shape[2] - 1) // 2
    for section in range(spectrum.shape[0]):
        for row in range(spectrum.shape[1]):
            offset = (section - middle_z) ** 2 + (row - middle_y) ** 2
            for column in range(spectrum.shape[2]):
                shell = int(math.sqrt(f32(offset + column * column)) / oversampling + 0.5)
                if shell >= len(precisions):
                    break
                re, im, weight = f32(0), f32(0), precisions[shell]
                for half in range(len(sums)):
                    share = shares[half, shell]
                    if share != 0:
                        re += share * sums[half, section, row, column, 0]
                        im += share * sums[half, section, row, column, 1]
                        weight += share * sums[half, section, row, column, _WEIGHT]
                if weight > 0:
                    spectrum[section, row, column] = complex(re / weight, im / weight)


def in_bands(grid: Grid, plane: Plane, add_band: Callable[[int, int], None]) -> None:
    """Call `add_band(first pixel, stop)` for bands of shells that cover the plane.

    Threads take the even bands and then the odd ones. Those never meet in a voxel, so one grid serves any number
    of threads, every sum has a fixed order, and a band stays in cache.
    """
    width = math.ceil(2 * _CELL_DIAGONAL / grid.oversampling)
    edges = np.append(plane.shell_edges[:-1:width], len(plane))
    for outermost in (len(edges) - 2, len(edges) - 3):
        parallel_map(lambda band: add_band(edges[band], edges[band + 1]), range(outermost, -1, -2))


class Backprojection:
    """Sums over images of transfer x spectrum and of transfer², on a grid for each half set and class.

    `sums` is (halves, classes, z, y, x, 4): real part, imaginary part, weight, and a float of padding.
    Call `add` for every batch, `complete` once, and then `solve`.
    """

    def __init__(self, grid: Grid, last_shell: int, halves: int, classes: int) -> None:
        self.grid, self.last_shell = grid, last_shell
        self.sums = np.zeros((halves, classes, *grid.shape, 4), f32)
        self._interpolations = (1.0, 1.0, 1.0)

    def add(self, batches: Sequence[Insertion]) -> None:
        """Insert each image at each of its poses."""
        plane = batches[0][1].plane
        self.grid.check_holds(plane)

        def add_band(first: int, stop: int) -> None:
            kx, oversampling = plane.kx[:stop], f32(self.grid.oversampling)
            for half, images, poses in batches:
                _insert(self.sums[half], oversampling, poses, kx, plane.ky, first, images.spectra, images.transfer)

        in_bands(self.grid, plane, add_band)

    def complete(self, symmetry: Symmetry) -> None:
        """Add what symmetry and Friedel's law imply."""
        # Turns that map the lattice onto itself blur nothing, so the group is split into those and one
        # representative of each coset: D7 costs 7 + 2 passes over the grid rather than 14.
        turns = symmetry.rotations
        exact = turns[np.isclose(turns, np.rint(turns)).all(axis=(1, 2))]
        cosets = turns[:1]
        for turn in turns:
            if not np.isclose(exact[:, None] @ cosets, turn).all(axis=(2, 3)).any():
                cosets = np.concatenate([cosets, turn[None]])
        blurred = ~np.isclose(cosets, np.rint(cosets)).all(axis=2)
        x, y, z = 1 + (np.abs(exact) @ blurred.mean(axis=0)).mean(axis=0)
        self._interpolations = z, y, x
        stages = [stage[1:].astype(f32) for stage in (cosets, np.rint(exact)) if len(stage) > 1]
        parallel_map(partial(self._complete_one, stages), self.sums.reshape(-1, *self.sums.shape[2:]))

    def _complete_one(self, stages: list[Real], sums: Real) -> None:
        for rotations in stages:
            _add_turned(sums.copy(), rotations, sums)
        edge = sums[:1, :, 0] if self.grid.flat else sums[:, :, 0]
        edge += edge[::-1, ::-1] * np.array([1, -1, 1, 1], f32)

    def shell_weights(self) -> Real:
        """The mean weight of a voxel, (halves, classes, shells)."""

        def mean_weights(sums: Real) -> Real:
            totals = np.zeros((self.last_shell + 1, 2))
            _shell_weights(sums, self.grid.oversampling, totals)
            return totals[:, 0] / totals[:, 1]

        means = parallel_map(mean_weights, self.sums.reshape(-1, *self.sums.shape[2:]))
        return np.reshape(means, (*self.sums.shape[:2], -1))

    def solve(self, class_index: int, shares: Real, prior_precisions: Real) -> Real:
        """Equation 9 with gridding correction: a map from the halves mixed by `shares` (halves, shells).

        `prior_precisions` is 1/τ² for each shell, in the units of `shell_weights`.
        """
        sections, rows, columns = self.grid.shape
        spectrum = np.zeros((sections - 1, rows - 1, columns), np.complex64)
        sums = self.sums[:, class_index]
        _divide(sums, shares.astype(f32), prior_precisions.astype(f32), self.grid.oversampling, spectrum)
        return self.grid.inverse(spectrum, self._interpolations)
