"""The oversampled Fourier grid that slices are read from and added to, and the way there and back."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from scipy import fft

from frazil.compute import device
from frazil.compute.threads import parallel_map, runs
from frazil.data import Complex, Real

if TYPE_CHECKING:  # It would load Numba for jobs that only want a size.
    from frazil.imaging.plane import Plane

# The kernels number a grid's voxels in 32 bits.
_LARGEST_PADDED = 1600
_VOXELS_PER_SLAB = 2**17

type Layout = tuple[tuple[int, int, int], np.float32]
"""What a kernel needs to know of a grid: its shape and its oversampling."""


def fast_even_size(at_least: float) -> int:
    return 2 * fft.next_fast_len(math.ceil(at_least / 2), real=True)


def size_holding(last_shell: int, box: int, at_least: int = 0) -> int:
    """The fewest voxels that hold a shell, with room for the blur that masking causes."""
    return min(fast_even_size(max(2 * last_shell + 4, at_least)), box)


def oversampling_for(diameter_boxes: float, unmasked: bool = False) -> float:
    """Interpolation needs a grid twice as wide as the particle, whatever the box.

    An `unmasked` map fills the box, and little oversampling would fold the noise of its edges into it.
    """
    return max(2 * diameter_boxes, 1.5 if unmasked else 1.25)


@dataclass(frozen=True)
class Grid:
    """A map of `size` voxels across the box, padded to `padded` before its transform is taken.

    The transform is stored as (z, y, x ≥ 0) with zero frequency in the middle of z and y. Maps of any size
    hold the same Fourier values, so a smaller one has larger voxel values. A `flat` map is a 2D image, (1, y, x):
    its grid has a second, empty plane, so that the same trilinear kernels serve it.
    """

    size: int
    padded: int
    flat: bool = False

    @classmethod
    def of(cls, size: int, oversampling: float = 2.0, flat: bool = False) -> Grid:
        return cls(size, min(fast_even_size(size * oversampling), _LARGEST_PADDED), flat)

    @property
    def oversampling(self) -> float:
        return self.padded / self.size

    @property
    def shape(self) -> tuple[int, int, int]:
        return 2 if self.flat else self.padded + 1, self.padded + 1, self.padded // 2 + 1

    @property
    def layout(self) -> Layout:
        return self.shape, np.float32(self.oversampling)

    def check_holds(self, plane: Plane) -> None:
        """The kernels do not check their indices."""
        if min(2 * plane.last_shell + 1, plane.box) > self.size:
            raise ValueError(f"a grid of size {self.size} cannot hold shell {plane.last_shell}")

    def _corrected(self, values: Real, interpolations: tuple[float, float, float], rows: slice = slice(None)) -> Real:
        """Some `rows` of each section of a map, on their way to or from the grid."""
        along_z, in_section = _corrections(self, interpolations)
        result = values * np.asarray(in_section[rows], like=values)
        result *= np.asarray(along_z, like=values)
        return result

    def transform(self, values: Real, out: Complex) -> None:
        """Fill `out` from a map. Axes are padded one at a time, which spares the transforms of empty rows."""
        spectrum = fft.rfft(self._pad(self._corrected(values, (1, 1, 1)), 2))
        for axis in (1,) if self.flat else (1, 0):
            spectrum = fft.fft(self._pad(spectrum, axis), axis=axis, overwrite_x=True)
        out[:-1, :-1] = spectrum
        out[:-1, -1] = spectrum[:, 0]
        out[-1] = 0 if self.flat else out[0]

    def inverse(
        self, spectrum_of: Callable[[slice], Complex], radius_voxels: float, interpolations: tuple[float, float, float]
    ) -> Real:
        """The map of a spectrum that is empty past a radius, and lacks the grid's last plane and last row.

        It is asked for a few sections at a time. They stay in the cache, and the whole of it is never in memory.
        """
        depth, _, width = self.shape
        cropped = device.zeros((depth - 1, self.size, width), np.complex64)
        values = device.empty((1 if self.flat else self.size, self.size, self.size), np.float32)
        per_slab = device.enlarged(_VOXELS_PER_SLAB) // width

        def along_y(sections: slice) -> None:
            nearest = np.abs(np.arange(sections.start, sections.stop) - (depth - 1) // 2).min()
            if nearest <= radius_voxels:
                filled = slice(int(math.sqrt(radius_voxels**2 - nearest**2)) + 1)
                some = fft.ifft(spectrum_of(sections)[:, :, filled], axis=1, overwrite_x=True)
                cropped[sections, :, filled] = self._crop(some, 1)

        def along_z_and_x(rows: slice) -> None:
            some = cropped[:, rows] if self.flat else self._crop(fft.ifft(cropped[:, rows], axis=0), 0)
            values[:, rows] = self._corrected(self._crop(fft.irfft(some, self.padded), 2), interpolations, rows)

        parallel_map(along_y, runs(depth - 1, per_slab // self.padded))
        parallel_map(along_z_and_x, runs(self.size, per_slab // (depth - 1)))
        return values

    def _crop(self, array: np.ndarray, axis: int) -> np.ndarray:
        """The reverse of `_pad`."""
        before, centre = (slice(None),) * axis, self.size // 2
        return np.concatenate([array[*before, -centre:], array[*before, : self.size - centre]], axis)

    def _pad(self, array: np.ndarray, axis: int) -> np.ndarray:
        """Pad with zeros, and roll the centre to index 0."""
        padded = np.zeros((*array.shape[:axis], self.padded, *array.shape[axis + 1 :]), array.dtype, like=array)
        source, target, centre = np.moveaxis(array, axis, 0), np.moveaxis(padded, axis, 0), self.size // 2
        target[: self.size - centre] = source[centre:]
        target[self.padded - centre :] = source[:centre]
        return padded


@lru_cache(maxsize=8)
def _corrections(grid: Grid, interpolations: tuple[float, float, float]) -> tuple[Real, Real]:
    """Factors (z, 1, 1) and (y, x).

    Each linear interpolation along an axis (z, y, x) fades the map by sinc², which they undo.
    The alternating signs move zero frequency to the middle of z and y.
    """
    offsets = np.arange(grid.size) - grid.size // 2
    z, y, x = (np.sinc(offsets / grid.padded) ** (-2 * count) for count in interpolations)
    signs = 1 - 2 * (offsets % 2)
    z = np.ones(1) if grid.flat else z * signs
    return z[:, None, None].astype(np.float32), np.outer(y * signs, x).astype(np.float32)
