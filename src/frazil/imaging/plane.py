"""Image transforms as packed half planes. Pixels are sorted by radius, so any resolution limit is a prefix."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import fft

from frazil.data import Complex, Index, Real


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

    def up_to(self, shell: int) -> "Plane":
        edges = self.shell_edges[: shell + 2]
        return Plane(self.box, self.kx[: edges[-1]], self.ky[: edges[-1]], self.shells[: edges[-1]], edges)

    def shell_sums(self, values: Real) -> Real:
        """(..., pixels) -> (..., shells)."""
        return np.add.reduceat(values, self.shell_edges[:-1], axis=-1)

    def shift_factors(self, shifts_boxes: Real) -> Complex:
        """What a transform is multiplied by when its image moves: (..., xy) -> (..., pixels)."""
        radians = (-2 * np.pi * shifts_boxes @ np.stack([self.kx, self.ky])).astype(np.float32)
        return np.cos(radians) + np.complex64(1j) * np.sin(radians)

    def _layout(self) -> tuple[Index, Complex]:
        """Each pixel's place in a flattened real FFT, and the factor that puts the image's centre at the origin."""
        places = self.ky.astype(int) % self.box * (self.box // 2 + 1) + self.kx.astype(int)
        turns = (self.kx + self.ky).astype(int) * (self.box // 2) % self.box / self.box
        return places, np.exp(2j * np.pi * turns).astype(np.complex64)

    def transform(self, images: Real) -> Complex:
        """(images, y, x) -> (images, pixels)."""
        places, centring = self._layout()
        spectra = fft.rfft2(images).reshape(len(images), -1).take(places, axis=1)
        spectra *= centring
        return spectra

    def images(self, spectra: Complex) -> Real:
        """(images, pixels) -> (images, y, x)."""
        places, centring = self._layout()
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
