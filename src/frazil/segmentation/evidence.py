"""What the map says about each cell and each contact, gathered once. Nothing after this looks at a voxel."""

from dataclasses import dataclass

import numpy as np

from frazil.data import Index, Real
from frazil.segmentation.body import Body
from frazil.segmentation.cells import cells_of
from frazil.segmentation.graph import Graph, Tally, Turns, distinct_contacts
from frazil.segmentation.sampling import values_at
from frazil.segmentation.symmetry import PlacedGroup
from frazil.segmentation.watershed import scale_space_groups

SCALES_ANGSTROMS = (2.0, 3.0, 4.5, 6.5, 9.0)
FIELDS = 6

# Columns of the sums. Regions and contacts begin alike: their size, the part inside the contour, and the fields.
SIZE, INSIDE, FIELD_SUMS = 0, 1, slice(2, 2 + FIELDS)
SURFACE = FIELD_SUMS.stop
SAME_SUMMIT = slice(FIELD_SUMS.stop, FIELD_SUMS.stop + len(SCALES_ANGSTROMS))
PEAK_FIELDS = 3


@dataclass(frozen=True, eq=False)
class Survey:
    """`cells` holds 1 + each voxel's flat region number, and 0 beyond the domain. `texture` describes the whole map."""

    body: Body
    group: PlacedGroup
    cells: Index
    graph: Graph
    texture: Real


def _fields(body: Body, blurs: list[Real]) -> tuple[Real, Real]:
    """(domain voxels, FIELDS) of standardised density and band-passed density, and the bands' relative strengths."""
    raw, (fine, _, medium, _, coarse) = body.values[body.domain], (blur[body.domain] for blur in blurs)
    fields = np.column_stack([raw, raw - fine, fine - medium, medium - coarse, medium, coarse]).astype(float)
    deviations = fields.std(axis=0) + 1e-30
    return (fields - fields.mean(axis=0)) / deviations, deviations[1:4] / deviations[0]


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
    across = across / (np.linalg.norm(across, axis=1, keepdims=True) + 1e-9) / body.pixel_angstroms
    rises = []
    for blur, scale in list(zip(blurs, SCALES_ANGSTROMS, strict=True))[::2]:
        sides = sum(values_at(blur, middles + sign * (2 + scale) * across) for sign in (1, -1))
        rise = sides - 2 * values_at(blur, middles)
        rises.append(rise / (np.sqrt(np.sum(rise**2) / max(len(rise), 1)) + 1e-30))
    return rises


def survey(body: Body, group: PlacedGroup) -> Survey:
    turns, order, pixel = Turns.of(group.rotations), len(group), body.pixel_angstroms
    region, places = cells_of(body, group)
    nodes = int(region.max()) // order + 1
    blurs = [body.blurred(scale) for scale in SCALES_ANGSTROMS]
    fields, strengths = _fields(body, blurs)
    inside, points, ones = body.inside[body.domain], np.argwhere(body.domain), np.ones(len(region))
    first, second, exposed = _faces(body)

    homogeneous = np.column_stack([places, ones])
    products = (homogeneous[:, :, None] * homogeneous[:, None]).reshape(-1, 16)
    sums = np.column_stack([ones, inside, fields, exposed / pixel, products]) * (pixel**3 / order)
    pooled = Tally(sums, fields[:, :PEAK_FIELDS]).pooled(region // order, nodes)
    regions, moments = Tally(pooled.sums[:, :-16].copy(), pooled.peaks), pooled.sums[:, -16:].reshape(-1, 4, 4)

    between = region[first] != region[second]
    first, second = first[between], second[between]
    middles = (fields[first] + fields[second]) / 2
    low, high = np.minimum(region[first], region[second]), np.maximum(region[first], region[second])
    keys, contact_of = np.unique(low * (nodes * order) + high, return_inverse=True)
    sums = np.column_stack([ones[first], inside[first] & inside[second], middles, points[first] + points[second]])
    faces = Tally(sums, middles[:, :PEAK_FIELDS]).pooled(contact_of, len(keys))
    (low, high), area = np.divmod(keys, nodes * order), faces.sums[:, :1]

    peaks, by_height = np.zeros(nodes * order, np.int64), np.argsort(fields[:, 0], kind="stable")
    peaks[region[by_height]] = np.flatnonzero(body.domain)[by_height]
    same_summit = [group_of[low] == group_of[high] for group_of in scale_space_groups(peaks, blurs)]
    centres = np.einsum("gij,nj->ngi", group.rotations, moments[:, :3, 3] / moments[:, 3:, 3]).reshape(-1, 3)
    valleys = _valleys(body, blurs, faces.sums[:, -3:] / (2 * area), centres[high] - centres[low])
    bridges = np.maximum(faces.peaks[:, :2], 0) ** 2 * (20 / pixel**2)
    sums = np.hstack([faces.sums[:, :-3], area * np.column_stack([*same_summit, *valleys]), bridges])
    pairs = np.array([low // order, high // order, turns.product[turns.inverse[low % order], high % order]])
    pairs, contacts = distinct_contacts(pairs, Tally(sums * (pixel**2 / order), faces.peaks), nodes, turns)

    cells = np.zeros(body.domain.shape, np.int32)
    cells[body.domain] = region + 1
    texture = np.array([*strengths, inside.mean(), min(order, 4)])
    return Survey(body, group, cells, Graph(turns, regions, moments, pairs, contacts), texture)
