"""Volumes under the turns of a point group."""

import numpy as np
from scipy import fft, ndimage

from frazil.compute.device import to_host
from frazil.compute.threads import parallel_map, runs
from frazil.covariance.multiplets import Multiplets
from frazil.data import Complex, Index, Real
from frazil.imaging.bundles import Bundle, bundle_slices, bundled
from frazil.imaging.plane import Plane
from frazil.imaging.symmetry import Symmetry, point_group
from frazil.maps import fourier
from frazil.maps.masks import sphere_mask
from frazil.maps.resample import resize

_SAMPLES_AT_ONCE = 2**14
# The slice of this plane is the one frequency in the first column of a rotation.
_ONE_FREQUENCY = Plane(1, np.ones(1, np.float32), np.zeros(1, np.float32), np.zeros(1, int), np.arange(2))
_MASK_VOXELS, _MASK_MARGIN, _MASK_BLUR_VOXELS = 32, 3, 1.2
_MASK_SAMPLES, _MASK_TOLERANCE = 4000, 0.04


def has_symmetry(mask: Real, symmetry: Symmetry) -> bool:
    """Whether no turn changes a mask, other than by what its grid makes of the edge."""
    smooth = ndimage.gaussian_filter(np.pad(resize(mask, _MASK_VOXELS), _MASK_MARGIN), _MASK_BLUR_VOXELS)
    centre, inside = len(smooth) // 2, np.argwhere(smooth >= 0.1 * smooth.max())
    offsets = (inside[:: 1 + len(inside) // _MASK_SAMPLES] - centre).T
    values = ndimage.map_coordinates(smooth, (symmetry.rotations[:, ::-1, ::-1] @ offsets).swapaxes(0, 1) + centre)
    return bool(np.linalg.norm(values - values[0], axis=1).max() < _MASK_TOLERANCE * np.linalg.norm(values[0]))


def _distinct_frequencies(size: int, last_shell: int, exact_turns: Index) -> Index:
    """(points, xyz): one of each set that Friedel's law and the turns which keep the lattice relate."""
    squares = np.arange(-last_shell, last_shell + 1, dtype=np.int32) ** 2
    inside = squares[:, None, None] + squares[:, None] + squares[last_shell:] < min(last_shell + 0.5, size / 2) ** 2
    points, steps = np.argwhere(inside)[:, ::-1] - [0, last_shell, last_shell], np.array([size**2, size, 1])
    for turn in exact_turns:
        points = points[points @ steps >= np.abs(points @ (steps @ turn))]
    return points


def _values_at(bundles: list[Bundle], points: Real) -> Real:
    """(points, xyz) -> (points, real and imaginary, lanes)."""
    columns = np.zeros((len(points), 3, 3), np.float32)
    columns[:, :, 0] = points
    return to_host(bundle_slices(bundles, columns, _ONE_FREQUENCY, np.ones((len(points), 1), np.float32)))[:, 0]


def symmetrised(volumes: Real, multiplets: Multiplets, last_shell: int, oversampling: float) -> Real:
    """The nearest volumes that turn as the `multiplets` say: the mean of matrices[S]ᵀ v(S x) over the turns S.

    Unless there is only one turn, nothing is left beyond `last_shell`, or in the corners of the box.
    """
    turns, (count, size) = point_group(multiplets.group).rotations, volumes.shape[:2]
    if len(turns) == 1:
        return volumes
    exact = np.isclose(turns, np.rint(turns)).all(axis=(1, 2))
    exact_turns, matrices = np.rint(turns[exact]).astype(int), multiplets.matrices.astype(np.float32)
    points = _distinct_frequencies(size, last_shell, exact_turns)
    bundles = bundled(volumes * sphere_mask(volumes.shape[1:], 1.0), oversampling)
    spectra = np.zeros((size, size, size // 2 + 1, count), np.complex64)

    def fill(places: Index, values: Complex) -> None:
        for sign, signed in ((1, values), (-1, values.conj())):
            stored = sign * places[:, 0] >= 0
            x, y, z = sign * places[stored].T
            spectra[z, y, x] = signed[stored]

    def average(run: slice) -> None:
        turned = _values_at(bundles, (points[run] @ turns.mT).reshape(-1, 3))
        mean = (turned.reshape(len(turns), -1, turned.shape[2])[:, :, :count] @ matrices).mean(axis=0)
        for turn, matrix in zip(exact_turns, matrices[exact], strict=True):
            parts = mean @ matrix.T
            fill(points[run] @ turn.T, parts[::2] + 1j * parts[1::2])

    parallel_map(average, runs(len(points), _SAMPLES_AT_ONCE * len(exact_turns) // len(turns)))
    return np.stack(parallel_map(lambda k: fft.fftshift(fourier.inverse(spectra[..., k])), range(count)))
