"""The contact network's opinion of each contact, as columns that merging can pool."""

from dataclasses import replace

import numpy as np
from scipy import special

from frazil.data import Real
from frazil.data.scorer import Network
from frazil.segmentation.diffusion import diffusion_distances
from frazil.segmentation.evidence import SIZE, Evidence
from frazil.segmentation.graph import Graph, Tally
from frazil.segmentation.network import Rows, predict, stacked
from frazil.segmentation.pair_features import Setting, pair_features
from frazil.segmentation.rna import rna_angstroms3
from frazil.segmentation.shapes import Shapes
from frazil.segmentation.tracer import CHANCES

CONTACT_FEATURES, MERGE_FEATURES = 84, 108
CROSSINGS, BOND = slice(-10, -6), -6
"""Columns of a bonded graph's contact sums: counts of the chains that seem to cross, from a lenient one to a strict
one, and area times the chance of lying inside a subunit. Its last two peaks are the contact network's log odds."""

_FAR_ANGSTROMS = 60.0
_CROSSING_ANGSTROMS2 = 100.0
"""A crossing counts as so much area, which puts all columns on one scale."""


def _angstroms_to_mates(graph: Graph) -> Real:
    """A border must pass between a cell and its nearest mate."""
    centres = Shapes.of(graph.moments).centres.T
    mates = centres @ graph.turns.matrices[1:, :3, :3]
    return np.linalg.norm(mates - centres, axis=2).min(axis=0, initial=_FAR_ANGSTROMS)


def contact_features(evidence: Evidence) -> Rows:
    graph = evidence.graph
    rows = pair_features(graph, Setting(evidence.texture))
    distances = diffusion_distances(graph, rows.areas * special.expit(2 * graph.contacts.peaks[:, 0] - 2))
    links = evidence.links.T
    traced = np.log(links + 0.01), links[CHANCES] / (links[0] + 0.2)
    return rows.with_features(np.log(distances.T + 0.05), _angstroms_to_mates(graph)[rows.ends], *traced)


def bonded(evidence: Evidence, contact: Network) -> Graph:
    graph, log_odds = evidence.graph, predict(contact, contact_features(evidence))
    (together, crossed), area = special.expit(log_odds), graph.contacts.sums[:, SIZE]
    crossings = _CROSSING_ANGSTROMS2 * np.array([crossed, crossed**2, crossed**4, np.maximum(log_odds[1] - 1, 0)])
    per_area = [together, log_odds[0], together**4, diffusion_distances(graph, area * together**3)]
    sums = np.column_stack([graph.contacts.sums, *crossings, area[:, None] * np.column_stack(per_area)])
    regions = replace(graph.regions, sums=np.column_stack([graph.regions.sums, rna_angstroms3(graph, sums[:, BOND])]))
    return replace(graph, regions=regions, contacts=Tally(sums, np.column_stack([graph.contacts.peaks, *log_odds])))


def log_bonds(sums: Real) -> Real:
    """(5, rows)."""
    return np.log(stacked(sums.T[CROSSINGS.start : BOND + 1]) + 3)


def merge_features(graph: Graph, setting: Setting) -> Rows:
    """Adds the bond between two regions against all that each has, and their sizes against a subunit's."""
    rows, boundaries, share = pair_features(graph, setting), graph.boundaries, setting.in_subunits(graph)
    (a, b), bond, bonds = rows.ends, log_bonds(graph.contacts.sums), log_bonds(boundaries.sums)
    surplus = np.log(len(graph) / setting.count) if setting.count else -1.0
    log_sizes, peaks = np.log(graph.regions.sums[:, SIZE], dtype=np.float32), stacked(boundaries.peaks.T[-2:])
    return rows.with_features(
        *(bond, bond - bonds.take(a, axis=1), bond - bonds.take(b, axis=1), bond - 2 / 3 * log_sizes[a]),
        *(peaks.take(a, axis=1), peaks.take(b, axis=1), share[a], share[b], share[a] + share[b]),
        np.broadcast_to([[surplus], [1 / (setting.count or -1)]], (2, len(a))),
    )
