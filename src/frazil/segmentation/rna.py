"""Keeping a large RNA whole. The networks have seen none, and would cut it into pieces of a protein's size."""

import numpy as np
from scipy import special

from frazil.data import Real
from frazil.segmentation.diffusion import walk
from frazil.segmentation.evidence import NUCLEIC, SIZE
from frazil.segmentation.graph import Graph

_LEAST_ANGSTROMS3, _LEAST_SHARE = 400_000.0, 0.2
"""More than a nucleosome's DNA, and more than the tracer finds by mistake in protein."""
_PRIOR_LOG_ODDS = 3.0
"""The tracer learned from maps in which nucleic acid is rare and never tightly packed."""
_SMOOTHING_STEPS, _JOIN_LOG_ODDS = 3, 6.0
_RNA = NUCLEIC + 1


def rna_angstroms3(cells: Graph, bonds: Real) -> Real:
    """The column that follows NUCLEIC: how much of each cell is part of a large RNA. `bonds` weigh the contacts."""
    size, nucleic = cells.regions.sums[:, [SIZE, NUCLEIC]].T
    if nucleic.sum() < max(_LEAST_ANGSTROMS3, _LEAST_SHARE * size.sum()):
        return np.zeros(len(cells))
    log_odds = np.repeat(special.logit(np.clip(nucleic / size, 1e-3, 1 - 1e-3)), len(cells.turns))
    step = walk(cells, bonds)
    for _ in range(_SMOOTHING_STEPS):
        log_odds = (log_odds + step @ log_odds) / 2
    return size * special.expit(2 * (log_odds[:: len(cells.turns)] + _PRIOR_LOG_ODDS))


def rna_log_odds(graph: Graph) -> Real:
    """What is added for each contact whose two regions are mostly RNA."""
    sureness = np.interp(graph.regions.sums[:, _RNA] / graph.regions.sums[:, SIZE], (0.2, 0.8), (0, 1))
    return _JOIN_LOG_ODDS * sureness[graph.pairs[:2]].prod(axis=0)
