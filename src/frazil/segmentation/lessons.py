"""What the networks learn from: a map's evidence, with the truth about its cells and contacts."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from frazil.data import Real
from frazil.data.scorer import Network
from frazil.segmentation.body import body_of
from frazil.segmentation.evidence import Evidence, Survey, survey
from frazil.segmentation.examples import KnownMap
from frazil.segmentation.graph import Graph, Grouping, summed
from frazil.segmentation.pipeline import survey_map
from frazil.segmentation.problem import Knowledge
from frazil.segmentation.symmetry import symmetrised
from frazil.segmentation.truth import backbone, overlap_table, subunit_at, subunit_of_atoms

_COUNT_KNOWN_CHANCE = 0.8
_LAGS_ATOMS, _PAIRS_IN_A_CROSSING = (8, 16, 24), 32


@dataclass(frozen=True, eq=False)
class Lesson:
    """`overlaps` counts voxels as (cell, true subunit). `crossings` is 1 for a contact that a chain runs through."""

    evidence: Evidence
    overlaps: Real
    crossings: Real

    @property
    def count(self) -> int:
        """The sets of mates that have any density."""
        return max(round(self.overlaps.shape[1] / len(self.evidence.graph.turns)), 1)

    def knowledge(self, rng: np.random.Generator) -> Knowledge:
        """Some lessons hide their count, as users will."""
        return Knowledge(self.count * len(self.evidence.graph.turns) if rng.random() < _COUNT_KNOWN_CHANCE else None)

    def overlaps_of(self, grouping: Grouping) -> Real:
        """The same for the segments of a grouping of the cells."""
        turns = self.evidence.graph.turns
        return summed(self.overlaps, grouping.flat(turns), grouping.count * len(turns))


def togetherness(graph: Graph, overlaps: Real) -> tuple[Real, Real]:
    """For each contact: how far its regions lie in one subunit, from 0 to 1, and whether the model covers both."""
    order, (first, second, turn) = len(graph.turns), graph.pairs
    shares = overlaps**2 / ((overlaps**2).sum(axis=1, keepdims=True) + 1e-9)
    here, there = shares[first * order], shares[second * order + turn]
    return (here * there).sum(axis=1), here.any(axis=1) & there.any(axis=1)


def _crossings(surveyed: Survey, known: KnownMap) -> Real:
    graph, body, subunit, trace = surveyed.graph, surveyed.body, subunit_of_atoms(known.atoms), backbone(known.atoms)
    places = ((trace - known.density.origin_angstroms)[:, ::-1] - body.corner_angstroms) / body.pixel_angstroms
    region = ndimage.map_coordinates(surveyed.cells, places.T, order=0).astype(np.int64) - 1
    counts = np.zeros(graph.pairs.shape[1])
    for lag in _LAGS_ATOMS:
        joined = (subunit[lag:] == subunit[:-lag]) & (region[lag:] >= 0) & (region[:-lag] >= 0)
        found = graph.contacts_between(region[lag:][joined], region[:-lag][joined])
        counts += np.bincount(found[found >= 0], minlength=len(counts))
    return np.minimum(counts / (_PAIRS_IN_A_CROSSING * len(graph.turns)), 1).astype(np.float32)


def surveyed_truly(known: KnownMap, tracer: Network) -> Survey:
    """With the known symmetry, or else with one that fits the model's count. One look of the tracer saves time."""
    if known.group is None:
        knowledge = Knowledge(int(subunit_of_atoms(known.atoms).max()))
        return survey_map(known.density, known.level, None, knowledge, tracer)
    return survey(symmetrised(body_of(known.density, known.level), known.group), known.group, tracer, looks=1)


def lesson_on(surveyed: Survey, known: KnownMap) -> Lesson:
    """It keeps no grid, so that thousands fit in memory."""
    body, graph = surveyed.body, surveyed.graph
    offsets = body.corner_angstroms + np.argwhere(body.inside) * body.pixel_angstroms
    truth = subunit_at(known.atoms, known.density, offsets)
    overlaps = overlap_table(surveyed.cells[body.inside] - 1, truth, len(graph) * len(graph.turns)).astype(np.float32)
    return Lesson(Evidence(graph, surveyed.links, surveyed.texture), overlaps, _crossings(surveyed, known))


def lesson_of(known: KnownMap, tracer: Network) -> Lesson:
    return lesson_on(surveyed_truly(known, tracer), known)
