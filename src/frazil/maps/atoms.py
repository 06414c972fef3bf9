"""Density from atoms."""

import itertools

import numpy as np

from frazil.data import Atoms, Real
from frazil.maps import fourier
from frazil.maps.resample import resize

# Bulk water takes this share of the contrast, at resolutions that this B-factor leaves (Babinet's principle).
_SOLVENT_SHARE, _SOLVENT_BFACTOR = 0.7, 250.0


def natural_centre(atoms: Atoms) -> Real:
    """The origin for a model that surrounds it, which keeps its symmetry axes. Otherwise the centre of mass."""
    centre = np.average(atoms.positions_angstroms, axis=0, weights=atoms.weights)
    return np.zeros(3) if np.linalg.norm(centre) < 0.1 * reach_angstroms(atoms, centre) else centre


def reach_angstroms(atoms: Atoms, centre: Real) -> float:
    return float(np.linalg.norm(atoms.positions_angstroms - centre, axis=1).max())


def density_of(atoms: Atoms, centre: Real, box: int, pixel_angstroms: float, bfactor_angstroms2: float) -> Real:
    """Point atoms in water, blurred by a B-factor, with `centre` on voxel N//2. Atoms off the box are left out."""
    fine = 2 * box
    positions = (atoms.positions_angstroms - centre)[:, ::-1] * (2 / pixel_angstroms) + box
    inside = ((positions >= 0) & (positions < fine - 1)).all(axis=1)
    cells, fractions = np.divmod(positions[inside], 1)
    values = np.zeros((fine,) * 3, np.float32)
    for corner in itertools.product((0, 1), repeat=3):
        shares = np.where(corner, fractions, 1 - fractions).prod(axis=1)
        np.add.at(values, tuple((cells + corner).astype(int).T), (shares * atoms.weights[inside]).astype(np.float32))
    shells = np.arange((box + 1) // 2)
    s2 = (shells / (box * pixel_angstroms)) ** 2
    gains = np.exp(-bfactor_angstroms2 * s2 / 4) * (1 - _SOLVENT_SHARE * np.exp(-_SOLVENT_BFACTOR * s2 / 4))
    gains /= np.sinc(shells / fine) ** 2  # The blur of the linear spreading.
    return fourier.refiltered(resize(values, box), gains)
