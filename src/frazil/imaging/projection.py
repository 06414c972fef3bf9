"""Central slices of maps, and how well they fit images."""

from dataclasses import dataclass

import numpy as np
from numpy import float32 as f32

from frazil.compute.jit import kernel, per_sample, stack_array
from frazil.compute.threads import parallel_map
from frazil.data import Complex, Index, Real
from frazil.imaging.grid import Grid
from frazil.imaging.observations import Observations
from frazil.imaging.plane import Plane
from frazil.imaging.poses import PoseArray
from frazil.imaging.trilinear import BLOCK, PAIRED_BLOCK, Axes, gather_block, interpolate, scaled_axes
from frazil.imaging.waves import centred

_TWO_PI = f32(2 * np.pi)


@kernel
def _project(volumes: Complex, oversampling: f32, poses: PoseArray, kx: Real, ky: Real, slices: Real) -> None:
    fractions, corners = stack_array(4, BLOCK, f32), stack_array(8, PAIRED_BLOCK, f32)
    for number in range(len(poses)):
        volume, axes = volumes[poses[number].class_index], scaled_axes(poses[number].rotation, oversampling)
        for start in range(0, len(kx), BLOCK):
            block_kx, out = kx[start : start + BLOCK], slices[number, 2 * start :]
            gather_block(volume, axes, block_kx, ky[start:], fractions, corners)
            for sample in range(len(block_kx)):
                out[2 * sample] = interpolate(corners, fractions, sample, 0)[0]
                out[2 * sample + 1] = interpolate(corners, fractions, sample, 1)[0]


@per_sample
def _by_rotation(axes: Axes, kx: f32, ky: f32, dx: f32, dy: f32, dz: f32) -> tuple[f32, f32, f32]:
    """A slice value's derivatives by turns about the image's axes, from its gradient in the volume."""
    along_x = axes[0][0] * dx + axes[1][0] * dy + axes[2][0] * dz
    along_y = axes[0][1] * dx + axes[1][1] * dy + axes[2][1] * dz
    along_z = axes[0][2] * dx + axes[1][2] * dy + axes[2][2] * dz
    return ky * along_z, -kx * along_z, kx * along_y - ky * along_x


@per_sample
def _add_products(rows: Real, count: int, products: Real) -> None:
    """Add the upper triangle of the Gram matrix of the first `count` columns of six rows."""
    for first in range(5):
        p0 = p1 = p2 = p3 = p4 = p5 = f32(0)
        row = rows[first]
        for at in range(count):
            p0 += row[at] * rows[0, at]
            p1 += row[at] * rows[1, at]
            p2 += row[at] * rows[2, at]
            p3 += row[at] * rows[3, at]
            p4 += row[at] * rows[4, at]
            p5 += row[at] * rows[5, at]
        for second, product in enumerate((p0, p1, p2, p3, p4, p5)):
            products[first, second] += product


@kernel
def _compare(
    volumes: Complex,
    oversampling: f32,
    poses: PoseArray,
    frequencies: tuple[Real, Real, Index],
    observations: tuple[Complex, Real],
    sums: tuple[Real, Real, Real],
) -> None:
    (kx, ky, shell_edges), (spectra, transfer), (terms, shell_sums, products) = frequencies, observations, sums
    fractions, corners = stack_array(4, BLOCK, f32), stack_array(8, PAIRED_BLOCK, f32)
    rows = stack_array(7, PAIRED_BLOCK, f32)
    for number in range(len(poses)):
        pose = poses[number]
        volume, axes = volumes[pose.class_index], scaled_axes(pose.rotation, oversampling)
        shift_x, shift_y = pose.shift[0], pose.shift[1]
        for start in range(0, len(kx), BLOCK):
            xs, ys = kx[start : start + BLOCK], ky[start:]
            seen, gains = spectra[pose.image, start:], transfer[pose.image, start:]
            cross, power = terms[0, start:], terms[1, start:]
            gather_block(volume, axes, xs, ys, fractions, corners)
            count = min(len(xs), BLOCK)
            for j in range(count):
                x, y, gain, at = gains[j] * xs[j], gains[j] * ys[j], gains[j], 2 * j
                re, dx, dy, dz = interpolate(corners, fractions, j, 0)
                rows[0, at], rows[1, at], rows[2, at] = _by_rotation(axes, x, y, dx, dy, dz)
                im, dx, dy, dz = interpolate(corners, fractions, j, 1)
                rows[0, at + 1], rows[1, at + 1], rows[2, at + 1] = _by_rotation(axes, x, y, dx, dy, dz)
                rows[6, at], rows[6, at + 1] = gain * re, gain * im
            for j in range(count):
                x, y, at = xs[j], ys[j], 2 * j
                re, im = rows[6, at], rows[6, at + 1]
                seen_re, seen_im = centred(seen[j], x, y, shift_x, shift_y)
                rows[3, at], rows[3, at + 1] = -_TWO_PI * x * im, _TWO_PI * x * re
                rows[4, at], rows[4, at + 1] = -_TWO_PI * y * im, _TWO_PI * y * re
                rows[5, at], rows[5, at + 1] = seen_re - re, seen_im - im
                cross[j], power[j] = seen_re * re + seen_im * im, re * re + im * im
            _add_products(rows, 2 * len(xs), products[number])
        for term in range(2):
            for shell in range(len(shell_edges) - 1):
                ring, total = terms[term, shell_edges[shell] : shell_edges[shell + 1]], f32(0)
                for j in range(len(ring)):
                    total += ring[j]
                shell_sums[term, number, shell] = total


@dataclass(frozen=True)
class Comparison:
    """Whitened images x against their predictions p, for each pose.

    `cross` is Re(x̄p) and `power` is |p|², as (poses, shells). `gradient` (poses, 5) is the log-likelihood's, by the
    parameters of `stepped`, and `curvature` (poses, 5, 5) is the Gauss-Newton estimate of minus its Hessian.
    """

    cross: Real
    power: Real
    gradient: Real
    curvature: Real

    @property
    def log_likelihood(self) -> Real:
        """Relative to an image of pure noise."""
        return (self.cross - self.power / 2).sum(axis=1, dtype=np.float64)


class Projector:
    """The transforms of one or more maps, (classes, z, y, x), ready to be sliced."""

    def __init__(self, maps: Real, oversampling: float = 2.0) -> None:
        self.grid = Grid.of(maps.shape[-1], oversampling, flat=maps.shape[1] == 1)
        self.volumes = np.empty((len(maps), *self.grid.shape), np.complex64)
        parallel_map(lambda index: self.grid.transform(maps[index], self.volumes[index]), range(len(maps)))

    def __len__(self) -> int:
        return len(self.volumes)

    def slices(self, poses: PoseArray, plane: Plane) -> Complex:
        """The transforms of centred projections, (poses, pixels)."""
        self.grid.check_holds(plane)
        slices = np.empty((len(poses), len(plane)), np.complex64)
        _project(self.volumes, f32(self.grid.oversampling), poses, plane.kx, plane.ky, slices.view(f32))
        return slices

    def compare(self, poses: PoseArray, images: Observations, plane: Plane) -> Comparison:
        """`plane` may stop short of the images' own."""
        self.grid.check_holds(plane)
        shell_sums = np.empty((2, len(poses), plane.last_shell + 1), f32)
        products = np.zeros((len(poses), 5, 6))
        frequencies, observations = (plane.kx, plane.ky, plane.shell_edges), (images.spectra, images.transfer)
        sums = np.empty((2, len(plane)), f32), shell_sums, products
        _compare(self.volumes, f32(self.grid.oversampling), poses, frequencies, observations, sums)
        return Comparison(shell_sums[0], shell_sums[1], products[:, :, 5], products[:, :, :5])
