"""The orientations and shifts that a global search tries."""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from frazil.data import Real
from frazil.imaging.symmetry import Symmetry

# An orientation's slice also gives three more: turned by 180°, seen from behind, and both.
VARIANTS = np.array([np.diag(signs) for signs in ((1, 1, 1), (-1, -1, 1), (1, -1, -1), (-1, 1, -1))], np.float32)


def orientations(step_radians: float, symmetry: Symmetry, in_plane_only: bool, rng: np.random.Generator) -> Real:
    """(n, 3, 3) rotations that, with their `VARIANTS` and symmetry mates, cover all about a step apart.

    The grid is placed at random, so that no orientation falls between its points twice.
    """
    turns = math.ceil(math.pi / step_radians)
    rot, tilt = np.zeros((2, 1)) if in_plane_only else _views(step_radians, symmetry, rng)
    psi = (np.arange(turns) + rng.random((len(rot), 1))) * math.pi / turns
    angles = np.stack([rot.repeat(turns), tilt.repeat(turns), psi.ravel()], axis=1)
    return Rotation.from_euler("ZYZ", angles).as_matrix().astype(np.float32)


def _views(step_radians: float, symmetry: Symmetry, rng: np.random.Generator) -> tuple[Real, Real]:
    """The points of a Fibonacci sphere that are nearer to an arbitrary axis than to any of its mates."""
    count = max(math.ceil(4 * math.pi / step_radians**2), 8 * len(symmetry))
    z, azimuth = 1 - (2 * np.arange(count) + 1) / count, np.arange(count) * math.pi * (3 - 5**0.5)
    points = np.stack([np.sqrt(1 - z**2) * np.cos(azimuth), np.sqrt(1 - z**2) * np.sin(azimuth), z], axis=1)
    points = Rotation.random(rng=rng).apply(points)
    nearness = points @ (symmetry.rotations @ (points[0] + rng.normal(0, 1e-3, 3))).T
    x, y, z = points[nearness[:, 0] >= np.abs(nearness).max(axis=1)].T
    return np.arctan2(y, x), np.arccos(np.clip(z, -1, 1))


def shift_lattice(spacing: float, reach: float) -> Real:
    """The points (n, 2) of a hexagonal lattice within `reach` of the origin, the nearest first."""
    span = math.ceil(1.2 * reach / spacing)
    a, b = np.mgrid[-span : span + 1, -span : span + 1].reshape(2, -1)
    points = spacing * np.stack([a + b / 2, b * 3**0.5 / 2], axis=1)
    lengths = np.hypot(*points.T)
    return points[np.argsort(lengths, kind="stable")][np.sort(lengths) <= reach]
