"""A made-up protein, for trying frazil without any data."""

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


def helix_bundles(symmetry: Symmetry, rng: np.random.Generator) -> Atoms:
    """Copies of a bent chain of four domains, each a heap of helices. About 140 Å across, one point to a residue."""
    domains = np.array([[16.0, 0, -30], [34, 14, -6], [30, 38, 16], [8, 26, 36]]) + rng.normal(0, 3, (4, 3))
    points = np.zeros((0, 3))
    for centre in np.tile(domains, (120, 1)):
        helix = Rotation.random(rng=rng).apply(_helix(int(rng.integers(10, 22)))) + centre + rng.uniform(-13, 13, 3)
        if (np.linalg.norm(points[::2, None] - helix[::2], axis=2) > _HELIX_SPACING_ANGSTROMS - 4).all():
            points = np.concatenate([points, *(helix @ symmetry.rotations.transpose(0, 2, 1))])
    return Atoms(points - points.mean(axis=0), np.full(len(points), _RESIDUE_WEIGHT))
