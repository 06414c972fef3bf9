"""The tracer's sampling of a map: every fourth voxel, on a body-centred cubic lattice.

For its resolution that lattice has the fewest points, and each has 14 near neighbours in place of a cube's 26.
One point in eight is a hub. The hubs form the same lattice at twice the spacing.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from frazil.data import Index, Real
from frazil.segmentation.autodiff import Incidence

_CUBE = np.array(list(itertools.product(range(-2, 3), repeat=3)))
_SQUARES = (_CUBE**2).sum(axis=1)
TAPS = _CUBE[(_SQUARES <= 4) & (np.ptp(_CUBE % 2, axis=1) == 0)]
"""A point and its neighbours, in voxels. Opposite ones are equally far from the two ends of the list."""
LINKS = TAPS[TAPS.any(axis=1)]
SEEN = _CUBE[_SQUARES <= 6]
_PADDING_VOXELS = 8

SCENE_FEATURES = len(SEEN) + 4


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
    """`points` are rows of a scene's voxels. `neighbours` is (points, 15), with the number of points where there is
    none. `hub_neighbours` is the same among the hubs, at one and at two of their steps: (2, hubs, 15)."""

    points: Index
    features: Real
    neighbours: Index
    hub_neighbours: Index
    spokes: Incidence
    """Between the points and (hubs × 15) places around the hubs. A point is a hub, or lies halfway between two."""

    @property
    def linked(self) -> Index:
        """(points, 14): the near neighbours, without the point itself."""
        return self.neighbours[:, TAPS.any(axis=1)]


def nearest_rows(voxels: Index, most: int, rng: np.random.Generator) -> Index:
    """Those around a random one."""
    squares = ((voxels - rng.choice(voxels).astype(np.float32)) ** 2).sum(axis=1)
    return np.sort(np.argsort(squares, kind="stable")[:most])


def _numbered(places: Index, size: int) -> Index:
    """For each flat voxel, its row among `places`, or their count if it is none of them."""
    numbers = np.full(size, len(places), np.int32)
    numbers[places] = np.arange(len(places))
    return numbers


def _spokes(hubs_around: Index, hubs: int) -> Incidence:
    found, last = hubs_around < hubs, len(TAPS) - 1
    taps = np.array([found.argmax(axis=1), last - found[:, ::-1].argmax(axis=1)])
    used = found.sum(axis=1) > np.array([[0], [1]])
    places = np.take_along_axis(hubs_around.T, taps, axis=0) * len(TAPS) + last - taps
    return Incidence(np.ascontiguousarray(places * used), used.astype(np.float32), hubs * len(TAPS))


def lattice_on(scene: Scene, coset: int, rng: np.random.Generator, most_points: int | None = None) -> Lattice:
    """One of the four lattices that together hold every voxel, with a random choice of hubs."""
    z, y, x = scene.voxels.T
    points = np.flatnonzero((z ^ y) % 2 * 2 + (z ^ x) % 2 == coset)
    if most_points and len(points) > most_points:
        points = points[nearest_rows(scene.voxels[points], most_points, rng)]
    voxels, strides = scene.voxels[points], np.array(scene.field.strides) // scene.field.itemsize
    flat, phases = voxels @ strides, (voxels - rng.choice(voxels)) % 4
    hubs = flat[(np.ptp(phases, axis=1) == 0) & (phases[:, 0] % 2 == 0)]
    point_at, hub_at = (_numbered(places, scene.field.size) for places in (flat, hubs))
    features = np.empty((len(points), SCENE_FEATURES), np.float32)
    features[:, len(SEEN) :] = scene.texture
    features[:, : len(SEEN)] = scene.field.ravel()[flat[:, None] + SEEN @ strides]
    around = flat[:, None] + TAPS @ strides
    hub_neighbours = np.array([hub_at[hubs[:, None] + far * TAPS @ strides] for far in (2, 4)])
    return Lattice(points, features, point_at[around], hub_neighbours, _spokes(hub_at[around], len(hubs)))
