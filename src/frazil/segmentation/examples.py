"""Maps with known subunits to learn from, simulated across resolutions, sharpening, noise and levels."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft
from scipy.spatial.transform import Rotation

from frazil.data import Atoms, Map
from frazil.maps import fourier
from frazil.maps.atoms import density_of
from frazil.segmentation.body import level_enclosing

_ANGSTROMS3_PER_ATOM = 17.0
_FINEST_PIXEL_ANGSTROMS, _LARGEST_BOX = 1.6, 128
_RESOLUTIONS_ANGSTROMS = (3.0, 4.5, 6.0, 8.0, 10.5, 20.0)
"""Each interval gets the same share of the maps."""


@dataclass(frozen=True)
class KnownMap:
    """A map, its contour level, and a model in the same frame."""

    density: Map
    level: float
    atoms: Atoms


def resolution_at(quantile: float) -> float:
    return float(np.interp(quantile, np.linspace(0, 1, len(_RESOLUTIONS_ANGSTROMS)), _RESOLUTIONS_ANGSTROMS))


def simulated_map(atoms: Atoms, resolution_angstroms: float, rng: np.random.Generator) -> KnownMap:
    """In a random orientation, with noise that is about as strong as the signal at the resolution."""
    positions = Rotation.random(rng=rng).apply(atoms.positions_angstroms)
    positions -= (positions.min(axis=0) + positions.max(axis=0)) / 2
    atoms = replace(atoms, positions_angstroms=positions)
    width = 2 * (np.abs(positions).max() + 10 + resolution_angstroms / 2)
    pixel = max(resolution_angstroms / rng.uniform(2.5, 4), _FINEST_PIXEL_ANGSTROMS, width / _LARGEST_BOX)
    resolution = max(resolution_angstroms, 2 * pixel)
    box = 2 * fft.next_fast_len(int(width / pixel / 2) + 1, real=True)
    spectrum = fourier.transform(density_of(atoms, np.zeros(3), box, pixel, rng.uniform(0, 7) * resolution**2))
    frequencies = fourier.radii(spectrum.shape) / np.float32(box * pixel)
    reach = frequencies * np.float32(resolution)
    # Maps differ widely in how much of their lowest frequencies they keep.
    spectrum *= 1 + np.float32(rng.uniform(-0.5, 1.2)) * np.exp(-80 * frequencies**2)
    noise = fourier.transform(rng.standard_normal((box,) * 3, np.float32)) / np.float32(box**1.5)
    signal = np.sqrt(np.mean(np.abs(spectrum[np.abs(reach - 0.95) < 0.1]) ** 2))
    spectrum += noise * np.float32(signal * rng.uniform(0.3, 1.3)) * reach ** np.float32(rng.uniform(0.3, 1.5))
    values = fourier.low_pass(fourier.inverse(spectrum), rng.uniform(1.05, 1.25) * box * pixel / resolution)
    voxels = rng.triangular(0.45, 1, 1.7) * len(positions) * _ANGSTROMS3_PER_ATOM / pixel**3
    solvent = values[[0, -1]]
    level = max(level_enclosing(values, voxels), float(solvent.mean() + 3 * solvent.std()))
    corner = -(box // 2) * pixel
    return KnownMap(Map(values, pixel, (corner, corner, corner)), level, atoms)
