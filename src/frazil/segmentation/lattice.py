"""The tracer's sampling of a map: every fourth voxel, on a body-centred cubic lattice.

For its resolution that lattice has the fewest points, and each has 14 near neighbours in place of a cube's 26.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from frazil.data import Index, Real

_CUBE = np.array(list(itertools.product(range(-2, 3), repeat=3)))
_SQUARES = (_CUBE**2).sum(axis=1)
_TAPS = _CUBE[(_SQUARES <= 4) & (np.ptp(_CUBE % 2, axis=1) == 0)]
"""A point and its neighbours, in voxels. Opposite ones are equally far from the two ends of the list."""
_SEEN = _CUBE[_SQUARES <= 6]
_PADDING_VOXELS = 4

SCENE_FEATURES = len(_SEEN) + 4


@dataclass(frozen=True, eq=False)
class Scene:
    """A padded `field`, the (n, 3) `voxels` of it that are to be judged, and four numbers about the whole map."""

    field: Real
    voxels: Index
    texture: Real

    @classmethod
    def around(cls, field: Real, voxels: Index, texture: Real) -> "Scene":
        low, high = voxels.min(axis=0), voxels.max(axis=0) + 2 * _PADDING_VOXELS + 1
        box = np.pad(field, _PADDING_VOXELS, "edge")[tuple(map(slice, low, high))]
        return cls(box.clip(-1e3, 1e3).astype(np.float16), (voxels - low + _PADDING_VOXELS).astype(np.int16), texture)


@dataclass(frozen=True, eq=False)
class Lattice:
    """`points` are rows of a scene's voxels. `neighbours` is (2, points, 15), at one and at two steps' distance,
    and has the number of points where there is none."""

    points: Index
    features: Real
    neighbours: Index

    @property
    def linked(self) -> Index:
        """(points, 14): the near neighbours, without the point itself."""
        return self.neighbours[0][:, _TAPS.any(axis=1)]


def nearest_rows(voxels: Index, most: int, rng: np.random.Generator) -> Index:
    """Those around a random one."""
    squares = ((voxels - rng.choice(voxels).astype(np.float32)) ** 2).sum(axis=1)
    return np.sort(np.argsort(squares, kind="stable")[:most])


def lattice_on(scene: Scene, coset: int, rng: np.random.Generator, most_points: int | None = None) -> Lattice:
    """One of the four lattices that together hold every voxel, with its axes swapped and mirrored at random."""
    z, y, x = scene.voxels.T
    points = np.flatnonzero((z ^ y) % 2 * 2 + (z ^ x) % 2 == coset)
    if most_points and len(points) > most_points:
        points = points[nearest_rows(scene.voxels[points], most_points, rng)]
    strides = np.array(scene.field.strides) // scene.field.itemsize
    flat, steps = scene.voxels[points] @ strides, rng.permutation(strides) * rng.choice([-1, 1], 3)
    numbers = np.full(scene.field.size, len(points), np.int32)
    numbers[flat] = np.arange(len(points))
    features = np.empty((len(points), SCENE_FEATURES), np.float32)
    features[:, len(_SEEN) :] = scene.texture
    features[:, : len(_SEEN)] = scene.field.ravel()[flat[:, None] + _SEEN @ steps]
    return Lattice(points, features, np.array([numbers[flat[:, None] + far * _TAPS @ steps] for far in (1, 2)]))
