"""The adjoint of projection: the numerator and denominator of Scheres's equation 9, and their quotient."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy import float32 as f32

from frazil.compute import device
from frazil.compute.jit import accumulate, blocks, portable, samples, stack_array, tasks
from frazil.compute.lanes import prefetch
from frazil.compute.threads import parallel_map
from frazil.data import Complex, Real
from frazil.imaging.grid import Grid, Layout
from frazil.imaging.observations import Observations
from frazil.imaging.plane import Plane
from frazil.imaging.poses import PoseArray, PoseColumns, columns
from frazil.imaging.symmetrisation import Symmetriser
from frazil.imaging.symmetry import Symmetry
from frazil.imaging.trilinear import BLOCK, in_plane, locate, rows_of_cell, scaled_axes, spread
from frazil.imaging.waves import centred

WEIGHT = 2
# Some radii lie just between two shells, and a GPU's square root may round them the other way.
_HALF = f32(0.501)
_STRIDE, _AHEAD = 2, 24
_CELL_DIAGONAL = math.sqrt(3)

type Insertion = tuple[int, Observations, PoseArray]
"""A half set, a batch of its images, and their weighted poses."""


@portable
def _insert(
    sums: Real, layout: Layout, poses: PoseColumns, band: tuple[Real, Real, int], spectra: Complex, transfer: Real
) -> None:
    """`band` is kx up to its last pixel, ky, and its first pixel."""
    (shape, oversampling), (images, classes, rotations, shifts, weights), (kx, ky, first) = layout, poses, band
    cells, work = stack_array((1, BLOCK), np.int32)[0], stack_array((6, BLOCK), f32)
    for number in tasks(0, len(images)):
        target, axes = sums[classes[number]], scaled_axes(rotations[number], oversampling)
        image, shift_x, shift_y, weight = images[number], shifts[number, 0], shifts[number, 1], weights[number]
        for start in blocks(first, len(kx), BLOCK):
            xs, ys, count = kx[start:], ky[start:], min(len(kx) - start, BLOCK)
            seen, gains = spectra[image, start:], transfer[image, start:]
            for j in range(count):
                x, y, z = in_plane(axes, xs[j], ys[j])
                cells[j], work[0, j], work[1, j], work[2, j], sign = locate(x, y, z, shape)
                re, im = centred(seen[j], xs[j], ys[j], shift_x, shift_y)
                gain = weight * gains[j]
                work[3, j], work[4, j], work[5, j] = gain * re, gain * im * sign, gain * gains[j]
            # Neighbours share voxels, and each would wait for the last one's stores.
            for offset in range(min(_STRIDE, count)):
                for j in range(offset, count, _STRIDE):
                    prefetch(target, rows_of_cell(cells[min(j + _AHEAD, count - 1)], shape, 4))
                    fractions, values = (work[0, j], work[1, j], work[2, j]), (work[3, j], work[4, j], work[5, j])
                    spread(target, shape, cells[j], fractions, values)


@portable
def _shell_weights(sums: Real, oversampling: f32, first: int, stop: int, totals: Real) -> None:
    """Add each voxel's weight, and 1, to `totals` (sections, 2, shells)."""
    middle_z, middle_y, shells = (sums.shape[0] - 1) // 2, (sums.shape[1] - 1) // 2, totals.shape[2]
    for section in tasks(first, stop):
        for row in samples(sums.shape[1] - 1):
            offset = (section - middle_z) * (section - middle_z) + (row - middle_y) * (row - middle_y)
            for column in range(sums.shape[2]):
                shell = int(math.sqrt(f32(offset + column * column)) / oversampling + _HALF)
                if shell >= shells:
                    break
                accumulate(totals[section, 0], shell, sums[section, row, column, WEIGHT])
                accumulate(totals[section, 1], shell, f32(1))


@portable
def _divide(sums: Real, chosen: int, mixing: tuple[Real, Real], oversampling: f32, first: int, spectrum: Real) -> None:
    """Mix one class's halves by shares (halves, shells), and divide data by weight plus the shell's precision.

    `spectrum` takes some sections, from the `first` on.
    """
    (shares, precisions), middle_z, middle_y = mixing, (sums.shape[2] - 1) // 2, (sums.shape[3] - 1) // 2
    for line in tasks(0, len(spectrum) * spectrum.shape[1]):
        section, row = first + line // spectrum.shape[1], line % spectrum.shape[1]
        target = spectrum[section - first, row]
        offset = (section - middle_z) * (section - middle_z) + (row - middle_y) * (row - middle_y)
        for column in samples(sums.shape[4]):
            shell = int(math.sqrt(f32(offset + column * column)) / oversampling + _HALF)
            if shell >= len(precisions):
                break
            re, im, weight = f32(0), f32(0), precisions[shell]
            for half in range(len(sums)):
                share = shares[half, shell]
                if share != 0:
                    voxel = sums[half, chosen, section, row, column]
                    re, im, weight = re + share * voxel[0], im + share * voxel[1], weight + share * voxel[WEIGHT]
            if weight > 0:
                target[2 * column], target[2 * column + 1] = re / weight, im / weight


def in_bands(grid: Grid, plane: Plane, add_band: Callable[[tuple[Real, Real, int]], None]) -> None:
    """Call `add_band((kx up to its last pixel, ky, its first pixel))` for bands of shells that cover the plane.

    Threads take the even bands and then the odd ones. Those never meet in a voxel, so one grid serves any number
    of threads, every sum has a fixed order, and a band stays in cache. A GPU adds atomically, in one band.
    """
    width = plane.last_shell + 1 if device.gpu else math.ceil(2 * _CELL_DIAGONAL / grid.oversampling)
    edges = [*plane.shell_edges[:-1:width].tolist(), len(plane)]
    for outermost in (len(edges) - 2, len(edges) - 3):
        parallel_map(add_band, [(plane.kx[: edges[at + 1]], plane.ky, edges[at]) for at in range(outermost, -1, -2)])


class Backprojection:
    """Sums over images of transfer x spectrum and of transfer², on a grid for each half set and class.

    `sums` is (halves, classes, z, y, x, 4): real part, imaginary part, weight, and a float of padding.
    Call `add` for every batch, `complete` once, and then `solve`.
    """

    def __init__(self, grid: Grid, last_shell: int, halves: int, classes: int) -> None:
        self.grid, self.last_shell = grid, last_shell
        self.sums = device.zeros((halves, classes, *grid.shape, 4), f32)
        self._interpolations = (1.0, 1.0, 1.0)

    def add(self, batches: Sequence[Insertion]) -> None:
        """Insert each image at each of its poses."""
        plane, layout, flat = batches[0][1].plane, self.grid.layout, self.sums.reshape(*self.sums.shape[:2], -1)
        self.grid.check_holds(plane)
        prepared = [(flat[half], columns(poses), images) for half, images, poses in batches]

        def add_band(band: tuple[Real, Real, int]) -> None:
            for sums, poses, images in prepared:
                _insert(sums, layout, poses, band, images.spectra, images.transfer)

        in_bands(self.grid, plane, add_band)

    def _each(self) -> list[Real]:
        return [self.sums[place] for place in np.ndindex(self.sums.shape[:2])]

    def complete(self, symmetry: Symmetry) -> None:
        """Add what Friedel's law and symmetry imply."""
        edge = self.sums[:, :, : 1 if self.grid.flat else None, :, 0]
        edge += edge[:, :, ::-1, ::-1] * np.array([1, -1, 1, 1], f32, like=edge)
        if len(symmetry) > 1:
            symmetriser = Symmetriser.of(symmetry.name)
            self._interpolations = symmetriser.interpolations
            symmetriser.apply(self._each(), (self.last_shell + 0.5) * self.grid.oversampling + _CELL_DIAGONAL)

    def shell_weights(self) -> Real:
        """The mean weight of a voxel, (halves, classes, shells)."""

        def mean_weights(sums: Real) -> Real:
            totals, scale = device.zeros((len(sums) - 1, 2, self.last_shell + 1), f32), self.grid.layout[1]
            device.in_parts(len(totals), lambda first, stop: _shell_weights(sums, scale, first, stop, totals))
            weights, voxels = device.to_host(totals).sum(axis=0, dtype=float)
            return weights / voxels

        return np.reshape(parallel_map(mean_weights, self._each()), (*self.sums.shape[:2], -1))

    def solve(self, class_index: int, shares: Real, prior_precisions: Real) -> Real:
        """Equation 9 with gridding correction: a map on the device, from halves mixed by `shares` (halves, shells).

        `prior_precisions` is 1/τ² for each shell, in the units of `shell_weights`.
        """
        (_, rows, width), scale = self.grid.layout
        mixing = shares.astype(f32), prior_precisions.astype(f32)

        def quotient(sections: slice) -> Complex:
            spectrum = device.zeros((sections.stop - sections.start, rows - 1, width), np.complex64)
            _divide(self.sums, class_index, mixing, scale, sections.start, spectrum.view(f32))
            return spectrum

        return self.grid.inverse(quotient, (len(prior_precisions) - 0.5) * self.grid.oversampling, self._interpolations)
