"""How well segments agree with a panel of plausible segmentations."""

from collections.abc import Sequence

import numpy as np

from frazil.compute.jit import kernel
from frazil.data import Index, Real
from frazil.segmentation.evidence import INSIDE
from frazil.segmentation.graph import Graph, Grouping


@kernel
def _best_ious(theirs: Index, their_volumes: Real, starts: Index, volumes: Real, shared: Real, out: Real) -> None:
    """Nodes are sorted by segment, and `starts` says where each segment begins. `shared` is scratch, left at 0."""
    for member in range(len(theirs)):
        for segment in range(len(starts) - 1):
            own = 0.0
            for node in range(starts[segment], starts[segment + 1]):
                shared[theirs[member, node]] += volumes[node]
                own += volumes[node]
            for node in range(starts[segment], starts[segment + 1]):
                other = theirs[member, node]
                iou = shared[other] / (own + their_volumes[member, other] - shared[other] + 1e-9)
                out[segment, member], shared[other] = max(out[segment, member], iou), 0.0


class Panel:
    """`cut` is the members' mean total of each contact sum along their borders."""

    def __init__(self, members: Sequence[Grouping], graph: Graph) -> None:
        turns, volumes = graph.turns, graph.regions.sums[:, INSIDE]
        self.members, self._order, self._volumes = members, len(turns), volumes
        self.cut = np.mean([~graph.within(member) for member in members], axis=0) @ graph.contacts.sums
        self._flat = np.array([member.flat(turns) for member in members])
        every = np.repeat(volumes, len(turns))
        self._their_volumes = np.array([np.bincount(flat, every, self._flat.max() + 1) for flat in self._flat])

    def ious(self, grouping: Grouping) -> Real:
        """(segments, members): each segment's IoU with its best match in each member."""
        nodes = np.argsort(grouping.segment, kind="stable")
        starts = np.append(0, np.cumsum(np.bincount(grouping.segment)))
        theirs = self._flat.take(nodes * self._order + grouping.turn[nodes], axis=1)
        out, shared = np.zeros((grouping.count, len(theirs))), np.zeros(self._their_volumes.shape[1])
        _best_ious(theirs, self._their_volumes, starts, self._volumes[nodes], shared, out)
        return out
