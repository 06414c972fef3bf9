"""The tracer's sampling of a map: every fourth voxel, on a body-centred cubic lattice.

For its resolution that lattice has the fewest points, and each has 14 near neighbours in place of a cube's 26.
One point in eight is a hub. The hubs form the same lattice at twice the spacing.
"""

import itertools
from collections.abc import Sequence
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
_PADDING_VOXELS = 4
"""A hub looks twice as far, but then into the padding of the next row."""

SCENE_FEATURES = len(SEEN) + 4


@dataclass(frozen=True, eq=False)
class Scene:
    """The padded boxes of one or more maps, stacked along z as one `field`; the (n, 3) `voxels` of it that are to be
    judged; and four numbers about each whole map."""

    field: Real
    voxels: Index
    textures: Real

    @classmethod
    def around(cls, field: Real, voxels: Index, texture: Real, side_voxels: int | None = None) -> Scene:
        """In a box that fits the voxels, or in a cube."""
        low = voxels.min(axis=0)
        high = low + side_voxels if side_voxels else voxels.max(axis=0) + 1
        for axis, places in enumerate(map(np.arange, low - _PADDING_VOXELS, high + _PADDING_VOXELS, strict=True)):
            field = field.take(places, axis, mode="clip")
        voxels = (voxels - low + _PADDING_VOXELS).astype(np.int16)
        return cls(field.clip(-1e3, 1e3).astype(np.float16), voxels, texture[None].astype(np.float32))

    @classmethod
    def stacked(cls, cubes: Sequence[Scene]) -> Scene:
        field, voxels, textures = map(np.concatenate, zip(*(vars(cube).values() for cube in cubes), strict=True))
        for start in itertools.accumulate(len(cube.voxels) for cube in cubes[:-1]):
            voxels[start:, 0] += len(cubes[0].field)
        return cls(field, voxels, textures)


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
        return np.hstack([self.neighbours[:, : len(TAPS) // 2], self.neighbours[:, len(TAPS) // 2 + 1 :]])


def _numbered(places: Index, size: int) -> Index:
    """For each flat voxel, its row among `places`, or their count if it is none of them."""
    numbers = np.full_like(places, len(places), np.int32, shape=size)
    numbers[places] = np.arange(len(places), dtype=np.int32, like=places)
    return numbers


def _spokes(hubs_around: Index, hubs: int) -> Incidence:
    found, last = hubs_around < hubs, len(TAPS) - 1
    taps, count = np.stack([found.argmax(axis=1), last - found[:, ::-1].argmax(axis=1)]), found.sum(axis=1)
    used = np.stack([count > 0, count > 1])
    places = np.take_along_axis(hubs_around.T, taps, axis=0) * len(TAPS) + last - taps
    return Incidence((places * used).copy(), used.astype(np.float32), hubs * len(TAPS))


def lattice_on(scene: Scene, coset: int, rng: np.random.Generator) -> Lattice:
    """One of the four lattices that together hold every voxel, with a random choice of hubs."""
    field, (z, y, x) = scene.field, scene.voxels.T
    points = np.flatnonzero((z ^ y) % 2 * 2 + (z ^ x) % 2 == coset)
    strides, voxels = np.array([field[0].size, field.shape[2], 1]), scene.voxels[points].astype(np.int32)
    flat = voxels[:, 0] * int(strides[0]) + voxels[:, 1] * int(strides[1]) + voxels[:, 2]
    z, y, x = ((voxels - voxels[int(rng.integers(len(points)))]) % 4).T
    hubs = flat[(z == y) & (z == x) & (z % 2 == 0)]

    def around(places: Index, offsets: Index) -> Index:
        return places[:, None] + np.asarray(offsets @ strides, np.int32, like=places)

    point_at, hub_at = (_numbered(places, field.size) for places in (flat, hubs))
    features = np.empty((len(points), SCENE_FEATURES), np.float32, like=field)
    features[:, len(SEEN) :] = scene.textures[voxels[:, 0] // (len(field) // len(scene.textures))]
    features[:, : len(SEEN)] = field.ravel().take(around(flat, SEEN))
    hub_neighbours = np.stack([hub_at[around(hubs, far * TAPS) % field.size] for far in (2, 4)])
    near = around(flat, TAPS)
    return Lattice(points, features, point_at[near], hub_neighbours, _spokes(hub_at[near], len(hubs)))
