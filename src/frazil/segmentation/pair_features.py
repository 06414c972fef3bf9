"""What the scorer sees of two touching regions."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, special

from frazil.data import Real
from frazil.data.scorer import Network
from frazil.segmentation.evidence import FIELD_SUMS, INSIDE, SIZE, SURFACE
from frazil.segmentation.graph import Graph, Tally
from frazil.segmentation.network import predict

CONTACT_FEATURES, MERGE_FEATURES = 65, 100
BOND = -6
"""The column of a bonded graph's contact sums that holds area times the chance of lying inside a subunit."""
BRIDGES = slice(-14, BOND)
"""The columns that count strong bridges of density, such as a chain makes where it passes between two regions."""

_DIFFUSION_STEPS, _DIFFUSION_PROBES = (3, 12, 48), 48


@dataclass(frozen=True, eq=False)
class Setting:
    """What holds for the whole map. `subunit_angstroms3` is the mean expected volume, if the count is known."""

    texture: Real
    subunit_angstroms3: float | None = None

    def in_subunits(self, angstroms3: Real) -> Real:
        return angstroms3 / self.subunit_angstroms3 if self.subunit_angstroms3 else np.full(len(angstroms3), -1.0)


def shapes(moments: Real) -> tuple[Real, Real]:
    """Centres (n, 3) and covariances (n, 3, 3), which count the spread within a voxel too."""
    means = moments / moments[:, 3:, 3:]
    centres = means[:, :3, 3]
    return centres, means[:, :3, :3] - centres[:, :, None] * centres[:, None] + np.eye(3) / 3


def looseness(spreads: Real, angstroms3: Real) -> list[Real]:
    """The squared radius of gyration, and the volume of the ellipsoid of inertia, against the true volume."""
    (a, b, c), (_, d, e), (_, _, f) = spreads.transpose(1, 2, 0)
    determinants = a * (d * f - e * e) - b * (b * f - c * e) + c * (b * e - c * d)
    return [(a + d + f) / np.cbrt(angstroms3) ** 2, np.sqrt(np.abs(determinants)) / angstroms3]


def _dot(first: Real, second: Real) -> Real:
    return np.einsum("ni,ni->n", first, second)


def pair_features(graph: Graph, setting: Setting) -> Real:
    """A row for each contact. Region `a` is the smaller of the two."""
    first, second, turn = graph.pairs
    own, contacts, boundaries = graph.regions.sums, graph.contacts, graph.boundaries()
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
    loose = np.column_stack(looseness(shapes(graph.moments)[1], size))
    loose_union = np.column_stack(looseness(spread, both))
    radius2 = np.trace(graph.moments.sum(axis=0)[:3, :3]) / size.sum() + 1e-6
    means, fields = contacts.sums[:, 1:] / area[:, None], own[:, FIELD_SUMS] / size[:, None]
    rim = boundaries.sums[:, SIZE] + 1e-6
    rim_means = boundaries.sums[:, 1:] / rim[:, None]
    with_mates = np.bincount(first, area * (first == second), len(graph)) / rim
    columns = [
        np.broadcast_to(setting.texture, (len(a), len(setting.texture))),
        *(size[a], size[b], size[a] / size[b], volume[a] / size[a], volume[b] / size[b]),
        *(setting.in_subunits(part) for part in (volume[a], volume[b], volume[a] + volume[b])),
        *(area, area / rim[a], area / rim[b], area / np.cbrt(size[a]) ** 2, with_mates[a], with_mates[b]),
        own[a, SURFACE] / rim[a],
        means,
        means[:, 1:5] - rim_means[a, 1:5],
        means[:, 1:3] - rim_means[b, 1:3],
        contacts.peaks,
        contacts.peaks - boundaries.peaks[a],
        contacts.peaks[:, 0] - boundaries.peaks[b, 0],
        contacts.peaks[:, 0] - np.minimum(graph.regions.peaks[a, 0], graph.regions.peaks[b, 0]),
        fields[a][:, [0, 2, 5]],
        fields[b][:, [0, 5]],
        apart2 / np.cbrt(both) ** 2,
        *(apart2**2 / _dot(step, np.einsum("nij,nj->ni", part, step)).clip(1e-12) for part in (spread_a, spread_b)),
        loose_union,
        loose_union - (loose[a] * size[a, None] + loose[b] * size[b, None]) / both[:, None],
        _dot(step, centre) ** 2 / (apart2 * _dot(centre, centre) + 1e-6),
        _dot(centre, centre) / radius2,
    ]
    if contacts.peaks.shape[1] > graph.regions.peaks.shape[1]:
        bond, bonds = contacts.sums[:, BOND], boundaries.sums[:, BOND] + 1e-6
        columns += [bond, bond / bonds[a], bond / bonds[b], bond / size[a], bonds[a] / size[a], bonds[b] / size[b]]
        columns += [(bonds[a] + bonds[b] - 2 * bond) / both, means[:, BOND] - rim_means[a, BOND]]
        columns.append(means[:, BOND] - rim_means[b, BOND])
        bridges, all_bridges = contacts.sums[:, BRIDGES][:, 1::2], boundaries.sums[:, BRIDGES][:, 1::2] + 10
        columns += [bridges, bridges / all_bridges[a], bridges / all_bridges[b]]
    return np.column_stack(columns).astype(np.float32)


def _diffusion_distances(graph: Graph, weights: Real) -> list[Real]:
    """How differently random signals settle on the two sides of each contact. It is large across a bottleneck."""
    order, (first, second, turn) = len(graph.turns), graph.pairs
    here = (first[:, None] * order + np.arange(order)).ravel()
    there = (second[:, None] * order + graph.turns.product[:, turn].T).ravel()
    links = sparse.coo_array((np.repeat(weights, order), (here, there)), shape=(len(graph) * order,) * 2).tocsr()
    links = links + links.T
    degrees = links.sum(axis=1) + 1e-9
    walk = (sparse.diags_array(0.7 / degrees) @ links + 0.3 * sparse.eye_array(len(degrees))).astype(np.float32)
    signals = np.random.default_rng(0).standard_normal((len(degrees), -(-_DIFFUSION_PROBES // order) + 4), np.float32)
    distances = []
    for step in range(1, _DIFFUSION_STEPS[-1] + 1):
        signals = walk @ signals
        if step in _DIFFUSION_STEPS:
            gaps = signals[here] - signals[there]
            squares = _dot(gaps, gaps).reshape(-1, order).sum(axis=1) + 1e-20
            distances.append(np.sqrt(squares * (weights.sum() / (squares @ weights + 1e-30))))
    return distances


def bonded(graph: Graph, setting: Setting, contact: Network) -> Graph:
    """The graph of cells with the scorer's opinion of each contact as further columns, which merging then pools."""
    log_odds = predict(contact, pair_features(graph, Setting(setting.texture)))
    chance, area = special.expit(log_odds), graph.contacts.sums[:, SIZE]
    per_area = [chance, log_odds, chance**4, *_diffusion_distances(graph, area * chance**3 + 1e-6)]
    saddles = graph.contacts.peaks
    excess = np.column_stack([saddles[:, :2] - 1, saddles[:, 1] - 1.8, saddles[:, 2] - 0.5, log_odds - 2, log_odds - 3])
    bridges = 20 * np.maximum(excess, 0) ** [2, 2, 2, 2, 1, 1]
    sums = np.column_stack([graph.contacts.sums, bridges, area[:, None] * np.column_stack(per_area)])
    return replace(graph, contacts=Tally(sums, np.column_stack([graph.contacts.peaks, log_odds])))
