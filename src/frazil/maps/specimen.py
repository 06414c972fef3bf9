"""Made-up proteins, for trying frazil without any data."""

import numpy as np
from scipy.spatial.transform import Rotation

from frazil.data import Atoms, Real
from frazil.imaging.symmetry import Symmetry

_RISE_ANGSTROMS, _TWIST_RADIANS, _HELIX_SPACING_ANGSTROMS = 1.5, np.radians(100), 9.0
_RESIDUE_WEIGHT = 55.0


def _helix(residues: int) -> Real:
    steps = np.arange(residues) - residues / 2
    phases = steps * _TWIST_RADIANS
    return np.stack([2.3 * np.cos(phases), 2.3 * np.sin(phases), steps * _RISE_ANGSTROMS], axis=1)


def _clear_of(points: Real, helix: Real) -> bool:
    return bool((np.linalg.norm(points[::2, None] - helix[::2], axis=2) > _HELIX_SPACING_ANGSTROMS - 4).all())


def _atoms(residues: Real) -> Atoms:
    return Atoms(residues, np.full(len(residues), _RESIDUE_WEIGHT))


def helix_bundles(symmetry: Symmetry, rng: np.random.Generator) -> Atoms:
    """Copies of a bent chain of four domains, each a heap of helices. About 140 Å across, one point to a residue."""
    domains = np.array([[16.0, 0, -30], [34, 14, -6], [30, 38, 16], [8, 26, 36]]) + rng.normal(0, 3, (4, 3))
    points = np.zeros((0, 3))
    for centre in np.tile(domains, (120, 1)):
        helix = Rotation.random(rng=rng).apply(_helix(int(rng.integers(10, 22)))) + centre + rng.uniform(-13, 13, 3)
        if _clear_of(points, helix):
            points = np.concatenate([points, *(helix @ symmetry.rotations.transpose(0, 2, 1))])
    return _atoms(points - points.mean(axis=0))


def _subunit(centre: Real, radii_angstroms: Real, rng: np.random.Generator) -> Real:
    """Helices packed into an ellipsoid."""
    points = np.zeros((0, 3))
    for _ in range(1500):
        place = radii_angstroms * rng.uniform(-0.9, 0.9, 3)
        helix = Rotation.random(rng=rng).apply(_helix(int(rng.integers(7, 20)))) + place
        if (np.linalg.norm(helix / radii_angstroms, axis=1) < 1).all() and _clear_of(points, helix):
            points = np.concatenate([points, helix])
    return points + centre


def ring_with_arms(symmetry: Symmetry, rng: np.random.Generator) -> list[Atoms]:
    """A C3 ring whose subunits each carry an arm: with the arms closed, and swung open. About 130 Å across."""
    base = _subunit(np.array([27.0, 0, -22]), np.array([26.0, 22, 21]), rng)
    arm, hinge = _subunit(np.array([0.0, 0, 24]), np.array([19.0, 17, 27]), rng), np.array([30.0, 13, -1])
    states = []
    for swing_degrees in (-8, 14):
        swung = Rotation.from_euler("xyz", [-14, swing_degrees, 25], degrees=True).apply(arm) + hinge
        states.append(_atoms(np.concatenate(np.concatenate([base, swung]) @ symmetry.rotations.transpose(0, 2, 1))))
    return states


def lump(rng: np.random.Generator) -> Atoms:
    """Something of about the molecule's size and contrast, to be blurred into junk."""
    return _atoms(np.repeat(rng.normal(0, 16, (5, 3)), 450, axis=0) + rng.normal(0, 12, (2250, 3)))
