"""Random walks over all regions of a graph, mates included. They see bottlenecks that no single contact shows."""

import numpy as np
from scipy import sparse

from frazil.data import Index, Real
from frazil.segmentation.graph import Graph

STEPS = (3, 12, 48)
_PROBES = 48


def _flat_ends(graph: Graph) -> tuple[Index, Index]:
    order, (first, second, turn) = len(graph.turns), graph.pairs
    here = first[:, None] * order + np.arange(order)
    return here.ravel(), (second[:, None] * order + graph.turns.product[:, turn].T).ravel()


def walk(graph: Graph, weights: Real) -> sparse.csr_array:
    """Multiplying by it gives each region the mean of its neighbours, with a weight for each contact."""
    shape = (len(graph) * len(graph.turns),) * 2
    links = sparse.coo_array((np.repeat(weights + 1e-6, len(graph.turns)), _flat_ends(graph)), shape=shape).tocsr()
    links = links + links.T
    return (sparse.diags_array(1 / (links.sum(axis=1) + 1e-12)) @ links).astype(np.float32)


def diffusion_distances(graph: Graph, weights: Real) -> Real:
    """(contacts, STEPS): how differently random signals settle on the two sides, against what is usual."""
    order, (here, there), step = len(graph.turns), _flat_ends(graph), walk(graph, weights)
    signals = np.random.default_rng(0).standard_normal((len(graph) * order, -(-_PROBES // order) + 4), np.float32)
    distances = []
    for done in range(1, STEPS[-1] + 1):
        signals = 0.3 * signals + 0.7 * (step @ signals)
        if done in STEPS:
            squares = ((signals[here] - signals[there]) ** 2).sum(axis=1).reshape(-1, order).sum(axis=1) + 1e-20
            distances.append(np.sqrt(squares * (weights.sum() / (squares @ weights + 1e-30))))
    return np.column_stack(distances)
