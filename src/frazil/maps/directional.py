"""The FSC in cones about each direction, which shows what uneven views have cost."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from frazil.data import Real
from frazil.maps import fourier
from frazil.maps.fsc import crossing

CONE_DEGREES = 20
_CELLS = 16
_SHELLS_POOLED = 3
_FIRST_SHELL = 4  # Nearer the origin a cone can miss every voxel.


@dataclass(frozen=True)
class DirectionalFsc:
    """`radii` are the resolutions in shells on half of the sphere: (cos tilt from -1 to 1, rot from -90° to 90°)."""

    radii: Real

    @property
    def best_radius(self) -> float:
        """Quantiles, because the extremes of many cones are partly chance."""
        return float(np.quantile(self.radii, 0.95))

    @property
    def worst_radius(self) -> float:
        return float(np.quantile(self.radii, 0.05))


def _cones() -> Real:
    """(cells, cells): 1 where a cell lies in the double cone about another."""
    middles = (np.arange(_CELLS) + 0.5) / _CELLS
    heights, rots = np.meshgrid(2 * middles - 1, np.pi * (middles - 0.5), indexing="ij")
    rings = np.sqrt(1 - heights**2)
    directions = np.stack([rings * np.cos(rots), rings * np.sin(rots), heights], axis=-1).reshape(-1, 3)
    return (np.abs(directions @ directions.T) > np.cos(np.radians(CONE_DEGREES))).astype(float)


def directional_fsc(first: Real, second: Real) -> DirectionalFsc:
    a, b = fourier.transform(first), fourier.transform(second)
    size, count = len(a), len(a) // 2 + 1
    along = fft.fftfreq(size, 1 / size).astype(np.float32)
    heights = along[:, None, None] / np.maximum(fourier.radii(a.shape), 1)
    rots = np.arctan2(along[:, None], np.arange(count)) / np.pi + 0.5
    rows, columns = (np.minimum(share * _CELLS, _CELLS - 1).astype(np.intp) for share in ((heights + 1) / 2, rots))
    # One more shell takes the corners of the box.
    bins = ((rows * _CELLS + columns) * (count + 1) + np.minimum(fourier.shells(a.shape), count)).ravel()

    def sums(values: Real) -> Real:
        return np.bincount(bins, values.ravel(), _CELLS**2 * (count + 1)).reshape(_CELLS**2, -1)[:, :count]

    cross, power = sums(2 * (a.real * b.real + a.imag * b.imag)), sums(np.abs(a) ** 2 + np.abs(b) ** 2)
    # A cone holds few values, so neighbouring shells are pooled, with equal weights.
    cones, weights = _cones(), 1 / (power.sum(axis=0) + 1e-300)
    cross, power = (ndimage.uniform_filter1d(cones @ part * weights, _SHELLS_POOLED) for part in (cross, power))
    curves = cross / (power + 1e-12)
    curves[:, :_FIRST_SHELL] = 1
    return DirectionalFsc(np.reshape([min(crossing(curve), size / 2) for curve in curves], (_CELLS, _CELLS)))
