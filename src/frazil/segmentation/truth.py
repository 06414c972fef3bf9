"""True subunits from an atomic model, and the paper's measures of a segmentation against them."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree

from frazil.data import Atoms, Flags, Index, Map, Real

SMALLEST_CHAIN_ATOMS = 240
"""About 30 residues. A shorter peptide is not a subunit."""
REACH_ANGSTROMS = 8.0
_PEPTIDE_WEIGHTS, _TRACE_ATOMS = (7, 6, 6, 8), 9
_PHOSPHORUS_WEIGHT, _LEAST_PHOSPHORUS_SHARE = 15, 0.02


def subunit_of_atoms(atoms: Atoms) -> Index:
    """Subunits count from 1, and 0 is a short peptide."""
    assert atoms.chains is not None
    long_enough = np.bincount(atoms.chains) >= SMALLEST_CHAIN_ATOMS
    return (np.cumsum(long_enough) * long_enough)[atoms.chains]


def is_nucleic(atoms: Atoms) -> Flags:
    """For each atom, whether its chain is rich in phosphorus."""
    assert atoms.chains is not None
    phosphorus = np.bincount(atoms.chains, atoms.weights == _PHOSPHORUS_WEIGHT)
    return (phosphorus > _LEAST_PHOSPHORUS_SHARE * np.bincount(atoms.chains))[atoms.chains]


def backbone(atoms: Atoms) -> Real:
    """For each atom, a point on its chain's trace: through the Cα atoms, which files list second of N, C, C and O,
    or else, as for nucleic acids, along a running mean."""
    positions = atoms.positions_angstroms
    trace = ndimage.uniform_filter1d(positions, _TRACE_ATOMS, axis=0)
    alphas = 1 + np.flatnonzero((sliding_window_view(atoms.weights, 4) == _PEPTIDE_WEIGHTS).all(axis=1))
    near = np.flatnonzero(ndimage.maximum_filter1d(np.bincount(alphas, minlength=len(trace)), 2 * _TRACE_ATOMS))
    if len(alphas):
        trace[near] = np.column_stack([np.interp(near, alphas, column) for column in positions[alphas].T])
    return trace


def nearest_atoms(atoms: Atoms, positions_angstroms: Real) -> Index:
    """Beyond reach, the number of atoms."""
    return KDTree(atoms.positions_angstroms).query(positions_angstroms, distance_upper_bound=REACH_ANGSTROMS)[1]


def subunit_at(atoms: Atoms, density: Map, offsets_angstroms: Real) -> Index:
    """The nearest atom's subunit, or 0 beyond reach, at (z, y, x) offsets from the map's first voxel."""
    positions = offsets_angstroms[:, ::-1] + density.origin_angstroms
    return np.append(subunit_of_atoms(atoms), 0)[nearest_atoms(atoms, positions)]


def true_labels(atoms: Atoms, density: Map, level: float) -> Index:
    above, labels = density.values >= level, np.zeros(density.values.shape, np.int32)
    labels[above] = subunit_at(atoms, density, np.argwhere(above) * density.pixel_angstroms)
    return labels


def overlap_table(labels: Index, truth: Index, rows: int) -> Real:
    """Voxel counts as (label, true subunit), over the subunits that are present."""
    known = truth > 0
    columns = int(truth.max()) + 1
    counts = np.bincount(labels[known].astype(np.int64) * columns + truth[known], minlength=rows * columns)
    table = counts.reshape(rows, columns)
    return table[:, table.any(axis=0)].astype(float)


def iou_table(overlaps: Real) -> Real:
    return overlaps / (overlaps.sum(axis=1, keepdims=True) + overlaps.sum(axis=0) - overlaps)


def matching_iou(ious: Real) -> float:
    """The mean over true subunits, matched one to one. A subunit without a match counts as 0."""
    return float(ious[linear_sum_assignment(ious, maximize=True)].sum() / ious.shape[1])


@dataclass(frozen=True)
class Agreement:
    """Section 3 of the paper. A segment belongs to the subunit that holds most of it."""

    matching_iou: float
    homogeneity: float
    """The mean share of a segment that lies in its own subunit."""
    proportion: float
    """Segments per subunit."""
    consistency: int
    """The most segments that any one subunit has."""


def agreement(labels: Index, truth: Index) -> Agreement:
    overlaps = overlap_table(labels, truth, int(labels.max()) + 1)
    segments = overlaps[1:][overlaps[1:].any(axis=1)]
    owned = np.bincount(segments.argmax(axis=1), minlength=overlaps.shape[1])
    purity = float(np.mean(segments.max(axis=1) / segments.sum(axis=1))) if len(segments) else 0.0
    return Agreement(matching_iou(iou_table(overlaps)[1:]), purity, float(owned.mean()), int(owned.max()))
