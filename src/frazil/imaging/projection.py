"""Central slices of maps, and how well they fit images."""

from dataclasses import dataclass

import numpy as np
from numpy import float32 as f32

from frazil.compute.device import to_host
from frazil.compute.jit import accumulate, blocks, per_sample, portable, stack_array, tasks
from frazil.compute.threads import parallel_map
from frazil.data import Complex, Index, Real
from frazil.imaging.grid import Grid, Layout
from frazil.imaging.observations import Observations
from frazil.imaging.plane import Frequencies, Plane, add_by_shell
from frazil.imaging.poses import PoseArray, PoseColumns, columns
from frazil.imaging.trilinear import BLOCK, Axes, gather_block, interpolate, is_flat, scaled_axes
from frazil.imaging.waves import centred

_TWO_PI = f32(2 * np.pi)


@portable
def _project(volumes: Real, layout: Layout, poses: PoseColumns, kx: Real, ky: Real, slices: Real) -> None:
    (shape, oversampling), (_, classes, rotations, _, _) = layout, poses
    fractions, corners = stack_array((4, BLOCK), f32), stack_array((16, BLOCK), f32)
    for number in tasks(0, len(classes)):
        volume, axes = volumes[classes[number]], scaled_axes(rotations[number], oversampling)
        for start in blocks(0, len(kx), BLOCK):
            count, out = min(len(kx) - start, BLOCK), slices[number, 2 * start :]
            gather_block(volume, shape, axes, kx[start:], ky[start:], count, fractions, corners)
            for sample in range(count):
                out[2 * sample] = interpolate(corners, fractions, sample, 0, is_flat(shape))[0]
                out[2 * sample + 1] = interpolate(corners, fractions, sample, 1, is_flat(shape))[0]


@per_sample
def _by_rotation(axes: Axes, kx: f32, ky: f32, dx: f32, dy: f32, dz: f32) -> tuple[f32, f32, f32]:
    """A slice value's derivatives by turns about the image's axes, from its gradient in the volume."""
    along_x = axes[0][0] * dx + axes[1][0] * dy + axes[2][0] * dz
    along_y = axes[0][1] * dx + axes[1][1] * dy + axes[2][1] * dz
    along_z = axes[0][2] * dx + axes[1][2] * dy + axes[2][2] * dz
    return ky * along_z, -kx * along_z, kx * along_y - ky * along_x


@per_sample
def _add_tilt_products(real: Real, imaginary: Real, count: int, products: Real) -> None:
    """Rows 0 and 1 of the upper triangle of the Gram matrix of the first `count` columns of six rows."""
    a0 = a1 = a2 = a3 = a4 = a5 = b1 = b2 = b3 = b4 = b5 = f32(0)
    for at in range(count):
        for rows in (real, imaginary):
            a, b, c, d, e, f = rows[0, at], rows[1, at], rows[2, at], rows[3, at], rows[4, at], rows[5, at]
            a0, a1, a2, a3, a4, a5 = a0 + a * a, a1 + a * b, a2 + a * c, a3 + a * d, a4 + a * e, a5 + a * f
            b1, b2, b3, b4, b5 = b1 + b * b, b2 + b * c, b3 + b * d, b4 + b * e, b5 + b * f
    for place, product in enumerate((a0, a1, a2, a3, a4, a5, f32(0), b1, b2, b3, b4, b5)):
        products[place] += product


@per_sample
def _add_in_plane_products(real: Real, imaginary: Real, count: int, products: Real) -> None:
    """Its rows 2 to 4."""
    c2 = c3 = c4 = c5 = d3 = d4 = d5 = e4 = e5 = zero = f32(0)
    for at in range(count):
        for rows in (real, imaginary):
            c, d, e, f = rows[2, at], rows[3, at], rows[4, at], rows[5, at]
            c2, c3, c4, c5 = c2 + c * c, c3 + c * d, c4 + c * e, c5 + c * f
            d3, d4, d5, e4, e5 = d3 + d * d, d4 + d * e, d5 + d * f, e4 + e * e, e5 + e * f
    for place, product in enumerate((c2, c3, c4, c5, zero, zero, zero, d3, d4, d5, zero, zero, zero, zero, e4, e5)):
        products[14 + place] += product


@portable
def _compare(
    volumes: Real,
    layout: Layout,
    poses: PoseColumns,
    frequencies: Frequencies,
    observations: tuple[Complex, Real],
    sums: tuple[Real, Real],
) -> None:
    (shape, oversampling), (images, classes, rotations, shifts, _) = layout, poses
    (kx, ky, shells, edges), (spectra, transfer), (shell_sums, products) = frequencies, observations, sums
    fractions, corners = stack_array((4, BLOCK), f32), stack_array((16, BLOCK), f32)
    real, imaginary = stack_array((7, BLOCK), f32), stack_array((7, BLOCK), f32)
    terms, own, flat = stack_array((2, BLOCK), f32), stack_array((1, 30), f32)[0], is_flat(shape)
    for number in tasks(0, len(images)):
        volume, axes = volumes[classes[number]], scaled_axes(rotations[number], oversampling)
        image, shift_x, shift_y = images[number], shifts[number, 0], shifts[number, 1]
        for place in range(30):
            own[place] = 0
        for start in blocks(0, len(kx), BLOCK):
            xs, ys, count = kx[start:], ky[start:], min(len(kx) - start, BLOCK)
            seen, gains = spectra[image, start:], transfer[image, start:]
            gather_block(volume, shape, axes, xs, ys, count, fractions, corners)
            for j in range(count):
                x, y, gain = gains[j] * xs[j], gains[j] * ys[j], gains[j]
                re, dx, dy, dz = interpolate(corners, fractions, j, 0, flat)
                real[0, j], real[1, j], real[2, j] = _by_rotation(axes, x, y, dx, dy, dz)
                im, dx, dy, dz = interpolate(corners, fractions, j, 1, flat)
                imaginary[0, j], imaginary[1, j], imaginary[2, j] = _by_rotation(axes, x, y, dx, dy, dz)
                real[6, j], imaginary[6, j] = gain * re, gain * im
            for j in range(count):
                x, y, re, im = xs[j], ys[j], real[6, j], imaginary[6, j]
                seen_re, seen_im = centred(seen[j], x, y, shift_x, shift_y)
                real[3, j], imaginary[3, j] = -_TWO_PI * x * im, _TWO_PI * x * re
                real[4, j], imaginary[4, j] = -_TWO_PI * y * im, _TWO_PI * y * re
                real[5, j], imaginary[5, j] = seen_re - re, seen_im - im
                terms[0, j], terms[1, j] = seen_re * re + seen_im * im, re * re + im * im
            if not flat:
                _add_tilt_products(real, imaginary, count, own)
            _add_in_plane_products(real, imaginary, count, own)
            for term in range(2):
                add_by_shell(terms[term], start, count, shells, edges, shell_sums[term, number])
        for place in range(30):
            accumulate(products[number], place, own[place])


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


_MIRRORED: Index = np.minimum.outer(range(5), range(5)) * 6 + np.maximum.outer(range(5), range(5))


class Projector:
    """The transforms of one or more maps, (classes, z, y, x), ready to be sliced on the device that holds them."""

    def __init__(self, maps: Real, oversampling: float = 2.0) -> None:
        self.grid = Grid.of(maps.shape[-1], oversampling, flat=maps.shape[1] == 1)
        self.volumes = np.empty((len(maps), *self.grid.shape), np.complex64, like=maps)
        parallel_map(lambda index: self.grid.transform(maps[index], self.volumes[index]), range(len(maps)))
        self._floats = self.volumes.reshape(len(maps), -1).view(f32)

    def __len__(self) -> int:
        return len(self.volumes)

    def slices(self, poses: PoseArray, plane: Plane) -> Complex:
        """The transforms of centred projections, (poses, pixels)."""
        self.grid.check_holds(plane)
        slices = np.empty((len(poses), len(plane)), np.complex64, like=self.volumes)
        _project(self._floats, self.grid.layout, columns(poses), plane.kx, plane.ky, slices.view(f32))
        return slices

    def compare(self, poses: PoseArray, images: Observations, plane: Plane) -> Comparison:
        """`plane` may stop short of the images' own. The result is on the host."""
        self.grid.check_holds(plane)
        shapes = (2, len(poses), plane.last_shell + 1), (len(poses), 30)
        first, second = (np.zeros(shape, f32, like=self.volumes) for shape in shapes)
        observations = images.spectra, images.transfer
        _compare(self._floats, self.grid.layout, columns(poses), plane.frequencies, observations, (first, second))
        (cross, power), products = to_host(first), to_host(second).astype(float)
        return Comparison(cross, power, products[:, 5::6].copy(), products.take(_MIRRORED, axis=1))
