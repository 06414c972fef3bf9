"""Image transforms as packed half planes. Pixels are sorted by radius, so any resolution limit is a prefix."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import fft

from frazil.compute.device import to_host
from frazil.compute.jit import accumulate, blocks, per_sample, portable, samples, stack_array, tasks
from frazil.data import Complex, Index, Real
from frazil.imaging.trilinear import BLOCK
from frazil.imaging.waves import centred, decay

type Frequencies = tuple[Real, Real, Index, Index]
"""A plane as kernels take it: kx, ky, shells and shell edges."""


@per_sample
def add_by_shell(values: Real, start: int, count: int, shells: Index, edges: Index, totals: Real) -> None:
    """Add the values of `count` pixels from `start` on to the totals of their shells."""
    for shell in range(shells[start], shells[start + count - 1] + 1):
        ring, total = values[max(edges[shell] - start, 0) : min(edges[shell + 1] - start, count)], np.float32(0)
        for at in range(len(ring)):
            total += ring[at]
        accumulate(totals, shell, total)


@portable
def _power(values: Real | Complex, shells: Index, edges: Index, totals: Real) -> None:
    squares = stack_array((1, BLOCK), np.float32)[0]
    for image in tasks(0, len(values)):
        for start in blocks(0, len(shells), BLOCK):
            some, count = values[image, start:], min(len(shells) - start, BLOCK)
            for j in range(count):
                squares[j] = some[j].real * some[j].real + some[j].imag * some[j].imag
            add_by_shell(squares, start, count, shells, edges, totals[image])


@portable
def _shift(spectra: Complex, kx: Real, ky: Real, shifts: Real, moved: Real) -> None:
    for image in tasks(0, len(shifts)):
        source, target, shift_x, shift_y = spectra[image], moved[image], shifts[image, 0], shifts[image, 1]
        for pixel in samples(len(kx)):
            target[2 * pixel], target[2 * pixel + 1] = centred(source[pixel], kx[pixel], ky[pixel], shift_x, shift_y)


@portable
def _blur(spectra: Real, kx: Real, ky: Real, forms: Real) -> None:
    for image in tasks(0, len(forms)):
        row, xx, xy, yy = spectra[image], forms[image, 0, 0], np.float32(2) * forms[image, 0, 1], forms[image, 1, 1]
        for pixel in samples(len(kx)):
            x, y = kx[pixel], ky[pixel]
            gain = decay(xx * x * x + xy * x * y + yy * y * y)
            row[2 * pixel], row[2 * pixel + 1] = gain * row[2 * pixel], gain * row[2 * pixel + 1]


@dataclass(frozen=True, eq=False)
class Plane:
    """The frequencies (kx, ky), in cycles per box, of one of each Friedel pair up to a shell.

    Shell s holds the radii that round to s: pixels `shell_edges[s]` to `shell_edges[s + 1]`.
    """

    box: int
    kx: Real
    ky: Real
    shells: Index
    shell_edges: Index

    def __len__(self) -> int:
        return len(self.kx)

    @property
    def last_shell(self) -> int:
        return len(self.shell_edges) - 2

    @property
    def shell_sizes(self) -> Index:
        return np.diff(self.shell_edges)

    @property
    def frequencies(self) -> Frequencies:
        return self.kx, self.ky, self.shells, self.shell_edges

    def up_to(self, shell: int) -> Plane:
        edges = self.shell_edges[: shell + 2]
        return Plane(self.box, self.kx[: edges[-1]], self.ky[: edges[-1]], self.shells[: edges[-1]], edges)

    def shell_sums(self, values: Real) -> Real:
        """(..., pixels) -> (..., shells), on the host."""
        return np.add.reduceat(to_host(values), self.shell_edges[:-1], axis=-1)

    def power(self, values: Real | Complex) -> Real:
        """The sum of squares in each shell: (images, at least the pixels) -> (images, shells), on the host."""
        totals = np.zeros((len(values), self.last_shell + 1), np.float32, like=values)
        _power(values, self.shells, self.shell_edges, totals)
        return to_host(totals)

    def shifted(self, spectra: Complex, shifts_boxes: Real) -> Complex:
        """The transforms (images, pixels) once each image has moved by its (x, y)."""
        moved = np.empty((len(spectra), len(self)), np.complex64, like=spectra)
        _shift(spectra, self.kx, self.ky, shifts_boxes.astype(np.float32, order="C"), moved.view(np.float32))
        return moved

    def blur(self, spectra: Complex, covariances_boxes2: Real) -> None:
        """In place, average each image over normal shifts of its own covariance, (images, 2, 2)."""
        _blur(spectra.view(np.float32), self.kx, self.ky, (2 * np.pi**2 * covariances_boxes2).astype(np.float32))

    def shift_factors(self, shifts_boxes: Real) -> Complex:
        """What `shifted` multiplies by: (images, xy) -> (images, pixels), on the host."""
        return self.shifted(np.ones((len(shifts_boxes), len(self)), np.complex64), shifts_boxes)

    @cached_property
    def _layout(self) -> tuple[Index, Complex]:
        """Each pixel's place in a flattened real FFT, and the factor that puts the image's centre at the origin."""
        places = self.ky.astype(int) % self.box * (self.box // 2 + 1) + self.kx.astype(int)
        turns = (self.kx + self.ky).astype(int) * (self.box // 2) % self.box / self.box
        return places, np.exp(2j * np.pi * turns).astype(np.complex64)

    def transform(self, images: Real) -> Complex:
        """(images, y, x) -> (images, pixels)."""
        places, centring = (np.asarray(part, like=images) for part in self._layout)
        spectra = fft.rfft2(images).reshape(len(images), -1).take(places, axis=1)
        spectra *= centring
        return spectra

    def images(self, spectra: Complex) -> Real:
        """(images, pixels) -> (images, y, x)."""
        places, centring = self._layout
        full = np.zeros((len(spectra), self.box, self.box // 2 + 1), np.complex64)
        full.reshape(len(spectra), -1)[:, places] = spectra / centring
        positive = np.arange(1, (self.box + 1) // 2)
        full[:, -positive, 0] = full[:, positive, 0].conj()
        return fft.irfft2(full, (self.box, self.box))


@cache
def full_plane(box: int) -> Plane:
    """Every frequency below Nyquist."""
    reach = box // 2
    ky, kx = np.mgrid[-reach : reach + 1, 0 : reach + 1].reshape(2, -1)
    radii = np.hypot(kx, ky)
    kept = np.flatnonzero((radii < box / 2) & ((kx > 0) | (ky >= 0)))
    # Going round each shell keeps consecutive samples close together in the volume.
    kept = kept[np.lexsort((np.arctan2(ky, kx)[kept], np.rint(radii[kept])))]
    shells = np.rint(radii[kept]).astype(np.int64)
    edges = np.searchsorted(shells, np.arange(shells[-1] + 2))
    return Plane(box, kx[kept].astype(np.float32), ky[kept].astype(np.float32), shells, edges)
