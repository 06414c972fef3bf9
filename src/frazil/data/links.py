"""Joining things that are linked into sets."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from frazil.data.arrays import Index


def linked_sets(labellings: list[Index], pairs: Index | None = None) -> Index:
    """For each item, the first item that it is joined to by a chain of shared labels or of `pairs` (n, 2)."""
    items = np.arange(len(labellings[0]))
    links = [np.stack([items, first_alike(labels)], axis=1) for labels in labellings]
    edges = np.concatenate(links if pairs is None else [*links, pairs])
    graph = coo_array((np.ones(len(edges), bool), tuple(edges.T)), shape=(len(items),) * 2)
    return first_alike(connected_components(graph, directed=False)[1])


def first_alike(labels: Index) -> Index:
    _, firsts, kinds = np.unique(labels, return_index=True, return_inverse=True)
    return firsts[kinds]
