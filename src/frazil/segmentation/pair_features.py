"""What the scorer sees of two touching regions."""

from dataclasses import dataclass

import numpy as np

from frazil.data import Real
from frazil.segmentation.evidence import FIELD_SUMS, INSIDE, NUCLEIC, SIZE, SURFACE
from frazil.segmentation.graph import Graph
from frazil.segmentation.network import Rows, stacked
from frazil.segmentation.shapes import Shapes


@dataclass(frozen=True, eq=False)
class Setting:
    """What holds for the whole map. `count` is the number of sets of mates, if it is known."""

    texture: Real
    count: int | None = None

    def in_subunits(self, graph: Graph) -> Real:
        """Each node's volume as a multiple of the mean subunit's, or -1 without a count."""
        volumes = graph.regions.sums[:, INSIDE]
        return volumes * (self.count / volumes.sum()) if self.count else np.full(len(graph), -1.0)


def _region_features(graph: Graph, rim: Real, log_looseness: Real) -> Real:
    """(features, nodes)."""
    (first, second, _), own, boundaries = graph.pairs, graph.regions.sums.T, graph.boundaries
    size = own[SIZE]
    with_mates = np.bincount(first, graph.contacts.sums[:, SIZE] * (first == second), len(graph)) / rim
    return stacked(
        *(np.log(size), own[INSIDE] / size, with_mates, np.log1p(own[SURFACE] / rim)),
        *(own[FIELD_SUMS][[1, 3, 6]] / size, log_looseness, own[NUCLEIC] / size),
        *(graph.regions.peaks[:, 0], boundaries.peaks[:, 0]),
    )


def pair_features(graph: Graph, setting: Setting) -> Rows:
    """Region `a` is the smaller of the two. Sizes and their ratios are given as logarithms."""
    (first, second, turn), turns, shapes = graph.pairs, graph.turns, Shapes.of(graph.moments)
    size, sums = graph.regions.sums[:, SIZE], stacked(graph.contacts.sums.T)
    swapped, area = size[first] > size[second], sums[SIZE]
    a, b = np.where(swapped, second, first), np.where(swapped, first, second)
    small, large = shapes.take(a), shapes.take(b)
    if len(turns) > 1:
        large = large.turned(turns.matrices[:, :3, :3], np.where(swapped, turns.inverse[turn], turn))
    union, step = small.joined(large), large.centres - small.centres
    apart2, out2 = (step**2).sum(axis=0) + 1e-6, (union.centres**2).sum(axis=0)
    radius2 = np.trace(graph.moments.sum(axis=0)[:3, :3]) / size.sum() + 1e-6
    rim, loose, loose_union = graph.boundaries.sums[:, SIZE] + 1e-6, shapes.log_looseness(), union.log_looseness()
    loose_parts = loose.take(a, axis=1) * small.angstroms3 + loose.take(b, axis=1) * large.angstroms3
    regions = _region_features(graph, rim, loose)
    ratios = [small.angstroms3 / large.angstroms3, area, area / rim[a], area / rim[b]]
    ratios += [area / small.angstroms3 ** (2 / 3), apart2 / union.angstroms3 ** (2 / 3)]
    ratios += [apart2**2 / part.spread_along(step).clip(1e-12) for part in (small, large)]
    features = stacked(
        np.broadcast_to(setting.texture[:, None], (len(setting.texture), len(a))),
        *(regions.take(a, axis=1), regions.take(b, axis=1), np.log(stacked(*ratios)), a == b),
        *(sums[1:] / area, graph.contacts.peaks.T, loose_union, loose_union - loose_parts / union.angstroms3),
        (step * union.centres).sum(axis=0) ** 2 / (apart2 * out2 + 1e-6),
        out2 / radius2,
    )
    return Rows(features.T, np.array([a, b]), area)
