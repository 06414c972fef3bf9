"""The smallest regions: watershed basins, made exactly symmetric, and cut where they are large."""

import numpy as np

from frazil.data import Index, Real
from frazil.segmentation.body import Body, nearest_labelled
from frazil.segmentation.graph import means_by
from frazil.segmentation.symmetry import PlacedGroup
from frazil.segmentation.watershed import basins

_LARGEST_CELL_ANGSTROMS3, _LARGEST_CELL_VOXELS = 1200.0, 100


def _nearest_voxels(offsets: Real, centre: Real, shape: tuple[int, ...]) -> Index:
    return np.ravel_multi_index(tuple(np.rint(offsets + centre).astype(int).T), shape, mode="clip")


def _representatives(body: Body, group: PlacedGroup, offsets: Real, basin_of: Index) -> Index:
    """Whether each basin stands for its mates: the largest first, unless mates of others already cover it."""
    sizes, centre, rotations = np.bincount(basin_of), group.centre_voxels(body), group.rotations
    members = np.split(np.argsort(basin_of, kind="stable"), np.cumsum(sizes)[:-1])
    voxels = np.flatnonzero(body.domain)
    covered, chosen = np.zeros(body.domain.size, bool), np.zeros(len(sizes), bool)
    for basin in np.argsort(-sizes, kind="stable"):
        if covered[voxels[members[basin]]].mean() < 0.45:
            chosen[basin] = True
            mates = (offsets[members[basin]] @ rotations).reshape(-1, 3)
            covered[_nearest_voxels(mates, centre, body.domain.shape)] = True
    return chosen


def _orbits(body: Body, group: PlacedGroup, offsets: Real, basin_of: Index) -> tuple[Index, Index]:
    """For each voxel, the representative basin of which it is a mate, and the turn that takes that basin to it."""
    chosen, centre, shape = (
        _representatives(body, group, offsets, basin_of),
        group.centre_voxels(body),
        body.domain.shape,
    )
    # Anchors lie a little off centre, so that a basin on an axis is shared out in wedges.
    anchors = means_by(offsets, basin_of) + np.array([0.31, 0.17, 0.23])
    claims = np.zeros(body.domain.shape, np.int64)
    claims[body.domain] = np.where(chosen[basin_of], basin_of + 1, 0)
    strays, owners = claims.ravel() == 0, nearest_labelled(claims).ravel() - 1
    lowest, node, turn = np.full(len(offsets), np.inf), np.zeros_like(basin_of), np.zeros_like(basin_of)
    for number, rotation in enumerate(group.rotations):
        back = offsets @ rotation
        voxels = _nearest_voxels(back, centre, shape)
        gaps = back - anchors[owners[voxels]]
        costs = np.einsum("ni,ni->n", gaps, gaps) + 1e6 * strays[voxels]
        better = costs < lowest
        lowest[better], node[better], turn[better] = costs[better], owners[voxels[better]], number
    return np.unique(node, return_inverse=True)[1], turn


def _bisected(node: Index, offsets: Real, most_voxels: float) -> Index:
    """Halve large nodes across their longest axis. A coarse map's basins can span several subunits."""
    while (large := np.bincount(node) > most_voxels).any():
        centred = offsets - means_by(offsets, node)[node]
        spreads = means_by((centred[:, :, None] * centred[:, None]).reshape(-1, 9), node)
        longest = np.linalg.eigh(spreads.reshape(-1, 3, 3))[1][:, :, 2]
        beyond = large[node] & (np.einsum("ni,ni->n", centred, longest[node]) > 0)
        node = np.unique(2 * node + beyond, return_inverse=True)[1]
    return node


def cells_of(body: Body, heights: Real, group: PlacedGroup) -> tuple[Index, Real]:
    """For each voxel of the domain, its region's flat number, and its place in Å when turned back to turn 0."""
    node, _ = basins(np.where(body.domain, heights, -np.inf), body.domain)
    offsets, turn = np.argwhere(body.domain) - group.centre_voxels(body), np.zeros_like(node)
    if len(group) > 1:
        node, turn = _orbits(body, group, offsets, node)
        offsets = np.einsum("ni,nij->nj", offsets, group.rotations[turn])
    most_voxels = max(_LARGEST_CELL_ANGSTROMS3 / body.pixel_angstroms**3, _LARGEST_CELL_VOXELS)
    return _bisected(node, offsets, most_voxels * len(group)) * len(group) + turn, offsets * body.pixel_angstroms
