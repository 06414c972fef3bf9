"""What the scorer sees of two touching regions."""

from dataclasses import dataclass

import numpy as np

from frazil.data import Real
from frazil.segmentation.evidence import FIELD_SUMS, INSIDE, NUCLEIC, SIZE, SURFACE
from frazil.segmentation.graph import Graph
from frazil.segmentation.network import Rows, table_of


@dataclass(frozen=True, eq=False)
class Setting:
    """What holds for the whole map. `count` is the number of sets of mates, if it is known."""

    texture: Real
    count: int | None = None

    def in_subunits(self, graph: Graph) -> Real:
        """Each node's volume as a multiple of the mean subunit's, or -1 without a count."""
        volumes = graph.regions.sums[:, INSIDE]
        return volumes * (self.count / volumes.sum()) if self.count else np.full(len(graph), -1.0)


def shapes(moments: Real) -> tuple[Real, Real]:
    """Centres (n, 3) and covariances (n, 3, 3), which count the spread within a voxel too."""
    means = np.asfortranarray(moments) / moments[:, 3:, 3:]  # NumPy is fast only if its inner loops are long.
    centres = means[:, :3, 3]
    return centres, means[:, :3, :3] - centres[:, :, None] * centres[:, None] + np.eye(3) / 3


def looseness(spreads: Real, angstroms3: Real) -> list[Real]:
    """The squared radius of gyration, and the volume of the ellipsoid of inertia, against the true volume."""
    (a, b, c), (_, d, e), (_, _, f) = spreads.transpose(1, 2, 0)
    determinants = a * (d * f - e * e) - b * (b * f - c * e) + c * (b * e - c * d)
    return [(a + d + f) / np.cbrt(angstroms3) ** 2, np.sqrt(np.abs(determinants)) / angstroms3]


def _dot(first: Real, second: Real) -> Real:
    return np.einsum("ni,ni->n", first, second)


def pair_features(graph: Graph, setting: Setting) -> Rows:
    """Region `a` is the smaller of the two. Sizes and their ratios are given as logarithms."""
    first, second, turn = graph.pairs
    own, contacts, boundaries = graph.regions.sums, graph.contacts, graph.boundaries
    size, volume, area = own[:, SIZE], own[:, INSIDE], contacts.sums[:, SIZE]
    swapped = size[first] > size[second]
    a, b = np.where(swapped, second, first), np.where(swapped, first, second)
    moments_a = graph.moments[a]
    moments_b = graph.turns.turned(graph.moments[b], np.where(swapped, graph.turns.inverse[turn], turn))
    (centre_a, spread_a), (centre_b, spread_b), (centre, spread) = map(
        shapes, (moments_a, moments_b, moments_a + moments_b)
    )
    step, both = centre_b - centre_a, size[a] + size[b]
    apart2 = _dot(step, step) + 1e-6
    loose = np.log(np.column_stack(looseness(shapes(graph.moments)[1], size)))
    loose_union = np.log(np.column_stack(looseness(spread, both)))
    radius2 = np.trace(graph.moments.sum(axis=0)[:3, :3]) / size.sum() + 1e-6
    means, fields = contacts.sums[:, 1:] / area[:, None], own[:, FIELD_SUMS] / size[:, None]
    rim = boundaries.sums[:, SIZE] + 1e-6
    with_mates = np.bincount(first, area * (first == second), len(graph)) / rim
    alone = [np.log(size), volume / size, with_mates, np.log1p(own[:, SURFACE] / rim), fields[:, [1, 3, 6]], loose]
    regions = table_of([*alone, own[:, NUCLEIC] / size, graph.regions.peaks[:, 0], boundaries.peaks[:, 0]])
    ratios = [size[a] / size[b], area, area / rim[a], area / rim[b], area / np.cbrt(size[a]) ** 2]
    ratios += [apart2 / np.cbrt(both) ** 2]
    ratios += [apart2**2 / _dot(step, np.einsum("nij,nj->ni", part, step)).clip(1e-12) for part in (spread_a, spread_b)]
    columns = [
        np.broadcast_to(setting.texture, (len(a), len(setting.texture))),
        *(regions[a], regions[b], np.log(table_of(ratios)), a == b, means, contacts.peaks, loose_union),
        loose_union - (loose[a] * size[a, None] + loose[b] * size[b, None]) / both[:, None],
        _dot(step, centre) ** 2 / (apart2 * _dot(centre, centre) + 1e-6),
        _dot(centre, centre) / radius2,
    ]
    return Rows(table_of(columns), np.array([a, b]), area)
