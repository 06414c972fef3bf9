"""What the map says about each cell and each contact, gathered once. Nothing after this looks at a voxel."""

from dataclasses import dataclass, replace

import numpy as np

from frazil.compute.threads import parallel_map
from frazil.data import Index, Real
from frazil.data.regions import highest_rows
from frazil.data.scorer import Network
from frazil.segmentation.body import Body
from frazil.segmentation.cells import cells_of
from frazil.segmentation.graph import Graph, Tally, Turns, distinct_contacts, means_by
from frazil.segmentation.lattice import Scene
from frazil.segmentation.sampling import values_at
from frazil.segmentation.symmetry import PlacedGroup
from frazil.segmentation.tracer import tracing_of
from frazil.segmentation.watershed import scale_space_groups
from frazil.segmentation.whitening import whitened

SCALES_ANGSTROMS = (2.0, 3.0, 4.5, 6.5, 9.0, 12.5, 17.0)
FIELDS, PEAK_FIELDS = 7, 4
_WEAKEST_BAND = 0.12
"""A band weaker than this share of the whole is not raised further: it may hold nothing but rounding."""

# Columns of the sums. Regions and contacts begin alike: their size, the part inside the contour, and the fields.
SIZE, INSIDE, FIELD_SUMS = 0, 1, slice(2, 2 + FIELDS)
SURFACE, NUCLEIC = FIELD_SUMS.stop, FIELD_SUMS.stop + 1
SAME_SUMMIT = slice(FIELD_SUMS.stop, FIELD_SUMS.stop + len(SCALES_ANGSTROMS))


@dataclass(frozen=True, eq=False)
class Evidence:
    """The graph of cells; the tracer's answers about the `links` through each contact; and a `texture` that
    describes the whole map."""

    graph: Graph
    links: Real
    texture: Real


@dataclass(frozen=True, eq=False)
class Survey(Evidence):
    """The evidence with its place. `cells` holds 1 + each voxel's flat region number, and 0 beyond the domain."""

    body: Body
    group: PlacedGroup
    cells: Index

    def painted(self, label_of: Index) -> Index:
        """A label for each flat region, on the body's grid."""
        return np.append(0, label_of).astype(np.int32)[self.cells]


@dataclass(frozen=True, eq=False)
class Sharpened:
    """The whitened map at each scale; `field`, which has its bands made equally strong and shows the saddles best;
    (domain voxels, FIELDS) of that, the density and its bands, all standardised; and the bands' strengths."""

    pixel_angstroms: float
    blurs: list[Real]
    field: Real
    samples: Real
    strengths: Real

    def scene(self, voxels: Index, side_voxels: int | None = None) -> Scene:
        return Scene.around(self.field, voxels, np.append(self.strengths, self.pixel_angstroms), side_voxels)


def sharpened(body: Body) -> Sharpened:
    white = replace(body, values=whitened(body))
    raw, blurs = white.contrast, parallel_map(white.blurred, SCALES_ANGSTROMS)
    fine, _, medium, _, coarse, *_ = blurs
    bands = [raw, raw - fine, fine - medium, medium - coarse, medium, coarse]
    deviations = np.array([band[body.domain].std() for band in bands]) + np.float32(1e-30)
    gains = 1 / np.maximum(deviations, _WEAKEST_BAND * deviations[0])
    field = gains[1] * bands[1] + gains[2] * bands[2] + gains[4] * bands[4]
    field = (field - field[body.domain].mean()) / (field[body.domain].std() + np.float32(1e-30))
    samples = np.column_stack([band[body.domain] for band in (field, *bands)]).astype(float)
    samples = (samples - samples.mean(axis=0)) / np.append(1, deviations)
    return Sharpened(body.pixel_angstroms, blurs, field, samples, deviations[1:4] / deviations[0])


def _faces(body: Body) -> tuple[Index, Index, Real]:
    """The pairs of domain voxels that share a face, and how many faces each inside voxel shows to the solvent."""
    numbers = np.full(np.add(body.domain.shape, 2), -1)
    numbers[1:-1, 1:-1, 1:-1][body.domain] = np.arange(body.domain.sum())
    voxels, inside = np.flatnonzero(numbers >= 0), np.append(body.inside[body.domain], False)
    steps = np.array(numbers.strides) // numbers.itemsize
    ahead, behind = (numbers.ravel()[voxels + sign * steps[:, None]] for sign in (1, -1))
    exposed = inside[:-1] * (6 - inside[ahead].sum(axis=0) - inside[behind].sum(axis=0))
    return np.nonzero(ahead >= 0)[1], ahead[ahead >= 0], exposed


def _valleys(body: Body, blurs: list[Real], middles: Real, across: Real) -> list[Real]:
    """How much the blurred density rises on both sides of each contact."""
    across, rises = across / (np.linalg.norm(across, axis=1, keepdims=True) + 1e-9) / body.pixel_angstroms, []
    for blur, scale in list(zip(blurs, SCALES_ANGSTROMS, strict=True))[::2]:
        sides = sum(values_at(blur, middles + sign * (2 + scale) * across) for sign in (1, -1))
        rise = sides - 2 * values_at(blur, middles)
        rises.append(rise / (np.sqrt(np.sum(rise**2) / max(len(rise), 1)) + 1e-30))
    return rises


def survey(body: Body, group: PlacedGroup, tracer: Network, looks: int) -> Survey:
    turns, order, pixel = Turns.of(group.rotations), len(group), body.pixel_angstroms
    sharp = sharpened(body)
    blurs, fields = sharp.blurs, sharp.samples
    region, places = cells_of(body, sharp.field, group)
    nodes = int(region.max()) // order + 1
    inside, points, ones = body.inside[body.domain], np.argwhere(body.domain), np.ones(len(region))
    first, second, exposed = _faces(body)

    homogeneous = np.column_stack([places, ones])
    products = (homogeneous[:, :, None] * homogeneous[:, None]).reshape(-1, 16)
    sums = np.column_stack([ones, inside, fields, exposed / pixel, products]) * (pixel**3 / order)
    pooled = Tally(sums, fields[:, :PEAK_FIELDS]).pooled(region // order, nodes)
    regions, moments = Tally(pooled.sums[:, :-16].copy(), pooled.peaks), pooled.sums[:, -16:].reshape(-1, 4, 4)

    between = region[first] != region[second]
    first, second = first[between], second[between]
    middles, halfway = (fields[first] + fields[second]) / 2, (points[first] + points[second]) / 2
    low, high = np.minimum(region[first], region[second]), np.maximum(region[first], region[second])
    keys, contact_of = np.unique(low * (nodes * order) + high, return_inverse=True)
    sums = np.column_stack([ones[first], inside[first] & inside[second], middles])
    faces = Tally(sums, middles[:, :PEAK_FIELDS]).pooled(contact_of, len(keys))
    (low, high), area = np.divmod(keys, nodes * order), faces.sums[:, :1]

    peaks = np.flatnonzero(body.domain)[highest_rows(fields[:, 0], region, nodes * order)]
    same_summit = [group_of[low] == group_of[high] for group_of in scale_space_groups(peaks, blurs)]
    cores = means_by(points, region, np.exp(1.5 * np.minimum(fields[:, 0], 5)))
    valleys = _valleys(body, blurs, means_by(halfway, contact_of), cores[high] - cores[low])
    sums = np.hstack([faces.sums, area * np.column_stack([*same_summit, *valleys])])
    pairs, index = distinct_contacts(turns.pairs(low, high), nodes, turns)
    contacts = Tally(sums * (pixel**2 / order), faces.peaks).pooled(index, pairs.shape[1])
    contacts = Tally(contacts.sums.astype(np.float32), contacts.peaks.astype(np.float32))

    cells = np.zeros(body.domain.shape, np.int32)
    cells[body.domain] = region + 1
    texture = np.array([*sharp.strengths, inside.mean(), min(order, 4)])
    graph = Graph(turns, regions, moments, pairs, contacts)
    tracing = tracing_of(tracer, sharp.scene(points), region, graph, looks)
    regions = replace(regions, sums=np.column_stack([regions.sums, tracing.nucleic * regions.sums[:, SIZE]]))
    return Survey(replace(graph, regions=regions), tracing.links, texture, body, group, cells)
